package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/state"
)

// clientset returns clients that speak protobuf, which is several times quicker to read than JSON.
func (o *options) clientset() (*kubernetes.Clientset, error) {
	config, err := o.restConfig()
	if err != nil {
		return nil, err
	}
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	return kubernetes.NewForConfig(config)
}

// load reads the cluster and as much of the cloud as it can. Each string of
// unchecked names something that could not be read, and why.
func (o *options) load(ctx context.Context) (s *state.State, unchecked []string, err error) {
	kube, err := o.clientset()
	if err != nil {
		return nil, nil, err
	}
	objects := state.Objects{Now: time.Now(), DriverName: o.driverName}
	var disks state.Cloud
	var uncheckedDisks, uncheckedKinds []string
	core, storage := kube.CoreV1(), kube.StorageV1()
	err = together(ctx,
		func(ctx context.Context) (err error) {
			disks, uncheckedDisks, err = o.loadVolumes(ctx, core, &objects)
			return err
		},
		lister("namespaces", core.Namespaces().List, &objects.Namespaces),
		lister("pods", core.Pods("").List, &objects.Pods),
		lister("persistentvolumeclaims", core.PersistentVolumeClaims("").List, &objects.Claims),
		lister("csinodes", storage.CSINodes().List, &objects.CSINodes),
		lister("storageclasses", storage.StorageClasses().List, &objects.Classes),
		lister("volumeattachments", storage.VolumeAttachments().List, &objects.Attachments),
		lister("statefulsets", kube.AppsV1().StatefulSets("").List, &objects.StatefulSets),
		lister("poddisruptionbudgets", kube.PolicyV1().PodDisruptionBudgets("").List, &objects.Budgets),
		func(ctx context.Context) (err error) {
			uncheckedKinds, err = o.loadOptional(ctx, &objects)
			return err
		},
	)
	if err != nil {
		return nil, nil, err
	}
	return state.New(objects, disks), append(uncheckedDisks, uncheckedKinds...), nil
}

// loadVolumes reads the nodes, the volumes and their disks. The cloud's list is the longest, so it starts from
// a short first page of each of the others. That is soon enough: every page of a list shows the moment of its first.
func (o *options) loadVolumes(ctx context.Context, core typedcorev1.CoreV1Interface, objects *state.Objects) (disks state.Cloud, unchecked []string, err error) {
	listNodes, firstNodes := withPreview(core.Nodes().List)
	listVolumes, firstVolumes := withPreview(core.PersistentVolumes().List)
	var guessed []string
	err = together(ctx,
		lister("nodes", listNodes, &objects.Nodes),
		lister("persistentvolumes", listVolumes, &objects.Volumes),
		func(ctx context.Context) (err error) {
			nodes, volumes := firstNodes(ctx), firstVolumes(ctx)
			if ctx.Err() != nil {
				return ctx.Err()
			}
			if guessed, _ = state.Projects(nodes.Items, volumes.Items, o.project); guessed != nil {
				disks, unchecked, err = o.loadCloud(ctx, guessed)
			}
			return err
		},
	)
	if err != nil {
		return disks, nil, err
	}
	switch projects, err := state.Projects(objects.Nodes, objects.Volumes, o.project); {
	case err != nil:
		return state.Cloud{}, []string{fmt.Sprintf("the disks in the cloud (%v; give --project)", err)}, nil
	case !slices.Equal(projects, guessed):
		return o.loadCloud(ctx, projects)
	}
	return disks, unchecked, nil
}

var (
	attributesClasses = schema.GroupVersionResource{Group: "storage.k8s.io", Version: "v1", Resource: "volumeattributesclasses"}
	snapshotClasses   = schema.GroupVersionResource{Group: "snapshot.storage.k8s.io", Version: "v1", Resource: "volumesnapshotclasses"}
)

// driverClass has the fields of both kinds, which differ in what they call the driver.
type driverClass struct {
	metav1.ObjectMeta `json:"metadata"`
	Driver            string            `json:"driver"`
	DriverName        string            `json:"driverName"`
	Parameters        map[string]string `json:"parameters"`
}

// loadOptional reads the kinds that a cluster need not serve, and that the commands can do without.
func (o *options) loadOptional(ctx context.Context, objects *state.Objects) (unchecked []string, err error) {
	client, err := o.dynamicClient()
	if err != nil {
		return nil, err
	}
	if objects.Moves, err = listOptional[v1alpha1.VolumeMove](ctx, client, v1alpha1.VolumeMoves); err != nil {
		objects.MovesUnread = true
		unchecked = append(unchecked, fmt.Sprintf("whether a move holds a claim or disk (%v)", err))
	}
	loadClasses := func(resource schema.GroupVersionResource, into *[]state.DriverClass) {
		classes, err := listOptional[driverClass](ctx, client, resource)
		if err != nil {
			unchecked = append(unchecked, fmt.Sprintf("the parameters of %s (%v)", resource.Resource, err))
		}
		for _, c := range classes {
			*into = append(*into, state.DriverClass{Name: c.Name, Driver: cmp.Or(c.Driver, c.DriverName), Parameters: c.Parameters})
		}
	}
	loadClasses(attributesClasses, &objects.AttributesClasses)
	loadClasses(snapshotClasses, &objects.SnapshotClasses)
	return unchecked, nil
}

func (o *options) dynamicClient() (dynamic.Interface, error) {
	config, err := o.restConfig()
	if err != nil {
		return nil, err
	}
	return dynamic.NewForConfig(config)
}

// listOptional returns no items for a resource that the cluster does not serve.
func listOptional[T any](ctx context.Context, client dynamic.Interface, resource schema.GroupVersionResource) ([]T, error) {
	var raw []unstructured.Unstructured
	if err := lister(resource.Resource, client.Resource(resource).List, &raw)(ctx); err != nil && !apierrors.IsNotFound(err) {
		return nil, err
	}
	items := make([]T, len(raw))
	for i := range raw {
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(raw[i].Object, &items[i]); err != nil {
			return nil, fmt.Errorf("read %s %s: %w", resource.Resource, raw[i].GetName(), err)
		}
	}
	return items, nil
}
