package gce

import (
	"context"

	"github.com/platter-csi/platter/pkg/cloud"
)

// atHome fills in the project and region of a migrated volume's handle.
func (c *Client) atHome(id cloud.DiskID) cloud.DiskID {
	if id.Project == cloud.Unspecified && c.project != "" {
		id.Project = c.project
	}
	if id.Region == cloud.Unspecified && c.region != "" {
		id.Region = c.region
	}
	return id
}

// matches reports whether a handle, which may leave its zone unspecified, can mean the disk.
func (c *Client) matches(handle, disk cloud.DiskID) bool {
	if handle.Zone == cloud.Unspecified && !disk.Regional() && (c.region == "" || inRegion(disk.Zone, c.region)) {
		handle.Zone = disk.Zone
	}
	return c.atHome(handle).Same(disk)
}

// resolve completes a handle. Only an unspecified zone costs a call.
func (c *Client) resolve(ctx context.Context, id cloud.DiskID) (cloud.DiskID, error) {
	return c.resolveNear(ctx, id, "")
}

// resolveNear is like resolve, for a caller that can use the disk only if it is in the given zone.
func (c *Client) resolveNear(ctx context.Context, id cloud.DiskID, zone string) (cloud.DiskID, error) {
	id = c.atHome(id)
	if id.Project == cloud.Unspecified || id.Region == cloud.Unspecified {
		return id, cloud.Errorf(cloud.Invalid, "%s names no project or region, and none is configured", id)
	}
	if id.MultiZone() {
		return id, cloud.Errorf(cloud.Invalid, "%s is a multi-zone volume, which cannot be changed, cloned or "+
			"snapshotted; use a PV that names one zone's disk", id.Name)
	}
	if id.Zone != cloud.Unspecified {
		return id, nil
	}
	homeRegion := func() ([]scope, error) { return c.scopesOf(ctx, id.Project, nil) }
	list, err := c.disksNamed(ctx, id.Project, homeRegion, id.Name)
	if err != nil {
		return id, err
	}
	var found []cloud.DiskID
	for _, disk := range list.items {
		if c.matches(id, disk.ID) {
			found = append(found, disk.ID)
		}
	}
	// A zone that did not answer may hold the disk, or another of its name.
	incomplete := list.complete(c.region)
	last, _ := c.resolved.Load(id)
	switch {
	case len(found) > 1:
		return id, cloud.Errorf(cloud.Invalid, "%s could be any of %v; give its PV a zone label", id, found)
	case len(found) == 1 && (incomplete == nil || found[0].Zone == zone || found[0] == last):
		c.resolved.Store(id, found[0])
		return found[0], nil
	case incomplete != nil:
		return id, incomplete
	}
	c.resolved.Delete(id)
	return id, cloud.Errorf(cloud.NotFound, "no zone of the region has a disk named %s", id.Name)
}
