//go:build e2e

package e2e

import (
	"fmt"
	"path"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/platter-csi/platter/test/e2e/cluster"
)

// awaitRegistration waits until the driver has, or has not, registered on a node.
func (s scope) awaitRegistration(name string, registered bool) *storagev1.CSINode {
	s.t.Helper()
	node := &storagev1.CSINode{ObjectMeta: named(name)}
	s.Await(node, "to change its drivers", func() bool { return (len(node.Spec.Drivers) > 0) == registered })
	return node
}

func (s scope) stopPlugin(node string) {
	s.t.Helper()
	setLabel(s, node, pluginLabel, "")
	s.awaitRegistration(node, false)
}

func (s scope) startPlugin(node string) storagev1.CSINodeDriver {
	s.t.Helper()
	setLabel(s, node, pluginLabel, "runs")
	return s.awaitRegistration(node, true).Spec.Drivers[0]
}

// register has the plugin register again on a node that has been given a label, until the test ends.
func (s scope) register(node, key, value string) storagev1.CSINodeDriver {
	s.t.Helper()
	again := func(value string) storagev1.CSINodeDriver {
		s.stopPlugin(node)
		setLabel(s, node, key, value)
		return s.startPlugin(node)
	}
	s.t.Cleanup(func() { again("") })
	return again(value)
}

func TestStartupTaintGoesOnceTheDriverHasRegistered(t *testing.T) {
	s := alone(t)
	taint := corev1.Taint{Key: cluster.DriverName + "/not-ready", Effect: corev1.TaintEffectNoSchedule}
	tainted := func(node *corev1.Node) bool { return slices.Contains(node.Spec.Taints, taint) }
	late, ready := &corev1.Node{ObjectMeta: named(cluster.NodeB1)}, &corev1.Node{ObjectMeta: named(cluster.NodeA2)}
	s.stopPlugin(late.Name)
	for _, node := range []*corev1.Node{late, ready} {
		s.Update(node, func() { node.Spec.Taints = append(node.Spec.Taints, taint) })
	}

	// The controller has seen the first taint by the time that it removes the second.
	s.Await(ready, "to lose the taint", func() bool { return !tainted(ready) })
	s.Get(late)
	check(t, "whether the node without a driver is tainted", tainted(late), true)
	s.startPlugin(late.Name)
	s.Await(late, "to lose the taint", func() bool { return !tainted(late) })
}

func TestAttachLimitOverride(t *testing.T) {
	s := alone(t)
	registered := s.awaitRegistration(cluster.NodeB1, true).Spec.Drivers[0]
	check(t, "the node's ID", registered.NodeID, c.Node(cluster.NodeB1).Instance)
	check(t, "its machine type's limit", *registered.Allocatable.Count, 127)

	registered = s.register(cluster.NodeB1, "node-restriction.kubernetes.io/gke-volume-attach-limit-override", "1")
	check(t, "the overridden limit", *registered.Allocatable.Count, 1)
	pod := podOn(cluster.NodeB1, "pod", "first", "second")
	s.Create(s.class(nil), s.claim("first", "1Gi"), s.claim("second", "1Gi"), pod)
	s.AwaitEvent("pod", "exceed max volume count")
	s.Delete(pod)
}

// The nodes are N2 machines, and start without disk-type labels.
func TestDiskTypeFollowsTheNode(t *testing.T) {
	s := alone(t)
	const pdKey = "disk-type.gke.io/pd-balanced"
	s.register(cluster.NodeB1, "disk-type.gke.io/hyperdisk-balanced", "true")
	class := s.class(parameters{"type": "dynamic", "provisioned-iops-on-create": "3500"})
	pinning := cluster.Class(s.Namespace+"-pinning",
		parameters{"type": "pd-balanced", "use-allowed-disk-topology": "true"})
	s.Create(class, pinning, s.claim("old", "10Gi"), s.claim("new", "10Gi"), cluster.Claim("pinned", pinning.Name, "1Gi"))
	s.run(podOn(cluster.NodeA2, "plain", "old", "pinned"), podOn(cluster.NodeB1, "labelled", "new"))

	check(t, "the type on the plain node", path.Base(s.disk("old").Type), "pd-balanced")
	check(t, "the type on the labelled one", path.Base(s.disk("new").Type), "hyperdisk-balanced")
	check(t, "the latter's IOPS", s.disk("new").IOPS, 3500)
	checkContains(t, "the pinned volume's affinity", s.AwaitBound("pinned").Spec.NodeAffinity.String(), pdKey)

	// The sidecar offers only the zones whose nodes have the same topology keys as the chosen one.
	regional := cluster.Class(s.Namespace+"-regional",
		parameters{"type": "pd-balanced", "replication-type": "regional-pd"})
	s.Create(regional, cluster.Claim("regional", regional.Name, "10Gi"), podOn(cluster.NodeB1, "replicated", "regional"))
	check(t, "the zones of the labelled node's regional disk",
		names(s.disk("regional").ReplicaZones...), []string{cluster.ZoneA, cluster.ZoneB})

	// Under Immediate binding it takes the keys of a node at random, so many claims are needed to show the same.
	const replicas = 12
	spread := immediate(cluster.Class(s.Namespace+"-spread", nil))
	s.Create(spread)
	for i := range replicas {
		s.Create(cluster.Claim(fmt.Sprint("data-web-", i), spread.Name, "1Gi"))
	}
	check(t, "the zones of a set's disks",
		s.replicaZones("web", replicas), slices.Repeat([]string{cluster.ZoneB, cluster.ZoneA}, replicas/2))
}
