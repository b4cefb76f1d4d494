package claims

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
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
