package move

import (
	"context"
	"time"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/move/plan"
	"github.com/platter-csi/platter/internal/state"
)

// start waits for the pod.
func (p *pass) start(ctx context.Context) error {
	s, err := p.readNamespace(ctx)
	if err != nil {
		return err
	}
	if err := p.wake(ctx, s); err != nil {
		return err
	}
	advice := ""
	if p.move.Spec.OwnersPaused {
		advice = "; what you paused can be resumed"
	}
	for _, pod := range s.PodsUsing(p.move.Namespace, p.legs[0].Claim.Name) {
		// A pod that was not ready before may be waiting for replicas that have yet to be moved.
		if p.move.Status.Replica.Ready && !kube.Serving(pod) {
			return plan.Wait(v1alpha1.Waiting, "pod %s is not ready yet%s", pod.Name, advice)
		}
	}
	if missing := p.missingPods(s); len(missing) > 0 && p.move.Status.Replica.Ready {
		return plan.Wait(v1alpha1.Waiting, "StatefulSet %s has yet to make pod %s", missing[0].Set.Name, missing[0].Pod())
	}
	return p.enter(ctx, v1alpha1.Moved, "")
}

// missingPods returns the members that use the claims and should have a pod, but have none.
func (p *pass) missingPods(s *state.State) (missing []kube.Member) {
	for i := range s.StatefulSets {
		set := &s.StatefulSets[i]
		m, ok := kube.MemberNamed(set, p.move.Status.Replica.Pod)
		if ok && m.Wanted() && s.Pod(set.Namespace, m.Pod()) == nil {
			missing = append(missing, m)
		}
	}
	return missing
}

// wake is needed because a StatefulSet does not watch claims, and has backed off while they were terminating.
func (p *pass) wake(ctx context.Context, s *state.State) error {
	for _, m := range p.missingPods(s) {
		if err := p.AnnotateSet(ctx, m.Set, wokenAnnotation, time.Now().UTC().Format(time.RFC3339)); err != nil {
			return err
		}
	}
	return nil
}
