package gce

import (
	"context"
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
	snapshots := c.snapshotLister(c.project, cloud.Snapshots, nil)
	snapshots.fields = "items(selfLink,id,status,description)"
	list, err := readPages(func(token string) (page[cloud.Snapshot], error) {
		p, err := snapshots.page(ctx, c, maxPageSize, token)
		p.items = slices.DeleteFunc(p.items, func(s cloud.Snapshot) bool { return s.Status != cloud.StatusFailed })
		return p, err
	})
	return list.items, err
}

// DiscardFailedSnapshot deletes one of FailedSnapshots by its number, and nothing else of its name.
func (c *Client) DiscardFailedSnapshot(ctx context.Context, snapshot cloud.Snapshot) error {
	return c.removeByNumber(ctx, snapshot)
}
