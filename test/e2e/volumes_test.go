//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/test/e2e/cluster"
)

func TestDataFollowsPodToAnotherNode(t *testing.T) {
	s := parallel(t)
	s.Create(s.class(nil), s.claim("data", "1Gi"))
	first := podOn(cluster.NodeA1, "first", "data")
	s.run(first)
	s.write("first", "data")
	s.Delete(first)

	s.run(podOn(cluster.NodeA2, "second", "data"))
	s.checkWritten("second", "data")
	check(t, "the disk's users", names(s.disk("data").Users...), []string{cluster.NodeA2})
}

func TestRegionalDiskFollowsPodToAnotherZone(t *testing.T) {
	s := parallel(t)
	s.Create(s.class(parameters{"type": "pd-balanced", "replication-type": "regional-pd"}), s.claim("data", "10Gi"))
	first := podOn(cluster.NodeA2, "first", "data")
	s.run(first)
	check(t, "the disk's zones", names(s.disk("data").ReplicaZones...), []string{cluster.ZoneA, cluster.ZoneB})
	s.write("first", "data")
	s.Delete(first)

	s.run(podOn(cluster.NodeB1, "second", "data"))
	s.checkWritten("second", "data")
}

func TestFilesystems(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		parameters parameters
		want       string
	}{
		"default":     {nil, "ext4"},
		"xfs":         {parameters{"fstype": "xfs"}, "xfs"},
		"sidecar key": {parameters{"csi.storage.k8s.io/fstype": "xfs"}, "xfs"},
		"as typed":    {parameters{"FSType": " XFS "}, "xfs"},
		"ext3":        {parameters{"fstype": "ext3"}, "ext3"},
		"btrfs":       {parameters{"fstype": "btrfs"}, "btrfs"},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallel(t)
			s.Create(s.class(test.parameters), s.claim("data", "1Gi"))
			s.run(cluster.Pod("pod", "data"))
			check(t, "the filesystem", s.Exec("pod", "echo >/data/file; findmnt --noheadings --output FSTYPE /data"), test.want)
		})
	}
}

func TestFormatOptions(t *testing.T) {
	s := parallel(t)
	class := s.class(parameters{"block-size": "2k", "inode-size": "512", "bytes-per-inode": "1Mi"})
	s.Create(class, s.claim("data", "1Gi"))
	s.run(cluster.Pod("pod", "data"))
	check(t, "the block size and inode count", s.Exec("pod", "stat --file-system --format '%S %c' /data"), "2048 1024")
}

func TestMountOptions(t *testing.T) {
	s := parallel(t)
	class := s.class(nil)
	class.MountOptions = []string{"noatime", "read_ahead_kb=4096"}
	s.Create(class, s.claim("data", "1Gi"))
	s.run(cluster.Pod("pod", "data"))
	checkContains(t, "the list of options", s.Exec("pod", "findmnt --noheadings --output OPTIONS /data"), "noatime")
	readAhead := s.number("pod", "cat /sys/dev/block/$(mountpoint --fs-devno /data)/queue/read_ahead_kb")
	check(t, "the read-ahead", readAhead, 4096)
}

func TestRawBlock(t *testing.T) {
	s := parallel(t)
	s.Create(s.class(nil), block(s.claim("raw", "2Gi")))
	first := blockPodOn(cluster.NodeA1, "first")
	s.run(first)
	check(t, "the device's size", s.number("first", "blockdev --getsize64 /dev/raw"), 2*gib)
	s.Exec("first", "cmp --bytes 4M /dev/raw /dev/zero; echo record | dd of=/dev/raw conv=fsync")
	s.Delete(first)

	s.run(blockPodOn(cluster.NodeA2, "second"))
	check(t, "the device's first line", s.Exec("second", "head -1 /dev/raw"), "record")
}

func TestFSGroupLetsNonRootPodWrite(t *testing.T) {
	s := parallel(t)
	pod := cluster.Pod("pod", "grouped")
	pod.Spec.SecurityContext = &corev1.PodSecurityContext{
		RunAsUser: new(int64(1000)), RunAsGroup: new(int64(1000)), FSGroup: new(int64(2000)),
	}
	s.Create(s.class(nil), s.claim("grouped", "1Gi"))
	s.run(pod)
	check(t, "a new file's owner", s.Exec("pod", "touch /grouped/file; stat --format %u:%g /grouped/file"), "1000:2000")
}

func TestReclaimPolicies(t *testing.T) {
	s := parallel(t)
	retain := immediate(cluster.Class(s.Namespace+"-retain", nil))
	retain.ReclaimPolicy = new(corev1.PersistentVolumeReclaimRetain)
	kept, deleted := cluster.Claim("kept", retain.Name, "1Gi"), s.claim("deleted", "1Gi")
	writer := cluster.Pod("writer", "kept")
	s.Create(retain, immediate(s.class(nil)), kept, deleted)
	s.run(writer)
	s.write("writer", "kept")
	volume, keptDisk := s.AwaitBound("kept"), s.disk("kept")
	s.AwaitBound("deleted")

	s.Delete(writer, kept, deleted)
	s.Await(volume, "to be released", func() bool { return volume.Status.Phase == corev1.VolumeReleased })
	cluster.Await(t, "only the retained disk to be left", func() error {
		left := s.disks()
		return cluster.Unless(len(left) == 1 && left[0].ID == keptDisk.ID, "the disks are %v", left)
	})

	// A new claim takes the volume over, and this time it goes with the claim.
	s.Update(volume, func() {
		volume.Spec.ClaimRef = &corev1.ObjectReference{Namespace: s.Namespace, Name: "heir"}
	})
	heir := cluster.Claim("heir", retain.Name, "1Gi")
	heir.Spec.VolumeName = volume.Name
	s.Create(heir)
	s.run(cluster.Pod("reader", "heir"))
	s.checkWritten("reader", "heir")
	s.Update(volume, func() { volume.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete })
}

func TestKubeletReportsUsage(t *testing.T) {
	s := parallel(t)
	s.Create(s.class(nil), s.claim("data", "1Gi"))
	s.run(podOn(cluster.NodeB1, "pod", "data"))
	inodes := s.number("pod", "stat --file-system --format %c /data")
	want := fmt.Sprintf("kubelet_volume_stats_inodes{namespace=%q,persistentvolumeclaim=\"data\"} %d\n",
		s.Namespace, inodes)
	cluster.Await(t, "the kubelet's figures for the volume", func() error {
		request := c.Clientset.CoreV1().RESTClient().Get().AbsPath("/api/v1/nodes", cluster.NodeB1, "proxy/metrics")
		metrics, err := request.DoRaw(t.Context())
		return cluster.Unless(strings.Contains(string(metrics), want), "they lack %s(error: %v)", want, err)
	})
}
