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
// sends no unstage for a volume that never mounted, so such notes must expire.
const failureLifetime = 10 * time.Minute

// note is what recent calls showed of a volume. It sharpens health reports and
// error messages; no decision about data rests on it, and a restart loses it.
type note struct {
	// path is where the volume was last seen mounted: the staging path, if that is known.
	path string
	// writable says that path was mounted for writing.
	writable bool
	// failure is why the last attempt to stage or grow the volume failed.
	failure  error
	failedAt time.Time
}

type notebook struct {
	mu    sync.Mutex
	notes map[cloud.DiskID]note
	// writableTargets were published for writing by this process.
	writableTargets sync.Map
}

func newNotebook() *notebook { return &notebook{notes: map[cloud.DiskID]note{}} }

func (n *notebook) read(id cloud.DiskID) note {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.expire()
	return n.notes[id]
}

func (n *notebook) all() map[cloud.DiskID]note {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.expire()
	return maps.Clone(n.notes)
}

func (n *notebook) expire() {
	maps.DeleteFunc(n.notes, func(_ cloud.DiskID, v note) bool { return v.path == "" && time.Since(v.failedAt) > failureLifetime })
}

func (n *notebook) update(id cloud.DiskID, change func(*note)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.expire()
	v := n.notes[id]
	change(&v)
	n.notes[id] = v
}

func (n *notebook) staged(id cloud.DiskID, path string, writable bool) {
	n.update(id, func(v *note) { v.path, v.writable = path, writable })
}

// seen keeps a volume in the metrics after a restart, since the kubelet asks for every volume's statistics.
func (n *notebook) seen(id cloud.DiskID, path string) {
	n.update(id, func(v *note) {
		if !v.writable {
			v.path = path
		}
	})
}

// attempted keeps a failure that says something about the disk, until an attempt succeeds.
func (n *notebook) attempted(id cloud.DiskID, err error) {
	if err == nil || host.ReasonOf(err) != "" {
		n.update(id, func(v *note) { v.failure, v.failedAt = err, time.Now() })
	}
}

func (n *notebook) forget(id cloud.DiskID) {
	n.update(id, func(v *note) { *v = note{} })
}
