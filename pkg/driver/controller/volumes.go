package controller

import (
	"context"
	"fmt"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
)

// DeleteVolume succeeds once the disk is gone.
func (s *Service) DeleteVolume(ctx context.Context, req *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	id, err := driver.ParseVolumeID(req.GetVolumeId())
	if notFound(err) {
		return &csi.DeleteVolumeResponse{}, nil
	}
	if err != nil {
		return nil, err
	}
	release, err := s.busy.Acquire(ctx, subject{disk: id.Name})
	if err != nil {
		return nil, err
	}
	defer release()
	if id.MultiZone() {
		err = s.deleteCopies(ctx, id)
	} else {
		err = s.cloud.DeleteDisk(ctx, id)
	}
	if err != nil {
		return nil, fmt.Errorf("delete disk %s: %w", id.Name, err)
	}
	return &csi.DeleteVolumeResponse{}, nil
}

// ControllerExpandVolume grows the disk, attached or not.
func (s *Service) ControllerExpandVolume(
	ctx context.Context, req *csi.ControllerExpandVolumeRequest,
) (*csi.ControllerExpandVolumeResponse, error) {
	size := sizeOf(req.GetCapacityRange())
	if size == (params.Size{}) {
		return nil, driver.Invalid("the capacity range is missing")
	}
	id, err := driver.ParseVolumeID(req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	if capability := req.GetVolumeCapability(); capability != nil {
		if _, err := driver.ParseAccess(capability); err != nil {
			return nil, err
		}
	}
	gib, err := size.GiB()
	if err != nil {
		return nil, err
	}
	release, err := s.busy.Acquire(ctx, subject{disk: id.Name})
	if err != nil {
		return nil, err
	}
	defer release()
	disk, err := s.cloud.ResizeDisk(ctx, id, gib)
	if err != nil {
		return nil, fmt.Errorf("grow disk %s to %d GiB: %w", id.Name, gib, err)
	}
	driver.DescribeDisk(ctx, disk.DiskSpec)
	// Even a block volume needs the node, which makes its kernel see the new size.
	return &csi.ControllerExpandVolumeResponse{CapacityBytes: disk.SizeGiB * cloud.GiB, NodeExpansionRequired: true}, nil
}

// ControllerModifyVolume applies a VolumeAttributesClass.
func (s *Service) ControllerModifyVolume(
	ctx context.Context, req *csi.ControllerModifyVolumeRequest,
) (*csi.ControllerModifyVolumeResponse, error) {
	id, err := driver.ParseVolumeID(req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	attributes, err := params.ParseAttributes(req.GetMutableParameters())
	if err != nil {
		return nil, err
	}
	release, err := s.busy.Acquire(ctx, subject{disk: id.Name})
	if err != nil {
		return nil, err
	}
	defer release()
	labels, err := s.labelsFor(ctx, id, attributes)
	if err == nil {
		err = s.cloud.ModifyDisk(ctx, id, attributes.Performance, labels)
	}
	if err != nil {
		return nil, fmt.Errorf("modify disk %s: %w", id.Name, err)
	}
	return &csi.ControllerModifyVolumeResponse{}, nil
}

// labelsFor fills placeholders from the disk's own tags if the resizer has not named the claim.
func (s *Service) labelsFor(ctx context.Context, id cloud.DiskID, attributes params.Attributes) (cloud.Labels, error) {
	if labels, err := attributes.DiskLabels(attributes.Tags); err == nil {
		return labels, nil
	}
	disk, err := s.cloud.Disk(ctx, id)
	if err != nil {
		return nil, err
	}
	return attributes.DiskLabels(disk.Tags)
}
