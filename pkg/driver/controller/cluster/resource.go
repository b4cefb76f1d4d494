package cluster

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

// pageSize bounds the memory of a list, on a server too old to stream one.
const pageSize = 100

// object is a Kubernetes object of which only the fields in Spec and Status are decoded.
// The generated types would link every API group, and hold whole objects.
type object[Spec, Status any] struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec   `json:"spec"`
	Status            Status `json:"status"`
	// ReclaimPolicy is a StorageClass's, which has no spec.
	ReclaimPolicy string `json:"reclaimPolicy"`
}

// DeepCopyObject is shallow: nothing changes an object once it is stored.
func (o *object[Spec, Status]) DeepCopyObject() runtime.Object { return new(*o) }

// labelFilter returns the labels that are worth keeping. It may be given its own result.
type labelFilter func(map[string]string) map[string]string

func noLabels(map[string]string) map[string]string { return nil }

// trim drops the metadata that is never read, which is most of an object.
func (o *object[Spec, Status]) trim(keep labelFilter) {
	o.ObjectMeta = metav1.ObjectMeta{
		Name: o.Name, UID: o.UID, ResourceVersion: o.ResourceVersion,
		DeletionTimestamp: o.DeletionTimestamp, OwnerReferences: o.OwnerReferences, Labels: keep(o.Labels),
	}
}

type list[Spec, Status any] struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []object[Spec, Status] `json:"items"`
}

func (l *list[Spec, Status]) DeepCopyObject() runtime.Object { return new(*l) }

// group is a client of one API group.
type group struct {
	*rest.RESTClient
	scheme *runtime.Scheme
}

func newGroup(config *rest.Config, name, apiPath string) (group, error) {
	version := schema.GroupVersion{Group: name, Version: "v1"}
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, version)
	scheme.AddUnversionedTypes(metav1.Unversioned, &metav1.Status{})
	config = rest.CopyConfig(config)
	config.GroupVersion, config.APIPath = &version, apiPath
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := rest.RESTClientFor(config)
	return group{client, scheme}, err
}

// watched is the informer of one resource that has no namespace.
type watched[Spec, Status any] struct{ cache.SharedIndexInformer }

func watch[Spec, Status any](
	g group, kind, resource string, indexers cache.Indexers, keep labelFilter,
) watched[Spec, Status] {
	g.scheme.AddKnownTypeWithName(g.APIVersion().WithKind(kind), &object[Spec, Status]{})
	g.scheme.AddKnownTypeWithName(g.APIVersion().WithKind(kind+"List"), &list[Spec, Status]{})
	source := cache.NewFilteredListWatchFromClient(g, resource, metav1.NamespaceAll, func(*metav1.ListOptions) {})
	listPage := source.ListWithContextFunc
	source.ListWithContextFunc = func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		// The server ignores the limit when it is given a resource version.
		result, err := listPage(ctx, metav1.ListOptions{Limit: pageSize, Continue: options.Continue})
		if page, ok := result.(*list[Spec, Status]); ok {
			for i := range page.Items {
				page.Items[i].trim(keep)
			}
		}
		return result, err
	}
	informer := cache.NewSharedIndexInformerWithOptions(source, &object[Spec, Status]{},
		cache.SharedIndexInformerOptions{Indexers: indexers, ObjectDescription: resource})
	_ = informer.SetTransform(func(item any) (any, error) { // fails only once the informer runs
		if o, ok := item.(*object[Spec, Status]); ok {
			o.trim(keep)
		}
		return item, nil
	})
	return watched[Spec, Status]{informer}
}

// get returns the zero object if there is none of that name.
func (w watched[Spec, Status]) get(name string) object[Spec, Status] {
	if item, ok, _ := w.GetStore().GetByKey(name); ok {
		return *item.(*object[Spec, Status])
	}
	return object[Spec, Status]{}
}

// lookupIndex is the name of the index that keys and names use.
const lookupIndex = "lookup"

// indexBy files each object under one key, or under none if that is empty.
func indexBy[Object any](key func(*Object) string) cache.Indexers {
	return cache.Indexers{lookupIndex: func(item any) ([]string, error) {
		if k := key(item.(*Object)); k != "" {
			return []string{k}, nil
		}
		return nil, nil
	}}
}

// keys lists the keys under which objects are filed.
func (w watched[Spec, Status]) keys() []string {
	return w.GetIndexer().ListIndexFuncValues(lookupIndex)
}

// names lists the objects that are filed under key.
func (w watched[Spec, Status]) names(key string) []string {
	names, _ := w.GetIndexer().IndexKeys(lookupIndex, key) // fails only for an unknown index
	return names
}
