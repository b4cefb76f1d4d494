// Package relocate moves the disks of a pod that is Pending only because of their zone.
//
// It creates a VolumeMove, and later finishes or aborts it. All that it has to remember is in those objects.
package relocate

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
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
	"github.com/platter-csi/platter/internal/operator/swap"
	"github.com/platter-csi/platter/internal/slice"
	"github.com/platter-csi/platter/internal/state"
)

const (
	// A move is aborted if the pod's own zone finds room, so that is looked at often.
	busyPeriod, idlePeriod = 5 * time.Second, 30 * time.Second
	// remembered is how long an ended move is kept. For that long the pod is not sent back to the zone that it left.
	remembered = 24 * time.Hour
	// zonesTimeout keeps a cloud that hangs from holding up the other pods.
	zonesTimeout = 5 * time.Second

	// needsNodeAnnotation is on a move whose pod has a placeholder.
	needsNodeAnnotation = v1alpha1.Group + "/needs-node"
	// noNodeAnnotation is on a move that was aborted because the pod got no node in the new zone either.
	noNodeAnnotation = v1alpha1.Group + "/got-no-node"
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

func isOurs(object client.Object) bool {
	return object.GetLabels()[v1alpha1.CreatedByLabel] == v1alpha1.ByRelocate
}

// pass is one reconcile. It reads each thing at most once, and most only if a pod needs it.
type pass struct {
	*Reconciler
	cached    *moveIndex
	relocator func() *drain.Relocator
	// regionZones includes the zones that have no node.
	regionZones func() ([]string, error)
	// startingNodes goes by zone. fresh and scaleUps go by namespace.
	startingNodes map[string]string
	fresh         map[string]*moveIndex
	scaleUps      map[string]scaleUps
	// needNodes has the zones in which each pod's placeholder asks for a node.
	needNodes map[*corev1.Pod][]string
}

// Reconcile ends the moves that are due, and then begins new ones.
func (r *Reconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	s, err := r.Load(ctx, r.Cache, state.Scheduling, "")
	if err != nil || !r.Policy.Relocate {
		return reconcile.Result{}, err
	}
	p := r.newPass(ctx, s)
	period := min(idlePeriod, r.Policy.RelocateAfter)
	var failures []error
	for i := range s.Moves {
		move := &s.Moves[i]
		if isOurs(move) && !move.Status.Phase.Final() && slices.Contains(r.Policy.Namespaces, move.Namespace) {
			failures = append(failures, p.follow(ctx, move))
			if beforeSwitch(move) {
				period = min(period, busyPeriod)
			}
		}
	}
	for _, pod := range p.overduePods() {
		failures = append(failures, p.consider(ctx, pod))
	}
	failures = append(failures, p.syncPlaceholders(ctx))
	if err := errors.Join(failures...); err != nil {
		slog.WarnContext(ctx, "relocate", "error", err)
		period = min(period, busyPeriod)
	}
	return reconcile.Result{RequeueAfter: period}, nil
}

func (r *Reconciler) newPass(ctx context.Context, s *state.State) *pass {
	return &pass{
		Reconciler: r, cached: indexMoves(s), startingNodes: startingNodes(s),
		relocator: sync.OnceValue(func() *drain.Relocator { return drain.NewRelocator(s, r.Policy.Classes) }),
		regionZones: sync.OnceValues(func() ([]string, error) {
			ctx, cancel := context.WithTimeout(ctx, zonesTimeout)
			defer cancel()
			return r.Cloud.Zones(ctx)
		}),
		fresh: map[string]*moveIndex{}, scaleUps: map[string]scaleUps{}, needNodes: map[*corev1.Pod][]string{},
	}
}

// overduePods lists the overdue pods with listed PVCs, lowest ordinals first.
func (p *pass) overduePods() (pods []*corev1.Pod) {
	for i := range p.cached.Pods {
		if pod := &p.cached.Pods[i]; p.overdue(pod) && p.allListed(pod) {
			pods = append(pods, pod)
		}
	}
	slices.SortFunc(pods, kube.ByOrdinal)
	return pods
}

// overdue reports whether the pod has been unschedulable for long enough.
func (p *pass) overdue(pod *corev1.Pod) bool {
	scheduled := kube.PodCondition(pod, corev1.PodScheduled)
	return kube.Unscheduled(pod) && scheduled.Reason == corev1.PodReasonUnschedulable &&
		time.Since(scheduled.LastTransitionTime.Time) >= p.Policy.RelocateAfter
}

// allListed requires it of every disk, since a move takes all of a replica's disks along.
func (p *pass) allListed(pod *corev1.Pod) (listed bool) {
	s := p.cached
	for _, name := range kube.ClaimNames(pod) {
		if _, isDisk := s.DiskOfClaim(pod.Namespace, name); isDisk {
			if !p.Policy.CoversClaim(s.Claim(pod.Namespace, name)) || s.Holder(pod.Namespace, name) != nil {
				return false
			}
			listed = true
		}
	}
	return listed
}

// consider begins a move for the pod, or asks for a node for it, or says why it does neither.
func (p *pass) consider(ctx context.Context, pod *corev1.Pod) (err error) {
	if move := p.cached.openMoveOf(pod); move != nil && isOurs(move) {
		return nil // follow has dealt with it
	}
	reason := p.cached.whyWait(pod)
	if reason == "" {
		if reason, err = p.scaleUpToCome(ctx, pod); err != nil {
			return err
		}
	}
	if reason != "" {
		p.Report(ctx, pod, reconciler.Queued.Because("the pod is not relocated yet: %s", reason))
		return nil
	}
	p.relocator().Ignore(p.placeholderOf(pod))
	left, gotNoNode := p.cached.pastZones(pod)
	outcome := p.relocator().Destination(pod, left, gotNoNode)
	// A move would wait for a person to pause these, and keep the other replicas waiting too.
	owners := swap.Owners(p.cached.State, pod.Namespace, kube.ClaimNames(pod))
	switch {
	case len(outcome.Moves) > 0 && len(owners) > 0:
		p.Report(ctx, pod, reconciler.NoOwner.Because("only the zone of its disks keeps the pod Pending; %s; then run "+
			"kubectl platter move pod/%s -n %s --to-zone %s --owners-paused",
			strings.Join(owners, "; "), pod.Name, pod.Namespace, outcome.Zone))
		return nil
	case len(outcome.Moves) > 0:
		return p.begin(ctx, pod, outcome)
	case outcome.Verdict == drain.Stranded && len(owners) == 0 && p.placeholders.Namespace != "":
		if asked, err := p.askForNode(ctx, pod, left); asked || err != nil {
			return err
		}
	}
	p.Report(ctx, pod, reconciler.Unconfirmed.Because("the pod is not relocated: %s", outcome.Reason))
	return nil
}

// askForNode covers the zones that have no working node, or did not get one the last time.
// Nothing tells whether an autoscaler can add a node there, so the disks stay until it has.
func (p *pass) askForNode(ctx context.Context, pod *corev1.Pod, avoid []string) (asked bool, err error) {
	all, err := p.regionZones()
	if err != nil {
		return false, err
	}
	zones := p.relocator().ZonesForNewNode(pod, all, avoid)
	if len(zones) == 0 {
		return false, nil
	}
	p.needNodes[pod] = zones
	p.Report(ctx, pod, reconciler.Queued.Because(
		"the pod is relocated once an autoscaler adds a node; a placeholder asks for one in %s", slice.And(zones)))
	return true, nil
}

// begin checks the moves on the API server, since the cache may lack one that the last pass created.
func (p *pass) begin(ctx context.Context, pod *corev1.Pod, outcome drain.Outcome) error {
	if p.fresh[pod.Namespace] == nil {
		s, err := p.Load(ctx, p.Kube, state.Workloads, pod.Namespace)
		if err != nil {
			return err
		}
		p.fresh[pod.Namespace] = indexMoves(s)
	}
	fresh := p.fresh[pod.Namespace]
	spec := v1alpha1.VolumeMoveSpec{ToZone: outcome.Zone, TTLSecondsAfterFinished: new(int32(remembered.Seconds()))}
	for _, m := range outcome.Moves {
		spec.Claims = append(spec.Claims, m.Claim)
	}
	move := kube.NewMove(pod.Namespace, spec)
	move.Labels = map[string]string{v1alpha1.CreatedByLabel: v1alpha1.ByRelocate}
	// A node that came for a placeholder would be removed again if it were empty while the disks are copied.
	if outcome.Verdict == drain.NeedsNode || p.placeholderOf(pod) != nil {
		move.Annotations = map[string]string{needsNodeAnnotation: "true"}
		p.needNodes[pod] = []string{outcome.Zone}
	}
	if now := fresh.Pod(pod.Namespace, pod.Name); now == nil || !kube.Unscheduled(now) || fresh.whyWait(now) != "" {
		return nil
	}
	if err := p.Kube.Create(ctx, move); err != nil {
		return err
	}
	p.cached.add(move)
	fresh.add(move)
	p.Metrics.Actions.WithLabelValues(reconciler.ActionRelocate).Inc()
	p.Report(ctx, pod, reconciler.Act.Because("only the zone of its disks keeps the pod Pending, "+
		"so move %s takes them to %s", move.Name, outcome.Zone))
	return nil
}
