package fakecluster

import (
	"cmp"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	fieldpath "k8s.io/apimachinery/pkg/util/validation/field"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

const (
	pvcProtection = "kubernetes.io/pvc-protection"
	pvProtection  = "kubernetes.io/pv-protection"
	// namespaceFinalizer stands in for the one that a real namespace has in its spec.
	namespaceFinalizer = "kubernetes"
)

// Request is a write, as admission sees it.
type Request struct {
	// Verb is create, update, delete or evict. A patch is an update.
	Verb   string
	Object client.Object
	DryRun bool
}

// SetAdmission has policy check every write, as a webhook would. Its error is returned as Forbidden.
// It runs under the cluster's lock, so it must not call the cluster. nil allows everything again.
func (c *Cluster) SetAdmission(policy func(Request) error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.policy = policy
	c.notify()
}

func (c *Cluster) setDefaults(object client.Object) {
	if status := field(object, "Status"); status.IsValid() {
		if _, isNode := object.(*corev1.Node); !isNode {
			status.SetZero()
		}
	}
	switch o := object.(type) {
	case *corev1.Namespace:
		controllerutil.AddFinalizer(o, namespaceFinalizer)
	case *corev1.Pod:
		o.Status.Phase = corev1.PodPending
	case *corev1.PersistentVolume:
		controllerutil.AddFinalizer(o, pvProtection)
		o.Spec.PersistentVolumeReclaimPolicy = cmp.Or(
			o.Spec.PersistentVolumeReclaimPolicy, corev1.PersistentVolumeReclaimRetain)
		o.Spec.VolumeMode = cmp.Or(o.Spec.VolumeMode, new(corev1.PersistentVolumeFilesystem))
		o.Status.Phase = corev1.VolumePending
	case *corev1.PersistentVolumeClaim:
		controllerutil.AddFinalizer(o, pvcProtection)
		o.Spec.VolumeMode = cmp.Or(o.Spec.VolumeMode, new(corev1.PersistentVolumeFilesystem))
		o.Status.Phase = corev1.ClaimPending
	case *storagev1.StorageClass:
		o.ReclaimPolicy = cmp.Or(o.ReclaimPolicy, new(corev1.PersistentVolumeReclaimDelete))
		o.VolumeBindingMode = cmp.Or(o.VolumeBindingMode, new(storagev1.VolumeBindingImmediate))
	case *appsv1.StatefulSet:
		o.Spec.Replicas = cmp.Or(o.Spec.Replicas, new(int32(1)))
		o.Spec.PodManagementPolicy = cmp.Or(o.Spec.PodManagementPolicy, appsv1.OrderedReadyPodManagement)
	}
}

// admit refuses what a real API server would. old is nil unless the request is an update.
func (c *Cluster) admit(r Request, old client.Object) error {
	kind := kindOf(r.Object)
	if old != nil {
		if cause := immutableChange(old, r.Object); cause != "" {
			causes := fieldpath.ErrorList{fieldpath.Forbidden(fieldpath.NewPath("spec"), cause)}
			return apierrors.NewInvalid(kind.GroupKind(), old.GetName(), causes)
		}
	}
	if err := c.forbid(r, old); err != nil {
		return apierrors.NewForbidden(resourceOf(kind), r.Object.GetName(), err)
	}
	return nil
}

func (c *Cluster) forbid(r Request, old client.Object) error {
	namespace := get[*corev1.Namespace](c, "", r.Object.GetNamespace())
	if r.Verb == "create" && namespace != nil && terminating(namespace) {
		return fmt.Errorf("unable to create new content in namespace %s because it is being terminated", namespace.Name)
	}
	if c.policy != nil {
		if err := c.policy(r); err != nil {
			return err
		}
	}
	if pvc, ok := r.Object.(*corev1.PersistentVolumeClaim); ok && r.Verb != "delete" {
		before, _ := old.(*corev1.PersistentVolumeClaim)
		return c.checkQuota(before, pvc)
	}
	return nil
}

func immutableChange(old, changed client.Object) string {
	added := func(finalizer string) bool { return !slices.Contains(old.GetFinalizers(), finalizer) }
	if terminating(old) && slices.ContainsFunc(changed.GetFinalizers(), added) {
		return "no new finalizers can be added if the object is being deleted"
	}
	same := equality.Semantic.DeepEqual
	switch o := old.(type) {
	case *corev1.PersistentVolumeClaim:
		return immutablePVCChange(o, changed.(*corev1.PersistentVolumeClaim))
	case *corev1.PersistentVolume:
		spec := changed.(*corev1.PersistentVolume).Spec
		if !same(o.Spec.PersistentVolumeSource, spec.PersistentVolumeSource) ||
			(o.Spec.NodeAffinity != nil && !same(o.Spec.NodeAffinity, spec.NodeAffinity)) {
			return "the source and the node affinity are immutable after creation"
		}
	case *appsv1.StatefulSet:
		if !same(o.Spec.VolumeClaimTemplates, changed.(*appsv1.StatefulSet).Spec.VolumeClaimTemplates) {
			return "updates to volumeClaimTemplates are forbidden"
		}
	}
	return ""
}

func immutablePVCChange(old, changed *corev1.PersistentVolumeClaim) string {
	allowed := *old.Spec.DeepCopy()
	allowed.VolumeName = cmp.Or(allowed.VolumeName, changed.Spec.VolumeName)
	if old.Status.Phase == corev1.ClaimBound {
		allowed.Resources.Requests = changed.Spec.Resources.Requests
		allowed.VolumeAttributesClassName = changed.Spec.VolumeAttributesClassName
	}
	switch {
	case !equality.Semantic.DeepEqual(allowed, changed.Spec):
		return "spec is immutable after creation except resources.requests and volumeAttributesClassName for bound claims"
	case requestOf(changed) < requestOf(old) && requestOf(changed) <= old.Status.Capacity.Storage().Value():
		return "the storage request can not be less than status.capacity"
	}
	return ""
}

func requestOf(pvc *corev1.PersistentVolumeClaim) int64 {
	return pvc.Spec.Resources.Requests.Storage().Value()
}

func classOf(pvc *corev1.PersistentVolumeClaim) string {
	return ptr.Deref(pvc.Spec.StorageClassName, "")
}

// quotaUse is what a PVC counts for under one key of a ResourceQuota.
func quotaUse(pvc *corev1.PersistentVolumeClaim, key corev1.ResourceName) int64 {
	if pvc == nil {
		return 0
	}
	ofClass := corev1.ResourceName(classOf(pvc) + ".storageclass.storage.k8s.io/")
	switch key {
	case corev1.ResourceRequestsStorage, ofClass + corev1.ResourceRequestsStorage:
		return requestOf(pvc)
	case corev1.ResourcePersistentVolumeClaims, ofClass + corev1.ResourcePersistentVolumeClaims,
		"count/persistentvolumeclaims":
		return 1
	}
	return 0
}

// quotaUsed counts terminating PVCs too, as Kubernetes does. It knows no scopes, and pods are counted but not refused.
func (c *Cluster) quotaUsed(namespace string, key corev1.ResourceName) (used int64) {
	for _, pvc := range all[*corev1.PersistentVolumeClaim](c) {
		if pvc.Namespace == namespace {
			used += quotaUse(pvc, key)
		}
	}
	for _, pod := range all[*corev1.Pod](c) {
		uses := corev1.ResourceList{corev1.ResourcePods: resource.MustParse("1")}
		for name, quantity := range resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}) {
			uses["requests."+name] = quantity
		}
		if pod.Namespace == namespace && !finished(pod) {
			used += uses.Name(key, resource.DecimalSI).Value()
		}
	}
	return used
}

func (c *Cluster) checkQuota(old, pvc *corev1.PersistentVolumeClaim) error {
	for _, quota := range all[*corev1.ResourceQuota](c) {
		for key, hard := range quota.Spec.Hard {
			added, used := quotaUse(pvc, key)-quotaUse(old, key), c.quotaUsed(pvc.Namespace, key)
			if quota.Namespace == pvc.Namespace && added > 0 && used+added > hard.Value() {
				return fmt.Errorf("exceeded quota: %s, requested: %s=%d, used: %s=%d, limited: %s=%s",
					quota.Name, key, added, key, used, key, &hard)
			}
		}
	}
	return nil
}

func (c *Cluster) syncQuotas() {
	for _, quota := range all[*corev1.ResourceQuota](c) {
		edit(c, quota, func(q *corev1.ResourceQuota) {
			q.Status = corev1.ResourceQuotaStatus{Hard: q.Spec.Hard, Used: corev1.ResourceList{}}
			for key := range q.Spec.Hard {
				q.Status.Used[key] = *resource.NewQuantity(c.quotaUsed(q.Namespace, key), resource.BinarySI)
			}
		})
	}
}
