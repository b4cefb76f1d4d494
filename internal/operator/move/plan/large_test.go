package plan_test

import (
	"fmt"
	"testing"

	"github.com/platter-csi/platter/internal/drain"
	"github.com/platter-csi/platter/internal/operator/move/plan"
	"github.com/platter-csi/platter/internal/operator/swap"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/internal/state/statetest"
	"github.com/platter-csi/platter/pkg/cloud"
)

// BenchmarkPlan times the reasoning alone, with ten PVCs a node.
func BenchmarkPlan(b *testing.B) {
	for _, nodes := range []int{1000, 10_000} {
		w := statetest.LargeWorld(nodes)
		w.Class("ssd", map[string]string{"type": "pd-ssd"})
		lost := w.Stored[1].Lost().Claim.Name
		run := func(name string, work func(*state.State) error) {
			b.Run(fmt.Sprintf("%s/%d nodes", name, nodes), func(b *testing.B) {
				s := w.State()
				b.ReportAllocs()
				for b.Loop() {
					if err := work(s); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
		run("move", func(s *state.State) error {
			_, err := plan.Move(s, request("data-db0-0", "", "ssd"))
			return err
		})
		run("adopt", func(s *state.State) error {
			_, err := plan.Adopt(s, shop, lost, cloud.DiskID{})
			return err
		})
		run("evacuate", func(s *state.State) error {
			for _, o := range drain.Evacuate(s, drain.Scenario{Zone: zoneA}, "") {
				swap.Owners(s, shop, o.Moves)
				if err := plan.Screen(s, request(o.Claims[0], o.ToZone, "")); err != nil {
					return fmt.Errorf("%w (%s)", err, o.Stays)
				}
			}
			return nil
		})
	}
}
