package drain_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/platter-csi/platter/internal/drain"
	"github.com/platter-csi/platter/internal/state/statetest"
)

// need is a pod's CPU in thousandths, and the zones of its disk, if it has one.
type need struct {
	cpu   int
	zones []string
}

// fillInArrivalOrder packs each new node of 4 CPUs before the next arrives, and returns the pods that are left.
func fillInArrivalOrder(random *rand.Rand, nodeZones []string, pods []need) []need {
	pods = slices.Clone(pods)
	for _, i := range random.Perm(len(nodeZones)) {
		random.Shuffle(len(pods), func(a, b int) { pods[a], pods[b] = pods[b], pods[a] })
		free := 4000
		pods = slices.DeleteFunc(pods, func(pod need) bool {
			fits := pod.cpu <= free && (pod.zones == nil || slices.Contains(pod.zones, nodeZones[i]))
			if fits {
				free -= pod.cpu
			}
			return fits
		})
	}
	return pods
}

func TestNodesThatOnlyTheWorstOrderNeedsAreSpare(t *testing.T) {
	w := statetest.NewWorld("a1", "b1")
	w.Replica("db-0", "a1", statetest.ZoneA)
	for i := range 8 {
		w.Pod(fmt.Sprint("big-", i), "b1", "4", w.Claim(fmt.Sprint("big-", i), statetest.ZoneB).Claim.Name)
	}
	for i := range 32 {
		w.Pod(fmt.Sprint("web-", i), "b1", "100m")
	}
	// The 32 small pods leave no room for db-0 only if nearly all of them go to its node.
	got := drain.Simulate(w.State(), drain.Scenario{Nodes: []string{"a1", "b1"}}).NewNodes[0]
	if want := (drain.NewNodes{Zone: statetest.ZoneA, Like: "a1", Count: 2, Spare: 1}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestScaleUpIsEnoughInWhateverOrderTheNodesArrive(t *testing.T) {
	a, b, c := statetest.ZoneA, statetest.ZoneB, statetest.ZoneC
	for seed := range uint64(40) {
		random, w := rand.New(rand.NewPCG(seed, 0)), statetest.NewWorld("a1", "b1", "c1")
		var pods []need
		for i := range 6 + random.IntN(20) {
			pod := need{
				cpu:   []int{100, 250, 500, 1000, 1500}[random.IntN(5)],
				zones: [][]string{nil, nil, nil, {a, b}, {b, c}, {a}, {b}, {c}}[random.IntN(8)],
			}
			name := fmt.Sprint("app-", i)
			if pod.zones == nil {
				w.Pod(name, "a1", fmt.Sprint(pod.cpu, "m"))
			} else {
				w.Pod(name, "a1", fmt.Sprint(pod.cpu, "m"), w.Claim(name, pod.zones...).Claim.Name)
			}
			pods = append(pods, pod)
		}
		var nodeZones []string
		for _, added := range drain.Simulate(w.State(), drain.Scenario{Nodes: []string{"a1", "b1", "c1"}}).NewNodes {
			nodeZones = append(nodeZones, slices.Repeat([]string{added.Zone}, added.Count)...)
		}
		for range 2000 {
			left := fillInArrivalOrder(random, nodeZones, pods)
			if slices.ContainsFunc(left, func(pod need) bool { return pod.zones != nil }) {
				t.Errorf("seed %d: new nodes in %v can leave %v without room", seed, nodeZones, left)
				break
			}
		}
	}
}
