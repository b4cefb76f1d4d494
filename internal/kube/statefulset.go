package kube

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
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

// Pod is the name of the member's pod.
func (m Member) Pod() string { return fmt.Sprintf("%s-%d", m.Set.Name, m.Ordinal) }

// Wanted reports whether the set would make the pod again.
func (m Member) Wanted() bool {
	end := m.First() + int(ptr.Deref(m.Set.Spec.Replicas, 1))
	return m.Set.DeletionTimestamp == nil && m.Ordinal >= m.First() && m.Ordinal < end
}

// First is the lowest ordinal of the set.
func (m Member) First() int {
	return int(ptr.Deref(m.Set.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start)
}

// ClaimNames lists the PVCs that the StatefulSet's templates give this member.
func (m Member) ClaimNames() []string {
	var names []string
	for _, template := range m.Set.Spec.VolumeClaimTemplates {
		names = append(names, template.Name+"-"+m.Pod())
	}
	return names
}

// Template returns what the set would make a missing PVC from, or nil.
func (m Member) Template(claim string) *corev1.PersistentVolumeClaim {
	if i := slices.Index(m.ClaimNames(), claim); i >= 0 {
		return &m.Set.Spec.VolumeClaimTemplates[i]
	}
	return nil
}
