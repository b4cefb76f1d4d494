package recyclebin

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/pkg/cloud"
)

const (
	// lookAgain is how soon a Released PV follows a change to its StorageClass, or a failed deletion is repeated.
	lookAgain = 5 * time.Minute
	// deletionsAtOnce keeps a zone that hangs from holding up the others.
	deletionsAtOnce = 8
)

// Reconciler empties the bin.
type Reconciler struct{ *reconciler.Env }

// New returns a Reconciler of PVs.
func New(env *reconciler.Env) *Reconciler { return &Reconciler{env} }

// SetupWithManager has the manager run the reconciler.
func (r *Reconciler) SetupWithManager(mgr manager.Manager) error {
	return builder.ControllerManagedBy(mgr).Named("recyclebin").For(&corev1.PersistentVolume{}).
		WithOptions(controller.Options{MaxConcurrentReconciles: deletionsAtOnce}).Complete(r)
}

// Reconcile looks at one PV.
func (r *Reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var pv corev1.PersistentVolume
	if err := r.Cache.Get(ctx, request.NamespacedName, &pv); err != nil || !r.concerns(&pv) {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	expiry, expires := Expiry(&pv)
	switch {
	case pv.Status.Phase != corev1.VolumeReleased:
		return reconcile.Result{}, r.takeIfInUse(ctx, &pv)
	case pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain:
		return reconcile.Result{}, nil
	case !metav1.HasAnnotation(pv.ObjectMeta, v1alpha1.DeleteAfterAnnotation):
		return reconcile.Result{RequeueAfter: lookAgain}, r.startClock(ctx, &pv)
	case !expires:
		return reconcile.Result{}, nil
	case time.Until(expiry) > 0:
		return reconcile.Result{RequeueAfter: time.Until(expiry)}, nil
	}
	if err := r.expire(ctx, &pv); err != nil {
		r.Events.Eventf(&pv, nil, corev1.EventTypeWarning, "NotDeleted", "Expire", "%.1000s", err.Error())
	}
	return reconcile.Result{RequeueAfter: lookAgain}, nil
}

// concerns leaves out the PVs of other drivers, and those that a move holds.
func (r *Reconciler) concerns(pv *corev1.PersistentVolume) bool {
	id, isDisk := kube.DiskID(pv)
	return isDisk && !id.MultiZone() && pv.Spec.ClaimRef != nil && pv.DeletionTimestamp == nil &&
		pv.Annotations[v1alpha1.HeldByAnnotation] == "" &&
		kube.AsCSI(pv).Spec.CSI.Driver == cmp.Or(r.DriverName, cloud.DefaultDriverName)
}

// takeIfInUse keeps a PV that someone has bound again from being deleted the moment that it is next released.
func (r *Reconciler) takeIfInUse(ctx context.Context, pv *corev1.PersistentVolume) error {
	if !slices.ContainsFunc(marks, func(key string) bool { return metav1.HasAnnotation(pv.ObjectMeta, key) }) {
		return nil
	}
	var pvc corev1.PersistentVolumeClaim
	ref := pv.Spec.ClaimRef
	err := r.Kube.Get(ctx, client.ObjectKey{Namespace: ref.Namespace, Name: ref.Name}, &pvc)
	if err != nil || pvc.UID != ref.UID || pvc.DeletionTimestamp != nil ||
		controllerutil.ContainsFinalizer(&pvc, v1alpha1.MoveFinalizer) {
		return client.IgnoreNotFound(err)
	}
	return r.Patch(ctx, pv, func() { Take(pv) })
}

// startClock counts from now, so that annotating a class deletes nothing that was released long ago.
func (r *Reconciler) startClock(ctx context.Context, pv *corev1.PersistentVolume) error {
	var class storagev1.StorageClass
	if err := r.Cache.Get(ctx, client.ObjectKey{Name: pv.Spec.StorageClassName}, &class); err != nil {
		return client.IgnoreNotFound(err)
	}
	keepFor, set, err := KeepAfterDelete(&class)
	if err != nil {
		r.Events.Eventf(&class, nil, corev1.EventTypeWarning, "InvalidAnnotation", "Expire", "%v", err)
	}
	if !set {
		return nil
	}
	return r.Patch(ctx, pv, func() { SetExpiry(pv, keepFor) })
}

// expire deletes the disk, and then the PV. The cache may not know yet that someone has taken the PV back.
func (r *Reconciler) expire(ctx context.Context, pv *corev1.PersistentVolume) error {
	var latest corev1.PersistentVolume
	err := r.Kube.Get(ctx, client.ObjectKeyFromObject(pv), &latest)
	if err != nil || latest.ResourceVersion != pv.ResourceVersion {
		return client.IgnoreNotFound(err)
	}
	id, _ := kube.DiskID(pv)
	disk, err := r.Cloud.Disk(ctx, id)
	if err != nil && cloud.KindOf(err) != cloud.NotFound {
		return err
	}
	if attachedWhileKept(pv, disk) {
		r.Events.Eventf(pv, nil, corev1.EventTypeWarning, "NotDeleted", "Expire",
			"disk %s has been attached since its PV was released, so it may have new data and is kept for good", id)
		return r.Patch(ctx, pv, func() { pv.Annotations[v1alpha1.DeleteAfterAnnotation] = "never" })
	}
	if err := DeleteDisk(ctx, r.Env, id, pv.Name); err != nil {
		return err
	}
	r.Events.Eventf(pv, nil, corev1.EventTypeNormal, "Expired", "Expire", "deleted disk %s", id)
	return r.Delete(ctx, pv)
}
