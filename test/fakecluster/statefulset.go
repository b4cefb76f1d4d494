package fakecluster

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
)

// syncStatefulSets follows the StatefulSet controller, without rolling updates.
func (c *Cluster) syncStatefulSets() {
	for _, set := range all[*appsv1.StatefulSet](c) {
		if terminating(set) {
			continue
		}
		pods := c.podsOf(set)
		c.setClaimOwners(set, pods)
		if c.scaleUp(set, pods) {
			c.scaleDown(set, pods)
		}
		status := appsv1.StatefulSetStatus{ObservedGeneration: set.Generation, Replicas: int32(len(pods))}
		for _, pod := range pods {
			if ready(pod) {
				status.ReadyReplicas++
				status.AvailableReplicas++
			}
		}
		edit(c, set, func(set *appsv1.StatefulSet) { set.Status = status })
	}
}

// podsOf returns the set's pods by ordinal, and adopts those without an owner.
func (c *Cluster) podsOf(set *appsv1.StatefulSet) map[int]*corev1.Pod {
	pods := map[int]*corev1.Pod{}
	for _, pod := range all[*corev1.Pod](c) {
		suffix, named := strings.CutPrefix(pod.Name, set.Name+"-")
		if ordinal, err := strconv.Atoi(suffix); named && err == nil && pod.Namespace == set.Namespace {
			pods[ordinal] = pod
			if len(pod.OwnerReferences) == 0 {
				edit(c, pod, func(pod *corev1.Pod) { pod.OwnerReferences = ownedBy(set) })
			}
		}
	}
	return pods
}

func ownedBy(set *appsv1.StatefulSet) []metav1.OwnerReference {
	return []metav1.OwnerReference{*metav1.NewControllerRef(set, kindFor[*appsv1.StatefulSet]())}
}

func ordered(set *appsv1.StatefulSet) bool {
	return set.Spec.PodManagementPolicy != appsv1.ParallelPodManagement
}

// scaleUp reports whether it got past the last replica. Under OrderedReady it stops at one that is not ready.
func (c *Cluster) scaleUp(set *appsv1.StatefulSet, pods map[int]*corev1.Pod) bool {
	for ordinal := range int(*set.Spec.Replicas) {
		switch pod := pods[ordinal]; {
		case pod == nil:
			if c.createClaims(set, ordinal) {
				_ = c.create(podFor(set, ordinal), false) // the next change tries again
			}
		case finished(pod):
			c.remove(pod, false)
		case pod.Status.Phase == corev1.PodPending:
			c.createClaims(set, ordinal)
		case ready(pod) && !terminating(pod):
			continue
		}
		if ordered(set) {
			return false
		}
	}
	return true
}

func (c *Cluster) scaleDown(set *appsv1.StatefulSet, pods map[int]*corev1.Pod) {
	for _, ordinal := range slices.Backward(slices.Sorted(maps.Keys(pods))) {
		if ordinal >= int(*set.Spec.Replicas) {
			c.remove(pods[ordinal], false)
			if ordered(set) {
				return
			}
		}
	}
}

// createClaims makes the replica's missing PVCs, and reports whether all can be used.
func (c *Cluster) createClaims(set *appsv1.StatefulSet, ordinal int) bool {
	usable := true
	for _, template := range set.Spec.VolumeClaimTemplates {
		name := fmt.Sprintf("%s-%s-%d", template.Name, set.Name, ordinal)
		if pvc := get[*corev1.PersistentVolumeClaim](c, set.Namespace, name); pvc != nil {
			ownedByPod := func(ref metav1.OwnerReference) bool { return ref.Kind == "Pod" }
			usable = usable && !terminating(pvc) && !slices.ContainsFunc(pvc.OwnerReferences, ownedByPod)
			continue
		}
		pvc := template.DeepCopy()
		pvc.Namespace, pvc.Name = set.Namespace, name
		pvc.Labels = labels.Merge(pvc.Labels, set.Spec.Selector.MatchLabels)
		if c.create(pvc, false) != nil {
			usable = false
		}
	}
	return usable
}

// setClaimOwners carries out the retention policy: the garbage collector deletes a PVC when its owner goes.
func (c *Cluster) setClaimOwners(set *appsv1.StatefulSet, pods map[int]*corev1.Pod) {
	const deleteClaims = appsv1.DeletePersistentVolumeClaimRetentionPolicyType
	policy := ptr.Deref(set.Spec.PersistentVolumeClaimRetentionPolicy,
		appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{})
	for ordinal, pod := range pods {
		var owners []metav1.OwnerReference
		if ordinal >= int(*set.Spec.Replicas) && policy.WhenScaled == deleteClaims {
			owners = append(owners, *metav1.NewControllerRef(pod, kindFor[*corev1.Pod]()))
		} else if policy.WhenDeleted == deleteClaims {
			owners = ownedBy(set)
		}
		ours := func(ref metav1.OwnerReference) bool { return ref.UID == set.UID || ref.UID == pod.UID }
		for _, template := range set.Spec.VolumeClaimTemplates {
			pvc := get[*corev1.PersistentVolumeClaim](c, set.Namespace, template.Name+"-"+pod.Name)
			if pvc != nil && len(pvc.OwnerReferences)+len(owners) > 0 {
				edit(c, pvc, func(pvc *corev1.PersistentVolumeClaim) {
					pvc.OwnerReferences = append(slices.DeleteFunc(pvc.OwnerReferences, ours), owners...)
				})
			}
		}
	}
}

func podFor(set *appsv1.StatefulSet, ordinal int) *corev1.Pod {
	template := set.Spec.Template.DeepCopy()
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Namespace, pod.Name, pod.OwnerReferences = set.Namespace, fmt.Sprint(set.Name, "-", ordinal), ownedBy(set)
	pod.Labels = labels.Merge(pod.Labels, labels.Set{
		appsv1.StatefulSetPodNameLabel: pod.Name, appsv1.PodIndexLabel: strconv.Itoa(ordinal),
	})
	for _, claim := range set.Spec.VolumeClaimTemplates {
		pod.Spec.Volumes = append(pod.Spec.Volumes, volumeFor(claim.Name, claim.Name+"-"+pod.Name))
	}
	return pod
}
