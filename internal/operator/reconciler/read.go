package reconciler

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/state"
)

// ReadWorkloads reads the pods, claims, StatefulSets and moves of a namespace, or with "" of all.
func (e *Env) ReadWorkloads(ctx context.Context, from client.Reader, namespace string) (state.Objects, error) {
	var (
		pods  corev1.PodList
		pvcs  corev1.PersistentVolumeClaimList
		sets  appsv1.StatefulSetList
		moves v1alpha1.VolumeMoveList
	)
	err := ListAll(ctx, from, namespace, &pods, &pvcs, &sets, &moves)
	return state.Objects{
		Now: time.Now(), DriverName: e.DriverName,
		Pods: pods.Items, Claims: pvcs.Items, StatefulSets: sets.Items, Moves: moves.Items,
	}, err
}

// ReadCluster adds the volumes, nodes and classes. Volumes are read after claims, so that a bound claim's volume is there.
func (e *Env) ReadCluster(ctx context.Context, from client.Reader) (state.Objects, error) {
	objects, err := e.ReadWorkloads(ctx, from, "")
	if err != nil {
		return objects, err
	}
	var (
		volumes corev1.PersistentVolumeList
		nodes   corev1.NodeList
		classes storagev1.StorageClassList
	)
	err = ListAll(ctx, from, "", &volumes, &nodes, &classes)
	objects.Volumes, objects.Nodes, objects.Classes = volumes.Items, nodes.Items, classes.Items
	return objects, err
}

// ListAll fills the lists side by side. Items from the cache are its own, and must be copied before they are changed.
func ListAll(ctx context.Context, from client.Reader, namespace string, lists ...client.ObjectList) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, list := range lists {
		group.Go(func() error { return from.List(ctx, list, client.InNamespace(namespace), client.UnsafeDisableDeepCopy) })
	}
	return group.Wait()
}

// WithClusterID adds the namespace whose UID marks this cluster's disks.
func (e *Env) WithClusterID(ctx context.Context, objects *state.Objects) error {
	var system corev1.Namespace
	err := e.Kube.Get(ctx, client.ObjectKey{Name: metav1.NamespaceSystem}, &system)
	objects.Namespaces = []corev1.Namespace{system}
	return err
}

// ReadDisks lists the controller's project and any others. It must follow the reading of the volumes.
func (e *Env) ReadDisks(ctx context.Context, others ...string) (state.Cloud, error) {
	disks := state.Cloud{Project: e.Cloud.Project()}
	for _, project := range slices.Compact(slices.Sorted(slices.Values(append(others, disks.Project)))) {
		found, unreachable, err := e.Cloud.ProjectDisks(ctx, project)
		if err != nil {
			return state.Cloud{}, fmt.Errorf("list the disks of project %s: %w", project, err)
		}
		disks.Listings = append(disks.Listings, state.Listing{Project: project, Disks: found, Unreachable: unreachable})
	}
	return disks, nil
}

// Volume returns nil if there is no such volume.
func (e *Env) Volume(ctx context.Context, name string) (*corev1.PersistentVolume, error) {
	var volume corev1.PersistentVolume
	if err := e.Kube.Get(ctx, client.ObjectKey{Name: name}, &volume); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return &volume, nil
}
