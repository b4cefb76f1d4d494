package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/move/plan"
	"github.com/platter-csi/platter/internal/state"
)

// wokenAnnotation is touched to have Kubernetes look at an object again now.
const wokenAnnotation = v1alpha1.Group + "/woken"

// errWrongEnd means that a claim is live on the volume that it should leave, and has to be fenced again.
var errWrongEnd = errors.New("a claim is bound to the other volume")

// rebind makes the claims again on one end of the move, and returns nil once all are bound there.
// A claim's name is let go only while a volume is reserved for it, so whoever
// creates the claim, be it this controller or a StatefulSet, gets that volume.
func (p *pass) rebind(ctx context.Context, s *state.State, to, from func(leg) end) error {
	for _, l := range p.legs {
		if err := p.reserve(ctx, s, l, to(l).volume, from(l).volume); err != nil {
			return err
		}
	}
	if err := p.evict(ctx, scheduledUsers(s, p.claimsWhere(s, isFenced))); err != nil {
		return err
	}
	var waits []error
	for _, l := range p.legs {
		waits = append(waits, p.replaceClaim(ctx, l, s.Claim(p.move.Namespace, l.Claim.Name), to(l)))
	}
	return cmp.Or(waits...)
}

func live(claim *corev1.PersistentVolumeClaim) bool {
	return claim != nil && claim.DeletionTimestamp == nil
}

// takes reports whether the claim has the volume, or is in the middle of being bound to it.
func takes(claim *corev1.PersistentVolumeClaim, volume *corev1.PersistentVolume) bool {
	return live(claim) && volume != nil &&
		(claim.Spec.VolumeName == volume.Name || (volume.Spec.ClaimRef != nil && volume.Spec.ClaimRef.UID == claim.UID))
}

// reserve returns nil once wanted is the only volume that a claim of this name can get.
func (p *pass) reserve(ctx context.Context, s *state.State, l leg, wanted, other *corev1.PersistentVolume) error {
	claim := s.Claim(p.move.Namespace, l.Claim.Name)
	if takes(claim, other) {
		return errWrongEnd
	}
	if !takes(claim, wanted) {
		reserved, err := plan.Reserve(s, wanted, p.move.Namespace, l.Claim.Name)
		if err != nil {
			return plan.Wait(v1alpha1.Blocked, "%v", err)
		}
		if err := p.Patch(ctx, wanted, func() { wanted.Spec = reserved.Spec }); err != nil {
			return err
		}
		// Until then the binder may not know of the reservation.
		if wanted.Status.Phase != corev1.VolumeAvailable {
			return plan.Wait(v1alpha1.Waiting, "volume %s has yet to become Available", wanted.Name)
		}
	}
	return p.unreserve(ctx, other)
}

// unreserve leaves the volume Released. Its claimRef is never cleared, since any claim could then take
// the data, and gets a UID that no claim has, since the binder clears one whose claim is bound elsewhere.
func (p *pass) unreserve(ctx context.Context, volume *corev1.PersistentVolume) error {
	if volume == nil || volume.Spec.ClaimRef == nil || volume.Spec.ClaimRef.UID != "" {
		return nil
	}
	return p.Patch(ctx, volume, func() { volume.Spec.ClaimRef.UID = p.move.UID })
}

// replaceClaim takes one claim a step further, and returns nil once it is bound.
func (p *pass) replaceClaim(ctx context.Context, l leg, claim *corev1.PersistentVolumeClaim, to end) error {
	switch {
	case claim == nil:
		return p.createClaim(ctx, l, to)
	case !live(claim) && !slices.Equal(claim.Finalizers, []string{v1alpha1.MoveFinalizer}):
		// Ours goes last, so that the name is free for an instant only.
		return plan.Wait(v1alpha1.Waiting, "claim %s still has the finalizers %v", claim.Name, claim.Finalizers)
	case !live(claim):
		if err := p.releaseClaim(ctx, l, claim); err != nil {
			return err
		}
		return p.createClaim(ctx, l, to)
	case claim.Spec.VolumeName != "" && claim.Spec.VolumeName != to.Volume:
		return plan.Wait(v1alpha1.Blocked, "someone has made claim %s again, on volume %s; the data is safe on disk %s, and is bound once you delete that claim and its pod",
			claim.Name, claim.Spec.VolumeName, to.Disk)
	case to.volume.Status.Phase != corev1.VolumeBound || to.volume.Spec.ClaimRef.UID != claim.UID:
		return awaitBinding(claim, to)
	case claim.Status.Phase != corev1.ClaimBound:
		// The binder often loses a race with itself half-way, and would try again only after 15 seconds.
		err := p.Patch(ctx, claim, func() { metav1.SetMetaDataAnnotation(&claim.ObjectMeta, wokenAnnotation, "true") })
		return cmp.Or(err, awaitBinding(claim, to))
	case claim.UID == l.Claim.UID:
		return nil
	}
	return p.restoreMetadata(ctx, claim, plan.RestoreClaim(p.move.Namespace, l.Claim, to.Location, nil))
}

// releaseClaim journals the claim's last metadata, and lets it go.
func (p *pass) releaseClaim(ctx context.Context, l leg, claim *corev1.PersistentVolumeClaim) error {
	// One that a StatefulSet made, and that was fenced before it was mended, has only the template's.
	if claim.UID == l.Claim.UID || claim.Annotations[v1alpha1.DiskAnnotation] != "" {
		saved := plan.SaveClaim(claim)
		l.Claim.Labels, l.Claim.Annotations, l.Claim.OwnerReferences = saved.Labels, saved.Annotations, saved.OwnerReferences
		delete(l.Claim.Annotations, wokenAnnotation)
	}
	if err := p.save(ctx); err != nil {
		return err
	}
	return client.IgnoreNotFound(p.Patch(ctx, claim, func() { controllerutil.RemoveFinalizer(claim, v1alpha1.MoveFinalizer) }))
}

func (p *pass) createClaim(ctx context.Context, l leg, to end) error {
	claim := plan.RestoreClaim(p.move.Namespace, l.Claim, to.Location, to.volume.Spec.VolumeMode)
	if err := p.Kube.Create(ctx, claim); client.IgnoreAlreadyExists(err) != nil {
		return fmt.Errorf("create claim %s: %w", claim.Name, err)
	}
	return awaitBinding(claim, to)
}

func awaitBinding(claim *corev1.PersistentVolumeClaim, to end) error {
	return plan.Wait(v1alpha1.Waiting, "claim %s has yet to be bound to volume %s", claim.Name, to.Volume)
}

// restoreMetadata mends a claim that its StatefulSet made first, from the template.
func (p *pass) restoreMetadata(ctx context.Context, claim, wanted *corev1.PersistentVolumeClaim) error {
	return p.Patch(ctx, claim, func() {
		delete(claim.Annotations, wokenAnnotation)
		if claim.Annotations[v1alpha1.DiskAnnotation] == wanted.Annotations[v1alpha1.DiskAnnotation] {
			return
		}
		for key, value := range wanted.Labels {
			metav1.SetMetaDataLabel(&claim.ObjectMeta, key, value)
		}
		for key, value := range wanted.Annotations {
			metav1.SetMetaDataAnnotation(&claim.ObjectMeta, key, value)
		}
		claim.OwnerReferences = wanted.OwnerReferences
		claim.Spec.VolumeAttributesClassName = cmp.Or(wanted.Spec.VolumeAttributesClassName, claim.Spec.VolumeAttributesClassName)
	})
}
