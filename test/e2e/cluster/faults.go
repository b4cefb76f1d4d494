//go:build e2e

package cluster

import (
	"context"
	"slices"
	"testing"

	"github.com/platter-csi/platter/internal/sandbox/faults"
)

func (c *Cluster) newInjector() *faults.Injector {
	var machines []faults.Machine
	for _, n := range c.Nodes {
		machines = append(machines, faults.Machine{
			Name: n.Name, Zone: n.Zone, SetPower: n.setPower, SetNetwork: n.setNetwork,
		})
	}
	return faults.New(c.Cloud, machines...)
}

// Break is platter-sandbox break, until Mend or the end of the test. Kubernetes marks the nodes that
// it hits NotReady some 20 s later. The chart's controllers go down with the first node or its zone.
func (c *Cluster) Break(t testing.TB, kind faults.Kind, name string) {
	t.Helper()
	Must(t, c.Faults.Break(faults.Fault{Kind: kind, Name: name}))
	t.Cleanup(func() {
		if kind == faults.Instance {
			// The instance could not start in a zone that is out of stock.
			c.Mend(t, faults.Stock, c.Node(name).Zone)
		}
		c.Mend(t, kind, name)
	})
}

// Mend is platter-sandbox mend. It waits until the nodes that come back are Ready.
func (c *Cluster) Mend(t testing.TB, kind faults.Kind, name string) {
	t.Helper()
	mended := faults.Fault{Kind: kind, Name: name}
	Must(t, c.Faults.Mend(mended))
	// Not the test's context, so that Mend can be a clean-up.
	ctx, cancel := context.WithTimeout(context.Background(), awaitLimit)
	defer cancel()
	for _, n := range c.Nodes {
		if n.takenDownBy(mended) && !slices.ContainsFunc(c.Faults.Broken(), n.takenDownBy) {
			Must(t, n.awaitReady(ctx))
		}
	}
}

func (n *Node) takenDownBy(fault faults.Fault) bool {
	return fault.Kind == faults.Zone && fault.Name == n.Zone || fault.Kind == faults.Instance && fault.Name == n.Name
}
