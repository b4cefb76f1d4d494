//go:build e2e

package cluster_test

import (
	"testing"

	"github.com/platter-csi/platter/test/e2e/cluster"
)

var c *cluster.Cluster

func TestMain(m *testing.M) {
	cluster.Run(cluster.Options{ControlPlaneOnly: true}, func(up *cluster.Cluster) int { c = up; return m.Run() })
}

func TestSchedulerPlacesPodsOnFakeNodes(t *testing.T) {
	s := c.Scope(t)
	pod := cluster.OnNode("second", cluster.Pod("pod"))
	s.Create(cluster.FakeNode("first", cluster.ZoneA), cluster.FakeNode("second", cluster.ZoneB), pod)
	s.Await(pod, "to be placed on the second node", func() bool { return pod.Spec.NodeName == "second" })
}
