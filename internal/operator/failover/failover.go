// Package failover frees the pods of a node that has failed.
package failover

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
)

const (
	// instanceLimit keeps a zone that does not answer from holding up the others.
	instanceLimit   = 5 * time.Second
	instancesAtOnce = 16
)

// Reconciler marks nodes whose instances are off as out of service, and unmarks them when they return.
type Reconciler struct {
	reconciler.Reporter
	// lastChange is when a node last changed its readiness or was marked. Instances are asked about less often as it ages.
	lastChange time.Time
	wasDown    []string
}

// New returns a reconciler that weighs all nodes together, whatever the request.
func New(e *reconciler.Env) *Reconciler {
	return &Reconciler{Reporter: reconciler.NewReporter(e, "NodeDown", reconciler.ActionFailOver)}
}

// SetupWithManager reconciles whenever a node that is down changes.
func (f *Reconciler) SetupWithManager(mgr manager.Manager) error {
	troubled := func(object client.Object) bool {
		node := object.(*corev1.Node)
		return !kube.NodeReady(node) || TaintOf(node) != nil
	}
	matters := predicate.NewPredicateFuncs(troubled)
	matters.UpdateFunc = func(e event.UpdateEvent) bool { return troubled(e.ObjectOld) || troubled(e.ObjectNew) }
	return builder.ControllerManagedBy(mgr).Named("fail-over").
		Watches(&corev1.Node{}, reconciler.WholeCluster, builder.WithPredicates(matters)).
		Complete(f)
}

// Reconcile reads the nodes before the cloud, and changes a node only if it is still as it was read.
func (f *Reconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	objects, err := f.ReadCluster(ctx, f.Cache)
	if err != nil {
		return reconcile.Result{}, err
	}
	s := state.New(objects, state.Cloud{})
	down := DownNodes(s, f.Policy)
	power := f.askCloud(ctx, down)
	var failures []error
	for i := range s.Nodes {
		if node := &s.Nodes[i]; Returned(node, power[node.Name]) {
			failures = append(failures, f.unmark(ctx, node.DeepCopy()))
		}
	}
	counts := map[reconciler.Verdict]int{}
	for _, d := range FailOvers(s, f.Policy, down, power) {
		counts[d.Verdict]++
		if d.Verdict == reconciler.Act {
			failures = append(failures, f.mark(ctx, d))
		} else {
			f.Tell(ctx, d.Node, d.Decision)
		}
	}
	reconciler.SetVerdicts(f.Metrics.DownNodes, counts)
	for _, d := range down {
		if f.Policy.FailOver && TaintOf(d.Node) != nil && power[d.Node.Name] == PowerOff {
			failures = append(failures, f.collect(ctx, d.Covered))
		}
	}
	if err := errors.Join(failures...); err != nil {
		slog.WarnContext(ctx, "fail over", "error", err)
		return reconcile.Result{RequeueAfter: time.Second}, nil
	}
	return f.pause(down), nil
}

func (f *Reconciler) pause(down []DownNode) reconcile.Result {
	var names []string
	for _, d := range down {
		names = append(names, d.Node.Name)
	}
	if slices.Sort(names); !slices.Equal(names, f.wasDown) {
		f.wasDown, f.lastChange = names, time.Now()
	}
	if len(down) == 0 {
		return reconcile.Result{}
	}
	return reconcile.Result{RequeueAfter: min(max(time.Since(f.lastChange)/20, time.Second/2), 15*time.Second)}
}

func (f *Reconciler) askCloud(ctx context.Context, down []DownNode) map[string]Power {
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(instancesAtOnce)
	power := map[string]Power{}
	for _, d := range down {
		group.Go(func() error {
			answer, err := f.powerOf(ctx, d.Node)
			mu.Lock()
			defer mu.Unlock()
			power[d.Node.Name] = answer
			return err
		})
	}
	if err := group.Wait(); err != nil {
		slog.WarnContext(ctx, "read an instance", "error", err)
	}
	return power
}

func (f *Reconciler) powerOf(ctx context.Context, node *corev1.Node) (Power, error) {
	id, ok := kube.NodeInstance(node)
	if !ok {
		return PowerUnknown, fmt.Errorf("node %s has no provider ID of Compute Engine, and the driver has not registered on it", node.Name)
	}
	ctx, cancel := context.WithTimeout(ctx, instanceLimit)
	defer cancel()
	switch instance, err := f.Cloud.Instance(ctx, id); {
	case cloud.KindOf(err) == cloud.NotFound, err == nil && instance.Status.Off():
		return PowerOff, nil
	case err != nil:
		return PowerUnknown, err
	}
	return PowerOn, nil
}

func (f *Reconciler) mark(ctx context.Context, d DownNode) error {
	node, taint := d.Node.DeepCopy(), OutOfService
	taint.TimeAdded = new(metav1.Now())
	if err := f.Patch(ctx, node, func() { node.Spec.Taints = append(node.Spec.Taints, taint) }); err != nil {
		return err
	}
	f.lastChange = time.Now()
	f.Metrics.Actions.WithLabelValues(reconciler.ActionFailOver).Inc()
	f.Tell(ctx, node, d.Decision)
	return nil
}

func (f *Reconciler) unmark(ctx context.Context, node *corev1.Node) error {
	if err := f.Patch(ctx, node, func() { node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, IsOurs) }); err != nil {
		return err
	}
	f.Metrics.Actions.WithLabelValues(reconciler.ActionReturn).Inc()
	f.Events.Eventf(node, nil, corev1.EventTypeNormal, "NodeReturned", reconciler.ActionReturn, "the node is back, and no longer marked out of service")
	return nil
}

// collect removes the pods that Kubernetes has evicted for the taint. Its own collector would, but looks only every 20 seconds.
func (f *Reconciler) collect(ctx context.Context, pods []*corev1.Pod) error {
	var failures []error
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil {
			failures = append(failures, f.Delete(ctx, pod, client.GracePeriodSeconds(0)))
		}
	}
	return errors.Join(failures...)
}
