package gce

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/platter-csi/platter/pkg/cloud"
)

// A group snapshot is made in these steps, each of which a later try can find done:
//
//  1. The disks join a new consistency group.
//  2. An instant snapshot group cuts them.
//  3. Each instant snapshot is uploaded to a standard snapshot, while the consistency group is taken apart.
//
// The standard snapshots are the group's record. Once one exists the disks are never cut again, so no group holds
// two points in time.

// groupCut is a group snapshot that is being made or deleted.
type groupCut struct {
	id     instantID
	policy policyID
	// hasPolicy is true if the policy may exist.
	hasPolicy bool
	// disks are sorted by name, which gives each its member's index.
	disks []cloud.DiskID
	spec  cloud.SnapshotSpec
}

// errCutLost means that the instant snapshots from which a group was to be uploaded are not all there.
var errCutLost = errors.New("its instant snapshots are incomplete, as when a disk is deleted before its upload")

// EnsureGroupSnapshot returns once the disks are cut at one instant and their uploads have begun.
// There must be at least one. The spec applies to each member. Callers keep cuts of one disk from overlapping.
func (c *Client) EnsureGroupSnapshot(
	ctx context.Context, name string, disks []cloud.DiskID, spec cloud.SnapshotSpec,
) (cloud.GroupSnapshot, error) {
	g, err := c.newGroupCut(ctx, name, disks, spec)
	if err != nil {
		return cloud.GroupSnapshot{}, err
	}
	readPolicy := async(func() (bool, error) { return c.policyExists(ctx, g.policy) })
	members, err := c.readMembers(ctx, g.id.group(), len(g.disks))
	hasPolicy, policyErr := readPolicy()
	if err != nil {
		return cloud.GroupSnapshot{}, asRetryable(err)
	}
	switch err := g.checkMembers(members); {
	case err != nil:
		return cloud.GroupSnapshot{}, err
	case cloud.KindOf(policyErr) == cloud.Denied && !slices.ContainsFunc(members, exists):
		return cloud.GroupSnapshot{}, lacksPermission(policyErr)
	case policyErr != nil:
		return cloud.GroupSnapshot{}, asRetryable(policyErr)
	}
	g.hasPolicy = hasPolicy
	err = c.completeGroup(ctx, g, members)
	if err != nil && final(err) && cloud.KindOf(err) != cloud.Mismatch {
		err = c.rollBack(ctx, g, err)
	}
	return cloud.GroupSnapshot{ID: g.id.group(), Members: members}, err
}

func (c *Client) newGroupCut(
	ctx context.Context, name string, handles []cloud.DiskID, spec cloud.SnapshotSpec,
) (*groupCut, error) {
	g := &groupCut{disks: make([]cloud.DiskID, len(handles))}
	err := forEach(handles, func(i int, handle cloud.DiskID) (err error) {
		g.disks[i], err = c.resolve(ctx, handle)
		return err
	})
	if err != nil {
		return g, err
	}
	slices.SortFunc(g.disks, func(a, b cloud.DiskID) int { return cmp.Compare(a.Name, b.Name) })
	for i, disk := range g.disks[1:] {
		if !sameScope(g.disks[0], disk) {
			return g, errApart(g.disks[0], disk)
		}
		if disk.Name == g.disks[i].Name {
			return g, cloud.Errorf(cloud.Invalid, "disk %s is in the group twice", disk.Name)
		}
	}
	g.id, g.spec = instantID{scopeOfDisk(g.disks[0]), name}, spec
	g.policy = policyFor(g.id)
	g.spec.Tags.Group, g.spec.Tags.GroupSize = g.id.group().String(), len(g.disks)
	return g, nil
}

func errApart(a, b cloud.DiskID) error {
	return cloud.Errorf(cloud.Incompatible, "%s and %s cannot be cut at one instant: a group's disks must be in one "+
		"project, and all in one zone or all regional in the same two zones", a, b)
}

// readMembers leaves the zero value for a member that does not exist.
func (c *Client) readMembers(ctx context.Context, id cloud.GroupSnapshotID, size int) ([]cloud.Snapshot, error) {
	members := make([]cloud.Snapshot, size)
	return members, forEach(members, func(i int, _ cloud.Snapshot) (err error) {
		members[i], err = c.Snapshot(ctx, id.Member(i))
		return ignoreNotFound(err)
	})
}

func (g *groupCut) checkMembers(members []cloud.Snapshot) error {
	for i, m := range members {
		inGroup := m.Tags.Group == g.spec.Tags.Group && m.Tags.GroupSize == len(g.disks)
		if exists(m) && (!inGroup || !g.disks[i].Same(m.Disk)) {
			return g.errOtherDisks()
		}
	}
	return nil
}

func (g *groupCut) errOtherDisks() error {
	return cloud.Errorf(cloud.Mismatch, "group snapshot %s exists already, and is of other disks", g.id.name)
}

// completeGroup does the steps that are left, and fills in the members.
func (c *Client) completeGroup(ctx context.Context, g *groupCut, members []cloud.Snapshot) error {
	if g.hasPolicy {
		if err := c.awaitEarlierTries(ctx, g); err != nil {
			return err
		}
	}
	var cut instant
	var err error
	needsUploads := slices.ContainsFunc(members, func(m cloud.Snapshot) bool { return !isCut(m) })
	if needsUploads {
		cut, err = c.findOrCutGroup(ctx, g, slices.ContainsFunc(members, exists))
	}
	// Even a try that is to be repeated gives up the policy, which keeps the disks out of any other group.
	released := async(func() (any, error) {
		if !g.hasPolicy {
			return nil, nil
		}
		return nil, c.releasePolicy(ctx, g.policy, g.disks)
	})
	if needsUploads && err == nil {
		err = c.uploadGroup(ctx, g, cut, members)
	}
	_, releaseErr := released()
	ofAnotherCut := func(m cloud.Snapshot) bool { return m.Tags.CutAt != members[0].Tags.CutAt }
	if err == nil && slices.ContainsFunc(members, ofAnotherCut) {
		err = errCutLost
	}
	return cmp.Or(err, releaseErr)
}

// findOrCutGroup returns the instant snapshot group once it is ready.
func (c *Client) findOrCutGroup(ctx context.Context, g *groupCut, hasMembers bool) (instant, error) {
	readDisks := async(func() ([]cloud.Disk, error) { return c.readGroupDisks(ctx, g.disks) })
	cut, err := c.getInstantGroup(ctx, g.id)
	disks, disksErr := readDisks()
	switch {
	case err == nil:
		return c.awaitCut(ctx, cut, c.getInstantGroup)
	case !notFound(err):
		return cut, asRetryable(err)
	case hasMembers:
		return cut, errCutLost
	case disksErr != nil:
		return cut, disksErr
	}
	g.hasPolicy = true
	if err := c.assemblePolicy(ctx, g.policy, disks, g.spec.Tags); err != nil {
		return cut, err
	}
	cut, err = c.insertAndRead(ctx, g.id, c.insertInstantGroup(g.id, g.policy, g.spec.Tags), c.getInstantGroup)
	if err != nil {
		return cut, err
	}
	return c.awaitCut(ctx, cut, c.getInstantGroup)
}

// awaitEarlierTries waits for what earlier tries left running on the policy, the disks and the instant snapshots.
func (c *Client) awaitEarlierTries(ctx context.Context, g *groupCut) error {
	return forEach(slices.Compact([]scope{g.policy.scope(), g.id.scope}), func(_ int, where scope) error {
		_, err := c.awaitRunning(ctx, where, startedBy(g.policy.name, g.id.name))
		return err
	})
}

// readGroupDisks returns the disks if they can be cut together.
func (c *Client) readGroupDisks(ctx context.Context, ids []cloud.DiskID) ([]cloud.Disk, error) {
	disks := make([]cloud.Disk, len(ids))
	err := forEach(ids, func(i int, id cloud.DiskID) (err error) {
		disks[i], err = c.getDisk(ctx, id)
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, disk := range disks {
		if !hasInstantSnapshots(disk.Type) {
			return nil, cloud.Errorf(cloud.Incompatible, "%s is a %s disk, which has no instant snapshots and so "+
				"cannot be cut together with others; take a standard snapshot of it alone", disk.ID.Name, disk.Type)
		}
		if !sameZones(disk.Zones, disks[0].Zones) {
			return nil, errApart(disks[0].ID, disk.ID)
		}
	}
	return disks, nil
}

// uploadGroup begins the uploads that are missing or have failed.
func (c *Client) uploadGroup(ctx context.Context, g *groupCut, cut instant, members []cloud.Snapshot) error {
	names := make([]string, len(g.disks))
	for i, disk := range g.disks {
		names[i] = disk.Name
	}
	listed, err := c.instantsByDisk.get(ctx, g.id.scope, names...)
	if err != nil {
		return asRetryable(err)
	}
	if cut.tags.GroupSize != len(g.disks) {
		return g.errOtherDisks()
	}
	sources := make([]instant, len(g.disks))
	for i, disk := range g.disks {
		at := slices.IndexFunc(listed, func(s instant) bool { return s.groupUID == cut.uid && disk.Same(s.disk) })
		switch {
		case at >= 0:
			sources[i] = listed[at]
		case !isCut(members[i]):
			return errCutLost
		}
	}
	var pruning sync.WaitGroup
	defer pruning.Wait()
	pruning.Go(func() { c.pruneInstantSnapshots(ctx, listed, g.disks) })
	return forEach(sources, func(i int, source instant) (err error) {
		members[i], err = c.upload(ctx, g.id.group().Member(i), g.spec, source, cut.created, members[i])
		return err
	})
}

// rollBack removes what a group that cannot be completed has left, and returns the error to report.
// A group that may have been reported stays, or a retry would put a later point in time under its ID.
func (c *Client) rollBack(ctx context.Context, g *groupCut, failure error) error {
	// No group is reported until its policy is gone, and none whose cut has failed.
	mayBeReported := !g.hasPolicy && cloud.KindOf(failure) != cloud.Failed
	members, err := c.finalMembers(ctx, g.id.group(), len(g.disks))
	if err != nil {
		return err
	}
	if errors.Is(failure, errCutLost) {
		failure = cloud.Errorf(cloud.Failed, "group snapshot %s has failed: %v", g.id.name, failure)
		// A member may have been reported ready, and no deletion of a disk may cost a ready snapshot.
		if i := slices.IndexFunc(members, isUploaded); i >= 0 {
			return cloud.Errorf(cloud.Failed, "%v; %s is kept until the group is deleted", failure, members[i].ID)
		}
	}
	if mayBeReported {
		return failure
	}
	if err := c.removeGroup(ctx, g, members); err != nil {
		return asRetryable(err)
	}
	return failure
}

// finalMembers reads the members once no upload or deletion of one is running.
func (c *Client) finalMembers(ctx context.Context, id cloud.GroupSnapshotID, size int) ([]cloud.Snapshot, error) {
	ids := make([]cloud.SnapshotID, size)
	for i := range ids {
		ids[i] = id.Member(i)
	}
	if err := c.AwaitUploads(ctx, ids...); err != nil {
		return nil, err
	}
	members, err := c.readMembers(ctx, id, size)
	return members, asRetryable(err)
}

// removeGroup deletes the standard snapshots first. While one is left, the cut that it came from must be left too.
func (c *Client) removeGroup(ctx context.Context, g *groupCut, members []cloud.Snapshot) error {
	err := forEach(members, func(_ int, m cloud.Snapshot) error {
		if m.Tags.Group != g.id.group().String() {
			return nil
		}
		return c.removeByNumber(ctx, m)
	})
	if err != nil {
		return err
	}
	if err := c.awaitEarlierTries(ctx, g); err != nil {
		return err
	}
	if _, err = c.getInstantGroup(ctx, g.id); err == nil {
		err = c.remove(ctx, c.deleteInstantGroup(g.id), g.id.scope, startedBy(g.id.name))
	}
	if err = ignoreNotFound(err); err != nil {
		return err
	}
	hasPolicy, err := c.policyExists(ctx, g.policy)
	if hasPolicy {
		return c.releasePolicy(ctx, g.policy, g.disks)
	}
	return err
}

// GroupSnapshot reads a group. It is NotFound unless all of its members exist.
func (c *Client) GroupSnapshot(ctx context.Context, id cloud.GroupSnapshotID) (cloud.GroupSnapshot, error) {
	group := cloud.GroupSnapshot{ID: id}
	first, err := c.Snapshot(ctx, id.Member(0))
	if err != nil {
		return group, err
	}
	if group.Members, err = c.readMembers(ctx, id, min(max(first.Tags.GroupSize, 1), cloud.MaxGroupDisks)); err != nil {
		return group, err
	}
	for i, m := range group.Members {
		if stored, _ := cloud.ParseGroupSnapshotID(m.Tags.Group); !cloud.DiskID(stored).Same(cloud.DiskID(id)) {
			return group, cloud.Errorf(cloud.NotFound, "group snapshot %s has no snapshot %s", id.Name, id.Member(i))
		}
	}
	return group, nil
}

// DeleteGroupSnapshot returns nil once a group of this many members is gone. It refuses one of another size.
func (c *Client) DeleteGroupSnapshot(ctx context.Context, id cloud.GroupSnapshotID, size int) error {
	members, err := c.finalMembers(ctx, id, size)
	if err != nil {
		return err
	}
	g := &groupCut{id: instantID{scopeOfDisk(cloud.DiskID(id)), id.Name}}
	g.policy = policyFor(g.id)
	for _, m := range members {
		if m.Tags.Group != id.String() {
			continue
		}
		if m.Tags.GroupSize != size {
			return cloud.Errorf(cloud.Invalid, "group snapshot %s has %d snapshots, not %d", id.Name, m.Tags.GroupSize, size)
		}
		g.disks = append(g.disks, m.Disk)
	}
	return c.removeGroup(ctx, g, members)
}

// forEach runs f for all items at once. It prefers an error that is not final, since that one may hide running work.
func forEach[T any](items []T, f func(int, T) error) error {
	errs := make([]error, len(items))
	var running sync.WaitGroup
	for i, item := range items {
		running.Go(func() { errs[i] = f(i, item) })
	}
	running.Wait()
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil && !final(err) }); i >= 0 {
		return errs[i]
	}
	return cmp.Or(errs...)
}
