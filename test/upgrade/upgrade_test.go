//go:build e2e

// Package upgrade installs the last release, gives it volumes, snapshots and
// unfinished moves, and upgrades it to this checkout. It runs on demand.
package upgrade

import (
	"fmt"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/platter-csi/platter/test/e2e/cluster"
)

const (
	// release is the name under which test/tools/install builds the released programs and chart.
	release      = "release"
	releaseImage = "localhost/platter:release"
)

var c *cluster.Cluster

func TestMain(m *testing.M) {
	options := cluster.Options{
		Recovery: true,
		Plugin:   true,
		NoChart:  true,
		Tools:    []string{release},
		Images:   []cluster.Image{{Name: releaseImage, Entrypoint: []string{"platter-controller"}, Tool: release}},
	}
	cluster.Run(options, func(up *cluster.Cluster) int { c = up; return m.Run() })
}

func TestUpgradeKeepsVolumesSnapshotsAndMoves(t *testing.T) {
	c.UpgradeTo(t, filepath.Join(c.ToolDir(release), "chart"), "image="+releaseImage)
	// Each step is a subtest, so that its namespaces are gone before the cloud is searched for leaks.
	t.Run("across", func(t *testing.T) {
		s := c.Scope(t)
		s.Create(
			cluster.Class("balanced", map[string]string{"type": "pd-balanced"}),
			cluster.Class("ssd", map[string]string{"type": "pd-ssd"}))
		makeVolumes(t, s)
		moves := beginMoves(t, s)
		before := append(c.ChartPods(t, "controller"), c.ChartPods(t, "recovery")...)

		c.Upgrade(t)
		for _, pod := range before {
			s.AwaitGone(&pod)
		}
		// The old pods may have lost a right before they stopped.
		_, err := c.Refusals()
		cluster.Must(t, err)

		endMoves(t, moves)
		useVolumes(t, s)
	})
	if !t.Failed() {
		deleteDiscardedDisks(t)
		cluster.Must(t, c.CheckAfterTests())
	}
}

// object parses a manifest as a user of the release wrote it, so that no change to the Go types can hide a break.
func object(t *testing.T, format string, args ...any) *unstructured.Unstructured {
	t.Helper()
	object := &unstructured.Unstructured{}
	cluster.Must(t, yaml.Unmarshal(fmt.Appendf(nil, format, args...), object))
	return object
}

func makeVolumes(t *testing.T, s *cluster.Scope) {
	s.Create(
		cluster.Class("xfs", map[string]string{"type": "hyperdisk-balanced", "fstype": "xfs"}),
		cluster.Class("regional", map[string]string{"type": "pd-ssd", "replication-type": "regional-pd"}),
		cluster.Claim("zonal", "xfs", "4Gi"), cluster.Claim("regional", "regional", "10Gi"),
		cluster.OnNode(cluster.NodeA1, cluster.Pod("old", "zonal", "regional")))
	s.AwaitRunning("old")
	s.Exec("old", "echo before | tee /zonal/file /regional/file; sync -f /zonal /regional")
	for _, kind := range []string{"snapshots", "images"} {
		snapshot := object(t, `{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {name: %s},
			spec: {volumeSnapshotClassName: %[1]s, source: {persistentVolumeClaimName: zonal}}}`, kind)
		s.Create(object(t, `{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotClass, metadata: {name: %s},
			driver: %s, deletionPolicy: Delete, parameters: {snapshot-type: %[1]s}}`, kind, cluster.DriverName), snapshot)
		s.Await(snapshot, "to be ready", func() bool {
			ready, _, _ := unstructured.NestedBool(snapshot.Object, "status", "readyToUse")
			return ready
		})
	}
}

// useVolumes has the new node plugin grow and unmount what the old one mounted.
func useVolumes(t *testing.T, s *cluster.Scope) {
	s.Exec("old", "echo after | tee -a /zonal/file /regional/file")
	zonal := cluster.Claim("zonal", "", "4Gi")
	s.Update(zonal, func() { zonal.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("6Gi") })
	s.Await(zonal, "to grow", func() bool { return zonal.Status.Capacity.Storage().String() == "6Gi" })
	s.Delete(cluster.Pod("old"))

	for _, kind := range []string{"snapshots", "images"} {
		restored := cluster.Claim(kind, "xfs", "4Gi")
		restored.Spec.DataSource = &corev1.TypedLocalObjectReference{
			APIGroup: new("snapshot.storage.k8s.io"), Kind: "VolumeSnapshot", Name: kind,
		}
		s.Create(restored)
	}
	s.Create(
		cluster.OnNode(cluster.NodeA2, cluster.Pod("a", "zonal", "snapshots", "images")),
		cluster.OnNode(cluster.NodeB1, cluster.Pod("b", "regional")))
	for _, want := range []struct{ pod, pvc, text string }{
		{"a", "zonal", "before\nafter"},
		{"a", "snapshots", "before"},
		{"a", "images", "before"},
		{"b", "regional", "before\nafter"},
	} {
		s.AwaitRunning(want.pod)
		if got := s.Exec(want.pod, "cat /"+want.pvc+"/file"); got != want.text {
			t.Errorf("PVC %s holds %q, want %q", want.pvc, got, want.text)
		}
	}
}

// deleteDiscardedDisks does now what the controller would do in some days.
func deleteDiscardedDisks(t *testing.T) {
	var pvs corev1.PersistentVolumeList
	cluster.Must(t, c.Client.List(t.Context(), &pvs))
	for _, pv := range pvs.Items {
		if pv.Annotations["platter-csi.github.io/delete-after"] != "" {
			c.Kubectl(t, "annotate", "--overwrite", "pv", pv.Name, "platter-csi.github.io/delete-after=2000-01-01T00:00:00Z")
		}
	}
}
