// Package move reconciles VolumeMoves. Package plan decides what a move does, and package swap carries it out.
// This package joins the two, and has the three ways to fill a new disk: copy.go, restore.go and adopt.go.
package move

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/operator/swap"
)

const (
	// movesAtOnce is high because a read from a zone that hangs takes some seconds to fail.
	movesAtOnce = 32
	// awaitedIndex spares each event in the cluster a walk through every move that was ever made.
	awaitedIndex = "awaited"
)

// Reconciler reconciles VolumeMoves.
type Reconciler struct{ *swap.Runner }

// New returns a Reconciler.
func New(env *reconciler.Env) *Reconciler { return &Reconciler{swap.NewRunner(env)} }

// Reconcile takes a move through as many phases as it can without waiting.
func (r *Reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	move := &v1alpha1.VolumeMove{}
	if err := r.Kube.Get(ctx, request.NamespacedName, move); err != nil {
		if apierrors.IsNotFound(err) {
			r.Forget(request.NamespacedName)
		}
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	var fill swap.Fill = copyFill{}
	if move.Spec.Restores() {
		fill = restoreFill{}
	} else if move.Spec.Adopts() {
		fill = adoptFill{}
	}
	result, err := r.Run(ctx, move, fill)
	// A pod that is down must not wait behind the plans of a thousand other moves.
	if result.Priority = new(0); move.Status.Phase.Disruptive() {
		result.Priority = new(1)
	}
	return result, err
}

// SetupWithManager has the manager run the reconciler.
func (r *Reconciler) SetupWithManager(ctx context.Context, mgr manager.Manager) error {
	if err := mgr.GetFieldIndexer().IndexField(ctx, &v1alpha1.VolumeMove{}, awaitedIndex, awaited); err != nil {
		return err
	}
	waiting := handler.EnqueueRequestsFromMapFunc(r.waitingFor)
	tasks := source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		r.Wake = func(move client.ObjectKey) { queue.Add(reconcile.Request{NamespacedName: move}) }
		return nil
	})
	return builder.ControllerManagedBy(mgr).Named("move").
		For(&v1alpha1.VolumeMove{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&corev1.Pod{}, waiting).
		Watches(&corev1.PersistentVolumeClaim{}, waiting).
		Watches(&corev1.PersistentVolume{}, waiting).
		Watches(&storagev1.VolumeAttachment{}, waiting).
		Watches(&v1alpha1.VolumeMove{}, waiting).
		WatchesRawSource(tasks).
		WithOptions(controller.Options{MaxConcurrentReconciles: movesAtOnce}).
		Complete(r)
}

// awaited lists the PVCs and PVs of a move that has not ended, and the workload if it awaits its turn.
func awaited(object client.Object) (names []string) {
	status := object.(*v1alpha1.VolumeMove).Status
	if status.Phase.Final() {
		return nil
	}
	for _, v := range status.Volumes {
		names = append(names, v.Claim.Name, v.Source.Volume, v.Target.Volume)
	}
	if status.Reason == v1alpha1.OtherReplicaDown {
		names = append(names, status.Replica.Workload)
	}
	return names
}

// waitingFor returns the moves that may be waiting for this object.
func (r *Reconciler) waitingFor(ctx context.Context, object client.Object) (requests []reconcile.Request) {
	names := []string{object.GetName()}
	switch object := object.(type) {
	case *corev1.Pod:
		names = kube.ClaimNames(object)
	case *storagev1.VolumeAttachment:
		names = []string{ptr.Deref(object.Spec.Source.PersistentVolumeName, "")}
	case *v1alpha1.VolumeMove:
		if phase := object.Status.Phase; phase != v1alpha1.Moved && phase != v1alpha1.Aborted {
			return nil
		}
		names = []string{object.Status.Replica.Workload}
	}
	for _, name := range names {
		var moves v1alpha1.VolumeMoveList
		// After a failure, the move's own pause ends its wait.
		_ = r.Cache.List(ctx, &moves, client.InNamespace(object.GetNamespace()), client.MatchingFields{awaitedIndex: name})
		for i := range moves.Items {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&moves.Items[i])})
		}
	}
	return requests
}
