package scheduling

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/slice"
)

// Reason is what keeps a pod off a node. They are tried in this order, so
// the highest over all nodes is the one that is left when the rest is right.
type Reason int

const (
	VolumeNodeConflict Reason = iota
	DiskTypeUnsupported
	NodeAffinityMismatch
	UntoleratedTaint
	PodAffinityMismatch
	AntiAffinityConflict
	SpreadViolated
	PortConflict
	VolumeLimitReached
	InsufficientResources
	Feasible
)

// constraints are what a pod asks of a node, beside room.
type constraints struct {
	nodeAffinity, taints      *nodeFilter
	podAffinity, antiAffinity []*countsByDomain
	// matchesOwnAffinity is set if the pod is one of those whose company it needs.
	matchesOwnAffinity bool
	spreads            []spread
	// The shortlists are nil until they are needed.
	candidates, candidatesIfMoved *Candidates
}

func (c *Cluster) constraintsOf(pod *PodInfo) *constraints {
	if pod.constraints != nil {
		return pod.constraints
	}
	for _, v := range pod.Volumes {
		c.Locate(v)
	}
	d := &constraints{nodeAffinity: c.nodeAffinityFilter(pod.Pod), taints: c.taintFilter(pod.Spec.Tolerations)}
	for _, term := range kube.RequiredAffinity(pod.Pod) {
		wanted := c.podsMatching(pod.Namespace, kube.RequiredAffinity(pod.Pod)...)
		d.podAffinity, d.matchesOwnAffinity = append(d.podAffinity, wanted.by(c.topology(term.TopologyKey))), wanted.members.Has(pod)
	}
	for _, p := range pod.antiAffinity {
		d.antiAffinity = append(d.antiAffinity, p.by(c.topology(p.key)))
	}
	d.spreads = c.spreadsOf(pod, d)
	pod.constraints = d
	return d
}

func (c *Cluster) nodeAffinityFilter(pod *corev1.Pod) *nodeFilter {
	var nodeAffinity *corev1.NodeAffinity
	if pod.Spec.Affinity != nil {
		nodeAffinity = pod.Spec.Affinity.NodeAffinity
	}
	return cached(c.filters, fingerprint("selector", pod.Spec.NodeSelector, nodeAffinity), func() *nodeFilter {
		required := nodeaffinity.GetRequiredNodeAffinity(pod)
		return &nodeFilter{find: func(node *NodeInfo) bool {
			matches, _ := required.Match(node.Node) // the scheduler takes a malformed term as no match
			return matches
		}}
	})
}

func (c *Cluster) taintFilter(tolerations []corev1.Toleration) *nodeFilter {
	return cached(c.filters, fingerprint("tolerations", tolerations), func() *nodeFilter {
		return &nodeFilter{find: func(node *NodeInfo) bool {
			_, found := untolerated(node.Node, tolerations)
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

// Cycle is one try at placing a pod. It is stale once any pod is placed or evicted.
type Cycle struct {
	*PodInfo
	// moving lets movable volumes follow the pod.
	moving bool
	// first is set for the first of the pods that only want each other's company.
	first    bool
	ceilings []ceiling
}

func (cluster *Cluster) NewCycle(pod *PodInfo) *Cycle {
	d := cluster.constraintsOf(pod)
	cycle := &Cycle{PodInfo: pod}
	cycle.first = d.matchesOwnAffinity && !slices.ContainsFunc(d.podAffinity, func(c *countsByDomain) bool { return c.total > 0 })
	for _, s := range d.spreads {
		cycle.ceilings = append(cycle.ceilings, cluster.ceilingOf(s))
	}
	return cycle
}

func (cycle *Cycle) Filter(node *NodeInfo) Reason {
	if o, _ := cycle.FilterVolumes(node); o != Feasible {
		return o
	}
	return cycle.FilterIgnoringVolumes(node)
}

// FilterVolumes returns the first obstacle that a volume raises, and that volume.
func (cycle *Cycle) FilterVolumes(node *NodeInfo) (Reason, *VolumeInfo) {
	for _, v := range cycle.Volumes {
		if !v.UsableFrom(node) && (!cycle.moving || v.allowedIfMoved == nil || !v.allowedIfMoved.Of(node)) {
			return VolumeNodeConflict, v
		}
	}
	for _, v := range cycle.Volumes {
		if node.Machine.Refuses(v.Kind) {
			return DiskTypeUnsupported, v
		}
	}
	return Feasible, nil
}

// FilterIgnoringVolumes is as if the pod's volumes could be used anywhere.
func (cycle *Cycle) FilterIgnoringVolumes(node *NodeInfo) Reason {
	if o := cycle.filterByNode(node); o != Feasible {
		return o
	}
	return cycle.FilterByPods(node)
}

// filterByNode lies in the node itself.
func (cycle *Cycle) filterByNode(node *NodeInfo) Reason {
	switch {
	case !cycle.constraints.nodeAffinity.Of(node):
		return NodeAffinityMismatch
	case !cycle.constraints.taints.Of(node):
		return UntoleratedTaint
	}
	return Feasible
}

// FilterByPods depends on where other pods are.
func (cycle *Cycle) FilterByPods(node *NodeInfo) Reason {
	switch {
	case slices.ContainsFunc(cycle.constraints.podAffinity, func(c *countsByDomain) bool { n, ok := c.at(node); return !ok || (n == 0 && !cycle.first) }):
		return PodAffinityMismatch
	case slices.ContainsFunc(cycle.constraints.antiAffinity, func(c *countsByDomain) bool { n, _ := c.at(node); return n > 0 }):
		return AntiAffinityConflict
	case slices.ContainsFunc(cycle.ceilings, func(c ceiling) bool { n, ok := c.at(node); return !ok || n > c.most }):
		return SpreadViolated
	case slices.ContainsFunc(cycle.ports, node.portTaken):
		return PortConflict
	case slices.ContainsFunc(cycle.Volumes, func(v *VolumeInfo) bool { return node.overLimit(v.driver, cycle.Volumes) }):
		return VolumeLimitReached
	case slices.ContainsFunc(cycle.requests, node.lacks):
		return InsufficientResources
	}
	return Feasible
}

func (node *NodeInfo) lacks(r request) bool { return node.free.at(r.resource) < r.amount }

func (node *NodeInfo) portTaken(port corev1.ContainerPort) bool {
	everyAddress := func(p corev1.ContainerPort) bool { return p.HostIP == "" || p.HostIP == "0.0.0.0" }
	return slices.ContainsFunc(node.ports, func(used corev1.ContainerPort) bool {
		return used.HostPort == port.HostPort && used.Protocol == port.Protocol &&
			(used.HostIP == port.HostIP || everyAddress(used) || everyAddress(port))
	})
}

func (node *NodeInfo) overLimit(driver int, mounts []*VolumeInfo) bool {
	limit := node.attachLimit.at(driver)
	free := limit - node.attachCount.at(driver)
	if limit == 0 || int64(len(mounts)) <= free {
		return false
	}
	var added int64
	for _, v := range mounts {
		if v.driver == driver && node.attached[v.attachment] == 0 {
			added++
		}
	}
	return added > max(free, 0)
}

// Closest returns the node that comes nearest to taking the pod, and what is in the way there. It is nil without nodes.
func Closest(hosts []*NodeInfo, obstacleAt func(*NodeInfo) Reason) (*NodeInfo, Reason) {
	var best *NodeInfo
	highest := VolumeNodeConflict
	for _, node := range hosts {
		if o := obstacleAt(node); best == nil || o > highest {
			best, highest = node, o
		}
	}
	return best, highest
}

// Explain words what keeps the pod off h, as the end of a sentence about the node.
func (cycle *Cycle) Explain(node *NodeInfo) string {
	switch o := cycle.Filter(node); o {
	case VolumeNodeConflict:
		return "is out of the reach of its volumes"
	case DiskTypeUnsupported:
		_, v := cycle.FilterVolumes(node)
		return fmt.Sprintf("is a %s, which cannot attach %s disks", kube.MachineType(node.Node), v.Kind)
	case UntoleratedTaint:
		taint, _ := untolerated(node.Node, cycle.Spec.Tolerations)
		if taint.Key == corev1.TaintNodeUnschedulable {
			return "is cordoned"
		}
		return "has the taint " + taint.ToString()
	case InsufficientResources:
		var short []string
		for _, r := range cycle.requests {
			if node.lacks(r) {
				short = append(short, string(r.name))
			}
		}
		return "has no room for its " + slice.And(slice.SortedSet(short))
	default:
		return map[Reason]string{
			NodeAffinityMismatch: "does not match its node selector or affinity",
			PodAffinityMismatch:  "does not meet its pod affinity",
			AntiAffinityConflict: "is ruled out by pod anti-affinity",
			SpreadViolated:       "would break its topology spread",
			PortConflict:         "has its host port in use",
			VolumeLimitReached:   "is at its limit of attached disks",
		}[o]
	}
}

// DescribeVolumes words where those of the pod's volumes are that cannot be used everywhere.
func (pod *PodInfo) DescribeVolumes() string {
	var parts []string
	for _, v := range pod.Volumes {
		if v.pinned {
			parts = append(parts, v.Describe())
		}
	}
	return strings.Join(parts, ", ")
}

// WhyNot words why none of the model's nodes takes the pod.
func (c *Cluster) WhyNot(cycle *Cycle) string {
	node, o := c.ClosestFit(cycle)
	switch {
	case node == nil:
		return "there is no node"
	case o == VolumeNodeConflict:
		return cycle.DescribeVolumes() + ", out of every node's reach"
	}
	return "the closest fit, " + node.Name + ", " + cycle.Explain(node)
}

// Prepare locates the pod's volumes. It must come before any of them is moved.
func (c *Cluster) Prepare(pod *PodInfo) { c.constraintsOf(pod) }

// DependsOnPeers reports whether the arrival of another pod can make a node feasible for this one.
func (c *Cluster) DependsOnPeers(pod *PodInfo) bool {
	d := c.constraintsOf(pod)
	return len(d.podAffinity)+len(d.spreads) > 0
}

// NewCycleWithMoves lets movable volumes follow the pod.
func (c *Cluster) NewCycleWithMoves(pod *PodInfo) *Cycle {
	cycle := c.NewCycle(pod)
	cycle.moving = true
	return cycle
}
