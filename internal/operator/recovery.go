// Package operator runs the reconcilers of the recovery controller under one manager.
package operator

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/failover"
	"github.com/platter-csi/platter/internal/operator/grow"
	"github.com/platter-csi/platter/internal/operator/move"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/operator/recreate"
	"github.com/platter-csi/platter/internal/operator/recyclebin"
	"github.com/platter-csi/platter/internal/operator/relocate"
	"github.com/platter-csi/platter/internal/operator/schedule"
	"github.com/platter-csi/platter/internal/operator/templateupdate"
	"github.com/platter-csi/platter/internal/provision"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud/gce"
)

// Name is that of the lease, and the source of events.
const Name = "platter-recovery"

// Config is what the controller works with.
type Config struct {
	Kube       *rest.Config
	Cloud      *gce.Client
	DriverName string
	Policy     reconciler.Policy
	// Defaults are the driver's, so that a moved disk is what the driver would have made.
	Defaults     provision.Defaults
	Placeholders relocate.Placeholders
	// LeaseNamespace holds the leader's lease. Empty means the pod's own namespace.
	LeaseNamespace string
	// HTTPEndpoint serves /healthz, and controller-runtime's registry as /metrics. Empty means off.
	HTTPEndpoint string
	// NodePluginPort is the node plugins' HTTP port, from which automatic growth reads how full the volumes are.
	NodePluginPort int
	// Metrics may be nil.
	Metrics prometheus.Registerer
}

// Run works until ctx ends or the leader's lease is lost. The process must then exit.
func Run(ctx context.Context, c Config) error {
	mgr, err := newManager(c)
	if err != nil {
		return err
	}
	uncached, err := client.New(c.Kube, client.Options{
		HTTPClient: mgr.GetHTTPClient(), Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(),
	})
	if err != nil {
		return err
	}
	if err := uncached.List(ctx, &v1alpha1.VolumeMoveList{}, client.Limit(1)); err != nil {
		return fmt.Errorf("list VolumeMoves, whose CRD and role the chart installs with recovery.enabled: %w", err)
	}
	e := &reconciler.Env{
		Cloud: c.Cloud, DriverName: c.DriverName, Policy: c.Policy, Defaults: c.Defaults,
		Kube: uncached, Cache: mgr.GetCache(), Events: mgr.GetEventRecorder(Name),
		Metrics: reconciler.NewMetrics(c.Metrics),
	}
	err = errors.Join(
		move.New(e).SetupWithManager(ctx, mgr),
		move.RegisterMetrics(mgr, c.Metrics),
		recreate.New(e).SetupWithManager(mgr),
		grow.New(e, grow.NodePlugins(c.NodePluginPort), c.Metrics).SetupWithManager(mgr),
		schedule.SetupWithManager(mgr, e, c.Metrics),
		failover.New(e).SetupWithManager(mgr),
		recyclebin.New(e).SetupWithManager(mgr),
		failover.NewRegional(e).SetupWithManager(mgr),
		templateupdate.SetupWithManager(mgr, e),
		relocate.New(e, c.Placeholders).SetupWithManager(mgr),
	)
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func newManager(c Config) (manager.Manager, error) {
	server := metricsserver.Options{BindAddress: "0"}
	if c.HTTPEndpoint != "" {
		server.BindAddress = c.HTTPEndpoint
		server.ExtraHandlers = map[string]http.Handler{
			"/healthz": http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}),
		}
	}
	ofTemplateUpdates, err := labels.Parse(state.TemplateBackupLabel)
	if err != nil {
		return nil, err
	}
	return manager.New(c.Kube, manager.Options{
		Scheme:  kube.Scheme,
		Metrics: server,
		Cache: cache.Options{
			DefaultTransform: cache.TransformStripManagedFields(),
			ByObject:         map[client.Object]cache.ByObject{&rbacv1.RoleBinding{}: {Label: ofTemplateUpdates}},
		},
		// The check is of names across a whole process, and would let Run be called only once.
		Controller: config.Controller{SkipNameValidation: new(true)},

		LeaderElection:                true,
		LeaderElectionID:              Name,
		LeaderElectionNamespace:       c.LeaseNamespace,
		LeaderElectionReleaseOnCancel: true,
	})
}
