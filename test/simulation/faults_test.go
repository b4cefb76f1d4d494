package simulation

import (
	"slices"
	"strings"
	"time"

	"github.com/platter-csi/platter/pkg/emulator"
)

// fault is something that can go wrong with one request.
type fault struct {
	name    string
	applies func(emulator.Call) bool
	// make gets a random time of up to a minute.
	make func(time.Duration) emulator.Fault
}

func anyCall(emulator.Call) bool        { return true }
func isWait(c emulator.Call) bool       { return strings.HasSuffix(c.Method, ".wait") }
func isInsert(c emulator.Call) bool     { return strings.HasSuffix(c.Method, ".insert") }
func isDiskInsert(c emulator.Call) bool { return isInsert(c) && strings.HasSuffix(c.Path, "/disks") }
func isCopy(c emulator.Call) bool       { return isInsert(c) && strings.HasSuffix(c.Subject, copySuffix) }

// isGlobalFilter finds the lists that draw on the budget which a large project runs out of.
func isGlobalFilter(c emulator.Call) bool {
	return c.Filter != "" && !strings.Contains(c.Path, "/zones/") && !strings.Contains(c.Path, "/regions/")
}

func isWrite(c emulator.Call) bool {
	_, verb, _ := strings.Cut(c.Method, ".")
	return !slices.Contains([]string{"get", "list", "aggregatedList", "wait"}, verb)
}

func always(f emulator.Fault) func(time.Duration) emulator.Fault {
	return func(time.Duration) emulator.Fault { return f }
}

var faults = []fault{
	{"lost reply", anyCall, always(emulator.Fault{LoseReply: true})},
	{"503", anyCall, always(emulator.Fault{Refuse: emulator.ErrBackend})},
	{"500 after the fact", isWrite, always(emulator.Fault{ReplyError: emulator.ErrInternal})},
	{"rate limit", anyCall, always(emulator.Fault{Refuse: emulator.ErrRateLimit})},
	{"permission withdrawn", anyCall, always(emulator.Fault{Refuse: emulator.ErrForbidden})},
	{"quota", isInsert, always(emulator.Fault{Refuse: emulator.ErrQuota})},
	{"filter budget", isGlobalFilter, always(emulator.Fault{Refuse: emulator.ErrFilterBudget})},
	{"early wait", isWait, always(emulator.Fault{EarlyWait: true})},
	{"other channel", isWrite, always(emulator.Fault{OtherChannel: true})},
	{"failed operation", isWrite, always(emulator.Fault{FailOperation: emulator.ErrBackend})},
	{"left failed", isInsert, always(emulator.Fault{LeaveFailed: true})},
	{"stock-out that leaves its disk", isDiskInsert,
		always(emulator.Fault{FailOperation: emulator.ErrStockOut, LeaveFailed: true})},
	{"stock-out", isDiskInsert, always(emulator.Fault{FailOperation: emulator.ErrStockOut})},
	{"slow", isWrite, func(d time.Duration) emulator.Fault { return emulator.Fault{Slow: d} }},
	{"overtaken", isWrite, func(d time.Duration) emulator.Fault { return emulator.Fault{Stall: d} }},
	{"overtaken unseen", isWrite, func(d time.Duration) emulator.Fault {
		return emulator.Fault{Stall: d, LoseReply: true}
	}},
	{"lingering", isWrite, func(d time.Duration) emulator.Fault { return emulator.Fault{Linger: d} }},
	{"late request", anyCall, func(d time.Duration) emulator.Fault { return emulator.Fault{Delay: d / 3} }},
	{"stale answer", anyCall, func(d time.Duration) emulator.Fault { return emulator.Fault{ReplyDelay: d / 3} }},
	// Reports of this concern only disks that have content.
	{"ready late", isCopy, func(d time.Duration) emulator.Fault { return emulator.Fault{ReadyLate: d} }},
}

func faultNames() (names []string) {
	for _, f := range faults {
		names = append(names, f.name)
	}
	return names
}

const (
	sharedPoll = "shared poll"
	secondDisk = "second disk"
)

// intercept decides the fate of each request to the cloud, and sets off the disruptions that it is due for.
func (w *world) intercept(call emulator.Call) (chosen emulator.Fault) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.requests++
	if call.OrderBy != "" && call.MaxResults != "500" {
		w.seen[sharedPoll]++
	}
	// Only a probe lists a zone's disks here, and the driver may then take the zone for down.
	if call.Method == "disks.list" || call.Method == "regionDisks.list" {
		w.mayLeaveDisks = true
	}
	var name string
	if w.stormy() {
		for _, d := range w.Disruptions {
			if d.AtRequest == w.requests {
				w.background.Go(func() { w.disrupt(d) })
			}
		}
		name, chosen = w.pickFault(call)
	}
	if isWrite(call) {
		w.writesLand = later(w.writesLand, time.Now().Add(chosen.Delay+latency.Write/2+ms))
	}
	// Most reads name no claim, so among many claims they would bury the story.
	if isWrite(call) || name != "" || len(w.Claims) <= 2 {
		w.trace.add("    %s %s %s %s", call.Method, call.Path, call.Subject, name)
	}
	return chosen
}

func (w *world) pickFault(call emulator.Call) (string, emulator.Fault) {
	if w.Large && isGlobalFilter(call) {
		w.seen["filter budget"]++
		return "FAULT large project", emulator.Fault{Refuse: emulator.ErrFilterBudget}
	}
	// Reads are many, so they fail less often.
	if percent := w.random.IntN(100); percent >= w.Percent || (!isWrite(call) && percent >= w.Percent/2) {
		return "", emulator.Fault{}
	}
	name := w.Faults[w.random.IntN(len(w.Faults))]
	// So few requests can meet these that they need better odds.
	if isCopy(call) && w.random.IntN(2) == 0 {
		name = "ready late"
	} else if call.Method == "snapshots.insert" && w.random.IntN(2) == 0 {
		name = "left failed"
	}
	f := faults[slices.IndexFunc(faults, func(f fault) bool { return f.name == name })]
	if !f.applies(call) {
		return "", emulator.Fault{}
	}
	w.seen[f.name]++
	return "FAULT " + f.name, f.make(time.Duration(w.random.Int64N(60_000)) * ms)
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func (w *world) disrupt(d disruption) {
	time.Sleep(d.After)
	w.count(string(d.Kind))
	zone := zones[d.Target%len(zones)]
	switch d.Kind {
	case restart:
		w.restart(d.Target%len(w.controllers), d.Lasts)
	case newLeader:
		w.changeLeaders(d.Target, d.Lasts)
	case zoneUnreachable:
		w.outage(zone, d, emulator.Unreachable)
	case zoneHangs:
		w.outage(zone, d, emulator.Hanging)
	case zoneStockOut:
		w.outage(zone, d, emulator.StockedOut)
	case nodeVanishes:
		w.replace(w.nodes[d.Target%len(w.nodes)], d.Lasts)
	}
}

func (w *world) outage(zone string, d disruption, state emulator.LocationState) {
	w.trace.add("%s: %s for %v", d.Kind, zone, d.Lasts)
	w.mu.Lock()
	w.outagesEnd = later(w.outagesEnd, time.Now().Add(d.Lasts))
	w.mayLeaveDisks = w.mayLeaveDisks || state != emulator.StockedOut
	w.mu.Unlock()
	w.cloud.SetUnreachableSignal(emulator.UnreachableSignal(d.Target / len(zones) % 3))
	w.cloud.SetLocation(zone, state)
	time.Sleep(d.Lasts)
	if state == emulator.Hanging {
		// The requests that hung fail, instead of all landing at once in any order.
		w.cloud.SetLocation(zone, emulator.Unreachable)
		time.Sleep(ms)
	}
	w.cloud.SetLocation(zone, emulator.Up)
}

// replace deletes a node's instance, and later makes another of the same name.
func (w *world) replace(n *node, absence time.Duration) {
	w.mu.Lock()
	n.generation++
	err := w.cloud.DeleteInstance(n.id)
	w.mu.Unlock()
	if err != nil {
		return // it is away already
	}
	w.mu.Lock()
	w.outagesEnd = later(w.outagesEnd, time.Now().Add(absence))
	w.mu.Unlock()
	w.trace.add("%s vanishes for %v", n.id, absence)
	time.Sleep(absence)
	if _, err := w.cloud.AddInstance(n.spec); err != nil {
		w.fail("setup", "", "%v", err)
	}
}
