package controller

import (
	"context"
	"fmt"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/cloud/gce"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
)

// CreateVolume returns the one disk of the request's name, once it is ready.
func (s *Service) CreateVolume(ctx context.Context, req *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	r, err := s.parseCreate(req)
	if err != nil {
		return nil, err
	}
	driver.DescribeDisk(ctx, cloud.DiskSpec{Type: r.Class.Type, Confidential: r.Class.Confidential})
	wanted, err := s.diskRequest(ctx, req.GetName(), r)
	if err != nil {
		return nil, err
	}
	release, err := s.busy.Acquire(ctx, subject{disk: wanted.Name})
	if err != nil {
		return nil, err
	}
	defer release()
	var disk cloud.Disk
	if r.Class.MultiZone {
		disk, err = s.createCopies(ctx, wanted.Name, r)
	} else {
		disk, err = s.cloud.EnsureDisk(ctx, wanted)
	}
	if err != nil {
		return nil, fmt.Errorf("create disk %s: %w", wanted.Name, s.explainRefusal(r, err))
	}
	driver.DescribeDisk(ctx, disk.DiskSpec)
	if disk, err = s.withMultiWriter(ctx, disk, r.Volume.Usage); err != nil {
		// The disk exists, so the provisioner has to come back for it.
		return nil, cloud.Errorf(cloud.Transient, "read disk %s: %v", disk.ID, err)
	}
	if err := r.checkDisk(disk); err != nil {
		return nil, cloud.Errorf(cloud.Mismatch,
			"disk %s exists already and does not fit the request: %v; delete the disk if nothing uses it", disk.ID, err)
	}
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{
		VolumeId:           disk.ID.String(),
		CapacityBytes:      disk.SizeGiB * cloud.GiB,
		VolumeContext:      r.Class.Resolve(disk.Type).Context(r.Volume).Attributes(),
		ContentSource:      req.GetVolumeContentSource(),
		AccessibleTopology: r.Class.Topology(disk.DiskSpec),
	}}, nil
}

func (s *Service) diskRequest(ctx context.Context, name string, r createRequest) (_ gce.DiskRequest, err error) {
	request := gce.DiskRequest{
		Name: s.config.DiskName(name),
		Tags: r.Tags,
		// Fallback zones need no mention: a regional disk is listed under its region.
		Zones: r.candidateZones(),
		Plan:  func(ctx context.Context) (cloud.DiskSpec, error) { return s.plan(ctx, r) },
		PlanWithout: func(ctx context.Context, down []string) (cloud.DiskSpec, error) {
			without := r
			without.down = down
			return s.plan(ctx, without)
		},
	}
	if r.Class.MultiZone {
		// Under the name that the GCE PD CSI driver gives them, the copies that it began are found.
		request.Name = cloud.LegalName(name)
	} else if sweeper := s.config.Sweeper; sweeper != nil {
		request.Sweep = sweeper.Soon
		request.Tags, err = sweeper.Tag(ctx, r.Tags, r.Volume.Source)
	}
	if name != request.Name && cloud.ValidName(name) {
		request.FormerName = name
	}
	return request, err
}

// withMultiWriter adds the one fact that a read leaves out, if the usage depends on it.
func (s *Service) withMultiWriter(ctx context.Context, disk cloud.Disk, usage params.Usage) (_ cloud.Disk, err error) {
	if usage.NeedsMultiWriter(disk.Type) && !disk.MultiWriter {
		disk.MultiWriter, err = s.cloud.MultiWriter(ctx, disk.ID)
	}
	return disk, err
}
