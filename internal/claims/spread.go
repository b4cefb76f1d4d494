package claims

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
)

// spread is a topology spread constraint that forbids scheduling.
type spread struct {
	*census
	domains    *domains
	minDomains int
	// room is how many more peers than the emptiest domain one may have, and still take the pod.
	room, maxSkew int64
}

// domains is a topology of just the nodes that a constraint counts.
type domains struct {
	topology
	// existing are the domains of the model's first seen hosts. Hosts are only ever added.
	existing []int
	seen     int
	// lingering is set if a removed node, while it is only cordoned, would keep an empty domain in the count.
	lingering bool
}

func (m *model) spreadsOf(t *tenant, d *demands) []spread {
	var keys []string
	constraints := slices.DeleteFunc(slices.Clone(t.Spec.TopologySpreadConstraints), func(c corev1.TopologySpreadConstraint) bool {
		return c.WhenUnsatisfiable != corev1.DoNotSchedule
	})
	for _, c := range constraints {
		keys = append(keys, c.TopologyKey)
	}
	spreads := make([]spread, len(constraints))
	for i, c := range constraints {
		peers := m.matching(t.Namespace, corev1.PodAffinityTerm{LabelSelector: spreadSelector(t.Pod, c)})
		counted := m.domainsOf(c, keys, d)
		spreads[i] = spread{
			census: peers.by(&counted.topology), domains: counted, minDomains: int(ptr.Deref(c.MinDomains, 1)),
			room: int64(c.MaxSkew), maxSkew: int64(c.MaxSkew),
		}
		if peers.members.Has(t) {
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
	selected, tolerated *rule
}

func (m *model) domainsOf(c corev1.TopologySpreadConstraint, keys []string, d *demands) *domains {
	k := domainsKey{key: c.TopologyKey, allKeys: strings.Join(keys, " ")}
	if ptr.Deref(c.NodeAffinityPolicy, corev1.NodeInclusionPolicyHonor) == corev1.NodeInclusionPolicyHonor {
		k.selected = d.selected
	}
	if ptr.Deref(c.NodeTaintsPolicy, corev1.NodeInclusionPolicyIgnore) == corev1.NodeInclusionPolicyHonor {
		k.tolerated = d.tolerated
	}
	return cached(m.domains, k, func() *domains {
		counted := &domains{topology: topology{find: func(h *host) int {
			if (k.selected != nil && !k.selected.of(h)) || (k.tolerated != nil && !k.tolerated.of(h)) ||
				slices.ContainsFunc(keys, func(key string) bool { return !labels.Set(h.Labels).Has(key) }) {
				return noDomain
			}
			return m.topology(k.key).of(h)
		}}}
		counted.extend(m.hosts)
		counted.lingering = k.tolerated == nil && slices.ContainsFunc(m.removed, counted.lacks)
		return counted
	})
}

// lacks reports whether the node is in a domain that does not exist yet.
func (d *domains) lacks(h *host) bool {
	return d.of(h) != noDomain && !slices.Contains(d.existing, d.of(h))
}

func (d *domains) extend(hosts []*host) {
	for ; d.seen < len(hosts); d.seen++ {
		if h := hosts[d.seen]; d.lacks(h) {
			d.existing = append(d.existing, d.of(h))
		}
	}
}

// awaitsDeletion reports whether the pod's place suits its spread only once the removed nodes are really gone.
func (t *tenant) awaitsDeletion() bool {
	return slices.ContainsFunc(t.demands.spreads, func(s spread) bool {
		peers, _ := s.at(t.host)
		return s.domains.lingering && peers > s.maxSkew
	})
}

// ceiling is the most peers that a domain may hold now, and still take the pod.
type ceiling struct {
	*census
	most int64
}

func (m *model) ceilingOf(s spread) ceiling {
	d := s.domains
	d.extend(m.hosts)
	if len(d.existing) < max(s.minDomains, 1) {
		return ceiling{s.census, s.room}
	}
	fewest := s.total
	for i := 0; i < len(d.existing) && fewest > 0; i++ {
		m.steps++
		fewest = min(fewest, s.counts.at(d.existing[i]))
	}
	return ceiling{s.census, s.room + fewest}
}
