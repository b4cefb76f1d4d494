package scheduling

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/slice"
)

// affinityTerm is a group of pods and a topology key, such as the host name or the zone.
type affinityTerm struct {
	*podGroup
	key string
}

// podLabel with no key stands for every pod of the namespace.
type podLabel struct{ namespace, key, value string }

func (c *Cluster) indexLabels() {
	c.byLabel = map[podLabel][]*PodInfo{}
	for _, pod := range c.PodInfos {
		all := podLabel{namespace: pod.Namespace}
		c.byLabel[all] = append(c.byLabel[all], pod)
		for key, value := range pod.Labels {
			label := podLabel{pod.Namespace, key, value}
			c.byLabel[label] = append(c.byLabel[label], pod)
		}
	}
}

// SelectPods starts from the selector's rarest label, or a thousand
// StatefulSets in a namespace would each read all the pods of the others.
func (c *Cluster) SelectPods(namespace string, labelSelector *metav1.LabelSelector) []*PodInfo {
	selector, err := metav1.LabelSelectorAsSelector(labelSelector)
	if err != nil || labelSelector == nil {
		return nil
	}
	candidates := c.byLabel[podLabel{namespace: namespace}]
	requirements, _ := selector.Requirements()
	for _, r := range requirements {
		values := r.ValuesUnsorted()
		if len(values) == 1 && (r.Operator() == selection.Equals || r.Operator() == selection.In) {
			if labelled := c.byLabel[podLabel{namespace, r.Key(), values[0]}]; len(labelled) < len(candidates) {
				candidates = labelled
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(candidates), func(pod *PodInfo) bool {
		return !selector.Matches(labels.Set(pod.Labels))
	})
}

// podsMatching returns the pods that match all the terms of a pod in namespace.
func (c *Cluster) podsMatching(namespace string, terms ...corev1.PodAffinityTerm) *podGroup {
	return cached(c.groups, fingerprint(namespace, terms), func() *podGroup {
		matches := map[*PodInfo]int{}
		for _, term := range terms {
			for _, name := range c.namespacesOf(term, namespace) {
				for _, pod := range c.SelectPods(name, term.LabelSelector) {
					matches[pod]++
				}
			}
		}
		maps.DeleteFunc(matches, func(_ *PodInfo, n int) bool { return n < len(terms) })
		return newGroup(slices.Collect(maps.Keys(matches))...)
	})
}

func (c *Cluster) namespacesOf(term corev1.PodAffinityTerm, own string) []string {
	if len(term.Namespaces) == 0 && term.NamespaceSelector == nil {
		return []string{own}
	}
	names := slices.Clone(term.Namespaces)
	if selector, err := metav1.LabelSelectorAsSelector(term.NamespaceSelector); err == nil {
		for i := range c.Namespaces {
			if selector.Matches(labels.Set(c.Namespaces[i].Labels)) {
				names = append(names, c.Namespaces[i].Name)
			}
		}
	}
	return slice.SortedSet(names)
}

// indexAntiAffinity applies anti-affinity both ways: a pod keeps away from those
// that it names, and from those that name it.
func (c *Cluster) indexAntiAffinity() {
	holders := map[affinityTerm]*podGroup{}
	for _, pod := range c.PodInfos {
		for _, term := range kube.RequiredAntiAffinity(pod.Pod) {
			named := affinityTerm{c.podsMatching(pod.Namespace, term), term.TopologyKey}
			pod.antiAffinity = append(pod.antiAffinity, named)
			cached(holders, named, func() *podGroup { return newGroup() }).members.Insert(pod)
		}
	}
	for named, holding := range holders {
		if named.members.Equal(holding.members) {
			continue // replicas that avoid each other: the second way adds nothing
		}
		for pod := range named.members {
			pod.antiAffinity = append(pod.antiAffinity, affinityTerm{holding, named.key})
		}
	}
}
