package gce

import (
	"cmp"
	"context"

	"cloud.google.com/go/compute/apiv1/computepb"

	"github.com/platter-csi/platter/pkg/cloud"
)

// EnsureSnapshot returns once the snapshot's point in time is fixed. Its upload may go on.
func (c *Client) EnsureSnapshot(ctx context.Context, id cloud.SnapshotID, spec cloud.SnapshotSpec) (cloud.Snapshot, error) {
	snapshot, err := c.Snapshot(ctx, id)
	if notFound(err) {
		if snapshot, err = c.takeSnapshot(ctx, id, spec); err != nil {
			return cloud.Snapshot{}, err
		}
	}
	if err != nil {
		return cloud.Snapshot{}, stillOpen(err)
	}
	if !c.matches(spec.Disk, snapshot.Disk) {
		return cloud.Snapshot{}, cloud.Errorf(cloud.Mismatch, "%s exists already, and was not taken from %s", id, spec.Disk)
	}
	snapshot, err = c.followSnapshot(ctx, snapshot, cut)
	// An image's ID is handed out only once it is ready, so nobody else would delete a failed one. A failed
	// snapshot may have been handed out. It stays, or a retry would put a later point in time under its ID.
	if cloud.KindOf(err) == cloud.Failed && id.Kind == cloud.Images {
		return snapshot, c.discard(ctx, id, nil)
	}
	return snapshot, err
}

// discard deletes a failed snapshot whose ID nobody has, and returns the error to report.
func (c *Client) discard(ctx context.Context, id cloud.SnapshotID, failure error) error {
	if err := c.DeleteSnapshot(ctx, id); err != nil {
		return stillOpen(err)
	}
	return cmp.Or(failure, cloud.Errorf(cloud.Failed, "%s failed as it was made, and was removed", id))
}

// cut reports whether writes to the disk can no longer reach the snapshot.
func cut(s cloud.Status) bool { return s == cloud.StatusUploading || s == cloud.StatusReady }

// takeSnapshot watches the snapshot as well as its operation, which ends only with the upload.
func (c *Client) takeSnapshot(ctx context.Context, id cloud.SnapshotID, spec cloud.SnapshotSpec) (_ cloud.Snapshot, err error) {
	if spec.Disk, err = c.resolve(ctx, spec.Disk); err != nil {
		return cloud.Snapshot{}, err
	}
	op, err := c.start(ctx, c.insertSnapshot(id, spec))
	if err != nil {
		return c.afterInsert(ctx, id, err)
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	finished := beside(func() (*computepb.Operation, error) {
		defer stop()
		return c.await(running, op)
	})
	// An image has no state between pending and ready.
	for pause := (backoff{}); id.Kind == cloud.Snapshots && pause.sleep(running) == nil; {
		if snapshot, err := c.Snapshot(running, id); err == nil && cut(snapshot.Status) {
			return snapshot, nil
		}
	}
	if op, err = finished(); err != nil {
		return cloud.Snapshot{}, err
	}
	return c.afterInsert(ctx, id, operationError(op))
}

// afterInsert finds out what an insert that ended with failure, or with none, has left.
func (c *Client) afterInsert(ctx context.Context, id cloud.SnapshotID, failure error) (cloud.Snapshot, error) {
	snapshot, err := c.Snapshot(ctx, id)
	taken := cloud.KindOf(failure) == cloud.Mismatch
	switch {
	case notFound(err) && taken:
		return snapshot, cloud.Errorf(cloud.Transient, "an earlier request for %s is still queued", id)
	case notFound(err) && failure != nil:
		return snapshot, failure
	case err != nil:
		return snapshot, stillOpen(err)
	case snapshot.Status == cloud.StatusFailed && !taken:
		return snapshot, c.discard(ctx, id, failure)
	}
	return snapshot, nil
}

// AwaitSnapshot returns once the snapshot can be restored.
func (c *Client) AwaitSnapshot(ctx context.Context, id cloud.SnapshotID) (cloud.Snapshot, error) {
	if _, err := c.settle(ctx, scope{project: id.Project}, onSnapshot(id)); err != nil {
		return cloud.Snapshot{}, err
	}
	snapshot, err := c.Snapshot(ctx, id)
	if err != nil {
		return snapshot, err
	}
	return c.followSnapshot(ctx, snapshot, func(s cloud.Status) bool { return s == cloud.StatusReady })
}

func (c *Client) followSnapshot(ctx context.Context, snapshot cloud.Snapshot, reached func(cloud.Status) bool) (cloud.Snapshot, error) {
	var pause backoff
	for !reached(snapshot.Status) {
		if snapshot.Status == cloud.StatusFailed {
			return snapshot, cloud.Errorf(cloud.Failed, "%s has failed; delete it and take another", snapshot.ID)
		}
		err := pause.sleep(ctx)
		if err == nil {
			snapshot, err = c.Snapshot(ctx, snapshot.ID)
		}
		if err != nil {
			return snapshot, stillOpen(err)
		}
	}
	return snapshot, nil
}

// DeleteSnapshot returns nil once the snapshot is gone.
func (c *Client) DeleteSnapshot(ctx context.Context, id cloud.SnapshotID) error {
	return c.remove(ctx, c.deleteSnapshot(id), scope{project: id.Project}, onSnapshot(id))
}

func onSnapshot(id cloud.SnapshotID) func(*computepb.Operation) bool {
	return func(op *computepb.Operation) bool { return targets(op, string(id.Kind), id.Name) }
}
