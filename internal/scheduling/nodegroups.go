package scheduling

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/internal/kube"
)

// NodeGroup stands for the nodes that differ only in name, zone and condition: a node pool, in effect.
type NodeGroup struct {
	// templates has a node for each zone that has one; first is the template for other zones.
	templates map[string]*NodeInfo
	first     *NodeInfo
	// daemons come with each new node.
	daemons []*PodInfo
	// next has the next new node for each zone, once it has been considered.
	next map[string]*NodeInfo
}

// NodeGroups lists the cluster's node groups, those that stay first.
func (c *Cluster) NodeGroups() []*NodeGroup {
	var groups []*NodeGroup
	byKey := map[string]*NodeGroup{}
	for _, node := range slices.Concat(c.NodeInfos, c.RemovedNodes) {
		blank := newNodeLike(node.Node, "", "")
		key := fingerprint(blank.Labels, blank.Spec.Taints, blank.Status.Allocatable, node.attachLimit)
		group := cached(byKey, key, func() *NodeGroup {
			daemons := slices.DeleteFunc(slices.Clone(node.Pods), func(pod *PodInfo) bool { return !kube.PartOfNode(pod.Pod) })
			groups = append(groups, &NodeGroup{
				templates: map[string]*NodeInfo{}, first: node, daemons: daemons, next: map[string]*NodeInfo{},
			})
			return groups[len(groups)-1]
		})
		cached(group.templates, node.Zone, func() *NodeInfo { return node })
	}
	return groups
}

// newNodeLike returns what a healthy new node of the same kind would look like.
func newNodeLike(node *corev1.Node, name, zone string) *corev1.Node {
	fresh := &corev1.Node{}
	fresh.Name, fresh.Labels = name, maps.Clone(node.Labels)
	for key, value := range node.Labels {
		switch {
		case slices.Contains(kube.ZoneKeys, key):
			fresh.Labels[key] = zone
		case key == corev1.LabelHostname || value == node.Name: // local volume drivers have keys of their own
			fresh.Labels[key] = name
		}
	}
	fresh.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), temporaryTaint)
	fresh.Status.Allocatable = node.Status.Allocatable
	return fresh
}

// temporaryTaint tells a node's condition from its configuration.
func temporaryTaint(taint corev1.Taint) bool {
	return strings.HasPrefix(taint.Key, "node.kubernetes.io/") ||
		strings.HasPrefix(taint.Key, "node.cloudprovider.kubernetes.io/") ||
		strings.HasSuffix(taint.Key, "/not-ready") || strings.HasSuffix(taint.Key, "ClusterAutoscaler") ||
		taint.Key == "karpenter.sh/disrupted"
}

// HasNodeIn reports whether the group has or had a node in the zone.
func (g *NodeGroup) HasNodeIn(zone string) bool { return g.templates[zone] != nil }

// AddNode adds a node that NextNode returned.
func (c *Cluster) AddNode(group *NodeGroup, node *NodeInfo) {
	delete(group.next, node.Zone)
	c.NodeInfos = append(c.NodeInfos, node)
}

// NextNode returns the node that the group would get next in the zone, with its DaemonSets' pods.
func (c *Cluster) NextNode(group *NodeGroup, zone string) *NodeInfo {
	return cached(group.next, zone, func() *NodeInfo {
		template := cmp.Or(group.templates[zone], group.first)
		node := c.newNodeInfo(newNodeLike(template.Node, fmt.Sprintf("new node %d", c.nodeCount), zone), template.attachLimit)
		node.Template = template.Name
		for _, daemon := range group.daemons {
			node.reserve(daemon)
		}
		return node
	})
}
