package fakecluster

import (
	"slices"
	"strings"
	"time"

	"github.com/platter-csi/platter/internal/operator/reconciler"
)

// Env returns what the process's reconcilers work with.
func (p *Process) Env(policy reconciler.Policy) *reconciler.Env {
	return &reconciler.Env{
		Kube: p.Client, Cache: p.Cache, Cloud: p.Cloud, Events: p.Events,
		DriverName: driverName, Policy: policy, Metrics: reconciler.NewMetrics(nil),
	}
}

// AwaitEvent waits until a process has recorded an event with this text, about an object of this name.
func (c *Cluster) AwaitEvent(name, text string) {
	c.t.Helper()
	c.Await(30*time.Minute, func() error {
		found := slices.ContainsFunc(c.Events(), func(e Event) bool {
			return e.Object.Name == name && strings.Contains(e.Note, text)
		})
		return Unless(found, "no event of %s says %q: %v", name, text, c.Events())
	})
}
