package fakecluster

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	volumehelper "k8s.io/component-helpers/storage/volume"
)

func finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func ready(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func (c *Cluster) setCondition(pod *corev1.Pod, kind corev1.PodConditionType, holds bool, reason string) {
	status := map[bool]corev1.ConditionStatus{true: corev1.ConditionTrue, false: corev1.ConditionFalse}[holds]
	if slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == kind && c.Status == status
	}) {
		return
	}
	edit(c, pod, func(pod *corev1.Pod) {
		others := slices.DeleteFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
		pod.Status.Conditions = append(others, corev1.PodCondition{
			Type: kind, Status: status, Reason: reason, LastTransitionTime: metav1.Now().Rfc3339Copy(),
		})
	})
}

func claimNames(pod *corev1.Pod) (names []string) {
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			names = append(names, volume.PersistentVolumeClaim.ClaimName)
		}
	}
	return names
}

func (c *Cluster) classFor(pvc *corev1.PersistentVolumeClaim) *storagev1.StorageClass {
	return get[*storagev1.StorageClass](c, "", classOf(pvc))
}

func (c *Cluster) waitsForConsumer(pvc *corev1.PersistentVolumeClaim) bool {
	class := c.classFor(pvc)
	return class != nil && *class.VolumeBindingMode == storagev1.VolumeBindingWaitForFirstConsumer
}

// syncScheduler gives each pod the first node that its volumes, its node affinity and the nodes' taints allow.
// It knows no resources, tolerations or pod affinity.
func (c *Cluster) syncScheduler() {
	for _, pod := range all[*corev1.Pod](c) {
		if pod.Spec.NodeName != "" || terminating(pod) {
			continue
		}
		nodes := all[*corev1.Node](c)
		i := slices.IndexFunc(nodes, func(node *corev1.Node) bool { return c.fits(pod, node) })
		if i < 0 {
			c.setCondition(pod, corev1.PodScheduled, false, corev1.PodReasonUnschedulable)
		} else if c.selectNode(pod, nodes[i].Name) {
			c.setCondition(pod, corev1.PodScheduled, true, "")
			edit(c, pod, func(pod *corev1.Pod) { pod.Spec.NodeName = nodes[i].Name })
		}
	}
}

func (c *Cluster) fits(pod *corev1.Pod, node *corev1.Node) bool {
	matches := must(nodeaffinity.GetRequiredNodeAffinity(pod).Match(node))
	if !matches || node.Spec.Unschedulable || len(node.Spec.Taints) > 0 {
		return false
	}
	for _, name := range claimNames(pod) {
		pvc := get[*corev1.PersistentVolumeClaim](c, pod.Namespace, name)
		if pvc == nil || terminating(pvc) {
			return false
		}
		if pvc.Status.Phase == corev1.ClaimBound {
			pv := get[*corev1.PersistentVolume](c, "", pvc.Spec.VolumeName)
			if pv == nil || volumehelper.CheckNodeAffinity(pv, node.Labels) != nil {
				return false
			}
			continue
		}
		selected := pvc.Annotations[volumehelper.AnnSelectedNode]
		if pvc.Spec.VolumeName != "" || !c.waitsForConsumer(pvc) || (selected != "" && selected != node.Name) ||
			!slices.Contains(c.zonesFor(c.classFor(pvc)), node.Labels[zoneKey]) {
			return false
		}
	}
	return true
}

// selectNode asks for the pod's missing volumes on the node, and reports whether it has all of them.
func (c *Cluster) selectNode(pod *corev1.Pod, node string) bool {
	bound := true
	for _, name := range claimNames(pod) {
		if pvc := get[*corev1.PersistentVolumeClaim](c, pod.Namespace, name); pvc.Status.Phase != corev1.ClaimBound {
			bound = false
			edit(c, pvc, func(pvc *corev1.PersistentVolumeClaim) {
				metav1.SetMetaDataAnnotation(&pvc.ObjectMeta, volumehelper.AnnSelectedNode, node)
			})
		}
	}
	return bound
}

func covers(budget *policyv1.PodDisruptionBudget, pod *corev1.Pod) bool {
	selector := must(metav1.LabelSelectorAsSelector(budget.Spec.Selector))
	return budget.Namespace == pod.Namespace && selector.Matches(labels.Set(pod.Labels))
}

func (c *Cluster) budgetStatus(budget *policyv1.PodDisruptionBudget) policyv1.PodDisruptionBudgetStatus {
	status := policyv1.PodDisruptionBudgetStatus{ObservedGeneration: budget.Generation}
	expected := map[string]int32{}
	for _, pod := range all[*corev1.Pod](c) {
		if !covers(budget, pod) {
			continue
		}
		if ready(pod) && !terminating(pod) {
			status.CurrentHealthy++
		}
		if owner := metav1.GetControllerOf(pod); owner == nil {
			expected[pod.Name] = 1
		} else if set := get[*appsv1.StatefulSet](c, pod.Namespace, owner.Name); set != nil {
			expected[set.Name] = *set.Spec.Replicas
		}
	}
	for _, replicas := range expected {
		status.ExpectedPods += replicas
	}
	scaled := func(value *intstr.IntOrString) int32 {
		return int32(must(intstr.GetScaledValueFromIntOrPercent(value, int(status.ExpectedPods), true)))
	}
	if budget.Spec.MinAvailable != nil {
		status.DesiredHealthy = scaled(budget.Spec.MinAvailable)
	} else {
		status.DesiredHealthy = status.ExpectedPods - scaled(budget.Spec.MaxUnavailable)
	}
	status.DisruptionsAllowed = max(0, status.CurrentHealthy-status.DesiredHealthy)
	return status
}

func (c *Cluster) syncBudgets() {
	for _, budget := range all[*policyv1.PodDisruptionBudget](c) {
		edit(c, budget, func(b *policyv1.PodDisruptionBudget) { b.Status = c.budgetStatus(b) })
	}
}

// checkBudgets refuses an eviction as the API server does under the policy IfHealthyBudget.
func (c *Cluster) checkBudgets(pod *corev1.Pod) error {
	for _, budget := range all[*policyv1.PodDisruptionBudget](c) {
		if !covers(budget, pod) || pod.Status.Phase != corev1.PodRunning || terminating(pod) {
			continue
		}
		status := c.budgetStatus(budget)
		if status.DisruptionsAllowed > 0 || (!ready(pod) && status.CurrentHealthy >= status.DesiredHealthy) {
			continue
		}
		err := apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", 0)
		err.ErrStatus.Details.Causes = []metav1.StatusCause{{
			Type: policyv1.DisruptionBudgetCause,
			Message: fmt.Sprintf("The disruption budget %s needs %d healthy pods and has %d currently",
				budget.Name, status.DesiredHealthy, status.CurrentHealthy),
		}}
		return err
	}
	return nil
}
