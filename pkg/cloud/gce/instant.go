package gce

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/platter-csi/platter/pkg/cloud"
)

// An instant snapshot is cut in a second and restored quickly, but is lost with its disk or its zone. So it never has
// an ID of its own in Kubernetes. It fixes the point in time of a standard snapshot, which is uploaded from it.

// keptInstantSnapshots is how many a disk keeps. Each is billed for what has changed since, and a disk can have 32.
const keptInstantSnapshots = 4

// ensureViaInstant is EnsureSnapshot for a snapshot that is missing, or whose upload has failed.
func (c *Client) ensureViaInstant(
	ctx context.Context, id cloud.SnapshotID, spec cloud.SnapshotSpec, existing cloud.Snapshot,
) (_ cloud.Snapshot, err error) {
	if spec.Disk, err = c.resolve(ctx, spec.Disk); err != nil {
		return cloud.Snapshot{}, err
	}
	sourceID := instantID{scopeOfDisk(spec.Disk), id.Name}
	source, err := c.getInstantSnapshot(ctx, sourceID)
	cutEarlier := err == nil
	switch {
	case cloud.KindOf(err) == cloud.Denied && !exists(existing):
		return cloud.Snapshot{}, lacksPermission(err)
	case exists(existing) && (notFound(err) || (err == nil && source.uid != existing.InstantSnapshotUID)):
		return existing, errFailed(id)
	case notFound(err):
		source, err = c.insertAndRead(ctx, sourceID, c.insertInstantSnapshot(sourceID, spec), c.getInstantSnapshot)
	default:
		err = asRetryable(err)
	}
	if err != nil {
		return cloud.Snapshot{}, err
	}
	if !spec.Disk.Same(source.disk) {
		return cloud.Snapshot{}, cloud.Errorf(cloud.Mismatch, "%s exists already, and is of another disk", source.path)
	}
	snapshot := cloud.Snapshot{}
	if source, err = c.awaitCut(ctx, source, c.getInstantSnapshot); err == nil {
		var pruning sync.WaitGroup
		defer pruning.Wait()
		pruning.Go(func() {
			listed, _ := c.instantsByDisk.get(ctx, sourceID.scope, spec.Disk.Name)
			c.pruneInstantSnapshots(ctx, listed, []cloud.DiskID{spec.Disk})
		})
		snapshot, err = c.upload(ctx, id, spec, source, source.created, existing)
		if cutEarlier {
			// It may have been reported. Without it, a retry would put a later point in time under the same ID.
			return snapshot, err
		}
	}
	if err != nil && final(err) {
		if err := c.removeInstantSnapshot(ctx, sourceID); err != nil {
			return cloud.Snapshot{}, asRetryable(err)
		}
	}
	return snapshot, err
}

// hasInstantSnapshots reports whether a disk of this type can have any.
func hasInstantSnapshots(diskType string) bool {
	return diskType != "hyperdisk-throughput" && diskType != "hyperdisk-ml"
}

// needsStandardSnapshot reports whether an instant snapshot was refused for a disk that can have none.
// The disk is read only after a refusal, so that other cuts do not wait for it.
func (c *Client) needsStandardSnapshot(ctx context.Context, id cloud.DiskID, failure error) bool {
	if failure == nil || !final(failure) || cloud.KindOf(failure) == cloud.Mismatch {
		return false
	}
	disk, err := c.Disk(ctx, id)
	return err == nil && !hasInstantSnapshots(disk.Type)
}

func exists(snapshot cloud.Snapshot) bool { return snapshot.Status != "" }

func lacksPermission(err error) error {
	return cloud.Errorf(cloud.Denied, "%v; instant and group snapshots need permissions that older "+
		"installations lack, which docs/reference/permissions.md lists", err)
}

type instantGetter = func(context.Context, instantID) (instant, error)

// insertAndRead returns an instant snapshot or group in any state, whether this try or an earlier one has made it.
func (c *Client) insertAndRead(ctx context.Context, id instantID, insert write, get instantGetter) (instant, error) {
	failure := c.do(ctx, insert)
	if failure != nil {
		// An earlier try's insert may still be queued, and then there is nothing to read yet.
		if _, err := c.awaitRunning(ctx, id.scope, startedBy(id.name)); err != nil {
			return instant{}, err
		}
	}
	made, err := get(ctx, id)
	if notFound(err) && failure != nil && cloud.KindOf(failure) != cloud.Mismatch {
		return instant{}, failure
	}
	return made, asRetryable(err)
}

// awaitCut follows an instant snapshot or group until it is ready. Its only final error is Failed.
func (c *Client) awaitCut(ctx context.Context, cut instant, get instantGetter) (_ instant, err error) {
	for pause := (backoff{}); cut.status == cloud.StatusCreating; {
		if err = pause.sleep(ctx); err == nil {
			cut, err = get(ctx, instantIDOfLink("/"+cut.path))
		}
		if err != nil {
			return cut, asRetryable(err)
		}
	}
	switch cut.status {
	case cloud.StatusReady:
		return cut, nil
	case cloud.StatusFailed, "INVALID":
		return cut, cloud.Errorf(cloud.Failed, "%s failed as it was made", cut.path)
	}
	return cut, cloud.Errorf(cloud.Transient, "%s is %s", cut.path, cut.status)
}

// upload returns once the standard snapshot exists. A failed one is replaced, which keeps its point in time.
// The error is final only if the cloud will never accept the upload, so that nothing else costs the cut.
func (c *Client) upload(
	ctx context.Context, id cloud.SnapshotID, spec cloud.SnapshotSpec, from instant, cutAt time.Time,
	existing cloud.Snapshot,
) (cloud.Snapshot, error) {
	if isCut(existing) {
		return existing, nil
	}
	if exists(existing) {
		if err := c.removeByNumber(ctx, existing); err != nil {
			return cloud.Snapshot{}, asRetryable(err)
		}
	}
	spec.Tags.SourceDisk, spec.Tags.CutAt = from.disk.String(), cutAt.UTC().Format(time.RFC3339Nano)
	spec.Disk, spec.InstantSnapshot = from.disk, from.path
	snapshot, err := c.takeSnapshot(ctx, id, spec)
	switch kind := cloud.KindOf(err); {
	case kind == cloud.Invalid, kind == cloud.Denied:
		return snapshot, err
	case err == nil && !isCut(snapshot):
		return snapshot, cloud.Errorf(cloud.Transient, "the upload of %s is %s", id, snapshot.Status)
	}
	return snapshot, asRetryable(err)
}

// deleteInstantSource comes before the deletion of a snapshot, which alone says where its instant snapshot is.
func (c *Client) deleteInstantSource(ctx context.Context, id cloud.SnapshotID) error {
	snapshot, err := c.Snapshot(ctx, id)
	if err != nil || !snapshot.Instant || snapshot.Tags.CutAt == "" {
		return ignoreNotFound(err) // without CutAt, someone else made the instant snapshot
	}
	if !isUploaded(snapshot) {
		if err := c.AwaitUploads(ctx, id); err != nil {
			return err
		}
	}
	return c.removeInstantSnapshot(ctx, instantIDOfLink("/"+snapshot.InstantSnapshot))
}

func (c *Client) removeInstantSnapshot(ctx context.Context, id instantID) error {
	return c.remove(ctx, c.deleteInstantSnapshot(id), id.scope, startedBy(id.name))
}

// pruneInstantSnapshots begins to delete the instant snapshots that a disk no longer keeps.
// What fails is tried again at the disk's next cut.
func (c *Client) pruneInstantSnapshots(ctx context.Context, listed []instant, disks []cloud.DiskID) {
	var old []instant
	for _, disk := range disks {
		own := slices.DeleteFunc(slices.Clone(listed), func(i instant) bool { return !disk.Same(i.disk) })
		slices.SortFunc(own, func(a, b instant) int { return b.created.Compare(a.created) })
		for _, i := range own[min(keptInstantSnapshots, len(own)):] {
			sameGroup := func(other instant) bool { return i.group != "" && other.group == i.group }
			if i.status == cloud.StatusReady && !slices.ContainsFunc(old, sameGroup) {
				old = append(old, i)
			}
		}
	}
	_ = forEach(old, func(_ int, i instant) (err error) {
		deletion, ok := c.deletionIfUploaded(ctx, i)
		if ok {
			_, err = c.start(ctx, deletion)
		}
		return err
	})
}

// deletionIfUploaded returns the deletion of an instant snapshot, or of its whole group, if Platter has uploaded
// it. Only Platter's standard snapshots record when they were cut.
func (c *Client) deletionIfUploaded(ctx context.Context, i instant) (write, bool) {
	isCopy := func(s cloud.Snapshot) bool { return s.InstantSnapshotUID == i.uid && s.Tags.CutAt != "" }
	if i.group != "" {
		id := instantIDOfLink("/" + i.group)
		group, err := c.GroupSnapshot(ctx, id.group())
		return c.deleteInstantGroup(id), err == nil && AllReady(group.Members) && slices.ContainsFunc(group.Members, isCopy)
	}
	id := instantIDOfLink("/" + i.path)
	snapshot, err := c.Snapshot(ctx, cloud.SnapshotID{Project: id.project, Kind: cloud.Snapshots, Name: id.name})
	return c.deleteInstantSnapshot(id), err == nil && isUploaded(snapshot) && isCopy(snapshot)
}

// AllReady reports whether every snapshot can be restored.
func AllReady(snapshots []cloud.Snapshot) bool {
	return !slices.ContainsFunc(snapshots, func(s cloud.Snapshot) bool { return !isUploaded(s) })
}

// preferInstantSource has a disk restored from the instant snapshot behind its source, if that still
// exists and can make such a disk. At any doubt the disk is restored from the standard snapshot.
func (c *Client) preferInstantSource(ctx context.Context, id cloud.DiskID, spec cloud.DiskSpec) cloud.DiskSpec {
	spec.InstantSource = ""
	if spec.Source.Snapshot.Kind != cloud.Snapshots || spec.StoragePool != "" || spec.MultiWriter {
		return spec
	}
	snapshot, err := c.Snapshot(ctx, spec.Source.Snapshot)
	if err != nil || snapshot.InstantSnapshot == "" || !sameScope(id, snapshot.Disk) {
		return spec
	}
	readDisk := async(func() (cloud.Disk, error) { return c.getDisk(ctx, snapshot.Disk) })
	source, err := c.getInstantSnapshot(ctx, instantIDOfLink("/"+snapshot.InstantSnapshot))
	disk, diskErr := readDisk()
	// An instant snapshot is stored with its disk, so it is no sounder than that.
	if err == nil && diskErr == nil && isReady(disk) &&
		source.uid == snapshot.InstantSnapshotUID && source.status == cloud.StatusReady &&
		sameZones(disk.Zones, spec.Zones) && disk.Type == spec.Type && disk.Confidential == spec.Confidential &&
		cloud.UnversionedKey(disk.KMSKey) == cloud.UnversionedKey(spec.KMSKey) {
		spec.InstantSource = source.path
	}
	return spec
}

// sameScope reports whether two disks are in one project and in one zone, or regional in one region.
func sameScope(a, b cloud.DiskID) bool {
	b.Name = a.Name
	return a.Same(b)
}

func sameZones(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}
