package claims

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// nodeKind stands for the nodes that differ only in name, zone and condition: a node pool, in effect.
type nodeKind struct {
	// examples has a node for each zone that has one; first is the example for other zones.
	examples map[string]*host
	first    *host
	// daemons come with each new node.
	daemons []*tenant
	// spares has the next new node for each zone, once it has been thought of.
	spares map[string]*host
}

// nodeKinds lists the cluster's kinds of node, those that stay first.
func (m *model) nodeKinds() []*nodeKind {
	var kinds []*nodeKind
	byPrint := map[string]*nodeKind{}
	for _, h := range slices.Concat(m.hosts, m.removed) {
		blank := newNodeLike(h.Node, "", "")
		kind := cached(byPrint, fingerprint(blank.Labels, blank.Spec.Taints, blank.Status.Allocatable, h.attachLimit), func() *nodeKind {
			daemons := slices.DeleteFunc(slices.Clone(h.tenants), func(t *tenant) bool { return !partOfNode(t.Pod) })
			kinds = append(kinds, &nodeKind{examples: map[string]*host{}, first: h, daemons: daemons, spares: map[string]*host{}})
			return kinds[len(kinds)-1]
		})
		cached(kind.examples, h.zone, func() *host { return h })
	}
	return kinds
}

// newNodeLike returns what a healthy new node of the same kind would look like.
func newNodeLike(node *corev1.Node, name, zone string) *corev1.Node {
	fresh := &corev1.Node{}
	fresh.Name, fresh.Labels = name, maps.Clone(node.Labels)
	for key, value := range node.Labels {
		switch {
		case slices.Contains(zoneKeys, key):
			fresh.Labels[key] = zone
		case key == corev1.LabelHostname || value == node.Name: // local volume drivers have keys of their own
			fresh.Labels[key] = name
		}
	}
	fresh.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), passingTaint)
	fresh.Status.Allocatable = node.Status.Allocatable
	return fresh
}

// passingTaint tells a node's condition from its configuration.
func passingTaint(taint corev1.Taint) bool {
	return strings.HasPrefix(taint.Key, "node.kubernetes.io/") || strings.HasPrefix(taint.Key, "node.cloudprovider.kubernetes.io/") ||
		strings.HasSuffix(taint.Key, "/not-ready") || strings.HasSuffix(taint.Key, "ClusterAutoscaler") || taint.Key == "karpenter.sh/disrupted"
}

// scaleUp adds nodes for the pods that still wait, and calls those stranded whom that does not help.
func (d *drain) scaleUp() {
	waiting, existing, drained := d.waiting(), len(d.hosts), d.placement()
	d.placeAll(waiting, func(t *tenant) bool {
		if !d.placeOrAddNode(d.attempt(t)) {
			return false
		}
		outcome := d.outcomes[t]
		outcome.Verdict, outcome.Zone = NeedsNode, t.host.zone
		if t.host.like == "" { // it fits on an old node now that a peer has a new one
			outcome.Zone = d.hosts[len(d.hosts)-1].zone
		}
		d.finish(t, outcome)
		return true
	})
	for _, t := range d.waiting() {
		d.outcomes[t].Verdict, d.outcomes[t].Reason = Stranded, cmp.Or(d.plan.stranded[t.Pod], d.whyStranded(d.attempt(t)))
	}
	if len(d.hosts) > existing {
		d.padScaleUp(drained)
	}
}

// padScaleUp adds nodes until there are enough in any order. The scheduler
// gives a new node to whichever pod comes first, whether or not that has a
// volume, and the nodes may be added before the drain or after it.
func (d *drain) padScaleUp(drained placement) {
	planned := d.placement()
	for order := range d.orders() {
		for _, start := range []placement{drained, nil} {
			d.reset(start)
			d.placeAll(order, d.placeAsItIs)
			d.placeAll(order, func(t *tenant) bool { return d.placeOrAddNode(d.attempt(t)) })
			d.markContested(planned)
		}
	}
}

func (d *drain) placeOrAddNode(a *attempt) bool {
	return d.placeOn(a, d.shortlist(a).open) || d.placeOnNewNode(a)
}

func (d *drain) placeOnNewNode(a *attempt) bool {
	for kind, h := range d.spares(a.tenant) {
		if d.steps++; a.obstacle(h) == noObstacle {
			delete(kind.spares, h.zone)
			d.hosts = append(d.hosts, h)
			a.place(h)
			return true
		}
	}
	return false
}

// spares yields the new nodes that could be added for a pod, kinds that a zone already has first.
func (d *drain) spares(t *tenant) iter.Seq2[*nodeKind, *host] {
	zones := d.zonesByReplicas(t)
	for _, v := range t.mounts {
		for _, zone := range v.zones {
			if zone != d.Zone && !slices.Contains(zones, zone) {
				zones = append(zones, zone)
			}
		}
	}
	return func(yield func(*nodeKind, *host) bool) {
		for _, native := range []bool{true, false} {
			for _, zone := range zones {
				for _, kind := range d.kinds {
					if (kind.examples[zone] != nil) == native && !yield(kind, d.spare(kind, zone)) {
						return
					}
				}
			}
		}
	}
}

func (m *model) spare(kind *nodeKind, zone string) *host {
	return cached(kind.spares, zone, func() *host {
		example := cmp.Or(kind.examples[zone], kind.first)
		h := m.newHost(newNodeLike(example.Node, fmt.Sprintf("new node %d", m.made), zone), example.attachLimit)
		h.like = example.Name
		for _, daemon := range kind.daemons {
			h.reserve(daemon)
		}
		return h
	})
}

func (d *drain) whyStranded(a *attempt) string {
	var spares []*host
	for _, h := range d.spares(a.tenant) {
		spares = append(spares, h)
	}
	h, o := closest(spares, a.obstacle)
	switch {
	case h == nil:
		return "no zone is left for a node"
	case o == outOfReach:
		return a.whereabouts() + ", out of the reach of any node that stays or could be added"
	}
	return fmt.Sprintf("even a new node like %s in %s %s", h.like, cmp.Or(h.zone, "the cluster"), a.explain(h))
}

func countNewNodes(hosts []*host) []NewNodes {
	counts := map[NewNodes]int{}
	for _, h := range hosts {
		if h.like != "" {
			counts[NewNodes{Zone: h.zone, Like: h.like}]++
		}
	}
	nodes := []NewNodes{}
	for n, count := range counts {
		n.Count = count
		nodes = append(nodes, n)
	}
	slices.SortFunc(nodes, func(a, b NewNodes) int { return cmp.Or(cmp.Compare(a.Zone, b.Zone), cmp.Compare(a.Like, b.Like)) })
	return nodes
}
