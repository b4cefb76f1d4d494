package operator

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

	"github.com/platter-csi/platter/internal/claims"
	"github.com/platter-csi/platter/internal/operator/plan"
	"github.com/platter-csi/platter/pkg/cloud"
)

const (
	// instanceLimit keeps a zone that does not answer from holding up the others.
	instanceLimit   = 5 * time.Second
	instancesAtOnce = 16
)

// failOver marks nodes whose instances are off as out of service, and unmarks them when they return.
type failOver struct {
	reporter
	// lastChange is when a node last changed its readiness or was marked. Instances are asked about less often as it ages.
	lastChange time.Time
	wasDown    []string
}

func addFailOver(mgr manager.Manager, e *env) error {
	troubled := func(object client.Object) bool {
		node := object.(*corev1.Node)
		return !claims.NodeReady(node) || plan.TaintOf(node) != nil
	}
	matters := predicate.NewPredicateFuncs(troubled)
	matters.UpdateFunc = func(e event.UpdateEvent) bool { return troubled(e.ObjectOld) || troubled(e.ObjectNew) }
	return builder.ControllerManagedBy(mgr).Named("fail-over").
		Watches(&corev1.Node{}, wholeCluster, builder.WithPredicates(matters)).
		Complete(&failOver{reporter: newReporter(e, "NodeDown", actionFailOver)})
}

// Reconcile reads the nodes before the cloud, and changes a node only if it is still as it was read.
func (f *failOver) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	objects, err := f.readCluster(ctx, f.cache)
	if err != nil {
		return reconcile.Result{}, err
	}
	s := claims.NewState(objects, claims.Cloud{})
	down := plan.DownNodes(s, f.Policy)
	power := f.askCloud(ctx, down)
	var failures []error
	for i := range s.Nodes {
		if node := &s.Nodes[i]; plan.Returned(node, power[node.Name]) {
			failures = append(failures, f.unmark(ctx, node.DeepCopy()))
		}
	}
	counts := map[plan.Verdict]int{}
	for _, d := range plan.FailOvers(s, f.Policy, down, power) {
		counts[d.Verdict]++
		if d.Verdict == plan.Act {
			failures = append(failures, f.mark(ctx, d))
		} else {
			f.tell(ctx, d.Node, d.Decision)
		}
	}
	setVerdicts(f.metrics.downNodes, counts)
	for _, d := range down {
		if f.Policy.FailOver && plan.TaintOf(d.Node) != nil && power[d.Node.Name] == plan.PowerOff {
			failures = append(failures, f.collect(ctx, d.Covered))
		}
	}
	if err := errors.Join(failures...); err != nil {
		slog.WarnContext(ctx, "fail over", "error", err)
		return reconcile.Result{RequeueAfter: minPause}, nil
	}
	return f.pause(down), nil
}

func (f *failOver) pause(down []plan.DownNode) reconcile.Result {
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
	return reconcile.Result{RequeueAfter: min(max(time.Since(f.lastChange)/20, minPause/2), maxPause/2)}
}

func (f *failOver) askCloud(ctx context.Context, down []plan.DownNode) map[string]plan.Power {
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(instancesAtOnce)
	power := map[string]plan.Power{}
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

func (f *failOver) powerOf(ctx context.Context, node *corev1.Node) (plan.Power, error) {
	id, ok := claims.NodeInstance(node)
	if !ok {
		return plan.PowerUnknown, fmt.Errorf("node %s has no provider ID of Compute Engine, and the driver has not registered on it", node.Name)
	}
	ctx, cancel := context.WithTimeout(ctx, instanceLimit)
	defer cancel()
	switch instance, err := f.Cloud.Instance(ctx, id); {
	case cloud.KindOf(err) == cloud.NotFound, err == nil && instance.Status.Off():
		return plan.PowerOff, nil
	case err != nil:
		return plan.PowerUnknown, err
	}
	return plan.PowerOn, nil
}

func (f *failOver) mark(ctx context.Context, d plan.DownNode) error {
	node, taint := d.Node.DeepCopy(), plan.OutOfService
	taint.TimeAdded = new(metav1.Now())
	if err := f.change(ctx, node, func() { node.Spec.Taints = append(node.Spec.Taints, taint) }); err != nil {
		return err
	}
	f.lastChange = time.Now()
	f.metrics.actions.WithLabelValues(actionFailOver).Inc()
	f.tell(ctx, node, d.Decision)
	return nil
}

func (f *failOver) unmark(ctx context.Context, node *corev1.Node) error {
	if err := f.change(ctx, node, func() { node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, plan.IsOurs) }); err != nil {
		return err
	}
	f.metrics.actions.WithLabelValues(actionReturn).Inc()
	f.events.Eventf(node, nil, corev1.EventTypeNormal, "NodeReturned", actionReturn, "the node is back, and no longer marked out of service")
	return nil
}

// collect removes the pods that Kubernetes has evicted for the taint. Its own collector would, but looks only every 20 seconds.
func (f *failOver) collect(ctx context.Context, pods []*corev1.Pod) error {
	var failures []error
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil {
			failures = append(failures, f.remove(ctx, pod, client.GracePeriodSeconds(0)))
		}
	}
	return errors.Join(failures...)
}
