package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/platter-csi/platter/internal/placement"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/cloud/gce"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
)

// CreateVolume returns the one disk of the request's name, once it is ready.
func (s *Service) CreateVolume(ctx context.Context, req *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	o, err := s.parseOrder(req)
	if err != nil {
		return nil, err
	}
	driver.DescribeDisk(ctx, cloud.DiskSpec{Type: o.class.Type, Confidential: o.class.Confidential})
	request := s.diskRequest(req.GetName(), o)
	release, err := s.busy.Acquire(ctx, subject{disk: request.Name})
	if err != nil {
		return nil, err
	}
	defer release()
	disk, err := s.cloud.EnsureDisk(ctx, request)
	if err != nil {
		return nil, fmt.Errorf("create disk %s: %w", request.Name, err)
	}
	driver.DescribeDisk(ctx, disk.DiskSpec)
	if disk, err = s.withMultiWriter(ctx, disk, o.volume.Usage); err != nil {
		// The disk exists, so the provisioner has to come back for it.
		return nil, cloud.Errorf(cloud.Transient, "read disk %s: %v", disk.ID, err)
	}
	if err := o.misfit(disk); err != nil {
		return nil, cloud.Errorf(cloud.Mismatch, "disk %s exists already and does not fit the request: %v; delete the disk if nothing uses it", disk.ID, err)
	}
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{
		VolumeId:           disk.ID.String(),
		CapacityBytes:      disk.SizeGiB * cloud.GiB,
		VolumeContext:      o.class.Context(o.volume).Attributes(),
		ContentSource:      req.GetVolumeContentSource(),
		AccessibleTopology: o.class.Topology(disk.DiskSpec),
	}}, nil
}

func (s *Service) diskRequest(name string, o order) gce.DiskRequest {
	request := gce.DiskRequest{
		Name: cloud.DiskName(s.config.ClusterName, name),
		Tags: o.class.Tags,
		// An outage elsewhere holds nothing up. Fallback zones need no mention: a regional disk is listed under its region.
		Zones: placement.Request{Allowed: o.class.AllowedZones, Requisite: slices.Concat(o.requisite, o.passedOver)}.Candidates(),
		Plan:  func(ctx context.Context) (cloud.DiskSpec, error) { return s.plan(ctx, o) },
	}
	if name != request.Name && cloud.ValidName(name) {
		request.FormerName = name
	}
	return request
}

// plan holds every check whose answer can change between tries. Its verdict
// counts only if there is no disk yet, so a retry gets its disk even if the source or the nodes have gone.
func (s *Service) plan(ctx context.Context, o order) (spec cloud.DiskSpec, err error) {
	var sourceZones []string
	switch source := o.volume.Source; {
	case source.Disk != cloud.DiskID{}:
		disk, err := s.cloneSource(ctx, source.Disk)
		if err != nil {
			return spec, err
		}
		if o.class, err = o.class.ForClone(disk); err != nil {
			return spec, err
		}
		o.volume.Source.Disk, o.volume.SourceGiB, sourceZones = disk.ID, disk.SizeGiB, disk.Zones
	case source.Snapshot != cloud.SnapshotID{}:
		snapshot, err := s.restoreSource(ctx, source.Snapshot)
		if err != nil {
			return spec, err
		}
		o.volume.SourceGiB = snapshot.SizeGiB
	}
	readClaim := s.claimReader(ctx, o)
	if o.class, err = s.resolveType(o, readClaim); err != nil {
		return spec, err
	}
	if o.class.Regional && s.config.DisableRegional {
		return spec, driver.Invalid("new regional disks are turned off; start the controller with --feature-gates=%s=true, or use a zonal class", RegionalGate)
	}
	if o.volume.Zones, err = s.place(ctx, o, sourceZones, readClaim); err != nil {
		return spec, err
	}
	return o.class.DiskSpec(o.volume)
}

func (s *Service) cloneSource(ctx context.Context, id cloud.DiskID) (cloud.Disk, error) {
	disk, err := s.cloud.Disk(ctx, id)
	switch {
	case err != nil:
		return disk, fmt.Errorf("read the source volume: %w", err)
	case disk.Status == cloud.StatusFailed:
		return disk, cloud.Errorf(cloud.Failed, "the source %s has failed; restore a snapshot instead", disk.ID)
	case disk.Status != cloud.StatusReady:
		return disk, cloud.Errorf(cloud.Transient, "the source %s is %s, and can be cloned only once it is ready", disk.ID, disk.Status)
	}
	return disk, nil
}

func (s *Service) restoreSource(ctx context.Context, id cloud.SnapshotID) (cloud.Snapshot, error) {
	snapshot, err := s.cloud.Snapshot(ctx, id)
	if err == nil && snapshot.Status != cloud.StatusReady {
		snapshot, err = s.cloud.AwaitSnapshot(ctx, id)
	}
	if err != nil {
		return snapshot, fmt.Errorf("read the source snapshot: %w", err)
	}
	return snapshot, nil
}

// withMultiWriter adds the one fact that a read leaves out, if the usage depends on it.
func (s *Service) withMultiWriter(ctx context.Context, disk cloud.Disk, usage params.Usage) (_ cloud.Disk, err error) {
	if usage.NeedsMultiWriter(disk.Type) && !disk.MultiWriter {
		disk.MultiWriter, err = s.cloud.MultiWriter(ctx, disk.ID)
	}
	return disk, err
}

// misfit says why the disk does not fill the order, or returns nil.
func (o order) misfit(disk cloud.Disk) error {
	offered := func(zone string) bool {
		return slices.Contains(o.requisite, zone) || slices.Contains(o.passedOver, zone)
	}
	switch {
	case !o.volume.Size.Holds(disk.SizeGiB):
		return fmt.Errorf("its size of %d GiB is outside the requested range", disk.SizeGiB)
	case !sameSource(o.volume.Source, disk.Source):
		return fmt.Errorf("it was made from another source")
	case len(o.requisite) > 0 && !slices.ContainsFunc(disk.Zones, offered):
		return fmt.Errorf("it is in %v, and the request needs one of %v", disk.Zones, o.requisite)
	}
	return cmp.Or(o.class.Misfit(disk), o.volume.Usage.Unserved(disk.DiskSpec))
}

// sameSource passes over the project, which a request may give by number or leave unspecified.
func sameSource(asked, actual cloud.Source) bool {
	return asked.Snapshot.Kind == actual.Snapshot.Kind && asked.Snapshot.Name == actual.Snapshot.Name && sameDisk(asked.Disk, actual.Disk)
}

func sameDisk(asked, actual cloud.DiskID) bool {
	return asked.Name == actual.Name && (asked.Location() == cloud.Unspecified || asked.Location() == actual.Location())
}
