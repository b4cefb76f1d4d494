package plan

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/platter-csi/platter/internal/claims"
)

// Member is one ordinal of a StatefulSet, whether or not its pod exists.
type Member struct {
	Set     *appsv1.StatefulSet
	Ordinal int
}

// MemberNamed returns the member of set whose pod has this name.
func MemberNamed(set *appsv1.StatefulSet, pod string) (Member, bool) {
	ordinal, err := strconv.Atoi(strings.TrimPrefix(pod, set.Name+"-"))
	m := Member{Set: set, Ordinal: ordinal}
	return m, err == nil && ordinal >= 0 && m.Pod() == pod
}

// memberOf returns the member that the pod is, if a StatefulSet controls it.
func memberOf(s *claims.State, pod *corev1.Pod) (Member, bool) {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return Member{}, false
	}
	set := s.StatefulSet(pod.Namespace, owner.Name)
	if set == nil || set.UID != owner.UID {
		return Member{}, false
	}
	return MemberNamed(set, pod.Name)
}

// Pod is the name of the member's pod.
func (m Member) Pod() string { return fmt.Sprintf("%s-%d", m.Set.Name, m.Ordinal) }

// Wanted reports whether the set would make the pod again.
func (m Member) Wanted() bool {
	return m.Set.DeletionTimestamp == nil && m.Ordinal >= m.first() && m.Ordinal < m.first()+int(ptr.Deref(m.Set.Spec.Replicas, 1))
}

func (m Member) first() int {
	return int(ptr.Deref(m.Set.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start)
}

// heldUpBy names the pod that must be ready before the set makes this member's pod again, or "".
func (m Member) heldUpBy(s *claims.State) string {
	if m.Set.Spec.PodManagementPolicy == appsv1.ParallelPodManagement {
		return ""
	}
	for lower := (Member{m.Set, m.first()}); lower.Ordinal < m.Ordinal; lower.Ordinal++ {
		if !Serving(s.Pod(m.Set.Namespace, lower.Pod())) {
			return lower.Pod()
		}
	}
	return ""
}

// Serving reports whether the pod exists, is ready and means to stay.
func Serving(pod *corev1.Pod) bool {
	return pod != nil && pod.DeletionTimestamp == nil && claims.PodReady(pod)
}

func (m Member) claimNames() []string {
	var names []string
	for _, template := range m.Set.Spec.VolumeClaimTemplates {
		names = append(names, template.Name+"-"+m.Pod())
	}
	return names
}

// template returns what the set would make a missing claim from, or nil.
func (m Member) template(claim string) *corev1.PersistentVolumeClaim {
	if i := slices.Index(m.claimNames(), claim); i >= 0 {
		return &m.Set.Spec.VolumeClaimTemplates[i]
	}
	return nil
}

// Makers returns the members that would make this claim if it were missing.
// They are found by name, since a set owns neither its claims nor a pod that it has yet to make.
func Makers(s *claims.State, namespace, claim string) []Member {
	var makers []Member
	// The name is TEMPLATE-SET-ORDINAL, and either of the first two may have dashes of its own.
	parts := strings.Split(claim, "-")
	for i := 1; i < len(parts)-1; i++ {
		if set := s.StatefulSet(namespace, strings.Join(parts[i:len(parts)-1], "-")); set != nil {
			if m, ok := MemberNamed(set, strings.Join(parts[i:], "-")); ok && m.template(claim) != nil {
				makers = append(makers, m)
			}
		}
	}
	return makers
}

// Reserve returns a copy of the volume that only a claim of this name can take,
// and that a StatefulSet's claim would take. Kubernetes passes over a reserved
// volume that does not fit, without a word, and provisions an empty one.
func Reserve(s *claims.State, volume *corev1.PersistentVolume, namespace, claim string) (*corev1.PersistentVolume, error) {
	if volume.DeletionTimestamp != nil {
		return nil, fmt.Errorf("volume %s is being deleted, so no claim can be bound to it", volume.Name)
	}
	reserved := volume.DeepCopy()
	reserved.Spec.ClaimRef = &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: namespace, Name: claim}
	makers := Makers(s, namespace, claim)
	if len(makers) > 0 {
		// The resizer puts the claim's own attributes class back once the two are bound.
		reserved.Spec.VolumeAttributesClassName = attributesClass(makers[0].template(claim))
	}
	for _, m := range makers {
		if misfit := misfit(reserved, m.template(claim)); misfit != "" {
			return nil, fmt.Errorf("StatefulSet %s could replace claim %s with an empty one, since its template asks for %s", m.Set.Name, claim, misfit)
		}
	}
	return reserved, nil
}

func misfit(volume *corev1.PersistentVolume, template *corev1.PersistentVolumeClaim) string {
	const mend = "; make the template agree with the claim"
	switch request := template.Spec.Resources.Requests.Storage(); {
	case volume.Spec.Capacity.Storage().Cmp(*request) < 0:
		return fmt.Sprintf("%s and the volume has %s; grow the claim first", request, volume.Spec.Capacity.Storage())
	case volumehelper.CheckVolumeModeMismatches(&template.Spec, &volume.Spec):
		return "another volumeMode" + mend
	case !volumehelper.CheckAccessModes(template, volume):
		return "other accessModes" + mend
	case !ptr.Equal(attributesClass(template), volume.Spec.VolumeAttributesClassName):
		return "another volumeAttributesClassName" + mend
	}
	return ""
}

func attributesClass(claim *corev1.PersistentVolumeClaim) *string {
	if name := claim.Spec.VolumeAttributesClassName; ptr.Deref(name, "") != "" {
		return name
	}
	return nil
}
