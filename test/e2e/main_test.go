//go:build e2e

// Package e2e tests the driver as a user meets it: installed from the chart,
// on a real cluster, through the Kubernetes API.
package e2e

import (
	"fmt"
	"os"
	"testing"

	"github.com/platter-csi/platter/test/e2e/cluster"
)

// pluginLabel marks the nodes that run the node plugin, so that a test can take it off one.
const pluginLabel = "e2e-plugin"

var c *cluster.Cluster

func TestMain(m *testing.M) {
	labels := map[string]string{pluginLabel: "runs"}
	options := cluster.Options{
		Nodes: []cluster.NodeSpec{
			{Name: cluster.NodeA1, Zone: cluster.ZoneA, Labels: labels},
			{Name: cluster.NodeA2, Zone: cluster.ZoneA, Labels: labels},
			{Name: cluster.NodeB1, Zone: cluster.ZoneB, Labels: labels},
		},
		Values: []string{
			"controller.replicas=2",
			"controller.extraLabels.cluster=e2e",
			"node.nodeSelector." + pluginLabel + "=runs",
			"sidecars.attacher.extraArgs[0]=--reconcile-sync=5s",
		},
	}
	cluster.Run(options, func(up *cluster.Cluster) int {
		c = up
		if status := m.Run(); status != 0 {
			return status
		}
		if err := c.CheckAfterTests(); err != nil {
			fmt.Fprintln(os.Stderr, "after the tests:", err)
			return 1
		}
		return 0
	})
}
