//go:build linux

package node

import (
	"context"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/platter-csi/platter/internal/filesystem"
	"github.com/platter-csi/platter/internal/host"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
)

type healthEntry = csi.VolumeHealth_VolumeHealthEntry

// NodeGetVolumeHealth reports what is wrong with a mounted volume, or why it could not be staged.
func (s *Service) NodeGetVolumeHealth(_ context.Context, req *csi.NodeGetVolumeHealthRequest) (*csi.NodeGetVolumeHealthResponse, error) {
	id, err := driver.ParseVolumeID(req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	known := s.notes.read(id)
	m, mounted := findMount(id, known.path, req.GetStagingTargetPath(), req.GetVolumePublishPath())
	if !mounted && known.failure == nil {
		device, err := host.Find(id.DeviceName(), 0)
		if err != nil {
			return nil, cloud.Errorf(cloud.NotFound, "%v", err)
		}
		if mounts, err := device.Mounts(); err != nil {
			return nil, err
		} else if mounted = len(mounts) > 0; mounted {
			m = mounts[0]
		}
	}
	return &csi.NodeGetVolumeHealthResponse{
		VolumeHealth: &csi.VolumeHealth{VolumeId: req.GetVolumeId(), HealthStatuses: healthOf(known, m, mounted)},
	}, nil
}

// findMount returns the volume's mount at the first of the paths that has one.
func findMount(id cloud.DiskID, paths ...string) (host.Mount, bool) {
	for _, path := range paths {
		if m, err := locate(id, path); err == nil {
			return m, true
		}
	}
	return host.Mount{}, false
}

func healthOf(known note, m host.Mount, mounted bool) []*healthEntry {
	troubles := []error{known.failure}
	if mounted {
		troubles = []error{m.CheckHealth(known.writable && m.At(known.path))}
		// Whatever else failed once, the mount now speaks for itself.
		if host.ReasonOf(known.failure) == host.FilesystemNotGrown {
			troubles = append(troubles, known.failure)
		}
	}
	var entries []*healthEntry
	for _, trouble := range troubles {
		if reason := host.ReasonOf(trouble); reason != "" {
			entries = append(entries, &healthEntry{Status: healthStatus(reason, mounted), Reason: string(reason), Message: trouble.Error()})
		}
	}
	return entries
}

// NodeGetStorageHealth reports what this node cannot do for any volume.
func (*Service) NodeGetStorageHealth(context.Context, *csi.NodeGetStorageHealthRequest) (*csi.NodeGetStorageHealthResponse, error) {
	type entry = csi.NodeGetStorageHealthResponse_StorageBackendHealth
	var entries []*entry
	if err := host.CheckKernel(); err != nil {
		entries = append(entries, &entry{Status: csi.StorageHealthErrorType_STORAGE_UNREACHABLE, Reason: "KernelTooOld", Message: err.Error()})
	}
	missing := host.MissingTools()
	for _, t := range filesystem.Types {
		var advice []string
		for _, tool := range missing {
			if slices.Contains(tool.For, t) {
				advice = append(advice, tool.Advice())
			}
		}
		if len(advice) == 0 {
			continue
		}
		entries = append(entries, &entry{
			Status: csi.StorageHealthErrorType_STORAGE_DEGRADED, Reason: "MissingTool", Message: strings.Join(advice, ". "),
			VolumeCapability: &csi.VolumeCapability{
				AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: string(t)}},
				AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
			},
		})
	}
	return &csi.NodeGetStorageHealthResponse{BackendHealth: entries}, nil
}
