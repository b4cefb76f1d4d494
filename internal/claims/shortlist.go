package claims

import (
	"fmt"
	"slices"
)

// shortlist sorts the nodes by what does not change as pods come and go: volumes,
// selectors and taints. Pods that ask the same share one, and look at no other nodes.
type shortlist struct {
	// open nodes take the pod if their other pods allow it. inZone has the same nodes.
	open   []*host
	inZone map[string][]*host
	// traps look open to the scheduler, but cannot attach one of the disks.
	traps []*host
	// nearest is the first of the nodes that come closest to being open.
	nearest  *host
	obstacle obstacle
	// seen counts the model's hosts that are sorted. Hosts are only ever added.
	seen int
}

// shortlist must not be called before the pod's volumes have their final place.
func (m *model) shortlist(a *attempt) *shortlist {
	own := &a.demands.shortlist
	if a.moving {
		own = &a.demands.shortlistIfMoved
	}
	if *own == nil {
		*own = cached(m.shortlists, a.shortlistKey(), func() *shortlist { return &shortlist{inZone: map[string][]*host{}} })
	}
	l := *own
	for ; l.seen < len(m.hosts); l.seen++ {
		l.add(a, m.hosts[l.seen])
	}
	return l
}

// shortlistKey has all that volumeObstacle and fixedObstacle read of the pod. Equal rules are one object.
func (a *attempt) shortlistKey() string {
	key := fmt.Appendf(nil, "%t %p %p", a.moving, a.demands.selected, a.demands.tolerated)
	for _, v := range a.mounts {
		key = fmt.Appendf(key, " %p %p %t %q %q", v.reach, v.reachIfMoved, v.isDisk, v.zones, v.kind)
	}
	return string(key)
}

func (l *shortlist) add(a *attempt, h *host) {
	o, _ := a.volumeObstacle(h)
	if o == noObstacle {
		o = a.fixedObstacle(h)
	} else if !slices.ContainsFunc(a.mounts, func(v *mount) bool { return !v.reach.of(h) }) {
		l.traps = append(l.traps, h)
	}
	if o == noObstacle {
		l.open, l.inZone[h.zone] = append(l.open, h), append(l.inZone[h.zone], h)
	} else if l.nearest == nil || o > l.obstacle {
		l.nearest, l.obstacle = h, o
	}
}

// closestFit returns the node that comes nearest to taking the pod, and what is in the way there. It is nil without nodes.
func (m *model) closestFit(a *attempt) (*host, obstacle) {
	l := m.shortlist(a)
	if len(l.open) == 0 {
		return l.nearest, l.obstacle
	}
	return closest(l.open, a.passingObstacle)
}
