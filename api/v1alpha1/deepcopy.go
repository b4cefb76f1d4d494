package v1alpha1

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
)

// DeepCopy returns a move that shares no memory with m.
func (m *VolumeMove) DeepCopy() *VolumeMove {
	out := *m
	m.DeepCopyInto(&out.ObjectMeta)
	out.Spec.Claims = slices.Clone(m.Spec.Claims)
	out.Status.Volumes = slices.Clone(m.Status.Volumes)
	for i := range out.Status.Volumes {
		v := &out.Status.Volumes[i]
		v.Source.Zones = slices.Clone(v.Source.Zones)
		v.Target.Zones = slices.Clone(v.Target.Zones)
		v.Snapshots = slices.Clone(v.Snapshots)
		v.Claim.Labels = maps.Clone(v.Claim.Labels)
		v.Claim.Annotations = maps.Clone(v.Claim.Annotations)
		v.Claim.AccessModes = slices.Clone(v.Claim.AccessModes)
		v.Claim.OwnerReferences = slices.Clone(v.Claim.OwnerReferences)
		for j := range v.Claim.OwnerReferences {
			v.Claim.OwnerReferences[j] = *v.Claim.OwnerReferences[j].DeepCopy()
		}
	}
	return &out
}

// DeepCopyObject implements runtime.Object.
func (m *VolumeMove) DeepCopyObject() runtime.Object { return m.DeepCopy() }

// DeepCopyObject implements runtime.Object.
func (l *VolumeMoveList) DeepCopyObject() runtime.Object {
	out := *l
	l.DeepCopyInto(&out.ListMeta)
	out.Items = slices.Clone(l.Items)
	for i := range out.Items {
		out.Items[i] = *out.Items[i].DeepCopy()
	}
	return &out
}
