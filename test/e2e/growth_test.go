//go:build e2e

package e2e

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/platter-csi/platter/test/e2e/cluster"
)

func (s scope) request(claim *corev1.PersistentVolumeClaim, size string) {
	s.t.Helper()
	s.Update(claim, func() { claim.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse(size) })
}

func (s scope) awaitCapacity(claim *corev1.PersistentVolumeClaim, size string) {
	s.t.Helper()
	s.Await(claim, "to hold "+size, func() bool { return claim.Status.Capacity.Storage().String() == size })
}

func (s scope) grow(claim *corev1.PersistentVolumeClaim, size string) {
	s.t.Helper()
	s.request(claim, size)
	s.awaitCapacity(claim, size)
}

// Growing a mounted ext4 takes CAP_SYS_RESOURCE, which CI's root may lack; test/kernel covers it.
func TestOnlineGrowth(t *testing.T) {
	t.Parallel()
	for name, p := range map[string]parameters{
		"zonal":    {"fstype": "xfs"},
		"regional": {"fstype": "xfs", "type": "pd-balanced", "replication-type": "regional-pd"},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallel(t)
			claim := s.claim("data", "10Gi")
			s.Create(s.class(p), claim)
			s.run(cluster.Pod("pod", "data"))
			s.write("pod", "data")
			s.grow(claim, "12Gi")
			check(t, "the filesystem's GiB", s.filesystemGiB("pod", "data"), 12)
			s.checkWritten("pod", "data")
		})
	}
}

func TestOfflineGrowth(t *testing.T) {
	s := parallel(t)
	claim, writer := s.claim("data", "1Gi"), cluster.Pod("writer", "data")
	s.Create(s.class(nil), claim)
	s.run(writer)
	s.write("writer", "data")
	s.Delete(writer)
	s.awaitDetached(s.disk("data").Name)

	s.request(claim, "3Gi")
	s.Await(claim, "to wait for a node", func() bool {
		return slices.ContainsFunc(claim.Status.Conditions, func(c corev1.PersistentVolumeClaimCondition) bool {
			return c.Type == corev1.PersistentVolumeClaimFileSystemResizePending
		})
	})
	s.run(cluster.Pod("reader", "data"))
	s.awaitCapacity(claim, "3Gi")
	check(t, "the filesystem's GiB", s.filesystemGiB("reader", "data"), 3)
	s.checkWritten("reader", "data")
}

// A Hyperdisk of 4 GiB has 2,000 IOPS, and one of 10 GiB may have no fewer than 3,000.
func TestBlockHyperdiskGrowsPastItsFloor(t *testing.T) {
	s := parallel(t)
	claim := block(s.claim("raw", "4Gi"))
	s.Create(s.class(parameters{"type": "hyperdisk-balanced"}), claim)
	s.run(blockPodOn(cluster.NodeB1, "pod"))
	check(t, "the small disk's IOPS", s.disk("raw").IOPS, 2000)
	s.grow(claim, "10Gi")
	check(t, "the device's size", s.number("pod", "blockdev --getsize64 /dev/raw"), 10*gib)
	check(t, "the grown disk's IOPS", s.disk("raw").IOPS, 3000)
}
