//go:build linux

package node

import (
	"fmt"
	"sync"
	"time"

	"github.com/platter-csi/platter/internal/host"
	"github.com/platter-csi/platter/pkg/cloud"
)

const (
	// diskTimeout is half of Prometheus's default scrape timeout.
	diskTimeout = 5 * time.Second
	// usageTimeout is for statfs, and well under the time that the recovery controller waits for a node.
	usageTimeout = 500 * time.Millisecond
	// headStart is how long a loop over volumes waits for each call, so as not to take a thread for every volume.
	headStart = 20 * time.Millisecond
)

// diskCalls runs functions that block, and cannot be interrupted, while a disk hangs.
// Callers share a running one, so a hung disk costs one thread however often it is asked.
type diskCalls[T any] struct {
	running sync.Map // of *diskCall[T], by diskCallKey
}

type diskCallKey struct {
	id   cloud.DiskID
	path string
}

type diskCall[T any] struct {
	id      cloud.DiskID
	started time.Time
	// done is closed once result and err are set.
	done   chan struct{}
	result T
	err    error
}

// start runs f, unless a call for the same volume and path is still running.
func (c *diskCalls[T]) start(id cloud.DiskID, path string, f func() (T, error)) *diskCall[T] {
	key := diskCallKey{id, path}
	call := &diskCall[T]{id: id, started: time.Now(), done: make(chan struct{})}
	if earlier, running := c.running.LoadOrStore(key, call); running {
		return earlier.(*diskCall[T])
	}
	go func() {
		call.result, call.err = f()
		c.running.Delete(key)
		close(call.done)
	}()
	return call
}

// endsWithin waits until the call has ended, or has run for the given time since it started.
func (c *diskCall[T]) endsWithin(limit time.Duration) bool {
	select {
	case <-c.done:
	case <-time.After(limit - time.Since(c.started)):
	}
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// wait fails with DeviceUnresponsive once the call has run for diskTimeout.
func (c *diskCall[T]) wait() (result T, err error) {
	if c.endsWithin(diskTimeout) {
		return c.result, c.err
	}
	return result, &host.Error{
		Reason: host.DeviceUnresponsive,
		Message: fmt.Sprintf("disk %s has not answered for %s; see the node's kernel log, and whether the disk "+
			"is at its limit of IOPS or throughput", c.id.Name, time.Since(c.started).Round(time.Second)),
	}
}
