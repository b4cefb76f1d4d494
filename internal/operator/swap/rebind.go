package swap

import (
	"cmp"
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/platter-csi/platter/api/v1alpha1"
)

// wokenAnnotation is touched to have Kubernetes look at an object again now.
const wokenAnnotation = v1alpha1.Group + "/woken"

func (s *Swap) bindNew(ctx context.Context) error {
	if err := s.createPVs(ctx); err != nil {
		return err
	}
	if err := s.rebind(ctx, newEnd, oldEnd); err != nil {
		return err
	}
	// Only here, so that a policy which someone sets afterwards stays.
	for _, v := range s.Volumes {
		if err := s.setPolicy(ctx, v.NewPV, v.newPolicy()); err != nil {
			return err
		}
	}
	return nil
}

func (v *Volume) newPolicy() corev1.PersistentVolumeReclaimPolicy {
	return cmp.Or(v.NewReclaimPolicy, v.ReclaimPolicy, corev1.PersistentVolumeReclaimRetain)
}

// createPVs gives each new disk its PV. Until the first PVC is let go, it checks each time that all disks are current.
func (s *Swap) createPVs(ctx context.Context) error {
	untouched := len(s.volumesWhere((*Volume).original)) == len(s.Volumes)
	wanted := make([]*corev1.PersistentVolume, len(s.Volumes))
	err := All(s.Volumes, func(i int, v *Volume) (err error) {
		if untouched || v.NewPV == nil {
			wanted[i], err = s.fill.PV(ctx, s, v)
		}
		return err
	})
	for i, v := range s.Volumes {
		switch {
		case errors.Is(err, ErrRepeat) && untouched && v.NewPV != nil:
			// The next disk may be larger than this PV says.
			if err := s.deletePV(ctx, v.NewPV); err != nil {
				return err
			}
		case err == nil && v.NewPV == nil:
			metav1.SetMetaDataAnnotation(&wanted[i].ObjectMeta, v1alpha1.HeldByAnnotation, s.Move.Key())
			if err := s.Kube.Create(ctx, wanted[i]); err != nil {
				return denied(err, "create PV "+wanted[i].Name)
			}
			v.NewPV = wanted[i]
		}
	}
	return err
}

func (s *Swap) bindOld(ctx context.Context) error {
	for _, v := range s.Volumes {
		if v.OldPV == nil && v.Source.Volume != "" {
			return s.missingOldPV(v)
		}
		if err := s.renewOldPV(ctx, v); err != nil {
			return err
		}
	}
	return s.rebind(ctx, oldEnd, newEnd)
}

// renewOldPV puts a stand-in in the place of an old PV that cannot be reserved for its PVC.
func (s *Swap) renewOldPV(ctx context.Context, v *Volume) error {
	if v.OldPV == nil {
		return nil
	}
	if standIn, _ := StandIn(s.Namespace, s.Move, v.OldPV); standIn != nil && !takes(v.PVC, v.OldPV) {
		if err := s.Kube.Create(ctx, standIn); client.IgnoreAlreadyExists(err) != nil {
			return denied(err, "create PV "+standIn.Name)
		}
		v.Source.Volume = standIn.Name
		if err := s.Save(ctx); err != nil {
			return err
		}
		return Wait(v1alpha1.Binding, "PV %s takes the place of %s", standIn.Name, v.OldPV.Name)
	}
	replaced, err := readPV(ctx, s.Env, v.OldPV.Annotations[replacesAnnotation])
	if !s.holds(replaced) {
		return err
	}
	return s.deletePV(ctx, replaced)
}

// rebind creates the PVCs again on one end, and returns nil once all are bound there.
// A PVC's name is let go only while a PV is reserved for it, so whoever
// creates the PVC, be it this controller or a StatefulSet, gets that PV.
func (s *Swap) rebind(ctx context.Context, to, from func(*Volume) end) error {
	// A PVC that had no PV before the move has none to go back to.
	volumes := s.volumesWhere(func(v *Volume) bool { return to(v).pv != nil })
	if len(volumes) == 0 {
		return nil
	}
	var waits []error
	for _, v := range volumes {
		waits = append(waits, s.reserve(ctx, v, to(v).pv, from(v).pv))
	}
	if err := Gravest(waits...); err != nil {
		return err
	}
	// No replica starts again before all have stopped.
	if err := s.awaitStop(ctx); err != nil {
		return err
	}
	for _, v := range volumes {
		err := s.replaceClaim(ctx, v, to)
		if mustReread(err) {
			return err
		}
		waits = append(waits, err)
	}
	return Gravest(waits...)
}

// reserve returns nil once wanted is the only PV that a PVC of this name can get.
func (s *Swap) reserve(ctx context.Context, v *Volume, wanted, other *corev1.PersistentVolume) error {
	if takes(v.PVC, other) {
		return ErrRepeat
	}
	if takes(v.PVC, wanted) {
		return s.unreserve(ctx, other)
	}
	reserved, err := Reserve(s.Namespace, wanted, s.Move.Namespace, v.Claim.Name)
	if err != nil {
		return Wait(v1alpha1.Blocked, "%v", err)
	}
	if err := s.Patch(ctx, wanted, func() { wanted.Spec = reserved.Spec }); err != nil {
		return err
	}
	// Until then the binder may not know of the reservation.
	if wanted.Status.Phase != corev1.VolumeAvailable {
		return Wait(v1alpha1.Binding, "PV %s has yet to become Available", wanted.Name)
	}
	return s.unreserve(ctx, other)
}

// unreserve leaves the PV Released. Its claimRef is never cleared, since any PVC could then take the
// data, and gets a UID that no PVC has, since the binder clears one whose PVC is bound elsewhere.
func (s *Swap) unreserve(ctx context.Context, pv *corev1.PersistentVolume) error {
	if pv == nil || pv.Spec.ClaimRef == nil || pv.Spec.ClaimRef.UID != "" {
		return nil
	}
	return s.Patch(ctx, pv, func() { pv.Spec.ClaimRef.UID = s.Move.UID })
}

// replaceClaim takes one PVC a step further, and returns nil once it is bound.
func (s *Swap) replaceClaim(ctx context.Context, v *Volume, side func(*Volume) end) error {
	pvc, to := v.PVC, side(v)
	binding := Wait(v1alpha1.Binding, "PVC %s has yet to be bound to PV %s", v.Claim.Name, to.Volume)
	switch {
	case pvc == nil:
		return cmp.Or(s.createClaim(ctx, v, to), binding)
	case !live(pvc) && !slices.Equal(pvc.Finalizers, []string{v1alpha1.MoveFinalizer}):
		// Ours goes last, so that the name is free for an instant only.
		return Wait(v1alpha1.Binding, "PVC %s still has the finalizers %v", pvc.Name, pvc.Finalizers)
	case !live(pvc):
		if err := s.releaseClaim(ctx, v); err != nil {
			return err
		}
		return cmp.Or(s.createClaim(ctx, v, side(v)), binding)
	case pvc.Spec.VolumeName != "" && pvc.Spec.VolumeName != to.Volume:
		return Wait(v1alpha1.ClaimReplaced, "someone has created PVC %s again, on PV %s; the data is safe on disk "+
			"%s, and is bound once you delete that PVC and its pod", pvc.Name, pvc.Spec.VolumeName, to.Disk)
	case s.unlikeSaved(v, to):
		return cmp.Or(s.deleteClaims(ctx, []*Volume{v}), binding)
	case to.pv.Status.Phase != corev1.VolumeBound || !bound(pvc, to.pv):
		return binding
	case pvc.Status.Phase != corev1.ClaimBound:
		// The binder often loses a race with itself half-way, and would try again only after 15 seconds.
		err := s.Patch(ctx, pvc, func() { metav1.SetMetaDataAnnotation(&pvc.ObjectMeta, wokenAnnotation, "true") })
		return cmp.Or(err, binding)
	}
	return s.completeClaim(ctx, v, to)
}

// unlikeSaved reports whether a StatefulSet has created the PVC first, with a class or size from its template that
// is not the PVC's. Neither can be corrected, so such a PVC is replaced once more unless a pod runs on it already.
func (s *Swap) unlikeSaved(v *Volume, to end) bool {
	pvc := v.PVC
	running := func(pod *corev1.Pod) bool { return pod.Status.Phase != corev1.PodPending }
	if v.original() || pvc.Annotations[v1alpha1.DiskAnnotation] != "" ||
		slices.ContainsFunc(s.Namespace.PodsUsing(pvc.Namespace, pvc.Name), running) {
		return false
	}
	return volumehelper.GetPersistentVolumeClaimClass(pvc) != to.Class ||
		pvc.Spec.Resources.Requests.Storage().Value() < v.Claim.RequestBytes
}

// releaseClaim journals the PVC as it last was, and lets it go.
func (s *Swap) releaseClaim(ctx context.Context, v *Volume) error {
	s.refreshClaim(v)
	if err := s.Save(ctx); err != nil {
		return err
	}
	return s.setClaimFinalizer(ctx, v.PVC, controllerutil.RemoveFinalizer)
}

func (s *Swap) createClaim(ctx context.Context, v *Volume, to end) error {
	err := s.Kube.Create(ctx, s.claimOn(v, to))
	return denied(client.IgnoreAlreadyExists(err), "create PVC "+v.Claim.Name+" again")
}

// completeClaim frees a bound PVC of the move's finalizer. One that its
// StatefulSet created first, from the template, gets what the old PVC had.
func (s *Swap) completeClaim(ctx context.Context, v *Volume, to end) error {
	pvc, wanted := v.PVC, s.claimOn(v, to)
	if pvc.Annotations[v1alpha1.DiskAnnotation] == "" &&
		pvc.Spec.Resources.Requests.Storage().Value() < v.Claim.RequestBytes {
		grown := pvc.DeepCopy()
		err := s.Patch(ctx, grown, func() { grown.Spec.Resources.Requests = wanted.Spec.Resources.Requests })
		// The template's class may not allow expansion.
		if err == nil {
			pvc = grown
		} else if !apierrors.IsForbidden(err) {
			return err
		}
	}
	return s.Patch(ctx, pvc, func() {
		controllerutil.RemoveFinalizer(pvc, v1alpha1.MoveFinalizer)
		delete(pvc.Annotations, wokenAnnotation)
		if v.original() || pvc.Annotations[v1alpha1.DiskAnnotation] == to.Disk {
			return
		}
		for key, value := range wanted.Labels {
			metav1.SetMetaDataLabel(&pvc.ObjectMeta, key, value)
		}
		for key, value := range wanted.Annotations {
			metav1.SetMetaDataAnnotation(&pvc.ObjectMeta, key, value)
		}
		pvc.OwnerReferences = wanted.OwnerReferences
		pvc.Spec.VolumeAttributesClassName = cmp.Or(
			wanted.Spec.VolumeAttributesClassName, pvc.Spec.VolumeAttributesClassName)
	})
}
