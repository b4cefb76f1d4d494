package relocate

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/disruption"
	"github.com/platter-csi/platter/internal/state"
)

// retryAfter follows a move that was refused or aborted.
const retryAfter = 15 * time.Minute

// moveIndex is a state with its moves by what their specs name, since a move that is not planned yet has no status.
type moveIndex struct {
	*state.State
	byClaim map[types.NamespacedName][]*v1alpha1.VolumeMove
	// preparing has, by workload, a relocation that has yet to touch its PVCs.
	preparing map[types.NamespacedName]*v1alpha1.VolumeMove
}

func indexMoves(s *state.State) *moveIndex {
	x := &moveIndex{s, map[types.NamespacedName][]*v1alpha1.VolumeMove{}, map[types.NamespacedName]*v1alpha1.VolumeMove{}}
	for i := range s.Moves {
		x.add(&s.Moves[i])
	}
	return x
}

func (x *moveIndex) add(move *v1alpha1.VolumeMove) {
	for _, name := range move.Spec.Claims {
		key := types.NamespacedName{Namespace: move.Namespace, Name: name}
		x.byClaim[key] = append(x.byClaim[key], move)
	}
	if !isOurs(move) || !move.Status.Phase.BeforeStop() {
		return
	}
	if pod := x.podOf(move); pod != nil && kube.Workload(pod) != "" {
		x.preparing[workloadOf(pod)] = move
	}
}

func workloadOf(pod *corev1.Pod) types.NamespacedName {
	return types.NamespacedName{Namespace: pod.Namespace, Name: kube.Workload(pod)}
}

// podOf returns nil if the move's PVCs have no pod now.
func (x *moveIndex) podOf(move *v1alpha1.VolumeMove) *corev1.Pod {
	return x.ReplicaOfClaim(move.Namespace, move.Spec.Claims[0]).Pod
}

func (x *moveIndex) movesOf(pod *corev1.Pod) (moves []*v1alpha1.VolumeMove) {
	for _, name := range kube.ClaimNames(pod) {
		moves = append(moves, x.byClaim[types.NamespacedName{Namespace: pod.Namespace, Name: name}]...)
	}
	return moves
}

func (x *moveIndex) openMoveOf(pod *corev1.Pod) *v1alpha1.VolumeMove {
	for _, move := range x.movesOf(pod) {
		if !move.Status.Phase.Final() {
			return move
		}
	}
	return nil
}

// whyWait names what the pod's own moves, or those of the other replicas, make it wait for, or "".
func (x *moveIndex) whyWait(pod *corev1.Pod) string {
	if move := x.openMoveOf(pod); move != nil {
		return "move " + move.Name + " has not ended"
	}
	for _, move := range x.movesOf(pod) {
		if status := move.Status; status.Phase != v1alpha1.Finished && x.Now.Sub(status.PhaseSince.Time) < retryAfter {
			return fmt.Sprintf("move %s was %s less than %s ago", move.Name, status.Phase, retryAfter)
		}
	}
	if move := x.preparing[workloadOf(pod)]; move != nil {
		return "move " + move.Name + " relocates another replica, and replicas go one at a time"
	}
	if other := disruption.Away(x.State, pod); other != "" {
		return "pod " + other + " has yet to start again, and replicas go one at a time"
	}
	return ""
}

// pastZones lists the zones from which the pod was relocated, and those in which it then got no node.
func (x *moveIndex) pastZones(pod *corev1.Pod) (left, gotNoNode []string) {
	for _, move := range x.movesOf(pod) {
		switch phase := move.Status.Phase; {
		case phase == v1alpha1.Finished && isOurs(move):
			for _, v := range move.Status.Volumes {
				left = append(left, v.Source.Zones...)
			}
		case phase == v1alpha1.Aborted && move.Annotations[noNodeAnnotation] != "":
			gotNoNode = append(gotNoNode, move.Spec.ToZone)
		}
	}
	return left, gotNoNode
}
