//go:build linux

package node

import (
	"context"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/platter-csi/platter/internal/host"
)

// publishRequest is a request to show a volume to one pod.
type publishRequest struct {
	volumeRequest
	staging, target string
	readOnly        bool
}

func parsePublishRequest(req *csi.NodePublishVolumeRequest) (publishRequest, error) {
	target, err := parsePath("target path", req.GetTargetPath())
	if err != nil {
		return publishRequest{}, err
	}
	p := publishRequest{target: target}
	if p.volumeRequest, err = parseVolumeRequest(req); err != nil {
		return p, err
	}
	p.readOnly = req.GetReadonly() || p.volume.Options.ReadOnly
	if req.GetStagingTargetPath() == "" {
		return p, status.Error(codes.FailedPrecondition, "the staging path is missing; stage the volume first")
	}
	p.staging, err = parsePath("staging path", req.GetStagingTargetPath())
	return p, err
}

// NodePublishVolume binds the staged filesystem, or the device, to a pod's path.
func (s *Service) NodePublishVolume(
	ctx context.Context, req *csi.NodePublishVolumeRequest,
) (*csi.NodePublishVolumeResponse, error) {
	p, err := parsePublishRequest(req)
	if err != nil {
		return nil, err
	}
	return &csi.NodePublishVolumeResponse{}, s.withLock(ctx, p.id, func() error {
		if err := p.findDevice(ctx); err != nil {
			return err
		}
		publish := s.publishFilesystem
		if p.Block {
			publish = s.publishBlock
		}
		if err := publish(ctx, p); err != nil {
			return err
		}
		s.states.recordPublished(p.id, p.target, p.volume.Device)
		if !p.readOnly {
			s.states.writableTargets.Store(p.target, true)
		}
		return nil
	})
}

func (s *Service) publishFilesystem(ctx context.Context, p publishRequest) error {
	staged, mounted, err := host.MountAt(p.staging)
	if err != nil {
		return err
	}
	// Binding an empty directory would send the pod's writes to the node's own disk.
	if !mounted || staged.Block || !staged.Of(p.volume.Device) {
		return status.Errorf(codes.FailedPrecondition, "%s (%s) is not mounted at %s; the volume must be staged first",
			p.deviceName, p.volume.Device, p.staging)
	}
	wantWritable := !p.readOnly && !p.volume.ReadOnly()
	if wantWritable || s.states.read(p.id).stagingPath == "" {
		s.states.recordStaged(p.id, p.staging, p.volume.Device, wantWritable)
	}
	// A filesystem that has gone read-only still serves a reader, who may want to save its data.
	err = staged.CheckUsable(wantWritable)
	if err != nil && (wantWritable || host.ReasonOf(err) != host.FilesystemReadOnly) {
		return err
	}
	p.readOnly = !wantWritable
	if published, err := s.alreadyPublished(ctx, p); published || err != nil {
		return err
	}
	if err := p.checkAccessMode(); err != nil {
		return err
	}
	options := p.volume.Options
	options.ReadOnly = p.readOnly
	return staged.Bind(p.target, options)
}

func (s *Service) publishBlock(ctx context.Context, p publishRequest) error {
	published, err := s.alreadyPublished(ctx, p)
	if err != nil {
		return err
	}
	if published {
		return p.protectDevice()
	}
	if err := p.checkAccessMode(); err != nil {
		return err
	}
	if err := p.protectDevice(); err != nil {
		return err
	}
	return p.volume.Device.Bind(p.target, p.readOnly)
}

// protectDevice makes the device itself read-only for a reader, since a
// read-only bind does not stop writes to a device. That holds for the whole
// node, so it gives way to a writer. Readers are then held back only by the
// read-only device permission that the kubelet gives their containers.
func (p publishRequest) protectDevice() error {
	if p.readOnly {
		others, err := otherMounts(p.volume.Device, p.target)
		// A writable mount may be just the kubelet's copy of a reader's, so it lifts nothing.
		if err != nil || slices.ContainsFunc(others, func(m host.Mount) bool { return !m.ReadOnly }) {
			return err
		}
	}
	return p.volume.Device.SetReadOnly(p.readOnly)
}

// checkAccessMode refuses a ReadWriteOncePod volume to a second pod.
func (p publishRequest) checkAccessMode() error {
	if p.Mode != csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER {
		return nil
	}
	others, err := otherMounts(p.volume.Device, p.staging, p.target)
	if err != nil || len(others) == 0 {
		return err
	}
	return status.Errorf(codes.FailedPrecondition,
		"the volume is ReadWriteOncePod and already published at %s", others[0].Path)
}

// alreadyPublished reports whether the target already has the mount that was asked for.
func (s *Service) alreadyPublished(ctx context.Context, p publishRequest) (bool, error) {
	m, mounted, err := host.MountAt(p.target)
	if err != nil || !mounted {
		return false, err
	}
	if _, err := m.Device(); host.ReasonOf(err) == host.DeviceMissing {
		return false, host.Unbind(ctx, p.target) // what is left of an earlier attachment
	}
	if !m.Of(p.volume.Device) || m.Block != p.Block {
		return false, status.Errorf(codes.AlreadyExists,
			"%s already has another volume mounted, or this one in another volume mode", p.target)
	}
	if m.ReadOnly == p.readOnly {
		return true, nil
	}
	// A driver that binds first and remounts second leaves a read-only request
	// writable: everywhere if it crashes in between, and always outside its own container.
	if _, ours := s.states.writableTargets.Load(p.target); p.readOnly && !ours {
		if err := m.MakeReadOnly(); err == nil {
			return true, nil
		}
	}
	return false, status.Errorf(codes.AlreadyExists,
		"the volume is already published %s at %s", modeName(m.ReadOnly), p.target)
}

// NodeUnpublishVolume unmounts a pod's path and removes it.
func (s *Service) NodeUnpublishVolume(
	ctx context.Context, req *csi.NodeUnpublishVolumeRequest,
) (*csi.NodeUnpublishVolumeResponse, error) {
	id, target, err := parseVolumeAt(req.GetVolumeId(), "target path", req.GetTargetPath())
	if err != nil {
		return nil, err
	}
	return &csi.NodeUnpublishVolumeResponse{}, s.withLock(ctx, id, func() error {
		s.states.writableTargets.Delete(target)
		m, device, last := lastPodMount(target)
		if last && !m.Block {
			// Whatever froze the filesystem has gone with its pod, and the next pod may come before any unstage.
			host.Thaw(target)
		}
		if err := host.Unbind(ctx, target); err != nil || !last || !m.Block || !m.ReadOnly {
			return err
		}
		// After a crash here the device stays read-only until the next writer's publish.
		return device.SetReadOnly(false)
	})
}

// lastPodMount returns what is mounted at target, and reports whether no other pod has that volume.
func lastPodMount(target string) (m host.Mount, device host.Device, last bool) {
	m, mounted, err := host.MountAt(target)
	if err != nil || !mounted {
		return m, device, false
	}
	if device, err = m.Device(); err != nil {
		return m, device, false
	}
	others, err := otherMounts(device, target)
	if !m.Block && len(others) > 0 {
		staging := others[0].Path // if there is only one other
		others = slices.DeleteFunc(others, func(other host.Mount) bool { return other.At(staging) })
	}
	return m, device, err == nil && len(others) == 0
}
