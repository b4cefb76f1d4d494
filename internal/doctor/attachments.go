package doctor

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
)

// heldDisk finds a volume that only one node can have, attached where no pod can run.
func (d *doctor) heldDisk(claim *pvc) *Finding {
	volume := d.BoundVolume(claim)
	if volume == nil || !kube.SingleNode(volume) {
		return nil
	}
	f := first(
		func() *Finding { return d.heldByDeadNode(claim, volume) },
		func() *Finding { return d.heldWithoutAttachment(claim, volume) },
	)
	if f != nil {
		d.adviseOnDeadZone(f.withData(d.dataOf(volume)), volume)
	}
	return f
}

func (d *doctor) heldByDeadNode(claim *pvc, volume *pv) *Finding {
	for _, attachment := range d.AttachmentsOf(volume.Name) {
		name := attachment.Spec.NodeName
		node := d.Node(name)
		if !attachment.Status.Attached || (node != nil && kube.NodeReady(node)) || d.failedOverTo(attachment) != "" {
			continue
		}
		f := problem(HeldByDeadNode, pvcRef(claim), "The disk is still attached to %s, a node that was deleted.", name).
			advise("Kubernetes is detaching it. See how far that is.", Describe, kube.RefTo(kindAttachment, attachment))
		if node == nil {
			return f
		}
		f.Cause = "The disk is attached to " + name + ", which is not ready, and no other node can have it meanwhile."
		if slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService }) {
			return f
		}
		return f.advise("Make sure that the machine is off: one that is only cut off may still be writing. "+
			"Then free its pods and disks.", TaintOutOfService, name)
	}
	return nil
}

// failedOverTo returns the ready node that has taken the disk by force from this attachment's dead one, or "".
func (d *doctor) failedOverTo(old *storagev1.VolumeAttachment) string {
	ready := func(name string) bool { return d.Node(name) != nil && kube.NodeReady(d.Node(name)) }
	volume := d.Volume(ptr.Deref(old.Spec.Source.PersistentVolumeName, ""))
	if old.DeletionTimestamp == nil || ready(old.Spec.NodeName) || volume == nil || !kube.SingleNode(volume) {
		return ""
	}
	for _, attachment := range d.AttachmentsOf(volume.Name) {
		if attachment.Status.Attached && ready(attachment.Spec.NodeName) {
			return attachment.Spec.NodeName
		}
	}
	return ""
}

// heldWithoutAttachment finds a disk that a pod waits for, and that a machine has without Kubernetes knowing.
func (d *doctor) heldWithoutAttachment(claim *pvc, volume *pv) *Finding {
	if !slices.ContainsFunc(d.PodsUsing(claim.Namespace, claim.Name), kube.Pending) {
		return nil
	}
	disk := d.diskOf(volume)
	if disk == nil {
		return nil
	}
	for _, user := range disk.Users {
		var f *Finding
		switch node := cmp.Or(d.nodesByInstance[user], d.Node(user.Name)); {
		case node == nil:
			f = problem(HeldByStranger, pvcRef(claim),
				"The disk is attached to the machine %s, which is not a node of this cluster.", user.Name)
		case !kube.NodeReady(node):
			f = problem(HeldByDeadNode, pvcRef(claim),
				"The disk is attached to %s, which is not ready, and no VolumeAttachment records that.", node.Name)
		default:
			continue
		}
		scope := "zonal"
		if disk.ID.Regional() {
			scope = "regional"
		}
		return f.advise("Make sure that the machine has stopped using the disk. Then detach it.",
			DetachDisk, user.Name, user.Project, user.Zone, disk.ID.Name, scope)
	}
	return nil
}

// detachedDisk finds a disk that was taken from under a running pod.
func (d *doctor) detachedDisk(claim *pvc) *Finding {
	volume := d.BoundVolume(claim)
	disk := d.diskOf(volume)
	if disk == nil || len(disk.Users) > 0 {
		return nil
	}
	for _, pod := range d.PodsUsing(claim.Namespace, claim.Name) {
		attachment := d.attachedTo(volume, pod.Spec.NodeName)
		// A detach after the objects were read can belong to a pod that has stopped since.
		if attachment != nil && pod.DeletionTimestamp == nil &&
			disk.LastDetached.After(attachment.CreationTimestamp.Time) && disk.LastDetached.Before(d.Now) {
			return problem(DiskDetached, pvcRef(claim), "Pod %s counts on the disk, but it has been detached from %s "+
				"outside Kubernetes. Reads and writes fail.", pod.Name, pod.Spec.NodeName).withData(d.dataOf(volume)).
				advise("Delete the pod, so that its replacement mounts the disk again.", Delete, podRef(pod))
		}
	}
	return nil
}

// stuckAttachment finds an attach or detach that fails or takes too long, unless its PVC has a finding that says why.
func (d *doctor) stuckAttachment(attachment *storagev1.VolumeAttachment) *Finding {
	volume := d.Volume(ptr.Deref(attachment.Spec.Source.PersistentVolumeName, ""))
	f := d.attachmentProgress(attachment)
	if f == nil || volume == nil {
		return f
	}
	if claim := boundPVC(d.State, volume); claim != nil && attachment.DeletionTimestamp == nil && d.cannotAttach(claim) {
		return nil
	}
	return f.withData(d.dataOf(volume))
}

// cannotAttach reports whether another finding explains why an attach of the PVC fails.
func (d *doctor) cannotAttach(claim *pvc) bool {
	return d.brokenDisk(claim) != nil || d.heldDisk(claim) != nil || d.runsNowhere(d.driverOf(claim)) ||
		slices.ContainsFunc(d.PodsUsing(claim.Namespace, claim.Name), func(pod *corev1.Pod) bool {
			return d.onNode(pod) && (d.wrongNode(d.Info(pod)) != nil || d.driverNotOnNode(d.Info(pod)) != nil)
		})
}

func (d *doctor) attachmentProgress(attachment *storagev1.VolumeAttachment) *Finding {
	work, since, failure := "attached to", attachment.CreationTimestamp, attachment.Status.AttachError
	if attachment.DeletionTimestamp != nil {
		work, since, failure = "detached from", *attachment.DeletionTimestamp, attachment.Status.DetachError
	} else if attachment.Status.Attached {
		return nil
	}
	if failure == nil && d.recent(since) {
		return nil
	}
	ref := kube.RefTo(kindAttachment, attachment)
	object, name := ref, ptr.Deref(attachment.Spec.Source.PersistentVolumeName, "of an inline volume")
	if volume := d.Volume(name); volume != nil && boundPVC(d.State, volume) != nil {
		object = claimRef(volume)
	}
	if node := d.failedOverTo(attachment); node != "" {
		return note(AttachStuck, object, "The disk has failed over from %s to %s.", attachment.Spec.NodeName, node).
			advise("Nothing needs doing. The old attachment goes when its zone answers.", Describe, ref)
	}
	f := problem(AttachStuck, object, "PV %s has yet to be %s %s", name, work, attachment.Spec.NodeName)
	if failure != nil {
		f.Cause += ". The last try failed: " + sentence(failure.Message)
		return f.advise("Fix what the error names. Kubernetes keeps trying.", Describe, ref)
	}
	f.Cause += ", and no try has been recorded."
	return f.advise("See whether the driver's controller runs, with its attacher.", ListControllers)
}

// attachedTo returns the VolumeAttachment that has the PV attached to the node, or nil.
func (d *doctor) attachedTo(volume *pv, node string) *storagev1.VolumeAttachment {
	for _, attachment := range d.AttachmentsOf(volume.Name) {
		if attachment.Status.Attached && attachment.Spec.NodeName == node {
			return attachment
		}
	}
	return nil
}

// diskOf returns the PV's disk if the cloud has shown it, or nil. volume may be nil.
func (d *doctor) diskOf(volume *pv) *cloud.Disk {
	if volume != nil {
		if id, ok := kube.DiskID(volume); ok {
			if disk, presence := d.Disk(id); presence == state.Present {
				return disk
			}
		}
	}
	return nil
}
