// Package reconciler has what the reconcilers of the recovery controller share.
package reconciler

import (
	"context"

	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/operator/disruption"
	"github.com/platter-csi/platter/internal/provision"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud/gce"
)

// Env is what every reconciler works with.
type Env struct {
	Cloud *gce.Client
	// DriverName is the provisioner of Platter's StorageClasses.
	DriverName string
	Policy     Policy
	// Defaults are the driver's settings for new disks.
	Defaults provision.Defaults
	// Kube has no cache. Whatever is deleted has first been read through it.
	Kube client.Client
	// Cache may lag behind, and its objects must be copied before they are changed.
	Cache   client.Reader
	Events  events.EventRecorder
	Metrics *Metrics
	// Disruptions makes the reconcilers take turns at each workload.
	Disruptions disruption.Locks

	fresh, cached sharedLoads
}

// Load reads some kinds from Kube or Cache, in one namespace or with "" in all.
func (e *Env) Load(ctx context.Context, from client.Reader, kinds state.Kind, namespace string) (*state.State, error) {
	return state.Load(ctx, from, state.Query{Kinds: kinds, Namespace: namespace, DriverName: e.DriverName})
}
