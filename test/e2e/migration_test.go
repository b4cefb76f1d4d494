//go:build e2e

package e2e

import (
	"path"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/test/e2e/cluster"
)

func TestInTreeClass(t *testing.T) {
	s := parallel(t)
	class := immediate(s.class(parameters{"type": "pd-ssd", "fstype": "xfs", "zone": cluster.ZoneB}))
	class.Provisioner = "kubernetes.io/gce-pd"
	claim, pod := s.claim("data", "1Gi"), cluster.Pod("pod", "data")
	s.Create(class, claim)
	s.run(pod)
	check(t, "the filesystem", s.Exec("pod", "findmnt --noheadings --output FSTYPE /data"), "xfs")
	disk := s.disks()[0]
	check(t, "the disk's type and zone", names(disk.Type, disk.Zone), []string{"pd-ssd", cluster.ZoneB})
	check(t, "the disk that the in-tree volume names", s.AwaitBound("data").Spec.GCEPersistentDisk.PDName, disk.Name)

	s.grow(claim, "2Gi")
	check(t, "the grown filesystem's GiB", s.filesystemGiB("pod", "data"), 2)
	s.Delete(pod, claim)
	s.awaitNoDisks()
}

// The old volume names no zone and no project, so the driver has to find its disk.
func TestOldPersistentVolumeAndInlineVolume(t *testing.T) {
	s := parallel(t)
	source := &corev1.GCEPersistentDiskVolumeSource{PDName: path.Base(s.addDisk(cluster.ZoneB)), FSType: "ext4"}
	volume := &corev1.PersistentVolume{ObjectMeta: named(s.Namespace)}
	claim := s.claim("data", "1Gi")
	volume.Spec = corev1.PersistentVolumeSpec{
		PersistentVolumeSource: corev1.PersistentVolumeSource{GCEPersistentDisk: source},
		StorageClassName:       s.Namespace,
		AccessModes:            claim.Spec.AccessModes,
		Capacity:               claim.Spec.Resources.Requests,
	}
	s.Create(volume, claim)
	writer := podOn(cluster.NodeB1, "writer", "data")
	s.run(writer)
	s.write("writer", "data")
	s.Delete(writer)
	s.awaitDetached(source.PDName)

	reader := podOn(cluster.NodeB1, "reader", "data")
	reader.Spec.Volumes[0].VolumeSource = corev1.VolumeSource{GCEPersistentDisk: source}
	s.run(reader)
	s.checkWritten("reader", "data")
}
