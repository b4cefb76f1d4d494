package doctor

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/scheduling"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
)

// heldDisk finds a volume that only one node can have, attached where no pod can run.
func (d *doctor) heldDisk(claim *corev1.PersistentVolumeClaim) *Finding {
	volume := d.BoundVolume(claim)
	if volume == nil || !kube.SingleNode(volume) {
		return nil
	}
	var f *Finding
	for _, a := range d.AttachmentsOf(volume.Name) {
		if node := d.Node(a.Spec.NodeName); a.Status.Attached && (node == nil || !kube.NodeReady(node)) {
			f = heldByDeadNode(a.Spec.NodeName, node, a.Name)
		}
	}
	if f = cmp.Or(f, d.heldInCloud(claim, volume)); f != nil {
		f.Severity, f.Object, f.Data = Problem, kube.RefTo(kube.KindClaim, claim), d.dataOf(volume)
	}
	return f
}

// heldByDeadNode takes a nil node for one that was deleted.
func heldByDeadNode(name string, node *corev1.Node, attachment string) *Finding {
	f := &Finding{Code: HeldByDeadNode, Next: step("Kubernetes is detaching it. See how far that is.", "kubectl describe volumeattachment %s", attachment)}
	if node == nil {
		f.Cause = "The disk is still attached to " + name + ", a node that was deleted."
		return f
	}
	f.Cause = "The disk is attached to " + name + ", which is not ready, and no other node can have it meanwhile."
	if !slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService }) {
		f.Next = step("Make sure that the machine is off: one that is only cut off may still be writing. Then free its pods and disks.",
			"kubectl taint node %s %s=nodeshutdown:NoExecute", name, corev1.TaintNodeOutOfService)
	}
	return f
}

// heldInCloud finds attachments of which Kubernetes knows nothing, when a pod is waiting for the disk.
func (d *doctor) heldInCloud(claim *corev1.PersistentVolumeClaim, volume *corev1.PersistentVolume) *Finding {
	waiting := slices.ContainsFunc(d.PodsUsing(claim.Namespace, claim.Name), kube.Pending)
	id, ok := kube.DiskID(volume)
	disk, presence := d.Disk(id)
	if !waiting || !ok || presence != state.Present {
		return nil
	}
	for _, user := range disk.Users {
		f := &Finding{Next: step("Make sure that the machine has stopped using the disk. Then detach it.",
			"gcloud compute instances detach-disk %s --project %s --zone %s --disk %s --disk-scope %s", user.Name, user.Project, user.Zone, id.Name, diskScope(disk.ID))}
		switch node := cmp.Or(d.instances[user], d.Node(user.Name)); {
		case node == nil:
			f.Code, f.Cause = HeldByStranger, "The disk is attached to the machine "+user.Name+", which is not a node of this cluster."
			return f
		case !kube.NodeReady(node):
			f.Code, f.Cause = HeldByDeadNode, "The disk is attached to "+node.Name+", which is not ready, and Kubernetes has no record of that."
			return f
		}
	}
	return nil
}

func diskScope(id cloud.DiskID) string {
	if id.Regional() {
		return "regional"
	}
	return "zonal"
}

// heldByOtherPod finds a pod that waits for a claim which another pod has to itself.
func (d *doctor) heldByOtherPod(pod *corev1.Pod) *Finding {
	if !kube.Pending(pod) {
		return nil
	}
	for _, v := range d.Info(pod).Volumes {
		if v.PVC == nil || v.PV == nil || !kube.SingleNode(v.PV) || d.hasOwnFinding(v) {
			continue
		}
		for _, other := range d.PodsUsing(pod.Namespace, v.Name) {
			if one := d.excludes(other, pod, v); one != "" {
				return &Finding{
					Code: HeldByOtherPod, Severity: Problem, Object: kube.RefTo(kube.KindPod, pod), Data: d.dataOf(v.PV),
					Cause: fmt.Sprintf("Only one %s can use the claim %s, and pod %s has it on %s.", one, v.Name, other.Name, other.Spec.NodeName),
					Next: step("Stop that pod, or give this one a claim of its own. A Deployment with such a claim needs one replica and the Recreate strategy.",
						"kubectl describe %s", kube.RefTo(kube.KindPod, other)),
				}
			}
		}
	}
	return nil
}

// excludes returns "pod" or "node" if holder keeps the claim from pod by having the only one that may use it, and otherwise "".
func (d *doctor) excludes(holder, pod *corev1.Pod, v *scheduling.VolumeInfo) string {
	switch node := d.Node(holder.Spec.NodeName); {
	case node == nil || !kube.NodeReady(node): // heldDisk speaks of those
	case holder.DeletionTimestamp != nil && d.recent(*holder.DeletionTimestamp):
	case kube.Unscheduled(pod) && slices.Contains(v.PVC.Spec.AccessModes, corev1.ReadWriteOncePod):
		return "pod"
	case !kube.Unscheduled(pod) && pod.Spec.NodeName != node.Name && d.attachedTo(v, node.Name):
		return "node"
	}
	return ""
}
