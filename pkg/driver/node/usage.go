//go:build linux

package node

import (
	"encoding/json"
	"net/http"

	"github.com/platter-csi/platter/internal/host"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
)

// filesystemUsage is what statfs says.
type filesystemUsage struct{ bytes, inodes host.Usage }

// measureFilesystems leaves out a filesystem that does not answer at once; statfs normally needs no disk.
func (s *Service) measureFilesystems(states map[cloud.DiskID]volumeState) map[cloud.DiskID]filesystemUsage {
	calls := map[cloud.DiskID]*diskCall[filesystemUsage]{}
	for id, known := range states {
		if known.stagingPath == "" {
			continue
		}
		calls[id] = s.usageCalls.start(id, "", func() (u filesystemUsage, err error) {
			u.bytes, u.inodes, err = host.Mount{Path: known.stagingPath}.Usage()
			return u, err
		})
		calls[id].endsWithin(headStart)
	}
	usages := map[cloud.DiskID]filesystemUsage{}
	for id, call := range calls {
		if call.endsWithin(usageTimeout) && call.err == nil {
			usages[id] = call.result
		}
	}
	return usages
}

// ServeUsage answers on driver.UsagePath.
func (s *Service) ServeUsage(w http.ResponseWriter, _ *http.Request) {
	states := s.states.all()
	volumes := []driver.VolumeUsage{}
	for id, usage := range s.measureFilesystems(states) {
		size, err := states[id].device.Size()
		if err != nil {
			continue
		}
		volumes = append(volumes, driver.VolumeUsage{
			DeviceName: id.DeviceName(),
			DiskBytes:  size,
			Bytes:      driver.Usage{Used: usage.bytes.Used, Available: usage.bytes.Available},
			Inodes:     driver.Usage{Used: usage.inodes.Used, Available: usage.inodes.Available},
			CannotGrow: states[id].whyCannotGrow(),
		})
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(volumes) // fails only if the caller has left
}

func (v volumeState) whyCannotGrow() string {
	switch {
	case !v.writable:
		return "it is mounted read-only"
	case v.device.IsPartition():
		return "it is in a partition, and Platter edits no partition table"
	case host.ReasonOf(v.failure) == host.FilesystemNotGrown:
		return v.failure.Error()
	}
	return ""
}
