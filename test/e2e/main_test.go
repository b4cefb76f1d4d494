//go:build e2e

// Package e2e tests the driver as a user meets it: installed from the chart,
// on a real cluster, through the Kubernetes API.
package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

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
		if err := errors.Join(awaitEmptyCloud(), checkRefusals()); err != nil {
			fmt.Fprintln(os.Stderr, "after the tests:", err)
			return 1
		}
		return 0
	})
}

// awaitEmptyCloud shows that no test leaked: each has deleted its namespace by now.
func awaitEmptyCloud() error {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	return cluster.Poll(ctx, "every disk and snapshot to be deleted", func() error {
		var left []string
		for _, disk := range c.Cloud.Disks() {
			// Disks that a test made by hand have no description, and need only be detached.
			if disk.Description != "" || len(disk.Users) > 0 {
				left = append(left, disk.Name+" "+disk.Description)
			}
		}
		for _, snapshot := range c.Cloud.Snapshots() {
			left = append(left, snapshot.Name+" "+snapshot.Description)
		}
		return cluster.Unless(len(left) == 0, "these are left:\n%s", strings.Join(left, "\n"))
	})
}

func checkRefusals() error {
	refusals, err := c.Refusals()
	return errors.Join(err, cluster.Unless(len(refusals) == 0, "the chart's RBAC rules forbade:\n%s", strings.Join(refusals, "\n")))
}
