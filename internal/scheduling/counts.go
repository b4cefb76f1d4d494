package scheduling

import "k8s.io/apimachinery/pkg/util/sets"

// A drain tests millions of pairs of a pod and a node. Looking names up in maps
// was most of that time, so the model numbers them and counts in slices.

// numbering gives each name a number, from 0 up.
type numbering map[string]int

func (n numbering) of(name string) int {
	return cached(n, name, func() int { return len(n) })
}

// counters are zero until they are added to.
type counters []int64

func (c counters) at(i int) int64 {
	if i < len(c) {
		return c[i]
	}
	return 0
}

func (c *counters) add(i int, n int64) {
	if missing := i + 1 - len(*c); missing > 0 {
		*c = append(*c, make(counters, missing)...)
	}
	(*c)[i] += n
}

// memo remembers something that never changes about a node.
type memo[T any] struct {
	find    func(*NodeInfo) T
	answers []answer[T]
}

type answer[T any] struct {
	value T
	known bool
}

// Of returns the answer for the node.
func (m *memo[T]) Of(node *NodeInfo) T {
	if missing := node.number + 1 - len(m.answers); missing > 0 {
		m.answers = append(m.answers, make([]answer[T], missing)...)
	}
	if !m.answers[node.number].known {
		m.answers[node.number] = answer[T]{m.find(node), true}
	}
	return m.answers[node.number].value
}

// NodeFilter is a test of nodes. Pods and volumes that ask the same share one.
type NodeFilter = memo[bool]

// topology numbers the domains, such as hosts or zones, into which a label divides the nodes.
type topology = memo[int]

// noDomain is that of a node without the label.
const noDomain = -1

func (c *Cluster) topology(key string) *topology {
	return cached(c.topologies, key, func() *topology {
		domains := numbering{}
		return &topology{find: func(node *NodeInfo) int {
			if value, ok := node.Labels[key]; ok {
				return domains.of(value)
			}
			return noDomain
		}}
	})
}

// podGroup is a set of pods that some affinity or spread counts.
type podGroup struct {
	members sets.Set[*PodInfo]
	counts  map[*topology]*countsByDomain
}

func newGroup(members ...*PodInfo) *podGroup {
	return &podGroup{members: sets.New(members...), counts: map[*topology]*countsByDomain{}}
}

// countsByDomain counts a group's pods in each domain, and follows them as they are bound and evicted.
type countsByDomain struct {
	topology *topology
	counts   counters
	total    int64
}

// by returns the group's counts for a topology. The group takes no more members after that.
func (g *podGroup) by(domains *topology) *countsByDomain {
	return cached(g.counts, domains, func() *countsByDomain {
		c := &countsByDomain{topology: domains}
		for pod := range g.members {
			pod.countedIn = append(pod.countedIn, c)
			if pod.Node != nil {
				c.add(pod.Node, 1)
			}
		}
		return c
	})
}

func (c *countsByDomain) add(node *NodeInfo, n int64) {
	if domain := c.topology.Of(node); domain != noDomain {
		c.counts.add(domain, n)
		c.total += n
	}
}

// at returns the count in the node's domain, or false if the node is in none.
func (c *countsByDomain) at(node *NodeInfo) (int64, bool) {
	domain := c.topology.Of(node)
	if domain == noDomain {
		return 0, false
	}
	return c.counts.at(domain), true
}
