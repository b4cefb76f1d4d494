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
func (s *Service) NodeGetVolumeHealth(
	_ context.Context, req *csi.NodeGetVolumeHealthRequest,
) (*csi.NodeGetVolumeHealthResponse, error) {
	id, err := driver.ParseVolumeID(req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	entries, err := awaitHealth(s.startHealthCheck(id, req.GetStagingTargetPath(), req.GetVolumePublishPath()))
	if err != nil {
		return nil, err
	}
	return &csi.NodeGetVolumeHealthResponse{
		VolumeHealth: &csi.VolumeHealth{VolumeId: req.GetVolumeId(), HealthStatuses: entries},
	}, nil
}

type healthCheck = diskCall[[]*healthEntry]

func (s *Service) startHealthCheck(id cloud.DiskID, paths ...string) *healthCheck {
	return s.healthChecks.start(id, "", func() ([]*healthEntry, error) {
		known := s.states.read(id)
		m, mounted := findMount(id, append([]string{known.path()}, paths...)...)
		if mounted || known.failure != nil {
			return healthOf(known, m, mounted), nil
		}
		device, err := host.Find(id.DeviceName(), 0)
		if err != nil {
			return nil, cloud.Errorf(cloud.NotFound, "%v", err)
		}
		mounts, err := device.Mounts()
		if err != nil || len(mounts) == 0 {
			return nil, err
		}
		return healthOf(known, mounts[0], true), nil
	})
}

// awaitHealth takes a check that does not end in time for a sign of bad health.
func awaitHealth(check *healthCheck) ([]*healthEntry, error) {
	entries, err := check.wait()
	if host.ReasonOf(err) == host.DeviceUnresponsive {
		return []*healthEntry{newHealthEntry(err, true)}, nil
	}
	return entries, err
}

func newHealthEntry(problem error, mounted bool) *healthEntry {
	reason := host.ReasonOf(problem)
	return &healthEntry{Status: healthStatus(reason, mounted), Reason: string(reason), Message: problem.Error()}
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

func healthOf(known volumeState, m host.Mount, mounted bool) []*healthEntry {
	problems := []error{known.failure}
	if mounted {
		problems = []error{m.CheckHealth(known.writable && m.At(known.stagingPath))}
		// The mount itself shows whether any other earlier failure still holds.
		if host.ReasonOf(known.failure) == host.FilesystemNotGrown {
			problems = append(problems, known.failure)
		}
	}
	var entries []*healthEntry
	for _, problem := range problems {
		if host.ReasonOf(problem) != "" {
			entries = append(entries, newHealthEntry(problem, mounted))
		}
	}
	return entries
}

// NodeGetStorageHealth reports what this node cannot do for any volume.
func (*Service) NodeGetStorageHealth(
	context.Context, *csi.NodeGetStorageHealthRequest,
) (*csi.NodeGetStorageHealthResponse, error) {
	type entry = csi.NodeGetStorageHealthResponse_StorageBackendHealth
	var entries []*entry
	if err := host.CheckKernel(); err != nil {
		entries = append(entries, &entry{
			Status: csi.StorageHealthErrorType_STORAGE_UNREACHABLE, Reason: "KernelTooOld", Message: err.Error(),
		})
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
			Status:  csi.StorageHealthErrorType_STORAGE_DEGRADED,
			Reason:  "MissingTool",
			Message: strings.Join(advice, ". "),
			VolumeCapability: &csi.VolumeCapability{
				AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: string(t)}},
				AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
			},
		})
	}
	return &csi.NodeGetStorageHealthResponse{BackendHealth: entries}, nil
}
