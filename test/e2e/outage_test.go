//go:build e2e

package e2e

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/internal/sandbox/faults"
	"github.com/platter-csi/platter/test/e2e/cluster"
	"github.com/platter-csi/platter/test/e2e/postgres"
)

func TestDatabaseRunsOnInABrokenZoneAndSurvivesAPowerCut(t *testing.T) {
	s := alone(t)
	s.Create(s.class(nil))
	db := postgres.New(t, s.Scope, postgres.Options{Class: s.Namespace, Checkpoints: true})
	db.Set.Spec.Template.Spec.NodeSelector = map[string]string{corev1.LabelHostname: cluster.NodeB1}
	db.Start()

	c.Break(t, faults.Zone, cluster.ZoneB)
	// The rest of the region is still served.
	s.Create(s.claim("data", "1Gi"))
	s.run(podOn(cluster.NodeA2, "elsewhere", "data"))
	node := &corev1.Node{ObjectMeta: named(cluster.NodeB1)}
	s.Await(node, "to be unreachable", func() bool {
		return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool {
			return t.Key == corev1.TaintNodeUnreachable
		})
	})
	unreachable := time.Now()
	cluster.Await(t, "a commit in the broken zone", func() error {
		commits := db.Commits("db-0")
		return cluster.Unless(commits[len(commits)-1].Time.After(unreachable), "there is none")
	})

	c.Break(t, faults.Instance, cluster.NodeB1)
	c.Mend(t, faults.Zone, cluster.ZoneB)
	c.Mend(t, faults.Instance, cluster.NodeB1)
	db.Verify()
}
