package fakecluster

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

func (c *Cluster) everything() (found []client.Object) {
	for _, ofKind := range c.objects {
		for _, object := range ofKind {
			found = append(found, object)
		}
	}
	return found
}

// syncGarbage deletes objects whose owners are all gone, and empties a namespace that is being deleted.
func (c *Cluster) syncGarbage() {
	occupied := map[string]bool{}
	for _, object := range c.everything() {
		occupied[object.GetNamespace()] = true
		namespace := get[*corev1.Namespace](c, "", object.GetNamespace())
		if (namespace != nil && terminating(namespace)) || c.ownersGone(object) {
			c.remove(object, false)
		}
	}
	for _, namespace := range all[*corev1.Namespace](c) {
		if terminating(namespace) && !occupied[namespace.Name] {
			edit(c, namespace, func(n *corev1.Namespace) { controllerutil.RemoveFinalizer(n, namespaceFinalizer) })
		}
	}
}

// ownersGone takes an owner of a kind that the cluster does not serve to exist.
func (c *Cluster) ownersGone(object client.Object) bool {
	for _, ref := range object.GetOwnerReferences() {
		kind := schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind)
		owner := c.objects[kind][client.ObjectKey{Namespace: object.GetNamespace(), Name: ref.Name}]
		if !Scheme.Recognizes(kind) || (owner != nil && owner.GetUID() == ref.UID) {
			return false
		}
	}
	return len(object.GetOwnerReferences()) > 0
}

func (c *Cluster) orphanDependents(owner client.Object) {
	isOwner := func(ref metav1.OwnerReference) bool { return ref.UID == owner.GetUID() }
	for _, object := range c.everything() {
		if slices.ContainsFunc(object.GetOwnerReferences(), isOwner) {
			orphan := object.DeepCopyObject().(client.Object)
			orphan.SetOwnerReferences(slices.DeleteFunc(orphan.GetOwnerReferences(), isOwner))
			c.save(object, orphan)
		}
	}
}
