package drain

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"github.com/platter-csi/platter/internal/scheduling"
)

// scaleUp adds nodes for the pods that still wait, and calls those stranded whom that does not help.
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
		d.outcomes[pod].Verdict, d.outcomes[pod].Reason = Stranded, cmp.Or(d.plan.stranded[pod.Pod], d.whyStranded(d.NewCycle(pod)))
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
	for order := range d.orders() {
		for _, start := range []placement{drained, nil} {
			d.reset(start)
			d.placeAll(order, d.placeAsItIs)
			d.placeAll(order, func(pod *scheduling.PodInfo) bool { return d.placeOrAddNode(d.NewCycle(pod)) })
			d.markContested(planned)
		}
	}
}

func (d *simulation) placeOrAddNode(cycle *scheduling.Cycle) bool {
	return d.placeOn(cycle, d.Candidates(cycle).Nodes) || d.placeOnNewNode(cycle)
}

func (d *simulation) placeOnNewNode(cycle *scheduling.Cycle) bool {
	for kind, node := range d.spares(cycle.PodInfo) {
		if d.Steps++; cycle.Filter(node) == scheduling.Feasible {
			d.AddNode(kind, node)
			cycle.Bind(node)
			return true
		}
	}
	return false
}

// spares yields the new nodes that could be added for a pod, kinds that a zone already has first.
func (d *simulation) spares(pod *scheduling.PodInfo) iter.Seq2[*scheduling.NodeGroup, *scheduling.NodeInfo] {
	zones := d.zonesByReplicas(pod)
	for _, v := range pod.Volumes {
		for _, zone := range v.Zones {
			if zone != d.Zone && !slices.Contains(zones, zone) {
				zones = append(zones, zone)
			}
		}
	}
	return func(yield func(*scheduling.NodeGroup, *scheduling.NodeInfo) bool) {
		for _, native := range []bool{true, false} {
			for _, zone := range zones {
				for _, kind := range d.nodeGroups {
					if kind.HasNodeIn(zone) == native && !yield(kind, d.NextNode(kind, zone)) {
						return
					}
				}
			}
		}
	}
}

func (d *simulation) whyStranded(cycle *scheduling.Cycle) string {
	var spares []*scheduling.NodeInfo
	for _, node := range d.spares(cycle.PodInfo) {
		spares = append(spares, node)
	}
	node, o := scheduling.Closest(spares, cycle.Filter)
	switch {
	case node == nil:
		return "no zone is left for a node"
	case o == scheduling.VolumeNodeConflict:
		return cycle.DescribeVolumes() + ", out of the reach of any node that stays or could be added"
	}
	return fmt.Sprintf("even a new node like %s in %s %s", node.Template, cmp.Or(node.Zone, "the cluster"), cycle.Explain(node))
}

func countNewNodes(hosts []*scheduling.NodeInfo) []NewNodes {
	counts := map[NewNodes]int{}
	for _, node := range hosts {
		if node.Template != "" {
			counts[NewNodes{Zone: node.Zone, Like: node.Template}]++
		}
	}
	nodes := []NewNodes{}
	for n, count := range counts {
		n.Count = count
		nodes = append(nodes, n)
	}
	slices.SortFunc(nodes, func(a, b NewNodes) int { return cmp.Or(cmp.Compare(a.Zone, b.Zone), cmp.Compare(a.Like, b.Like)) })
	return nodes
}
