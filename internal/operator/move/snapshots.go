package move

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/swap"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/cloud/gce"
)

// snapshotsAnHour is the cloud's limit for one disk.
const snapshotsAnHour = 6

// snapshotName names the snapshot of the old disk as it is now. A detached disk keeps its name
// until it is attached again, so a snapshot is reused exactly when no write can have followed it.
func snapshotName(v *swap.Volume, disk cloud.Disk) string {
	if len(disk.Users) > 0 {
		return v.Target.Volume + "-warm"
	}
	sum := sha256.Sum256(fmt.Append(nil, disk.LastAttached.UnixNano(), disk.LastDetached.UnixNano()))
	return fmt.Sprintf("%s-%x", v.Target.Volume, sum[:6])
}

// recordSnapshot comes before takeSnapshot, with a Save between them, so that no crash can leak a snapshot.
func recordSnapshot(v *swap.Volume, disk cloud.Disk) {
	if name := snapshotName(v, disk); !slices.Contains(v.Snapshots, name) {
		v.Snapshots = append(v.Snapshots, name)
	}
}

// takeSnapshot returns nil once the snapshot is ready. It does without
// one of an attached disk if that would leave no room for the final one.
func takeSnapshot(ctx context.Context, s *swap.Swap, v *swap.Volume, disk cloud.Disk) error {
	id, client := swap.SnapshotID(v.Target, snapshotName(v, disk)), s.Cloud
	return s.Background(ctx, swap.Task{
		Message: "taking a snapshot of PVC " + v.Claim.Name, Version: id.Name, Reason: v1alpha1.Snapshotting,
		Do: func(ctx context.Context) error {
			if len(disk.Users) > 0 && len(recentSnapshots(ctx, client, disk)) >= snapshotsAnHour-1 {
				return nil
			}
			// Left to itself, the cloud would store the data outside the disk's region.
			region, _ := cloud.RegionOf(disk.Zones[0])
			spec := cloud.SnapshotSpec{Disk: disk.ID, StorageLocation: region, Labels: disk.Labels, Tags: disk.Tags}
			snapshot, err := client.EnsureSnapshot(ctx, id, spec)
			if err == nil && snapshot.Status != cloud.StatusReady {
				_, err = client.AwaitSnapshot(ctx, id)
			}
			if cloud.KindOf(err) == cloud.Failed {
				err = errors.Join(err, client.DeleteSnapshot(ctx, id))
			}
			if err != nil {
				return fmt.Errorf("snapshot disk %s in %s: %w", disk.ID.Name, disk.ID.Location(), err)
			}
			return nil
		},
		Copying: func(ctx context.Context) bool {
			snapshot, _ := s.ReadSnapshot(ctx, id) // no answer is no progress
			return snapshot.Status == cloud.StatusCreating || snapshot.Status == cloud.StatusUploading
		},
	})
}

// recentSnapshots returns the times of the disk's snapshots and images of the last hour, oldest first. It misses those
// that have been deleted, and all if it may not list them. The move then learns of the limit only from the cloud.
func recentSnapshots(ctx context.Context, client *gce.Client, disk cloud.Disk) (times []time.Time) {
	for token, more := "", true; more; more = token != "" {
		var page []cloud.Snapshot
		page, token, _ = client.ListSnapshots(ctx, disk.ID, 0, token)
		for _, snapshot := range page {
			if time.Since(snapshot.Created) < time.Hour {
				times = append(times, snapshot.Created)
			}
		}
	}
	slices.SortFunc(times, time.Time.Compare)
	return times
}

// awaitSnapshotSlot keeps the pod running until the final snapshot can be had.
func awaitSnapshotSlot(ctx context.Context, client *gce.Client, disk cloud.Disk) error {
	if len(disk.Users) == 0 {
		return nil // the first snapshot was the final one
	}
	ctx, cancel := context.WithTimeout(ctx, planTimeout)
	defer cancel()
	times := recentSnapshots(ctx, client, disk)
	if len(times) < snapshotsAnHour {
		return nil
	}
	free := times[len(times)-snapshotsAnHour].Add(time.Hour)
	return swap.Wait(v1alpha1.SnapshotRateLimit, "disk %s has had the %d snapshots that the cloud allows in an hour; "+
		"its pod runs until the next can be taken, at %s", disk.ID.Name, snapshotsAnHour, free.UTC().Format(time.RFC3339))
}

// newestSnapshot returns the last of the move's snapshots that is ready.
func newestSnapshot(ctx context.Context, s *swap.Swap, v *swap.Volume) (cloud.Snapshot, error) {
	for _, name := range slices.Backward(v.Snapshots) {
		snapshot, err := s.ReadSnapshot(ctx, swap.SnapshotID(v.Target, name))
		if snapshot.Status == cloud.StatusReady || (err != nil && cloud.KindOf(err) != cloud.NotFound) {
			return snapshot, err
		}
	}
	return cloud.Snapshot{}, cloud.Errorf(cloud.NotFound, "no snapshot of PVC %s is ready", v.Claim.Name)
}
