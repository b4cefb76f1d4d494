package reconciler

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Patch applies edit, unless it changes nothing. It fails if the object has changed since it was read.
func (e *Env) Patch(ctx context.Context, object client.Object, edit func()) error {
	before := object.DeepCopyObject().(client.Object)
	edit()
	if equality.Semantic.DeepEqual(before, object) {
		return nil
	}
	return e.Kube.Patch(ctx, object, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
}

// Delete deletes this very object, as it was read, and never a successor of its name.
func (e *Env) Delete(ctx context.Context, object client.Object, options ...client.DeleteOption) error {
	unchanged := client.Preconditions{UID: new(object.GetUID()), ResourceVersion: new(object.GetResourceVersion())}
	return client.IgnoreNotFound(e.Kube.Delete(ctx, object, append(options, unchanged)...))
}

// AnnotateSet sets an annotation, or with an empty value removes it. It goes by the
// status subresource, which takes annotations and gives no power over the pod template.
func (e *Env) AnnotateSet(ctx context.Context, set *appsv1.StatefulSet, key, value string) error {
	if set.Annotations[key] == value {
		return nil
	}
	changed := set.DeepCopy()
	metav1.SetMetaDataAnnotation(&changed.ObjectMeta, key, value)
	if value == "" {
		delete(changed.Annotations, key)
	}
	return e.Kube.Status().Patch(ctx, changed, client.MergeFromWithOptions(set, client.MergeFromWithOptimisticLock{}))
}
