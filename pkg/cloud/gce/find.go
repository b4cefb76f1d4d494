package gce

import (
	"context"
	"slices"
	"sync"
	"time"

	"cloud.google.com/go/compute/apiv1/computepb"
	"golang.org/x/sync/errgroup"

	"github.com/platter-csi/platter/pkg/cloud"
)

const (
	// lookupTimeout bounds a list across zones, which a zone that hangs may hold up.
	lookupTimeout = 5 * time.Second
	// freeDiscards is how many resources a filter may discard before it draws on the project's budget.
	freeDiscards = 10_000
	// How long look-ups ask each zone instead: in a project too large for filters, and after a list has failed.
	largeProjectRest = 30 * time.Minute
	failedLookupRest = time.Minute
)

func (r DiskRequest) isInsert(op *computepb.Operation) bool {
	return op.GetOperationType() == "insert" && (targets(op, "disks", r.Name) || targets(op, "disks", r.FormerName))
}

// findEarlierTries returns the request's disks, and the locations that could not be searched. Unless a disk
// is ready, it first waits for the inserts that are running: their disks may not show yet. Its errors are never final.
func (c *Client) findEarlierTries(ctx context.Context, req DiskRequest) (found projectList[cloud.Disk], err error) {
	scopes, err := c.scopesOf(ctx, c.project, req.Zones)
	if err != nil {
		return found, err
	}
	if begun, ok := c.lastInsertOf(req.Name); ok && !slices.Contains(scopes, begun) {
		scopes = append(scopes, begun)
	}
	operations := make([]func() ([]*computepb.Operation, error), len(scopes))
	for i, where := range scopes {
		operations[i] = c.earlierOperations(ctx, where)
	}
	if found, err = c.findDisks(ctx, req, scopes); err != nil || slices.ContainsFunc(found.items, isReady) {
		return found, err
	}
	unreachable, outdated := slices.Clone(found.unreachable), false
	for i, where := range scopes {
		if slices.Contains(unreachable, where.location()) {
			continue
		}
		listed, err := operations[i]()
		if IsOutage(err) {
			unreachable = append(unreachable, where.location())
		} else if err != nil && !unknownLocation(err) {
			return found, asRetryable(err)
		}
		// A finished insert counts too, since it may have ended after the disks were listed.
		inserted, err := c.awaitAll(ctx, where, listed, req.isInsert)
		if err != nil {
			c.lastInsert.Store(req.Name, where)
			return found, err
		}
		outdated = outdated || inserted
	}
	if outdated {
		found, err = c.findDisks(ctx, req, scopes)
	}
	found.unreachable = slices.Concat(unreachable, found.unreachable)
	return found, err
}

// unknownLocation reports whether a read failed for naming a zone that does not exist. No disk can be there.
func unknownLocation(err error) bool { return cloud.KindOf(err) == cloud.Invalid }

// findDisks returns the request's disks, in any state. Its errors are never final.
func (c *Client) findDisks(ctx context.Context, req DiskRequest, scopes []scope) (projectList[cloud.Disk], error) {
	list, err := c.disksNamed(ctx, c.project, func() ([]scope, error) { return scopes, nil }, req.Name, req.FormerName)
	list.items = slices.DeleteFunc(slices.Clone(list.items), func(d cloud.Disk) bool {
		return !req.owns(d) || req.givesUp(d)
	})
	return list, asRetryable(err)
}

// scopesOf returns the zones and their regions. No zones stands for those of the home region.
func (c *Client) scopesOf(ctx context.Context, project string, zones []string) (scopes []scope, err error) {
	if len(zones) == 0 && c.region != "" {
		if zones, err = c.allZones(ctx); err != nil {
			return nil, asRetryable(err)
		}
	}
	for _, zone := range zones {
		region, err := cloud.RegionOf(zone)
		if err != nil {
			return nil, err
		}
		for _, where := range []scope{{project: project, zone: zone}, {project: project, region: region}} {
			if !slices.Contains(scopes, where) {
				scopes = append(scopes, where)
			}
		}
	}
	return scopes, nil
}

// disksNamed covers at least the scopes, and may hold other disks too. Callers share it, and must not change it.
func (c *Client) disksNamed(
	ctx context.Context, project string, scopes func() ([]scope, error), names ...string,
) (projectList[cloud.Disk], error) {
	if until, resting := c.noLookupsUntil.Load(project); !resting || time.Now().After(until.(time.Time)) {
		list, err := c.disksByName.get(ctx, project, names...)
		switch causeOf(err) {
		case filtersSpent:
			c.noLookupsUntil.Store(project, time.Now().Add(largeProjectRest))
		case unanswered:
			c.noLookupsUntil.Store(project, time.Now().Add(failedLookupRest))
		default:
			return list, err
		}
	}
	where, err := scopes()
	if err == nil && len(where) == 0 {
		c.noLookupsUntil.Delete(project)
		err = cloud.Errorf(cloud.Transient, "the project's disks cannot be listed, and no region is configured to search")
	}
	if err != nil {
		return projectList[cloud.Disk]{}, err
	}
	return c.getInEachScope(ctx, where, names)
}

// listDisksNamed finds disks anywhere in a project. It waits out rate limits, but gives up
// at the first other failure, since disksNamed has another way.
func (c *Client) listDisksNamed(
	ctx context.Context, project string, endings []string,
) (projectList[cloud.Disk], error) {
	disks := c.projectDiskLister(project, endsWith("name", endings), "disks")
	onlyRateLimits := map[cause]time.Duration{rateLimited: patience[rateLimited]}
	return readPages(func(token string) (page[cloud.Disk], error) {
		return retryFor(ctx, c, onlyRateLimits, func() (page[cloud.Disk], error) {
			return disks.tryWithin(ctx, c, lookupTimeout, maxPageSize, token)
		})
	})
}

// getInEachScope reads each name in each scope, which needs no filter.
func (c *Client) getInEachScope(ctx context.Context, scopes []scope, names []string) (projectList[cloud.Disk], error) {
	var mu sync.Mutex
	var list projectList[cloud.Disk]
	group, ctx := errgroup.WithContext(ctx)
	get := func(where scope, name string) error {
		disk, err := c.getDisk(ctx, cloud.DiskID{Project: where.project, Zone: where.zone, Region: where.region, Name: name})
		mu.Lock()
		defer mu.Unlock()
		switch {
		case err == nil:
			list.items = append(list.items, disk)
		case IsOutage(err):
			list.unreachable = append(list.unreachable, where.location())
		case !notFound(err) && !unknownLocation(err):
			return err
		}
		return nil
	}
	for _, where := range scopes {
		for _, name := range names {
			if name != "" {
				group.Go(func() error { return get(where, name) })
			}
		}
	}
	err := group.Wait()
	return list, err
}
