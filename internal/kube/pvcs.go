package kube

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// ClaimCondition returns the PVC's condition of that type if it is true, and otherwise the zero condition.
func ClaimCondition(
	pvc *corev1.PersistentVolumeClaim, kind corev1.PersistentVolumeClaimConditionType,
) corev1.PersistentVolumeClaimCondition {
	for _, condition := range pvc.Status.Conditions {
		if condition.Type == kind && condition.Status == corev1.ConditionTrue {
			return condition
		}
	}
	return corev1.PersistentVolumeClaimCondition{}
}

// WritesFiles reports whether the pod has the PVC as a filesystem that it may write to.
func WritesFiles(pod *corev1.Pod, pvc *corev1.PersistentVolumeClaim) bool {
	return ptr.Deref(pvc.Spec.VolumeMode, "") != corev1.PersistentVolumeBlock && MayWrite(pod, pvc)
}

// MayWrite reports whether the pod has the PVC, and not just to read it.
func MayWrite(pod *corev1.Pod, pvc *corev1.PersistentVolumeClaim) bool {
	if slices.Equal(pvc.Spec.AccessModes, []corev1.PersistentVolumeAccessMode{corev1.ReadOnlyMany}) {
		return false
	}
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return ClaimName(pod, &v) == pvc.Name && (v.PersistentVolumeClaim == nil || !v.PersistentVolumeClaim.ReadOnly)
	})
}

// Shared reports whether several nodes can use a PVC, which is then no replica's own.
func Shared(spec corev1.PersistentVolumeClaimSpec) bool {
	return slices.Contains(spec.AccessModes, corev1.ReadOnlyMany) ||
		slices.Contains(spec.AccessModes, corev1.ReadWriteMany)
}
