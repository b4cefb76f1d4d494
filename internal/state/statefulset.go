package state

import (
	"slices"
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

// Makers returns the members that would make this PVC if it were missing.
// They are found by name, since a set owns neither its PVCs nor a pod that it has yet to make.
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

// MemberNamed returns the member whose pod would have this name, if its StatefulSet exists.
func (s *State) MemberNamed(namespace, pod string) (kube.Member, bool) {
	set := s.StatefulSet(namespace, pod[:max(strings.LastIndex(pod, "-"), 0)])
	if set == nil {
		return kube.Member{}, false
	}
	return kube.MemberNamed(set, pod)
}

// Members lists the set's ordinals that have a pod or a PVC, lowest first. That includes those of a scale-down.
func (s *State) Members(set *appsv1.StatefulSet) []kube.Member {
	var members []kube.Member
	for _, ordinal := range s.ordinals()[s.StatefulSet(set.Namespace, set.Name)] {
		members = append(members, kube.Member{Set: set, Ordinal: ordinal})
	}
	return members
}

func (s *State) indexOrdinals() map[*appsv1.StatefulSet][]int {
	ordinals := map[*appsv1.StatefulSet][]int{}
	for i := range s.Pods {
		if m, ok := s.MemberOf(&s.Pods[i]); ok {
			ordinals[m.Set] = append(ordinals[m.Set], m.Ordinal)
		}
	}
	for i := range s.Claims {
		for _, m := range s.Makers(s.Claims[i].Namespace, s.Claims[i].Name) {
			ordinals[m.Set] = append(ordinals[m.Set], m.Ordinal)
		}
	}
	for set, list := range ordinals {
		slices.Sort(list)
		ordinals[set] = slices.Compact(list)
	}
	return ordinals
}

// hasParts reports whether the member has a pod or a PVC.
func (s *State) hasParts(m kube.Member) bool {
	_, found := slices.BinarySearch(s.ordinals()[m.Set], m.Ordinal)
	return found
}
