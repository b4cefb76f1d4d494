package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"syscall"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/platter-csi/platter/internal/sandbox"
)

// sameUser returns the program with the user and the TMPDIR of another command.
func sameUser(t *testing.T, other *exec.Cmd, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = other.Dir, other.Env, other.SysProcAttr
	return cmd
}

func expect(t *testing.T, cmd *exec.Cmd, pattern string) {
	t.Helper()
	out, err := cmd.CombinedOutput()
	find(t, fmt.Sprint(string(out), err), pattern)
}

// serve starts cmd until the test ends, and returns its banner.
func serve(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGINT) }
	banner := readUntil(t, cmd, "curl")
	t.Cleanup(func() { _ = cmd.Wait() }) // it reports the cancellation
	return banner
}

func TestBreakAndMendChangeWhatTheCloudAnswers(t *testing.T) {
	for _, asRoot := range []bool{false, true} {
		t.Run(fmt.Sprint("root ", asRoot), func(t *testing.T) {
			server := command(t, asRoot, "serve")
			banner := serve(t, server)
			run := func(pattern string, args ...string) {
				t.Helper()
				expect(t, sameUser(t, server, args...), pattern)
			}
			instance := func() string {
				url := find(t, banner, `Compute API +(\S+)`)[1] + "/compute/v1/" + find(t, banner, `Node ID +(\S+)`)[1]
				response, err := http.Get(url)
				must(t, err)
				body, err := io.ReadAll(response.Body)
				must(t, errors.Join(err, response.Body.Close()))
				return response.Status + " " + string(body)
			}
			endpoint := find(t, banner, `CSI controller +(\S+)`)[1]
			conn, err := grpc.NewClient(endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()))
			must(t, err)
			defer conn.Close()
			create := func() error {
				request := sandbox.Request("mine", 1, "ext4", "us-central1-a")
				_, err := csi.NewControllerClient(conn).CreateVolume(t.Context(), request)
				return err
			}

			run("^Broken: instance node-1\n<nil>", "break", "instance", "node-1")
			find(t, instance(), "TERMINATED")
			run("^Broken: instance node-1\nBroken: stock us-central1-a\n<nil>", "break", "stock", "us-central1-a")
			run("Broken: zone us-central1-a", "break", "Zone", " US-central1-a\r")
			find(t, instance(), "^503")

			// The other two faults outlast the outage.
			run("stock us-central1-a\n<nil>", "mend", "zone", "us-central1-a")
			find(t, fmt.Sprint(create()), "ResourceExhausted")
			run("mend stock us-central1-a first\nexit status 1", "mend", "instance", "node-1")
			find(t, instance(), "TERMINATED")

			run("^Broken: instance node-1\n<nil>", "mend", "stock", "us-central1-a")
			must(t, create())
			for range 2 {
				run("^Nothing is broken.\n<nil>", "mend", "instance", "node-1")
			}
			find(t, instance(), "RUNNING")
		})
	}
}

func TestBreakNamesWhatIsWrongWithARequest(t *testing.T) {
	first := command(t, false, "serve")
	run := func(pattern string, args ...string) {
		t.Helper()
		expect(t, sameUser(t, first, args...), pattern+".*\nexit status 1")
	}
	run("running no sandbox", "break", "zone", "us-central1-a")
	banner := serve(t, first)
	run("usage: platter-sandbox break zone ZONE", "break", "us-central1-a")
	run(`unknown fault "node"; use zone, stock or instance`, "break", "node", "node-1")
	run(`no zone "us-central1"; the sandbox has us-central1-a`, "break", "zone", "us-central1")
	run(`no instance "node-2"; the sandbox has node-1`, "mend", "instance", "node-2")

	serve(t, sameUser(t, first, "serve"))
	run("several sandboxes are running; set PLATTER_SANDBOX", "break", "zone", "us-central1-a")
	chosen := sameUser(t, first, "break", "zone", "us-central1-a")
	chosen.Env = append(chosen.Env, "PLATTER_SANDBOX="+find(t, banner, `Faults +(\S+)`)[1])
	expect(t, chosen, "^Broken: zone us-central1-a\n<nil>")
}
