// Package recovery runs the recovery controller on a cluster in memory, while people and faults get in its way,
// and checks that no replica is torn, loses data or stays down.
// docs/contributing/recovery-simulation.md describes the model.
package recovery

import (
	"flag"
	"log/slog"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
)

// coverageSeeds nearly always meet every expected event. A shorter run need not.
const coverageSeeds = 60

var (
	firstSeed = flag.Int("first", 1, "the first seed")
	seeds     = flag.Int("seeds", coverageSeeds, "how many seeds to run")
	keepGoing = flag.Bool("keep-going", false, "go on after a violation, and tell the story of the first of each kind")
)

func TestNoReplicaIsTornLostOrLeftDownWhateverHappens(t *testing.T) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	seen, violations := map[string]bool{}, map[rule]int{}
	// A simulation in which nothing happens would pass too. Go's scheduler is not seeded, so what the seeds
	// meet varies a little, and more are run until all has been met.
	missing := func() []string {
		return slices.DeleteFunc(expectedEvents(), func(name string) bool { return seen[name] || *seeds < coverageSeeds })
	}
	ran := 0
	for ; ran < *seeds || (len(missing()) > 0 && ran < 10*coverageSeeds); ran++ {
		seed := *firstSeed + ran
		var w *world
		synctest.Test(t, func(t *testing.T) { w = simulate(t, uint64(seed)) })
		maps.Copy(seen, w.seen)
		if v := w.violation; v != nil {
			t.Errorf("violation at seed %d: %s: %s", seed, v.rule, v.detail)
			if violations[v.rule]++; violations[v.rule] == 1 {
				t.Logf("%+v\n%s", w.scenario, v.story)
			}
			if !*keepGoing {
				return
			}
		}
	}
	t.Logf("%d seeds; violations: %v", ran, violations)
	if names := missing(); len(names) > 0 {
		t.Errorf("no seed had %q", names)
	}
}

func expectedEvents() []string {
	names := []string{"Moved", "Finished", "Reverting", "Restoring", "Aborted", wentBack, rolledBack}
	for _, a := range actions {
		names = append(names, a.name)
	}
	return names
}
