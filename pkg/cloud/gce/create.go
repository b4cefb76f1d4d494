package gce

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/platter-csi/platter/pkg/cloud"
)

// DiskRequest asks for the one disk of a name, in the home project.
type DiskRequest struct {
	Name string
	// FormerName, if set, is the name under which another driver may have begun the disk.
	FormerName string
	// Tags go into the description, and tell this disk from a foreign one of the same name.
	Tags cloud.Tags
	// Zones holds every zone that the disk may be put in. Empty means the home region.
	Zones []string
	// Plan runs while the disk is looked up. Its result and its error count only if there is no disk yet.
	Plan func(context.Context) (cloud.DiskSpec, error)
	// PlanWithout, if set, plans again when Plan has chosen one of the zones that are down.
	PlanWithout func(ctx context.Context, down []string) (cloud.DiskSpec, error)
	// Sweep, if set, has a disk that nobody uses deleted later. It is called when there may come to be one.
	// With it, an earlier try's disk is given up if its zone is down, or is no longer among Zones.
	Sweep func()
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

// givesUp reports whether an earlier try's disk is left to the sweep, because it is where no pod can use it.
func (r DiskRequest) givesUp(disk cloud.Disk) bool {
	return r.Sweep != nil && len(r.Zones) > 0 && !disk.ID.Regional() && !slices.Contains(r.Zones, disk.ID.Zone) &&
		!disk.EverAttached()
}

// EnsureDisk returns the request's disk once it is ready, making it if no
// earlier try did. The caller checks that a disk that was found fits.
//
// Names are unique only within a zone, and a zone that is down may hide an earlier try's disk. EnsureDisk
// makes another all the same. It never deletes a ready disk, since only Kubernetes knows which one is in use.
func (c *Client) EnsureDisk(ctx context.Context, req DiskRequest) (cloud.Disk, error) {
	if !cloud.ValidName(req.Name) || (req.FormerName != "" && !cloud.ValidName(req.FormerName)) {
		return cloud.Disk{}, cloud.Errorf(cloud.Invalid, "%.80q and %.80q must be legal disk names",
			req.Name, req.FormerName)
	}
	planning, cancel := context.WithCancel(ctx)
	plan := async(func() (cloud.DiskSpec, error) { return req.Plan(planning) })
	defer func() {
		cancel()
		_, _ = plan()
	}()

	disk, err := c.findOrCreate(ctx, req, plan)
	if err == nil || final(err) {
		c.lastInsert.Delete(req.Name)
	}
	return disk, err
}

func (c *Client) findOrCreate(
	ctx context.Context, req DiskRequest, plan func() (cloud.DiskSpec, error),
) (cloud.Disk, error) {
	found, err := c.findEarlierTries(ctx, req)
	if err != nil {
		return cloud.Disk{}, err
	}
	if req.Sweep != nil && found.complete(c.region) != nil {
		defer req.Sweep()
	}
	if disk, err := c.readyDisk(ctx, found.items); !notFound(err) {
		return disk, err
	}
	begun, hidden := c.lastInsertOf(req.Name)
	hidden = hidden && slices.Contains(found.unreachable, begun.location())
	if hidden && req.Sweep == nil {
		return cloud.Disk{}, cloud.Errorf(cloud.Transient,
			"an earlier try began the disk in %s, which does not answer", begun.location())
	}
	var disk cloud.Disk
	spec, err := c.planAroundOutages(ctx, req, plan, found.unreachable)
	if err == nil {
		disk, err = c.create(ctx, req, spec)
	}
	// The provisioner should come back for the hidden disk. Only Exhausted gets the pod another node, though.
	if hidden && cloud.KindOf(err) != cloud.Exhausted {
		err = asRetryable(err)
	}
	return disk, err
}

func (c *Client) lastInsertOf(name string) (scope, bool) {
	value, _ := c.lastInsert.Load(name)
	where, ok := value.(scope)
	return where, ok
}

// planAroundOutages returns a spec whose zones all answer.
func (c *Client) planAroundOutages(
	ctx context.Context, req DiskRequest, plan func() (cloud.DiskSpec, error), unreachable []string,
) (cloud.DiskSpec, error) {
	down := zoneNames(unreachable)
	isDown := func(zone string) bool {
		return slices.Contains(down, zone) || c.api.outages.staysDown(ctx, "zones/"+zone)
	}
	spec, err := plan()
	for replanned := false; err == nil; replanned = true {
		i := slices.IndexFunc(spec.Zones, isDown)
		if i < 0 {
			break
		}
		zone := spec.Zones[i]
		if req.PlanWithout == nil || (replanned && slices.Contains(down, zone)) {
			return spec, &outageError{"zones/" + zone}
		}
		down = append(down, zone)
		spec, err = req.PlanWithout(ctx, down)
	}
	return spec, err
}

func (c *Client) create(ctx context.Context, req DiskRequest, spec cloud.DiskSpec) (cloud.Disk, error) {
	spec.Tags = req.Tags
	id, err := placeDisk(c.project, req.Name, spec.Zones)
	if err != nil {
		return cloud.Disk{}, err
	}
	if spec.Source.Disk != (cloud.DiskID{}) {
		if spec.Source.Disk, err = c.resolve(ctx, spec.Source.Disk); err != nil {
			return cloud.Disk{}, err
		}
	}
	c.lastInsert.Store(req.Name, scopeOfDisk(id))
	return c.insert(ctx, req, id, c.preferInstantSource(ctx, id, spec))
}

func (c *Client) insert(
	ctx context.Context, req DiskRequest, id cloud.DiskID, spec cloud.DiskSpec,
) (disk cloud.Disk, err error) {
	op, failure := c.start(ctx, c.insertDisk(id, spec))
	if failure == nil {
		if op, err = c.await(ctx, op); err != nil {
			return cloud.Disk{}, err
		}
		failure = operationError(op)
	}
	switch {
	case op == nil && !final(failure):
		return cloud.Disk{}, failure
	case failure == nil && spec.Source.Blank():
		// A finished insert proves a blank disk ready. One with content may still be filling.
		// The link gives the project as every later read will, even if it is configured by number.
		id = cmp.Or(diskOfLink(op.GetTargetLink()), id)
		return cloud.Disk{ID: id, DiskSpec: spec, UID: op.GetTargetId(), Status: cloud.StatusReady}, nil
	}
	disk, err = c.insertedDisk(ctx, req, id, failure)
	// Every retry would choose the same instant snapshot, so one that cannot be restored would block a sound backup.
	leftNothing := failure != nil && errors.Is(err, failure)
	if spec.InstantSource != "" && leftNothing && cloud.KindOf(failure) != cloud.Exhausted {
		spec.InstantSource = ""
		return c.insert(ctx, req, id, spec)
	}
	return disk, err
}

// insertedDisk reads what has come of an insert. A failure is final only if it has left no disk.
func (c *Client) insertedDisk(
	ctx context.Context, req DiskRequest, id cloud.DiskID, failure error,
) (cloud.Disk, error) {
	nameTaken := cloud.KindOf(failure) == cloud.Mismatch
	if nameTaken {
		// Another controller may be inserting it, and a disk does not show at once.
		if _, err := c.awaitRunning(ctx, scopeOfDisk(id), req.isInsert); err != nil {
			return cloud.Disk{}, err
		}
	}
	disk, err := c.getDisk(ctx, id)
	switch {
	case notFound(err), cloud.KindOf(err) == cloud.Invalid:
	case err != nil:
		return cloud.Disk{}, asRetryable(err)
	case !req.owns(disk):
		return cloud.Disk{}, cmp.Or(failure, cloud.Errorf(cloud.Mismatch, "disk %s belongs to someone else", id))
	default:
		if disk, err = c.readyDisk(ctx, []cloud.Disk{disk}); !notFound(err) {
			return disk, err
		}
	}
	if failure == nil || nameTaken {
		failure = cloud.Errorf(cloud.Transient, "disk %s failed as it was made, and was removed", req.Name)
	}
	return cloud.Disk{}, failure
}

// readyDisk returns the best of a request's disks once it is ready, and deletes the failed ones that it meets.
// Its only final error is NotFound, when none is left.
func (c *Client) readyDisk(ctx context.Context, disks []cloud.Disk) (cloud.Disk, error) {
	slices.SortFunc(disks, bestFirst)
	for _, disk := range disks {
		switch disk, err := c.awaitDisk(ctx, disk); {
		case notFound(err):
		case err != nil:
			return cloud.Disk{}, asRetryable(err)
		case disk.Status == cloud.StatusReady:
			return disk, nil
		case disk.Status != cloud.StatusFailed:
			return cloud.Disk{}, cloud.Errorf(cloud.Transient, "disk %s is %s", disk.ID, disk.Status)
		case disk.EverAttached():
			return cloud.Disk{}, cloud.Errorf(cloud.Transient,
				"disk %s has failed, but may hold data; delete it if it is not needed", disk.ID)
		default:
			if err := c.DiscardDisk(ctx, disk); err != nil {
				return cloud.Disk{}, asRetryable(err)
			}
		}
	}
	return cloud.Disk{}, cloud.Errorf(cloud.NotFound, "no earlier try has left a disk")
}

// bestFirst prefers a disk that may hold data, then a ready one, then the newest.
// A second disk is made only while the first is out of reach, so the newest is the likeliest to have been returned.
func bestFirst(a, b cloud.Disk) int {
	rank := func(d cloud.Disk) int {
		switch {
		case d.EverAttached():
			return 0
		case isReady(d):
			return 1
		}
		return 2
	}
	return cmp.Or(cmp.Compare(rank(a), rank(b)), b.Created.Compare(a.Created), cmp.Compare(b.UID, a.UID))
}

func isReady(disk cloud.Disk) bool { return disk.Status == cloud.StatusReady }

// awaitDisk follows a disk out of the states that end by themselves.
func (c *Client) awaitDisk(ctx context.Context, disk cloud.Disk) (cloud.Disk, error) {
	passing := []cloud.Status{cloud.StatusCreating, cloud.StatusRestoring, cloud.StatusDeleting}
	var pause backoff
	for slices.Contains(passing, disk.Status) {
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
