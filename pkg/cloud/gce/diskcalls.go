package gce

import (
	"context"
	"strings"

	"cloud.google.com/go/compute/apiv1/computepb"
	"github.com/go-json-experiment/json"

	"github.com/platter-csi/platter/pkg/cloud"
)

// The API has each disk call twice, for zones and for regions. This file is the only place that chooses.

func diskMethod(regional bool, verb string) string {
	if regional {
		return "regionDisks." + verb
	}
	return "disks." + verb
}

func (c *Client) getDisk(ctx context.Context, id cloud.DiskID) (cloud.Disk, error) {
	d, err := read(ctx, c, diskMethod(id.Regional(), "get"), func(ctx context.Context) (*computepb.Disk, error) {
		if id.Regional() {
			return c.api.regionDisks.Get(ctx, &computepb.GetRegionDiskRequest{
				Project: id.Project, Region: id.Region, Disk: id.Name,
			}, noRetry)
		}
		return c.api.disks.Get(ctx, &computepb.GetDiskRequest{Project: id.Project, Zone: id.Zone, Disk: id.Name}, noRetry)
	})
	if err != nil {
		return cloud.Disk{}, err
	}
	return diskOf(d), nil
}

func diskWrite(id cloud.DiskID, verb string, send func(context.Context, *string) (*computepb.Operation, error)) write {
	return write{method: diskMethod(id.Regional(), verb), subject: id.Name, send: send}
}

func (c *Client) insertDisk(id cloud.DiskID, spec cloud.DiskSpec) write {
	d := diskResource(id, spec)
	return diskWrite(id, "insert", func(ctx context.Context, requestID *string) (*computepb.Operation, error) {
		switch {
		case spec.MultiWriter:
			return c.insertMultiWriter(ctx, id, d, *requestID)
		case id.Regional():
			return started(c.api.regionDisks.Insert(ctx, &computepb.InsertRegionDiskRequest{
				Project: id.Project, Region: id.Region, DiskResource: d, RequestId: requestID,
			}))
		}
		return started(c.api.disks.Insert(ctx, &computepb.InsertDiskRequest{
			Project: id.Project, Zone: id.Zone, DiskResource: d, RequestId: requestID,
		}))
	})
}

func (c *Client) deleteDisk(id cloud.DiskID) write {
	return diskWrite(id, "delete", func(ctx context.Context, requestID *string) (*computepb.Operation, error) {
		if id.Regional() {
			return started(c.api.regionDisks.Delete(ctx, &computepb.DeleteRegionDiskRequest{
				Project: id.Project, Region: id.Region, Disk: id.Name, RequestId: requestID,
			}))
		}
		return started(c.api.disks.Delete(ctx, &computepb.DeleteDiskRequest{
			Project: id.Project, Zone: id.Zone, Disk: id.Name, RequestId: requestID,
		}))
	})
}

func (c *Client) resizeDisk(id cloud.DiskID, sizeGiB int64) write {
	return diskWrite(id, "resize", func(ctx context.Context, requestID *string) (*computepb.Operation, error) {
		if id.Regional() {
			return started(c.api.regionDisks.Resize(ctx, &computepb.ResizeRegionDiskRequest{
				Project: id.Project, Region: id.Region, Disk: id.Name, RequestId: requestID,
				RegionDisksResizeRequestResource: &computepb.RegionDisksResizeRequest{SizeGb: &sizeGiB},
			}))
		}
		return started(c.api.disks.Resize(ctx, &computepb.ResizeDiskRequest{
			Project: id.Project, Zone: id.Zone, Disk: id.Name, RequestId: requestID,
			DisksResizeRequestResource: &computepb.DisksResizeRequest{SizeGb: &sizeGiB},
		}))
	})
}

// updateDisk changes the fields that are set in d.
func (c *Client) updateDisk(id cloud.DiskID, d *computepb.Disk) write {
	var fields []string
	for _, field := range []struct {
		name string
		set  bool
	}{
		{"sizeGb", d.SizeGb != nil}, {"accessMode", d.AccessMode != nil},
		{"provisionedIops", d.ProvisionedIops != nil}, {"provisionedThroughput", d.ProvisionedThroughput != nil},
	} {
		if field.set {
			fields = append(fields, field.name)
		}
	}
	paths := new(strings.Join(fields, ","))
	d.Name = &id.Name
	return diskWrite(id, "update", func(ctx context.Context, requestID *string) (*computepb.Operation, error) {
		if id.Regional() {
			return started(c.api.regionDisks.Update(ctx, &computepb.UpdateRegionDiskRequest{
				Project: id.Project, Region: id.Region, Disk: id.Name, DiskResource: d, Paths: paths, RequestId: requestID,
			}))
		}
		return started(c.api.disks.Update(ctx, &computepb.UpdateDiskRequest{
			Project: id.Project, Zone: id.Zone, Disk: id.Name, DiskResource: d, Paths: paths, RequestId: requestID,
		}))
	})
}

func (c *Client) setDiskLabels(id cloud.DiskID, labels cloud.Labels, fingerprint string) write {
	return diskWrite(id, "setLabels", func(ctx context.Context, requestID *string) (*computepb.Operation, error) {
		if id.Regional() {
			return started(c.api.regionDisks.SetLabels(ctx, &computepb.SetLabelsRegionDiskRequest{
				Project: id.Project, Region: id.Region, Resource: id.Name, RequestId: requestID,
				RegionSetLabelsRequestResource: &computepb.RegionSetLabelsRequest{Labels: labels, LabelFingerprint: &fingerprint},
			}))
		}
		return started(c.api.disks.SetLabels(ctx, &computepb.SetLabelsDiskRequest{
			Project: id.Project, Zone: id.Zone, Resource: id.Name, RequestId: requestID,
			ZoneSetLabelsRequestResource: &computepb.ZoneSetLabelsRequest{Labels: labels, LabelFingerprint: &fingerprint},
		}))
	})
}

// diskItem has the few fields that a long list needs. It has either a name or a link.
type diskItem struct {
	Name         string   `json:"name"`
	SelfLink     string   `json:"selfLink"`
	SizeGb       int64    `json:"sizeGb,string"`
	Status       string   `json:"status"`
	Users        []string `json:"users"`
	ReplicaZones []string `json:"replicaZones"`
	Labels       struct {
		MultiZone *string `json:"goog-gke-multi-zone"` // cloud.MultiZoneLabel
	} `json:"labels"`
}

func (d *diskItem) disk(where scope) cloud.ListedDisk {
	disk := cloud.ListedDisk{
		ID:      cloud.DiskID{Project: where.project, Zone: where.zone, Region: where.region, Name: d.Name},
		SizeGiB: d.SizeGb, Zones: lastParts(d.ReplicaZones), Status: cloud.Status(d.Status), Users: usersOf(d.Users),
	}
	if d.SelfLink != "" {
		disk.ID = diskOfLink(d.SelfLink)
	}
	if !disk.ID.Regional() {
		disk.Zones, disk.MultiZone = []string{where.zone}, d.Labels.MultiZone != nil
	}
	return disk
}

// diskLister lists a zone or a region. It decodes with version 2 of encoding/json, which takes half the time.
func (c *Client) diskLister(where scope) lister[cloud.ListedDisk] {
	identity := "name" // a third as long as a link
	if strings.Trim(where.project, "0123456789") == "" {
		identity = "selfLink" // handles have the project's ID, not its number
	}
	fetch := func(ctx context.Context, size int, token string) (page[cloud.ListedDisk], error) {
		text, err := c.requestPage(ctx, where, "disks", nil, size, token)
		if err != nil {
			return page[cloud.ListedDisk]{}, err
		}
		reply := listReply[diskItem]{Items: make([]diskItem, 0, size)}
		err = json.Unmarshal(text, &reply)
		disks := make([]cloud.ListedDisk, len(reply.Items))
		for i := range reply.Items {
			disks[i] = reply.Items[i].disk(where)
		}
		return pageOf(disks, reply.NextPageToken, err)
	}
	fields := "items(" + identity + ",sizeGb,status,users,replicaZones,labels)"
	return lister[cloud.ListedDisk]{diskMethod(where.region != "", "list"), fields, fetch}
}

// projectDiskLister covers every zone and region in one call a page. The mask selects from the disks of a scope.
func (c *Client) projectDiskLister(project string, filter *string, mask string) lister[cloud.Disk] {
	fetch := func(ctx context.Context, size int, token string) (page[cloud.Disk], error) {
		it := c.api.disks.AggregatedList(ctx, &computepb.AggregatedListDisksRequest{Project: project, Filter: filter})
		scopes, next, err := it.InternalFetch(size, token)
		reply, _ := it.Response.(*computepb.DiskAggregatedList)
		// The service has two ways to say that it could not reach a scope, and no source promises both.
		unreachable := reply.GetUnreachables()
		var disks []cloud.Disk
		for _, s := range scopes {
			disks = append(disks, disksOf(s.Value.GetDisks())...)
			if s.Value.GetWarning().GetCode() == computepb.Warning_UNREACHABLE.String() {
				unreachable = append(unreachable, s.Key)
			}
		}
		return page[cloud.Disk]{items: disks, next: next, unreachable: scopeNames(unreachable)}, err
	}
	return lister[cloud.Disk]{"disks.aggregatedList", "unreachables,items/*/warning/code,items/*/" + mask, fetch}
}
