package drain

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"github.com/platter-csi/platter/internal/scheduling"
)

// scaleUp adds nodes for the pods that still wait, and marks as stranded those that no new node helps.
func (d *simulation) scaleUp() {
	waiting, existing, drained := d.waiting(), len(d.NodeInfos), d.placement()
	d.placeAll(waiting, func(pod *scheduling.PodInfo) bool {
		if !d.placeOrAddNode(d.NewCycle(pod)) {
			return false
		}
		outcome := d.outcomes[pod]
		outcome.Verdict, outcome.Zone = NeedsNode, pod.Node.Zone
		if pod.Node.Template == "" { // it fits on an old node now that a peer has a new one
			outcome.Zone = d.NodeInfos[len(d.NodeInfos)-1].Zone
		}
		d.finish(pod, outcome)
		return true
	})
	for _, pod := range d.waiting() {
		d.outcomes[pod].Verdict = Stranded
		d.outcomes[pod].Reason = cmp.Or(d.plan.stranded[pod.Pod], d.whyStranded(d.NewCycle(pod)))
	}
	if len(d.NodeInfos) > existing {
		d.padScaleUp(drained)
	}
}

// padScaleUp adds nodes until there are enough in any order. The scheduler
// gives a new node to whichever pod comes first, whether or not that has a
// volume, and the nodes may be added before the drain or after it.
func (d *simulation) padScaleUp(drained placement) {
	planned := d.placement()
	withVolumes := slices.DeleteFunc(slices.Clone(d.displaced), func(pod *scheduling.PodInfo) bool {
		return d.outcomes[pod] == nil || pod.Node == nil
	})
	placeRest := func(order []*scheduling.PodInfo) {
		d.placeAll(order, d.placeAsItIs)
		d.placeAll(order, func(pod *scheduling.PodInfo) bool { return d.placeOrAddNode(d.NewCycle(pod)) })
		d.markContested(planned)
	}
	for order := range d.orders() {
		for _, start := range []placement{drained, nil} {
			d.reset(start)
			placeRest(order)
		}
	}
	d.usuallyEnough = len(d.NodeInfos)
	trial := 0
	for order := range d.orders() {
		d.reset(nil)
		d.crowdOut(withVolumes[trial%len(withVolumes)], order)
		placeRest(order)
		trial++
	}
}

// crowdOut fills the nodes that could take the pod with other pods, as happens when those nodes arrive first.
// Trials that choose nodes at random almost never find that case.
func (d *simulation) crowdOut(last *scheduling.PodInfo, order []*scheduling.PodInfo) {
	open := slices.Clone(d.Candidates(d.NewCycle(last)).Nodes)
	shuffle(d.random, open)
	for _, pod := range order {
		if pod == last || byPriority(pod, last) > 0 {
			continue
		}
		cycle := d.NewCycle(pod)
		i := slices.IndexFunc(open, func(node *scheduling.NodeInfo) bool {
			d.Steps++
			return cycle.Filter(node) == scheduling.Feasible
		})
		if i < 0 {
			continue
		}
		cycle.Bind(open[i])
		if d.NewCycle(last).FilterByPods(open[i]) != scheduling.Feasible {
			open = slices.Delete(open, i, i+1)
		}
	}
}

func (d *simulation) placeOrAddNode(cycle *scheduling.Cycle) bool {
	return d.placeOn(cycle, d.Candidates(cycle).Nodes) || d.placeOnNewNode(cycle, d.scaleUpZones(cycle.PodInfo))
}

func (d *simulation) placeOnNewNode(cycle *scheduling.Cycle, zones []string) bool {
	for group, node := range d.nextNodes(zones) {
		d.Steps++
		if cycle.Filter(node) == scheduling.Feasible {
			d.AddNode(group, node)
			cycle.Bind(node)
			return true
		}
	}
	return false
}

// scaleUpZones lists the zones in which a node could be added for the pod, the best first.
func (d *simulation) scaleUpZones(pod *scheduling.PodInfo) []string {
	zones := d.zonesByReplicas(pod)
	for _, v := range pod.Volumes {
		for _, zone := range v.Zones {
			if zone != d.Zone && !slices.Contains(zones, zone) {
				zones = append(zones, zone)
			}
		}
	}
	return zones
}

// nextNodes yields the nodes that could be added in the zones, those of groups that a zone already has first.
func (d *simulation) nextNodes(zones []string) iter.Seq2[*scheduling.NodeGroup, *scheduling.NodeInfo] {
	return func(yield func(*scheduling.NodeGroup, *scheduling.NodeInfo) bool) {
		for _, native := range []bool{true, false} {
			for _, zone := range zones {
				for _, group := range d.nodeGroups {
					if group.HasNodeIn(zone) == native && !yield(group, d.NextNode(group, zone)) {
						return
					}
				}
			}
		}
	}
}

func (d *simulation) whyStranded(cycle *scheduling.Cycle) string {
	var nodes []*scheduling.NodeInfo
	for _, node := range d.nextNodes(d.scaleUpZones(cycle.PodInfo)) {
		nodes = append(nodes, node)
	}
	node, o := scheduling.Closest(nodes, cycle.Filter)
	switch {
	case node == nil:
		return "no zone is left for a node"
	case o == scheduling.VolumeNodeConflict:
		return cycle.DescribeVolumes() + ", out of the reach of any node that stays or could be added"
	}
	return fmt.Sprintf("even a new node like %s in %s %s", node.Template, cmp.Or(node.Zone, "the cluster"),
		cycle.Explain(node))
}

func (d *simulation) countNewNodes() []NewNodes {
	added := []NewNodes{}
	for i, node := range d.NodeInfos {
		if node.Template == "" {
			continue
		}
		at := slices.IndexFunc(added, func(n NewNodes) bool { return n.Zone == node.Zone && n.Like == node.Template })
		if at < 0 {
			at, added = len(added), append(added, NewNodes{Zone: node.Zone, Like: node.Template})
		}
		added[at].Count++
		if i >= d.usuallyEnough {
			added[at].Spare++
		}
	}
	slices.SortFunc(added, func(a, b NewNodes) int {
		return cmp.Or(cmp.Compare(a.Zone, b.Zone), cmp.Compare(a.Like, b.Like))
	})
	return added
}
