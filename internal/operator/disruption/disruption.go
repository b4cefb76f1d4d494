// Package disruption answers one question for every reconciler: may this replica stop now?
//
// A reconciler takes the workload's lock, reads Kinds from the API server, asks MayStop, records that
// it is taking the replica down, and unlocks. The record is a VolumeMove's phase, or a Mark on a StatefulSet.
// A fail-over only leaves its Mark and waits for no move: its pod is down already, and waiting would prolong that.
package disruption

import (
	"context"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/keyed"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/slice"
	"github.com/platter-csi/platter/internal/state"
)

// Kinds are what MayStop reads, in the pod's namespace only.
const Kinds = state.Workloads | state.Budgets

// Locks has a lock for each workload. The zero value is ready for use.
type Locks struct {
	once sync.Once
	held *keyed.Limiter[string]
}

// Lock waits until no other reconciler is deciding about the workloads of these pods.
func (l *Locks) Lock(ctx context.Context, pods ...*corev1.Pod) (unlock func(), err error) {
	l.once.Do(func() { l.held = keyed.NewLimiter[string](1) })
	var keys []string
	for _, pod := range pods {
		if pod != nil && kube.Workload(pod) != "" {
			keys = append(keys, pod.Namespace+"/"+kube.Workload(pod))
		}
	}
	var releases []func()
	unlock = func() {
		for _, release := range releases {
			release()
		}
	}
	// Everyone locks in the same order, so that no two wait for each other.
	for _, key := range slice.SortedSet(keys) {
		release, err := l.held.Acquire(ctx, key)
		if err != nil {
			unlock()
			return nil, err
		}
		releases = append(releases, release)
	}
	return unlock, nil
}

// MayStop returns nil if the pod may be stopped now, and otherwise what it has to wait for.
// ownMove is the UID of the VolumeMove that asks, if one does.
//
// A pod that is not ready may always stop: it serves nobody, and may be what the others are waiting for.
func MayStop(s *state.State, pod *corev1.Pod, ownMove types.UID) error {
	if pod.Spec.NodeName != "" && isRelocation(s, ownMove) {
		return fmt.Errorf("pod %s has found a node, so it needs no relocation", pod.Name)
	}
	if !kube.Serving(pod) {
		return nil
	}
	for i := range s.Moves {
		move := &s.Moves[i]
		if movesWorkloadOf(move, pod) && move.UID != ownMove && hasPodDown(s, move) {
			return fmt.Errorf("pod %s is not back from move %s, and replicas go one at a time",
				move.Status.Replica.Pod, move.Name)
		}
	}
	if member, ok := s.MemberOf(pod); ok {
		for _, mark := range Marks {
			if other := mark.Pod(s, member.Set); other != "" {
				return fmt.Errorf("pod %s is being %s, and replicas go one at a time", other, mark.participle)
			}
		}
		if lower := s.HeldUpBy(member); lower != "" {
			return fmt.Errorf("StatefulSet %s would not start pod %s again until %s is ready",
				member.Set.Name, pod.Name, lower)
		}
	}
	// Where there is a budget, it says how many replicas may be down, and the eviction API enforces it.
	if other := replicaDown(s, pod); other != "" && !hasBudget(s, pod) {
		return fmt.Errorf("pod %s is not ready, and replicas go one at a time; "+
			"wait for it, or add a PodDisruptionBudget that lets two be down", other)
	}
	return nil
}

// isRelocation reports whether the move was begun for a Pending pod, and is still on its way forward.
// It must not stop a pod that has started in the instant before the move is aborted.
func isRelocation(s *state.State, uid types.UID) bool {
	return slices.ContainsFunc(s.Moves, func(move v1alpha1.VolumeMove) bool {
		return move.UID == uid && move.Labels[v1alpha1.CreatedByLabel] == v1alpha1.ByRelocate &&
			move.Status.Phase == v1alpha1.Preparing
	})
}

// hasPodDown also covers a pod that was stranded, whose move does not wait for it to be ready.
func hasPodDown(s *state.State, move *v1alpha1.VolumeMove) bool {
	if move.Status.Phase != v1alpha1.Moved {
		return move.Status.Phase.Disruptive()
	}
	for _, v := range move.Status.Volumes {
		for _, pod := range s.PodsUsing(move.Namespace, v.Claim.Name) {
			if !kube.Serving(pod) {
				return true
			}
		}
	}
	return false
}

// replicaDown names another replica of the pod's workload that does not serve, or "".
func replicaDown(s *state.State, pod *corev1.Pod) (name string) {
	if member, ok := s.MemberOf(pod); ok {
		for m := (kube.Member{Set: member.Set, Ordinal: member.First()}); m.Wanted(); m.Ordinal++ {
			if !kube.Serving(s.Pod(pod.Namespace, m.Pod())) {
				return m.Pod()
			}
		}
		return ""
	}
	for i := range s.Pods {
		other := &s.Pods[i]
		sibling := other.Namespace == pod.Namespace && kube.Workload(pod) != "" && kube.Workload(other) == kube.Workload(pod)
		if sibling && !kube.Finished(other) && !kube.Serving(other) {
			name = max(name, other.Name) // lists come in no fixed order, and the message should not flicker
		}
	}
	return name
}

func hasBudget(s *state.State, pod *corev1.Pod) bool {
	return slices.ContainsFunc(s.Budgets, func(budget policyv1.PodDisruptionBudget) bool {
		if budget.Namespace != pod.Namespace {
			return false
		}
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		return err == nil && selector.Matches(labels.Set(pod.Labels))
	})
}

// Away names another replica of the pod's workload that a move or a fail-over has stopped, and that has not
// started again, or "". A replica should not start empty meanwhile, when the one with the data is missing.
// It does not wait for readiness, which may take a quorum that includes this very pod.
func Away(s *state.State, pod *corev1.Pod) string {
	notStarted := func(name string) bool {
		other := s.Pod(pod.Namespace, name)
		return other == nil || other.DeletionTimestamp != nil || other.Status.Phase != corev1.PodRunning
	}
	for i := range s.Moves {
		move, other := &s.Moves[i], s.Moves[i].Status.Replica.Pod
		if move.Status.Phase.Disruptive() && other != pod.Name && movesWorkloadOf(move, pod) &&
			(move.Status.Phase != v1alpha1.Starting || notStarted(other)) {
			return other
		}
	}
	if member, ok := s.MemberOf(pod); ok {
		if other := FailingOver.Pod(s, member.Set); other != "" && other != pod.Name && notStarted(other) {
			return other
		}
	}
	return ""
}

func movesWorkloadOf(move *v1alpha1.VolumeMove, pod *corev1.Pod) bool {
	workload := move.Status.Replica.Workload
	return move.Namespace == pod.Namespace && workload != "" && workload == kube.Workload(pod)
}
