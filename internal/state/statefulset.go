package state

import (
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/internal/kube"
)

// MemberOf returns the member that the pod is, if a StatefulSet controls it.
func (s *State) MemberOf(pod *corev1.Pod) (kube.Member, bool) {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return kube.Member{}, false
	}
	set := s.StatefulSet(pod.Namespace, owner.Name)
	if set == nil || set.UID != owner.UID {
		return kube.Member{}, false
	}
	return kube.MemberNamed(set, pod.Name)
}

// HeldUpBy names the pod that must be ready before the set makes this member's pod again, or "".
func (s *State) HeldUpBy(m kube.Member) string {
	if m.Set.Spec.PodManagementPolicy == appsv1.ParallelPodManagement {
		return ""
	}
	for lower := (kube.Member{Set: m.Set, Ordinal: m.First()}); lower.Ordinal < m.Ordinal; lower.Ordinal++ {
		if !kube.Serving(s.Pod(m.Set.Namespace, lower.Pod())) {
			return lower.Pod()
		}
	}
	return ""
}

// Makers returns the members that would make this claim if it were missing.
// They are found by name, since a set owns neither its claims nor a pod that it has yet to make.
func (s *State) Makers(namespace, claim string) []kube.Member {
	var makers []kube.Member
	// The name is TEMPLATE-SET-ORDINAL, and either of the first two may have dashes of its own.
	parts := strings.Split(claim, "-")
	for i := 1; i < len(parts)-1; i++ {
		if set := s.StatefulSet(namespace, strings.Join(parts[i:len(parts)-1], "-")); set != nil {
			if m, ok := kube.MemberNamed(set, strings.Join(parts[i:], "-")); ok && m.Template(claim) != nil {
				makers = append(makers, m)
			}
		}
	}
	return makers
}
