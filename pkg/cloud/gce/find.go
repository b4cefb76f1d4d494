package gce

import (
	"context"
	"slices"
	"sync"

	"cloud.google.com/go/compute/apiv1/computepb"
	"golang.org/x/sync/errgroup"

	"github.com/platter-csi/platter/pkg/cloud"
)

// findDisks returns the request's disks, in any state. Its errors are never final.
func (c *Client) findDisks(ctx context.Context, req DiskRequest) ([]cloud.Disk, error) {
	list, err := c.disksNamed(ctx, c.project, req.Zones, req.Name, req.FormerName)
	if err != nil {
		return nil, asRetryable(err)
	}
	if err := list.complete(req.Zones, c.region); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(list.items), func(d cloud.Disk) bool { return !req.owns(d) }), nil
}

// disksNamed covers at least the zones and their regions, and may hold other disks too.
func (c *Client) disksNamed(ctx context.Context, project string, zones []string, names ...string) (projectList[cloud.Disk], error) {
	list, err := c.disksByName.get(ctx, project, names...)
	if causeOf(err) != filtersSpent {
		return list, err
	}
	var mu sync.Mutex
	err = c.inEachScope(ctx, project, zones, func(ctx context.Context, where scope) error {
		for _, name := range names {
			if name == "" {
				continue
			}
			disk, err := c.getDisk(ctx, cloud.DiskID{Project: project, Zone: where.zone, Region: where.region, Name: name})
			if err == nil {
				mu.Lock()
				list.items = append(list.items, disk)
				mu.Unlock()
			} else if !notFound(err) {
				return err
			}
		}
		return nil
	})
	return list, err
}

// awaitInserts waits for every insert of the request's names but the known one, and
// reports whether another may have made a disk. A disk is not listed at once; its operation is.
func (c *Client) awaitInserts(ctx context.Context, req DiskRequest, known func(*computepb.Operation) bool) (bool, error) {
	rival := func(op *computepb.Operation) bool {
		return op.GetOperationType() == "insert" && !known(op) &&
			(targets(op, "disks", req.Name) || targets(op, "disks", req.FormerName))
	}
	list, err := c.insertsByName.get(ctx, c.project, req.Name, req.FormerName)
	if causeOf(err) == filtersSpent {
		// This passes over finished inserts, so only their disks can show them.
		return true, asRetryable(c.inEachScope(ctx, c.project, req.Zones, func(ctx context.Context, where scope) error {
			_, err := c.awaitRunning(ctx, where, rival)
			return err
		}))
	}
	if err != nil {
		return false, asRetryable(err)
	}
	if err := list.complete(req.Zones, c.region); err != nil {
		return false, err
	}
	return c.awaitAll(ctx, list.items, rival)
}

// inEachScope stands in for an aggregated list in a project so large that its
// filters use up their budget. It visits the home region, and any other zones with their regions.
func (c *Client) inEachScope(ctx context.Context, project string, zones []string, visit func(context.Context, scope) error) error {
	home, err := c.regionZones(ctx)
	if err != nil {
		return err
	}
	everywhere, zones := len(zones) == 0, slices.Clone(zones)
	for _, zone := range home {
		if everywhere || zone.GetStatus() == zoneUp {
			zones = append(zones, zone.GetName())
		}
	}
	if len(zones) == 0 {
		return cloud.Errorf(cloud.Transient, "the project's filtered lists are over their budget, and no region is configured to search instead")
	}
	scopes := map[scope]bool{}
	for _, zone := range zones {
		region, err := cloud.RegionOf(zone)
		if err != nil {
			return err
		}
		scopes[scope{project: project, zone: zone}], scopes[scope{project: project, region: region}] = true, true
	}
	group, ctx := errgroup.WithContext(ctx)
	for where := range scopes {
		group.Go(func() error { return visit(ctx, where) })
	}
	return group.Wait()
}

// unsureZones maps the name of a disk whose insert has no known result to the zones of that request.
type unsureZones struct{ sync.Map }

// widen adds those zones to a retry's, which may have shrunk as a failing zone lost its nodes.
func (u *unsureZones) widen(req DiskRequest) []string {
	value, unsure := u.Load(req.Name)
	earlier, _ := value.([]string)
	if len(req.Zones) == 0 || (unsure && len(earlier) == 0) {
		return nil
	}
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(req.Zones, earlier))))
}
