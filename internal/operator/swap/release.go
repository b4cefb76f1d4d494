package swap

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/recyclebin"
	"github.com/platter-csi/platter/pkg/cloud"
)

// A disk is deleted at once only if all that is on it is also on the disk that its PVC keeps.
// Any other goes to the recycle bin.

// deleteWithin is how long the end of a move waits for a disk's deletion. The recycle bin then takes that over.
const deleteWithin = 2 * time.Minute

// releaseOld ends the move on the new disks.
func (s *Swap) releaseOld(ctx context.Context) error {
	// A replica's old disks are of use only together, so all are kept if one is.
	superseded := s.absentPod() == "" && s.Each(func(v *Volume) error { return s.checkSuperseded(ctx, v) }) == nil
	return s.Each(func(v *Volume) error {
		if s.holds(v.NewPV) {
			if err := s.freeClaim(ctx, v); err != nil {
				return err
			}
		}
		if err := s.releasePV(ctx, v.NewPV, recyclebin.Take); err != nil {
			return err
		}
		if err := s.discardOld(ctx, v, superseded); err != nil {
			return err
		}
		return s.deleteSnapshots(ctx, v)
	})
}

var errNotSuperseded = errors.New("the old disk has data that is on no other")

func (s *Swap) checkSuperseded(ctx context.Context, v *Volume) error {
	if v.OldPV == nil {
		return nil
	}
	oldDisk, err := s.ReadOldDisk(ctx, v)
	if cloud.KindOf(err) == cloud.NotFound {
		return nil
	}
	copier, copies := s.fill.(Copier)
	if err != nil || !copies || !takes(v.PVC, v.NewPV) {
		return errNotSuperseded
	}
	newDisk, err := s.ReadDisk(ctx, DiskID(v.Target))
	if err != nil || !copier.HasAllWrites(v, oldDisk, newDisk) {
		return errNotSuperseded
	}
	return nil
}

func (s *Swap) discardOld(ctx context.Context, v *Volume, superseded bool) error {
	if !s.holds(v.OldPV) {
		return nil
	}
	if !superseded || v.ReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
		return s.keep(ctx, v.OldPV, v.ReclaimPolicy, recyclebin.KeepFor)
	}
	disk, err := s.ReadOldDisk(ctx, v)
	if err == nil {
		err = s.deleteDisk(ctx, disk.ID, v.OldPV)
	}
	switch {
	case err == nil || cloud.KindOf(err) == cloud.NotFound:
		return s.deletePV(ctx, v.OldPV)
	case time.Since(s.phaseSince()) > deleteWithin:
		return s.keep(ctx, v.OldPV, v.ReclaimPolicy, 0)
	}
	return err
}

// releaseNew ends the move on the old disks.
// It frees the PVCs and the old PVs first, which need not wait for the cloud.
func (s *Swap) releaseNew(ctx context.Context) error {
	for _, v := range s.Volumes {
		// If another move holds the PV, the PVC's finalizer is that move's too.
		if holder := holderOf(v.OldPV); holder == "" || holder == s.Move.Key() {
			if err := s.freeClaim(ctx, v); err != nil {
				return err
			}
		}
		err := s.releasePV(ctx, v.OldPV, func(pv *corev1.PersistentVolume) {
			if live(v.PVC) || len(s.Move.Spec.Sources) == 0 {
				pv.Spec.PersistentVolumeReclaimPolicy = v.ReclaimPolicy
			} else {
				// Whoever began a restore or an adoption wants this PVC, so its disk does not go with it at once.
				recyclebin.Put(pv, v.ReclaimPolicy, recyclebin.KeepFor)
			}
		})
		if err != nil {
			return err
		}
	}
	if err := s.wakeStatefulSets(ctx); err != nil {
		return err
	}
	return s.Each(func(v *Volume) error {
		if err := s.discardNew(ctx, v); err != nil {
			return err
		}
		return s.deleteSnapshots(ctx, v)
	})
}

// discardNew gives up the new disk and its PV.
func (s *Swap) discardNew(ctx context.Context, v *Volume) error {
	failure := s.Move.Status.Failure
	switch {
	case v.NewPV != nil && !s.holds(v.NewPV), s.Move.Spec.Adopts() && v.NewPV == nil:
		return nil
	case s.Move.Spec.Adopts():
		return s.releasePV(ctx, v.NewPV, recyclebin.Renew)
	case v.NewPV != nil && failure != nil && failure.Reason == v1alpha1.NamespaceDeleted:
		// It may hold the latest data, which its policy decides about.
		return s.releasePV(ctx, v.NewPV, func(pv *corev1.PersistentVolume) {
			pv.Spec.PersistentVolumeReclaimPolicy = v.newPolicy()
		})
	}
	disk, err := s.ReadDisk(ctx, DiskID(v.Target))
	switch {
	case cloud.KindOf(err) == cloud.NotFound:
		return s.deletePV(ctx, v.NewPV)
	case v.NewPV != nil && (err != nil || disk.EverAttached()):
		return s.releasePV(ctx, v.NewPV, func(pv *corev1.PersistentVolume) {
			s.putInBin(pv, v.newPolicy(), recyclebin.KeepFor)
			recyclebin.SetExpiry(pv, recyclebin.KeepFor) // even with Retain, since the user has given these writes up
		})
	case err != nil:
		return err
	case disk.EverAttached():
		// Someone has removed its PV. The disk stays, and kubectl platter disks shows it.
		return nil
	}
	if err := s.deleteDisk(ctx, disk.ID, v.NewPV); err != nil {
		return err
	}
	return s.deletePV(ctx, v.NewPV)
}

// deleteDisk deletes a disk whose PV, which may be nil, has been released.
func (s *Swap) deleteDisk(ctx context.Context, id cloud.DiskID, pv *corev1.PersistentVolume) error {
	own := ""
	if pv != nil {
		if pv.Status.Phase == corev1.VolumeBound {
			return Wait(v1alpha1.CleaningUp, "PV %s has yet to be released", pv.Name)
		}
		own = pv.Name
	}
	return s.Background(ctx, Task{
		Message: "deleting disk " + id.Name, Reason: v1alpha1.CleaningUp,
		Do: func(ctx context.Context) error { return recyclebin.DeleteDisk(ctx, s.Env, id, own) },
	})
}

func (s *Swap) deleteSnapshots(ctx context.Context, v *Volume) error {
	if len(v.Snapshots) == 0 {
		return nil
	}
	journal := v.DeepCopy()
	return s.Background(ctx, Task{
		Message: "deleting the snapshots of PVC " + v.Claim.Name, Reason: v1alpha1.CleaningUp,
		Do: func(ctx context.Context) error { return s.deleteSnapshotsNow(ctx, journal) },
	})
}

func (r *Runner) deleteSnapshotsNow(ctx context.Context, v *v1alpha1.MovedVolume) (err error) {
	for _, name := range v.Snapshots {
		err = errors.Join(err, r.Cloud.DeleteSnapshot(ctx, SnapshotID(v.Target, name)))
	}
	return err
}

func (s *Swap) freeClaim(ctx context.Context, v *Volume) error {
	if v.PVC == nil {
		return nil
	}
	return s.setClaimFinalizer(ctx, v.PVC, controllerutil.RemoveFinalizer)
}

// keep hands a PV to the recycle bin.
func (s *Swap) keep(
	ctx context.Context, pv *corev1.PersistentVolume, policy corev1.PersistentVolumeReclaimPolicy, d time.Duration,
) error {
	return s.releasePV(ctx, pv, func(pv *corev1.PersistentVolume) { s.putInBin(pv, policy, d) })
}

// putInBin also names the move on the PV, which is how move undo finds it.
func (s *Swap) putInBin(pv *corev1.PersistentVolume, policy corev1.PersistentVolumeReclaimPolicy, d time.Duration) {
	recyclebin.Put(pv, policy, d)
	metav1.SetMetaDataAnnotation(&pv.ObjectMeta, v1alpha1.LeftByAnnotation, s.Move.Key())
}

// releasePV ends the move's hold on a PV, if it has one, and edits the PV in the same write.
func (s *Swap) releasePV(ctx context.Context, pv *corev1.PersistentVolume, edit func(*corev1.PersistentVolume)) error {
	if !s.holds(pv) {
		return nil
	}
	if err := s.unreserve(ctx, pv); err != nil {
		return err
	}
	return client.IgnoreNotFound(s.Patch(ctx, pv, func() {
		delete(pv.Annotations, v1alpha1.HeldByAnnotation)
		delete(pv.Annotations, v1alpha1.AdoptedByAnnotation)
		controllerutil.RemoveFinalizer(pv, v1alpha1.MoveFinalizer)
		edit(pv)
	}))
}

// deletePV deletes a held PV, which may be nil. Its disk is not touched.
func (s *Swap) deletePV(ctx context.Context, pv *corev1.PersistentVolume) error {
	if pv == nil {
		return nil
	}
	if pv.DeletionTimestamp == nil {
		if err := s.Delete(ctx, pv); err != nil {
			return err
		}
	}
	if err := s.Kube.Get(ctx, client.ObjectKeyFromObject(pv), pv); err != nil {
		return client.IgnoreNotFound(err)
	}
	return s.releasePV(ctx, pv, func(*corev1.PersistentVolume) {})
}
