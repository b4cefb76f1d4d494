package scheduling

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/slice"
)

// Closest returns the node that comes nearest to taking the pod, and what is in the way there. It is nil without nodes.
func Closest(nodes []*NodeInfo, filter func(*NodeInfo) Reason) (*NodeInfo, Reason) {
	var best *NodeInfo
	highest := VolumeNodeConflict
	for _, node := range nodes {
		if reason := filter(node); best == nil || reason > highest {
			best, highest = node, reason
		}
	}
	return best, highest
}

// Explain words what keeps the pod off the node, as the end of a sentence about the node.
func (cycle *Cycle) Explain(node *NodeInfo) string {
	switch reason := cycle.Filter(node); reason {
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
		}[reason]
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
	node, reason := c.ClosestFit(cycle)
	switch {
	case node == nil:
		return "there is no node"
	case reason == VolumeNodeConflict:
		return cycle.DescribeVolumes() + ", out of every node's reach"
	}
	return "the closest fit, " + node.Name + ", " + cycle.Explain(node)
}
