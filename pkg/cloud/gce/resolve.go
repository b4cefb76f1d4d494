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
	id = c.atHome(id)
	if id.Project == cloud.Unspecified || id.Region == cloud.Unspecified {
		return id, cloud.Errorf(cloud.Invalid, "%s names no project or region, and none is configured", id)
	}
	if id.Zone != cloud.Unspecified {
		return id, nil
	}
	list, err := c.disksNamed(ctx, id.Project, nil, id.Name)
	if err != nil {
		return id, err
	}
	var found []cloud.DiskID
	for _, disk := range list.items {
		if c.matches(id, disk.ID) {
			found = append(found, disk.ID)
		}
	}
	if len(found) > 1 {
		return id, cloud.Errorf(cloud.Invalid, "%s could be any of %v; give its PersistentVolume a zone label", id, found)
	}
	// A zone that did not answer may hold the disk, or a namesake that makes the handle ambiguous.
	if err := list.complete(nil, c.region); err != nil {
		return id, err
	}
	if len(found) == 0 {
		return id, cloud.Errorf(cloud.NotFound, "no zone of the region has a disk named %s", id.Name)
	}
	return found[0], nil
}
