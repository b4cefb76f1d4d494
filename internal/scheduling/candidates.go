package scheduling

import (
	"fmt"
	"slices"
)

// Candidates sorts the nodes by what does not change as pods come and go: volumes,
// selectors and taints. Pods that ask the same share one, and look at no other nodes.
type Candidates struct {
	// Nodes take the pod if their other pods allow it. InZone has the same nodes.
	Nodes  []*NodeInfo
	InZone map[string][]*NodeInfo
	// cannotAttach look feasible to the scheduler, but cannot attach one of the disks.
	cannotAttach []*NodeInfo
	// nearest is the first of the nodes that come closest to being in Nodes.
	nearest *NodeInfo
	reason  Reason
	// seen counts the cluster's nodes that have been sorted. Nodes are only ever added.
	seen int
}

// Candidates must not be called before the pod's volumes have their final place.
func (c *Cluster) Candidates(cycle *Cycle) *Candidates {
	own := &cycle.constraints.candidates
	if cycle.moving {
		own = &cycle.constraints.candidatesIfMoved
	}
	if *own == nil {
		*own = cached(c.candidates, cycle.candidatesKey(), func() *Candidates {
			return &Candidates{InZone: map[string][]*NodeInfo{}}
		})
	}
	l := *own
	for ; l.seen < len(c.NodeInfos); l.seen++ {
		l.add(cycle, c.NodeInfos[l.seen])
	}
	return l
}

// candidatesKey has all that FilterVolumes and filterByNode read of the pod. Equal filters are one object.
func (cycle *Cycle) candidatesKey() string {
	key := fmt.Appendf(nil, "%t %p %p", cycle.moving, cycle.constraints.nodeAffinity, cycle.constraints.taints)
	for _, v := range cycle.Volumes {
		key = fmt.Appendf(key, " %p %p %t %q %q", v.Allowed, v.allowedIfMoved, v.IsDisk, v.Zones, v.Kind)
	}
	return string(key)
}

func (l *Candidates) add(cycle *Cycle, node *NodeInfo) {
	reason, _ := cycle.FilterVolumes(node)
	if reason == Feasible {
		reason = cycle.filterByNode(node)
	} else if !slices.ContainsFunc(cycle.Volumes, func(v *VolumeInfo) bool { return !v.Allowed.Of(node) }) {
		l.cannotAttach = append(l.cannotAttach, node)
	}
	if reason == Feasible {
		l.Nodes = append(l.Nodes, node)
		l.InZone[node.Zone] = append(l.InZone[node.Zone], node)
	} else if l.nearest == nil || reason > l.reason {
		l.nearest, l.reason = node, reason
	}
}

// ClosestFit returns the node that comes nearest to taking the pod, and what is in the way there.
// It is nil without nodes.
func (c *Cluster) ClosestFit(cycle *Cycle) (*NodeInfo, Reason) {
	l := c.Candidates(cycle)
	if len(l.Nodes) == 0 {
		return l.nearest, l.reason
	}
	return Closest(l.Nodes, cycle.FilterByPods)
}
