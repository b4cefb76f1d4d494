// Package simulation drives the real controller against the emulator, as the
// sidecars do, through every kind of fault, and checks each answer against the cloud.
// docs/contributing/simulation.md describes the model and its limits.
package simulation

import (
	"flag"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

var (
	firstSeed = flag.Int("first", 1, "the first seed")
	seeds     = flag.Int("seeds", 300, "how many seeds to run")
	keepGoing = flag.Bool("keep-going", false,
		"go on after a violation, and tell the story of only the first of each kind")
)

func TestNoDiskIsLostOrLeakedWhateverFails(t *testing.T) {
	seen, violations, requests, began := map[string]int{}, map[string]int{}, 0, time.Now()
	for i := range *seeds {
		seed := *firstSeed + i
		s := scenarios.Example(seed)
		var w *world
		synctest.Test(t, func(*testing.T) { w = simulate(s, uint64(seed)) })
		requests += w.requests
		for name, n := range w.seen {
			seen[name] += n
		}
		if v := w.violation; v != nil {
			t.Errorf("violation at seed %d: %s: %s", seed, v.kind, v.detail)
			if violations[v.kind]++; violations[v.kind] == 1 {
				t.Logf("%+v\n%s", s, v.story)
			}
			if !*keepGoing {
				return
			}
		}
		if ran := i + 1; ran%2500 == 0 || ran == *seeds {
			t.Logf("%d seeds and %d requests in %v; violations: %v", ran,
				requests, time.Since(began).Round(time.Second), violations)
		}
	}
	t.Logf("seen: %v", seen)
	if missing := neverSeen(seen); len(missing) > 0 && *seeds >= 200 {
		t.Errorf("no seed had %q", missing)
	}
}

// neverSeen guards against a simulation that passes because nothing goes wrong in it.
func neverSeen(seen map[string]int) []string {
	names := append(faultNames(), sharedPoll, secondDisk)
	for _, kind := range disruptionKinds {
		names = append(names, string(kind))
	}
	for _, s := range allSlips {
		names = append(names, string(s))
	}
	return slices.DeleteFunc(names, func(name string) bool { return seen[name] > 0 })
}
