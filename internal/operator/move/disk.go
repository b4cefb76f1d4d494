package move

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/move/plan"
	"github.com/platter-csi/platter/internal/operator/recyclebin"
	"github.com/platter-csi/platter/internal/operator/swap"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/cloud/gce"
)

// newVolume works out the new disk and its PV. An old disk that is zero could not be read, and is guessed.
func newVolume(planner plan.Planner, s *swap.Swap, v *swap.Volume, old cloud.Disk) (plan.NewVolume, error) {
	if old.UID == 0 && v.OldPV != nil {
		old = planner.GuessDisk(v.OldPV)
	}
	made, err := planner.NewVolume(s.Move, *v.MovedVolume, plan.Origin{PV: v.OldPV, Disk: old})
	if err != nil {
		return made, swap.Refuse(v1alpha1.Infeasible, "%v", err)
	}
	return made, nil
}

func ensureDisk(ctx context.Context, client *gce.Client, id cloud.DiskID, spec cloud.DiskSpec) (cloud.Disk, error) {
	disk, err := client.EnsureDisk(ctx, gce.DiskRequest{
		Name: id.Name, Tags: spec.Tags, Zones: spec.Zones,
		Plan: func(context.Context) (cloud.DiskSpec, error) { return spec, nil },
	})
	if err != nil {
		return disk, fmt.Errorf("create a %s disk of %d GiB in %s: %w", spec.Type, spec.SizeGiB, id.Location(), err)
	}
	return disk, nil
}

// restoreDisk returns nil once the new disk is ready. It replaces one that is too small, or from another snapshot.
func restoreDisk(ctx context.Context, s *swap.Swap, v *swap.Volume, spec cloud.DiskSpec) error {
	id, env, own := swap.DiskID(v.Target), s.Env, v.Target.Volume
	return s.Background(ctx, swap.Task{
		Message: fmt.Sprintf("restoring %d GiB for PVC %s in %s", spec.SizeGiB, v.Claim.Name, id.Location()),
		Version: spec.Source.Snapshot.Name, Reason: v1alpha1.CreatingDisk,
		Do: func(ctx context.Context) error {
			disk, err := ensureDisk(ctx, env.Cloud, id, spec)
			if err != nil || (disk.Source.Snapshot.Name == spec.Source.Snapshot.Name && disk.SizeGiB >= spec.SizeGiB) {
				return err
			}
			if disk.EverAttached() {
				return swap.Refuse(v1alpha1.DiskInUse, "disk %s is out of date, but has been attached", id.Name)
			}
			if err := recyclebin.DeleteDisk(ctx, env, id, own); err != nil {
				return err
			}
			_, err = ensureDisk(ctx, env.Cloud, id, spec)
			return err
		},
		Copying: func(ctx context.Context) bool {
			disk, _ := s.ReadDisk(ctx, id) // no answer is no progress
			return disk.Status == cloud.StatusCreating || disk.Status == cloud.StatusRestoring
		},
	})
}

// pvOfRestored returns the PV for the new disk, or swap.ErrRepeat unless that is ready and from this snapshot.
func pvOfRestored(
	ctx context.Context, s *swap.Swap, v *swap.Volume, made plan.NewVolume, snapshot string,
) (*corev1.PersistentVolume, error) {
	disk, err := s.ReadDisk(ctx, swap.DiskID(v.Target))
	if err != nil && cloud.KindOf(err) != cloud.NotFound {
		return nil, err
	}
	if disk.Status != cloud.StatusReady || disk.Source.Snapshot.Name != snapshot {
		return nil, swap.ErrRepeat
	}
	// If the PVC has asked for more since, the resizer sees to that.
	made.PV.Spec.Capacity[corev1.ResourceStorage] = *resource.NewQuantity(disk.SizeGiB*cloud.GiB, resource.BinarySI)
	return made.PV, nil
}
