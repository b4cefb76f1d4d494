package operator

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
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/platter-csi/platter/internal/claims"
	"github.com/platter-csi/platter/internal/operator/plan"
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

// recreator surveys the cluster for stuck pods, reports them, and gives new claims to those that the policy allows.
type recreator struct {
	reporter
	// stuckSince is lost in a restart, which only makes the grace period longer.
	stuckSince map[types.UID]time.Time
	// seenAlive has the last time at which the disk of a Pending pod was found.
	seenAlive map[cloud.DiskID]time.Time
}

func addRecreator(mgr manager.Manager, e *env) error {
	r := &recreator{reporter: newReporter(e, "ClaimDead", actionRecreate), seenAlive: map[cloud.DiskID]time.Time{}}
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			ctx, cancel := context.WithTimeout(ctx, surveyLimit)
			defer cancel()
			if err := r.survey(ctx); err != nil && !errors.Is(err, context.Canceled) {
				slog.WarnContext(ctx, "look for stuck pods", "error", err)
			}
		}, r.period())
		return nil
	}))
}

func (r *recreator) period() time.Duration {
	return min(max(r.Policy.RecreateAfter/surveysPerGrace, minPause/2), maxPause)
}

func (r *recreator) survey(ctx context.Context) error {
	objects, err := r.readCluster(ctx, r.cache)
	if err != nil {
		return err
	}
	r.metrics.setMoves(objects.Moves)
	// A cloud that cannot be read leaves every disk unchecked, which is reported as such.
	s, cloudErr := r.withSuspectDisks(ctx, objects)
	stuck := plan.Recreations(s, r.Policy, r.stuckSince)
	counts, since := map[plan.Verdict]int{}, map[types.UID]time.Time{}
	for _, p := range stuck {
		counts[p.Verdict]++
		if p.Verdict == plan.Queued || p.Verdict == plan.Act {
			since[p.Pod.UID] = cmp.Or(r.stuckSince[p.Pod.UID], s.Now)
		}
		if p.Verdict != plan.Act {
			r.tell(ctx, p.Pod, p.Decision)
		}
	}
	r.stuckSince = since
	setVerdicts(r.metrics.stuckPods, counts)
	if counts[plan.Act] > 0 {
		err = r.act(ctx)
	}
	return errors.Join(cloudErr, err, r.clearMarks(ctx, s))
}

// withSuspectDisks lists the cloud's disks only if a Pending pod gives cause, since a project may have very many.
func (r *recreator) withSuspectDisks(ctx context.Context, objects claims.Objects) (*claims.State, error) {
	s := claims.NewState(objects, claims.Cloud{})
	suspects, probeErr := r.suspectDisks(ctx, s)
	if len(suspects) == 0 && len(plan.Recreations(s, r.Policy, nil)) == 0 {
		return s, probeErr
	}
	var projects []string
	for _, id := range suspects {
		if id.Project != cloud.Unspecified {
			projects = append(projects, id.Project)
		}
	}
	if err := r.withClusterID(ctx, &objects); err != nil {
		return s, err
	}
	// A controller that was pointed at the wrong project would find every disk gone.
	home, err := claims.HomeProject(objects.Nodes, nil)
	if err == nil && home != "" {
		projects = append(projects, home)
	}
	disks, err := r.readDisks(ctx, projects...)
	if err == nil {
		disks.Project = cmp.Or(home, disks.Project)
	}
	s = claims.NewState(objects, disks)
	for _, id := range suspects {
		if _, presence := s.Disk(id); presence == claims.Present {
			r.seenAlive[id] = s.Now
		}
	}
	return s, errors.Join(probeErr, err)
}

// suspectDisks returns the disks of Pending pods that the cloud does not find, or all that are due if they are too many to ask about.
func (r *recreator) suspectDisks(ctx context.Context, s *claims.State) (missing []cloud.DiskID, failure error) {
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

func pendingDisks(s *claims.State) (disks []cloud.DiskID) {
	for i := range s.Pods {
		if pod := &s.Pods[i]; claims.Pending(pod) {
			for _, name := range claims.ClaimNames(pod) {
				if id, ok := plan.DiskOfClaim(s, pod.Namespace, name); ok && !id.MultiZone() {
					disks = append(disks, id)
				}
			}
		}
	}
	return disks
}

// act decides once more, on what the API server and the cloud say now.
func (r *recreator) act(ctx context.Context) error {
	objects, err := r.readCluster(ctx, r.kube)
	if err != nil {
		return err
	}
	s, err := r.withSuspectDisks(ctx, objects)
	if err != nil {
		return err
	}
	var failures []error
	for _, p := range plan.Recreations(s, r.Policy, r.stuckSince) {
		if p.Verdict == plan.Act {
			if err := r.recreate(ctx, s, p); err != nil {
				failures = append(failures, fmt.Errorf("recreate the claims of pod %s/%s: %w", p.Pod.Namespace, p.Pod.Name, err))
			}
		}
	}
	return errors.Join(failures...)
}

// recreate marks a StatefulSet first, so that a successor of this process also takes no second replica.
func (r *recreator) recreate(ctx context.Context, s *claims.State, p plan.StuckPod) error {
	var subject client.Object = p.Pod
	if set := p.Member.Set; set != nil {
		subject = set
		if err := r.annotateSet(ctx, set, plan.RecreatingAnnotation, p.Pod.Name); err != nil {
			return err
		}
	}
	for _, name := range p.Claims {
		if claim := s.Claim(p.Pod.Namespace, name); live(claim) {
			if err := r.remove(ctx, claim); err != nil {
				return err
			}
		}
	}
	// The scheduler answers a claim's deletion by updating the pod, so its version is read again.
	pod := &corev1.Pod{}
	if err := r.kube.Get(ctx, client.ObjectKeyFromObject(p.Pod), pod); err != nil || pod.UID != p.Pod.UID || !claims.Pending(pod) {
		return client.IgnoreNotFound(err)
	}
	if err := r.remove(ctx, pod); err != nil {
		return err
	}
	r.metrics.actions.WithLabelValues(actionRecreate).Inc()
	r.tell(ctx, subject, p.Decision)
	return nil
}

// clearMarks ends the turn of each replica that has become ready.
func (r *recreator) clearMarks(ctx context.Context, s *claims.State) error {
	var failures []error
	for i := range s.StatefulSets {
		if set := &s.StatefulSets[i]; plan.Recreating(s, set) == "" && slices.Contains(r.Policy.Namespaces, set.Namespace) {
			failures = append(failures, r.annotateSet(ctx, set, plan.RecreatingAnnotation, ""))
		}
	}
	return errors.Join(failures...)
}
