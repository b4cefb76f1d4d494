package sandbox

import (
	"context"
	"flag"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"google.golang.org/grpc"

	"github.com/platter-csi/platter/internal/provision"
	"github.com/platter-csi/platter/pkg/cloud/gce"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/controller"
)

// The first arguments that make this program one of Platter's services.
const (
	controllerRole = "sandboxed-controller"
	nodeRole       = "sandboxed-node"
)

// Platter returns the driver that is linked into this program, which must call [RunServiceIfAsked].
func Platter() (Driver, error) {
	self, err := os.Executable()
	return Driver{Controller: []string{self, controllerRole}, Node: []string{self, nodeRole}}, err
}

// RunServiceIfAsked does not return if a sandbox started this process as one
// of its services. Call it first in main or TestMain.
func RunServiceIfAsked() {
	if len(os.Args) < 2 || (os.Args[1] != controllerRole && os.Args[1] != nodeRole) {
		return
	}
	os.Args = os.Args[1:]
	// Logging to a sandbox that was killed must not end the service before it has tidied up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	flags := flag.NewFlagSet(os.Args[0], flag.ExitOnError)
	computeURL := flags.String("compute-endpoint", "", "The emulator's address.")
	driver.Main(flags, "Only the sandbox runs this.", func(ctx context.Context, program driver.Program) (err error) {
		server := driver.NewServer(program.Name, program.Log, nil)
		if flags.Name() == nodeRole {
			registerNode(server, program)
		} else if err := registerController(ctx, server, program, *computeURL); err != nil {
			return err
		}
		return serveUntilOrphaned(ctx, server, program.Endpoint)
	})
	os.Exit(0)
}

func registerController(ctx context.Context, server *grpc.Server, program driver.Program, computeURL string) error {
	config, err := gce.LoadConfig(ctx, "")
	if err != nil {
		return err
	}
	config.Endpoint = computeURL
	client, err := gce.New(ctx, config)
	if err != nil {
		return err
	}
	controller.New(client, controller.Config{
		DriverName: program.Name,
		Defaults:   provision.Defaults{ClusterName: "kubernetes"},
	}).Register(server)
	return nil
}

// serveUntilOrphaned also stops, and tidies up, if the sandbox is killed.
func serveUntilOrphaned(ctx context.Context, server *grpc.Server, endpoint string) error {
	listener, err := driver.Listen(ctx, endpoint)
	if err != nil {
		return err
	}
	orphaned := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		close(orphaned)
		server.Stop()
	}()
	err = driver.Serve(ctx, server, listener)
	select {
	case <-orphaned:
		_ = listener.Close()
		_ = os.Remove(filepath.Dir(listener.Addr().String())) // succeeds for the last service to go
	default:
	}
	return err
}
