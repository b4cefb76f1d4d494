package gce

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"cloud.google.com/go/compute/apiv1/computepb"

	"github.com/platter-csi/platter/pkg/cloud"
)

// EnsureSnapshot returns once the snapshot's point in time is fixed. Its upload may go on.
func (c *Client) EnsureSnapshot(
	ctx context.Context, id cloud.SnapshotID, spec cloud.SnapshotSpec,
) (cloud.Snapshot, error) {
	snapshot, err := c.Snapshot(ctx, id)
	if notFound(err) && spec.Instant {
		if made, err := c.ensureViaInstant(ctx, id, spec, snapshot); !c.needsStandardSnapshot(ctx, spec.Disk, err) {
			return made, err
		}
		spec.Instant = false
	}
	if notFound(err) {
		if snapshot, err = c.takeSnapshot(ctx, id, spec); err != nil {
			return cloud.Snapshot{}, err
		}
	}
	if err != nil {
		return cloud.Snapshot{}, asRetryable(err)
	}
	if !c.matches(spec.Disk, snapshot.Disk) || snapshot.Tags.Group != "" {
		return cloud.Snapshot{}, cloud.Errorf(cloud.Mismatch, "%s exists already, and was not taken from %s", id, spec.Disk)
	}
	if snapshot.Instant && snapshot.Status == cloud.StatusFailed {
		return c.ensureViaInstant(ctx, id, spec, snapshot)
	}
	snapshot, err = c.followSnapshot(ctx, snapshot, isCut)
	// An image's ID is handed out only once it is ready, so nobody else would delete a failed one. A failed
	// snapshot may have been handed out. It stays, or a retry would put a later point in time under its ID.
	if cloud.KindOf(err) == cloud.Failed && id.Kind == cloud.Images {
		return snapshot, c.discardSnapshot(ctx, snapshot, nil)
	}
	return snapshot, err
}

// discardSnapshot deletes a failed snapshot whose ID nobody has, and returns the error to report.
func (c *Client) discardSnapshot(ctx context.Context, snapshot cloud.Snapshot, failure error) error {
	if err := c.removeByNumber(ctx, snapshot); err != nil {
		return asRetryable(err)
	}
	return cmp.Or(failure, cloud.Errorf(cloud.Failed, "%s failed as it was made, and was removed", snapshot.ID))
}

// removeByNumber cannot, by arriving late, delete a good snapshot that has taken the name since.
func (c *Client) removeByNumber(ctx context.Context, snapshot cloud.Snapshot) error {
	id, byNumber := snapshot.ID, snapshot.ID
	byNumber.Name = strconv.FormatUint(snapshot.UID, 10)
	deletion := c.deleteSnapshot(byNumber)
	deletion.subject = id.Name
	return c.remove(ctx, deletion, scope{project: id.Project}, onSnapshot(id))
}

// isCut reports whether the snapshot is ready or on its way there, and writes to the disk can no longer reach it.
func isCut(s cloud.Snapshot) bool {
	return s.Status == cloud.StatusUploading || s.Status == cloud.StatusReady ||
		(s.Status == cloud.StatusCreating && s.Instant)
}

func isUploaded(s cloud.Snapshot) bool { return s.Status == cloud.StatusReady }

// takeSnapshot watches the snapshot as well as its operation, which ends only with the upload.
func (c *Client) takeSnapshot(
	ctx context.Context, id cloud.SnapshotID, spec cloud.SnapshotSpec,
) (_ cloud.Snapshot, err error) {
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
		if snapshot, err := c.Snapshot(running, id); err == nil && isCut(snapshot) {
			return snapshot, nil
		}
	}
	if op, err = finished(); err != nil {
		return cloud.Snapshot{}, err
	}
	return c.afterInsert(ctx, id, operationError(op), true)
}

// afterInsert finds out what is left of this try, which ran or was refused, and of any earlier one.
func (c *Client) afterInsert(
	ctx context.Context, id cloud.SnapshotID, failure error, ran bool,
) (cloud.Snapshot, error) {
	snapshot, err := c.Snapshot(ctx, id)
	ours := ran && err == nil && cloud.KindOf(failure) != cloud.Mismatch
	if notFound(err) && failure != nil {
		// An insert that is still queued has no snapshot to show yet.
		if err := c.AwaitUploads(ctx, id); err != nil {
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

// AwaitUploads returns once no operation that it can find is running on these snapshots, which are of one project.
func (c *Client) AwaitUploads(ctx context.Context, ids ...cloud.SnapshotID) error {
	_, err := c.awaitRunning(ctx, scope{project: ids[0].Project}, func(op *operation) bool {
		return slices.ContainsFunc(ids, func(id cloud.SnapshotID) bool { return onSnapshot(id)(op) })
	})
	return err
}

// AwaitSnapshot returns once the snapshot can be restored.
func (c *Client) AwaitSnapshot(ctx context.Context, id cloud.SnapshotID) (cloud.Snapshot, error) {
	if err := c.AwaitUploads(ctx, id); err != nil {
		return cloud.Snapshot{}, err
	}
	snapshot, err := c.Snapshot(ctx, id)
	if err != nil {
		return snapshot, err
	}
	return c.followSnapshot(ctx, snapshot, isUploaded)
}

func (c *Client) followSnapshot(
	ctx context.Context, snapshot cloud.Snapshot, reached func(cloud.Snapshot) bool,
) (cloud.Snapshot, error) {
	var pause backoff
	for !reached(snapshot) {
		if snapshot.Status == cloud.StatusFailed {
			return snapshot, errFailed(snapshot.ID)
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

func errFailed(id cloud.SnapshotID) error {
	return cloud.Errorf(cloud.Failed, "%s has failed; delete it and take another", id)
}

// DeleteSnapshot returns nil once the snapshot is gone, with the instant snapshot that it was uploaded from.
func (c *Client) DeleteSnapshot(ctx context.Context, id cloud.SnapshotID) error {
	if id.Kind == cloud.Snapshots {
		if err := c.deleteInstantSource(ctx, id); err != nil {
			return err
		}
	}
	return c.remove(ctx, c.deleteSnapshot(id), scope{project: id.Project}, onSnapshot(id))
}

// onSnapshot also goes by the request ID, because the discovery document
// says that an operation that takes a snapshot targets the disk.
func onSnapshot(id cloud.SnapshotID) func(*computepb.Operation) bool {
	return func(op *computepb.Operation) bool {
		return targets(op, string(id.Kind), id.Name) || startedFor(op, id.Name)
	}
}
