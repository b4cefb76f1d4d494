// Command platter-recovery moves disks and frees stuck pods.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/platter-csi/platter/internal/operator"
	"github.com/platter-csi/platter/internal/version"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/cloud/gce"
)

const about = `platter-recovery carries out VolumeMoves, and reports pods that are stuck on a
dead PVC or node. With --recreate, --fail-over or --relocate it also frees them.

Example:
  platter-recovery --fail-over --namespaces=db,queue --storage-classes=balanced`

type options struct {
	operator.Config
	kubeconfig, cloudConfig, computeEndpoint string
	version                                  bool
}

func main() {
	flags := flag.NewFlagSet(operator.Name, flag.ExitOnError)
	o := declare(flags)
	_ = flags.Parse(os.Args[1:]) // exits on an error
	if o.version {
		fmt.Println(version.String())
		return
	}
	logger := slog.New(slog.NewJSONHandler(os.Stderr, nil))
	slog.SetDefault(logger)
	klog.SetSlogLogger(logger)
	log.SetLogger(logr.FromSlogHandler(logger.Handler()))
	if err := o.run(signals.SetupSignalHandler(), flags.Args()); err != nil {
		logger.Error("stopped", "error", err)
		os.Exit(1)
	}
}

func declare(flags *flag.FlagSet) *options {
	o := &options{}
	flags.BoolVar(&o.Policy.Recreate, "recreate", false,
		"Give a Pending pod a new, empty PVC if the data of its old one is gone and its owner would make both again.")
	flags.BoolVar(&o.Policy.FailOver, "fail-over", false,
		"Mark a node out of service if it is not ready and its instance is stopped or deleted. "+
			"Move a pod off an unreachable node if its regional disks allow a forced attach.")
	flags.BoolVar(&o.Policy.Relocate, "relocate", false,
		"Move the disks of a pod that is Pending only because of their zone.")
	flags.Func("namespaces",
		"The `names` of the namespaces in which --recreate, --fail-over and --relocate may act, separated by commas.",
		list(&o.Policy.Namespaces))
	flags.Func("storage-classes",
		"The `names` of the classes for whose PVCs they may act, separated by commas.",
		list(&o.Policy.Classes))
	flags.DurationVar(&o.Policy.RecreateAfter, "recreate-after", time.Minute,
		"How long a PVC must have been dead before it is recreated.")
	flags.DurationVar(&o.Policy.RelocateAfter, "relocate-after", 5*time.Minute,
		"How long a pod must have been unschedulable before it is relocated.")
	flags.StringVar(&o.Placeholders.Namespace, "placeholder-namespace", "",
		"Where --relocate may create idle pods that make an autoscaler add a node. None if empty.")
	flags.StringVar(&o.Placeholders.Image, "placeholder-image", "registry.k8s.io/pause:3.10",
		"The image of those pods.")
	flags.IntVar(&o.Policy.MaxFailures, "max-failures", 2,
		"Do nothing while more PVCs, or more nodes, than this have failed together.")
	flags.StringVar(&o.DriverName, "driver-name", cloud.DefaultDriverName,
		"The name that storage classes give as their provisioner.")
	flags.StringVar(&o.cloudConfig, "cloud-config", "",
		"A gce.conf that names the project and zone. By default the metadata server tells them.")
	flags.StringVar(&o.computeEndpoint, "compute-endpoint", "", "Scheme and host of the Compute API, if not Google's.")
	flags.StringVar(&o.kubeconfig, "kubeconfig", "",
		"The cluster to work on, when run outside it. The leader's lease is in the context's namespace.")
	flags.StringVar(&o.HTTPEndpoint, "http-endpoint", "",
		"Where to serve /metrics and /healthz, such as :9814. Off if empty.")
	flags.IntVar(&o.NodePluginPort, "node-plugin-port", 9809,
		"The port of the node plugins' --http-endpoint, from which automatic growth reads how full the volumes are.")
	o.Defaults.AddFlags(flags)
	flags.BoolVar(&o.version, "version", false, "Print the version and exit.")
	flags.Usage = func() {
		_, _ = fmt.Fprintf(flags.Output(), "%s\n\nFlags:\n", about)
		flags.PrintDefaults()
	}
	return o
}

func list(names *[]string) func(string) error {
	return func(text string) error {
		for _, name := range strings.Fields(strings.ToLower(strings.ReplaceAll(text, ",", " "))) {
			if len(validation.IsDNS1123Subdomain(name)) > 0 {
				return fmt.Errorf("%.80q is not a Kubernetes name; there are no wildcards, so list each one", name)
			}
			*names = append(*names, name)
		}
		return nil
	}
}

func (o *options) check(args []string) error {
	switch policy := o.Policy; {
	case len(args) > 0:
		return fmt.Errorf("unexpected argument %q; flags are written --name=value", args[0])
	case (policy.Recreate || policy.FailOver || policy.Relocate) &&
		(len(policy.Namespaces) == 0 || len(policy.Classes) == 0):
		return errors.New("--recreate, --fail-over and --relocate act only on what is listed; " +
			"add both --namespaces and --storage-classes")
	case policy.MaxFailures < 1:
		return errors.New("--max-failures must be at least 1; to only report, leave out --recreate and --fail-over")
	case policy.RecreateAfter < time.Second || policy.RelocateAfter < time.Second:
		return errors.New("--recreate-after and --relocate-after must be at least 1s")
	}
	return nil
}

func (o *options) run(ctx context.Context, args []string) (err error) {
	if err := o.check(args); err != nil {
		return err
	}
	cluster := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(
		&clientcmd.ClientConfigLoadingRules{ExplicitPath: o.kubeconfig}, &clientcmd.ConfigOverrides{})
	if o.Kube, err = cluster.ClientConfig(); err != nil {
		return fmt.Errorf("find the cluster (outside one, use --kubeconfig): %w", err)
	}
	if o.LeaseNamespace, _, err = cluster.Namespace(); err != nil {
		return err
	}
	// A pod is down while a move's requests queue. The API server has its own limits.
	o.Kube.QPS, o.Kube.UserAgent = -1, operator.Name+"/"+version.String()
	config, err := gce.LoadConfig(ctx, o.cloudConfig)
	if err != nil {
		return err
	}
	config.Endpoint, config.Metrics, o.Metrics = o.computeEndpoint, metrics.Registry, metrics.Registry
	if o.Cloud, err = gce.New(ctx, config); err != nil {
		return err
	}
	defer o.Cloud.Close()
	slog.Info("starting", "version", version.String(), "project", config.Project,
		"recreate", o.Policy.Recreate, "failOver", o.Policy.FailOver, "relocate", o.Policy.Relocate)
	return operator.Run(ctx, o.Config)
}
