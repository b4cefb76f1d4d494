//go:build linux

package node

import (
	"context"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/platter-csi/platter/internal/host"
	"github.com/platter-csi/platter/pkg/driver"
)

// NodeExpandVolume waits for the device to grow, and grows its filesystem if it is mounted for writing.
func (s *Service) NodeExpandVolume(
	ctx context.Context, req *csi.NodeExpandVolumeRequest,
) (*csi.NodeExpandVolumeResponse, error) {
	required := req.GetCapacityRange().GetRequiredBytes()
	if required < 0 || req.GetCapacityRange().GetLimitBytes() < 0 {
		return nil, driver.Invalid("the capacity range must not be negative")
	}
	if req.GetVolumeCapability() != nil {
		if _, err := driver.ParseAccess(req.GetVolumeCapability()); err != nil {
			return nil, err
		}
	}
	id, err := parseLookup(req.GetVolumeId(), req.GetVolumePath())
	if err != nil {
		return nil, err
	}
	reply := &csi.NodeExpandVolumeResponse{}
	return reply, s.withLock(ctx, id, func() error {
		var device host.Device
		// What is mounted decides, and not the capability, which may be absent:
		// a filesystem inside a block volume belongs to the pod.
		m, err := locate(id, req.GetVolumePath())
		block := m.Block
		if err == nil {
			device, err = m.Device()
		} else if req.GetVolumeCapability().GetBlock() != nil {
			// Staging a block volume mounts nothing, and it may grow before it is published.
			if found, findErr := host.Find(id.DeviceName(), 0); findErr == nil {
				device, block, err = found, true, nil
			}
		}
		if err != nil {
			return err
		}
		if reply.CapacityBytes, err = device.AwaitSize(ctx, required); err != nil || block {
			return err
		}
		if err = device.CheckReachesEnd(); err == nil {
			err = s.grow(ctx, device, m)
		}
		s.states.recordAttempt(id, err)
		return err
	})
}

// grow needs a writable mount, which the pod's own may not be. A volume that
// is staged read-only grows when it is next staged for writing.
func (s *Service) grow(ctx context.Context, device host.Device, m host.Mount) error {
	if m.ReadOnly {
		mounts, err := device.Mounts()
		i := slices.IndexFunc(mounts, func(m host.Mount) bool { return !m.Block && !m.ReadOnly })
		if err != nil || i < 0 {
			return err
		}
		m = mounts[i]
	}
	if err := m.CheckUsable(true); err != nil {
		return err
	}
	return s.host.Grow(ctx, device, m)
}
