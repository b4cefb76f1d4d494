package controller

import (
	"context"
	"fmt"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/cloud/gce"
	"github.com/platter-csi/platter/pkg/driver"
)

// ControllerPublishVolume attaches the disk.
func (s *Service) ControllerPublishVolume(
	ctx context.Context, req *csi.ControllerPublishVolumeRequest,
) (*csi.ControllerPublishVolumeResponse, error) {
	attach, err := parseAttach(req)
	if err != nil {
		return nil, err
	}
	release, err := s.busy.Acquire(ctx, subject{disk: attach.Disk.Name, node: attach.Instance})
	if err != nil {
		return nil, err
	}
	defer release()
	if attach.Disk.MultiZone() {
		if attach.Disk, err = s.copyToAttach(ctx, attach); err != nil {
			return nil, err
		}
	}
	attachment, err := s.cloud.Attach(ctx, attach)
	if err != nil {
		return nil, err
	}
	reply := &csi.ControllerPublishVolumeResponse{}
	if attachment.DeviceName != attach.Disk.DeviceName() {
		reply.PublishContext = map[string]string{driver.DeviceNameKey: attachment.DeviceName}
	}
	return reply, nil
}

func parseAttach(req *csi.ControllerPublishVolumeRequest) (attach gce.AttachRequest, err error) {
	if req.GetNodeId() == "" {
		return attach, driver.Invalid("the node ID is missing")
	}
	access, err := driver.ParseAccess(req.GetVolumeCapability())
	if err != nil {
		return attach, err
	}
	volume, err := driver.ParseVolumeContext(req.GetVolumeContext())
	if err != nil {
		return attach, err
	}
	if attach.Disk, err = driver.ParseVolumeID(req.GetVolumeId()); err != nil {
		return attach, err
	}
	if attach.Instance, err = cloud.ParseInstanceID(req.GetNodeId()); err != nil {
		return attach, cloud.Errorf(cloud.NotFound, "%v", err)
	}
	if volume.ForceAttach && !attach.Disk.Regional() {
		return attach, driver.Invalid("only a regional disk can be attached by force; "+
			"remove force-attach from the attributes of %s", attach.Disk.Name)
	}
	attach.ReadOnly = req.GetReadonly() || access.ReadOnly()
	// Force would take a shared disk from nodes that are meant to keep it.
	shared := access.Mode == csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY ||
		access.Mode == csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	attach.Force = volume.ForceAttach && !shared
	return attach, nil
}

// ControllerUnpublishVolume succeeds once the disk is off the node or, if no node is named, off all.
func (s *Service) ControllerUnpublishVolume(
	ctx context.Context, req *csi.ControllerUnpublishVolumeRequest,
) (*csi.ControllerUnpublishVolumeResponse, error) {
	id, err := driver.ParseVolumeID(req.GetVolumeId())
	var nodes []cloud.InstanceID
	if err == nil {
		nodes, err = s.nodesToLeave(ctx, id, req.GetNodeId())
	}
	if err != nil && !notFound(err) {
		return nil, err
	}
	for _, node := range nodes {
		if err := s.detach(ctx, id, node); err != nil {
			return nil, fmt.Errorf("detach %s from %s: %w", id.Name, node.Name, err)
		}
	}
	return &csi.ControllerUnpublishVolumeResponse{}, nil
}

func (s *Service) nodesToLeave(ctx context.Context, id cloud.DiskID, nodeID string) ([]cloud.InstanceID, error) {
	if nodeID == "" {
		disk, err := s.readVolume(ctx, id)
		return disk.Users, err
	}
	node, err := cloud.ParseInstanceID(nodeID)
	if err != nil {
		return nil, cloud.Errorf(cloud.NotFound, "%v", err)
	}
	return []cloud.InstanceID{node}, nil
}

func (s *Service) detach(ctx context.Context, id cloud.DiskID, node cloud.InstanceID) error {
	release, err := s.busy.Acquire(ctx, subject{disk: id.Name, node: node})
	if err != nil {
		return err
	}
	defer release()
	if id.MultiZone() {
		id = id.In(node.Zone)
	}
	return s.cloud.Detach(ctx, id, node)
}
