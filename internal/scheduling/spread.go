package scheduling

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// spread is a topology spread constraint that forbids scheduling.
type spread struct {
	*countsByDomain
	domains    *domains
	minDomains int
	// room is how many more peers than the emptiest domain one may have, and still take the pod.
	room, maxSkew int64
}

// domains is a topology of just the nodes that a constraint counts.
type domains struct {
	topology
	// existing are the domains of the first nodes, up to the number seen. Nodes are only ever added.
	existing []int
	seen     int
	// lingering is set if a removed node, while it is only cordoned, would keep an empty domain in the count.
	lingering bool
}

func (c *Cluster) spreadsOf(pod *PodInfo, d *constraints) []spread {
	var keys []string
	soft := func(spread corev1.TopologySpreadConstraint) bool {
		return spread.WhenUnsatisfiable != corev1.DoNotSchedule
	}
	constraints := slices.DeleteFunc(slices.Clone(pod.Spec.TopologySpreadConstraints), soft)
	for _, constraint := range constraints {
		keys = append(keys, constraint.TopologyKey)
	}
	spreads := make([]spread, len(constraints))
	for i, constraint := range constraints {
		peers := c.podsMatching(pod.Namespace, corev1.PodAffinityTerm{LabelSelector: spreadSelector(pod.Pod, constraint)})
		counted := c.domainsOf(constraint, keys, d)
		spreads[i] = spread{
			countsByDomain: peers.by(&counted.topology), domains: counted, minDomains: int(ptr.Deref(constraint.MinDomains, 1)),
			room: int64(constraint.MaxSkew), maxSkew: int64(constraint.MaxSkew),
		}
		if peers.members.Has(pod) {
			spreads[i].room--
		}
	}
	return spreads
}

// spreadSelector returns what the constraint counts. The scheduler counts nothing for an empty selector.
func spreadSelector(pod *corev1.Pod, c corev1.TopologySpreadConstraint) *metav1.LabelSelector {
	selector := c.LabelSelector.DeepCopy()
	if selector == nil {
		return nil
	}
	for _, key := range c.MatchLabelKeys {
		if value, ok := pod.Labels[key]; ok {
			metav1.AddLabelToSelector(selector, key, value)
		}
	}
	if len(selector.MatchLabels)+len(selector.MatchExpressions) == 0 {
		return nil
	}
	return selector
}

type domainsKey struct {
	key, allKeys        string
	selected, tolerated *NodeFilter
}

func (c *Cluster) domainsOf(constraint corev1.TopologySpreadConstraint, keys []string, d *constraints) *domains {
	k := domainsKey{key: constraint.TopologyKey, allKeys: strings.Join(keys, " ")}
	if ptr.Deref(constraint.NodeAffinityPolicy, corev1.NodeInclusionPolicyHonor) == corev1.NodeInclusionPolicyHonor {
		k.selected = d.nodeAffinity
	}
	if ptr.Deref(constraint.NodeTaintsPolicy, corev1.NodeInclusionPolicyIgnore) == corev1.NodeInclusionPolicyHonor {
		k.tolerated = d.taints
	}
	return cached(c.domains, k, func() *domains {
		counted := &domains{topology: topology{find: func(node *NodeInfo) int {
			if (k.selected != nil && !k.selected.Of(node)) || (k.tolerated != nil && !k.tolerated.Of(node)) ||
				slices.ContainsFunc(keys, func(key string) bool { return !labels.Set(node.Labels).Has(key) }) {
				return noDomain
			}
			return c.topology(k.key).Of(node)
		}}}
		counted.extend(c.NodeInfos)
		counted.lingering = k.tolerated == nil && slices.ContainsFunc(c.RemovedNodes, counted.lacks)
		return counted
	})
}

// lacks reports whether the node is in a domain that does not exist yet.
func (d *domains) lacks(node *NodeInfo) bool {
	return d.Of(node) != noDomain && !slices.Contains(d.existing, d.Of(node))
}

func (d *domains) extend(nodes []*NodeInfo) {
	for ; d.seen < len(nodes); d.seen++ {
		if node := nodes[d.seen]; d.lacks(node) {
			d.existing = append(d.existing, d.Of(node))
		}
	}
}

// AwaitsDeletion reports whether the pod's place suits its spread only once the removed nodes are really gone.
func (pod *PodInfo) AwaitsDeletion() bool {
	return slices.ContainsFunc(pod.constraints.spreads, func(s spread) bool {
		peers, _ := s.at(pod.Node)
		return s.domains.lingering && peers > s.maxSkew
	})
}

// ceiling is the most peers that a domain may hold now, and still take the pod.
type ceiling struct {
	*countsByDomain
	most int64
}

func (c *Cluster) ceilingOf(s spread) ceiling {
	d := s.domains
	d.extend(c.NodeInfos)
	if len(d.existing) < max(s.minDomains, 1) {
		return ceiling{s.countsByDomain, s.room}
	}
	fewest := s.total
	for i := 0; i < len(d.existing) && fewest > 0; i++ {
		c.Steps++
		fewest = min(fewest, s.counts.at(d.existing[i]))
	}
	return ceiling{s.countsByDomain, s.room + fewest}
}

// ReplicasIn counts the pods in the zone that have the same controller as this one.
func (c *Cluster) ReplicasIn(pod *PodInfo, zone string) int64 {
	owner := metav1.GetControllerOfNoCopy(pod.Pod)
	if owner == nil {
		return 0
	}
	if c.byOwner == nil {
		c.indexOwners()
	}
	return c.byOwner[owner.UID].by(c.byZone).counts.at(c.zoneNumbers.of(zone))
}

func (c *Cluster) indexOwners() {
	c.byOwner, c.zoneNumbers = map[types.UID]*podGroup{}, numbering{}
	c.byZone = &topology{find: func(node *NodeInfo) int { return c.zoneNumbers.of(node.Zone) }}
	for _, pod := range c.PodInfos {
		if owner := metav1.GetControllerOfNoCopy(pod.Pod); owner != nil {
			cached(c.byOwner, owner.UID, func() *podGroup { return newGroup() }).members.Insert(pod)
		}
	}
}
