package cloud_test

import (
	"strings"
	"testing"

	"github.com/platter-csi/platter/pkg/cloud"
)

const volume = "pvc-0a1b2c3d-0a1b-0a1b-0a1b-0a1b2c3d4e5f"

func TestDiskNamesAreCutAsInTree(t *testing.T) {
	for cluster, prefix := range map[string]string{
		"":                               "",
		"kubernetes":                     "kubernetes-dynamic-",
		"production-europe":              "production-europe-dyna-",
		"gke-analytics-cluster-7f3a9c21": "gke-analytics-cluster--",
	} {
		if got := cloud.DiskName(cluster, volume); got != prefix+volume {
			t.Errorf("cluster %q: got %s", cluster, got)
		}
	}
}

func FuzzDiskNamesAreLegalAndDistinct(f *testing.F) {
	long := strings.Repeat("x", 44)
	for _, pair := range [][2]string{
		{"data", "Data"}, {"a_b", "a-b"}, {"", "-"}, {"0", "v0"}, {"données", "donnees"}, {long, "dynamic-" + long},
		{strings.Repeat("a", 127) + "1", strings.Repeat("a", 127) + "2"}, {strings.Repeat("a", 62), strings.Repeat("a", 63)},
	} {
		f.Add(pair[0], pair[1])
	}
	f.Fuzz(func(t *testing.T, a, b string) {
		for _, cluster := range []string{"", "k", "kubernetes", "gke-analytics-cluster-7f3a9c21"} {
			nameA, nameB := cloud.DiskName(cluster, a), cloud.DiskName(cluster, b)
			if !cloud.ValidName(nameA) || !cloud.ValidName(nameB) || (nameA == nameB) != (a == b) {
				t.Errorf("cluster %q: %q gives %q and %q gives %q", cluster, a, nameA, b, nameB)
			}
		}
	})
}

// Disks keep these names and descriptions for life, so a change would strand them.
func TestStoredFormsDoNotChange(t *testing.T) {
	const want = "kubernetes-dynamic-my-volume-e5772204bee45700b6c0"
	if got := cloud.DiskName("kubernetes", "My_Volume"); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	const stored = `{"kubernetes.io/created-for/pvc/name":"data","kubernetes.io/created-for/pvc/namespace":"db",` +
		`"kubernetes.io/created-for/pv/name":"pvc-1","storage.gke.io/created-by":"pd.csi.storage.gke.io",` +
		`"platter-csi.github.io/cluster-id":"u-1"}`
	tags := cloud.Tags{
		ClaimName: "data", ClaimNamespace: "db", VolumeName: "pvc-1", CreatedBy: cloud.DefaultDriverName, ClusterID: "u-1",
	}
	if got := tags.Description(); got != stored {
		t.Errorf("wrote %s", got)
	}
	if got := cloud.ParseTags(stored); got != tags {
		t.Errorf("read %+v", got)
	}
	if got := cloud.ParseTags("a scratch disk"); got != (cloud.Tags{}) {
		t.Errorf("free text gave %+v", got)
	}
}
