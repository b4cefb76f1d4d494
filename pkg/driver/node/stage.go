//go:build linux

package node

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/platter-csi/platter/internal/host"
	"github.com/platter-csi/platter/pkg/cloud"
)

// NodeStageVolume mounts a volume's filesystem once for the node. For a block volume it only finds the device.
func (s *Service) NodeStageVolume(
	ctx context.Context, req *csi.NodeStageVolumeRequest,
) (*csi.NodeStageVolumeResponse, error) {
	path, err := parsePath("staging path", req.GetStagingTargetPath())
	if err != nil {
		return nil, err
	}
	r, err := parseVolumeRequest(req)
	if err != nil {
		return nil, err
	}
	return &csi.NodeStageVolumeResponse{}, s.withLock(ctx, r.id, func() error {
		err := s.stage(ctx, r, path)
		if err != nil {
			s.states.recordAttempt(r.id, err)
		}
		return err
	})
}

func (s *Service) stage(ctx context.Context, r volumeRequest, path string) error {
	if err := r.findDevice(ctx); err != nil {
		return err
	}
	staged, err := alreadyStaged(ctx, r, path)
	if err != nil {
		return err
	}
	if !staged {
		if err := r.volume.Device.RefreshSize(ctx); err != nil {
			return err
		}
	}
	if r.Block {
		s.states.recordAttempt(r.id, nil)
		return nil
	}
	if !staged {
		err := s.host.Mount(ctx, r.volume, path)
		s.metrics.countMount(r.volume.FSType, err)
		if err != nil {
			return err
		}
	}
	return s.finishStaging(ctx, r, path)
}

func (s *Service) finishStaging(ctx context.Context, r volumeRequest, path string) error {
	err := s.host.TuneAndGrow(ctx, r.volume, path)
	switch {
	case host.ReasonOf(err) == host.FilesystemNotGrown:
		// Too little room is better than no data. The volume's health says so.
		s.config.Log.WarnContext(ctx, "mounted, but smaller than its disk", "volume", r.id.String(), "error", err)
	case err != nil:
		// After a failure the kubelet takes the volume for unmounted, and lets it be detached.
		return errors.Join(err, unmountUnused(ctx, r.volume.Device, path, nil))
	}
	s.states.recordStaged(r.id, path, r.volume.Device, !r.volume.ReadOnly())
	s.states.recordAttempt(r.id, err)
	return nil
}

// unmountUnused returns inUse, and leaves the mount, if a pod has it too.
func unmountUnused(ctx context.Context, device host.Device, path string, inUse error) error {
	if others, err := otherMounts(device, path); err != nil || len(others) > 0 {
		return cmp.Or(err, inUse)
	}
	return host.Unmount(ctx, path)
}

// alreadyStaged reports whether path already has the mount that was asked for.
// It takes away one that has broken and that no pod uses, to start afresh.
func alreadyStaged(ctx context.Context, r volumeRequest, path string) (bool, error) {
	m, mounted, err := host.MountAt(path)
	if err != nil || !mounted {
		return false, err
	}
	problem := m.CheckUsable(false)
	switch {
	case host.ReasonOf(problem) == host.DeviceMissing:
		return false, host.Unmount(ctx, path) // what is left of an earlier attachment
	case !m.Of(r.volume.Device):
		return false, status.Errorf(codes.AlreadyExists,
			"%s has another disk mounted than %s (%s); unstage it first", path, r.deviceName, r.volume.Device)
	case r.Block || !r.volume.ServedBy(m):
		return false, status.Errorf(codes.AlreadyExists,
			"the volume is already staged as a filesystem (%s), which is not what was asked for", m.Family)
	case problem != nil:
		return false, unmountUnused(ctx, r.volume.Device, path, problem)
	case m.ReadOnly != r.volume.ReadOnly():
		return false, status.Errorf(codes.AlreadyExists,
			"the volume is already staged %s; unstage it first", modeName(m.ReadOnly))
	}
	return true, nil
}

func modeName(readOnly bool) string {
	if readOnly {
		return "read-only"
	}
	return "writable"
}

// otherMounts lists where else than at the given paths a device is mounted.
func otherMounts(device host.Device, paths ...string) ([]host.Mount, error) {
	mounts, err := device.Mounts()
	return slices.DeleteFunc(mounts, func(m host.Mount) bool { return slices.ContainsFunc(paths, m.At) }), err
}

// NodeUnstageVolume succeeds only once the filesystem has released the disk, which is detached next.
func (s *Service) NodeUnstageVolume(
	ctx context.Context, req *csi.NodeUnstageVolumeRequest,
) (*csi.NodeUnstageVolumeResponse, error) {
	id, path, err := parseVolumeAt(req.GetVolumeId(), "staging path", req.GetStagingTargetPath())
	if err != nil {
		return nil, err
	}
	return &csi.NodeUnstageVolumeResponse{}, s.withLock(ctx, id, func() error { return s.unstage(ctx, id, path) })
}

func (s *Service) unstage(ctx context.Context, id cloud.DiskID, path string) error {
	m, mounted, err := host.MountAt(path)
	if err != nil {
		return err
	}
	var device host.Device
	if mounted {
		device, err = m.Device()
	} else { // an earlier try may have got as far as unmounting
		m = s.states.read(id).unmounted
		device, err = host.Find(id.DeviceName(), 0)
	}
	attached := err == nil
	if err := host.Unmount(ctx, path); err != nil {
		return err
	}
	s.states.forget(id)
	// What a pod has built on a block volume is not for the driver to take down.
	if !attached || device.Stacked() {
		return nil
	}
	if err := device.AwaitReleased(ctx, m); host.ReasonOf(err) == host.DeviceBusy {
		s.states.recordStillHeld(id, m, err)
		return err
	}
	return nil // a disk that cannot even be opened is best detached
}
