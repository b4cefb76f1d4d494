// Package kube has small helpers on Kubernetes objects: readiness, zones, ordinals and disk handles.
package kube

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/ephemeral"
	"k8s.io/klog/v2"
)

// PodReady reports whether the pod's Ready condition is true.
func PodReady(pod *corev1.Pod) bool {
	return PodCondition(pod, corev1.PodReady).Status == corev1.ConditionTrue
}

// OwnedBy reports whether the pod's controller is of this kind.
func OwnedBy(pod *corev1.Pod, kind string) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.Kind == kind
}

// PartOfNode reports whether the pod comes and goes with its node.
func PartOfNode(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return mirror || OwnedBy(pod, "DaemonSet")
}

// InlineVolumes returns the disks that a pod names itself, as volumes.
func InlineVolumes(pod *corev1.Pod) []*corev1.PersistentVolume {
	var volumes []*corev1.PersistentVolume
	for i := range pod.Spec.Volumes {
		if source := &pod.Spec.Volumes[i]; InTree.CanSupportInline(source) {
			// This fails only for other sources.
			volume, _ := InTree.TranslateInTreeInlineVolumeToCSI(klog.Background(), source, pod.Namespace)
			volumes = append(volumes, volume)
		}
	}
	return volumes
}

// ClaimNames lists a pod's PVCs, those of ephemeral volumes included, each once.
func ClaimNames(pod *corev1.Pod) []string {
	var names []string
	for i := range pod.Spec.Volumes {
		if name := ClaimName(pod, &pod.Spec.Volumes[i]); name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// ClaimName returns the PVC behind a volume of the pod, also a generic ephemeral one, or "".
func ClaimName(pod *corev1.Pod, volume *corev1.Volume) string {
	switch {
	case volume.PersistentVolumeClaim != nil:
		return volume.PersistentVolumeClaim.ClaimName
	case volume.Ephemeral != nil:
		return ephemeral.VolumeClaimName(pod, volume)
	}
	return ""
}

// Finished reports whether the pod will never run again.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// Pending reports whether the pod has yet to start, and is meant to.
func Pending(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodPending && pod.DeletionTimestamp == nil
}

// Unscheduled reports whether the pod waits for a node.
func Unscheduled(pod *corev1.Pod) bool {
	return pod.Spec.NodeName == "" && pod.DeletionTimestamp == nil && !Finished(pod)
}

// Serving reports whether the pod exists, is ready and means to stay.
func Serving(pod *corev1.Pod) bool {
	return pod != nil && pod.DeletionTimestamp == nil && PodReady(pod)
}

// Workload names the pod's controller as KIND/NAME, or is "" if it has none.
func Workload(pod *corev1.Pod) string {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		return owner.Kind + "/" + owner.Name
	}
	return ""
}

// RequiredAntiAffinity returns the pod anti-affinity terms that forbid scheduling.
func RequiredAntiAffinity(pod *corev1.Pod) []corev1.PodAffinityTerm {
	if a := pod.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		return a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return nil
}

// RequiredAffinity returns the pod affinity terms that must hold.
func RequiredAffinity(pod *corev1.Pod) []corev1.PodAffinityTerm {
	if a := pod.Spec.Affinity; a != nil && a.PodAffinity != nil {
		return a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return nil
}

// PodCondition returns the pod's condition of that type, which is zero if it has none.
func PodCondition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return corev1.PodCondition{}
}

// ByOrdinal sorts pods so that those of one StatefulSet come in the order of their ordinals.
func ByOrdinal(a, b *corev1.Pod) int {
	return cmp.Or(cmp.Compare(len(a.Name), len(b.Name)), cmp.Compare(a.Name, b.Name))
}
