package claims

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

// group is a set of pods that some affinity or spread rule counts, and where they are now.
type group struct {
	members sets.Set[*tenant]
	onHost  map[*host]int
}

func newGroup(members ...*tenant) *group {
	g := &group{members: sets.Set[*tenant]{}, onHost: map[*host]int{}}
	for _, t := range members {
		g.add(t)
	}
	return g
}

func (g *group) add(t *tenant) {
	if g.members.Has(t) {
		return
	}
	g.members.Insert(t)
	t.groups = append(t.groups, g)
	if t.host != nil {
		g.onHost[t.host]++
	}
}

// peers are a group as seen through a topology key, such as the host name or the zone.
type peers struct {
	*group
	key string
}

// tally counts peers by the value of their key.
type tally struct {
	key    string
	counts map[string]int
}

// tally counts the peers on the nodes that include passes; nil passes all.
func (m *model) tally(p peers, include func(*host) bool) tally {
	m.steps += len(p.onHost)
	counts := make(map[string]int, len(p.onHost))
	for h, n := range p.onHost {
		if value, ok := h.Labels[p.key]; ok && (include == nil || include(h)) {
			counts[value] += n
		}
	}
	return tally{p.key, counts}
}

// at returns the count in the node's domain, or false if the node is in none.
func (t tally) at(h *host) (int, bool) {
	value, ok := h.Labels[t.key]
	if !ok {
		return 0, false
	}
	return t.counts[value], true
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
			cached(holders, named, func() *group { return newGroup() }).add(t)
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
	peers
	*domains
	maxSkew, minDomains int
}

// domains are the values of a topology key on the nodes that a constraint counts.
type domains struct {
	counted func(*host) bool
	values  sets.Set[string]
	// seen is how many of the model's hosts have been looked at; hosts are only ever added.
	seen int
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
		spreads[i] = spread{
			peers:   peers{m.matching(t.Namespace, corev1.PodAffinityTerm{LabelSelector: spreadSelector(t.Pod, c)}), c.TopologyKey},
			domains: m.domainsOf(c, keys, d),
			maxSkew: int(c.MaxSkew), minDomains: int(ptr.Deref(c.MinDomains, 1)),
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
		return &domains{values: sets.Set[string]{}, counted: func(h *host) bool {
			return (k.selected == nil || k.selected.allows(h)) && (k.tolerated == nil || k.tolerated.allows(h)) &&
				!slices.ContainsFunc(keys, func(key string) bool { return !labels.Set(h.Labels).Has(key) })
		}}
	})
}

// ceiling is a tally, and the most peers that a domain may hold and still take the pod.
type ceiling struct {
	tally
	most int
}

func (m *model) ceilingOf(t *tenant, s spread) ceiling {
	for ; s.seen < len(m.hosts); s.seen++ {
		if h := m.hosts[s.seen]; s.counted(h) {
			s.values.Insert(h.Labels[s.key])
		}
	}
	c := ceiling{tally: m.tally(s.peers, s.counted), most: s.maxSkew}
	if len(c.counts) == len(s.values) && len(s.values) >= max(s.minDomains, 1) {
		c.most += slices.Min(slices.Collect(maps.Values(c.counts)))
	}
	if s.members.Has(t) {
		c.most--
	}
	return c
}
