//go:build e2e

package plugin_test

import (
	"os"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/platter-csi/platter/internal/inventory"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

// addOldDisk makes a disk in the year 2000, which is when a synctest bubble starts.
func addOldDisk(t *testing.T, name string, tags cloud.Tags) {
	var id string
	synctest.Test(t, func(t *testing.T) {
		var err error
		id, err = c.Cloud.AddDisk(emulator.DiskSpec{Name: name, Description: tags.Description()})
		cluster.Must(t, err)
	})
	t.Cleanup(func() { cluster.Must(t, c.Cloud.DeleteDisk(id)) })
}

func TestDisksOfTwoClustersWithTheDefaultName(t *testing.T) {
	p := newScene(t)
	system := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "kube-system"}}
	pending := cluster.Claim("pending", "disks", "1Gi")
	p.Get(system)
	used, released := storage(p.Namespace, "used", cluster.ZoneA), storage(p.Namespace, "released", cluster.ZoneA)
	idle := storage(p.Namespace, "idle", cluster.ZoneB).inTree()
	bind(t, p.Scope, used, idle, released)
	p.Create(pending, cluster.Pod("db", "used"))
	p.Delete(released.claim)
	p.Await(released.volume, "to be released", func() bool {
		return released.volume.Status.Phase == corev1.VolumeReleased
	})
	want := map[string]inventory.Use{
		used.disk.Name: inventory.InUse, idle.disk.Name: inventory.Idle, released.disk.Name: inventory.Released,
	}
	for _, disk := range []struct {
		volume, cluster string
		use             inventory.Use
	}{
		{"pvc-ours", string(system.UID), inventory.Leaked},
		{"pvc-" + string(pending.UID), string(system.UID), inventory.Idle},
		{"pvc-theirs", "another-uid", inventory.OtherCluster},
		{"pvc-incumbent", "", inventory.OwnerUnknown},
	} {
		name := cloud.DiskName("kubernetes", disk.volume)
		addOldDisk(t, name, cloud.Tags{
			VolumeName: disk.volume, ClaimName: "data", ClaimNamespace: p.Namespace, ClusterID: disk.cluster,
		})
		want[name] = disk.use
	}

	r, got := report(t, "disks", "-A"), map[string]inventory.Use{}
	for _, e := range r.Disks {
		if e.Use != inventory.Missing { // volumes of earlier tests may linger
			got[e.Name] = e.Use
		}
	}
	if diff := cmp.Diff(want, got); diff != "" || r.code != 1 || len(c.Cloud.Disks()) != len(want) {
		t.Errorf("disks exited with %d and left %d disks\n%s", r.code, len(c.Cloud.Disks()), diff)
	}
}

func TestDocumentedRoleIsEnough(t *testing.T) {
	p := newScene(t)
	text, err := os.ReadFile("../../../deploy/examples/reader-role.yaml")
	cluster.Must(t, err)
	role := &rbacv1.ClusterRole{}
	cluster.Must(t, yaml.UnmarshalStrict(text, role))
	p.runsWithVolume(10)
	if r := platter(t, "doctor", "--as", "reader"); r.code != 2 || !strings.Contains(r.stderr, "read-only role") {
		t.Errorf("without the role, doctor exited with %d and said: %s", r.code, r.stderr)
	}
	p.Create(role, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: role.Name},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name},
		Subjects:   []rbacv1.Subject{{Kind: "User", Name: "reader"}},
	})
	cluster.Await(t, "the role to let doctor check everything", func() error {
		r := platter(t, "doctor", "--as", "reader", "-n", p.Namespace)
		disks := platter(t, "disks", "--as", "reader", "-n", p.Namespace, "-o", "wide")
		return cluster.Unless(r.code == 0 && disks.code == 0, "%s", r.stdout+r.stderr+disks.stdout+disks.stderr)
	})
}
