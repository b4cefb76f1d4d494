package takeover_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/platter-csi/platter/internal/takeover"
	"github.com/platter-csi/platter/pkg/cloud"
)

type values = map[string]string

func class(parameters values, mountOptions ...string) []takeover.Difference {
	return takeover.StorageClass(&storagev1.StorageClass{
		Provisioner: cloud.DefaultDriverName, Parameters: parameters, MountOptions: mountOptions,
	})
}

type spec = corev1.PersistentVolumeSpec

func volume(change func(*spec)) []takeover.Difference {
	pv := &corev1.PersistentVolume{}
	pv.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{VolumeHandle: "projects/p/zones/us-east1-b/disks/data"}
	change(&pv.Spec)
	return takeover.Volume(pv)
}

func node(system, kernel string, labels values, classes ...storagev1.StorageClass) []takeover.Difference {
	n := &corev1.Node{Status: corev1.NodeStatus{
		NodeInfo: corev1.NodeSystemInfo{OperatingSystem: system, KernelVersion: kernel},
	}}
	n.Labels = labels
	return takeover.Node(n, classes)
}

func TestWhatWorksTheSameIsNotNamed(t *testing.T) {
	for name, found := range map[string][]takeover.Difference{
		"plain class":       class(values{"type": "pd-ssd", "csi.storage.k8s.io/fstype": "ext2"}, "noatime", "shared"),
		"label given twice": class(values{"labels": "a=1,a=2"}),
		"in-tree class": takeover.StorageClass(&storagev1.StorageClass{
			Provisioner: "kubernetes.io/gce-pd", Parameters: values{"zone": "us-east1-b", "fstype": "xfs"},
		}),
		"attributes":      takeover.AttributesClass(values{"iops": "3k", "throughput": "250Mi"}),
		"snapshot class":  takeover.SnapshotClass(values{"storage-locations": " US "}),
		"snapshot handle": takeover.SnapshotHandle("projects/p/global/images/golden"),
		"plain PV":        volume(func(s *spec) { s.CSI.VolumeAttributes = values{"partition": "", "team": "db"} }),
		"multi-zone PV":   volume(func(s *spec) { s.CSI.VolumeHandle = "projects/p/zones/multi-zone/disks/model" }),
		"in-tree PV": volume(func(s *spec) {
			s.CSI, s.GCEPersistentDisk = nil, &corev1.GCEPersistentDiskVolumeSource{PDName: "data"}
		}),
		"read-only without recovery": volume(func(s *spec) { s.CSI.ReadOnly, s.MountOptions = true, []string{"noload"} }),
		"read-only format":           volume(func(s *spec) { s.CSI.ReadOnly, s.CSI.FSType = true, "squashfs" }),
		"block PV": volume(func(s *spec) {
			s.VolumeMode, s.CSI.FSType = new(corev1.PersistentVolumeBlock), "ntfs"
		}),
		"known machine": node("linux", "6.6.56+", values{cloud.MachineTypeLabel: "n2-standard-4"}),
		"no Hyperdisks": node("linux", "6.1.0", values{cloud.MachineTypeLabel: "c3-standard-8"}),
		"limit by a label": node("linux", "6.1.0",
			values{cloud.MachineTypeLabel: "z9-standard-4", cloud.AttachLimitLabel: "31"}),
	} {
		if len(found) > 0 {
			t.Errorf("%s: got %+v", name, found)
		}
	}
}

func TestEachDifferenceIsNamed(t *testing.T) {
	for _, c := range []struct {
		found   []takeover.Difference
		refused bool
		words   string
	}{
		{class(values{"data-cache-size": "10Gi"}), true, "data cache"},
		{class(values{"Type": "pd-ssd", "type": "pd-balanced"}), true, "set the same thing"},
		{class(values{"csi.storage.k8s.io/fstype": "ntfs"}), true, "ntfs"},
		{class(nil, "logdev=/dev/sdz"), true, "logdev"},
		{class(values{"use-allowed-disk-topology": "true"}), false, "--disk-topology"},
		{class(values{"use-allowed-disk-topology": "yes"}), false, `"yes" for false`},
		{class(values{"type": "dynamic"}), false, "machine type"},
		{takeover.AttributesClass(values{"iops": "3000", "IOPS": "4000"}), true, "set the same thing"},
		{takeover.SnapshotClass(values{"labels": "a=1", "Labels": "b=2"}), true, "set the same thing"},
		{takeover.SnapshotHandle("projects/p/global/snapshots/8471"), true, "8471"},
		{volume(func(s *spec) { s.CSI.VolumeHandle = "projects/p/zones/us-east1-b/disks/8471" }), true, "8471"},
		{volume(func(s *spec) { s.CSI.VolumeAttributes = values{"data-cache-size": "10"} }), true, "data cache"},
		{volume(func(s *spec) { s.CSI.VolumeAttributes = values{"fstype": "xfs"} }), false, "fstype: xfs"},
		{volume(func(s *spec) { s.MountOptions = []string{"loop"} }), true, "loop"},
		{volume(func(s *spec) { s.AccessModes[0] = corev1.ReadOnlyMany }), false, "norecovery"},
		{node("windows", "10.0.20348", nil), true, "Windows"},
		{node("linux", "5.4.0-1104-gcp", nil), true, "5.12"},
		{node("linux", "6.1.0", values{cloud.MachineTypeLabel: "z9-standard-4"}), false, cloud.AttachLimitLabel},
		{node("linux", "6.1.0", values{cloud.MachineTypeLabel: "c3-standard-8"},
			storagev1.StorageClass{Parameters: values{"type": "hyperdisk-balanced"}}), false, "15 disks"},
	} {
		if len(c.found) != 1 || c.found[0].Refused != c.refused || !strings.Contains(c.found[0].Message, c.words) {
			t.Errorf("got %+v, want one difference with %q and Refused %t", c.found, c.words, c.refused)
		}
	}
}
