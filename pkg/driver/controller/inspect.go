package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/cloud/gce"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
)

var errNegativeLimit = driver.Invalid("max_entries is negative")

// ListVolumes lists every disk of the region, whoever made it: older disks carry no mark of their owner.
func (s *Service) ListVolumes(ctx context.Context, req *csi.ListVolumesRequest) (*csi.ListVolumesResponse, error) {
	if req.GetMaxEntries() < 0 {
		return nil, errNegativeLimit
	}
	page, err := s.cloud.ListDisks(ctx, int(req.GetMaxEntries()), req.GetStartingToken())
	if err != nil {
		return nil, listError(err)
	}
	hidden, err := s.attachedIn(page.Down)
	if err != nil {
		return nil, err
	}
	disks := append(page.Disks, hidden...)
	if limit := int(req.GetMaxEntries()); limit > 0 && len(disks) > limit {
		return nil, cloud.Errorf(cloud.Transient,
			"no answer from %v, and the disks that are attached there do not fit into max_entries", page.Down)
	}
	if disks, err = s.withMultiZoneVolumes(ctx, disks, int(req.GetMaxEntries())); err != nil {
		return nil, err
	}
	entries := make([]*csi.ListVolumesResponse_Entry, len(disks))
	topologies := map[string][]*csi.Topology{} // thousands of disks share a few
	for i, disk := range disks {
		zones := strings.Join(disk.Zones, ",")
		if topologies[zones] == nil {
			topologies[zones] = topologyOf(disk)
		}
		entries[i] = &csi.ListVolumesResponse_Entry{
			Volume: volumeOf(disk, topologies[zones]),
			Status: &csi.ListVolumesResponse_VolumeStatus{PublishedNodeIds: nodeIDs(disk)},
		}
	}
	return &csi.ListVolumesResponse{Entries: entries, NextToken: page.Next}, nil
}

// attachedIn stands in for the list of the locations that are down, with the disks that Kubernetes has attached
// there. The attacher takes a disk that is not listed for detached, and would try to attach each of them again.
func (s *Service) attachedIn(down []string) (disks []cloud.ListedDisk, err error) {
	if len(down) == 0 {
		return nil, nil
	}
	kubernetes := s.config.Cluster
	if kubernetes == nil || !kubernetes.Synced() {
		return nil, cloud.Errorf(cloud.Transient, "no answer from %v, where disks may be attached", down)
	}
	isDown := func(disk cloud.Disk) bool { return slices.Contains(down, disk.ID.Scope()) }
	for _, handle := range kubernetes.BoundVolumes() {
		id, err := cloud.ParseDiskID(handle)
		if err != nil {
			continue
		}
		if id.Project == cloud.Unspecified {
			id.Project = s.cloud.Project()
		}
		attached := attachedDisks(id, kubernetes.AttachedNodes(handle))
		if id.MultiZone() && slices.ContainsFunc(attached, isDown) {
			disks = append(disks, asOneDisk(attached).Listed()) // no copy may be left in the list to stand for the handle
			continue
		}
		for _, disk := range attached {
			if isDown(disk) {
				disks = append(disks, disk.Listed())
			}
		}
	}
	return disks, nil
}

// attachedDisks returns the disks that a handle stands for on these nodes. A zonal disk is in its node's zone.
func attachedDisks(id cloud.DiskID, nodeIDs []string) (disks []cloud.Disk) {
	for _, nodeID := range nodeIDs {
		node, err := cloud.ParseInstanceID(nodeID)
		if err != nil {
			continue
		}
		if !id.Regional() {
			id.Zone = node.Zone
		}
		i := slices.IndexFunc(disks, func(disk cloud.Disk) bool { return disk.ID == id })
		if i < 0 {
			i, disks = len(disks), append(disks, cloud.Disk{ID: id})
		}
		disks[i].Users = append(disks[i].Users, node)
	}
	return disks
}

// listError gives a bad token the code that makes the caller start again.
func listError(err error) error {
	if errors.Is(err, gce.ErrBadToken) {
		return status.Error(codes.Aborted, err.Error())
	}
	return err
}

// ControllerGetVolume reports a disk's size, zones and nodes.
func (s *Service) ControllerGetVolume(
	ctx context.Context, req *csi.ControllerGetVolumeRequest,
) (*csi.ControllerGetVolumeResponse, error) {
	whole, err := s.readDisk(ctx, req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	disk := whole.Listed()
	volume := volumeOf(disk, topologyOf(disk))
	volume.VolumeId = req.GetVolumeId()
	return &csi.ControllerGetVolumeResponse{
		Volume: volume,
		Status: &csi.ControllerGetVolumeResponse_VolumeStatus{PublishedNodeIds: nodeIDs(disk)},
	}, nil
}

func (s *Service) readDisk(ctx context.Context, volumeID string) (cloud.Disk, error) {
	id, err := driver.ParseVolumeID(volumeID)
	if err != nil {
		return cloud.Disk{}, err
	}
	disk, err := s.readVolume(ctx, id)
	if err == nil {
		driver.DescribeDisk(ctx, disk.DiskSpec)
	}
	return disk, err
}

func topologyOf(disk cloud.ListedDisk) []*csi.Topology {
	return params.Class{}.Topology(cloud.DiskSpec{Zones: disk.Zones})
}

func volumeOf(disk cloud.ListedDisk, topology []*csi.Topology) *csi.Volume {
	return &csi.Volume{
		VolumeId:           disk.ID.String(),
		CapacityBytes:      disk.SizeGiB * cloud.GiB,
		AccessibleTopology: topology,
	}
}

func nodeIDs(disk cloud.ListedDisk) []string {
	ids := make([]string, len(disk.Users))
	for i, user := range disk.Users {
		ids[i] = user.String()
	}
	return ids
}

// ValidateVolumeCapabilities confirms the request, or says what the disk cannot do.
func (s *Service) ValidateVolumeCapabilities(
	ctx context.Context, req *csi.ValidateVolumeCapabilitiesRequest,
) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	usage, unsupported := params.ParseUsage(req.GetVolumeCapabilities())
	if len(req.GetVolumeCapabilities()) == 0 {
		return nil, unsupported
	}
	class, err := s.parseClass(req.GetParameters(), req.GetMutableParameters())
	if err != nil {
		return nil, err
	}
	disk, err := s.readDisk(ctx, req.GetVolumeId())
	if err == nil {
		disk, err = s.withMultiWriter(ctx, disk, usage)
	}
	if err != nil {
		return nil, err
	}
	_, badContext := driver.ParseVolumeContext(req.GetVolumeContext())
	unsupported = cmp.Or(unsupported, badContext, usage.CheckDisk(disk.DiskSpec), class.CheckRates(disk.Type))
	if len(req.GetParameters()) > 0 {
		unsupported = cmp.Or(unsupported, class.CheckDisk(disk))
	}
	if unsupported != nil {
		return &csi.ValidateVolumeCapabilitiesResponse{
			Message: fmt.Sprintf("disk %s does not fit: %v", disk.ID.Name, unsupported),
		}, nil
	}
	return &csi.ValidateVolumeCapabilitiesResponse{Confirmed: &csi.ValidateVolumeCapabilitiesResponse_Confirmed{
		VolumeContext:      req.GetVolumeContext(),
		VolumeCapabilities: req.GetVolumeCapabilities(),
		Parameters:         req.GetParameters(),
		MutableParameters:  req.GetMutableParameters(),
	}}, nil
}
