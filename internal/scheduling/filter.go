package scheduling

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/platter-csi/platter/internal/kube"
)

// Reason is what keeps a pod off a node.
type Reason int

// The filters run in this order, so the node with the highest reason is the one that comes closest to fitting.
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

// constraints are what a pod asks of a node, apart from resources.
type constraints struct {
	nodeAffinity, taints      *NodeFilter
	podAffinity, antiAffinity []*countsByDomain
	// matchesOwnAffinity is set if the pod matches its own pod affinity.
	matchesOwnAffinity bool
	spreads            []spread
	// The candidates are nil until they are needed.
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
		d.podAffinity = append(d.podAffinity, wanted.by(c.topology(term.TopologyKey)))
		d.matchesOwnAffinity = wanted.members.Has(pod)
	}
	for _, p := range pod.antiAffinity {
		d.antiAffinity = append(d.antiAffinity, p.by(c.topology(p.key)))
	}
	d.spreads = c.spreadsOf(pod, d)
	pod.constraints = d
	return d
}

func (c *Cluster) nodeAffinityFilter(pod *corev1.Pod) *NodeFilter {
	var nodeAffinity *corev1.NodeAffinity
	if pod.Spec.Affinity != nil {
		nodeAffinity = pod.Spec.Affinity.NodeAffinity
	}
	return cached(c.filters, fingerprint("selector", pod.Spec.NodeSelector, nodeAffinity), func() *NodeFilter {
		required := nodeaffinity.GetRequiredNodeAffinity(pod)
		return &NodeFilter{find: func(node *NodeInfo) bool {
			matches, _ := required.Match(node.Node) // the scheduler takes a malformed term as no match
			return matches
		}}
	})
}

func (c *Cluster) taintFilter(tolerations []corev1.Toleration) *NodeFilter {
	return cached(c.filters, fingerprint("tolerations", tolerations), func() *NodeFilter {
		return &NodeFilter{find: func(node *NodeInfo) bool {
			_, found := untolerated(node.Node, tolerations)
			return !found
		}}
	})
}

func untolerated(node *corev1.Node, tolerations []corev1.Toleration) (corev1.Taint, bool) {
	taints := node.Spec.Taints
	if node.Spec.Unschedulable {
		cordon := corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
		taints = append(slices.Clip(taints), cordon)
	}
	forbids := func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }
	return schedulinghelper.FindMatchingUntoleratedTaint(klog.Background(), taints, tolerations, forbids, true)
}

// Cycle is one scheduling cycle of a pod. It is stale once any pod is bound or evicted.
type Cycle struct {
	*PodInfo
	// moving lets movable volumes follow the pod.
	moving bool
	// first is set if the pod matches its own affinity and no other pod does yet, so that it may go anywhere.
	first    bool
	ceilings []ceiling
}

// NewCycle begins a scheduling cycle. Each of the pod's PVCs must have a PV or a StorageClass.
func (c *Cluster) NewCycle(pod *PodInfo) *Cycle {
	d := c.constraintsOf(pod)
	cycle := &Cycle{PodInfo: pod}
	anyMatches := func(counts *countsByDomain) bool { return counts.total > 0 }
	cycle.first = d.matchesOwnAffinity && !slices.ContainsFunc(d.podAffinity, anyMatches)
	for _, s := range d.spreads {
		cycle.ceilings = append(cycle.ceilings, c.ceilingOf(s))
	}
	return cycle
}

// Filter returns the first reason why the node cannot take the pod, or Feasible.
func (cycle *Cycle) Filter(node *NodeInfo) Reason {
	if reason, _ := cycle.FilterVolumes(node); reason != Feasible {
		return reason
	}
	return cycle.FilterIgnoringVolumes(node)
}

// FilterVolumes returns the first reason that lies in a volume, and that volume.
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
	if reason := cycle.filterByNode(node); reason != Feasible {
		return reason
	}
	return cycle.FilterByPods(node)
}

// filterByNode runs the filters that depend only on the node.
func (cycle *Cycle) filterByNode(node *NodeInfo) Reason {
	switch {
	case !cycle.constraints.nodeAffinity.Of(node):
		return NodeAffinityMismatch
	case !cycle.constraints.taints.Of(node):
		return UntoleratedTaint
	}
	return Feasible
}

// FilterByPods runs the filters that depend on where other pods are.
func (cycle *Cycle) FilterByPods(node *NodeInfo) Reason {
	switch {
	case cycle.missesAffinity(node):
		return PodAffinityMismatch
	case cycle.hitsAntiAffinity(node):
		return AntiAffinityConflict
	case cycle.exceedsSkew(node):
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

func (cycle *Cycle) missesAffinity(node *NodeInfo) bool {
	return slices.ContainsFunc(cycle.constraints.podAffinity, func(counts *countsByDomain) bool {
		matching, inDomain := counts.at(node)
		return !inDomain || (matching == 0 && !cycle.first)
	})
}

func (cycle *Cycle) hitsAntiAffinity(node *NodeInfo) bool {
	return slices.ContainsFunc(cycle.constraints.antiAffinity, func(counts *countsByDomain) bool {
		matching, _ := counts.at(node)
		return matching > 0
	})
}

func (cycle *Cycle) exceedsSkew(node *NodeInfo) bool {
	return slices.ContainsFunc(cycle.ceilings, func(c ceiling) bool {
		matching, inDomain := c.at(node)
		return !inDomain || matching > c.most
	})
}

func (node *NodeInfo) lacks(r request) bool { return node.free.at(r.resource) < r.amount }

func (node *NodeInfo) portTaken(port corev1.ContainerPort) bool {
	everyAddress := func(p corev1.ContainerPort) bool { return p.HostIP == "" || p.HostIP == "0.0.0.0" }
	return slices.ContainsFunc(node.ports, func(used corev1.ContainerPort) bool {
		return used.HostPort == port.HostPort && used.Protocol == port.Protocol &&
			(used.HostIP == port.HostIP || everyAddress(used) || everyAddress(port))
	})
}

func (node *NodeInfo) overLimit(driver int, volumes []*VolumeInfo) bool {
	limit := node.attachLimit.at(driver)
	free := limit - node.attachCount.at(driver)
	if limit == 0 || int64(len(volumes)) <= free {
		return false
	}
	var added int64
	for _, v := range volumes {
		if v.driver == driver && node.attached[v.attachment] == 0 {
			added++
		}
	}
	return added > max(free, 0)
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
