package emulator

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// Call describes a request.
type Call struct {
	// Method is the API's name for it, such as regionDisks.insert or zoneOperations.wait.
	Method string
	// Path runs from projects/ to the resource, or to the collection for a list or an insert.
	Path string
	// Subject is the name being inserted, the disk link being attached or the device name being detached.
	Subject string
	// Filter, OrderBy and MaxResults are those of a list.
	Filter, OrderBy, MaxResults string
}

// Fault is what goes wrong with one request. The zero value is nothing.
type Fault struct {
	// Delay holds the request on its way in. It arrives even if the client has given up.
	Delay time.Duration
	// ReplyDelay holds the answer on its way out, so that it may be stale.
	ReplyDelay time.Duration
	// Refuse is the answer, and nothing is done.
	Refuse *Error
	// LoseReply breaks the connection after the request took effect.
	LoseReply bool
	// ReplyError replaces the answer after the request took effect.
	ReplyError *Error
	// EarlyWait makes a wait return at once, with the operation as it is.
	EarlyWait bool
	// OtherChannel turns a refusal into a failed operation, and the reverse,
	// for the errors that have both spellings.
	OtherChannel bool

	// Stall keeps the operation PENDING and out of its queue, so that later ones overtake it.
	Stall time.Duration
	// Slow is added to the time that the operation runs before it takes effect.
	Slow time.Duration
	// Linger keeps the operation RUNNING after it took effect.
	Linger time.Duration
	// FailOperation ends the operation with this error and no effect.
	FailOperation *Error
	// LeaveFailed fails an insert and leaves its disk, snapshot or image FAILED.
	LeaveFailed bool
	// ReadyLate keeps a new disk CREATING or RESTORING after its insert is DONE.
	ReadyLate time.Duration
}

type plannedFault struct {
	method string
	left   int
	fault  Fault
}

type faults struct {
	planned []plannedFault
	choose  func(Call) Fault
}

// FailNext applies a fault to the next n calls of a method, or of any if method is empty.
// It panics if the emulator has no such method, since the fault would never happen.
func (e *Emulator) FailNext(method string, n int, fault Fault) {
	if method != "" && !slices.Contains(MethodNames(), method) {
		panic(fmt.Sprintf("emulator: no method %q; see MethodNames", method))
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if n > 0 {
		e.faults.planned = append(e.faults.planned, plannedFault{method, n, fault})
	}
}

// SetFaults has choose decide for each call that FailNext does not cover, and
// drops what FailNext has planned. choose runs before the request arrives,
// concurrently and without the lock: it may block, and call the emulator. nil ends all faults.
func (e *Emulator) SetFaults(choose func(Call) Fault) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.faults = faults{choose: choose}
}

// admit counts a call and decides its fate.
func (e *Emulator) admit(call Call) (Fault, Latency) {
	e.mu.Lock()
	e.calls[call.Method]++
	latency, choose := e.config.Latency, e.faults.choose
	fault, planned := e.faults.next(call.Method)
	e.mu.Unlock()
	if !planned && choose != nil {
		fault = choose(call)
	}
	return fault, latency
}

func (f *faults) next(method string) (Fault, bool) {
	i := slices.IndexFunc(f.planned, func(p plannedFault) bool { return p.method == "" || p.method == method })
	if i < 0 {
		return Fault{}, false
	}
	fault := f.planned[i].fault
	if f.planned[i].left--; f.planned[i].left == 0 {
		f.planned = slices.Delete(f.planned, i, i+1)
	}
	return fault, true
}

// LocationState is the health of a zone or region.
type LocationState int

// In every state, operations that have begun go on.
const (
	// Up is the normal state.
	Up LocationState = iota
	// Unreachable locations answer 503, and are missing from aggregated lists.
	Unreachable
	// Down is Unreachable, and the location's status says so.
	Down
	// Hanging locations never answer, and are missing from aggregated lists.
	Hanging
	// StockedOut zones fail every new disk.
	StockedOut
)

func (s LocationState) reachable() bool { return s == Up || s == StockedOut }

// SetLocation sets the health of a zone, or of a region's own endpoint, by its name.
// It panics if there is no such location.
func (e *Emulator) SetLocation(name string, state LocationState) {
	l := cmp.Or(e.locations["zones/"+name], e.locations["regions/"+name])
	if l == nil {
		panic(fmt.Sprintf("emulator: no zone or region %q; see Config.Zones", name))
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if l.state == Hanging {
		close(l.changed)
	}
	if l.state = state; state == Hanging {
		l.changed = make(chan struct{})
	}
}
