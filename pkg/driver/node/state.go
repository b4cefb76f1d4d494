//go:build linux

package node

import (
	"cmp"
	"maps"
	"path/filepath"
	"sync"
	"time"

	"github.com/platter-csi/platter/internal/host"
	"github.com/platter-csi/platter/pkg/cloud"
)

// failureLifetime outlasts the kubelet's longest pause between retries. It
// sends no unstage for a volume that never mounted, so such entries must expire.
const failureLifetime = 10 * time.Minute

// volumeState is what recent calls showed of a volume. It feeds health reports, metrics and
// error messages. No decision about data rests on it, and a restart loses it.
type volumeState struct {
	device host.Device
	// stagingPath is empty for a block volume. podPath is one of the paths at which pods have the volume.
	stagingPath, podPath string
	// writable says that stagingPath was mounted for writing.
	writable bool
	// grownTo is the disk size to which Watch last tried to grow the filesystem.
	grownTo int64
	pvc     pvcLookup

	// failure is why the last attempt to stage, grow or unstage the volume failed.
	failure  error
	failedAt time.Time
	// unmounted is the mount that an unstage removed, while something still holds the disk.
	unmounted host.Mount
}

// path is where the volume was last seen mounted.
func (v volumeState) path() string { return cmp.Or(v.stagingPath, v.podPath) }

// pvName is in the path that the kubelet gives a pod, for a filesystem and for a block volume alike.
func (v volumeState) pvName() string {
	if v.podPath == "" {
		return ""
	}
	return filepath.Base(filepath.Dir(v.podPath))
}

type volumeStates struct {
	mu   sync.Mutex
	byID map[cloud.DiskID]volumeState
	// writableTargets were published for writing by this process.
	writableTargets sync.Map
}

func newVolumeStates() *volumeStates { return &volumeStates{byID: map[cloud.DiskID]volumeState{}} }

func (s *volumeStates) read(id cloud.DiskID) volumeState {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expire()
	return s.byID[id]
}

func (s *volumeStates) all() map[cloud.DiskID]volumeState {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expire()
	return maps.Clone(s.byID)
}

func (s *volumeStates) expire() {
	maps.DeleteFunc(s.byID, func(_ cloud.DiskID, v volumeState) bool {
		return v.path() == "" && time.Since(v.failedAt) > failureLifetime
	})
}

func (s *volumeStates) update(id cloud.DiskID, change func(*volumeState)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expire()
	v := s.byID[id]
	change(&v)
	s.byID[id] = v
}

func (s *volumeStates) recordStaged(id cloud.DiskID, path string, device host.Device, writable bool) {
	s.update(id, func(v *volumeState) { v.stagingPath, v.device, v.writable = path, device, writable })
}

func (s *volumeStates) recordPublished(id cloud.DiskID, path string, device host.Device) {
	s.update(id, func(v *volumeState) { v.podPath, v.device = path, device })
}

// recordAttempt keeps a failure that says something about the disk, until an attempt succeeds.
func (s *volumeStates) recordAttempt(id cloud.DiskID, err error) {
	if err == nil || host.ReasonOf(err) != "" {
		s.update(id, func(v *volumeState) { v.failure, v.failedAt = err, time.Now() })
	}
}

func (s *volumeStates) recordStillHeld(id cloud.DiskID, unmounted host.Mount, err error) {
	s.update(id, func(v *volumeState) { v.failure, v.failedAt, v.unmounted = err, time.Now(), unmounted })
}

func (s *volumeStates) forget(id cloud.DiskID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byID, id)
}
