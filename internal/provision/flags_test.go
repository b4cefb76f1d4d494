package provision_test

import (
	"flag"
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/platter-csi/platter/internal/provision"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
)

func parse(args ...string) (provision.Defaults, error) {
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	var defaults provision.Defaults
	defaults.AddFlags(flags)
	err := flags.Parse(args)
	return defaults, err
}

func TestFlagsBecomeTheDefaults(t *testing.T) {
	for _, c := range []struct {
		args []string
		want provision.Defaults
	}{
		{nil, provision.Defaults{ClusterName: "kubernetes"}},
		{
			[]string{"--cluster-name=", "--feature-gates=", "--extra-labels=", "--extra-tags=", "--fallback-requisite-zones="},
			provision.Defaults{},
		},
		{[]string{
			"--cluster-name=Prod ", "--feature-gates=gceRegionalPersistentDisk = False,", "--extra-labels=team=db",
			"--extra-tags=123/env/prod", "--fallback-requisite-zones=us-east1-c, us-east1-b",
		}, provision.Defaults{
			ClusterName: "prod", DisableRegional: true, FallbackZones: []string{"us-east1-b", "us-east1-c"},
			Extras: params.Extras{
				Labels:       params.LabelTemplates{"team": "db"},
				ResourceTags: []cloud.ResourceTag{{Parent: "123", Key: "env", Value: "prod"}},
			},
		}},
	} {
		got, err := parse(c.args...)
		if diff := cmp.Diff(c.want, got, cmpopts.EquateEmpty()); err != nil || diff != "" {
			t.Errorf("%v: %v (-want +got):\n%s", c.args, err, diff)
		}
	}
}

func TestBadFlagsNameTheRule(t *testing.T) {
	for arg, rule := range map[string]string{
		"--cluster-name=prod.example.com":           "letters, digits and dashes",
		"--feature-gates=Topology=true":             "GCERegionalPersistentDisk=true",
		"--feature-gates=GCERegionalPersistentDisk": "GCERegionalPersistentDisk=true",
		"--extra-labels=Team=db":                    "no capitals",
		"--extra-tags=env=prod":                     "PARENT/KEY/VALUE",
		"--fallback-requisite-zones=us-east1":       "not a zone",
	} {
		if _, err := parse(arg); err == nil || !strings.Contains(err.Error(), rule) {
			t.Errorf("%s: got %v, want an error with %q", arg, err, rule)
		}
	}
}
