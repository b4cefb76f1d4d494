package schedule

import (
	"context"
	"time"

	groupv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumegroupsnapshot/v1"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/backup"
	"github.com/platter-csi/platter/internal/operator/reconciler"
)

const (
	concurrentReconciles = 8
	// crdInterval is how often a snapshot CRD that is missing is looked for.
	crdInterval = time.Minute
)

// SetupWithManager runs the Reconciler and the Keeper. The snapshot CRDs may be installed later, or never.
func SetupWithManager(mgr manager.Manager, env *reconciler.Env, registry prometheus.Registerer) error {
	options := controller.Options{MaxConcurrentReconciles: concurrentReconciles}
	schedules, err := builder.ControllerManagedBy(mgr).WithOptions(options).
		For(&v1alpha1.SnapshotSchedule{}).Build(New(env, NewMetrics(registry)))
	if err != nil {
		return err
	}
	keeper, err := builder.ControllerManagedBy(mgr).WithOptions(options).Named("backup").
		Watches(&v1alpha1.VolumeMove{}, handler.EnqueueRequestsFromMapFunc(restoredNamespaces(env.Cache))).
		Build(NewKeeper(env))
	if err != nil {
		return err
	}
	for _, kind := range []client.Object{
		&snapshotv1.VolumeSnapshot{}, &snapshotv1.VolumeSnapshotContent{},
		&groupv1.VolumeGroupSnapshot{}, &groupv1.VolumeGroupSnapshotContent{},
	} {
		watch := func(c controller.Controller, requests handler.MapFunc) error {
			return c.Watch(source.Kind(mgr.GetCache(), kind, handler.EnqueueRequestsFromMapFunc(requests)))
		}
		err := mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
			installed := func(context.Context) (bool, error) {
				_, err := env.Kube.IsObjectNamespaced(kind)
				return err == nil, nil
			}
			if wait.PollUntilContextCancel(ctx, crdInterval, true, installed) != nil {
				return nil // the manager is stopping
			}
			if err := watch(keeper, namespaceOfBackup); err != nil {
				return err
			}
			return watch(schedules, scheduleOfBackup)
		}))
		if err != nil {
			return err
		}
	}
	return nil
}

func requestFor(namespace, name string) []reconcile.Request {
	return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: namespace, Name: name}}}
}

// namespaceOfBackup also answers for a content that is not retained yet, whose change may have made that fail.
func namespaceOfBackup(_ context.Context, object client.Object) []reconcile.Request {
	if namespace := backup.NamespaceOf(object); namespace != "" {
		return requestFor("", namespace)
	}
	return nil
}

func scheduleOfBackup(_ context.Context, object client.Object) []reconcile.Request {
	b, ok := backup.FromContent(object)
	if !ok {
		b, _ = backup.FromSnapshot(object)
	}
	if b.Schedule == "" {
		return nil
	}
	return requestFor(b.Namespace, b.Schedule)
}

// restoredNamespaces maps a VolumeMove to the namespaces of the backups that it restores.
func restoredNamespaces(cache client.Reader) handler.MapFunc {
	return func(ctx context.Context, object client.Object) (requests []reconcile.Request) {
		for _, from := range object.(*v1alpha1.VolumeMove).Spec.Sources {
			if from.BackupUID == "" {
				continue
			}
			if b, err := backup.Resolve(ctx, cache, types.UID(from.BackupUID)); err == nil {
				requests = append(requests, requestFor("", b.Namespace)...)
			}
		}
		return requests
	}
}
