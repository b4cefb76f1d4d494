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
	// readInterval spaces the reads of instances on average. A lost zone's nodes would otherwise use up the
	// project's read quota, just when the driver needs it.
	readInterval = 100 * time.Millisecond

	minPause, maxPause = time.Second / 2, 15 * time.Second
)

// Reconciler taints nodes whose instances are off as out of service, and removes the taint when they return.
type Reconciler struct {
	reconciler.Reporter
	// lastChange is when a node last changed its readiness or was tainted. The cloud is asked less often as it ages.
	lastChange time.Time
	// power has the cloud's last answer for each node that is down. All were asked for at lastRead or later.
	power    map[string]Power
	lastRead time.Time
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
	r.updatePower(ctx, down)
	var failures []error
	for i := range s.Nodes {
		if node := &s.Nodes[i]; Returned(node, r.power[node.Name]) {
			failures = append(failures, r.untaint(ctx, node.DeepCopy()))
		}
	}
	counts := map[reconciler.Verdict]int{}
	for _, d := range Decide(s, r.Policy, down, r.power) {
		counts[d.Verdict]++
		if d.Verdict == reconciler.Act {
			failures = append(failures, r.taint(ctx, s, d))
		} else {
			r.Report(ctx, d.Node, d.Decision)
		}
	}
	reconciler.SetVerdicts(r.Metrics.DownNodes, counts)
	for _, d := range down {
		if r.Policy.FailOver && TaintOf(d.Node) != nil && r.power[d.Node.Name] == PowerOff {
			failures = append(failures, r.deleteEvicted(ctx, d))
		}
	}
	marked, err := r.ClearMarks(ctx, s, disruption.FailingOver)
	if err := errors.Join(append(failures, err)...); err != nil {
		slog.WarnContext(ctx, "fail over", "error", err)
		return reconcile.Result{RequeueAfter: time.Second}, nil
	}
	if len(down) == 0 && !marked {
		return reconcile.Result{}, nil
	}
	return reconcile.Result{RequeueAfter: min(max(time.Since(r.lastChange)/20, minPause), maxPause)}, nil
}

// updatePower asks about each node that has just gone down, and about the others as often as readInterval allows.
func (r *Reconciler) updatePower(ctx context.Context, down []DownNode) {
	all := time.Since(r.lastRead) >= time.Duration(len(down))*readInterval
	if all {
		r.lastRead = time.Now()
	}
	power := map[string]Power{}
	var due []*corev1.Node
	for _, d := range down {
		last, known := r.power[d.Node.Name]
		power[d.Node.Name] = last
		if all || !known {
			due = append(due, d.Node)
		}
		if !known || len(down) != len(r.power) {
			r.lastChange = time.Now()
		}
	}
	for i, answer := range r.readPower(ctx, due) {
		power[due[i].Name] = answer
	}
	r.power = power
}

// readPower asks each zone by itself.
func (r *Reconciler) readPower(ctx context.Context, nodes []*corev1.Node) []Power {
	ctx, cancel := context.WithTimeout(ctx, instanceTimeout)
	defer cancel()
	inZone := keyed.NewLimiter[string](callsAtOnce)
	answers := make([]Power, len(nodes))
	var reads errgroup.Group
	for i, node := range nodes {
		reads.Go(func() error {
			release, err := inZone.Acquire(ctx, kube.NodeZone(node))
			if err != nil {
				return err
			}
			defer release()
			answers[i], err = r.powerOf(ctx, node)
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		slog.WarnContext(ctx, "read an instance", "error", err)
	}
	return answers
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
	// A StatefulSet's mark can name only one pod.
	byWorkload := map[string]*corev1.Pod{}
	for _, pod := range slices.SortedFunc(slices.Values(d.Covered), kube.ByOrdinal) {
		byWorkload[pod.Namespace+"/"+kube.Workload(pod)] = pod
	}
	for _, pod := range byWorkload {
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
