// Package grow raises the request of PVCs that are filling up. It reads their
// use from the node plugins and everything else from the cache, so watching a
// volume costs the API server nothing. internal/growth has the rules.
package grow

import (
	"context"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/platter-csi/platter/internal/growth"
	"github.com/platter-csi/platter/internal/operator/reconciler"
)

const (
	pollInterval = 2 * time.Second
	// idleInterval applies while no PVC has growth switched on.
	idleInterval = 10 * time.Second
	// silenceTimeout lets a node plugin restart without a warning.
	silenceTimeout     = time.Minute
	concurrentRequests = 16
)

// Controller grows PVCs. It is no reconciler, since no Kubernetes object changes when a volume fills.
type Controller struct {
	env      *reconciler.Env
	usage    UsageSource
	reporter reconciler.Reporter
	metrics  *metrics
	// histories are by the UID of the PVC. A new leader begins without them, and has rates again within seconds.
	histories map[types.UID]*history
}

// history is what earlier rounds saw of one volume.
type history struct {
	trend growth.Trend
	// sizeGiB is the largest size that the PVC was seen to have or ask for.
	sizeGiB int64
	// silentSince is when its node stopped answering, or zero.
	silentSince time.Time
	// refusal is the API server's answer to the last attempt, which is not repeated before retryAt.
	refusal *growth.Obstacle
	retryAt time.Time
	// refusedUrgent is false if that attempt only followed the StatefulSet, which must not delay an urgent one.
	refusedUrgent bool
}

// New returns a Controller. The registry may be nil.
func New(env *reconciler.Env, usage UsageSource, registry prometheus.Registerer) *Controller {
	return &Controller{
		env:      env,
		usage:    usage,
		reporter: reconciler.NewReporter(env, growth.BlockedEvent, "Grow"),
		metrics:  newMetrics(registry),
	}
}

// SetupWithManager runs the controller while the manager leads.
func (c *Controller) SetupWithManager(mgr manager.Manager) error {
	return mgr.Add(manager.RunnableFunc(c.Run))
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context) error {
	for {
		if err := c.round(ctx); err != nil && ctx.Err() == nil {
			slog.ErrorContext(ctx, "checking which PVCs must grow", "error", err)
		}
		pause := pollInterval
		if len(c.histories) == 0 {
			pause = idleInterval
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
		}
	}
}

// round reads the PVCs before it measures. So a PVC whose resize has finished is never paired with its old size.
func (c *Controller) round(ctx context.Context) error {
	volumes, err := c.listVolumes(ctx)
	if err != nil {
		return err
	}
	c.keepHistories(volumes)
	c.measure(ctx, volumes)

	var requests errgroup.Group
	requests.SetLimit(concurrentRequests)
	for _, v := range volumes {
		if v.history.sizeGiB < growth.SizeGiB(v.pvc) {
			requests.Go(func() error { return c.recordResize(ctx, v) })
		}
	}
	_ = requests.Wait() // the next Wait returns the same error
	for _, step := range plan(volumes, time.Now()) {
		requests.Go(func() error { return c.apply(ctx, step) })
	}
	err = requests.Wait()

	var blocked []blockedPVC
	for _, v := range volumes {
		if v.obstacle != nil {
			blocked = append(blocked, blockedPVC{v.pvc.Namespace, v.pvc.Name, v.obstacle.Reason})
			verdict := reconciler.Verdict(v.obstacle.Reason)
			c.reporter.Report(ctx, v.pvc, verdict.Because("%s", growth.BlockedPrefix+v.obstacle.Message))
		}
	}
	c.metrics.blocked.Store(&blocked)
	return err
}

// keepHistories gives each volume its history, and drops those of the PVCs that have gone.
func (c *Controller) keepHistories(volumes []*volume) {
	kept := make(map[types.UID]*history, len(volumes))
	for _, v := range volumes {
		if v.history = c.histories[v.pvc.UID]; v.history == nil {
			v.history = &history{sizeGiB: growth.SizeGiB(v.pvc)}
		}
		kept[v.pvc.UID] = v.history
	}
	c.histories = kept
}
