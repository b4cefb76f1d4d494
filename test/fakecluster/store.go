package fakecluster

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// objects are kept by kind and name. A stored object never changes: a write replaces it.
type objects map[schema.GroupVersionKind]map[client.ObjectKey]client.Object

// write is one entry of the store's history. The object is nil if it was removed.
type write struct {
	at     time.Time
	kind   schema.GroupVersionKind
	key    client.ObjectKey
	object client.Object
}

func (o objects) apply(w write) {
	if o[w.kind] == nil {
		o[w.kind] = map[client.ObjectKey]client.Object{}
	}
	if w.object == nil {
		delete(o[w.kind], w.key)
		return
	}
	o[w.kind][w.key] = w.object
}

func (o objects) sorted(kind schema.GroupVersionKind) []client.Object {
	return slices.SortedFunc(maps.Values(o[kind]), func(a, b client.Object) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
}

func kindOf(object client.Object) schema.GroupVersionKind {
	return must(apiutil.GVKForObject(object, Scheme))
}

func resourceOf(kind schema.GroupVersionKind) schema.GroupResource {
	plural, _ := meta.UnsafeGuessKindToResource(kind)
	return plural.GroupResource()
}

// The rest of this file needs the cluster's lock.

// all returns the stored objects of a type, which the caller must not change.
func all[T client.Object](c *Cluster) []T {
	var found []T
	for _, object := range c.objects.sorted(kindFor[T]()) {
		found = append(found, object.(T))
	}
	return found
}

// get returns a stored object, which the caller must not change, or nil.
func get[T client.Object](c *Cluster, namespace, name string) T {
	found, _ := c.objects[kindFor[T]()][client.ObjectKey{Namespace: namespace, Name: name}].(T)
	return found
}

func kindFor[T client.Object]() schema.GroupVersionKind {
	return kindByType[reflect.TypeFor[T]().Elem()]
}

// edit changes an object's latest version, status included, as a built-in controller would.
func edit[T client.Object](c *Cluster, object T, change func(T)) {
	old, ok := c.objects[kindFor[T]()][client.ObjectKeyFromObject(object)].(T)
	if !ok || old.GetUID() != object.GetUID() {
		return
	}
	changed := old.DeepCopyObject().(T)
	change(changed)
	c.save(old, changed)
}

func (c *Cluster) record(kind schema.GroupVersionKind, key client.ObjectKey, object client.Object) {
	w := write{at: time.Now(), kind: kind, key: key, object: object}
	c.history = append(c.history, w)
	if object != nil {
		object.SetResourceVersion(strconv.Itoa(len(c.history)))
	}
	c.objects.apply(w)
	c.notify()
}

// create takes the object, and fills in what the API server would.
func (c *Cluster) create(object client.Object, dryRun bool) error {
	kind := kindOf(object)
	c.serial++
	if object.GetName() == "" {
		object.SetName(fmt.Sprintf("%s%05d", object.GetGenerateName(), c.serial))
	}
	object.SetUID(types.UID(fmt.Sprintf("00000000-0000-4000-8000-%012d", c.serial)))
	object.SetCreationTimestamp(metav1.Now().Rfc3339Copy())
	object.SetDeletionTimestamp(nil)
	object.SetGeneration(1)
	c.setDefaults(object)
	// As on a real server, admission comes before the check of the name.
	if err := c.admit(Request{Verb: "create", Object: object, DryRun: dryRun}, nil); err != nil {
		return err
	}
	key := client.ObjectKeyFromObject(object)
	if c.objects[kind][key] != nil {
		return apierrors.NewAlreadyExists(resourceOf(kind), key.Name)
	}
	if !dryRun {
		c.record(kind, key, object)
	}
	return nil
}

// update keeps the fields that the request may not change, and returns the result.
func (c *Cluster) update(old, changed client.Object, status, dryRun bool) (client.Object, error) {
	if err := checkPreconditions(old, changed.GetUID(), changed.GetResourceVersion()); err != nil {
		return nil, err
	}
	changed.SetUID(old.GetUID())
	changed.SetResourceVersion(old.GetResourceVersion())
	changed.SetCreationTimestamp(old.GetCreationTimestamp())
	changed.SetDeletionTimestamp(old.GetDeletionTimestamp())
	changed.SetGeneration(old.GetGeneration())
	if status {
		changed = withStatusOf(old, changed)
	} else {
		copyField(changed, old, "Status")
	}
	if err := c.admit(Request{Verb: "update", Object: changed, DryRun: dryRun}, old); err != nil {
		return nil, err
	}
	if !dryRun {
		c.save(old, changed)
	}
	return changed, nil
}

// withStatusOf is a write to the status subresource. That of a built-in kind also takes annotations.
func withStatusOf(old, changed client.Object) client.Object {
	result := old.DeepCopyObject().(client.Object)
	copyField(result, changed, "Status")
	if group := kindOf(old).Group; group == "" || group == "apps" {
		result.SetAnnotations(changed.GetAnnotations())
	}
	return result
}

func field(object client.Object, name string) reflect.Value {
	return reflect.ValueOf(object).Elem().FieldByName(name)
}

func copyField(to, from client.Object, name string) {
	if target := field(to, name); target.IsValid() {
		target.Set(field(from, name))
	}
}

func checkPreconditions(stored client.Object, uid types.UID, version string) error {
	if (uid != "" && uid != stored.GetUID()) || (version != "" && version != stored.GetResourceVersion()) {
		cause := errors.New("the object has been modified; please apply your changes to the latest version and try again")
		return apierrors.NewConflict(resourceOf(kindOf(stored)), stored.GetName(), cause)
	}
	return nil
}

// save stores a change. An object that is being deleted goes with its last finalizer.
func (c *Cluster) save(old, changed client.Object) {
	if equality.Semantic.DeepEqual(old, changed) {
		return
	}
	key := client.ObjectKeyFromObject(old)
	gracePeriod := ptr.Deref(changed.GetDeletionGracePeriodSeconds(), 0)
	if terminating(changed) && len(changed.GetFinalizers()) == 0 && gracePeriod == 0 {
		c.record(kindOf(old), key, nil)
		return
	}
	spec := field(old, "Spec")
	specChanged := spec.IsValid() && !equality.Semantic.DeepEqual(spec.Interface(), field(changed, "Spec").Interface())
	if specChanged || terminating(changed) != terminating(old) {
		changed.SetGeneration(old.GetGeneration() + 1)
	}
	c.record(kindOf(old), key, changed)
}

// remove begins a deletion. A pod on a node stays until its kubelet has stopped it, unless the deletion is forced.
func (c *Cluster) remove(object client.Object, force bool) {
	old := c.objects[kindOf(object)][client.ObjectKeyFromObject(object)]
	if old == nil || old.GetUID() != object.GetUID() || (terminating(old) && !force) {
		return
	}
	changed := old.DeepCopyObject().(client.Object)
	if !terminating(old) {
		changed.SetDeletionTimestamp(new(metav1.Now().Rfc3339Copy()))
	}
	changed.SetDeletionGracePeriodSeconds(new(int64(0)))
	if pod, ok := old.(*corev1.Pod); ok && pod.Spec.NodeName != "" && !finished(pod) && !force {
		changed.SetDeletionGracePeriodSeconds(new(int64(corev1.DefaultTerminationGracePeriodSeconds)))
	}
	c.save(old, changed)
}

func terminating(object client.Object) bool { return object.GetDeletionTimestamp() != nil }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
