package gce

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/platter-csi/platter/pkg/cloud"
)

// TaggedDisks returns the disks of the home project whose tags match. Only ID, UID, Status, Users, LastAttached,
// Labels, Tags and Source are set. If a part of the home region did not answer, it returns the rest with an
// error for which IsOutage is true. It uses no filter, and holds one page of other disks at a time.
func (c *Client) TaggedDisks(ctx context.Context, match func(cloud.Tags) bool) ([]cloud.Disk, error) {
	const fields = "selfLink,id,status,users,lastAttachTimestamp,labels,description," +
		"sourceDisk,sourceImage,sourceSnapshot,sourceInstantSnapshot"
	disks := c.projectDiskLister(c.project, nil, "disks("+fields+")")
	var total int
	list, err := readPages(func(token string) (page[cloud.Disk], error) {
		p, err := disks.page(ctx, c, maxPageSize, token)
		total += len(p.items)
		p.items = slices.DeleteFunc(p.items, func(disk cloud.Disk) bool { return !match(disk.Tags) })
		return p, err
	})
	if err != nil {
		return nil, err
	}
	if total > freeDiscards {
		// Every look-up by name would now be charged to a budget that the whole project shares.
		c.noLookupsUntil.Store(c.project, time.Now().Add(largeProjectRest))
	}
	return list.items, list.complete(c.region)
}

// FailedSnapshots returns the standard snapshots of the home project that have failed.
func (c *Client) FailedSnapshots(ctx context.Context) ([]cloud.Snapshot, error) {
	return c.snapshotsWhere(ctx, func(s cloud.Snapshot) bool { return s.Status == cloud.StatusFailed })
}

// snapshotsWhere uses no filter, and holds one page of other snapshots at a time.
func (c *Client) snapshotsWhere(ctx context.Context, match func(cloud.Snapshot) bool) ([]cloud.Snapshot, error) {
	snapshots := c.snapshotLister(c.project, cloud.Snapshots, nil)
	snapshots.fields = "items(selfLink,id,status,description)"
	list, err := readPages(func(token string) (page[cloud.Snapshot], error) {
		p, err := snapshots.page(ctx, c, maxPageSize, token)
		p.items = slices.DeleteFunc(p.items, func(s cloud.Snapshot) bool { return !match(s) })
		return p, err
	})
	return list.items, err
}

// DiscardFailedSnapshot deletes one of FailedSnapshots by its number, and nothing else of its name.
func (c *Client) DiscardFailedSnapshot(ctx context.Context, snapshot cloud.Snapshot) error {
	return c.removeByNumber(ctx, snapshot)
}

// InstantSnapshot is one that belongs to no group.
type InstantSnapshot struct {
	// Path is projects/P/....
	Path string
	Tags cloud.Tags
}

// uploadBeginsWithin is far more than the time between a cut and the start of its upload.
const uploadBeginsWithin = time.Hour

// InstantSnapshotsWithoutUpload returns those of the home region that have no standard snapshot of their name
// long after their cut. It passes over a zone that is down.
func (c *Client) InstantSnapshotsWithoutUpload(ctx context.Context) ([]InstantSnapshot, error) {
	scopes, err := c.scopesOf(ctx, c.project, nil)
	if err != nil {
		return nil, err
	}
	byName := map[string]InstantSnapshot{}
	for _, where := range scopes {
		list, err := c.instantLister(where, nil).all(ctx, c)
		if err != nil && !IsOutage(err) {
			return nil, err
		}
		for _, i := range list.items {
			if i.group == "" && time.Since(i.created) > uploadBeginsWithin {
				byName[lastPart(i.path)] = InstantSnapshot{i.path, i.tags}
			}
		}
	}
	if len(byName) == 0 {
		return nil, nil
	}
	uploads, err := c.snapshotsWhere(ctx, func(s cloud.Snapshot) bool { return byName[s.ID.Name].Path != "" })
	if err != nil {
		return nil, err
	}
	for _, upload := range uploads {
		delete(byName, upload.ID.Name)
	}
	return slices.Collect(maps.Values(byName)), nil
}

// DiscardInstantSnapshot deletes one of InstantSnapshotsWithoutUpload.
func (c *Client) DiscardInstantSnapshot(ctx context.Context, snapshot InstantSnapshot) error {
	return c.removeInstantSnapshot(ctx, instantIDOfLink("/"+snapshot.Path))
}
