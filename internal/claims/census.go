package claims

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
	find    func(*host) T
	answers []answer[T]
}

type answer[T any] struct {
	value T
	known bool
}

func (m *memo[T]) of(h *host) T {
	if missing := h.number + 1 - len(m.answers); missing > 0 {
		m.answers = append(m.answers, make([]answer[T], missing)...)
	}
	if !m.answers[h.number].known {
		m.answers[h.number] = answer[T]{m.find(h), true}
	}
	return m.answers[h.number].value
}

// rule is a test of nodes. Pods and volumes that ask the same share one.
type rule = memo[bool]

// topology numbers the domains, such as hosts or zones, into which a label divides the nodes.
type topology = memo[int]

// noDomain is that of a node without the label.
const noDomain = -1

func (m *model) topology(key string) *topology {
	return cached(m.topologies, key, func() *topology {
		domains := numbering{}
		return &topology{find: func(h *host) int {
			if value, ok := h.Labels[key]; ok {
				return domains.of(value)
			}
			return noDomain
		}}
	})
}

// group is a set of pods that some affinity or spread counts.
type group struct {
	members  sets.Set[*tenant]
	censuses map[*topology]*census
}

func newGroup(members ...*tenant) *group {
	return &group{members: sets.New(members...), censuses: map[*topology]*census{}}
}

// census counts a group's pods in each domain, and follows them as they are placed and evicted.
type census struct {
	topology *topology
	counts   counters
	total    int64
}

// by returns the group's census for a topology. The group takes no more members after that.
func (g *group) by(domains *topology) *census {
	return cached(g.censuses, domains, func() *census {
		c := &census{topology: domains}
		for t := range g.members {
			if t.censuses = append(t.censuses, c); t.host != nil {
				c.add(t.host, 1)
			}
		}
		return c
	})
}

func (c *census) add(h *host, n int64) {
	if domain := c.topology.of(h); domain != noDomain {
		c.counts.add(domain, n)
		c.total += n
	}
}

// at returns the count in the node's domain, or false if the node is in none.
func (c *census) at(h *host) (int64, bool) {
	domain := c.topology.of(h)
	if domain == noDomain {
		return 0, false
	}
	return c.counts.at(domain), true
}
