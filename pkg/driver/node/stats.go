//go:build linux

package node

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/platter-csi/platter/internal/host"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
)

// parseLookup leaves a path that no volume can be at for locate to answer with NotFound.
func parseLookup(volumeID, path string) (cloud.DiskID, error) {
	if path == "" {
		return cloud.DiskID{}, driver.Invalid("the volume path is missing")
	}
	return driver.ParseVolumeID(volumeID)
}

// locate returns the volume's mount at path. These requests do not say which
// device name the disk was attached under, so a mount counts as another
// volume's only if this volume's usual name is found on another disk.
func locate(id cloud.DiskID, path string) (host.Mount, error) {
	notFound := cloud.Errorf(cloud.NotFound, "volume %s is not mounted at %.200q", id, path)
	path, err := parsePath("volume path", path)
	if err != nil {
		return host.Mount{}, notFound
	}
	m, mounted, err := host.MountAt(path)
	if err != nil {
		return m, err
	}
	if !mounted {
		return m, notFound
	}
	if device, err := m.Device(); err == nil {
		if own, err := host.Find(id.DeviceName(), 0); err == nil && !own.SameDisk(device) {
			return m, notFound
		}
	}
	return m, nil
}

// NodeGetVolumeStats reports bytes and inodes, or a block volume's size. It
// takes no lock: it changes nothing, and must answer during a long check.
func (s *Service) NodeGetVolumeStats(
	_ context.Context, req *csi.NodeGetVolumeStatsRequest,
) (*csi.NodeGetVolumeStatsResponse, error) {
	id, err := parseLookup(req.GetVolumeId(), req.GetVolumePath())
	if err != nil {
		return nil, err
	}
	usage, err := s.statsCalls.start(id, req.GetVolumePath(), func() ([]*csi.VolumeUsage, error) {
		m, err := locate(id, req.GetVolumePath())
		if err != nil {
			return nil, err
		}
		device, err := m.Device()
		if err != nil {
			return nil, err
		}
		s.states.recordPublished(id, m.Path, device) // after a restart, this is how a block volume becomes known
		return usageOf(m, device)
	}).wait()
	return &csi.NodeGetVolumeStatsResponse{Usage: usage}, withCode(err)
}

func usageOf(m host.Mount, device host.Device) ([]*csi.VolumeUsage, error) {
	if m.Block {
		size, err := device.Size()
		return []*csi.VolumeUsage{{Unit: csi.VolumeUsage_BYTES, Total: size}}, err
	}
	bytes, inodes, err := m.Usage()
	return []*csi.VolumeUsage{
		{Unit: csi.VolumeUsage_BYTES, Total: bytes.Total, Used: bytes.Used, Available: bytes.Available},
		{Unit: csi.VolumeUsage_INODES, Total: inodes.Total, Used: inodes.Used, Available: inodes.Available},
	}, err
}
