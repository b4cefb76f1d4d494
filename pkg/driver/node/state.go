//go:build linux

package node

import (
	"maps"
	"sync"
	"time"

	"github.com/platter-csi/platter/internal/host"
	"github.com/platter-csi/platter/pkg/cloud"
)

// failureLifetime outlasts the kubelet's longest pause between retries. It
// sends no unstage for a volume that never mounted, so such entries must expire.
const failureLifetime = 10 * time.Minute

// volumeState is what recent calls showed of a volume. It sharpens health reports and
// error messages; no decision about data rests on it, and a restart loses it.
type volumeState struct {
	// path is where the volume was last seen mounted: the staging path, if that is known.
	path string
	// writable says that path was mounted for writing.
	writable bool
	// failure is why the last attempt to stage or grow the volume failed.
	failure  error
	failedAt time.Time
	// unmounted is the mount that an unstage removed, while something still holds the disk.
	unmounted host.Mount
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
		return v.path == "" && time.Since(v.failedAt) > failureLifetime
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

func (s *volumeStates) recordStaged(id cloud.DiskID, path string, writable bool) {
	s.update(id, func(v *volumeState) { v.path, v.writable = path, writable })
}

// recordPath keeps a volume in the metrics after a restart, since the kubelet asks for every volume's statistics.
func (s *volumeStates) recordPath(id cloud.DiskID, path string) {
	s.update(id, func(v *volumeState) {
		if !v.writable {
			v.path = path
		}
	})
}

// recordAttempt keeps a failure that says something about the disk, until an attempt succeeds.
func (s *volumeStates) recordAttempt(id cloud.DiskID, err error) {
	if err == nil || host.ReasonOf(err) != "" {
		s.update(id, func(v *volumeState) { v.failure, v.failedAt = err, time.Now() })
	}
}

func (s *volumeStates) recordStillHeld(id cloud.DiskID, unmounted host.Mount, err error) {
	s.update(id, func(v *volumeState) { *v = volumeState{failure: err, failedAt: time.Now(), unmounted: unmounted} })
}

func (s *volumeStates) forget(id cloud.DiskID) {
	s.update(id, func(v *volumeState) { *v = volumeState{} })
}
