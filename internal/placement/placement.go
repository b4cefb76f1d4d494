// Package placement chooses the zones of a new disk. It makes no calls: the
// same request always gives the same zones.
package placement

import (
	"slices"

	"github.com/platter-csi/platter/pkg/cloud"
)

// Request holds all that placement depends on. The lists may be in any order.
type Request struct {
	// Name is the claim's name, or without one the volume's.
	Name     string
	Regional bool
	// Allowed is the class's list and Requisite the request's. An empty one sets no bound.
	Allowed, Requisite []string
	// WithNodes are the zones that have nodes, or, if that is unknown, all that are up.
	// It is needed only when the other two lists are empty.
	WithNodes []string
	// Fallback supplies a regional disk's second zone when there is only one candidate.
	Fallback []string
	// Selected is the zone of the node that the scheduler chose, if it chose one.
	Selected string
	// Source holds the zones of the disk that is being cloned.
	Source []string
	// Down are zones that do not answer. One of them is chosen only if there is no other choice.
	Down []string
}

// Usable returns the candidates that have nodes or, if none has, all of them.
func (r Request) Usable() []string { return r.preferNodes(r.Candidates()) }

// Candidates returns the zones that both the class and the request allow, sorted.
func (r Request) Candidates() []string {
	switch {
	case len(r.Allowed) > 0 && len(r.Requisite) > 0:
		return sorted(intersect(r.Allowed, r.Requisite))
	case len(r.Allowed) > 0 || len(r.Requisite) > 0:
		return sorted(r.Allowed, r.Requisite)
	case r.Selected != "":
		return sorted(r.WithNodes, r.Source, []string{r.Selected})
	}
	return sorted(r.WithNodes, r.Source)
}

// Choose returns one zone, or two for a regional disk, sorted. An error of
// kind Exhausted means that another node may do better.
func Choose(r Request) ([]string, error) {
	candidates := r.Candidates()
	if len(candidates) == 0 {
		return nil, cloud.Errorf(cloud.Exhausted, "the class allows the zones %v and the cluster offers %v, "+
			"which leaves none; add a node in an allowed zone, or change allowed-zones",
			r.Allowed, sorted(r.Requisite))
	}
	if len(r.Source) > 0 {
		return r.nearSource(candidates)
	}
	return r.among(candidates)
}

func (r Request) among(candidates []string) ([]string, error) {
	if r.Selected != "" {
		if !slices.Contains(candidates, r.Selected) {
			return nil, cloud.Errorf(cloud.Exhausted, "the selected node is in %s, but this disk can only be made in %v; "+
				"the scheduler will choose again",
				r.Selected, candidates)
		}
		return r.around(r.Selected, candidates)
	}
	usable := r.preferUp(r.preferNodes(candidates))
	if !r.Regional || len(usable) == 1 {
		return r.around(spread(r.Name, usable, 1)[0], candidates)
	}
	pair := spread(r.Name, usable, 2)
	if region(pair[0]) != region(pair[1]) {
		return r.around(pair[0], candidates)
	}
	return sorted(pair), nil
}

// nearSource places a clone. A zonal clone must be in its source's zone, so the selected node is ignored.
// The scheduler then follows the volume. After a refusal it could pick the same node for ever.
func (r Request) nearSource(candidates []string) ([]string, error) {
	home := r.Source[0]
	nearby := inRegionOf(home, candidates)
	switch {
	case len(nearby) == 0 || (len(r.Source) == 1 && !slices.Contains(nearby, home)):
		return nil, cloud.Errorf(cloud.Exhausted, "a clone is made where its source is, in %v, but only %v can be used; "+
			"allow the source's zone, or restore a snapshot instead",
			r.Source, candidates)
	case len(r.Source) == 1 && r.Regional && r.Selected != home && slices.Contains(nearby, r.Selected):
		return sorted([]string{home, r.Selected}), nil
	case len(r.Source) == 1:
		return r.around(home, nearby)
	case len(intersect(r.Source, r.preferUp(nearby))) == len(r.Source) &&
		(r.Selected == "" || slices.Contains(r.Source, r.Selected)):
		return sorted(r.Source), nil
	}
	return r.among(nearby)
}

// around returns first, and for a regional disk a second zone of its region.
func (r Request) around(first string, candidates []string) ([]string, error) {
	if !r.Regional {
		return []string{first}, nil
	}
	// A replica needs no node, so the class's other zones will do. The fallback never overrides the class.
	spare := r.Allowed
	if len(spare) == 0 {
		spare = r.Fallback
	}
	for _, avoided := range [][]string{r.Down, nil} {
		for _, zones := range [][]string{candidates, sorted(spare)} {
			others := slices.DeleteFunc(inRegionOf(first, zones), func(zone string) bool {
				return zone == first || slices.Contains(avoided, zone)
			})
			if len(others) > 0 {
				return sorted([]string{first}, spread(r.Name, r.preferNodes(others), 1)), nil
			}
		}
	}
	return nil, cloud.Errorf(cloud.Invalid, "a regional disk needs two zones of one region, and only %s is on offer; "+
		"add a node in a second zone, list two in the class's allowed-zones, "+
		"or start the controller with --fallback-requisite-zones", first)
}

// preferNodes leaves out the zones without nodes, unless that leaves none.
func (r Request) preferNodes(zones []string) []string {
	if withNodes := intersect(zones, r.WithNodes); len(withNodes) > 0 {
		return withNodes
	}
	return zones
}

// preferUp leaves out the zones that are down, unless that leaves none.
func (r Request) preferUp(zones []string) []string {
	up := slices.DeleteFunc(slices.Clone(zones), func(zone string) bool { return slices.Contains(r.Down, zone) })
	if len(up) > 0 {
		return up
	}
	return zones
}

func region(zone string) string {
	name, _ := cloud.RegionOf(zone) // the cloud refuses what is not a zone
	return name
}

func inRegionOf(zone string, zones []string) []string {
	return slices.DeleteFunc(slices.Clone(zones), func(other string) bool { return region(other) != region(zone) })
}

func intersect(zones, with []string) []string {
	return slices.DeleteFunc(slices.Clone(zones), func(zone string) bool { return !slices.Contains(with, zone) })
}

func sorted(lists ...[]string) []string {
	zones := slices.Concat(lists...)
	slices.Sort(zones)
	return slices.Compact(zones)
}
