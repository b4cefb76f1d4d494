// Package relocate moves the disks of a pod that is Pending only because of their zone.
//
// It creates a VolumeMove and looks after it. All that it has to remember is in those objects.
package relocate

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/drain"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/state"
)

const (
	// A move is aborted if the pod's own zone finds room, so that is looked at often.
	busyPeriod, idlePeriod = 5 * time.Second, 30 * time.Second
	// finishAfter is how long the pod must have been ready on the new disks before the old ones are given up.
	finishAfter = time.Hour
	// retryAfter follows a move that was refused or aborted.
	retryAfter = 15 * time.Minute
	// remembered is how long an ended move is kept. For that long the pod is not sent back to the zone that it left.
	remembered = 24 * time.Hour

	// needsNodeAnnotation is on a move to a zone in which no node had room.
	needsNodeAnnotation = v1alpha1.Group + "/needs-node"
)

// Reconciler relocates the listed pods.
type Reconciler struct {
	reconciler.Reporter
	placeholders Placeholders
}

// New returns a reconciler that weighs all pods together, whatever the request.
func New(e *reconciler.Env, placeholders Placeholders) *Reconciler {
	return &Reconciler{reconciler.NewReporter(e, "Relocation", reconciler.ActionRelocate), placeholders}
}

// SetupWithManager reconciles on a timer, and whenever one of its moves changes.
func (r *Reconciler) SetupWithManager(mgr manager.Manager) error {
	if !r.Policy.Relocate {
		return nil
	}
	return builder.ControllerManagedBy(mgr).Named("relocate").
		WatchesRawSource(reconciler.AtStart).
		Watches(&v1alpha1.VolumeMove{}, reconciler.WholeCluster, builder.WithPredicates(predicate.NewPredicateFuncs(isOurs))).
		Complete(r)
}

func isOurs(move client.Object) bool {
	return move.GetLabels()[v1alpha1.CreatedByLabel] == v1alpha1.ByRelocate
}

// Reconcile looks after the moves that are under way, and then begins new ones.
func (r *Reconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	s, err := r.Load(ctx, r.Cache, state.Scheduling, "")
	if err != nil || !r.Policy.Relocate {
		return reconcile.Result{}, err
	}
	// The model of the scheduler is built only if it is needed, which on most days it is not.
	relocator := sync.OnceValue(func() *drain.Relocator { return drain.NewRelocator(s, r.Policy.Classes) })
	period, failures := min(idlePeriod, r.Policy.RelocateAfter), []error{}
	var needNodes []relocation
	for i := range s.Moves {
		move := &s.Moves[i]
		if !isOurs(move) || move.Status.Phase.Final() || !slices.Contains(r.Policy.Namespaces, move.Namespace) {
			continue
		}
		open := relocation{move, s.ReplicaOfClaim(move.Namespace, move.Spec.Claims[0]).Pod}
		failures = append(failures, r.lookAfter(ctx, open, relocator))
		if open.beforeSwitch() {
			period = min(period, busyPeriod)
		}
		if open.beforeSwitch() && open.pod != nil && move.Annotations[needsNodeAnnotation] != "" {
			needNodes = append(needNodes, open)
		}
	}
	failures = append(failures, r.syncPlaceholders(ctx, s, needNodes))
	for _, pod := range r.overdue(s) {
		failures = append(failures, r.consider(ctx, s, pod, relocator))
	}
	if err := errors.Join(failures...); err != nil {
		slog.WarnContext(ctx, "relocate", "error", err)
		period = min(period, busyPeriod)
	}
	return reconcile.Result{RequeueAfter: period}, nil
}

// relocation is a move that has not ended. Its pod is nil if there is none now.
type relocation struct {
	move *v1alpha1.VolumeMove
	pod  *corev1.Pod
}

// beforeSwitch reports whether the move is on its way forward, and the PVCs still have their old disks.
func (o relocation) beforeSwitch() bool {
	early := []v1alpha1.Phase{"", v1alpha1.Preparing, v1alpha1.Stopping, v1alpha1.Copying}
	return o.move.Spec.Outcome == "" && slices.Contains(early, o.move.Status.Phase)
}

func (r *Reconciler) lookAfter(ctx context.Context, o relocation, relocator func() *drain.Relocator) error {
	switch {
	case o.pod == nil || o.move.Spec.Outcome != "":
	case o.beforeSwitch() && (o.pod.Spec.NodeName != "" || relocator().FitsAtHome(o.pod)):
		return r.end(ctx, o, v1alpha1.Abort, "a node in the pod's own zone has room now, so move %s is aborted")
	case o.move.Status.Phase == v1alpha1.Moved && readyFor(o.pod) >= finishAfter:
		return r.end(ctx, o, v1alpha1.Finish, "the pod has been ready for an hour, so move %s gives up the old disks")
	case kube.Unscheduled(o.pod):
		relocator().Reserve(o.pod, o.move.Spec.ToZone)
	}
	return nil
}

func (r *Reconciler) end(ctx context.Context, o relocation, outcome v1alpha1.Outcome, why string) error {
	move := o.move.DeepCopy()
	if err := r.Patch(ctx, move, func() { move.Spec.Outcome = outcome }); err != nil {
		return err
	}
	r.Report(ctx, o.pod, reconciler.Act.Because(why, move.Name))
	return nil
}

func readyFor(pod *corev1.Pod) time.Duration {
	if !kube.Serving(pod) {
		return 0
	}
	return time.Since(kube.PodCondition(pod, corev1.PodReady).LastTransitionTime.Time)
}

// overdue lists the pods with listed PVCs that have been unschedulable for long enough, lowest ordinals first.
func (r *Reconciler) overdue(s *state.State) (pods []*corev1.Pod) {
	for i := range s.Pods {
		pod := &s.Pods[i]
		scheduled := kube.PodCondition(pod, corev1.PodScheduled)
		if !kube.Unscheduled(pod) || scheduled.Reason != corev1.PodReasonUnschedulable ||
			s.Now.Sub(scheduled.LastTransitionTime.Time) < r.Policy.RelocateAfter {
			continue
		}
		if r.allListed(s, pod) {
			pods = append(pods, pod)
		}
	}
	slices.SortFunc(pods, kube.ByOrdinal)
	return pods
}

// allListed requires it of every disk, since a move takes all of a replica's disks along.
func (r *Reconciler) allListed(s *state.State, pod *corev1.Pod) (listed bool) {
	for _, name := range kube.ClaimNames(pod) {
		if _, isDisk := s.DiskOfClaim(pod.Namespace, name); isDisk {
			if !r.Policy.CoversClaim(s.Claim(pod.Namespace, name)) || s.Holder(pod.Namespace, name) != nil {
				return false
			}
			listed = true
		}
	}
	return listed
}

// consider begins a move for the pod, or says why not.
func (r *Reconciler) consider(
	ctx context.Context, s *state.State, pod *corev1.Pod, relocator func() *drain.Relocator,
) error {
	reason := whyWait(s, pod)
	if reason == "" {
		var err error
		if reason, err = r.scaleUpToCome(ctx, s, pod); err != nil {
			return err
		}
	}
	if reason != "" {
		r.Report(ctx, pod, reconciler.Queued.Because("the pod is not relocated yet: %s", reason))
		return nil
	}
	outcome := relocator().Destination(pod, zonesLeft(s, pod))
	if len(outcome.Moves) == 0 {
		r.Report(ctx, pod, reconciler.Unconfirmed.Because("the pod is not relocated: %s", outcome.Reason))
		return nil
	}
	return r.begin(ctx, pod, outcome)
}

// begin reads the moves afresh, since the cache may lack one that was just created.
func (r *Reconciler) begin(ctx context.Context, pod *corev1.Pod, outcome drain.Outcome) error {
	s, err := r.Load(ctx, r.Kube, state.Workloads, pod.Namespace)
	if err != nil {
		return err
	}
	if now := s.Pod(pod.Namespace, pod.Name); now == nil || !kube.Unscheduled(now) || whyWait(s, now) != "" {
		return nil
	}
	spec := v1alpha1.VolumeMoveSpec{ToZone: outcome.Zone, TTLSecondsAfterFinished: new(int32(remembered.Seconds()))}
	for _, m := range outcome.Moves {
		spec.Claims = append(spec.Claims, m.Claim)
	}
	move := kube.NewMove(pod.Namespace, spec)
	move.Labels = map[string]string{v1alpha1.CreatedByLabel: v1alpha1.ByRelocate}
	if outcome.Verdict == drain.NeedsNode {
		move.Annotations = map[string]string{needsNodeAnnotation: "true"}
	}
	if err := r.Kube.Create(ctx, move); err != nil {
		return err
	}
	r.Metrics.Actions.WithLabelValues(reconciler.ActionRelocate).Inc()
	r.Report(ctx, pod, reconciler.Act.Because("only the zone of its disks keeps the pod Pending, "+
		"so move %s takes them to %s", move.Name, outcome.Zone))
	return nil
}
