//go:build e2e

package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
)

// pathsVariable hands the paths to the confined copy of the program.
const pathsVariable = "PLATTER_E2E_PATHS"

// attacherVariable names a static binary of the real external-attacher, which then replaces the stand-in.
const attacherVariable = "ATTACHER"

// paths are the folders that a cluster uses.
type paths struct {
	Repository string
	// Tools has the folders that test/tools/install printed, by their names there.
	Tools map[string]string
	// Attacher is the program that the chart's attacher container runs.
	Attacher string
	// State is removed after a run that succeeds.
	State string
}

func (p paths) programs() string { return filepath.Join(p.Repository, "bin", "e2e") }
func (p paths) chart() string    { return filepath.Join(p.Repository, "deploy", "chart") }
func (p paths) logs() string     { return filepath.Join(p.State, "logs") }
func (p paths) images() string   { return filepath.Join(p.memory(), "images.tar") }
func (p paths) shared() string   { return filepath.Join(p.memory(), "shared") }

// memory is a tmpfs that only the cluster sees, so what is in it goes with the cluster.
func (p paths) memory() string { return filepath.Join(p.State, "memory") }

func confined() bool { return os.Getenv(pathsVariable) != "" && os.Getpid() == 1 }

// newNamespaces makes a process the first of its own machine. When it ends,
// the kernel ends its descendants and takes down their mounts and networks.
func newNamespaces() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
		// Unlike a clone flag, this also makes every mount private.
		Unshareflags: syscall.CLONE_NEWNS,
	}
}

// runConfined runs this program again in new namespaces, and returns its exit status.
func runConfined(options Options) int {
	p, err := prepare(options)
	if err != nil {
		fmt.Fprintln(os.Stderr, "the cluster did not start:", err)
		return 1
	}
	if err := runSelf(p); err != nil {
		printLogs(os.Stderr, p.logs())
		fmt.Fprintf(os.Stderr, "%v; the cluster's whole logs are in %s\n", err, p.logs())
		return 1
	}
	if err := os.RemoveAll(p.State); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func runSelf(p paths) error {
	encoded, err := json.Marshal(p)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	cmd := exec.CommandContext(ctx, "/proc/self/exe", os.Args[1:]...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	search := []string{p.programs(), p.Tools["kubernetes"], p.Tools["sidecars"], os.Getenv("PATH"), "/usr/sbin"}
	search = slices.DeleteFunc(search, func(dir string) bool { return dir == "" })
	cmd.Env = append(os.Environ(),
		pathsVariable+"="+string(encoded),
		"PATH="+strings.Join(search, ":"),
		"KUBECONFIG="+filepath.Join(p.State, "kubeconfig"),
		"KUBECACHEDIR="+filepath.Join(p.State, "kubectl-cache"))
	cmd.SysProcAttr = newNamespaces()
	// The signal comes when the starting thread ends, so that thread must last.
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	runtime.LockOSThread()
	if err := cmd.Run(); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// prepare installs and builds what the cluster runs, while there still is a network.
func prepare(options Options) (p paths, err error) {
	if os.Geteuid() != 0 {
		return p, errors.New("it needs root, to make namespaces and loop devices")
	}
	ctx := context.Background()
	if p.Repository, err = output(ctx, "go", "list", "-m", "-f", "{{.Dir}}"); err != nil {
		return p, err
	}
	if p.Attacher, err = findAttacher(p); err != nil {
		return p, err
	}
	tools := append([]string{"kubernetes"}, options.Tools...)
	if !options.ControlPlaneOnly {
		tools = append(tools, "sidecars", "snapshot-crds")
	}
	p.Tools = map[string]string{}
	for _, tool := range tools {
		if p.Tools[tool], err = output(ctx, filepath.Join(p.Repository, "test", "tools", "install"), tool); err != nil {
			return p, err
		}
	}
	if err := buildPrograms(ctx, p, options); err != nil {
		return p, err
	}
	p.State, err = os.MkdirTemp("", "platter-e2e-")
	return p, err
}

func findAttacher(p paths) (string, error) {
	name := os.Getenv(attacherVariable)
	if name == "" {
		return filepath.Join(p.programs(), "attacher"), nil
	}
	if !filepath.IsAbs(name) {
		// go test runs each package in its own folder.
		name = filepath.Join(p.Repository, name)
	}
	if _, err := exec.LookPath(name); err != nil {
		return "", fmt.Errorf("%s must name the external-attacher's binary: %w", attacherVariable, err)
	}
	return name, nil
}

func buildPrograms(ctx context.Context, p paths, options Options) error {
	var packages []string
	if !options.ControlPlaneOnly {
		packages = append(packages, "./cmd/platter-controller", "./cmd/platter-node", "./test/e2e/attacher")
	}
	if options.Recovery {
		packages = append(packages, "./cmd/platter-recovery")
	}
	if options.Plugin {
		packages = append(packages, "./cmd/kubectl-platter")
	}
	if options.Sandbox {
		packages = append(packages, "./cmd/platter-sandbox")
	}
	if err := os.MkdirAll(p.programs(), 0o755); err != nil || len(packages) == 0 {
		return err
	}
	// Packages that start together take turns, and the later ones find the programs up to date.
	build := []string{
		p.programs(), "env", "CGO_ENABLED=0",
		"go", "build", "-C", p.Repository, "-tags=e2e", "-ldflags=-s -w", "-o", p.programs(),
	}
	_, err := output(ctx, "flock", append(build, packages...)...)
	return err
}

// enter furnishes the new namespaces. The API's Service address sits on the
// bridge, so that pods reach it without kube-proxy.
func enter(ctx context.Context) (p paths, err error) {
	if err := json.Unmarshal([]byte(os.Getenv(pathsVariable)), &p); err != nil {
		return p, err
	}
	_, err = output(ctx, "sh", "-ec", `
		mount -t proc proc /proc
		mount -t tmpfs tmpfs /run
		mkdir "$1" "$2"
		mount -t tmpfs tmpfs "$1"
		mkdir -m 777 "$5"
		ip link set lo up
		ip link add br0 address 02:00:00:00:00:01 type bridge
		ip link set br0 up
		ip addr add "$3/24" dev br0
		ip addr add "$4/32" dev br0`,
		"sh", p.memory(), p.logs(), hostAddress, serviceAddress, p.shared())
	return p, err
}
