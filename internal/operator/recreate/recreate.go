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
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/disruption"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
)

const (
	// Several passes fall within the grace period, so that a PVC must be dead in each.
	passesPerGrace = 4
	// Many pods are Pending for other reasons, so a disk that was found is not looked up for this many passes.
	passesPerLookup = 8
	// A list of 10,000 disks has this many pages, so looking up more one by one saves nothing.
	maxLookups  = 20
	passTimeout = 2 * time.Minute
	// A pod can stay stuck for weeks, so the lists that it causes are kept to a page of 500 disks a second.
	pausePerDisk = time.Second / 500

	kinds = state.Workloads | state.Namespaces | state.Nodes | state.Volumes | state.Classes
)

// Reconciler reports stuck pods, and gives new PVCs to those that the policy allows.
type Reconciler struct {
	reconciler.Reporter
	// stuckSince is lost in a restart, which only makes the grace period longer.
	stuckSince map[types.UID]time.Time
	// lastFound has the last time at which the disk of a Pending pod was found.
	lastFound map[cloud.DiskID]time.Time
	// listed counts the disks that this pass has listed.
	listed int
}

// New returns a reconciler that weighs all pods together, whatever the request.
func New(e *reconciler.Env) *Reconciler {
	return &Reconciler{
		Reporter:  reconciler.NewReporter(e, "ClaimDead", reconciler.ActionRecreate),
		lastFound: map[cloud.DiskID]time.Time{},
	}
}

// SetupWithManager reconciles on a timer, since no event tells that a disk is gone.
func (r *Reconciler) SetupWithManager(mgr manager.Manager) error {
	return builder.ControllerManagedBy(mgr).Named("recreate").WatchesRawSource(reconciler.AtStart).Complete(r)
}

// Reconcile looks at every Pending pod once.
func (r *Reconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	r.listed = 0
	if err := r.findStuckPods(ctx); err != nil && !errors.Is(err, context.Canceled) {
		slog.WarnContext(ctx, "look for stuck pods", "error", err)
	}
	return reconcile.Result{RequeueAfter: max(r.period(), time.Duration(r.listed)*pausePerDisk)}, nil
}

func (r *Reconciler) period() time.Duration {
	return min(max(r.Policy.RecreateAfter/passesPerGrace, time.Second/2), 30*time.Second)
}

func (r *Reconciler) findStuckPods(ctx context.Context) error {
	s, err := r.Load(ctx, r.Cache, kinds, "")
	if err != nil {
		return err
	}
	// A cloud that cannot be read leaves every disk unchecked, which is reported as such.
	s = r.withSuspectDisks(ctx, s)
	counts, since := map[reconciler.Verdict]int{}, map[types.UID]time.Time{}
	for _, p := range Decide(s, r.Policy, r.stuckSince) {
		counts[p.Verdict]++
		if p.Verdict == reconciler.Queued || p.Verdict == reconciler.Act {
			since[p.Pod.UID] = cmp.Or(r.stuckSince[p.Pod.UID], s.Now)
		}
		if p.Verdict != reconciler.Act {
			r.Report(ctx, p.Pod, p.Decision)
		}
	}
	r.stuckSince = since
	reconciler.SetVerdicts(r.Metrics.StuckPods, counts)
	_, err = r.ClearMarks(ctx, s, disruption.Recreating)
	if counts[reconciler.Act] > 0 {
		err = errors.Join(err, r.confirmAndRecreate(ctx))
	}
	return errors.Join(s.Cloud.Err(), err)
}

// withSuspectDisks lists the cloud's disks only if a Pending pod gives cause, since a project may have very many.
func (r *Reconciler) withSuspectDisks(ctx context.Context, s *state.State) *state.State {
	maps.DeleteFunc(r.lastFound, func(_ cloud.DiskID, at time.Time) bool {
		return s.Now.Sub(at) > passesPerLookup*r.period()
	})
	due := slices.DeleteFunc(pendingDisks(s), func(id cloud.DiskID) bool { return !r.lastFound[id].IsZero() })
	if len(due) <= maxLookups {
		s = s.WithCloud(state.GetDisks(ctx, r.Cloud, due...))
	}
	if len(due) > maxLookups || len(Decide(s, r.Policy, nil)) > 0 {
		s = s.WithCloud(r.listDisks(ctx, s, due))
		r.listed += len(s.Disks())
	}
	for _, id := range due {
		if _, presence := s.Disk(id); presence == state.Present {
			r.lastFound[id] = s.Now
		}
	}
	return s
}

// listDisks includes the nodes' project, or a controller that was pointed at the wrong one would find every disk gone.
func (r *Reconciler) listDisks(ctx context.Context, s *state.State, suspects []cloud.DiskID) state.Cloud {
	home, _ := state.HomeProject(s.Nodes, nil) // if the nodes do not tell, the controller's own project counts
	projects := sets.New(r.Cloud.Project(), home)
	for _, id := range suspects {
		projects.Insert(id.Project)
	}
	disks := state.ListDisks(ctx, r.Cloud, sets.List(projects.Delete("", cloud.Unspecified))...)
	if len(disks.Failures) > 0 {
		return state.Cloud{Failures: disks.Failures} // the data may be in the project that was not read
	}
	disks.Project = cmp.Or(home, disks.Project)
	return disks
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

// confirmAndRecreate decides once more, on what the API server and the cloud say now.
func (r *Reconciler) confirmAndRecreate(ctx context.Context) error {
	s, err := r.Load(ctx, r.Kube, kinds, "")
	if err != nil {
		return err
	}
	s = r.withSuspectDisks(ctx, s)
	failures := []error{s.Cloud.Err()}
	for _, p := range Decide(s, r.Policy, r.stuckSince) {
		if p.Verdict != reconciler.Act {
			continue
		}
		if err := r.recreate(ctx, s, p); err != nil {
			failures = append(failures, fmt.Errorf("recreate the PVCs of pod %s/%s: %w", p.Pod.Namespace, p.Pod.Name, err))
		}
	}
	return errors.Join(failures...)
}

// takeTurn marks the StatefulSet, unless a move has stopped another replica while the cloud was being listed.
func (r *Reconciler) takeTurn(ctx context.Context, pod *corev1.Pod) (taken bool, err error) {
	unlock, err := r.Disruptions.Lock(ctx, pod)
	if err != nil {
		return false, err
	}
	defer unlock()
	s, err := r.Load(ctx, r.Kube, state.Workloads, pod.Namespace)
	if err != nil || disruption.Away(s, pod) != "" {
		return false, err
	}
	err = r.Mark(ctx, s, pod, disruption.Recreating)
	return err == nil, err
}

func (r *Reconciler) recreate(ctx context.Context, s *state.State, p StuckPod) error {
	if taken, err := r.takeTurn(ctx, p.Pod); !taken {
		return err
	}
	for _, name := range p.Claims {
		if claim := s.Claim(p.Pod.Namespace, name); claim != nil && claim.DeletionTimestamp == nil {
			if err := r.Delete(ctx, claim); err != nil {
				return err
			}
		}
	}
	// The scheduler answers a PVC's deletion by updating the pod, so its version is read again.
	pod := &corev1.Pod{}
	err := r.Kube.Get(ctx, client.ObjectKeyFromObject(p.Pod), pod)
	if err != nil || pod.UID != p.Pod.UID || !kube.Pending(pod) {
		return client.IgnoreNotFound(err)
	}
	if err := r.Delete(ctx, pod); err != nil {
		return err
	}
	r.Metrics.Actions.WithLabelValues(reconciler.ActionRecreate).Inc()
	if p.Member.Set != nil {
		r.Report(ctx, p.Member.Set, p.Decision)
	} else {
		r.Report(ctx, p.Pod, p.Decision)
	}
	return nil
}
