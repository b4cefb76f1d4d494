package emulator

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// Disk returns a disk as the API would show it.
func (e *Emulator) Disk(path string) (found Disk, ok bool) {
	ok = with(e, e.diskAt, path, func(d *disk) *Error { found = d.Disk; return nil }) == nil
	return found, ok
}

// Instance returns an instance as the API would show it.
func (e *Emulator) Instance(path string) (found Instance, ok bool) {
	ok = with(e, e.instanceAt, path, func(in *instance) *Error { found = in.Instance; return nil }) == nil
	return found, ok
}

// Disks returns every project's disks, oldest first: also those that the API
// does not show yet, but no boot disks.
func (e *Emulator) Disks() []Disk {
	return gather(e, func(s *scope) []*disk {
		return slices.DeleteFunc(slices.Clone(s.disks), func(d *disk) bool { return d.boot })
	}, func(d *disk) Disk { return d.Disk })
}

// Snapshots returns every project's snapshots and images, oldest first.
func (e *Emulator) Snapshots() []Snapshot {
	both := func(s *scope) []*snapshot { return slices.Concat(s.snapshots, s.images) }
	return gather(e, both, func(s *snapshot) Snapshot { return s.Snapshot })
}

// Operations returns the operations that are still remembered, oldest first.
func (e *Emulator) Operations() []Operation {
	operations := func(s *scope) []*operation { return s.operations }
	return gather(e, operations, func(op *operation) Operation { return op.Operation })
}

// BusySince returns for how long at least one operation was under way, of those that began after start and have ended.
// An operation counts from when its request was sent until its result can have reached the caller.
func (e *Emulator) BusySince(start time.Time) (busy time.Duration) {
	e.mu.Lock()
	latency := e.config.Latency
	e.mu.Unlock()
	counted := start
	for _, op := range e.Operations() {
		began, _ := time.Parse(time.RFC3339, op.InsertTime) // the emulator's own timestamp
		ended, err := time.Parse(time.RFC3339, op.EndTime)
		if err != nil || began.Before(start) {
			continue
		}
		began, ended = began.Add(-latency.Write/2), ended.Add(latency.Read/2)
		if ended.After(counted) {
			busy += min(ended.Sub(began), ended.Sub(counted))
			counted = ended
		}
	}
	return busy
}

func gather[T item, V any](e *Emulator, of func(*scope) []T, view func(T) V) []V {
	e.mu.Lock()
	defer e.mu.Unlock()
	var all []T
	for key, p := range e.projects {
		if key != p.id {
			continue
		}
		for _, s := range p.scopes {
			all = append(all, of(s)...)
		}
	}
	slices.SortFunc(all, func(a, b T) int { return cmp.Compare(a.header().ID, b.header().ID) })
	var views []V
	for _, member := range all {
		views = append(views, view(member))
	}
	return views
}

// Calls counts requests by method, such as disks.insert, refused ones included.
// Those to the metadata server are left out.
func (e *Emulator) Calls() map[string]int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return maps.Clone(e.calls)
}

// ResetCalls sets the counts to zero.
func (e *Emulator) ResetCalls() {
	e.mu.Lock()
	defer e.mu.Unlock()
	clear(e.calls)
}
