// Command platter-controller serves the CSI controller service.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"runtime/debug"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/platter-csi/platter/pkg/cloud/gce"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/controller"
	"github.com/platter-csi/platter/pkg/driver/controller/cluster"
	"github.com/platter-csi/platter/pkg/driver/controller/sweep"
)

const about = `platter-controller makes, attaches, grows and snapshots Compute Engine disks.
It runs in one pod with the Kubernetes CSI sidecars, which call it over --endpoint.

Example:
  platter-controller --endpoint=unix:/csi/csi.sock --cluster-name=production --extra-labels=team=data`

// gcPercent is half of Go's. Most of the heap is the Compute library's
// descriptors, which never grow and so need no room to double in.
const gcPercent = 50

func main() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	flags := flag.NewFlagSet("platter-controller", flag.ExitOnError)
	driver.Main(flags, about, addFlags(flags).run)
}

func (o *options) run(ctx context.Context, program driver.Program) error {
	client, err := o.connectCloud(ctx, program)
	if err != nil {
		return err
	}
	defer client.Close()
	program.Log.Info("new disks go to", "project", client.Project(), "region", client.Region())
	config := o.config
	config.DriverName, config.Metrics = program.Name, program.Metrics
	if config.Cluster, err = o.connectCluster(ctx, program); err != nil {
		return fmt.Errorf("connect to Kubernetes: %w", err)
	}
	if config.Sweeper, err = o.startSweep(ctx, program, client, config.Cluster); err != nil {
		return fmt.Errorf("start the sweep: %w", err)
	}
	service := controller.New(client, config)
	if config.Cluster != nil {
		go config.Cluster.RemoveStartupTaints(ctx)
		go config.Cluster.FillAllowedTopologies(ctx)
		go service.WatchHealth(ctx, program.Log)
	}
	server := driver.NewServer(program.Name, program.Log, program.Metrics)
	service.Register(server)
	listener, err := driver.Listen(ctx, program.Endpoint)
	if err != nil {
		return err
	}
	return driver.Serve(ctx, server, listener)
}

// startSweep returns nil if there is no sweep.
func (o *options) startSweep(
	ctx context.Context, program driver.Program, client *gce.Client, kubernetes *cluster.Cluster,
) (*sweep.Sweeper, error) {
	if kubernetes == nil || o.sweepInterval == 0 {
		program.Log.Info("the sweep is off: a disk that a zone's outage leaves behind has to be deleted by hand")
		return nil, nil
	}
	if err := kubernetes.RecordDeletedVolumes(); err != nil {
		return nil, err
	}
	sweeper := sweep.New(client, kubernetes, sweep.Config{
		ClusterID: kubernetes.ID, DriverName: program.Name, Interval: o.sweepInterval,
		Log: program.Log, Metrics: program.Metrics,
	})
	go sweeper.Run(ctx)
	return sweeper, nil
}

func (o *options) connectCloud(ctx context.Context, program driver.Program) (*gce.Client, error) {
	config, err := gce.LoadConfig(ctx, o.cloudConfig)
	if err != nil {
		return nil, err
	}
	config.Endpoint, config.Metrics = o.computeEndpoint, program.Metrics
	return gce.New(ctx, config)
}

// connectCluster returns nil outside a cluster.
func (o *options) connectCluster(ctx context.Context, program driver.Program) (*cluster.Cluster, error) {
	klog.SetSlogLogger(program.Log)
	var config *rest.Config
	var err error
	switch {
	case o.kubeconfig != "":
		config, err = clientcmd.BuildConfigFromFlags("", o.kubeconfig)
	case os.Getenv("KUBERNETES_SERVICE_HOST") != "":
		config, err = rest.InClusterConfig()
	default:
		program.Log.Info("no Kubernetes API: placement follows the requests alone, and no taint is removed")
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return cluster.Connect(ctx, config, program.Name, program.Log)
}
