package operator

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// change applies edit, unless it changes nothing. It fails if the object has changed since it was read.
func (e *env) change(ctx context.Context, object client.Object, edit func()) error {
	before := object.DeepCopyObject().(client.Object)
	edit()
	if equality.Semantic.DeepEqual(before, object) {
		return nil
	}
	return e.kube.Patch(ctx, object, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
}

// remove deletes this very object, as it was read, and never a successor of its name.
func (e *env) remove(ctx context.Context, object client.Object, options ...client.DeleteOption) error {
	unchanged := client.Preconditions{UID: new(object.GetUID()), ResourceVersion: new(object.GetResourceVersion())}
	return client.IgnoreNotFound(e.kube.Delete(ctx, object, append(options, unchanged)...))
}

// annotateSet sets an annotation, or with an empty value removes it. It goes by the
// status subresource, which takes annotations and gives no power over the pod template.
func (e *env) annotateSet(ctx context.Context, set *appsv1.StatefulSet, key, value string) error {
	if set.Annotations[key] == value {
		return nil
	}
	changed := set.DeepCopy()
	metav1.SetMetaDataAnnotation(&changed.ObjectMeta, key, value)
	if value == "" {
		delete(changed.Annotations, key)
	}
	return e.kube.Status().Patch(ctx, changed, client.MergeFromWithOptions(set, client.MergeFromWithOptimisticLock{}))
}
