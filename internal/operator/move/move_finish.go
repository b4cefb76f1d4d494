package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/move/plan"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/pkg/cloud"
)

// checkSwitched proves that the old disks are not the only ones.
func (p *pass) checkSwitched(ctx context.Context) error {
	s, err := p.readNamespace(ctx)
	if err != nil {
		return err
	}
	for _, l := range p.legs {
		_, err := p.Cloud.Disk(ctx, plan.ID(l.Target.Disk))
		if err != nil && cloud.KindOf(err) != cloud.NotFound {
			return err
		}
		switch claim := s.Claim(p.move.Namespace, l.Claim.Name); {
		case err == nil && l.target == nil && live(claim) && claim.Spec.VolumeName == l.Target.Volume:
			return plan.Wait(v1alpha1.Blocked, "claim %s has lost its new volume, but not the disk; run kubectl platter adopt pvc/%[1]s -n %s first", claim.Name, claim.Namespace)
		case err != nil || !takes(claim, l.target):
			return plan.Wait(v1alpha1.Blocked, "claim %s is no longer on its new disk, so the old one is kept; kubectl platter move abort %s -n %s --discard-writes goes back to it",
				l.Claim.Name, p.move.Name, p.move.Namespace)
		}
	}
	return nil
}

// finish hands the old volumes to their reclaim policy.
func (p *pass) finish(ctx context.Context) error {
	s, err := p.readNamespace(ctx)
	if err != nil {
		return err
	}
	for _, l := range p.legs {
		// An abort that was declined halfway has left its finalizer.
		if p.holds(l.target) {
			if err := p.freeClaim(ctx, s.Claim(p.move.Namespace, l.Claim.Name)); err != nil {
				return err
			}
		}
	}
	return p.eachLeg(ctx, func(ctx context.Context, _ int, l leg) error {
		if p.holds(l.source) && l.ReclaimPolicy == corev1.PersistentVolumeReclaimDelete {
			if err := p.discardSource(ctx, l); err != nil {
				return err
			}
		}
		if err := p.deleteSnapshots(ctx, l); err != nil {
			return err
		}
		return errors.Join(p.letGo(ctx, l.source, corev1.PersistentVolumeReclaimRetain), p.letGo(ctx, l.target, ""))
	})
}

func (p *pass) discardSource(ctx context.Context, l leg) error {
	if l.source.Status.Phase == corev1.VolumeBound {
		return plan.Wait(v1alpha1.Waiting, "volume %s has yet to be released", l.source.Name)
	}
	disk, err := p.sourceDisk(ctx, l)
	if err == nil {
		err = p.deleteDisk(ctx, disk.ID, l.source.Name)
	}
	if err != nil && cloud.KindOf(err) != cloud.NotFound {
		return err
	}
	return p.removeHeld(ctx, l.source)
}

// deleteDisk refuses a disk that a volume other than own refers to. The cloud refuses one that is attached.
func (p *pass) deleteDisk(ctx context.Context, id cloud.DiskID, own string) error {
	var volumes corev1.PersistentVolumeList
	if err := reconciler.ListAll(ctx, p.Kube, "", &volumes); err != nil {
		return err
	}
	if other := plan.OtherVolumeOf(volumes.Items, id, own); other != "" {
		return plan.Wait(v1alpha1.Blocked, "disk %s is not deleted while volume %s refers to it", id.Name, other)
	}
	if err := p.Cloud.DeleteDisk(ctx, id); err != nil {
		return fmt.Errorf("delete disk %s: %w", id.Name, err)
	}
	return nil
}

func (p *pass) deleteSnapshots(ctx context.Context, l leg) error {
	for _, name := range l.Snapshots {
		if err := p.Cloud.DeleteSnapshot(ctx, plan.SnapshotNamed(*l.MovedVolume, name)); err != nil {
			return fmt.Errorf("delete snapshot %s: %w", name, err)
		}
	}
	return nil
}

// freeClaim takes the move's finalizer off a claim, which may be nil.
func (p *pass) freeClaim(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	if claim == nil {
		return nil
	}
	return client.IgnoreNotFound(p.Patch(ctx, claim, func() { controllerutil.RemoveFinalizer(claim, v1alpha1.MoveFinalizer) }))
}

// letGo ends the move's hold on a volume, if it has one. An empty policy leaves the volume's as it is.
func (p *pass) letGo(ctx context.Context, volume *corev1.PersistentVolume, policy corev1.PersistentVolumeReclaimPolicy) error {
	if !p.holds(volume) {
		return nil
	}
	if err := p.unreserve(ctx, volume); err != nil {
		return err
	}
	return client.IgnoreNotFound(p.Patch(ctx, volume, func() {
		delete(volume.Annotations, v1alpha1.HeldByAnnotation)
		controllerutil.RemoveFinalizer(volume, v1alpha1.MoveFinalizer)
		volume.Spec.PersistentVolumeReclaimPolicy = cmp.Or(policy, volume.Spec.PersistentVolumeReclaimPolicy)
	}))
}

// removeHeld deletes a volume that has the move's finalizer. Its disk is not touched.
func (p *pass) removeHeld(ctx context.Context, volume *corev1.PersistentVolume) error {
	if volume.DeletionTimestamp == nil {
		if err := p.Delete(ctx, volume); err != nil {
			return err
		}
	}
	if err := p.Kube.Get(ctx, client.ObjectKeyFromObject(volume), volume); err != nil {
		return client.IgnoreNotFound(err)
	}
	return p.letGo(ctx, volume, corev1.PersistentVolumeReclaimRetain)
}
