package provision

import (
	"errors"
	"flag"
	"fmt"
	"strconv"
	"strings"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
)

const defaultClusterName = "kubernetes"

// AddFlags declares the flags that set d. The chart's template platter.diskArgs lists the same names.
func (d *Defaults) AddFlags(flags *flag.FlagSet) {
	d.ClusterName = defaultClusterName
	flags.Func("cluster-name",
		"Disks are called `name`-dynamic-PV; empty gives the bare PV name. (default \""+defaultClusterName+"\")",
		d.setClusterName)
	flags.Func("feature-gates",
		"A `list` of Gate=true or Gate=false. "+RegionalGate+", on by default, allows new regional disks.",
		d.setGates)
	flags.Func("extra-labels",
		"A `list` of labels for every new disk: key=value,key=value.",
		set(&d.Extras.Labels, params.ParseLabels))
	flags.Func("extra-tags",
		"A `list` of resource tags for every new disk and snapshot: parent/key/value,...",
		set(&d.Extras.ResourceTags, params.ParseResourceTags))
	flags.Func("fallback-requisite-zones",
		"A `list` of zones for a regional disk's second replica, when the cluster has nodes in only one.",
		set(&d.FallbackZones, params.ParseZones))
}

func set[T any](field *T, parse func(string) (T, error)) func(string) error {
	return func(text string) (err error) {
		*field, err = parse(text)
		return err
	}
}

func (d *Defaults) setClusterName(text string) error {
	name := strings.ToLower(strings.TrimSpace(text))
	if name != "" && !cloud.ValidName(name) {
		return errors.New("it begins each disk's name, " +
			"so it must be a letter followed by up to 62 letters, digits and dashes")
	}
	d.ClusterName = name
	return nil
}

func (d *Defaults) setGates(text string) error {
	for gate := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(gate) == "" {
			continue
		}
		name, value, _ := strings.Cut(gate, "=")
		on, err := strconv.ParseBool(strings.TrimSpace(value))
		if err != nil || !strings.EqualFold(strings.TrimSpace(name), RegionalGate) {
			return fmt.Errorf("write %[1]s=true or %[1]s=false; there is no other gate", RegionalGate)
		}
		d.DisableRegional = !on
	}
	return nil
}
