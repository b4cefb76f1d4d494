package fakecluster

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

// syncBinder follows kube-controller-manager's PersistentVolume controller.
func (c *Cluster) syncBinder() {
	for _, pv := range all[*corev1.PersistentVolume](c) {
		c.syncPV(pv)
	}
	for _, pvc := range all[*corev1.PersistentVolumeClaim](c) {
		c.syncPVC(pvc)
	}
}

func (c *Cluster) syncPV(pv *corev1.PersistentVolume) {
	phase, ref := pv.Status.Phase, pv.Spec.ClaimRef
	if ref == nil || ref.UID == "" {
		phase = corev1.VolumeAvailable
	} else if pvc := get[*corev1.PersistentVolumeClaim](c, ref.Namespace, ref.Name); pvc == nil || pvc.UID != ref.UID {
		phase = corev1.VolumeReleased
	} else if pvc.Spec.VolumeName == pv.Name {
		phase = corev1.VolumeBound
	} else if pvc.Spec.VolumeName != "" {
		phase = corev1.VolumeReleased
		if !deletable(pv) {
			// Kubernetes frees a PV whose PVC is bound elsewhere, even though it may hold data.
			edit(c, pv, unbind)
			return
		}
	}
	if phase != pv.Status.Phase {
		edit(c, pv, func(pv *corev1.PersistentVolume) {
			pv.Status.Phase, pv.Status.LastPhaseTransitionTime = phase, new(metav1.Now().Rfc3339Copy())
		})
	}
}

func deletable(pv *corev1.PersistentVolume) bool {
	return pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete &&
		pv.Annotations[volumehelper.AnnDynamicallyProvisioned] != ""
}

func unbind(pv *corev1.PersistentVolume) {
	pv.Spec.ClaimRef.UID = ""
	if metav1.HasAnnotation(pv.ObjectMeta, volumehelper.AnnBoundByController) {
		pv.Spec.ClaimRef = nil
		delete(pv.Annotations, volumehelper.AnnBoundByController)
	}
}

func (c *Cluster) syncPVC(pvc *corev1.PersistentVolumeClaim) {
	pv := get[*corev1.PersistentVolume](c, "", pvc.Spec.VolumeName)
	switch completed := metav1.HasAnnotation(pvc.ObjectMeta, volumehelper.AnnBindCompleted); {
	case completed && (pv == nil || (pv.Spec.ClaimRef != nil && pv.Spec.ClaimRef.UID != pvc.UID)):
		edit(c, pvc, func(pvc *corev1.PersistentVolumeClaim) { pvc.Status.Phase = corev1.ClaimLost })
	case completed:
		if pvc.Status.Phase != corev1.ClaimBound || pv.Spec.ClaimRef == nil {
			c.bind(pvc, pv)
		}
	case pvc.Spec.VolumeName == "":
		c.findPV(pvc)
	case pv == nil:
	case volumehelper.IsVolumeBoundToClaim(pv, pvc) || (pv.Spec.ClaimRef == nil && satisfies(pv, pvc)):
		c.bind(pvc, pv)
	}
}

func satisfies(pv *corev1.PersistentVolume, pvc *corev1.PersistentVolumeClaim) bool {
	return pv.Spec.StorageClassName == classOf(pvc) && pv.Spec.Capacity.Storage().Value() >= requestOf(pvc) &&
		ptr.Deref(pv.Spec.VolumeAttributesClassName, "") == ptr.Deref(pvc.Spec.VolumeAttributesClassName, "")
}

// findPV binds the PVC if Kubernetes's own matcher finds a PV, and otherwise asks for a new one.
func (c *Cluster) findPV(pvc *corev1.PersistentVolumeClaim) {
	candidates := slices.DeleteFunc(all[*corev1.PersistentVolume](c), func(pv *corev1.PersistentVolume) bool {
		return !volumehelper.CheckAccessModes(pvc, pv)
	})
	delayed := c.waitsForConsumer(pvc)
	if pv := must(volumehelper.FindMatchingVolume(pvc, candidates, nil, nil, delayed, true)); pv != nil {
		c.bind(pvc, pv)
		return
	}
	if class := c.classFor(pvc); class != nil && (!delayed || volumehelper.IsDelayBindingProvisioning(pvc)) {
		edit(c, pvc, func(pvc *corev1.PersistentVolumeClaim) {
			metav1.SetMetaDataAnnotation(&pvc.ObjectMeta, volumehelper.AnnStorageProvisioner, class.Provisioner)
		})
	}
}

func (c *Cluster) bind(pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) {
	edit(c, pv, func(pv *corev1.PersistentVolume) {
		if !volumehelper.IsVolumeBoundToClaim(pv, pvc) {
			metav1.SetMetaDataAnnotation(&pv.ObjectMeta, volumehelper.AnnBoundByController, "yes")
		}
		pv.Spec.ClaimRef, pv.Status.Phase = referenceTo(pvc), corev1.VolumeBound
	})
	edit(c, pvc, func(pvc *corev1.PersistentVolumeClaim) {
		if pvc.Spec.VolumeName == "" {
			metav1.SetMetaDataAnnotation(&pvc.ObjectMeta, volumehelper.AnnBoundByController, "yes")
		}
		metav1.SetMetaDataAnnotation(&pvc.ObjectMeta, volumehelper.AnnBindCompleted, "yes")
		pvc.Spec.VolumeName = pv.Name
		pvc.Status = corev1.PersistentVolumeClaimStatus{
			Phase: corev1.ClaimBound, AccessModes: pv.Spec.AccessModes, Capacity: pv.Spec.Capacity,
			CurrentVolumeAttributesClassName: pv.Spec.VolumeAttributesClassName,
		}
	})
}

func referenceTo(pvc *corev1.PersistentVolumeClaim) *corev1.ObjectReference {
	return &corev1.ObjectReference{
		APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: pvc.Namespace, Name: pvc.Name, UID: pvc.UID,
	}
}

// syncProtection lets a terminating PVC go once no pod on a node names it, and a PV once it is not bound.
func (c *Cluster) syncProtection() {
	for _, pvc := range all[*corev1.PersistentVolumeClaim](c) {
		uses := func(pod *corev1.Pod) bool {
			return pod.Namespace == pvc.Namespace && pod.Spec.NodeName != "" && slices.Contains(claimNames(pod), pvc.Name)
		}
		if terminating(pvc) && !slices.ContainsFunc(all[*corev1.Pod](c), uses) {
			edit(c, pvc, func(pvc *corev1.PersistentVolumeClaim) { controllerutil.RemoveFinalizer(pvc, pvcProtection) })
		}
	}
	for _, pv := range all[*corev1.PersistentVolume](c) {
		if terminating(pv) && pv.Status.Phase != corev1.VolumeBound {
			edit(c, pv, func(pv *corev1.PersistentVolume) { controllerutil.RemoveFinalizer(pv, pvProtection) })
		}
	}
}
