package gce

import (
	"context"
	"slices"

	"github.com/platter-csi/platter/pkg/cloud"
)

// Copies returns the disks in the home region for which a multi-zone handle stands, and the zones that did not answer.
// A disk of the same name that lacks the label is someone else's.
func (c *Client) Copies(ctx context.Context, handle cloud.DiskID) (copies []cloud.Disk, down []string, err error) {
	handle = c.atHome(handle)
	homeRegion := func() ([]scope, error) { return c.scopesOf(ctx, handle.Project, nil) }
	list, err := c.disksNamed(ctx, handle.Project, homeRegion, handle.Name)
	if err != nil {
		return nil, nil, err
	}
	abroad := func(zone string) bool { return c.region != "" && !inRegion(zone, c.region) }
	for _, disk := range list.items {
		if disk.MultiZone() && handle.Same(disk.ID.InEveryZone()) && !abroad(disk.ID.Zone) {
			copies = append(copies, disk)
		}
	}
	return copies, slices.DeleteFunc(zoneNames(list.unreachable), abroad), nil
}

// EnsureCopy is EnsureDisk for one zone of a multi-zone volume. It looks only in req.Zones[0],
// since a disk of the same name in another zone is no earlier try.
func (c *Client) EnsureCopy(ctx context.Context, req DiskRequest) (cloud.Disk, error) {
	disk, err := c.getDisk(ctx, cloud.DiskID{Project: c.project, Zone: req.Zones[0], Name: req.Name})
	switch {
	case notFound(err), unknownLocation(err):
	case err != nil:
		return disk, asRetryable(err)
	case !req.owns(disk) || !disk.MultiZone():
		return disk, cloud.Errorf(cloud.Mismatch, "disk %s belongs to someone else", disk.ID)
	default:
		if disk, err = c.readyDisk(ctx, []cloud.Disk{disk}); !notFound(err) {
			return disk, err
		}
	}
	spec, err := req.Plan(ctx)
	if err != nil {
		return cloud.Disk{}, err
	}
	defer c.lastInsert.Delete(req.Name) // a copy can only ever be in its own zone
	return c.create(ctx, req, spec)
}
