package plugin

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/pager"

	"github.com/platter-csi/platter/pkg/claims"
)

// pageSize is larger than kubectl's 500: a kind's pages are read one after
// another, so from afar their number sets the time.
const pageSize = 2000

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
// unchecked is a sentence on something that could not be read.
func (o *options) load(ctx context.Context) (state *claims.State, unchecked []string, err error) {
	kube, err := o.clientset()
	if err != nil {
		return nil, nil, err
	}
	objects := claims.Objects{Now: time.Now(), DriverName: o.driverName}
	core, storage := kube.CoreV1(), kube.StorageV1()
	err = together(ctx,
		lister("nodes", core.Nodes().List, &objects.Nodes),
		lister("persistentvolumes", core.PersistentVolumes().List, &objects.Volumes),
		lister("namespaces", core.Namespaces().List, &objects.Namespaces),
		lister("pods", core.Pods("").List, &objects.Pods),
		lister("persistentvolumeclaims", core.PersistentVolumeClaims("").List, &objects.Claims),
		lister("csinodes", storage.CSINodes().List, &objects.CSINodes),
		lister("storageclasses", storage.StorageClasses().List, &objects.Classes),
		lister("volumeattachments", storage.VolumeAttachments().List, &objects.Attachments),
		lister("statefulsets", kube.AppsV1().StatefulSets("").List, &objects.StatefulSets),
		lister("poddisruptionbudgets", kube.PolicyV1().PodDisruptionBudgets("").List, &objects.Budgets),
	)
	if err != nil {
		return nil, nil, err
	}
	return claims.NewState(objects, claims.Cloud{}), unchecked, nil
}

type task func(context.Context) error

// together runs tasks side by side. The first failure ends the others.
func together(ctx context.Context, tasks ...task) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, run := range tasks {
		group.Go(func() error { return run(ctx) })
	}
	return group.Wait()
}

// lister returns a task that reads every page of a list whose items are of type T.
func lister[T any, L runtime.Object](resource string, list func(context.Context, metav1.ListOptions) (L, error), items *[]T) task {
	return func(ctx context.Context) error {
		pages := pager.New(func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) { return list(ctx, opts) })
		err := pages.EachListItem(ctx, metav1.ListOptions{Limit: pageSize}, func(item runtime.Object) error {
			*items = append(*items, *any(item).(*T))
			return nil
		})
		switch {
		case apierrors.IsForbidden(err):
			return fmt.Errorf("%w; ask for the read-only role in Platter's docs/kubectl-platter.md", err)
		case err != nil:
			return fmt.Errorf("list %s: %w", resource, err)
		}
		return nil
	}
}
