package sweep

import (
	"context"
	"errors"

	"github.com/platter-csi/platter/pkg/cloud"
)

// sweepSnapshots deletes standard snapshots that have failed.
func (s *Sweeper) sweepSnapshots(ctx context.Context) error {
	failed, err := s.cloud.FailedSnapshots(ctx)
	failures := []error{err}
	for _, snapshot := range failed {
		discard := func() error { return s.cloud.DiscardFailedSnapshot(ctx, snapshot) }
		failures = append(failures, s.deleteSnapshot(ctx, snapshot.ID.String(), snapshot.Tags, discard))
	}
	return errors.Join(failures...)
}

// sweepInstantSnapshots deletes instant snapshots whose upload was given up.
func (s *Sweeper) sweepInstantSnapshots(ctx context.Context) error {
	left, err := s.cloud.InstantSnapshotsWithoutUpload(ctx)
	if cloud.KindOf(err) == cloud.Denied {
		return nil // an IAM role without instant snapshots cannot have made any
	}
	failures := []error{err}
	for _, snapshot := range left {
		discard := func() error { return s.cloud.DiscardInstantSnapshot(ctx, snapshot) }
		failures = append(failures, s.deleteSnapshot(ctx, snapshot.Path, snapshot.Tags, discard))
	}
	return errors.Join(failures...)
}

// deleteSnapshot spares a snapshot while its VolumeSnapshotContent exists.
// The snapshotter could ask for it again, and would get a later point in time under the same ID.
func (s *Sweeper) deleteSnapshot(ctx context.Context, name string, tags cloud.Tags, discard func() error) error {
	if !s.owns(tags) || tags.SnapshotContentName == "" {
		return nil
	}
	inUse, err := s.kubernetes.SnapshotContentExists(ctx, tags.SnapshotContentName)
	if inUse || err != nil {
		return err
	}
	if err := discard(); err != nil {
		return err
	}
	s.deleted.WithLabelValues("failed_snapshot").Inc()
	s.config.Log.InfoContext(ctx, "deleted a snapshot that had failed", "snapshot", name)
	return nil
}
