// Package emulator stands in for the parts of Compute Engine that a disk
// driver uses: the Compute API, the metadata server and Resource Manager's tag
// look-ups. It follows the real service, not Platter, and shares no code with
// the driver. docs/contributing/emulator.md says which behaviour has a source.
//
// Its Go methods name resources by their paths, such as
// projects/P/zones/Z/disks/NAME, which are also the driver's IDs.
package emulator

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// What a zero Config gives.
const (
	DefaultProject = "sandbox"
	DefaultRegion  = "us-central1"
	DefaultZone    = "us-central1-a"
)

var defaultZones = []string{
	DefaultZone, "us-central1-b", "us-central1-c", "us-central1-f",
	"europe-west1-b", "europe-west1-c", "europe-west1-d",
}

// Config describes a cloud. The zero value is a fast one that never fails.
type Config struct {
	// Project is the one that the metadata server names.
	Project       string
	OtherProjects []string
	// Zones may span regions. The metadata server names the first.
	Zones []string
	// Dir holds the disks' data. Without it the emulator touches no file.
	Dir       string
	Latency   Latency
	RateQuota RateQuota
	// Permissions, unless nil, are the only IAM permissions that callers have.
	Permissions []string
	// PageSize, if set, cuts every page of a list short, as the real service may.
	PageSize int
	// Unthrottled lifts the limits on how often one disk is snapshotted, cloned,
	// resized or tuned, and one snapshot restored.
	Unthrottled bool
	// AssumeReferences makes storage pools, resource policies and tags exist once a request names them.
	AssumeReferences bool
	// HyperdiskArranged lets C2D, E2, N1, N2 and N2D machines attach Hyperdisk Balanced
	// and Balanced High Availability, as they can in a project that has arranged it with Google.
	HyperdiskArranged bool
	// ForcedHolderLeaves removes the former holder's attachment at a forced attach.
	// Otherwise it stays listed, without access. No source says which is true.
	ForcedHolderLeaves bool
	// OnDone sees each operation as it ends. It must not call the emulator.
	OnDone func(Operation)
}

// Latency is how long things take.
type Latency struct {
	// Read and Write are round trips. The service acts half-way through.
	Read, Write time.Duration
	// Unseen is how long a new disk answers 404 while its insert runs.
	Unseen time.Duration

	Create, Clone, Restore, Delete time.Duration
	Attach, Detach, Resize         time.Duration
	// A snapshot is CREATING for SnapshotCut, then UPLOADING for SnapshotUpload.
	SnapshotCut, SnapshotUpload, DeleteSnapshot time.Duration
	// A restore of a standard snapshot or an image takes Restore, and RestorePerGiB for the data in it.
	// That of an archive snapshot takes twice as long. That of an instant snapshot takes InstantRestore.
	RestorePerGiB, InstantRestore time.Duration
	// InstantSnapshot is the time to cut one, or a group. Policy is that to make, join, leave or delete a policy.
	InstantSnapshot, Policy time.Duration
}

// RealisticLatency returns the times that have been reported of the real service, where any have been.
func RealisticLatency() Latency {
	const ms, s = time.Millisecond, time.Second
	return Latency{
		Read: 150 * ms, Write: 450 * ms, Unseen: 500 * ms,
		Create: 3 * s, Clone: 8 * s, Restore: 60 * s, Delete: 2 * s,
		Attach: 4 * s, Detach: 5 * s, Resize: 4 * s,
		SnapshotCut: 5 * s, SnapshotUpload: 25 * s, DeleteSnapshot: 8 * s,
		RestorePerGiB: 6 * s, InstantRestore: 20 * s, InstantSnapshot: s, Policy: s,
	}
}

// Emulator is one cloud. It is safe for concurrent use.
type Emulator struct {
	// lifetime ends at Close.
	lifetime context.Context
	end      context.CancelFunc
	inFlight sync.WaitGroup

	// locations holds zones/Z, regions/R and global. Neither field changes.
	locations       map[string]*location
	sortedLocations []*location

	mu       sync.Mutex
	config   Config
	projects map[string]*project // by ID and by number
	lastID   uint64
	calls    map[string]int
	faults   faults
	tags     []tagValue
	// references holds storage pools and resource policies by path.
	references   map[string]bool
	disabledKeys map[string]bool

	unreachableSignal UnreachableSignal
}

// New returns an empty cloud. It starts no goroutine and opens no socket.
func New(config Config) *Emulator {
	config.Project = cmp.Or(config.Project, DefaultProject)
	if len(config.Zones) == 0 {
		config.Zones = defaultZones
	}
	e := &Emulator{
		config:       config,
		locations:    map[string]*location{global: {path: global}},
		projects:     map[string]*project{},
		lastID:       4_000_000_000_000_000_000,
		calls:        map[string]int{},
		references:   map[string]bool{},
		disabledKeys: map[string]bool{},
	}
	e.lifetime, e.end = context.WithCancel(context.Background())
	for _, zone := range config.Zones {
		e.addZone(zone)
	}
	e.sortedLocations = slices.SortedFunc(maps.Values(e.locations), func(a, b *location) int {
		return strings.Compare(a.path, b.path)
	})
	for i, id := range append([]string{config.Project}, config.OtherProjects...) {
		p := newProject(id, strconv.Itoa(100_000_000_001+i))
		e.projects[p.id], e.projects[p.number] = p, p
	}
	return e
}

// Close ends the requests that are waiting and freezes all operations.
// The state can still be inspected. Config.Dir is the caller's to remove.
func (e *Emulator) Close() {
	e.mu.Lock()
	e.end()
	e.mu.Unlock()
	e.inFlight.Wait()
}

// Project returns the ID of the project that the metadata server names.
func (e *Emulator) Project() string { return e.config.Project }

// Zones returns the names of the zones.
func (e *Emulator) Zones() []string { return slices.Clone(e.config.Zones) }

// SetLatency applies to requests that arrive from now on.
func (e *Emulator) SetLatency(latency Latency) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.config.Latency = latency
}

// SetUnthrottled changes Config.Unthrottled.
func (e *Emulator) SetUnthrottled(unthrottled bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.config.Unthrottled = unthrottled
}

func (e *Emulator) newID() uint64 {
	e.lastID++
	return e.lastID
}

// after runs f with the lock held: at once, or from a timer.
func (e *Emulator) after(delay time.Duration, f func()) {
	if delay <= 0 {
		f()
		return
	}
	time.AfterFunc(delay, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.lifetime.Err() == nil {
			f()
		}
	})
}

// pause waits until the time has passed or either channel is closed.
// It reports false if the emulator was closed.
func (e *Emulator) pause(d time.Duration, a, b <-chan struct{}) bool {
	if d > 0 {
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-a:
		case <-b:
		case <-e.lifetime.Done():
		}
	}
	return e.lifetime.Err() == nil
}
