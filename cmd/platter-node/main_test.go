//go:build linux

package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/platter-csi/platter/pkg/emulator/guest"
	"github.com/platter-csi/platter/test/kubelet"
	"github.com/platter-csi/platter/test/need"
)

// programVariable makes the test binary act as platter-node. Its value is the step at which to die, or 0.
const programVariable = "PLATTER_NODE_TEST_PROGRAM"

var (
	must = kubelet.Must

	machine   *guest.Guest
	noMachine error
	names     atomic.Int32
)

func TestMain(m *testing.M) {
	if step, ok := os.LookupEnv(programVariable); ok {
		dieAt(step, strings.TrimPrefix(os.Args[1], "--endpoint=unix:"))
		main()
		return
	}
	if noMachine = guest.Isolate(guest.Loopback); noMachine == nil {
		if machine, noMachine = guest.New(""); noMachine == nil {
			noMachine = machine.Enter()
		}
	}
	os.Exit(m.Run())
}

// program is a running platter-node.
type program struct {
	socket  string
	process *os.Process
	// done is closed when it has ended. Only then may err and output be read.
	done   chan struct{}
	err    error
	output bytes.Buffer
}

// shortDir has room for a socket's name, which a test's own folder may lack.
func shortDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "node")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func start(t *testing.T, fatalStep int, env []string, args ...string) *program {
	t.Helper()
	p := &program{socket: filepath.Join(shortDir(t), "csi.sock"), done: make(chan struct{})}
	cmd := exec.Command("/proc/self/exe", append([]string{"--endpoint=unix:" + p.socket}, args...)...)
	// No test here asks for the node's identity; if one did, it would find nobody.
	cmd.Env = append(append(os.Environ(), fmt.Sprint(programVariable, "=", fatalStep), "GCE_METADATA_HOST=127.0.0.1:0",
		"GORACE=atexit_sleep_ms=0"), env...)
	cmd.Stdout, cmd.Stderr = &p.output, &p.output
	must(t, cmd.Start())
	p.process = cmd.Process
	go func() { p.err = cmd.Wait(); close(p.done) }()
	t.Cleanup(p.kill)
	return p
}

func (p *program) kill() {
	_ = p.process.Kill() // fails only if it has ended
	<-p.done
}

func (p *program) node(t *testing.T) csi.NodeClient {
	return csi.NewNodeClient(kubelet.Dial(t, p.socket))
}

func TestRegistersAndLeavesNoSocketBehind(t *testing.T) {
	folder := shortDir(t)
	socket := filepath.Join(folder, "pd.example.com-reg.sock")
	start(t, 0, nil, "--driver-name=pd.example.com", "--registration-dir="+folder).killOnceListening(t, socket)

	p := start(t, 0, []string{"PATH=" + folder}, "--driver-name=pd.example.com", "--registration-dir="+folder)
	registry := registration.NewRegistrationClient(kubelet.Dial(t, socket))
	info, err := registry.GetInfo(t.Context(), &registration.InfoRequest{})
	must(t, err)
	if info.GetType() != "CSIPlugin" || info.GetName() != "pd.example.com" || info.GetEndpoint() != p.socket ||
		info.GetSupportedVersions()[0] != "1.0.0" {
		t.Errorf("got %v", info)
	}
	_, err = registry.NotifyRegistrationStatus(t.Context(), &registration.RegistrationStatus{
		Error: "the kubelet's complaint",
	})
	must(t, err)
	_, err = p.node(t).NodeGetCapabilities(t.Context(), &csi.NodeGetCapabilitiesRequest{})
	must(t, err)

	must(t, p.process.Signal(syscall.SIGTERM))
	<-p.done
	must(t, p.err)
	for _, want := range []string{"the kubelet's complaint", `"msg":"missing tool","tool":"mke2fs"`} {
		if !strings.Contains(p.output.String(), want) {
			t.Errorf("the log lacks %s:\n%s", want, &p.output)
		}
	}
	if _, err := os.Stat(socket); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the kubelet would go on calling a driver that has stopped: %v", err)
	}
}

// killOnceListening leaves a stale socket.
func (p *program) killOnceListening(t *testing.T, socket string) {
	kubelet.Eventually(t, "the socket", func() bool { _, err := os.Stat(socket); return err == nil })
	p.kill()
}

// registerAsKubelet waits for a registration socket other than the last one, and gives it the kubelet's answer.
func registerAsKubelet(t *testing.T, socket string, last os.FileInfo, accept bool) (info os.FileInfo) {
	t.Helper()
	kubelet.Eventually(t, "a new registration socket", func() bool {
		var err error
		info, err = os.Stat(socket)
		return err == nil && (last == nil || !info.ModTime().Equal(last.ModTime()))
	})
	registry := registration.NewRegistrationClient(kubelet.Dial(t, socket))
	_, err := registry.NotifyRegistrationStatus(t.Context(), &registration.RegistrationStatus{PluginRegistered: accept})
	must(t, err)
	return info
}

func TestRegistrationIsRepeatedAndDecidesReadiness(t *testing.T) {
	need.That(t, noMachine == nil, "a network of its own, for a fixed port")
	t.Parallel()
	const address = "127.0.0.1:9810"
	dir := shortDir(t)
	socket := filepath.Join(dir, "pd.csi.storage.gke.io-reg.sock")
	start(t, 0, nil, "--registration-dir="+dir, "--http-endpoint="+address)
	statusOf := func(path string) int {
		response, err := http.Get("http://" + address + path)
		must(t, err)
		must(t, response.Body.Close())
		return response.StatusCode
	}

	var last os.FileInfo
	for range 2 {
		last = registerAsKubelet(t, socket, last, false)
		if statusOf("/readyz") == http.StatusOK || statusOf("/healthz") != http.StatusOK {
			t.Fatal("an unregistered plugin must be alive and not ready")
		}
	}
	last = registerAsKubelet(t, socket, last, true)
	if statusOf("/readyz") != http.StatusOK {
		t.Fatal("a registered plugin is not ready")
	}

	must(t, os.Remove(socket))
	kubelet.Eventually(t, "the plugin to turn unready", func() bool { return statusOf("/readyz") != http.StatusOK })
	registerAsKubelet(t, socket, last, true)
	if statusOf("/readyz") != http.StatusOK {
		t.Fatal("the plugin is not ready again")
	}
}

func TestImpossibleRegistrationStopsTheProgram(t *testing.T) {
	for want, args := range map[string][]string{
		"plugins_registry":    {"--registration-dir=" + filepath.Join(t.TempDir(), "absent")},
		"unix:/absolute/path": {"--registration-dir=" + t.TempDir(), "--endpoint=tcp://127.0.0.1:0"},
	} {
		p := start(t, 0, nil, args...)
		<-p.done
		if p.err == nil || !strings.Contains(p.output.String(), want) {
			t.Errorf("%v gave %v and:\n%s", args, p.err, &p.output)
		}
	}
}

func TestSigtermLetsAFormatFinish(t *testing.T) {
	v := newVolume(t, "ext4")
	mke2fs, err := exec.LookPath("mke2fs")
	must(t, err)
	script := "#!/bin/sh\nkill -TERM $PPID\nwhile [ -e \"$SOCKET\" ]; do sleep 0.02; done\nexec " + mke2fs + ` "$@"`
	must(t, os.WriteFile(v.Dir+"/mke2fs", []byte(script), 0o700))
	socket := filepath.Join(shortDir(t), "csi.sock")
	p := start(t, 0, []string{"PATH=" + v.Dir + ":" + os.Getenv("PATH"), "SOCKET=" + socket}, "--endpoint=unix:"+socket)
	v.Node = csi.NewNodeClient(kubelet.Dial(t, socket))
	must(t, v.Stage())
	<-p.done
	must(t, p.err)
}

func TestServesHealthAndMetrics(t *testing.T) {
	need.That(t, noMachine == nil, "a network of its own, for a fixed port")
	const address = "127.0.0.1:9809"
	p := start(t, 0, nil, "--http-endpoint="+address)
	_, err := p.node(t).NodeGetCapabilities(t.Context(), &csi.NodeGetCapabilitiesRequest{})
	must(t, err)
	for path, want := range map[string]string{"/healthz": "", "/metrics": "/csi.v1.Node/NodeGetCapabilities"} {
		response, err := http.Get("http://" + address + path)
		must(t, err)
		body, err := io.ReadAll(response.Body)
		must(t, errors.Join(err, response.Body.Close()))
		if response.StatusCode != http.StatusOK || !strings.Contains(string(body), want) {
			t.Errorf("%s: %s\n%s", path, response.Status, body)
		}
	}
}
