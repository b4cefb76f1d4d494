//go:build linux

package peer

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/platter-csi/platter/internal/sandbox"
	"github.com/platter-csi/platter/internal/takeover"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/emulator"
)

type values = map[string]string

const (
	key  = "projects/sandbox/locations/us-central1/keyRings/Ring/cryptoKeys/Key"
	pool = "projects/sandbox/zones/%s/storagePools/pool"

	balanced     = "hyperdisk-balanced"
	iops         = "provisioned-iops-on-create"
	throughput   = "provisioned-throughput-on-create"
	hardFailover = "regional-hard-failover"
)

var pools = fmt.Sprintf(pool+","+pool, zone, otherZone)

// classes hold each parameter of that driver, and the oddities that it takes.
// Resource tags are left out, because its Resource Manager client cannot be pointed at the emulator.
var classes = []values{
	{},
	{"Type": "PD-SSD", "REPLICATION-TYPE": "Regional-PD", "availability-class": "Regional-Hard-Failover"},
	{"type": "", "replication-type": "", "labels": "", "resource-tags": "", "disk-encryption-kms-key": ""},
	{"type": "hyperdisk-balanced-high-availability", "availability-class": hardFailover},
	{"labels": "a=1, b = 2 ,a=3,ключ=значение,empty="},
	{"type": balanced, iops: "4k", throughput: "250Mi"},
	{"type": balanced, iops: "3.5e3", throughput: "262144000"},
	{"type": balanced, iops: "-1", throughput: "0"},
	{"type": "pd-balanced", iops: "0"},
	{"type": "pd-extreme", iops: "10000"},
	{"type": "hyperdisk-extreme", iops: "5000"},
	{"type": "hyperdisk-throughput", throughput: "0.1Gi"},
	{"type": "hyperdisk-ml", throughput: "500M"},
	{"disk-encryption-kms-key": key + "/cryptoKeyVersions/1"},
	{"type": balanced, "disk-encryption-kms-key": key, "enable-confidential-storage": "TRUE"},
	{"type": balanced, "storage-pools": pools},
	{"type": "pd-ssd", "use-allowed-disk-topology": "true"},
	{"type": "pd-ssd", "use-allowed-disk-topology": "yes"},
	{"type": "dynamic", iops: "4000", "availability-class": hardFailover},
	{"type": "dynamic", "disk-type-preference": "PD-Type", "pd-type": "pd-ssd", iops: "4000", "storage-pools": pools},
	{"type": "hyperdisk-ml", "enable-multi-zone-provisioning": "True"},
	{"enable-multi-zone-provisioning": "false", "access-mode": "anything", "csiProvisionerSecretName": "secret"},
	{"data-cache-mode": "writeback"},
	{"data-cache-size": "10Gi"},
	{"labels": "a=1", "Labels": "b=2"},
}

// outcome is all that a class decides about a volume.
type outcome struct {
	Handle   string
	Context  values
	Topology []string
	Disks    []madeDisk
}

type madeDisk struct {
	Path, Type, AccessMode, Pool string
	SizeGiB, IOPS, Throughput    int64
	Labels                       values
	Key                          *emulator.EncryptionKey
	Confidential                 *bool
}

// withEveryFeature turns on what that driver keeps behind flags.
func withEveryFeature(incumbent sandbox.Driver) sandbox.Driver {
	incumbent.Controller = append(slices.Clone(incumbent.Controller),
		"--allow-hdha-provisioning", "--enable-storage-pools", "--disk-topology", "--dynamic-volumes", "--enable-data-cache",
		"--multi-zone-volume-handle-enable", "--multi-zone-volume-handle-disk-types=hyperdisk-ml")
	return incumbent
}

// provisioner returns a function that makes a volume with a driver, on a cloud of its own.
func provisioner(t *testing.T, d sandbox.Driver) func(name string, class values) (outcome, error) {
	s, err := sandbox.Start(sandbox.Config{Cloud: emulator.Config{AssumeReferences: true}})
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	controller, err := s.StartController(t.Context(), d)
	must(t, err)
	return func(name string, class values) (outcome, error) {
		request := sandbox.Request(name, 2048, "ext4", zone, otherZone)
		request.Parameters = class
		v, err := controller.Create(t.Context(), request)
		if err != nil {
			return outcome{}, err
		}
		return describe(v.Volume, s.Cloud.Disks()), nil
	}
}

func describe(v *csi.Volume, disks []emulator.Disk) outcome {
	name := path.Base(v.VolumeId)
	o := outcome{Handle: path.Dir(v.VolumeId), Context: v.VolumeContext}
	if v.VolumeContext["data-cache-size"] == "" { // without a size, neither key has an effect
		maps.DeleteFunc(o.Context, func(key, _ string) bool { return strings.HasPrefix(key, "data-cache-") })
	}
	for _, term := range v.AccessibleTopology {
		o.Topology = append(o.Topology, fmt.Sprint(term.Segments))
	}
	slices.Sort(o.Topology)
	for _, d := range disks {
		if d.Name == name {
			o.Disks = append(o.Disks, madeDisk{
				path.Dir(d.Path()), d.Type, d.AccessMode, d.StoragePool, d.SizeGiB, d.IOPS, d.Throughput,
				maps.Clone(d.Labels), d.EncryptionKey, d.Confidential,
			})
		}
	}
	slices.SortFunc(o.Disks, func(a, b madeDisk) int { return strings.Compare(a.Path, b.Path) })
	return o
}

func TestEachClassMakesTheSameVolumeOrIsNamedBeforeTheSwitch(t *testing.T) {
	platter, incumbent := drivers(t)
	ours, theirs := provisioner(t, platter), provisioner(t, withEveryFeature(incumbent))
	var refusals int
	for i, class := range classes {
		name := fmt.Sprint("pvc-", i)
		want, err := theirs(name, class)
		if err != nil {
			t.Errorf("%v: the other driver does not take it: %v", class, err)
			continue
		}
		differences := takeover.StorageClass(&storagev1.StorageClass{Provisioner: cloud.DefaultDriverName, Parameters: class})
		named := slices.ContainsFunc(differences, func(d takeover.Difference) bool { return d.Refused })
		got, err := ours(name, class)
		switch {
		case named != (err != nil):
			t.Errorf("%v: got %v, and doctor says %v", class, err, differences)
		case named:
			refusals++
		case !cmp.Equal(want, got, cmpopts.EquateEmpty()):
			t.Errorf("%v (-theirs +ours):\n%s", class, cmp.Diff(want, got, cmpopts.EquateEmpty()))
		}
	}
	if refusals != 2 {
		t.Errorf("%d classes are refused; docs/reference/comparison.md names two", refusals)
	}
}
