package claims

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/utils/ptr"
)

// peers are a group as seen through a topology key, such as the host name or the zone.
type peers struct {
	*group
	key string
}

// podLabel with no key stands for every pod of the namespace.
type podLabel struct{ namespace, key, value string }

func (m *model) indexLabels() {
	m.byLabel = map[podLabel][]*tenant{}
	for _, t := range m.tenants {
		all := podLabel{namespace: t.Namespace}
		m.byLabel[all] = append(m.byLabel[all], t)
		for key, value := range t.Labels {
			label := podLabel{t.Namespace, key, value}
			m.byLabel[label] = append(m.byLabel[label], t)
		}
	}
}

// selectPods starts from the selector's rarest label, or a thousand
// StatefulSets in a namespace would each read all the pods of the others.
func (m *model) selectPods(namespace string, labelSelector *metav1.LabelSelector) []*tenant {
	selector, err := metav1.LabelSelectorAsSelector(labelSelector)
	if err != nil || labelSelector == nil {
		return nil
	}
	candidates := m.byLabel[podLabel{namespace: namespace}]
	requirements, _ := selector.Requirements()
	for _, r := range requirements {
		if values := r.ValuesUnsorted(); len(values) == 1 && (r.Operator() == selection.Equals || r.Operator() == selection.In) {
			if labelled := m.byLabel[podLabel{namespace, r.Key(), values[0]}]; len(labelled) < len(candidates) {
				candidates = labelled
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(candidates), func(t *tenant) bool { return !selector.Matches(labels.Set(t.Labels)) })
}

// matching returns the pods that match all the terms of a pod in namespace.
func (m *model) matching(namespace string, terms ...corev1.PodAffinityTerm) *group {
	return cached(m.groups, fingerprint(namespace, terms), func() *group {
		matches := map[*tenant]int{}
		for _, term := range terms {
			for _, name := range m.namespacesOf(term, namespace) {
				for _, t := range m.selectPods(name, term.LabelSelector) {
					matches[t]++
				}
			}
		}
		maps.DeleteFunc(matches, func(_ *tenant, n int) bool { return n < len(terms) })
		return newGroup(slices.Collect(maps.Keys(matches))...)
	})
}

func (m *model) namespacesOf(term corev1.PodAffinityTerm, own string) []string {
	if len(term.Namespaces) == 0 && term.NamespaceSelector == nil {
		return []string{own}
	}
	names := slices.Clone(term.Namespaces)
	if selector, err := metav1.LabelSelectorAsSelector(term.NamespaceSelector); err == nil {
		for i := range m.Namespaces {
			if selector.Matches(labels.Set(m.Namespaces[i].Labels)) {
				names = append(names, m.Namespaces[i].Name)
			}
		}
	}
	return sortedSet(names)
}

func antiAffinity(pod *corev1.Pod) []corev1.PodAffinityTerm {
	if a := pod.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		return a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return nil
}

func affinity(pod *corev1.Pod) []corev1.PodAffinityTerm {
	if a := pod.Spec.Affinity; a != nil && a.PodAffinity != nil {
		return a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return nil
}

// findRepellers applies anti-affinity both ways: a pod keeps away from those
// that it names, and from those that name it.
func (m *model) findRepellers() {
	holders := map[peers]*group{}
	for _, t := range m.tenants {
		for _, term := range antiAffinity(t.Pod) {
			named := peers{m.matching(t.Namespace, term), term.TopologyKey}
			t.repellers = append(t.repellers, named)
			cached(holders, named, func() *group { return newGroup() }).members.Insert(t)
		}
	}
	for named, holding := range holders {
		if named.members.Equal(holding.members) {
			continue // replicas that repel each other: the second way adds nothing
		}
		for t := range named.members {
			t.repellers = append(t.repellers, peers{holding, named.key})
		}
	}
}

// spread is a topology spread constraint that forbids scheduling.
type spread struct {
	*census
	domains    *domains
	minDomains int
	// room is how many more peers than the emptiest domain one may have, and still take the pod.
	room int64
}

// domains is a topology of just the nodes that a constraint counts.
type domains struct {
	topology
	// existing are the domains of the model's first seen hosts. Hosts are only ever added.
	existing []int
	seen     int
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
		spreads[i] = spread{census: peers.by(&counted.topology), domains: counted, minDomains: int(ptr.Deref(c.MinDomains, 1)), room: int64(c.MaxSkew)}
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
		return &domains{topology: topology{find: func(h *host) int {
			if (k.selected != nil && !k.selected.of(h)) || (k.tolerated != nil && !k.tolerated.of(h)) ||
				slices.ContainsFunc(keys, func(key string) bool { return !labels.Set(h.Labels).Has(key) }) {
				return noDomain
			}
			return m.topology(k.key).of(h)
		}}}
	})
}

// ceiling is the most peers that a domain may hold now, and still take the pod.
type ceiling struct {
	*census
	most int64
}

func (m *model) ceilingOf(s spread) ceiling {
	d := s.domains
	for ; d.seen < len(m.hosts); d.seen++ {
		if domain := d.of(m.hosts[d.seen]); domain != noDomain && !slices.Contains(d.existing, domain) {
			d.existing = append(d.existing, domain)
		}
	}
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
