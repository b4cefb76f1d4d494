package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/platter-csi/platter/internal/sandbox"
	"github.com/platter-csi/platter/test/need"
)

const (
	programName = "platter-sandbox"
	nobody      = 65534
)

// program is a copy of the test binary outside the checkout. Under that name it is the real command.
var program string

func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == programName {
		main()
		return
	}
	dir, err := os.MkdirTemp("", "program")
	self, readErr := os.ReadFile("/proc/self/exe")
	program = filepath.Join(dir, programName)
	if err := errors.Join(err, readErr, os.Chmod(dir, 0o755), os.WriteFile(program, self, 0o755)); err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// command returns the program, in a process group of its own as a shell starts it.
// The test fails if it leaves a file or a process behind.
func command(t *testing.T, asRoot bool, args ...string) *exec.Cmd {
	t.Helper()
	dir, err := os.MkdirTemp(filepath.Dir(program), "")
	must(t, errors.Join(err, os.Chmod(dir, 0o777)))
	marker := "TMPDIR=" + dir
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Env = dir, []string{marker, "PATH=" + os.Getenv("PATH")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if asRoot {
		need.Root(t)
		_, err := os.Stat("/dev/loop-control")
		canUnshare := exec.Command("unshare", "--mount", "true").Run() == nil
		need.That(t, err == nil && canUnshare, "loop devices and mount namespaces")
	} else if os.Geteuid() == 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	t.Cleanup(func() {
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
			files, _ := os.ReadDir(dir)
			processes := livingIn(cmd.Process.Pid)
			if len(files)+processes == 0 {
				return
			}
			if time.Now().After(deadline) {
				t.Fatalf("left behind %v and %d processes", files, processes)
			}
		}
	})
	return cmd
}

func livingIn(group int) (count int) {
	member := regexp.MustCompile(fmt.Sprintf(`\) [^Z] \d+ %d `, group))
	paths, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range paths {
		if stat, _ := os.ReadFile(path); member.Match(stat) {
			count++
		}
	}
	return count
}

func find(t *testing.T, text, pattern string) []string {
	t.Helper()
	found := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if found == nil {
		t.Fatalf("nothing matches %q in:\n%s", pattern, text)
	}
	return found
}

func TestDemoAsRootMovesAFileToAnotherZone(t *testing.T) {
	need.Programs(t, "mkfs.ext4")
	out, err := command(t, true, "demo").CombinedOutput()
	find(t, fmt.Sprint(string(out), err),
		`(?s)moved the disk to n2-us-central1-b-1, mounted it, and read "written on n2-us-central1-a-1".*<nil>$`)
}

func TestDemoAsAUserSaysWhatItLeftOut(t *testing.T) {
	out, err := command(t, false, "demo").CombinedOutput()
	find(t, fmt.Sprint(string(out), err), `(?s)shop/data-db-2.*Left out: formatting.*only root.*<nil>$`)
}

func TestDemoFailsIfAClaimWouldNotWork(t *testing.T) {
	cmd := command(t, false, "demo", "-f", "-")
	cmd.Stdin = strings.NewReader(`{kind: StorageClass, metadata: {name: a}, provisioner: pd.csi.storage.gke.io,
  parameters: {replication-type: both}}`)
	out, err := cmd.CombinedOutput()
	find(t, fmt.Sprint(string(out), err), `(?s)try-a: .*replication-type.*exit status 1$`)
}

// readUntil starts cmd and returns its output up to the line that holds text.
func readUntil(t *testing.T, cmd *exec.Cmd, text string) (out string) {
	t.Helper()
	pipe, err := cmd.StdoutPipe()
	must(t, errors.Join(err, cmd.Start()))
	for lines := bufio.NewScanner(pipe); !strings.Contains(out, text); out += lines.Text() + "\n" {
		if !lines.Scan() {
			t.Fatalf("the program ended after printing:\n%s", out)
		}
	}
	go func() { _, _ = io.Copy(io.Discard, pipe) }()
	return out
}

func TestDemoLeavesNothingWhenEndedEarly(t *testing.T) {
	const long = `{kind: StorageClass, metadata: {name: a}, provisioner: pd.csi.storage.gke.io}
---
{kind: StatefulSet, metadata: {name: db}, spec: {replicas: 100, volumeClaimTemplates: [{metadata: {name: data},
  spec: {storageClassName: a, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}}`
	for _, asRoot := range []bool{false, true} {
		for name, end := range map[string]func(pid int) error{
			"Ctrl-C":  func(pid int) error { return syscall.Kill(-pid, syscall.SIGINT) },
			"SIGKILL": func(pid int) error { return syscall.Kill(pid, syscall.SIGKILL) },
		} {
			t.Run(fmt.Sprintf("%s, root %t", name, asRoot), func(t *testing.T) {
				cmd := command(t, asRoot, "demo", "-f", "-")
				cmd.Stdin = strings.NewReader(long)
				readUntil(t, cmd, "controller is running")
				must(t, end(cmd.Process.Pid))
				_ = cmd.Wait() // it may have finished first
			})
		}
	}
}

func TestServePrintsEndpointsThatWork(t *testing.T) {
	for _, asRoot := range []bool{false, true} {
		t.Run(fmt.Sprint("root ", asRoot), func(t *testing.T) {
			cmd := command(t, asRoot, "serve")
			out := readUntil(t, cmd, "curl")
			dial := func(service string) *grpc.ClientConn {
				endpoint := find(t, out, service+` +(\S+)`)[1]
				conn, err := grpc.NewClient(endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()))
				must(t, err)
				t.Cleanup(func() { must(t, conn.Close()) })
				return conn
			}
			info, err := csi.NewNodeClient(dial("CSI node")).NodeGetInfo(t.Context(), &csi.NodeGetInfoRequest{})
			must(t, err)
			find(t, out, "Node ID +"+info.NodeId)
			request := sandbox.Request("mine", 1, "ext4", "us-central1-a")
			_, err = csi.NewControllerClient(dial("CSI controller")).CreateVolume(t.Context(), request)
			must(t, err)
			response, err := http.Get(find(t, out, `curl (\S+)`)[1])
			must(t, err)
			disks, err := io.ReadAll(response.Body)
			must(t, errors.Join(err, response.Body.Close()))
			find(t, string(disks), "kubernetes-dynamic-mine")
			must(t, errors.Join(syscall.Kill(-cmd.Process.Pid, syscall.SIGINT), cmd.Wait()))
		})
	}
}
