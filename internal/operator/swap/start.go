package swap

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
)

// awaitPods returns nil once the pods are ready again.
func (s *Swap) awaitPods(ctx context.Context) error {
	if err := s.wakeStatefulSets(ctx); err != nil {
		return err
	}
	// A pod that was not ready before it was moved may be waiting for replicas that have yet to be.
	if !s.Move.Status.Replica.Ready && len(s.Move.Spec.Sources) == 0 {
		return nil
	}
	pod := s.absentPod()
	switch {
	case pod == "":
		return nil
	case s.stalledFor() < Patience:
		advice := ""
		if s.Move.Spec.OwnersPaused {
			advice = "; what you paused can be resumed"
		}
		return Wait(v1alpha1.StartingPod, "pod %s is not ready yet%s", pod, advice)
	case s.outcome() == v1alpha1.Finish && s.saved.Reason == v1alpha1.PodNotReady && s.edited():
		return nil // whoever asks for this now knows that the pod is not ready
	}
	return s.podNotReady(pod)
}

func (s *Swap) podNotReady(pod string) error {
	return Wait(v1alpha1.PodNotReady, "pod %s has not become ready on its new disks; kubectl platter doctor pod/%[1]s "+
		"-n %s may say why. End the move with kubectl platter move abort %s -n %[2]s, or move finish",
		pod, s.Move.Namespace, s.Move.Name)
}

// absentPod names a pod that should be serving from the PVCs and is not, or returns "".
func (s *Swap) absentPod() string {
	for _, v := range s.Volumes {
		for _, pod := range s.Namespace.PodsUsing(s.Move.Namespace, v.Claim.Name) {
			if !kube.Serving(pod) {
				return pod.Name
			}
		}
	}
	if missing := s.missingPods(); len(missing) > 0 {
		return missing[0].Pod()
	}
	return ""
}

// missingPods returns the members of StatefulSets that use the PVCs and should have a pod, but have none.
func (s *Swap) missingPods() (missing []kube.Member) {
	for _, v := range s.Volumes {
		members := s.Namespace.Makers(s.Move.Namespace, v.Claim.Name)
		// A StatefulSet may also name a PVC in its pod template.
		for i := range s.Namespace.StatefulSets {
			if m, ok := kube.MemberNamed(&s.Namespace.StatefulSets[i], s.Move.Status.Replica.Pod); ok {
				members = append(members, m)
			}
		}
		for _, m := range members {
			if m.Wanted() && s.Namespace.Pod(s.Move.Namespace, m.Pod()) == nil {
				missing = append(missing, m)
			}
		}
	}
	return missing
}

// wakeStatefulSets is needed because a StatefulSet does not watch PVCs, and has backed off while they were terminating.
func (s *Swap) wakeStatefulSets(ctx context.Context) error {
	woken := map[string]bool{}
	for _, m := range s.missingPods() {
		if !woken[m.Set.Name] {
			woken[m.Set.Name] = true
			if err := s.AnnotateSet(ctx, m.Set, wokenAnnotation, time.Now().UTC().Format(time.RFC3339)); err != nil {
				return err
			}
		}
	}
	return nil
}

// notReadyFor tells how long the named pod has not been ready. A pod that does not exist gives zero.
func (s *Swap) notReadyFor(name string) time.Duration {
	pod := s.Namespace.Pod(s.Move.Namespace, name)
	if pod == nil {
		return 0
	}
	since := pod.CreationTimestamp
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady && !condition.LastTransitionTime.IsZero() {
			since = condition.LastTransitionTime
		}
	}
	return time.Since(since.Time)
}
