package fakecluster

import (
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

const attacherFinalizer = "external-attacher/pd-csi-storage-gke-io"

func attachmentName(pv, node string) string { return "csi-" + pv + "-" + node }

// boundPV returns nil unless the PVC can be mounted.
func (c *Cluster) boundPV(namespace, claim string) *corev1.PersistentVolume {
	pvc := get[*corev1.PersistentVolumeClaim](c, namespace, claim)
	if pvc == nil || pvc.Status.Phase != corev1.ClaimBound {
		return nil
	}
	pv := get[*corev1.PersistentVolume](c, "", pvc.Spec.VolumeName)
	if pv == nil || pv.Spec.CSI == nil || pv.Spec.ClaimRef == nil || pv.Spec.ClaimRef.UID != pvc.UID {
		return nil
	}
	return pv
}

// syncAttachments follows the attach/detach controller. Every volume is on one node at a time.
// It leaves out the detach that Kubernetes forces after six minutes on a node that is not ready.
func (c *Cluster) syncAttachments() {
	wanted := map[string]bool{}
	for _, running := range c.containers {
		for _, m := range running.mounts {
			if !c.outOfService(running.node) && c.reportedInUse(running.node, m) {
				wanted[attachmentName(m.pv, running.node)] = true
			}
		}
	}
	for _, pod := range all[*corev1.Pod](c) {
		for _, claim := range claimNames(pod) {
			if pv := c.boundPV(pod.Namespace, claim); pv != nil && pod.Spec.NodeName != "" && !finished(pod) {
				wanted[attachmentName(pv.Name, pod.Spec.NodeName)] = true
				c.requestAttachment(pv.Name, pod.Spec.NodeName)
			}
		}
	}
	for _, attachment := range all[*storagev1.VolumeAttachment](c) {
		if !wanted[attachment.Name] {
			c.remove(attachment, false)
		}
	}
}

func uniqueName(m mount) corev1.UniqueVolumeName {
	return corev1.UniqueVolumeName("kubernetes.io/csi/" + driverName + "^" + m.disk)
}

// reportedInUse goes by the node's status only while it is unreachable, which is when SetNodeReachable fills that in.
func (c *Cluster) reportedInUse(node string, m mount) bool {
	return !c.unreachable[node] || slices.Contains(get[*corev1.Node](c, "", node).Status.VolumesInUse, uniqueName(m))
}

func (c *Cluster) hasAttachment(pv string) bool {
	return slices.ContainsFunc(all[*storagev1.VolumeAttachment](c), func(a *storagev1.VolumeAttachment) bool {
		return *a.Spec.Source.PersistentVolumeName == pv
	})
}

func (c *Cluster) requestAttachment(pv, node string) {
	// An attachment whose detach has failed is uncertain, and keeps the volume only from its own node.
	for _, a := range all[*storagev1.VolumeAttachment](c) {
		if *a.Spec.Source.PersistentVolumeName == pv && (a.Status.DetachError == nil || a.Spec.NodeName == node) {
			return
		}
	}
	_ = c.create(&storagev1.VolumeAttachment{ // the next change tries again
		ObjectMeta: metav1.ObjectMeta{Name: attachmentName(pv, node), Finalizers: []string{attacherFinalizer}},
		Spec: storagev1.VolumeAttachmentSpec{
			Attacher: driverName, NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &pv},
		},
	}, false)
}

// syncAttacher follows external-attacher, whose finalizer keeps a PV until its disk is detached.
func (c *Cluster) syncAttacher() {
	for _, attachment := range all[*storagev1.VolumeAttachment](c) {
		switch pv := get[*corev1.PersistentVolume](c, "", *attachment.Spec.Source.PersistentVolumeName); {
		case pv == nil && terminating(attachment) && !attachment.Status.Attached:
			edit(c, attachment, func(a *storagev1.VolumeAttachment) { a.Finalizers = nil })
		case pv == nil:
		case terminating(attachment):
			c.detach(attachment, pv)
		case !attachment.Status.Attached && !terminating(pv):
			edit(c, pv, func(pv *corev1.PersistentVolume) { controllerutil.AddFinalizer(pv, attacherFinalizer) })
			c.attach(attachment, pv)
		}
	}
	for _, pv := range all[*corev1.PersistentVolume](c) {
		if terminating(pv) && !c.hasAttachment(pv.Name) {
			edit(c, pv, func(pv *corev1.PersistentVolume) { controllerutil.RemoveFinalizer(pv, attacherFinalizer) })
		}
	}
}

func (c *Cluster) attach(attachment *storagev1.VolumeAttachment, pv *corev1.PersistentVolume) {
	request := &csi.ControllerPublishVolumeRequest{
		VolumeId: pv.Spec.CSI.VolumeHandle, NodeId: c.instanceOf(attachment.Spec.NodeName),
		VolumeCapability: capability(), VolumeContext: pv.Spec.CSI.VolumeAttributes,
	}
	call(c, "attacher", attachment, request, c.driver.ControllerPublishVolume,
		func(_ *csi.ControllerPublishVolumeResponse, err error) {
			edit(c, attachment, func(a *storagev1.VolumeAttachment) {
				a.Status.Attached, a.Status.AttachError = err == nil, volumeError(err)
			})
		})
}

func (c *Cluster) detach(attachment *storagev1.VolumeAttachment, pv *corev1.PersistentVolume) {
	request := &csi.ControllerUnpublishVolumeRequest{
		VolumeId: pv.Spec.CSI.VolumeHandle, NodeId: c.instanceOf(attachment.Spec.NodeName),
	}
	call(c, "attacher", attachment, request, c.driver.ControllerUnpublishVolume,
		func(_ *csi.ControllerUnpublishVolumeResponse, err error) {
			edit(c, attachment, func(a *storagev1.VolumeAttachment) {
				a.Status.DetachError = volumeError(err)
				if err == nil {
					controllerutil.RemoveFinalizer(a, attacherFinalizer)
				}
			})
		})
}

func volumeError(err error) *storagev1.VolumeError {
	if err == nil {
		return nil
	}
	return &storagev1.VolumeError{Time: metav1.NewTime(time.Now().Truncate(time.Second)), Message: err.Error()}
}
