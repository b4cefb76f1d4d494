//go:build e2e

package e2e

import (
	"path"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

const snapshotGroup = "snapshot.storage.k8s.io"

type fields = map[string]any

func snapshotObject(kind, name string, content fields) *unstructured.Unstructured {
	object := &unstructured.Unstructured{Object: content}
	object.SetAPIVersion(snapshotGroup + "/v1")
	object.SetKind(kind)
	object.SetName(name)
	return object
}

// snapshot takes a VolumeSnapshot of a claim, under the claim's name, and waits until it can be restored.
func (s scope) snapshot(claim string, classParameters fields) *unstructured.Unstructured {
	s.t.Helper()
	class := snapshotObject("VolumeSnapshotClass", s.Namespace, fields{
		"driver": cluster.DriverName, "deletionPolicy": "Delete", "parameters": classParameters,
	})
	s.Create(class)
	return s.readySnapshot(claim, fields{
		"volumeSnapshotClassName": s.Namespace, "source": fields{"persistentVolumeClaimName": claim},
	})
}

func (s scope) readySnapshot(name string, spec fields) *unstructured.Unstructured {
	s.t.Helper()
	snapshot := snapshotObject("VolumeSnapshot", name, fields{"spec": spec})
	s.Create(snapshot)
	s.Await(snapshot, "to be ready", func() bool {
		ready, _, _ := unstructured.NestedBool(snapshot.Object, "status", "readyToUse")
		return ready
	})
	return snapshot
}

// cloudSnapshots returns the snapshots and images of a disk.
func cloudSnapshots(disk emulator.Disk) []emulator.Snapshot {
	return slices.DeleteFunc(c.Cloud.Snapshots(), func(s emulator.Snapshot) bool { return s.SourceDiskID != disk.ID })
}

func restoring(snapshot string, claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
	claim.Spec.DataSource = &corev1.TypedLocalObjectReference{
		APIGroup: new(snapshotGroup), Kind: "VolumeSnapshot", Name: snapshot,
	}
	return claim
}

func TestSnapshotRestoresIntoALargerClaim(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		disk parameters
		kind string
	}{
		"snapshot": {nil, "snapshots"},
		"image":    {parameters{"fstype": "xfs"}, "images"},
		"regional": {parameters{"type": "pd-balanced", "replication-type": "regional-pd"}, "snapshots"},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallel(t)
			s.Create(s.class(test.disk), s.claim("data", "10Gi"))
			s.run(podOn(cluster.NodeA2, "writer", "data"))
			s.write("writer", "data")
			snapshot := s.snapshot("data", fields{
				"snapshot-type": test.kind, "storage-locations": "us", "labels": "of=${volumesnapshot.name}",
			})
			s.Exec("writer", "echo later >/data/record; sync -f /data")
			disk := s.disk("data")
			made := cloudSnapshots(disk)[0]
			check(t, "what the cloud made", path.Base(path.Dir(made.Path())), test.kind)
			check(t, "its location", made.StorageLocations, []string{"us"})
			check(t, "its labels", made.Labels, map[string]string{"of": "data"})

			s.Create(restoring("data", s.claim("copy", "12Gi")))
			s.run(podOn(cluster.NodeB1, "reader", "copy"))
			s.checkWritten("reader", "copy")
			check(t, "the restored filesystem's GiB", s.filesystemGiB("reader", "copy"), 12)

			s.Delete(snapshot)
			cluster.Await(t, "the cloud's copy to go", func() error {
				return cluster.Unless(len(cloudSnapshots(disk)) == 0, "it is there")
			})
		})
	}
}

// The sidecar learns from the driver whether a snapshot that it did not make is ready, and how large it is.
func TestImportedSnapshot(t *testing.T) {
	s := parallel(t)
	s.Create(immediate(s.class(nil)), s.claim("data", "2Gi"))
	disk := s.disk("data")
	s.snapshot("data", nil)

	s.Create(snapshotObject("VolumeSnapshotContent", s.Namespace, fields{"spec": fields{
		"driver": cluster.DriverName, "deletionPolicy": "Retain",
		"source":            fields{"snapshotHandle": cloudSnapshots(disk)[0].Path()},
		"volumeSnapshotRef": fields{"namespace": s.Namespace, "name": "imported"},
	}}))
	imported := s.readySnapshot("imported", fields{"source": fields{"volumeSnapshotContentName": s.Namespace}})
	size, _, _ := unstructured.NestedString(imported.Object, "status", "restoreSize")
	check(t, "the size to restore", size, "2Gi")
}

// An XFS clone has its source's UUID, so sharing a node with it is the hard case.
func TestCloneMountsBesideItsSource(t *testing.T) {
	s := parallel(t)
	s.Create(s.class(parameters{"fstype": "xfs"}), s.claim("data", "1Gi"))
	s.run(podOn(cluster.NodeB1, "writer", "data"))
	s.write("writer", "data")

	clone := s.claim("clone", "2Gi")
	clone.Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: "data"}
	s.Create(clone)
	s.run(podOn(cluster.NodeB1, "reader", "clone"))
	s.checkWritten("reader", "clone")
	check(t, "the clone's GiB", s.filesystemGiB("reader", "clone"), 2)
	s.Exec("reader", "echo changed >/clone/record; sync -f /clone")
	s.checkWritten("writer", "data")
}
