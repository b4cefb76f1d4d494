// Package failover frees the pods of nodes that have failed, in two ways. Reconciler taints a node whose instance
// the cloud confirms to be off. Regional needs no such answer, and takes only
// pods whose disks can be attached by force.
package failover

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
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

	"github.com/platter-csi/platter/internal/keyed"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/disruption"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
)

const (
	// instanceTimeout bounds the questions of one pass, so that a zone which hangs holds up no other.
	instanceTimeout = 5 * time.Second
	// answerLifetime is how long after the cloud's answer a change may still be sent.
	answerLifetime = 2 * time.Second
	callsAtOnce    = 16

	minPause, maxPause = time.Second / 2, 15 * time.Second
)

// Reconciler taints nodes whose instances are off as out of service, and removes the taint when they return.
type Reconciler struct {
	reconciler.Reporter
	// lastChange is when a node last changed its readiness or was tainted. The cloud is asked less often as it ages.
	lastChange time.Time
	wasDown    []string
}

// New returns a reconciler that weighs all nodes together, whatever the request.
func New(e *reconciler.Env) *Reconciler {
	return &Reconciler{Reporter: reconciler.NewReporter(e, "NodeDown", reconciler.ActionFailOver)}
}

// SetupWithManager reconciles whenever a node that is down changes.
func (r *Reconciler) SetupWithManager(mgr manager.Manager) error {
	return builder.ControllerManagedBy(mgr).Named("fail-over").
		WatchesRawSource(reconciler.AtStart).
		Watches(&corev1.Node{}, reconciler.WholeCluster, builder.WithPredicates(nodeInTrouble())).
		Complete(r)
}

func nodeInTrouble() predicate.Predicate {
	troubled := func(object client.Object) bool {
		node := object.(*corev1.Node)
		return !kube.NodeReady(node) || TaintOf(node) != nil
	}
	matters := predicate.NewPredicateFuncs(troubled)
	matters.UpdateFunc = func(e event.UpdateEvent) bool { return troubled(e.ObjectOld) || troubled(e.ObjectNew) }
	return matters
}

// Reconcile reads the nodes before the cloud, and changes a node only if it is still as it was read.
func (r *Reconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	s, err := r.Load(ctx, r.Cache, state.Workloads|state.Nodes|state.Volumes, "")
	if err != nil {
		return reconcile.Result{}, err
	}
	down := DownNodes(s, r.Policy)
	power := r.readPower(ctx, down)
	var failures []error
	for i := range s.Nodes {
		if node := &s.Nodes[i]; Returned(node, power[node.Name]) {
			failures = append(failures, r.untaint(ctx, node.DeepCopy()))
		}
	}
	counts := map[reconciler.Verdict]int{}
	for _, d := range Decide(s, r.Policy, down, power) {
		counts[d.Verdict]++
		if d.Verdict == reconciler.Act {
			failures = append(failures, r.taint(ctx, s, d))
		} else {
			r.Report(ctx, d.Node, d.Decision)
		}
	}
	reconciler.SetVerdicts(r.Metrics.DownNodes, counts)
	for _, d := range down {
		if r.Policy.FailOver && TaintOf(d.Node) != nil && power[d.Node.Name] == PowerOff {
			failures = append(failures, r.deleteEvicted(ctx, d))
		}
	}
	marked, err := r.ClearMarks(ctx, s, disruption.FailingOver)
	if err := errors.Join(append(failures, err)...); err != nil {
		slog.WarnContext(ctx, "fail over", "error", err)
		return reconcile.Result{RequeueAfter: time.Second}, nil
	}
	return r.pause(down, marked), nil
}

func (r *Reconciler) pause(down []DownNode, marked bool) reconcile.Result {
	var names []string
	for _, d := range down {
		names = append(names, d.Node.Name)
	}
	slices.Sort(names)
	if !slices.Equal(names, r.wasDown) {
		r.wasDown, r.lastChange = names, time.Now()
	}
	if len(down) == 0 && !marked {
		return reconcile.Result{}
	}
	return reconcile.Result{RequeueAfter: min(max(time.Since(r.lastChange)/20, minPause), maxPause)}
}

// readPower asks each zone by itself, and goes by node name.
func (r *Reconciler) readPower(ctx context.Context, down []DownNode) map[string]Power {
	ctx, cancel := context.WithTimeout(ctx, instanceTimeout)
	defer cancel()
	inZone := keyed.NewLimiter[string](callsAtOnce)
	answers := make([]Power, len(down))
	var reads errgroup.Group
	for i, d := range down {
		reads.Go(func() error {
			release, err := inZone.Acquire(ctx, kube.NodeZone(d.Node))
			if err != nil {
				return err
			}
			defer release()
			answers[i], err = r.powerOf(ctx, d.Node)
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		slog.WarnContext(ctx, "read an instance", "error", err)
	}
	power := map[string]Power{}
	for i, d := range down {
		power[d.Node.Name] = answers[i]
	}
	return power
}

func (r *Reconciler) powerOf(ctx context.Context, node *corev1.Node) (Power, error) {
	id, ok := kube.NodeInstance(node)
	if !ok {
		return PowerUnknown, fmt.Errorf("node %s has no provider ID of Compute Engine, "+
			"and the driver has not registered on it", node.Name)
	}
	switch instance, err := r.Cloud.Instance(ctx, id); {
	case cloud.KindOf(err) == cloud.NotFound, err == nil && instance.Status.Off():
		return PowerOff, nil
	case err != nil:
		return PowerUnknown, err
	}
	return PowerOn, nil
}

// whileOff asks the cloud once more, and makes the change only right after it has said that the instance is off.
// The first answer is as old as the slowest zone made it, and the instance may have been started since.
func (r *Reconciler) whileOff(ctx context.Context, node *corev1.Node, change func(context.Context) error) error {
	asking, cancel := context.WithTimeout(ctx, instanceTimeout)
	defer cancel()
	if power, err := r.powerOf(asking, node); power != PowerOff {
		return err
	}
	changing, cancel := context.WithTimeout(ctx, answerLifetime)
	defer cancel()
	return change(changing)
}

func (r *Reconciler) taint(ctx context.Context, s *state.State, d DownNode) error {
	for _, pod := range d.Covered {
		if err := r.Mark(ctx, s, pod, disruption.FailingOver); err != nil {
			return err
		}
	}
	return r.whileOff(ctx, d.Node, func(ctx context.Context) error {
		node, taint := d.Node.DeepCopy(), OutOfService
		taint.TimeAdded = new(metav1.Now())
		if err := r.Patch(ctx, node, func() { node.Spec.Taints = append(node.Spec.Taints, taint) }); err != nil {
			return err
		}
		r.lastChange = time.Now()
		r.Metrics.Actions.WithLabelValues(reconciler.ActionFailOver).Inc()
		r.Report(ctx, node, d.Decision)
		return nil
	})
}

func (r *Reconciler) untaint(ctx context.Context, node *corev1.Node) error {
	err := r.Patch(ctx, node, func() { node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isOurs) })
	if err != nil {
		return err
	}
	r.Metrics.Actions.WithLabelValues(reconciler.ActionReturn).Inc()
	r.Events.Eventf(node, nil, corev1.EventTypeNormal, "NodeReturned", reconciler.ActionReturn,
		"the node is back, and no longer marked out of service")
	return nil
}

// deleteEvicted removes the pods that Kubernetes has evicted for the taint.
// Its own garbage collector would do so too, but looks only every 20 seconds.
func (r *Reconciler) deleteEvicted(ctx context.Context, d DownNode) error {
	evicted := slices.DeleteFunc(slices.Clone(d.Covered), func(pod *corev1.Pod) bool {
		return pod.DeletionTimestamp == nil
	})
	if len(evicted) == 0 {
		return nil
	}
	return r.whileOff(ctx, d.Node, func(ctx context.Context) error {
		return each(evicted, func(pod *corev1.Pod) error { return r.Delete(ctx, pod, client.GracePeriodSeconds(0)) })
	})
}

// each works on the items side by side, and returns the first error once all are done.
func each[T any](items []T, work func(T) error) error {
	var group errgroup.Group
	group.SetLimit(callsAtOnce)
	for _, item := range items {
		group.Go(func() error { return work(item) })
	}
	return group.Wait()
}
