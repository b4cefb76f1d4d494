package claims

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

// obstacle is what keeps a pod off a node. They are tried in this order, so
// the highest over all nodes is the one that is left when the rest is right.
type obstacle int

const (
	outOfReach obstacle = iota
	wrongDiskType
	notSelected
	tainted
	lacksCompany
	repelled
	skewed
	portTaken
	attachLimit
	lacksResources
	noObstacle
)

// demands are what a pod asks of a node, beside room.
type demands struct {
	selected, tolerated *rule
	company, repellers  []*census
	// ownCompany is set if the pod is one of those whose company it needs.
	ownCompany bool
	spreads    []spread
	// The shortlists are nil until they are needed.
	shortlist, shortlistIfMoved *shortlist
}

func (m *model) demandsOf(t *tenant) *demands {
	if t.demands != nil {
		return t.demands
	}
	for _, v := range t.mounts {
		m.locate(v)
	}
	d := &demands{selected: m.selectorRule(t.Pod), tolerated: m.tolerationRule(t.Spec.Tolerations)}
	for _, term := range affinity(t.Pod) {
		wanted := m.matching(t.Namespace, affinity(t.Pod)...)
		d.company, d.ownCompany = append(d.company, wanted.by(m.topology(term.TopologyKey))), wanted.members.Has(t)
	}
	for _, p := range t.repellers {
		d.repellers = append(d.repellers, p.by(m.topology(p.key)))
	}
	d.spreads = m.spreadsOf(t, d)
	t.demands = d
	return d
}

func (m *model) selectorRule(pod *corev1.Pod) *rule {
	var nodeAffinity *corev1.NodeAffinity
	if pod.Spec.Affinity != nil {
		nodeAffinity = pod.Spec.Affinity.NodeAffinity
	}
	return cached(m.rules, fingerprint("selector", pod.Spec.NodeSelector, nodeAffinity), func() *rule {
		required := nodeaffinity.GetRequiredNodeAffinity(pod)
		return &rule{find: func(h *host) bool {
			matches, _ := required.Match(h.Node) // the scheduler takes a malformed term as no match
			return matches
		}}
	})
}

func (m *model) tolerationRule(tolerations []corev1.Toleration) *rule {
	return cached(m.rules, fingerprint("tolerations", tolerations), func() *rule {
		return &rule{find: func(h *host) bool {
			_, found := untolerated(h.Node, tolerations)
			return !found
		}}
	})
}

func untolerated(node *corev1.Node, tolerations []corev1.Toleration) (corev1.Taint, bool) {
	taints := node.Spec.Taints
	if node.Spec.Unschedulable {
		taints = append(slices.Clip(taints), corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	}
	forbids := func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }
	return schedulinghelper.FindMatchingUntoleratedTaint(klog.Background(), taints, tolerations, forbids, true)
}

// attempt is one try at placing a pod. It is stale once any pod is placed or evicted.
type attempt struct {
	*tenant
	// moving lets movable volumes follow the pod.
	moving bool
	// first is set for the first of the pods that only want each other's company.
	first    bool
	ceilings []ceiling
}

func (m *model) attempt(t *tenant) *attempt {
	d := m.demandsOf(t)
	a := &attempt{tenant: t}
	a.first = d.ownCompany && !slices.ContainsFunc(d.company, func(c *census) bool { return c.total > 0 })
	for _, s := range d.spreads {
		a.ceilings = append(a.ceilings, m.ceilingOf(s))
	}
	return a
}

func (a *attempt) obstacle(h *host) obstacle {
	if o, _ := a.volumeObstacle(h); o != noObstacle {
		return o
	}
	return a.podObstacle(h)
}

// volumeObstacle returns the first obstacle that a volume raises, and that volume.
func (a *attempt) volumeObstacle(h *host) (obstacle, *mount) {
	for _, v := range a.mounts {
		if !v.near(h) && (!a.moving || v.reachIfMoved == nil || !v.reachIfMoved.of(h)) {
			return outOfReach, v
		}
	}
	for _, v := range a.mounts {
		if h.machine.Refuses(v.kind) {
			return wrongDiskType, v
		}
	}
	return noObstacle, nil
}

// podObstacle is as if the pod's volumes could be used anywhere.
func (a *attempt) podObstacle(h *host) obstacle {
	if o := a.fixedObstacle(h); o != noObstacle {
		return o
	}
	return a.passingObstacle(h)
}

// fixedObstacle lies in the node itself.
func (a *attempt) fixedObstacle(h *host) obstacle {
	switch {
	case !a.demands.selected.of(h):
		return notSelected
	case !a.demands.tolerated.of(h):
		return tainted
	}
	return noObstacle
}

// passingObstacle depends on where other pods are.
func (a *attempt) passingObstacle(h *host) obstacle {
	switch {
	case slices.ContainsFunc(a.demands.company, func(c *census) bool { n, ok := c.at(h); return !ok || (n == 0 && !a.first) }):
		return lacksCompany
	case slices.ContainsFunc(a.demands.repellers, func(c *census) bool { n, _ := c.at(h); return n > 0 }):
		return repelled
	case slices.ContainsFunc(a.ceilings, func(c ceiling) bool { n, ok := c.at(h); return !ok || n > c.most }):
		return skewed
	case slices.ContainsFunc(a.ports, h.portTaken):
		return portTaken
	case slices.ContainsFunc(a.mounts, func(v *mount) bool { return h.overLimit(v.driver, a.mounts) }):
		return attachLimit
	case slices.ContainsFunc(a.requests, h.lacks):
		return lacksResources
	}
	return noObstacle
}

func (h *host) lacks(r request) bool { return h.free.at(r.resource) < r.amount }

func (h *host) portTaken(port corev1.ContainerPort) bool {
	everyAddress := func(p corev1.ContainerPort) bool { return p.HostIP == "" || p.HostIP == "0.0.0.0" }
	return slices.ContainsFunc(h.ports, func(used corev1.ContainerPort) bool {
		return used.HostPort == port.HostPort && used.Protocol == port.Protocol &&
			(used.HostIP == port.HostIP || everyAddress(used) || everyAddress(port))
	})
}

func (h *host) overLimit(driver int, mounts []*mount) bool {
	limit := h.attachLimit.at(driver)
	free := limit - h.attachCount.at(driver)
	if limit == 0 || int64(len(mounts)) <= free {
		return false
	}
	var added int64
	for _, v := range mounts {
		if v.driver == driver && h.attached[v.attachment] == 0 {
			added++
		}
	}
	return added > max(free, 0)
}

// closest returns the node that comes nearest to taking the pod, and what is in the way there. It is nil without nodes.
func closest(hosts []*host, obstacleAt func(*host) obstacle) (*host, obstacle) {
	var best *host
	highest := outOfReach
	for _, h := range hosts {
		if o := obstacleAt(h); best == nil || o > highest {
			best, highest = h, o
		}
	}
	return best, highest
}

// explain words what keeps the pod off h, as the end of a sentence about the node.
func (a *attempt) explain(h *host) string {
	switch o := a.obstacle(h); o {
	case outOfReach:
		return "is out of the reach of its volumes"
	case wrongDiskType:
		_, v := a.volumeObstacle(h)
		return fmt.Sprintf("is a %s, which cannot attach %s disks", MachineType(h.Node), v.kind)
	case tainted:
		taint, _ := untolerated(h.Node, a.Spec.Tolerations)
		if taint.Key == corev1.TaintNodeUnschedulable {
			return "is cordoned"
		}
		return "has the taint " + taint.ToString()
	case lacksResources:
		var short []string
		for _, r := range a.requests {
			if h.lacks(r) {
				short = append(short, string(r.name))
			}
		}
		return "has no room for its " + and(sortedSet(short))
	default:
		return map[obstacle]string{
			notSelected:  "does not match its node selector or affinity",
			lacksCompany: "does not meet its pod affinity",
			repelled:     "is ruled out by pod anti-affinity",
			skewed:       "would break its topology spread",
			portTaken:    "has its host port in use",
			attachLimit:  "is at its limit of attached disks",
		}[o]
	}
}

// whereabouts words where those of the pod's volumes are that cannot be used everywhere.
func (t *tenant) whereabouts() string {
	var parts []string
	for _, v := range t.mounts {
		if v.bounded {
			parts = append(parts, v.whereabouts())
		}
	}
	return strings.Join(parts, ", ")
}

// whyNot words why none of the model's nodes takes the pod.
func (m *model) whyNot(a *attempt) string {
	h, o := m.closestFit(a)
	switch {
	case h == nil:
		return "there is no node"
	case o == outOfReach:
		return a.whereabouts() + ", out of every node's reach"
	}
	return "the closest fit, " + h.Name + ", " + a.explain(h)
}
