package move

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/move/plan"
	"github.com/platter-csi/platter/internal/operator/swap"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/cloud/gce"
)

// copyFill fills each new disk from a snapshot that is taken of the old one once its pod has stopped.
type copyFill struct{}

func (copyFill) Plan(ctx context.Context, s *swap.Swap) (swap.Plan, error) {
	for _, name := range s.Move.Spec.Claims {
		if s.Namespace.Claim(s.Move.Namespace, name) == nil {
			return swap.Plan{}, swap.Refuse(v1alpha1.Infeasible, "%v", plan.NoSuchClaim(s.Move.Namespace, name))
		}
	}
	planned, unread, err := planMove(ctx, s, nil)
	if err != nil {
		return swap.Plan{}, err
	} else if unread != nil {
		return swap.Plan{}, unreadable(planned, unread)
	}
	if s.Move.Status.Phase == v1alpha1.Preparing {
		for _, made := range planned.Volumes {
			if err := awaitSnapshotSlot(ctx, s.Cloud, made.Origin.Disk); err != nil {
				return swap.Plan{}, err
			}
		}
	}
	return swapPlan(planned), nil
}

func unreadable(planned plan.Plan, err error) error {
	if cloud.KindOf(err) == cloud.Denied {
		return err
	}
	return swap.Wait(v1alpha1.CloudUnavailable,
		"a copy needs the disks in %v, or else restore a backup with --to-zone: %v",
		planned.Move.Status.Volumes[0].Source.Zones, err)
}

// Prepare takes a first snapshot, which leaves little for the final one to copy, and has the cloud make a trial disk.
func (copyFill) Prepare(ctx context.Context, s *swap.Swap) error {
	if prepared(s) {
		return nil
	}
	planner, err := volumePlanner(ctx, s)
	if err != nil {
		return err
	}
	old, trials := make([]cloud.Disk, len(s.Volumes)), make([]trialDisk, len(s.Volumes))
	err = swap.All(s.Volumes, func(i int, v *swap.Volume) (err error) {
		if old[i], err = s.ReadOldDisk(ctx, v); err != nil {
			return err
		}
		recordSnapshot(v, old[i])
		made, err := newVolume(planner, s, v, old[i])
		trials[i] = trialDisk{swap.DiskID(v.Target), made.Disk}
		return err
	})
	if err != nil {
		return err
	}
	if err := s.Save(ctx); err != nil {
		return err
	}
	trial := tryDisks(ctx, s, trials)
	snapshots := swap.All(s.Volumes, func(i int, v *swap.Volume) error { return takeSnapshot(ctx, s, v, old[i]) })
	if err := swap.Gravest(snapshots, trial); err != nil {
		return err
	}
	for _, v := range s.Volumes {
		v.Checked = true
	}
	return nil
}

func prepared(s *swap.Swap) bool {
	return !slices.ContainsFunc(s.Volumes, func(v *swap.Volume) bool { return !v.Checked })
}

type trialDisk struct {
	id   cloud.DiskID
	spec cloud.DiskSpec
}

// tryDisks creates blank disks like the new ones, all at once, and deletes them again. That finds a stock-out, a full
// quota, a key that cannot be used and a missing permission while the pod runs.
// It spends none of a snapshot's restores.
func tryDisks(ctx context.Context, s *swap.Swap, disks []trialDisk) error {
	client := s.Cloud
	return s.Background(ctx, swap.Task{
		Message: "checking that the cloud can create the new disks", Reason: v1alpha1.CheckingDestination,
		Do: func(ctx context.Context) error {
			created := swap.All(disks, func(_ int, disk trialDisk) error {
				disk.spec.Source = cloud.Source{}
				if disk.spec.AccessMode == cloud.ReadOnlyMany {
					disk.spec.AccessMode = cloud.ReadWriteSingle // a blank disk cannot be read-only
				}
				_, err := ensureDisk(ctx, client, disk.id, disk.spec)
				return err
			})
			deleted := swap.All(disks, func(_ int, disk trialDisk) error { return client.DeleteDisk(ctx, disk.id) })
			return swap.Gravest(created, deleted)
		},
	})
}

func (copyFill) Fill(ctx context.Context, s *swap.Swap) error {
	planner, err := volumePlanner(ctx, s)
	if err != nil {
		return err
	}
	attachments, err := s.LoadCached(ctx, state.Attachments, "")
	if err != nil {
		return err
	}
	old := make([]cloud.Disk, len(s.Volumes))
	err = swap.All(s.Volumes, func(i int, v *swap.Volume) (err error) {
		old[i], err = detachedDisk(ctx, s, v, attachments)
		return err
	})
	if err != nil {
		return err
	}
	if err := s.Save(ctx); err != nil {
		return err
	}
	return swap.All(s.Volumes, func(i int, v *swap.Volume) error {
		disk := old[i]
		if v.FinalSnapshot == "" {
			err := takeSnapshot(ctx, s, v, disk)
			if gce.TooFrequent(err) && s.Move.Status.Replica.Ready {
				return swap.Refuse(v1alpha1.SnapshotRateLimit, "%v; move the PVC again in an hour", err)
			} else if err != nil {
				return err
			}
			v.FinalSnapshot = snapshotName(v, disk)
		}
		made, err := newVolume(planner, s, v, disk)
		if err != nil {
			return err
		}
		made.Disk.Source.Snapshot.Name = v.FinalSnapshot
		return restoreDisk(ctx, s, v, made.Disk)
	})
}

// detachedDisk returns the old disk once nothing can write to it, and records its snapshot's name.
// It returns the zero Disk if the disk cannot be read, and the move has all that it needs from it.
func detachedDisk(ctx context.Context, s *swap.Swap, v *swap.Volume, attachments *state.State) (cloud.Disk, error) {
	if s.Move.Status.StaleCopy && v.OldPV != nil {
		snapshot, err := newestSnapshot(ctx, s, v)
		v.FinalSnapshot = snapshot.ID.Name
		return cloud.Disk{}, err
	}
	disk, err := s.ReadOldDisk(ctx, v)
	switch {
	case cloud.KindOf(err) == cloud.Transient && v.FinalSnapshot != "":
		// The PVC has been fenced since that snapshot, so nothing in the cluster has had the disk.
		return cloud.Disk{}, nil
	case err != nil:
		return disk, err
	case v.FinalSnapshot != snapshotName(v, disk):
		v.FinalSnapshot = ""
	}
	if len(disk.Users) > 0 {
		return disk, swap.Wait(v1alpha1.Detaching, "disk %s is still attached to %s", disk.ID.Name, disk.Users[0].Name)
	}
	// An attach may be on its way.
	if found := attachments.AttachmentsOf(v.Source.Volume); len(found) > 0 {
		return disk, swap.Wait(v1alpha1.Detaching, "disk %s has yet to be detached from node %s",
			disk.ID.Name, found[0].Spec.NodeName)
	}
	recordSnapshot(v, disk)
	return disk, nil
}

func (copyFill) PV(ctx context.Context, s *swap.Swap, v *swap.Volume) (*corev1.PersistentVolume, error) {
	var old cloud.Disk
	snapshot := v.FinalSnapshot
	if !s.Move.Status.StaleCopy {
		var err error
		switch old, err = s.ReadOldDisk(ctx, v); {
		case err == nil && len(old.Users) > 0:
			return nil, swap.ErrRepeat
		case err == nil:
			snapshot = snapshotName(v, old)
		case cloud.KindOf(err) != cloud.Transient || snapshot == "":
			return nil, err
		}
	}
	planner, err := volumePlanner(ctx, s)
	if err != nil {
		return nil, err
	}
	made, err := newVolume(planner, s, v, old)
	if err != nil {
		return nil, err
	}
	return pvOfRestored(ctx, s, v, made, snapshot)
}

func (copyFill) HasAllWrites(v *swap.Volume, oldDisk, newDisk cloud.Disk) bool {
	return len(oldDisk.Users) == 0 && newDisk.Status == cloud.StatusReady &&
		newDisk.Source.Snapshot.Name == snapshotName(v, oldDisk)
}

// Fallback offers the snapshot that was taken while the pod ran. It offers
// none to a pod with several disks, because theirs are not of one instant.
func (copyFill) Fallback(ctx context.Context, s *swap.Swap) error {
	v := s.Volumes[0]
	if len(s.Volumes) > 1 || s.Move.Status.StaleCopy || v.FinalSnapshot != "" {
		return nil
	}
	if _, err := s.ReadOldDisk(ctx, v); !gce.IsOutage(err) {
		return nil
	}
	snapshot, err := newestSnapshot(ctx, s, v)
	if err != nil {
		return nil
	}
	return swap.Wait(v1alpha1.StaleCopyOffered, "%s does not answer, so PVC %s cannot be copied as it is now. The move "+
		"goes on when it does. To go on from the snapshot of %s and lose what was written since, run "+
		"kubectl platter move continue %s -n %s --accept-stale-copy",
		swap.DiskID(v.Source).Location(), v.Claim.Name, snapshot.Created.UTC().Format(time.RFC3339),
		s.Move.Name, s.Move.Namespace)
}
