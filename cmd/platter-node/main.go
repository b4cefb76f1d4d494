//go:build linux

// Command platter-node serves the CSI node service.
package main

import (
	"context"
	"flag"
	"log/slog"
	"net/http"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/node"
)

const about = `platter-node formats and mounts the persistent disks that are attached to this machine.
It runs as root on every node, and needs no Google credentials.

Example:
  platter-node --endpoint=unix:/var/lib/kubelet/plugins/pd.csi.storage.gke.io/csi.sock \
    --registration-dir=/var/lib/kubelet/plugins_registry --node-name=worker-1`

func main() {
	// The kernel and the tools do the work, and Go sets memory aside for each core that it may use.
	runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), 2))
	// The live heap is under 2 MiB, and by default Go would let garbage take it to 4 before collecting.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(25)
	}
	flags := flag.NewFlagSet("platter-node", flag.ExitOnError)
	nodeName := flags.String("node-name", "",
		"This machine's Kubernetes Node, whose labels can set the attach limit and disk types. Not read if empty.")
	registrationDir := flags.String("registration-dir", "",
		"The kubelet's plugins_registry folder. The kubelet must see --endpoint at the same path. "+
			"No registration if empty.")
	driver.Main(flags, about, func(ctx context.Context, program driver.Program) error {
		return run(ctx, program, *nodeName, *registrationDir)
	})
}

func run(ctx context.Context, program driver.Program, nodeName, registrationDir string) error {
	klog.SetSlogLogger(slog.New(slog.DiscardHandler)) // mount-utils would log each error that it also returns
	service := node.New(node.Config{
		DriverName: program.Name, NodeName: nodeName, Log: program.Log, Metrics: program.Metrics,
	})
	server := driver.NewServer(program.Name, program.Log, program.Metrics)
	csi.RegisterNodeServer(server, service)
	listener, err := driver.Listen(ctx, program.Endpoint)
	if err != nil {
		return err
	}
	program.HTTP.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if registrationDir != "" && !service.Registered() {
			http.Error(w, "the kubelet has not registered the driver", http.StatusServiceUnavailable)
		}
	})
	program.HTTP.HandleFunc("GET "+driver.UsagePath, service.ServeUsage)
	group, ctx := errgroup.WithContext(ctx)
	go service.Watch(ctx)
	group.Go(func() error { return driver.Serve(ctx, server, listener) })
	if registrationDir != "" {
		group.Go(func() error { return service.Register(ctx, registrationDir, listener.Addr()) })
	}
	return group.Wait()
}
