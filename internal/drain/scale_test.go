package drain_test

import (
	"fmt"
	"testing"

	"github.com/platter-csi/platter/internal/drain"
	"github.com/platter-csi/platter/internal/inventory"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/internal/state/statetest"
)

// BenchmarkReasoning times what the commands do once they have read a cluster, on its worst days.
func BenchmarkReasoning(b *testing.B) {
	simulate := func(scenario drain.Scenario) func(*state.State) {
		return func(s *state.State) { drain.Simulate(s, scenario) }
	}
	movable := []string{"balanced"}
	for _, size := range []int{1000, 10_000} {
		healthy := statetest.LargeWorld(size).State()
		lost := statetest.LargeWorld(size).LoseZone().State()
		moving := statetest.LargeWorld(size).LoseZone().MoveZone().State()
		var half drain.Scenario
		for i := 0; i < size; i += 2 {
			half.Nodes = append(half.Nodes, healthy.Nodes[i].Name)
		}
		for _, c := range []struct {
			name  string
			state *state.State
			run   func(*state.State)
		}{
			{"scale down", healthy, func(s *state.State) { drain.ScaleDown(s, 1) }},
			{"drain a node", healthy, simulate(drain.Scenario{Nodes: []string{"a0"}})},
			{"drain half of the nodes", healthy, simulate(half)},
			{"drain a zone", healthy, simulate(drain.Scenario{Zone: statetest.ZoneA})},
			{"drain a zone by moves", healthy, simulate(drain.Scenario{Zone: statetest.ZoneA, MovableClasses: movable})},
			{"pending, a zone lost", lost, simulate(drain.Scenario{Pending: true})},
			{"pending by moves, a zone lost", lost, simulate(drain.Scenario{Pending: true, MovableClasses: movable})},
			{"pending, a zone moving", moving, simulate(drain.Scenario{Pending: true})},
			{"disks, a zone moving", moving, func(s *state.State) { inventory.List(s) }},
		} {
			b.Run(fmt.Sprintf("%s/%d nodes", c.name, size), func(b *testing.B) {
				for b.Loop() {
					c.run(c.state)
				}
			})
		}
	}
}
