// Package recreate gives a Pending pod new, empty PVCs when the data of its old ones is gone.
package recreate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
)

const (
	// A survey runs several times within the grace period, so that a claim must be dead in each.
	surveysPerGrace = 4
	// Many pods are Pending for other reasons, and their disks are asked about only this often, in surveys.
	surveysPerProbe = 8
	// A list of 10,000 disks has this many pages, so asking about more one by one saves nothing.
	maxProbes   = 20
	surveyLimit = 2 * time.Minute
)

// Reconciler surveys the cluster for stuck pods, reports them, and gives new claims to those that the policy allows.
type Reconciler struct {
	reconciler.Reporter
	// stuckSince is lost in a restart, which only makes the grace period longer.
	stuckSince map[types.UID]time.Time
	// seenAlive has the last time at which the disk of a Pending pod was found.
	seenAlive map[cloud.DiskID]time.Time
}

// New returns a reconciler that weighs all pods together, whatever the request.
func New(e *reconciler.Env) *Reconciler {
	return &Reconciler{
		Reporter:  reconciler.NewReporter(e, "ClaimDead", reconciler.ActionRecreate),
		seenAlive: map[cloud.DiskID]time.Time{},
	}
}

// SetupWithManager reconciles on a timer, since no event tells that a disk is gone.
func (r *Reconciler) SetupWithManager(mgr manager.Manager) error {
	return builder.ControllerManagedBy(mgr).Named("recreate").WatchesRawSource(reconciler.AtStart).Complete(r)
}

// Reconcile looks at every Pending pod once.
func (r *Reconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, surveyLimit)
	defer cancel()
	if err := r.survey(ctx); err != nil && !errors.Is(err, context.Canceled) {
		slog.WarnContext(ctx, "look for stuck pods", "error", err)
	}
	return reconcile.Result{RequeueAfter: r.period()}, nil
}

func (r *Reconciler) period() time.Duration {
	return min(max(r.Policy.RecreateAfter/surveysPerGrace, time.Second/2), 30*time.Second)
}

func (r *Reconciler) survey(ctx context.Context) error {
	objects, err := r.ReadCluster(ctx, r.Cache)
	if err != nil {
		return err
	}
	r.Metrics.SetMoves(objects.Moves)
	// A cloud that cannot be read leaves every disk unchecked, which is reported as such.
	s, cloudErr := r.withSuspectDisks(ctx, objects)
	stuck := Recreations(s, r.Policy, r.stuckSince)
	counts, since := map[reconciler.Verdict]int{}, map[types.UID]time.Time{}
	for _, p := range stuck {
		counts[p.Verdict]++
		if p.Verdict == reconciler.Queued || p.Verdict == reconciler.Act {
			since[p.Pod.UID] = cmp.Or(r.stuckSince[p.Pod.UID], s.Now)
		}
		if p.Verdict != reconciler.Act {
			r.Tell(ctx, p.Pod, p.Decision)
		}
	}
	r.stuckSince = since
	reconciler.SetVerdicts(r.Metrics.StuckPods, counts)
	if counts[reconciler.Act] > 0 {
		err = r.act(ctx)
	}
	return errors.Join(cloudErr, err, r.clearMarks(ctx, s))
}

// withSuspectDisks lists the cloud's disks only if a Pending pod gives cause, since a project may have very many.
func (r *Reconciler) withSuspectDisks(ctx context.Context, objects state.Objects) (*state.State, error) {
	s := state.New(objects, state.Cloud{})
	suspects, probeErr := r.suspectDisks(ctx, s)
	if len(suspects) == 0 && len(Recreations(s, r.Policy, nil)) == 0 {
		return s, probeErr
	}
	var projects []string
	for _, id := range suspects {
		if id.Project != cloud.Unspecified {
			projects = append(projects, id.Project)
		}
	}
	if err := r.WithClusterID(ctx, &objects); err != nil {
		return s, err
	}
	// A controller that was pointed at the wrong project would find every disk gone.
	home, err := state.HomeProject(objects.Nodes, nil)
	if err == nil && home != "" {
		projects = append(projects, home)
	}
	disks, err := r.ReadDisks(ctx, projects...)
	if err == nil {
		disks.Project = cmp.Or(home, disks.Project)
	}
	s = state.New(objects, disks)
	for _, id := range suspects {
		if _, presence := s.Disk(id); presence == state.Present {
			r.seenAlive[id] = s.Now
		}
	}
	return s, errors.Join(probeErr, err)
}

// suspectDisks returns the disks of Pending pods that the cloud does not find, or all that are due if they are too many to ask about.
func (r *Reconciler) suspectDisks(ctx context.Context, s *state.State) (missing []cloud.DiskID, failure error) {
	maps.DeleteFunc(r.seenAlive, func(_ cloud.DiskID, at time.Time) bool { return s.Now.Sub(at) > surveysPerProbe*r.period() })
	due := slices.DeleteFunc(pendingDisks(s), func(id cloud.DiskID) bool { return !r.seenAlive[id].IsZero() })
	if len(due) > maxProbes {
		return due, nil
	}
	for _, id := range due {
		switch _, err := r.Cloud.Disk(ctx, id); {
		case cloud.KindOf(err) == cloud.NotFound:
			missing = append(missing, id)
		case err != nil:
			failure = err
		default:
			r.seenAlive[id] = s.Now
		}
	}
	return missing, failure
}

func pendingDisks(s *state.State) (disks []cloud.DiskID) {
	for i := range s.Pods {
		if pod := &s.Pods[i]; kube.Pending(pod) {
			for _, name := range kube.ClaimNames(pod) {
				if id, ok := s.DiskOfClaim(pod.Namespace, name); ok && !id.MultiZone() {
					disks = append(disks, id)
				}
			}
		}
	}
	return disks
}

// act decides once more, on what the API server and the cloud say now.
func (r *Reconciler) act(ctx context.Context) error {
	objects, err := r.ReadCluster(ctx, r.Kube)
	if err != nil {
		return err
	}
	s, err := r.withSuspectDisks(ctx, objects)
	if err != nil {
		return err
	}
	var failures []error
	for _, p := range Recreations(s, r.Policy, r.stuckSince) {
		if p.Verdict == reconciler.Act {
			if err := r.recreate(ctx, s, p); err != nil {
				failures = append(failures, fmt.Errorf("recreate the claims of pod %s/%s: %w", p.Pod.Namespace, p.Pod.Name, err))
			}
		}
	}
	return errors.Join(failures...)
}

// recreate marks a StatefulSet first, so that a successor of this process also takes no second replica.
func (r *Reconciler) recreate(ctx context.Context, s *state.State, p StuckPod) error {
	var subject client.Object = p.Pod
	if set := p.Member.Set; set != nil {
		subject = set
		if err := r.AnnotateSet(ctx, set, RecreatingAnnotation, p.Pod.Name); err != nil {
			return err
		}
	}
	for _, name := range p.Claims {
		if claim := s.Claim(p.Pod.Namespace, name); claim != nil && claim.DeletionTimestamp == nil {
			if err := r.Delete(ctx, claim); err != nil {
				return err
			}
		}
	}
	// The scheduler answers a claim's deletion by updating the pod, so its version is read again.
	pod := &corev1.Pod{}
	if err := r.Kube.Get(ctx, client.ObjectKeyFromObject(p.Pod), pod); err != nil || pod.UID != p.Pod.UID || !kube.Pending(pod) {
		return client.IgnoreNotFound(err)
	}
	if err := r.Delete(ctx, pod); err != nil {
		return err
	}
	r.Metrics.Actions.WithLabelValues(reconciler.ActionRecreate).Inc()
	r.Tell(ctx, subject, p.Decision)
	return nil
}

// clearMarks ends the turn of each replica that has become ready.
func (r *Reconciler) clearMarks(ctx context.Context, s *state.State) error {
	var failures []error
	for i := range s.StatefulSets {
		if set := &s.StatefulSets[i]; Recreating(s, set) == "" && slices.Contains(r.Policy.Namespaces, set.Namespace) {
			failures = append(failures, r.AnnotateSet(ctx, set, RecreatingAnnotation, ""))
		}
	}
	return errors.Join(failures...)
}
