package gce

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/platter-csi/platter/pkg/cloud"
)

// ErrBadToken is the answer to a page token that did not come from the same kind of list, or has expired.
var ErrBadToken = errors.New("the page token is not valid; start the list again")

const (
	// maxListed keeps a reply well under the 4 MiB that gRPC clients accept.
	maxListed = 5000
	// maxCursorParts is far above the number of zones in any region.
	maxCursorParts = 32
)

// DiskPage is a part of the list of the home region's disks.
type DiskPage struct {
	Disks []cloud.ListedDisk
	// Down holds the zones/Z and regions/R that did not answer. This page and the later ones lack their disks.
	Down []string
	// Next is the token of the next page, and empty on the last.
	Next string
}

// ListDisks returns a page of the home region's disks, reading its zones side by side.
func (c *Client) ListDisks(ctx context.Context, limit int, token string) (result DiskPage, err error) {
	at, err := parseCursor(token, func(part string) bool {
		return part == c.region || (cloud.ValidName(part) && inRegion(part, c.region))
	})
	if token == "" {
		at, err = c.startOfRegion(ctx)
	}
	if err != nil {
		return result, err
	}
	listerOf := func(part string) lister[cloud.ListedDisk] {
		if part == c.region {
			return c.diskLister(scope{project: c.project, region: part})
		}
		return c.diskLister(scope{project: c.project, zone: part})
	}
	every := func(cloud.ListedDisk) bool { return true }
	for {
		listed, next, err := advance(ctx, c, maps.Clone(at), limit, every, listerOf)
		outage, ok := errors.AsType[*outageError](err)
		if !ok {
			result.Disks, result.Next = listed, next
			return result, err
		}
		result.Down = append(result.Down, outage.location)
		delete(at, lastPart(outage.location))
	}
}

// startOfRegion is the cursor before the first disk of the home region and of each of its zones.
func (c *Client) startOfRegion(ctx context.Context) (cursor, error) {
	zones, err := c.allZones(ctx)
	start := cursor{c.region: ""}
	for _, zone := range zones {
		start[zone] = ""
	}
	return start, err
}

// ProjectDisks returns every disk of a project, and the zones/Z and regions/R that did not answer.
func (c *Client) ProjectDisks(
	ctx context.Context, project string,
) (disks []cloud.Disk, unreachable []string, err error) {
	if !cloud.ValidProject(project) {
		return nil, nil, cloud.Errorf(cloud.Invalid, "%.80q is not a project ID", project)
	}
	list, err := c.projectDiskLister(project, nil, "disks").all(ctx, c)
	return list.items, list.unreachable, err
}

// ListSnapshots returns a page of the snapshots and images of one disk, in that disk's project, or, with a
// zero source, of any disk, in the home project. Only ID, Disk, SizeGiB, Status and Created are set.
func (c *Client) ListSnapshots(
	ctx context.Context, source cloud.DiskID, limit int, token string,
) ([]cloud.Snapshot, string, error) {
	kinds := cursor{string(cloud.Snapshots): "", string(cloud.Images): ""}
	at, err := parseCursor(token, func(part string) bool { _, ok := kinds[part]; return ok })
	if err != nil {
		return nil, "", err
	}
	if token == "" {
		at = kinds
	}
	project := c.project
	var filter *string
	keep := func(s cloud.Snapshot) bool { return s.Disk != cloud.DiskID{} }
	if source != (cloud.DiskID{}) {
		project, filter = c.atHome(source).Project, endsWith("sourceDisk", []string{"/disks/" + source.Name})
		keep = func(s cloud.Snapshot) bool { return c.matches(source, s.Disk) }
	}
	snapshots, next, err := advance(ctx, c, at, limit, keep, func(part string) lister[cloud.Snapshot] {
		return c.snapshotLister(project, cloud.SnapshotKind(part), filter)
	})
	if project != c.project {
		err = ignoreNotFound(err) // a project that does not exist has no snapshots
	}
	return snapshots, next, err
}

// cursor holds the service's page token for each part of a list that has more
// to give. It is the caller's token, so that any controller can go on with a list.
type cursor map[string]string

func parseCursor(token string, valid func(part string) bool) (cursor, error) {
	if token == "" {
		return nil, nil
	}
	var at cursor
	text, err := base64.RawURLEncoding.DecodeString(token)
	if err != nil || json.Unmarshal(text, &at) != nil || len(at) == 0 || len(at) > maxCursorParts {
		return nil, ErrBadToken
	}
	for part := range at {
		if !valid(part) {
			return nil, ErrBadToken
		}
	}
	return at, nil
}

func (at cursor) token() string {
	if len(at) == 0 {
		return ""
	}
	text, _ := json.Marshal(at) // strings alone cannot fail
	return base64.RawURLEncoding.EncodeToString(text)
}

// advance reads on until it has limit items or, with no limit, some.
func advance[T any](
	ctx context.Context, c *Client, at cursor, limit int, keep func(T) bool, listerOf func(part string) lister[T],
) ([]T, string, error) {
	limit = min(limit, maxListed)
	var items []T
	for len(at) > 0 && len(items) < max(limit, 1) {
		room := maxListed
		if limit > 0 {
			room = limit - len(items)
		}
		parts := slices.Sorted(maps.Keys(at))[:min(len(at), room)]
		pages := make([]page[T], len(parts))
		group, ctx := errgroup.WithContext(ctx)
		for i, part := range parts {
			group.Go(func() (err error) {
				pages[i], err = listerOf(part).page(ctx, c, min(room/len(parts), maxPageSize), at[part])
				if cloud.KindOf(err) == cloud.Invalid && at[part] != "" {
					return ErrBadToken
				}
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return nil, "", err
		}
		kept := [][]T{items}
		for i, part := range parts {
			kept = append(kept, slices.DeleteFunc(pages[i].items, func(item T) bool { return !keep(item) }))
			if at[part] = pages[i].next; at[part] == "" {
				delete(at, part)
			}
		}
		items = slices.Concat(kept...)
	}
	return items, at.token(), nil
}
