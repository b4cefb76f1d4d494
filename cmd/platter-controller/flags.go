package main

import (
	"errors"
	"flag"
	"strings"
	"time"

	"github.com/platter-csi/platter/pkg/driver/controller"
	"github.com/platter-csi/platter/pkg/driver/controller/sweep"
)

type options struct {
	config                                   controller.Config
	cloudConfig, computeEndpoint, kubeconfig string
	sweepInterval                            time.Duration
}

func addFlags(flags *flag.FlagSet) *options {
	o := &options{sweepInterval: sweep.DefaultInterval}
	flags.StringVar(&o.cloudConfig, "cloud-config", "",
		"A gce.conf `file` with project-id and zone. What it leaves out comes from the metadata server.")
	flags.StringVar(&o.computeEndpoint, "compute-endpoint", "",
		"The Compute API's `URL`, if not Google's. An http:// endpoint gets no credentials.")
	flags.StringVar(&o.kubeconfig, "kubeconfig", "",
		"A kubeconfig `file`. Without it, the pod's own account is used, if there is one.")
	flags.Func("sweep-interval",
		"The `time` between two searches for disks that were left behind and hold nothing; 0 turns the sweep off. "+
			"(default "+sweep.DefaultInterval.String()+")", o.setSweepInterval)
	o.config.AddFlags(flags)
	return o
}

func (o *options) setSweepInterval(text string) (err error) {
	o.sweepInterval, err = time.ParseDuration(strings.ToLower(strings.TrimSpace(text)))
	if err != nil || (o.sweepInterval != 0 && o.sweepInterval < time.Second) {
		return errors.New("write a time of at least a second, such as 30s or 10m, or 0 for no sweep")
	}
	return nil
}
