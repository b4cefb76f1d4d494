package main

import (
	"flag"
	"fmt"
	"strconv"
	"strings"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver/controller"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
)

const defaultClusterName = "kubernetes"

type options struct {
	config                                   controller.Config
	cloudConfig, computeEndpoint, kubeconfig string
}

func addFlags(flags *flag.FlagSet) *options {
	o := &options{config: controller.Config{ClusterName: defaultClusterName}}
	flags.StringVar(&o.cloudConfig, "cloud-config", "", "A gce.conf `file` with project-id and zone. What it leaves out comes from the metadata server.")
	flags.StringVar(&o.computeEndpoint, "compute-endpoint", "", "The Compute API's `URL`, if not Google's. An http:// endpoint gets no credentials.")
	flags.StringVar(&o.kubeconfig, "kubeconfig", "", "A kubeconfig `file`. Without it, the pod's own account is used, if there is one.")
	flags.Func("cluster-name", "Disks are called `name`-dynamic-PV; empty gives the bare PV name. (default \""+defaultClusterName+"\")", o.setClusterName)
	flags.Func("feature-gates", "A `list` of Gate=true or Gate=false. "+controller.RegionalGate+", on by default, allows new regional disks.", o.setGates)
	flags.Func("extra-labels", "A `list` of labels for every new disk: key=value,key=value.", func(text string) (err error) {
		o.config.Extras.Labels, err = params.ParseLabels(text)
		return err
	})
	flags.Func("extra-tags", "A `list` of resource tags for every new disk and snapshot: parent/key/value,...", func(text string) (err error) {
		o.config.Extras.ResourceTags, err = params.ParseResourceTags(text)
		return err
	})
	flags.Func("fallback-requisite-zones", "A `list` of zones for a regional disk's second replica, when the cluster has nodes in only one.", func(text string) (err error) {
		o.config.FallbackZones, err = params.ParseZones(text)
		return err
	})
	return o
}

func (o *options) setClusterName(text string) error {
	name := strings.ToLower(strings.TrimSpace(text))
	if name != "" && !cloud.ValidName(name) {
		return fmt.Errorf("it begins each disk's name, so it must be a letter followed by up to 62 letters, digits and dashes")
	}
	o.config.ClusterName = name
	return nil
}

func (o *options) setGates(text string) error {
	for gate := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(gate) == "" {
			continue
		}
		name, value, _ := strings.Cut(gate, "=")
		on, err := strconv.ParseBool(strings.TrimSpace(value))
		if err != nil || !strings.EqualFold(strings.TrimSpace(name), controller.RegionalGate) {
			return fmt.Errorf("write %[1]s=true or %[1]s=false; there is no other gate", controller.RegionalGate)
		}
		o.config.DisableRegional = !on
	}
	return nil
}
