package scheduling

import (
	"fmt"
	"slices"
)

// Candidates sorts the nodes by what does not change as pods come and go: volumes,
// selectors and taints. Pods that ask the same share one, and look at no other nodes.
type Candidates struct {
	// Nodes nodes take the pod if their other pods allow it. inZone has the same nodes.
	Nodes  []*NodeInfo
	InZone map[string][]*NodeInfo
	// cannotAttach look open to the scheduler, but cannot attach one of the disks.
	cannotAttach []*NodeInfo
	// nearest is the first of the nodes that come closest to being open.
	nearest *NodeInfo
	reason  Reason
	// seen counts the model's hosts that are sorted. Hosts are only ever added.
	seen int
}

// Candidates must not be called before the pod's volumes have their final place.
func (c *Cluster) Candidates(cycle *Cycle) *Candidates {
	own := &cycle.constraints.candidates
	if cycle.moving {
		own = &cycle.constraints.candidatesIfMoved
	}
	if *own == nil {
		*own = cached(c.candidates, cycle.candidatesKey(), func() *Candidates { return &Candidates{InZone: map[string][]*NodeInfo{}} })
	}
	l := *own
	for ; l.seen < len(c.NodeInfos); l.seen++ {
		l.add(cycle, c.NodeInfos[l.seen])
	}
	return l
}

// candidatesKey has all that volumeObstacle and fixedObstacle read of the pod. Equal rules are one object.
func (cycle *Cycle) candidatesKey() string {
	key := fmt.Appendf(nil, "%t %p %p", cycle.moving, cycle.constraints.nodeAffinity, cycle.constraints.taints)
	for _, v := range cycle.Volumes {
		key = fmt.Appendf(key, " %p %p %t %q %q", v.Allowed, v.allowedIfMoved, v.IsDisk, v.Zones, v.Kind)
	}
	return string(key)
}

func (l *Candidates) add(cycle *Cycle, node *NodeInfo) {
	o, _ := cycle.FilterVolumes(node)
	if o == Feasible {
		o = cycle.filterByNode(node)
	} else if !slices.ContainsFunc(cycle.Volumes, func(v *VolumeInfo) bool { return !v.Allowed.Of(node) }) {
		l.cannotAttach = append(l.cannotAttach, node)
	}
	if o == Feasible {
		l.Nodes, l.InZone[node.Zone] = append(l.Nodes, node), append(l.InZone[node.Zone], node)
	} else if l.nearest == nil || o > l.reason {
		l.nearest, l.reason = node, o
	}
}

// ClosestFit returns the node that comes nearest to taking the pod, and what is in the way there. It is nil without nodes.
func (c *Cluster) ClosestFit(cycle *Cycle) (*NodeInfo, Reason) {
	l := c.Candidates(cycle)
	if len(l.Nodes) == 0 {
		return l.nearest, l.reason
	}
	return Closest(l.Nodes, cycle.FilterByPods)
}
