package gce

import (
	"cmp"
	"context"
	"strconv"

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
		return cloud.Snapshot{}, asRetryable(err)
	}
	if !c.matches(spec.Disk, snapshot.Disk) {
		return cloud.Snapshot{}, cloud.Errorf(cloud.Mismatch, "%s exists already, and was not taken from %s", id, spec.Disk)
	}
	snapshot, err = c.followSnapshot(ctx, snapshot, cut)
	// An image's ID is handed out only once it is ready, so nobody else would delete a failed one. A failed
	// snapshot may have been handed out. It stays, or a retry would put a later point in time under its ID.
	if cloud.KindOf(err) == cloud.Failed && id.Kind == cloud.Images {
		return snapshot, c.discardSnapshot(ctx, snapshot, nil)
	}
	return snapshot, err
}

// discardSnapshot deletes a failed snapshot whose ID nobody has, by number as discardDisk does, and returns the error to report.
func (c *Client) discardSnapshot(ctx context.Context, snapshot cloud.Snapshot, failure error) error {
	id, byNumber := snapshot.ID, snapshot.ID
	byNumber.Name = strconv.FormatUint(snapshot.UID, 10)
	if err := c.remove(ctx, c.deleteSnapshot(byNumber), scope{project: id.Project}, onSnapshot(id)); err != nil {
		return asRetryable(err)
	}
	return cmp.Or(failure, cloud.Errorf(cloud.Failed, "%s failed as it was made, and was removed", id))
}

// cut reports whether writes to the disk can no longer reach the snapshot.
func cut(s cloud.Status) bool { return s == cloud.StatusUploading || s == cloud.StatusReady }

// takeSnapshot watches the snapshot as well as its operation, which ends only with the upload.
func (c *Client) takeSnapshot(ctx context.Context, id cloud.SnapshotID, spec cloud.SnapshotSpec) (_ cloud.Snapshot, err error) {
	var op *computepb.Operation
	if spec.Disk, err = c.resolve(ctx, spec.Disk); err == nil {
		op, err = c.start(ctx, c.insertSnapshot(id, spec))
	}
	if err != nil {
		return c.afterInsert(ctx, id, err, false)
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	finished := async(func() (*computepb.Operation, error) {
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
	return c.afterInsert(ctx, id, operationError(op), true)
}

// afterInsert finds out what is left of this try, which ran or was refused, and of any earlier one.
func (c *Client) afterInsert(ctx context.Context, id cloud.SnapshotID, failure error, ran bool) (cloud.Snapshot, error) {
	snapshot, err := c.Snapshot(ctx, id)
	ours := ran && err == nil && cloud.KindOf(failure) != cloud.Mismatch
	if notFound(err) && failure != nil {
		// An insert that is still queued has no snapshot to show yet.
		if _, err := c.awaitRunning(ctx, scope{project: id.Project}, onSnapshot(id)); err != nil {
			return snapshot, err
		}
		if snapshot, err = c.Snapshot(ctx, id); notFound(err) && cloud.KindOf(failure) != cloud.Mismatch {
			return snapshot, failure
		}
	}
	if ours && snapshot.Status == cloud.StatusFailed {
		return snapshot, c.discardSnapshot(ctx, snapshot, failure)
	}
	return snapshot, asRetryable(err)
}

// AwaitSnapshot returns once the snapshot can be restored.
func (c *Client) AwaitSnapshot(ctx context.Context, id cloud.SnapshotID) (cloud.Snapshot, error) {
	if _, err := c.awaitRunning(ctx, scope{project: id.Project}, onSnapshot(id)); err != nil {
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
			return snapshot, asRetryable(err)
		}
	}
	return snapshot, nil
}

// DeleteSnapshot returns nil once the snapshot is gone.
func (c *Client) DeleteSnapshot(ctx context.Context, id cloud.SnapshotID) error {
	return c.remove(ctx, c.deleteSnapshot(id), scope{project: id.Project}, onSnapshot(id))
}

// onSnapshot also goes by the request ID: the discovery document says that an operation that takes a snapshot targets the disk.
func onSnapshot(id cloud.SnapshotID) func(*computepb.Operation) bool {
	return func(op *computepb.Operation) bool {
		return targets(op, string(id.Kind), id.Name) || startedFor(op, id.Name)
	}
}
