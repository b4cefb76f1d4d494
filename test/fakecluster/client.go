package fakecluster

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// reader answers from the store or, with a cache, from a copy that lags behind it.
type reader struct {
	cluster *Cluster
	cache   *cache
	// send carries out one request under the cluster's lock, or fails it.
	send func(ctx context.Context, isWrite bool, serve func() error) error
}

type cache struct {
	objects objects
	// applied counts the entries of the store's history that the cache has seen.
	applied int
}

func (r reader) view() objects {
	if r.cache == nil {
		return r.cluster.objects
	}
	for _, w := range r.cluster.history[r.cache.applied:] {
		if time.Since(w.at) < r.cluster.config.CacheLag {
			break
		}
		r.cache.objects.apply(w)
		r.cache.applied++
	}
	return r.cache.objects
}

func (r reader) find(key client.ObjectKey, like client.Object) (client.Object, error) {
	kind := kindOf(like)
	if found := r.view()[kind][key]; found != nil {
		return found, nil
	}
	return nil, apierrors.NewNotFound(resourceOf(kind), key.Name)
}

func (r reader) Get(ctx context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	return r.send(ctx, false, func() error {
		found, err := r.find(key, into)
		if err == nil {
			copyInto(into, found)
		}
		return err
	})
}

// List gives everything in one page.
func (r reader) List(ctx context.Context, into client.ObjectList, options ...client.ListOption) error {
	o := (&client.ListOptions{}).ApplyOptions(options)
	kind := must(apiutil.GVKForObject(into, Scheme))
	kind.Kind = strings.TrimSuffix(kind.Kind, "List")
	if !Scheme.Recognizes(kind) {
		return &meta.NoKindMatchError{GroupKind: kind.GroupKind()}
	}
	return r.send(ctx, false, func() error {
		var items []runtime.Object
		for _, object := range r.view().sorted(kind) {
			if r.cluster.selects(o, kind, object) {
				item := reflect.New(reflect.ValueOf(into).Elem().FieldByName("Items").Type().Elem()).Interface()
				copyInto(item.(client.Object), object)
				items = append(items, item.(client.Object))
			}
		}
		into.SetContinue("")
		return meta.SetList(into, items)
	})
}

type indexKey struct {
	kind  schema.GroupVersionKind
	field string
}

// IndexField implements client.FieldIndexer, for all of the cluster's clients.
func (c *Cluster) IndexField(_ context.Context, like client.Object, field string, values client.IndexerFunc) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.indexes[indexKey{kindOf(like), field}] = values
	return nil
}

func (c *Cluster) selects(o *client.ListOptions, kind schema.GroupVersionKind, object client.Object) bool {
	if o.Namespace != "" && object.GetNamespace() != "" && object.GetNamespace() != o.Namespace {
		return false
	}
	if o.LabelSelector != nil && !o.LabelSelector.Matches(labels.Set(object.GetLabels())) {
		return false
	}
	if o.FieldSelector == nil {
		return true
	}
	for _, wanted := range o.FieldSelector.Requirements() {
		has := slices.Contains(c.fieldValues(indexKey{kind, wanted.Field}, object), wanted.Value)
		if has == (wanted.Operator == "!=") {
			return false
		}
	}
	return true
}

func (c *Cluster) fieldValues(key indexKey, object client.Object) []string {
	if index := c.indexes[key]; index != nil {
		return index(object)
	}
	var value any = must(runtime.DefaultUnstructuredConverter.ToUnstructured(object))
	for name := range strings.SplitSeq(key.field, ".") {
		fields, _ := value.(map[string]any)
		value = fields[name]
	}
	text, _ := value.(string)
	return []string{text}
}

// copyInto also converts, for callers that use unstructured objects or only metadata.
func copyInto(into, from client.Object) {
	target := reflect.ValueOf(into).Elem()
	if target.Type() == reflect.TypeOf(from).Elem() {
		target.Set(reflect.ValueOf(from.DeepCopyObject()).Elem())
		return
	}
	typed := from.DeepCopyObject()
	typed.GetObjectKind().SetGroupVersionKind(kindOf(from))
	target.SetZero()
	must(0, json.Unmarshal(must(json.Marshal(typed)), into))
}

// decode goes through JSON as a real request does, which rounds times to seconds and drops empty fields.
func decode(kind schema.GroupVersionKind, data []byte) (client.Object, error) {
	object := must(Scheme.New(kind)).(client.Object)
	if err := json.Unmarshal(data, object); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	object.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	return object, nil
}

func received(object client.Object) client.Object {
	return must(decode(kindOf(object), must(json.Marshal(object))))
}

// apiClient implements the calls of client.Client that Platter makes. Any other panics.
type apiClient struct {
	unimplemented
	reader
}

type unimplemented struct{ client.Client }

func (apiClient) Scheme() *runtime.Scheme { return Scheme }

func (apiClient) GroupVersionKindFor(object runtime.Object) (schema.GroupVersionKind, error) {
	return apiutil.GVKForObject(object, Scheme)
}

func (a apiClient) Create(ctx context.Context, object client.Object, options ...client.CreateOption) error {
	o := (&client.CreateOptions{}).ApplyOptions(options)
	return a.send(ctx, o.DryRun == nil, func() error {
		created := received(object)
		err := a.cluster.create(created, o.DryRun != nil)
		if err == nil {
			copyInto(object, created)
		}
		return err
	})
}

func (a apiClient) Update(ctx context.Context, object client.Object, options ...client.UpdateOption) error {
	return a.write(ctx, object, nil, false, (&client.UpdateOptions{}).ApplyOptions(options).DryRun != nil)
}

func (a apiClient) Patch(ctx context.Context, object client.Object, p client.Patch, o ...client.PatchOption) error {
	return a.write(ctx, object, p, false, (&client.PatchOptions{}).ApplyOptions(o).DryRun != nil)
}

// write is an update or, with a patch, a patch.
func (a apiClient) write(ctx context.Context, object client.Object, patch client.Patch, status, dryRun bool) error {
	return a.send(ctx, !dryRun, func() error {
		old, err := a.find(client.ObjectKeyFromObject(object), object)
		if err != nil {
			return err
		}
		changed, err := applyPatch(old, object, patch)
		if err != nil {
			return err
		}
		result, err := a.cluster.update(old, changed, status, dryRun)
		if err == nil {
			copyInto(object, result)
		}
		return err
	})
}

func applyPatch(old, object client.Object, patch client.Patch) (client.Object, error) {
	if patch == nil {
		return received(object), nil
	}
	var patched []byte
	var err error
	switch original, data := must(json.Marshal(old)), must(patch.Data(object)); patch.Type() {
	case types.MergePatchType:
		patched, err = jsonpatch.MergePatch(original, data)
	case types.StrategicMergePatchType:
		patched, err = strategicpatch.StrategicMergePatch(original, data, old)
	case types.JSONPatchType:
		patched, err = must(jsonpatch.DecodePatch(data)).Apply(original)
	default:
		err = fmt.Errorf("patches of type %s are not modelled", patch.Type())
	}
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return decode(kindOf(old), patched)
}

func (a apiClient) Delete(ctx context.Context, object client.Object, options ...client.DeleteOption) error {
	return a.delete(ctx, "delete", object, (&client.DeleteOptions{}).ApplyOptions(options).AsDeleteOptions())
}

func (a apiClient) delete(ctx context.Context, verb string, object client.Object, o *metav1.DeleteOptions) error {
	dryRun := len(o.DryRun) > 0
	return a.send(ctx, !dryRun, func() error {
		old, err := a.find(client.ObjectKeyFromObject(object), object)
		if err != nil {
			return err
		}
		only := ptr.Deref(o.Preconditions, metav1.Preconditions{})
		if err := checkPreconditions(old, ptr.Deref(only.UID, ""), ptr.Deref(only.ResourceVersion, "")); err != nil {
			return err
		}
		if err := a.cluster.admit(Request{Verb: verb, Object: old, DryRun: dryRun}, nil); err != nil {
			return err
		}
		if verb == "evict" {
			if err := a.cluster.checkBudgets(old.(*corev1.Pod)); err != nil {
				return err
			}
		}
		if dryRun {
			return nil
		}
		if ptr.Deref(o.PropagationPolicy, "") == metav1.DeletePropagationOrphan {
			a.cluster.orphanDependents(old)
		}
		a.cluster.remove(old, ptr.Deref(o.GracePeriodSeconds, 1) == 0)
		return nil
	})
}
