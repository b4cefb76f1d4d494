package provision_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/platter-csi/platter/internal/placement"
	"github.com/platter-csi/platter/internal/provision"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
)

func class(t *testing.T, parameters map[string]string) params.Class {
	t.Helper()
	parsed, err := params.ParseClass(parameters)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

func TestDiskHasTheDefaultsUnderTheClassAndTheAttributesOverIt(t *testing.T) {
	defaults, err := parse("--extra-labels=team=all,claim=${pvc.name}", "--extra-tags=123/env/prod,123/tier/any")
	if err != nil {
		t.Fatal(err)
	}
	tags := cloud.Tags{ClaimName: "data", ClaimNamespace: "db", VolumeName: "pvc-1"}
	got, err := defaults.Disk(provision.Request{
		Class: class(t, map[string]string{
			"type": "hyperdisk-balanced", "labels": "team=db", "resource-tags": "123/tier/gold",
			"provisioned-iops-on-create": "3000",
		}),
		Attributes: params.Attributes{Performance: cloud.Performance{IOPS: 5000}},
		Tags:       tags,
		Volume:     params.Volume{Size: params.Size{Required: 20 * cloud.GiB}, Zones: []string{"us-east1-b"}},
	})
	want := cloud.DiskSpec{
		Zones: []string{"us-east1-b"}, Type: "hyperdisk-balanced", SizeGiB: 20, AccessMode: cloud.ReadWriteSingle,
		Performance: cloud.Performance{IOPS: 5000}, Labels: cloud.Labels{"team": "db", "claim": "data"}, Tags: tags,
		ResourceTags: []cloud.ResourceTag{
			{Parent: "123", Key: "tier", Value: "gold"}, {Parent: "123", Key: "env", Value: "prod"},
		},
	}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}
}

func TestDynamicClassDropsAttributesThatItsTypeLacks(t *testing.T) {
	disk, err := provision.Defaults{}.Disk(provision.Request{
		Class:      class(t, map[string]string{"type": "dynamic"}).Resolve("pd-balanced"),
		Attributes: params.Attributes{Performance: cloud.Performance{IOPS: 5000}},
	})
	if err != nil || disk.Type != "pd-balanced" || disk.IOPS != 0 {
		t.Errorf("got %+v, %v; want a pd-balanced disk without IOPS", disk, err)
	}
}

func TestRegionalGateAndFallbackZones(t *testing.T) {
	regional := class(t, map[string]string{"type": "pd-ssd", "replication-type": "regional-pd"})
	offer := placement.Request{Selected: "us-east1-b"}
	zones, err := provision.Defaults{FallbackZones: []string{"us-east1-c"}}.Zones(regional, offer)
	if err != nil || !slices.Equal(zones, []string{"us-east1-b", "us-east1-c"}) {
		t.Errorf("got %v, %v; want the selected zone and the fallback", zones, err)
	}

	off := provision.Defaults{DisableRegional: true}
	_, zonesErr := off.Zones(regional, offer)
	_, diskErr := off.Disk(provision.Request{Class: regional})
	for _, err := range []error{zonesErr, diskErr} {
		if err == nil || !strings.Contains(err.Error(), provision.RegionalGate) {
			t.Errorf("got %v, want a refusal that names the gate", err)
		}
	}
}
