package move

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/backup"
	"github.com/platter-csi/platter/internal/operator/move/plan"
	"github.com/platter-csi/platter/internal/operator/swap"
	"github.com/platter-csi/platter/pkg/cloud"
)

// retainWithin is how long a backup that has just been taken may be unknown to the controller.
const retainWithin = time.Minute

// restoreFill fills the new disks from backups while the pods still run, so that they are down only for a restart.
type restoreFill struct{}

// resolve reads from the cache. What keeps a backup from being deleted is backup.Hold, which fails on a stale one.
func resolve(ctx context.Context, s *swap.Swap, sources ...v1alpha1.Source) (map[string]backup.Backup, error) {
	var err error
	backups := map[string]backup.Backup{}
	for _, source := range sources {
		if _, known := backups[source.BackupUID]; !known && err == nil {
			backups[source.BackupUID], err = backup.Resolve(ctx, s.Cache, types.UID(source.BackupUID))
		}
	}
	switch {
	case err == nil:
		return backups, nil
	case !errors.Is(err, backup.ErrNotFound):
		return nil, err
	case time.Since(s.Move.CreationTimestamp.Time) < retainWithin:
		return nil, swap.Wait(v1alpha1.Waiting, "%v", err)
	}
	return nil, swap.Refuse(v1alpha1.Infeasible, "%v", err)
}

func (restoreFill) Plan(ctx context.Context, s *swap.Swap) (swap.Plan, error) {
	backups, err := resolve(ctx, s, s.Move.Spec.Sources...)
	if err != nil {
		return swap.Plan{}, err
	}
	// A restore is the way out of a dead zone, so it does without the old disks.
	planned, _, err := planMove(ctx, s, backups)
	if err != nil {
		return swap.Plan{}, err
	}
	return swapPlan(planned), nil
}

func restorePlanner(ctx context.Context, s *swap.Swap, sources ...v1alpha1.Source) (plan.Planner, error) {
	backups, err := resolve(ctx, s, sources...)
	if err != nil {
		return plan.Planner{}, err
	}
	planner, err := volumePlanner(ctx, s)
	planner.Backups = backups
	return planner, err
}

func (restoreFill) Prepare(ctx context.Context, s *swap.Swap) error {
	if prepared(s) {
		return nil
	}
	planner, err := restorePlanner(ctx, s, s.Move.Spec.Sources...)
	if err != nil {
		return err
	}
	for _, b := range planner.Backups {
		if err := backup.Hold(ctx, s.Kube, b, client.ObjectKeyFromObject(s.Move)); err != nil {
			return err
		}
	}
	return s.Each(func(v *swap.Volume) error {
		if v.Checked {
			return nil
		}
		var old cloud.Disk
		// If the plan could not read the old disk, its zone is not asked again.
		if v.SourceDiskUID != "" {
			old, _ = s.ReadOldDisk(ctx, v) // it is guessed otherwise
		}
		made, err := newVolume(planner, s, v, old)
		if err != nil {
			return err
		}
		err = restoreDisk(ctx, s, v, made.Disk)
		v.Checked = err == nil
		return err
	})
}

// Fill has work only if a new disk has gone since it was made.
func (f restoreFill) Fill(ctx context.Context, s *swap.Swap) error { return f.Prepare(ctx, s) }

func (restoreFill) PV(ctx context.Context, s *swap.Swap, v *swap.Volume) (*corev1.PersistentVolume, error) {
	planner, err := restorePlanner(ctx, s, s.Move.Spec.SourceOf(v.Claim.Name))
	if err != nil {
		return nil, err
	}
	made, err := newVolume(planner, s, v, cloud.Disk{})
	if err != nil {
		return nil, err
	}
	pv, err := pvOfRestored(ctx, s, v, made, made.Disk.Source.Snapshot.Name)
	v.Checked = v.Checked && !errors.Is(err, swap.ErrRepeat)
	return pv, err
}
