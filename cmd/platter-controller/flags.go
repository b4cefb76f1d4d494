package main

import (
	"flag"

	"github.com/platter-csi/platter/pkg/driver/controller"
)

type options struct {
	config                                   controller.Config
	cloudConfig, computeEndpoint, kubeconfig string
}

func addFlags(flags *flag.FlagSet) *options {
	o := &options{}
	flags.StringVar(&o.cloudConfig, "cloud-config", "",
		"A gce.conf `file` with project-id and zone. What it leaves out comes from the metadata server.")
	flags.StringVar(&o.computeEndpoint, "compute-endpoint", "",
		"The Compute API's `URL`, if not Google's. An http:// endpoint gets no credentials.")
	flags.StringVar(&o.kubeconfig, "kubeconfig", "",
		"A kubeconfig `file`. Without it, the pod's own account is used, if there is one.")
	o.config.Defaults.AddFlags(flags)
	return o
}
