package gce

import (
	"cmp"
	"context"
	"strconv"

	"cloud.google.com/go/compute/apiv1/computepb"

	"github.com/platter-csi/platter/pkg/cloud"
)

// snapshotResource is what snapshots and images have in common.
type snapshotResource interface {
	GetId() uint64
	GetSelfLink() string
	GetSourceDisk() string
	GetSourceDiskId() string
	GetDiskSizeGb() int64
	GetStatus() string
	GetCreationTimestamp() string
	GetDescription() string
	GetLabels() map[string]string
	GetStorageLocations() []string
}

func snapshotOf(r snapshotResource) cloud.Snapshot {
	snapshot := cloud.Snapshot{
		SnapshotSpec: cloud.SnapshotSpec{
			Disk: diskOfLink(r.GetSourceDisk()), Labels: r.GetLabels(), Tags: cloud.ParseTags(r.GetDescription()),
		},
		UID:     r.GetId(),
		SizeGiB: r.GetDiskSizeGb(),
		Status:  cloud.Status(r.GetStatus()),
		Created: timeOf(r.GetCreationTimestamp()),
	}
	snapshot.ID, _ = cloud.ParseSnapshotID(relative(r.GetSelfLink()))
	snapshot.DiskUID, _ = strconv.ParseUint(r.GetSourceDiskId(), 10, 64)
	if locations := r.GetStorageLocations(); len(locations) > 0 {
		snapshot.StorageLocation = locations[0]
	}
	switch r := r.(type) {
	case *computepb.Image:
		snapshot.ImageFamily = r.GetFamily()
	case *computepb.Snapshot:
		snapshot.Archive = r.GetSnapshotType() == computepb.Snapshot_ARCHIVE.String()
		snapshot.InstantSnapshot = relative(r.GetSourceInstantSnapshot())
		snapshot.InstantSnapshotUID, _ = strconv.ParseUint(r.GetSourceInstantSnapshotId(), 10, 64)
	}
	if snapshot.Instant = snapshot.InstantSnapshot != ""; snapshot.Instant {
		// No source says whether the service names the disk behind an instant snapshot.
		snapshot.Disk = cmp.Or(snapshot.Disk, diskOfLink("/"+snapshot.Tags.SourceDisk))
		snapshot.Created = cmp.Or(timeOf(snapshot.Tags.CutAt), snapshot.Created)
	}
	return snapshot
}

func snapshotPage[R snapshotResource](resources []R, next string, err error) (page[cloud.Snapshot], error) {
	snapshots := make([]cloud.Snapshot, len(resources))
	for i, r := range resources {
		snapshots[i] = snapshotOf(r)
	}
	return pageOf(snapshots, next, err)
}

// Snapshot reads a snapshot or an image.
func (c *Client) Snapshot(ctx context.Context, id cloud.SnapshotID) (cloud.Snapshot, error) {
	r, err := read(ctx, c, string(id.Kind)+".get", func(ctx context.Context) (snapshotResource, error) {
		if id.Kind == cloud.Images {
			return c.api.images.Get(ctx, &computepb.GetImageRequest{Project: id.Project, Image: id.Name}, noRetry)
		}
		return c.api.snapshots.Get(ctx, &computepb.GetSnapshotRequest{Project: id.Project, Snapshot: id.Name}, noRetry)
	})
	if err != nil {
		return cloud.Snapshot{}, err
	}
	return snapshotOf(r), nil
}

func (c *Client) insertSnapshot(id cloud.SnapshotID, spec cloud.SnapshotSpec) write {
	source, description := new(spec.Disk.String()), new(spec.Tags.Description())
	var locations []string
	if spec.StorageLocation != "" {
		locations = []string{spec.StorageLocation}
	}
	snapshot := &computepb.Snapshot{
		Name: &id.Name, SourceDisk: source, Description: description, Labels: spec.Labels, StorageLocations: locations,
	}
	if spec.InstantSnapshot != "" {
		snapshot.SourceDisk, snapshot.SourceInstantSnapshot = nil, &spec.InstantSnapshot
	}
	if spec.Archive {
		snapshot.SnapshotType = new(computepb.Snapshot_ARCHIVE.String())
	}
	image := &computepb.Image{
		Name: &id.Name, SourceDisk: source, Description: description, Labels: spec.Labels, StorageLocations: locations,
		Family: optional(spec.ImageFamily),
	}
	if len(spec.ResourceTags) > 0 {
		snapshot.Params = &computepb.SnapshotParams{ResourceManagerTags: tagBindings(spec.ResourceTags)}
		image.Params = &computepb.ImageParams{ResourceManagerTags: tagBindings(spec.ResourceTags)}
	}
	return write{string(id.Kind) + ".insert", id.Name, func(ctx context.Context, requestID *string) (*operation, error) {
		if id.Kind == cloud.Images {
			// Without forceCreate the disk would have to be detached.
			return started(c.api.images.Insert(ctx, &computepb.InsertImageRequest{
				Project: id.Project, ImageResource: image, ForceCreate: new(true), RequestId: requestID,
			}))
		}
		return started(c.api.snapshots.Insert(ctx, &computepb.InsertSnapshotRequest{
			Project: id.Project, SnapshotResource: snapshot, RequestId: requestID,
		}))
	}}
}

func (c *Client) deleteSnapshot(id cloud.SnapshotID) write {
	return write{string(id.Kind) + ".delete", id.Name, func(ctx context.Context, requestID *string) (*operation, error) {
		if id.Kind == cloud.Images {
			return started(c.api.images.Delete(ctx, &computepb.DeleteImageRequest{
				Project: id.Project, Image: id.Name, RequestId: requestID,
			}))
		}
		return started(c.api.snapshots.Delete(ctx, &computepb.DeleteSnapshotRequest{
			Project: id.Project, Snapshot: id.Name, RequestId: requestID,
		}))
	}}
}

func (c *Client) snapshotLister(project string, kind cloud.SnapshotKind, filter *string) lister[cloud.Snapshot] {
	fetch := func(ctx context.Context, size int, token string) (page[cloud.Snapshot], error) {
		if kind == cloud.Images {
			images := c.api.images.List(ctx, &computepb.ListImagesRequest{Project: project, Filter: filter})
			return snapshotPage(images.InternalFetch(size, token))
		}
		snapshots := c.api.snapshots.List(ctx, &computepb.ListSnapshotsRequest{Project: project, Filter: filter})
		return snapshotPage(snapshots.InternalFetch(size, token))
	}
	fields := "selfLink,sourceDisk,diskSizeGb,status,creationTimestamp"
	if kind == cloud.Snapshots {
		fields += ",description,sourceInstantSnapshot"
	}
	return lister[cloud.Snapshot]{string(kind) + ".list", "items(" + fields + ")", fetch}
}
