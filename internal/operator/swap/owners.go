package swap

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/slice"
	"github.com/platter-csi/platter/internal/state"
)

// passingFinalizers hold up no move. Kubernetes's own goes with the PVC's last pod.
var passingFinalizers = []string{v1alpha1.MoveFinalizer, "kubernetes.io/pvc-protection"}

// Owners lists what has to be done before a move stops its pod.
func Owners(s *state.State, namespace string, claims []string) []string {
	owners := Operators(s, namespace, claims)
	for _, name := range claims {
		for _, pod := range s.PodsUsing(namespace, name) {
			if metav1.GetControllerOfNoCopy(pod) == nil && pod.Spec.NodeName != "" {
				owners = append(owners, fmt.Sprintf("save the manifest of pod %s, which nothing will create again", pod.Name))
			}
		}
	}
	return slice.SortedSet(owners)
}

// Operators lists what has to be paused, since it might delete the PVCs or replace them with its own.
func Operators(s *state.State, namespace string, claims []string) (operators []string) {
	for _, name := range claims {
		if pvc := s.Claim(namespace, name); pvc != nil {
			operators = append(operators, operatorsOf("PVC", pvc)...)
			if owner := kube.GitOpsOwner(pvc); owner != "" {
				operators = append(operators, fmt.Sprintf("pause %s, which manages PVC %s", owner, name))
			}
		}
		for _, m := range s.Makers(namespace, name) {
			operators = append(operators, operatorsOf("StatefulSet", m.Set)...)
		}
		for _, pod := range s.PodsUsing(namespace, name) {
			if m, ok := s.MemberOf(pod); ok {
				operators = append(operators, operatorsOf("StatefulSet", m.Set)...)
			} else {
				operators = append(operators, operatorsOf("pod", pod)...)
			}
		}
	}
	return operators
}

func operatorsOf(kind string, object metav1.Object) (operators []string) {
	for _, owner := range object.GetOwnerReferences() {
		if owner.APIVersion != "apps/v1" || (owner.Kind != "StatefulSet" && owner.Kind != "ReplicaSet") {
			operators = append(operators,
				fmt.Sprintf("pause what runs %s %s, which owns %s %s", owner.Kind, owner.Name, kind, object.GetName()))
		}
	}
	return operators
}

// checkOwners waits for everyone else who has a say in the PVCs.
func (s *Swap) checkOwners() error {
	move := s.Move
	if owners := Owners(s.Namespace, move.Namespace, move.ClaimNames()); len(owners) > 0 && !move.Spec.OwnersPaused {
		return Wait(v1alpha1.PauseOwners, "%s; then run kubectl platter move continue %s -n %s",
			strings.Join(owners, "; "), move.Name, move.Namespace)
	}
	for _, v := range s.volumesWhere(func(v *Volume) bool { return v.PVC != nil }) {
		// Whoever set a finalizer would take the PVC's deletion for real, or hold it up with the pod down.
		for _, finalizer := range v.PVC.Finalizers {
			if !slices.Contains(passingFinalizers, finalizer) {
				return Wait(v1alpha1.ForeignFinalizer,
					"PVC %s has the finalizer %s; the move goes on once that is removed", v.PVC.Name, finalizer)
			}
		}
	}
	return nil
}

// Companions returns the other PVCs that hold the state of the same replicas, and so have to go forward and back
// with these. It leaves out PVCs that are only read, are shared with another pod, or end with their pod.
func Companions(s *state.State, namespace string, claims []string) (companions []string) {
	for _, claim := range claims {
		replica := s.ReplicaOfClaim(namespace, claim)
		for _, name := range replica.Claims {
			pvc := s.Claim(namespace, name)
			if pvc == nil || pvc.Spec.VolumeName == "" || Ephemeral(pvc) || slices.Contains(claims, name) {
				continue
			}
			// What a StatefulSet made for the replica is its own, whoever else mounts it.
			own := replica.Member.Set != nil && replica.Member.Template(name) != nil
			if pod := replica.Pod; pod == nil || ((own || s.OtherUser(pod, pvc) == nil) && kube.MayWrite(pod, pvc)) {
				companions = append(companions, name)
			}
		}
	}
	return slice.SortedSet(companions)
}

// Ephemeral reports whether the PVC ends with its pod.
func Ephemeral(pvc *corev1.PersistentVolumeClaim) bool {
	owner := metav1.GetControllerOfNoCopy(pvc)
	return owner != nil && owner.APIVersion == "v1" && owner.Kind == "Pod"
}
