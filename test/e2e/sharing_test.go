//go:build e2e

package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

func TestReadOnlyMany(t *testing.T) {
	s := parallel(t)
	s.Create(s.class(parameters{"type": "pd-balanced"}), s.claim("data", "4Gi"))
	writer := podOn(cluster.NodeA1, "writer", "data")
	s.run(writer)
	s.write("writer", "data")
	s.Delete(writer)
	s.awaitDetached(s.disk("data").Name)
	s.snapshot("data", nil)

	s.Create(restoring("data", withAccess(corev1.ReadOnlyMany, s.claim("shared", "4Gi"))))
	s.run(podOn(cluster.NodeA1, "first", "shared"))
	s.run(podOn(cluster.NodeA2, "second", "shared"))
	s.checkWritten("first", "shared")
	s.checkWritten("second", "shared")
	s.checkFails("second", "touch /shared/file", "Read-only file system")
}

func TestMultiWriterBlock(t *testing.T) {
	t.Parallel()
	for _, diskType := range []string{"pd-ssd", "hyperdisk-balanced"} {
		t.Run(diskType, func(t *testing.T) {
			s := parallel(t)
			s.Create(s.class(parameters{"type": diskType}), withAccess(corev1.ReadWriteMany, block(s.claim("raw", "10Gi"))))
			s.run(blockPodOn(cluster.NodeA1, "first"))
			s.run(blockPodOn(cluster.NodeA2, "second"))
			for writer, reader := range map[string]string{"first": "second", "second": "first"} {
				s.Exec(writer, "echo "+writer+" | dd of=/dev/raw bs=4k conv=sync oflag=direct")
				check(t, "what "+reader+" reads", s.Exec(reader, "dd if=/dev/raw bs=4k count=1 iflag=direct | head -1"), writer)
			}
		})
	}
}

func TestReadWriteManyFilesystemIsRefused(t *testing.T) {
	s := parallel(t)
	s.Create(immediate(s.class(nil)), withAccess(corev1.ReadWriteMany, s.claim("data", "1Gi")))
	s.AwaitEvent("data", "volumeMode: Block")
}

func TestReadWriteOnceIsSharedOnOneNode(t *testing.T) {
	s := parallel(t)
	reader := podOn(cluster.NodeB1, "reader", "data")
	reader.Spec.Volumes[0].PersistentVolumeClaim.ReadOnly = true
	s.Create(s.class(nil), s.claim("data", "1Gi"))
	s.run(podOn(cluster.NodeB1, "writer", "data"))
	s.run(reader)
	s.write("writer", "data")
	s.checkWritten("reader", "data")
	s.checkFails("reader", "touch /data/file", "Read-only file system")
}

func TestReadWriteOncePod(t *testing.T) {
	s := parallel(t)
	s.Create(s.class(nil), withAccess(corev1.ReadWriteOncePod, s.claim("data", "1Gi")))
	first := podOn(cluster.NodeB1, "first", "data")
	s.run(first)
	s.write("first", "data")

	// Naming the node goes round the scheduler, which would hold the pod back itself.
	second := cluster.Pod("second", "data")
	second.Spec.NodeName = cluster.NodeB1
	s.Create(second)
	s.AwaitEvent("second", "ReadWriteOncePod")
	s.Delete(first)
	s.AwaitRunning("second")
	s.checkWritten("second", "data")
}

func TestForcedAttachTakesARegionalDiskFromItsHolder(t *testing.T) {
	s := parallel(t)
	regional := parameters{"type": "pd-balanced", "replication-type": "regional-pd"}
	gentle := immediate(cluster.Class(s.Namespace+"-gentle", regional))
	s.Create(gentle, cluster.Claim("gentle", gentle.Name, "10Gi"))
	regional["availability-class"] = "regional-hard-failover"
	s.Create(immediate(s.class(regional)), s.claim("forced", "10Gi"))

	holder, err := c.Cloud.AddInstance(emulator.InstanceSpec{Zone: cluster.ZoneA, Name: s.Namespace})
	cluster.Must(t, err)
	t.Cleanup(func() { cluster.Must(t, c.Cloud.DeleteInstance(holder)) })
	for _, claim := range []string{"gentle", "forced"} {
		cluster.Must(t, c.Cloud.AttachDisk(s.disk(claim).Path(), holder, claim))
		s.Create(podOn(cluster.NodeB1, claim, claim))
	}
	s.AwaitRunning("forced")
	s.write("forced", "forced")
	checkContains(t, "the other pod's event",
		s.AwaitEvent("gentle", "AttachVolume.Attach failed"), "instances/"+s.Namespace)
}
