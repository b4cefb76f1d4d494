package plan

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state"
)

// inUseFinalizer is Kubernetes' own, and goes when the claim's last pod does.
const inUseFinalizer = "kubernetes.io/pvc-protection"

// syncMarks are the labels and annotations that a GitOps tool puts on what it would make again.
var syncMarks = []struct{ key, what string }{
	{"argocd.argoproj.io/tracking-id", "Argo CD's sync of"},
	{"argocd.argoproj.io/instance", "Argo CD's sync of"},
	{"kustomize.toolkit.fluxcd.io/name", "Flux's Kustomization"},
	{"helm.toolkit.fluxcd.io/name", "Flux's HelmRelease"},
}

// Owners lists what has to be paused before a move stops its pod, since it
// might answer the missing pod or claim with a replacement of its own.
func Owners(s *state.State, namespace string, names []string) []string {
	var owners []string
	for _, name := range names {
		if claim := s.Claim(namespace, name); claim != nil {
			owners = append(owners, operatorsOf("claim", claim)...)
			for _, mark := range syncMarks {
				if value := claim.Annotations[mark.key] + claim.Labels[mark.key]; value != "" {
					owners = append(owners, fmt.Sprintf("pause %s %s, which manages claim %s", mark.what, value, name))
				}
			}
		}
		for _, m := range s.Makers(namespace, name) {
			owners = append(owners, operatorsOf("StatefulSet", m.Set)...)
		}
		for _, pod := range s.PodsUsing(namespace, name) {
			owners = append(owners, podOwners(s, pod)...)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(owners)))
}

func podOwners(s *state.State, pod *corev1.Pod) []string {
	if m, ok := s.MemberOf(pod); ok {
		return operatorsOf("StatefulSet", m.Set)
	}
	if metav1.GetControllerOfNoCopy(pod) == nil && pod.Spec.NodeName != "" {
		return []string{fmt.Sprintf("save the manifest of pod %s, which nothing will make again", pod.Name)}
	}
	return operatorsOf("pod", pod)
}

func operatorsOf(kind string, object metav1.Object) (operators []string) {
	for _, owner := range object.GetOwnerReferences() {
		if owner.APIVersion != "apps/v1" || (owner.Kind != "StatefulSet" && owner.Kind != "ReplicaSet") {
			operators = append(operators, fmt.Sprintf("pause what runs %s %s, which owns %s %s", owner.Kind, owner.Name, kind, object.GetName()))
		}
	}
	return operators
}

// MayStop returns the Obstacle that keeps a move from stopping its pod now, or nil. It reads only the move's namespace.
func MayStop(s *state.State, move *v1alpha1.VolumeMove) error {
	if owners := Owners(s, move.Namespace, ClaimsOf(move)); len(owners) > 0 && !move.Spec.OwnersPaused {
		return Wait(v1alpha1.PauseOwners, "%s; then run kubectl platter move continue %s -n %s", strings.Join(owners, "; "), move.Name, move.Namespace)
	}
	for _, name := range ClaimsOf(move) {
		// Whoever set a finalizer would take the claim's deletion for real, or hold it up with the pod down.
		if claim := s.Claim(move.Namespace, name); claim != nil {
			if i := slices.IndexFunc(claim.Finalizers, func(f string) bool { return f != inUseFinalizer && f != v1alpha1.MoveFinalizer }); i >= 0 {
				return Wait(v1alpha1.Blocked, "claim %s has the finalizer %s; the move goes on when its owner, or you, remove that", name, claim.Finalizers[i])
			}
		}
		for _, pod := range s.PodsUsing(move.Namespace, name) {
			if err := maySpare(s, move, pod); err != nil {
				return err
			}
		}
	}
	return nil
}

// maySpare lets a pod go that is not ready: it serves nobody, and may itself be what the others wait for.
func maySpare(s *state.State, move *v1alpha1.VolumeMove, pod *corev1.Pod) error {
	replica := replicaOf(pod)
	if !replica.Ready || replica.Workload == "" {
		return nil
	}
	for _, other := range s.Moves {
		if other.UID != move.UID && other.Namespace == move.Namespace && other.Status.Replica.Workload == replica.Workload && stillDown(s, &other) {
			return Wait(v1alpha1.Waiting, "pod %s is not back from move %s, and replicas go one at a time", other.Status.Replica.Pod, other.Name)
		}
	}
	if m, ok := s.MemberOf(pod); ok && s.HeldUpBy(m) != "" {
		return Wait(v1alpha1.Waiting, "StatefulSet %s would not start pod %s again until %s is ready", m.Set.Name, pod.Name, s.HeldUpBy(m))
	}
	return nil
}

// stillDown also covers a pod that was stranded, whose move does not wait for it to be ready.
func stillDown(s *state.State, move *v1alpha1.VolumeMove) bool {
	return move.Status.Phase.Disruptive() || (move.Status.Phase == v1alpha1.Moved && slices.ContainsFunc(ClaimsOf(move), func(name string) bool {
		return slices.ContainsFunc(s.PodsUsing(move.Namespace, name), func(pod *corev1.Pod) bool { return !kube.Serving(pod) })
	}))
}
