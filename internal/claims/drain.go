package claims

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
)

// Neither the order of evictions nor the scheduler's choice among nodes that
// fit can be foreseen, so a drain is tried many ways and the worst is reported.
// Small drains get maxTrials; large ones stop after stepBudget tests of a node.
const (
	maxTrials   = 500
	stepBudget  = 5_000_000
	stepsPerPod = 100
)

// drain is one run of a Scenario.
type drain struct {
	*model
	Scenario
	random *rand.Rand
	// displaced pods need a place. Those with a volume have an outcome.
	displaced []*tenant
	outcomes  map[*tenant]*Outcome
	doubts    map[*tenant]string
	zoneSurvey
	kinds []*nodeKind
	plan  movePlan
}

// Drain simulates a scenario. The same state always gives the same report.
func (s *State) Drain(scenario Scenario) DrainReport {
	var plan movePlan
	var planning sync.WaitGroup
	if len(scenario.MovableClasses) > 0 {
		planning.Go(func() { plan = s.newDrain(scenario).planMoves() })
	}
	d := s.newDrain(scenario)
	planning.Wait()
	// Moves suit the one trial in which they were chosen, so they are put to every other as made.
	d.plan = plan
	return d.judge()
}

func (s *State) newDrain(scenario Scenario) *drain {
	named := sets.New(scenario.Nodes...)
	d := &drain{
		model: newModel(s, func(node *corev1.Node) bool {
			return named.Has(node.Name) || (scenario.Zone != "" && NodeZone(node) == scenario.Zone)
		}),
		Scenario: scenario, random: rand.New(rand.NewPCG(1, 2)),
		outcomes: map[*tenant]*Outcome{}, doubts: map[*tenant]string{},
	}
	d.kinds = d.nodeKinds()
	d.surveyZones()
	return d
}

func (d *drain) judge() DrainReport {
	d.displace()
	d.placeWorstCase()
	for t, outcome := range d.outcomes {
		if t.host != nil {
			outcome.Verdict, outcome.Node, outcome.Zone = Fits, t.host.Name, t.host.zone
			d.finish(t, outcome)
		}
	}
	d.checkBudgets()
	for _, t := range d.waiting() {
		d.explainWait(t)
	}
	others := len(slices.DeleteFunc(slices.Clone(d.displaced), func(t *tenant) bool { return t.host != nil || d.outcomes[t] != nil }))
	d.scaleUp()
	return d.report(others)
}

// displace empties the removed nodes, and gathers the pods that need a place.
func (d *drain) displace() {
	var pods []*tenant
	for _, h := range d.removed {
		for _, t := range slices.Clone(h.tenants) {
			t.evict()
			if !partOfNode(t.Pod) {
				pods = append(pods, t)
			}
		}
	}
	for _, t := range d.tenants {
		if d.Pending && unscheduled(t.Pod) && !partOfNode(t.Pod) {
			pods = append(pods, t)
		}
	}
	slices.SortFunc(pods, func(a, b *tenant) int {
		return cmp.Or(byPriority(a, b), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	for _, t := range pods {
		if len(t.mounts) == 0 || d.admit(t) {
			d.displaced = append(d.displaced, t)
		}
	}
}

// admit gives a pod with volumes its outcome, and reports whether its claims let it be scheduled at all.
func (d *drain) admit(t *tenant) bool {
	outcome := &Outcome{Namespace: t.Namespace, Pod: t.Name}
	d.outcomes[t] = outcome
	for _, v := range t.mounts {
		if v.ephemeral && !unscheduled(t.Pod) {
			v.volume = nil // the pod's successor gets a new one
		}
		if outcome.Verdict, outcome.Reason = d.claimVerdict(v); outcome.Verdict != "" {
			if move := d.MoveOf(t.Namespace, v.name); move != nil {
				outcome.Verdict, outcome.Reason = Unknown, "move "+move.Name+" is at work on claim "+v.name
			}
			return false
		}
	}
	d.demandsOf(t)
	for _, v := range t.mounts {
		if zone, planned := d.plan.zones[v.claim]; planned {
			d.move(v, zone)
		}
	}
	d.doubts[t] = d.doubt(t)
	return true
}

func byPriority(a, b *tenant) int {
	return cmp.Compare(schedulinghelper.PodPriority(b.Pod), schedulinghelper.PodPriority(a.Pod))
}

// waiting returns the pods with a volume that have neither a place nor a verdict.
func (d *drain) waiting() []*tenant {
	return slices.DeleteFunc(slices.Clone(d.displaced), func(t *tenant) bool {
		return t.host != nil || d.outcomes[t] == nil || d.outcomes[t].Verdict != ""
	})
}

// orders yields the displaced pods in one order after another, until the limits on trials are reached.
func (d *drain) orders() iter.Seq[[]*tenant] {
	return func(yield func([]*tenant) bool) {
		order, limit := slices.Clone(d.displaced), d.steps+stepBudget
		for trial := 0; trial < maxTrials && (trial < 2 || d.steps < limit) && yield(order); trial++ {
			shuffle(d.random, order)
			slices.SortStableFunc(order, byPriority)
			d.steps += len(d.hosts) + len(order)*stepsPerPod
		}
	}
}

// placement says where each displaced pod is, or nil.
type placement map[*tenant]*host

func (d *drain) placement() placement {
	places := make(placement, len(d.displaced))
	for _, t := range d.displaced {
		places[t] = t.host
	}
	return places
}

// reset puts the displaced pods where places has them, and the others nowhere.
func (d *drain) reset(places placement) {
	for _, t := range d.displaced {
		if t.evict(); places[t] != nil {
			t.place(places[t])
		}
	}
}

// placeWorstCase leaves the model as the trial did that placed the fewest pods with a volume.
func (d *drain) placeWorstCase() {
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

// markContested notes the pods that have a place in just one of now and another trial.
func (d *drain) markContested(other placement) {
	for t, h := range other {
		if outcome := d.outcomes[t]; outcome != nil && (h == nil) != (t.host == nil) {
			outcome.Contested = true
		}
	}
}

func shuffle[T any](random *rand.Rand, items []T) {
	random.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
}

// placeAll tries the pods that have no place. It goes round until nothing changes, as
// the scheduler does: one pod's arrival can satisfy another's affinity or spread.
func (d *drain) placeAll(pods []*tenant, place func(*tenant) bool) {
	pods = slices.DeleteFunc(slices.Clone(pods), func(t *tenant) bool { return t.host != nil })
	for progress := true; progress; {
		progress = false
		pods = slices.DeleteFunc(pods, func(t *tenant) bool {
			placed := place(t)
			progress = progress || placed
			return placed || len(d.demandsOf(t).company)+len(t.demands.spreads) == 0
		})
	}
}

// placeAsItIs moves no volume and adds no node.
func (d *drain) placeAsItIs(t *tenant) bool {
	a := d.attempt(t)
	return d.placeOn(a, d.shortlist(a).open)
}

// placeOn puts the pod on any of the hosts that takes it. They must be from its shortlist.
func (d *drain) placeOn(a *attempt, hosts []*host) bool {
	start := d.random.IntN(max(len(hosts), 1))
	for i := range hosts {
		d.steps++
		if h := hosts[(start+i)%len(hosts)]; a.passingObstacle(h) == noObstacle {
			a.place(h)
			return true
		}
	}
	return false
}

// explainWait records why the nodes that stay do not take the pod.
func (d *drain) explainWait(t *tenant) {
	outcome := d.outcomes[t]
	if h := d.preemptible(t); h != nil {
		outcome.Verdict = Unknown
		outcome.Reason = "it fits on " + h.Name + " only by preempting pods of lower priority, whose fate is not simulated"
		return
	}
	outcome.Reason = d.whyNot(d.attempt(t))
}

func (d *drain) report(othersWaiting int) DrainReport {
	report := DrainReport{RemovedNodes: []string{}, Pods: []Outcome{}, NewNodes: countNewNodes(d.hosts), OthersWaiting: othersWaiting}
	for _, h := range d.removed {
		report.RemovedNodes = append(report.RemovedNodes, h.Name)
	}
	for _, outcome := range d.outcomes {
		report.Pods = append(report.Pods, *outcome)
	}
	slices.SortFunc(report.Pods, func(a, b Outcome) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Pod, b.Pod))
	})
	return report
}

// finish completes the outcome of a pod that got a place.
func (d *drain) finish(t *tenant, outcome *Outcome) {
	for _, v := range t.mounts {
		if v.moved {
			outcome.Moves = append(outcome.Moves, Move{Claim: v.name, From: v.from, ToZone: t.host.zone, LeavesData: !v.isDisk})
		}
	}
	switch {
	case d.doubts[t] != "":
		outcome.Verdict, outcome.Node, outcome.Reason = Unknown, "", d.doubts[t]
	case outcome.Verdict == Fits && t.awaitsDeletion():
		outcome.Reason = "it waits until the drained nodes are deleted, because its topology spread counts cordoned ones"
	case outcome.Verdict == Fits && !unscheduled(t.Pod) && metav1.GetControllerOfNoCopy(t.Pod) == nil:
		outcome.Reason = "it has no controller, so you have to create it again"
	}
}
