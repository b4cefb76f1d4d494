package scheduling

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/platter-csi/platter/internal/kube"
)

// knownSchedulers differ only in which of the nodes that fit they prefer.
var knownSchedulers = []string{
	"", corev1.DefaultSchedulerName, "gke.io/default-scheduler", "gke.io/optimize-utilization-scheduler",
}

// ClaimProblem says what keeps the pod from being scheduled on any node, or "". A problem that is not
// lasting may go away by itself.
func (c *Cluster) ClaimProblem(v *VolumeInfo) (problem string, lasting bool) {
	switch {
	case v.PVC == nil && v.PV == nil && v.Ephemeral:
		return "PVC " + v.Name + " has not been created yet", false
	case v.PVC == nil && v.PV == nil:
		return "PVC " + v.Name + " does not exist", true
	case v.PVC != nil && v.PVC.DeletionTimestamp != nil && !v.Ephemeral:
		return "PVC " + v.Name + " is being deleted", true
	case v.PVC != nil && v.PVC.Status.Phase == corev1.ClaimLost:
		return "PVC " + v.Name + " is Lost", true
	case v.PV != nil && c.DiskGone(v.PV):
		return "the disk of " + v.Name + " is gone", true
	case v.PV != nil:
		return "", false
	}
	class := c.ClassOf(v.PVC)
	followsPod := class != nil && kube.WaitsForPod(class) && class.Provisioner != volumehelper.NotSupportedProvisioner
	if !followsPod || (v.PVC.Spec.VolumeName != "" && !v.Ephemeral) {
		return "PVC " + v.Name + " has yet to be bound, and it is not known where its PV will be", false
	}
	return "", false
}

// Doubt says why a feasible node would not prove that the pod runs, or "".
func (c *Cluster) Doubt(pod *PodInfo) string {
	switch {
	case !slices.Contains(knownSchedulers, pod.Spec.SchedulerName):
		return "it is placed by the scheduler " + pod.Spec.SchedulerName + ", whose rules are not known"
	case len(pod.Spec.ResourceClaims) > 0:
		return "it claims devices, which are not simulated"
	case len(pod.Spec.SchedulingGates) > 0:
		return "it waits for the scheduling gate " + pod.Spec.SchedulingGates[0].Name
	}
	for _, v := range pod.Volumes {
		if v.PVC != nil && v.PV != nil && kube.SingleNode(v.PV) {
			if other := c.OtherUser(pod.Pod, v.PVC); other != nil {
				return fmt.Sprintf("it shares PVC %s with pod %s, and only one node can use that at a time", v.Name, other.Name)
			}
		}
	}
	cycle := c.NewCycle(pod)
	for _, node := range c.Candidates(cycle).cannotAttach {
		if cycle.FilterIgnoringVolumes(node) == Feasible {
			return "the scheduler may choose " + node.Name + ", which " + cycle.Explain(node)
		}
	}
	return ""
}

// Preemptible returns a node on which the pod would fit without those of lower priority, or nil.
func (c *Cluster) Preemptible(pod *PodInfo) *NodeInfo {
	if policy := pod.Spec.PreemptionPolicy; policy != nil && *policy == corev1.PreemptNever {
		return nil
	}
	if schedulinghelper.PodPriority(pod.Pod) <= c.lowestPriority {
		return nil
	}
	cycle := c.NewCycle(pod)
	outranks := func(other *PodInfo) bool {
		return schedulinghelper.PodPriority(other.Pod) >= schedulinghelper.PodPriority(pod.Pod)
	}
	for _, node := range c.Candidates(cycle).Nodes {
		if cycle.FilterByPods(node) < AntiAffinityConflict || !slices.ContainsFunc(node.Pods, func(other *PodInfo) bool {
			return !outranks(other)
		}) {
			continue
		}
		victims := slices.DeleteFunc(slices.Clone(node.Pods), outranks)
		for _, victim := range victims {
			victim.Evict()
		}
		fits := c.NewCycle(pod).Filter(node) == Feasible
		for _, victim := range victims {
			victim.Bind(node)
		}
		if fits {
			return node
		}
	}
	return nil
}
