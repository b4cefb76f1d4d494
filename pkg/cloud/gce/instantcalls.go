package gce

import (
	"context"
	"errors"
	"strconv"
	"time"

	compute "cloud.google.com/go/compute/apiv1"
	"cloud.google.com/go/compute/apiv1/computepb"
	"google.golang.org/api/option"

	"github.com/platter-csi/platter/pkg/cloud"
)

// The API has each of these calls twice, for zones and for regions. This file is the only place that chooses.

type instantAPI struct {
	snapshots       *compute.InstantSnapshotsClient
	regionSnapshots *compute.RegionInstantSnapshotsClient
	groups          *compute.InstantSnapshotGroupsClient
	regionGroups    *compute.RegionInstantSnapshotGroupsClient
	policies        *compute.ResourcePoliciesClient
}

func (a *instantAPI) connect(ctx context.Context, options []option.ClientOption) error {
	return errors.Join(
		open(ctx, &a.snapshots, compute.NewInstantSnapshotsRESTClient, options),
		open(ctx, &a.regionSnapshots, compute.NewRegionInstantSnapshotsRESTClient, options),
		open(ctx, &a.groups, compute.NewInstantSnapshotGroupsRESTClient, options),
		open(ctx, &a.regionGroups, compute.NewRegionInstantSnapshotGroupsRESTClient, options),
		open(ctx, &a.policies, compute.NewResourcePoliciesRESTClient, options),
	)
}

// instantID names an instant snapshot or an instant snapshot group.
type instantID struct {
	scope
	name string
}

func instantIDOfLink(link string) instantID { return instantID{scopeOfLink(link), lastPart(link)} }

func (id instantID) regional() bool { return id.region != "" }

func (id instantID) group() cloud.GroupSnapshotID {
	return cloud.GroupSnapshotID{Project: id.project, Zone: id.zone, Region: id.region, Name: id.name}
}

// method takes what follows "instantSnapshot" in the name of the zonal method.
func (id instantID) method(rest string) string {
	if id.regional() {
		return "regionInstantSnapshot" + rest
	}
	return "instantSnapshot" + rest
}

// instant is an instant snapshot, or a group of them, as the cloud reported it.
type instant struct {
	// path is projects/P/....
	path    string
	uid     uint64
	status  cloud.Status
	created time.Time
	tags    cloud.Tags
	// Only snapshots have a disk, and only a group's members a group.
	disk     cloud.DiskID
	group    string
	groupUID uint64
}

type instantResource interface {
	GetSelfLink() string
	GetId() uint64
	GetStatus() string
	GetCreationTimestamp() string
	GetDescription() string
}

func instantOf(r instantResource) instant {
	i := instant{
		path: relative(r.GetSelfLink()), uid: r.GetId(), status: cloud.Status(r.GetStatus()),
		created: timeOf(r.GetCreationTimestamp()), tags: cloud.ParseTags(r.GetDescription()),
	}
	if s, ok := r.(*computepb.InstantSnapshot); ok {
		i.disk, i.group = diskOfLink(s.GetSourceDisk()), relative(s.GetSourceInstantSnapshotGroup())
		i.groupUID, _ = strconv.ParseUint(s.GetSourceInstantSnapshotGroupId(), 10, 64)
	}
	return i
}

func (c *Client) getInstantSnapshot(ctx context.Context, id instantID) (instant, error) {
	r, err := read(ctx, c, id.method("s.get"), func(ctx context.Context) (*computepb.InstantSnapshot, error) {
		if id.regional() {
			return c.api.instant.regionSnapshots.Get(ctx, &computepb.GetRegionInstantSnapshotRequest{
				Project: id.project, Region: id.region, InstantSnapshot: id.name,
			}, noRetry)
		}
		return c.api.instant.snapshots.Get(ctx, &computepb.GetInstantSnapshotRequest{
			Project: id.project, Zone: id.zone, InstantSnapshot: id.name,
		}, noRetry)
	})
	return instantOf(r), err
}

func (c *Client) insertInstantSnapshot(id instantID, spec cloud.SnapshotSpec) write {
	s := &computepb.InstantSnapshot{
		Name: &id.name, SourceDisk: new(spec.Disk.String()), Description: new(spec.Tags.Description()), Labels: spec.Labels,
	}
	return write{id.method("s.insert"), id.name, func(ctx context.Context, requestID *string) (*operation, error) {
		if id.regional() {
			return started(c.api.instant.regionSnapshots.Insert(ctx, &computepb.InsertRegionInstantSnapshotRequest{
				Project: id.project, Region: id.region, InstantSnapshotResource: s, RequestId: requestID,
			}))
		}
		return started(c.api.instant.snapshots.Insert(ctx, &computepb.InsertInstantSnapshotRequest{
			Project: id.project, Zone: id.zone, InstantSnapshotResource: s, RequestId: requestID,
		}))
	}}
}

type operation = computepb.Operation

func (c *Client) deleteInstantSnapshot(id instantID) write {
	return write{id.method("s.delete"), id.name, func(ctx context.Context, requestID *string) (*operation, error) {
		if id.regional() {
			return started(c.api.instant.regionSnapshots.Delete(ctx, &computepb.DeleteRegionInstantSnapshotRequest{
				Project: id.project, Region: id.region, InstantSnapshot: id.name, RequestId: requestID,
			}))
		}
		return started(c.api.instant.snapshots.Delete(ctx, &computepb.DeleteInstantSnapshotRequest{
			Project: id.project, Zone: id.zone, InstantSnapshot: id.name, RequestId: requestID,
		}))
	}}
}

// listInstantSnapshots returns at least those of the disks whose names have these endings.
func (c *Client) listInstantSnapshots(ctx context.Context, where scope, endings []string) ([]instant, error) {
	list, err := c.instantLister(where, endsWith("sourceDisk", endings)).all(ctx, c)
	if causeOf(err) == filtersSpent {
		list, err = c.instantLister(where, nil).all(ctx, c)
	}
	return list.items, err
}

func (c *Client) instantLister(where scope, filter *string) lister[instant] {
	fetch := func(ctx context.Context, size int, token string) (page[instant], error) {
		var it *compute.InstantSnapshotIterator
		if where.region != "" {
			it = c.api.instant.regionSnapshots.List(ctx, &computepb.ListRegionInstantSnapshotsRequest{
				Project: where.project, Region: where.region, Filter: filter,
			})
		} else {
			it = c.api.instant.snapshots.List(ctx, &computepb.ListInstantSnapshotsRequest{
				Project: where.project, Zone: where.zone, Filter: filter,
			})
		}
		resources, next, err := it.InternalFetch(size, token)
		instants := make([]instant, len(resources))
		for i, r := range resources {
			instants[i] = instantOf(r)
		}
		return pageOf(instants, next, err)
	}
	return lister[instant]{instantID{scope: where}.method("s.list"), "items", fetch}
}

func (c *Client) getInstantGroup(ctx context.Context, id instantID) (instant, error) {
	r, err := read(ctx, c, id.method("Groups.get"), func(ctx context.Context) (*computepb.InstantSnapshotGroup, error) {
		if id.regional() {
			return c.api.instant.regionGroups.Get(ctx, &computepb.GetRegionInstantSnapshotGroupRequest{
				Project: id.project, Region: id.region, InstantSnapshotGroup: id.name,
			}, noRetry)
		}
		return c.api.instant.groups.Get(ctx, &computepb.GetInstantSnapshotGroupRequest{
			Project: id.project, Zone: id.zone, InstantSnapshotGroup: id.name,
		}, noRetry)
	})
	return instantOf(r), err
}

func (c *Client) insertInstantGroup(id instantID, source policyID, tags cloud.Tags) write {
	g := &computepb.InstantSnapshotGroup{
		Name: &id.name, SourceConsistencyGroup: new(source.path()), Description: new(tags.Description()),
	}
	return write{id.method("Groups.insert"), id.name, func(ctx context.Context, requestID *string) (*operation, error) {
		if id.regional() {
			return started(c.api.instant.regionGroups.Insert(ctx, &computepb.InsertRegionInstantSnapshotGroupRequest{
				Project: id.project, Region: id.region, InstantSnapshotGroupResource: g, RequestId: requestID,
			}))
		}
		return started(c.api.instant.groups.Insert(ctx, &computepb.InsertInstantSnapshotGroupRequest{
			Project: id.project, Zone: id.zone, InstantSnapshotGroupResource: g, RequestId: requestID,
		}))
	}}
}

func (c *Client) deleteInstantGroup(id instantID) write {
	return write{id.method("Groups.delete"), id.name, func(ctx context.Context, requestID *string) (*operation, error) {
		if id.regional() {
			return started(c.api.instant.regionGroups.Delete(ctx, &computepb.DeleteRegionInstantSnapshotGroupRequest{
				Project: id.project, Region: id.region, InstantSnapshotGroup: id.name, RequestId: requestID,
			}))
		}
		return started(c.api.instant.groups.Delete(ctx, &computepb.DeleteInstantSnapshotGroupRequest{
			Project: id.project, Zone: id.zone, InstantSnapshotGroup: id.name, RequestId: requestID,
		}))
	}}
}
