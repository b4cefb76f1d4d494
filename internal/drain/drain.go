// Package drain simulates what becomes of pods with volumes when nodes are removed. It makes no calls.
package drain

import (
	"cmp"
	"iter"
	"math/rand/v2"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/scheduling"
	"github.com/platter-csi/platter/internal/state"
)

// Neither the order of evictions nor the scheduler's choice among nodes that
// fit can be foreseen, so a drain is tried many ways and the worst is reported.
// Small drains get maxTrials; large ones stop after stepBudget tests of a node.
const (
	maxTrials   = 500
	stepBudget  = 5_000_000
	stepsPerPod = 100
)

// simulation is one run of a Scenario.
type simulation struct {
	*scheduling.Cluster
	Scenario
	random *rand.Rand
	// displaced pods need a node. Those with a volume have an outcome.
	displaced []*scheduling.PodInfo
	outcomes  map[*scheduling.PodInfo]*Outcome
	doubts    map[*scheduling.PodInfo]string
	// zones have or had nodes, and may get new ones.
	zones      []string
	nodeGroups []*scheduling.NodeGroup
	plan       movePlan
	// usuallyEnough is how many of NodeInfos it takes if the scheduler spreads pods over all of them.
	usuallyEnough int
	// leaving is a node that takes no pods, while a scale-down of it is tried.
	leaving *scheduling.NodeInfo
}

// Simulate runs a scenario. The same state always gives the same report.
func Simulate(s *state.State, scenario Scenario) Report {
	var plan movePlan
	var planning sync.WaitGroup
	if len(scenario.MovableClasses) > 0 {
		planning.Go(func() { plan = newSimulation(s, scenario).planMoves() })
	}
	d := newSimulation(s, scenario)
	planning.Wait()
	// Moves suit the one trial in which they were chosen, so every other trial takes them as made.
	d.plan = plan
	return d.run()
}

func newSimulation(s *state.State, scenario Scenario) *simulation {
	named := sets.New(scenario.Nodes...)
	d := &simulation{
		Cluster: scheduling.NewCluster(s, func(node *corev1.Node) bool {
			return named.Has(node.Name) || (scenario.Zone != "" && kube.NodeZone(node) == scenario.Zone)
		}),
		Scenario: scenario, random: rand.New(rand.NewPCG(1, 2)),
		outcomes: map[*scheduling.PodInfo]*Outcome{}, doubts: map[*scheduling.PodInfo]string{},
	}
	d.nodeGroups = d.NodeGroups()
	d.findZones()
	return d
}

func (d *simulation) run() Report {
	d.displace()
	d.placeWorstCase()
	for pod, outcome := range d.outcomes {
		if pod.Node != nil {
			outcome.Verdict, outcome.Node, outcome.Zone = Fits, pod.Node.Name, pod.Node.Zone
			d.finish(pod, outcome)
		}
	}
	d.checkBudgets()
	for _, pod := range d.waiting() {
		d.explainWait(pod)
	}
	others := 0
	for _, pod := range d.displaced {
		if pod.Node == nil && d.outcomes[pod] == nil {
			others++
		}
	}
	d.scaleUp()
	return d.report(others)
}

// displace empties the removed nodes, and gathers the pods that need a node.
func (d *simulation) displace() {
	var pods []*scheduling.PodInfo
	for _, node := range d.RemovedNodes {
		for _, pod := range slices.Clone(node.Pods) {
			pod.Evict()
			if !kube.PartOfNode(pod.Pod) {
				pods = append(pods, pod)
			}
		}
	}
	for _, pod := range d.PodInfos {
		if d.Pending && kube.Unscheduled(pod.Pod) && !kube.PartOfNode(pod.Pod) {
			pods = append(pods, pod)
		}
	}
	slices.SortFunc(pods, func(a, b *scheduling.PodInfo) int {
		return cmp.Or(byPriority(a, b), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	for _, pod := range pods {
		if len(pod.Volumes) == 0 || d.admit(pod) {
			d.displaced = append(d.displaced, pod)
		}
	}
}

// admit gives a pod with volumes its outcome, and reports whether its PVCs let it be scheduled at all.
func (d *simulation) admit(pod *scheduling.PodInfo) bool {
	outcome := &Outcome{Namespace: pod.Namespace, Pod: pod.Name}
	d.outcomes[pod] = outcome
	forgetEphemeralVolumes(pod)
	for _, v := range pod.Volumes {
		if problem, lasting := d.ClaimProblem(v); problem != "" {
			outcome.Verdict, outcome.Reason = Unknown, problem
			if lasting {
				outcome.Verdict = Stranded
			}
			if move := d.MoveOf(pod.Namespace, v.Name); move != nil {
				outcome.Verdict, outcome.Reason = Unknown, "move "+move.Name+" is at work on PVC "+v.Name
			}
			return false
		}
	}
	d.Prepare(pod)
	for _, v := range pod.Volumes {
		if zone, planned := d.plan.zones[v.PVC]; planned {
			d.MoveVolume(v, zone)
		}
	}
	d.doubts[pod] = d.Doubt(pod)
	return true
}

// forgetEphemeralVolumes unbinds the generic ephemeral volumes of a pod that has a node: its successor gets new ones.
func forgetEphemeralVolumes(pod *scheduling.PodInfo) {
	for _, v := range pod.Volumes {
		if v.Ephemeral && !kube.Unscheduled(pod.Pod) {
			v.PV = nil
		}
	}
}

func byPriority(a, b *scheduling.PodInfo) int {
	return cmp.Compare(schedulinghelper.PodPriority(b.Pod), schedulinghelper.PodPriority(a.Pod))
}

// waiting returns the pods with a volume that have neither a node nor a verdict.
func (d *simulation) waiting() []*scheduling.PodInfo {
	return slices.DeleteFunc(slices.Clone(d.displaced), func(pod *scheduling.PodInfo) bool {
		return pod.Node != nil || d.outcomes[pod] == nil || d.outcomes[pod].Verdict != ""
	})
}

// orders yields the displaced pods in one order after another, until the limits on trials are reached.
func (d *simulation) orders() iter.Seq[[]*scheduling.PodInfo] {
	return func(yield func([]*scheduling.PodInfo) bool) {
		order, limit := slices.Clone(d.displaced), d.Steps+stepBudget
		for trial := 0; trial < maxTrials && (trial < 2 || d.Steps < limit) && yield(order); trial++ {
			shuffle(d.random, order)
			slices.SortStableFunc(order, byPriority)
			d.Steps += len(d.NodeInfos) + len(order)*stepsPerPod
		}
	}
}

// placement says where each displaced pod is, or nil.
type placement map[*scheduling.PodInfo]*scheduling.NodeInfo

func (d *simulation) placement() placement {
	places := make(placement, len(d.displaced))
	for _, pod := range d.displaced {
		places[pod] = pod.Node
	}
	return places
}

// reset puts the displaced pods where places has them, and the others nowhere.
func (d *simulation) reset(places placement) {
	for _, pod := range d.displaced {
		pod.Evict()
		if places[pod] != nil {
			pod.Bind(places[pod])
		}
	}
}

// placeWorstCase leaves the model as the trial did that placed the fewest pods with a volume.
func (d *simulation) placeWorstCase() {
	var first, worst placement
	mostWaiting := -1
	for order := range d.orders() {
		d.reset(nil)
		d.placeAll(order, d.placeAsItIs)
		if waiting := len(d.waiting()); waiting > mostWaiting {
			worst, mostWaiting = d.placement(), waiting
		}
		if first == nil {
			first = worst
		}
		d.markContested(first)
	}
	d.reset(worst)
}

// markContested notes the pods that have a node in just one of now and another trial.
func (d *simulation) markContested(other placement) {
	for pod, node := range other {
		if outcome := d.outcomes[pod]; outcome != nil && (node == nil) != (pod.Node == nil) {
			outcome.Contested = true
		}
	}
}

func shuffle[T any](random *rand.Rand, items []T) {
	random.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
}

// placeAll tries the pods that have no node. It goes round until nothing changes, as
// the scheduler does: one pod's arrival can satisfy another's affinity or spread.
func (d *simulation) placeAll(pods []*scheduling.PodInfo, place func(*scheduling.PodInfo) bool) {
	pods = slices.DeleteFunc(slices.Clone(pods), func(pod *scheduling.PodInfo) bool { return pod.Node != nil })
	for progress := true; progress; {
		progress = false
		pods = slices.DeleteFunc(pods, func(pod *scheduling.PodInfo) bool {
			placed := place(pod)
			progress = progress || placed
			return placed || !d.DependsOnPeers(pod)
		})
	}
}

// placeAsItIs moves no volume and adds no node.
func (d *simulation) placeAsItIs(pod *scheduling.PodInfo) bool {
	cycle := d.NewCycle(pod)
	return d.placeOn(cycle, d.Candidates(cycle).Nodes)
}

// placeOn puts the pod on any of the nodes that takes it. They must be among its candidates.
func (d *simulation) placeOn(cycle *scheduling.Cycle, nodes []*scheduling.NodeInfo) bool {
	start := d.random.IntN(max(len(nodes), 1))
	for i := range nodes {
		d.Steps++
		if node := nodes[(start+i)%len(nodes)]; node != d.leaving && cycle.FilterByPods(node) == scheduling.Feasible {
			cycle.Bind(node)
			return true
		}
	}
	return false
}

// explainWait records why the nodes that stay do not take the pod.
func (d *simulation) explainWait(pod *scheduling.PodInfo) {
	outcome := d.outcomes[pod]
	if node := d.Preemptible(pod); node != nil {
		outcome.Verdict = Unknown
		outcome.Reason = "it fits on " + node.Name + " only by preempting pods of lower priority, whose fate is not simulated"
		return
	}
	outcome.Reason = d.WhyNot(d.NewCycle(pod))
}

func (d *simulation) report(othersWaiting int) Report {
	report := Report{
		RemovedNodes: []string{}, Pods: []Outcome{}, NewNodes: d.countNewNodes(), OthersWaiting: othersWaiting,
	}
	for _, node := range d.RemovedNodes {
		report.RemovedNodes = append(report.RemovedNodes, node.Name)
	}
	for _, outcome := range d.outcomes {
		report.Pods = append(report.Pods, *outcome)
	}
	slices.SortFunc(report.Pods, func(a, b Outcome) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Pod, b.Pod))
	})
	return report
}

// finish completes the outcome of a pod that got a node.
func (d *simulation) finish(pod *scheduling.PodInfo, outcome *Outcome) {
	for _, v := range pod.Volumes {
		if v.Moved {
			outcome.Moves = append(outcome.Moves, Move{
				Claim: v.Name, From: v.From, ToZone: pod.Node.Zone, LeavesData: !v.IsDisk,
			})
		}
	}
	switch {
	case d.doubts[pod] != "":
		outcome.Verdict, outcome.Node, outcome.Reason = Unknown, "", d.doubts[pod]
	case outcome.Verdict == Fits && pod.AwaitsDeletion():
		outcome.Reason = "it waits until the drained nodes are deleted, because its topology spread counts cordoned ones"
	case outcome.Verdict == Fits && !kube.Unscheduled(pod.Pod) && metav1.GetControllerOfNoCopy(pod.Pod) == nil:
		outcome.Reason = "it has no controller, so you have to create it again"
	}
}
