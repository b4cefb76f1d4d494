package gce

import (
	"cmp"
	"context"
	"slices"

	"cloud.google.com/go/compute/apiv1/computepb"

	"github.com/platter-csi/platter/pkg/cloud"
)

// DiskRequest asks for the one disk of a name, in the home project.
type DiskRequest struct {
	Name string
	// FormerName, if set, is the name under which another driver may have begun the disk.
	FormerName string
	// Tags go into the description, and tell this disk from a foreign one of the same name.
	Tags cloud.Tags
	// Zones holds every zone that the disk may be in; while one of them does not answer, none is made. Empty means the home region.
	Zones []string
	// Plan runs beside the look-up. Its result and its error count only if there is no disk yet.
	Plan func(context.Context) (cloud.DiskSpec, error)
}

func (r DiskRequest) owns(disk cloud.Disk) bool {
	theirs, ours := disk.Tags, r.Tags
	switch {
	case disk.ID.Name != r.Name && disk.ID.Name != r.FormerName, theirs.OtherCluster(ours.ClusterID):
		return false
	case theirs.VolumeName != "" && ours.VolumeName != "":
		return theirs.VolumeName == ours.VolumeName
	}
	return theirs.CreatedBy == ours.CreatedBy
}

// EnsureDisk returns the request's disk once it is ready, making it if no
// earlier try did. The caller checks that a disk that was found fits.
//
// Names are unique only within a zone, so two controllers that both find
// nothing can each make a disk. Each therefore looks for the other's insert
// after its own was accepted: at least the later one sees it, and gives way.
func (c *Client) EnsureDisk(ctx context.Context, req DiskRequest) (cloud.Disk, error) {
	if !cloud.ValidName(req.Name) || (req.FormerName != "" && !cloud.ValidName(req.FormerName)) {
		return cloud.Disk{}, cloud.Errorf(cloud.Invalid, "%.80q and %.80q must be legal disk names", req.Name, req.FormerName)
	}
	planning, cancel := context.WithCancel(ctx)
	plan := async(func() (cloud.DiskSpec, error) { return req.Plan(planning) })
	defer func() {
		cancel()
		_, _ = plan()
	}()

	req.Zones = c.unsureZones.widen(req)
	disk, err := c.findOrCreate(ctx, req, plan)
	if err == nil || final(err) {
		c.unsureZones.Delete(req.Name)
	}
	return disk, err
}

func (c *Client) findOrCreate(ctx context.Context, req DiskRequest, plan func() (cloud.DiskSpec, error)) (cloud.Disk, error) {
	found, err := c.findDisks(ctx, req)
	if err != nil {
		return cloud.Disk{}, err
	}
	if len(found) > 0 {
		contested, err := c.awaitInserts(ctx, req, func(op *computepb.Operation) bool { return done(op) && op.GetTargetId() == found[0].UID })
		if err != nil {
			return cloud.Disk{}, err
		}
		if len(found) == 1 && found[0].Status == cloud.StatusReady && !contested {
			return found[0], nil
		}
		if disk, err := c.soleDisk(ctx, req); !notFound(err) {
			return disk, err
		}
	}
	return c.create(ctx, req, plan)
}

func (c *Client) create(ctx context.Context, req DiskRequest, plan func() (cloud.DiskSpec, error)) (cloud.Disk, error) {
	disk, op, failure := c.startInsert(ctx, req, plan)
	if failure != nil && !final(failure) {
		return cloud.Disk{}, failure
	}
	own := func(other *computepb.Operation) bool { return other.GetName() == op.GetName() }
	rivals := async(func() (bool, error) { return c.awaitInserts(ctx, req, own) })
	if failure == nil {
		finished, err := c.await(ctx, op)
		if err != nil {
			return cloud.Disk{}, err
		}
		failure = operationError(finished)
	}
	contested, err := rivals()
	if err != nil {
		return cloud.Disk{}, err
	}
	// A finished insert proves a blank disk ready. One with content may still be filling.
	if failure == nil && !contested && disk.Source.Blank() {
		return disk, nil
	}
	// A failure is final only if no disk has come of this try or of any other.
	if disk, err = c.soleDisk(ctx, req); notFound(err) {
		return disk, cmp.Or(failure, cloud.Errorf(cloud.Transient, "disk %s failed as it was made, and was removed", req.Name))
	}
	return disk, err
}

// startInsert also returns the disk as it will be if the operation succeeds.
func (c *Client) startInsert(ctx context.Context, req DiskRequest, plan func() (cloud.DiskSpec, error)) (cloud.Disk, *computepb.Operation, error) {
	spec, err := plan()
	if err != nil {
		return cloud.Disk{}, nil, err
	}
	spec.Tags = req.Tags
	id, err := placeDisk(c.project, req.Name, spec.Zones)
	if err != nil {
		return cloud.Disk{}, nil, err
	}
	if spec.Source.Disk != (cloud.DiskID{}) {
		if spec.Source.Disk, err = c.resolve(ctx, spec.Source.Disk); err != nil {
			return cloud.Disk{}, nil, err
		}
	}
	c.unsureZones.Store(req.Name, req.Zones)
	op, err := c.start(ctx, c.insertDisk(id, spec))
	if err != nil {
		return cloud.Disk{}, nil, err
	}
	// The link gives the project as every later read will, even if it is configured by number.
	id = cmp.Or(diskOfLink(op.GetTargetLink()), id)
	return cloud.Disk{ID: id, DiskSpec: spec, UID: op.GetTargetId(), Status: cloud.StatusReady}, op, nil
}

// soleDisk waits for the request's disks, keeps one and deletes the rest.
// Its only final error is NotFound, when none is left.
func (c *Client) soleDisk(ctx context.Context, req DiskRequest) (cloud.Disk, error) {
	found, err := c.findDisks(ctx, req)
	if err != nil {
		return cloud.Disk{}, err
	}
	slices.SortFunc(found, keepFirst)
	var kept *cloud.Disk
	for _, disk := range found {
		switch disk, err = c.awaitDisk(ctx, disk); {
		case notFound(err):
		case err != nil:
			return cloud.Disk{}, asRetryable(err)
		case kept == nil && disk.Status == cloud.StatusReady:
			kept = &disk
		case disk.Status != cloud.StatusReady && disk.Status != cloud.StatusFailed:
			return cloud.Disk{}, cloud.Errorf(cloud.Transient, "disk %s is %s", disk.ID, disk.Status)
		case disk.EverAttached():
			return cloud.Disk{}, cloud.Errorf(cloud.Transient, "disk %s has failed or has a twin, but may hold data; delete the one that is not needed", disk.ID)
		default:
			if err := c.discardDisk(ctx, disk); err != nil {
				return cloud.Disk{}, asRetryable(err)
			}
		}
	}
	if kept == nil {
		return cloud.Disk{}, cloud.Errorf(cloud.NotFound, "there is no disk %s", req.Name)
	}
	return *kept, nil
}

// keepFirst is the order on which all controllers agree. Only the oldest twin can have been handed out unopposed.
func keepFirst(a, b cloud.Disk) int {
	if a.EverAttached() != b.EverAttached() {
		if a.EverAttached() {
			return -1
		}
		return 1
	}
	return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.UID, b.UID))
}

// awaitDisk follows a disk out of the states that end by themselves.
func (c *Client) awaitDisk(ctx context.Context, disk cloud.Disk) (cloud.Disk, error) {
	var pause backoff
	for disk.Status == cloud.StatusCreating || disk.Status == cloud.StatusRestoring || disk.Status == cloud.StatusDeleting {
		err := pause.sleep(ctx)
		if err == nil {
			disk, err = c.getDisk(ctx, disk.ID)
		}
		if err != nil {
			return disk, err
		}
	}
	return disk, nil
}
