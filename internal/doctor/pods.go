package doctor

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/scheduling"
)

// onNode reports whether the pod has been given a node, and has yet to start there.
func (d *doctor) onNode(pod *corev1.Pod) bool {
	return kube.Pending(pod) && d.Info(pod).Node != nil && len(d.Info(pod).Volumes) > 0 &&
		!slices.ContainsFunc(d.Info(pod).Volumes, d.hasOwnFinding)
}

// hasOwnFinding reports whether something is wrong with the PVC itself.
func (d *doctor) hasOwnFinding(v *scheduling.VolumeInfo) bool {
	problem, _ := d.ClaimProblem(v)
	return problem != ""
}

// startingPod finds the first thing that keeps a pod from its volumes, on the node that it was given.
func (d *doctor) startingPod(pod *corev1.Pod) *Finding {
	if !d.onNode(pod) {
		return nil
	}
	info := d.Info(pod)
	if f := d.wrongNode(info); f != nil || !kube.NodeReady(info.Node.Node) {
		return f
	}
	if f := d.driverNotOnNode(info); f != nil || slices.ContainsFunc(info.Volumes, d.failsBeforeMount) {
		return f
	}
	return first(
		func() *Finding { return d.heldByOtherPod(info) },
		func() *Finding { return d.notMounted(info) },
	)
}

// failsBeforeMount reports whether the PVC, its driver or an attachment has a finding of its own.
func (d *doctor) failsBeforeMount(v *scheduling.VolumeInfo) bool {
	if v.PVC == nil || v.PV == nil {
		return false
	}
	stuck := func(a *storagev1.VolumeAttachment) bool { return d.attachmentProgress(a) != nil }
	return d.cannotAttach(v.PVC) || slices.ContainsFunc(d.AttachmentsOf(v.PV.Name), stuck)
}

// heldByOtherPod finds a pod that waits for a PVC which another pod has to itself.
func (d *doctor) heldByOtherPod(pod *scheduling.PodInfo) *Finding {
	for _, v := range pod.Volumes {
		if v.PVC == nil || v.PV == nil || !kube.SingleNode(v.PV) {
			continue
		}
		for _, other := range d.PodsUsing(pod.Namespace, v.Name) {
			if one := d.excludes(other, pod.Pod, v); one != "" {
				return problem(HeldByOtherPod, podRef(pod.Pod), "Only one %s can use the PVC %s, and pod %s has it on %s.",
					one, v.Name, other.Name, other.Spec.NodeName).withData(d.dataOf(v.PV)).
					advise("Stop that pod, or give this one a PVC of its own. A Deployment with such a PVC needs "+
						"one replica and the Recreate strategy.", Describe, podRef(other))
			}
		}
	}
	return nil
}

// excludes returns "pod" or "node" if holder is, or is on, the only one that may use the volume, and otherwise "".
func (d *doctor) excludes(holder, pod *corev1.Pod, v *scheduling.VolumeInfo) string {
	switch node := d.Node(holder.Spec.NodeName); {
	case node == nil || !kube.NodeReady(node): // heldDisk reports those
	case holder.DeletionTimestamp != nil && d.recent(*holder.DeletionTimestamp):
	case kube.Unscheduled(pod) && slices.Contains(v.PVC.Spec.AccessModes, corev1.ReadWriteOncePod):
		return "pod"
	case !kube.Unscheduled(pod) && pod.Spec.NodeName != node.Name && d.attachedTo(v.PV, node.Name) != nil:
		return "node"
	}
	return ""
}

// notMounted covers every other reason for which the kubelet has not set the pod up. It gives those only in events.
func (d *doctor) notMounted(pod *scheduling.PodInfo) *Finding {
	sandbox, since := podCondition(pod.Pod, corev1.PodReadyToStartContainers), pod.CreationTimestamp
	if sandbox != nil && sandbox.Status == corev1.ConditionTrue {
		return nil // the kubelet mounts every volume before it makes the sandbox
	} else if sandbox != nil {
		since = sandbox.LastTransitionTime
	} else if scheduled := podCondition(pod.Pod, corev1.PodScheduled); scheduled != nil {
		since = scheduled.LastTransitionTime
	}
	ref, mountFailure := podRef(pod.Pod), d.lastWarning(pod, "FailedMount", "FailedMapVolume")
	for _, v := range pod.Volumes {
		if v.PV != nil && strings.Contains(mountFailure, `"`+v.PV.Name+`"`) {
			return problem(NotMounted, ref, "The kubelet on %s could not mount %s: %s", pod.Node.Name, v.Name, mountFailure).
				withData(d.dataOf(v.PV)).advise("Fix what the error names. The kubelet keeps trying.", Describe, ref)
		}
	}
	if d.recent(since) {
		return nil
	}
	detached := slices.IndexFunc(pod.Volumes, func(v *scheduling.VolumeInfo) bool {
		return v.IsDisk && v.PVC != nil && d.attachedTo(v.PV, pod.Node.Name) == nil
	})
	other := d.lastWarning(pod, "FailedCreatePodSandBox", "NetworkNotReady")
	if strings.Contains(mountFailure, "MountVolume.SetUp failed") {
		other = mountFailure // of a Secret or ConfigMap, since it names none of the PVs
	}
	switch {
	case detached >= 0:
		v := pod.Volumes[detached]
		why := cmp.Or(d.lastWarning(pod, "FailedAttachVolume"), "No error was recorded.")
		return problem(AttachStuck, ref, "The disk of %s has not been attached to %s in two minutes. %s",
			v.Name, pod.Node.Name, why).withData(d.dataOf(v.PV)).
			advise("The pod's events may say more. Another node may still have the volume mounted.", Describe, ref)
	case other != "":
		return note(NotStorage, ref, "The pod's PVCs are not what keeps it from starting: %s", other).
			advise("Fix what the error names.", Describe, ref)
	}
	return problem(NotMounted, ref, "The kubelet on %s has not set the pod up in two minutes, and has reported no error. "+
		"A filesystem check, or applying fsGroup to many files, can take that long.", pod.Node.Name).
		withData(d.dataOf(pod.Volumes[0].PV)).advise("The pod's events may say more.", Describe, ref)
}

// stoppingPod finds a pod that outlasts its grace period with a disk attached.
func (d *doctor) stoppingPod(pod *corev1.Pod) *Finding {
	node := d.Node(pod.Spec.NodeName)
	// The kubelet sets the grace period to zero once the volumes are unmounted. Then only finalizers keep the pod.
	if pod.DeletionTimestamp == nil || d.recent(*pod.DeletionTimestamp) || node == nil || !kube.NodeReady(node) ||
		(pod.DeletionGracePeriodSeconds != nil && *pod.DeletionGracePeriodSeconds == 0) {
		return nil
	}
	for _, name := range kube.ClaimNames(pod) {
		if _, ok := d.DiskOfClaim(pod.Namespace, name); !ok {
			continue
		}
		if claim := d.Claim(pod.Namespace, name); !d.runsNowhere(d.driverOf(claim)) {
			return problem(NotUnmounted, podRef(pod), "The pod should have stopped over two minutes ago, and still holds "+
				"%s on %s. An unmount may be failing, or a process may hang on the disk.", name, node.Name).
				withData(d.dataOf(d.BoundVolume(claim))).
				advise("Read the log of the driver's pod on that node. Do not force the deletion: "+
					"the filesystem may still be written to.", ListPodsOnNode, node.Name)
		}
	}
	return nil
}

func podCondition(pod *corev1.Pod, kind corev1.PodConditionType) *corev1.PodCondition {
	for i := range pod.Status.Conditions {
		if pod.Status.Conditions[i].Type == kind {
			return &pod.Status.Conditions[i]
		}
	}
	return nil
}
