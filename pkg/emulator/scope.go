package emulator

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	// linkBase starts every link, whatever host was called.
	linkBase = "https://www.googleapis.com/compute/v1/"
	betaBase = "https://www.googleapis.com/compute/beta/"
	global   = "global"
)

// location is a zone, a region or "global".
type location struct {
	// path is zones/Z, regions/R or global.
	path, name string
	id         uint64
	// region is nil except for a zone.
	region *location
	state  LocationState
	// changed is closed when a Hanging location gets another state.
	changed chan struct{}
}

func (l *location) isZone() bool   { return l.region != nil }
func (l *location) isRegion() bool { return l.region == nil && l.path != global }

// area is what quotas are counted in: a region, or global.
func (l *location) area() *location {
	if l.isZone() {
		return l.region
	}
	return l
}

func regionOf(zone string) string { return zone[:max(strings.LastIndex(zone, "-"), 0)] }

func (e *Emulator) addZone(zone string) {
	name := regionOf(zone)
	region := e.locations["regions/"+name]
	if region == nil {
		region = &location{path: "regions/" + name, name: name, id: e.newID()}
		e.locations[region.path] = region
	}
	e.locations["zones/"+zone] = &location{path: "zones/" + zone, name: zone, id: e.newID(), region: region}
}

type project struct {
	id, number string
	scopes     map[*location]*scope
	// requests holds operations by the request ID that began them.
	requests map[string]*operation
}

func newProject(id, number string) *project {
	return &project{id: id, number: number, scopes: map[*location]*scope{}, requests: map[string]*operation{}}
}

// scope is what one project has in one location.
type scope struct {
	project  *project
	location *location
	link     string

	disks      collection[*disk]
	instances  collection[*instance]
	snapshots  collection[*snapshot]
	images     collection[*snapshot]
	operations collection[*operation]

	instantSnapshots collection[*snapshot]
	instantGroups    collection[*group]
	policies         collection[*policy]

	// Only regions and global use these.
	usage usage
}

func (p *project) in(l *location) *scope {
	s := p.scopes[l]
	if s == nil {
		s = &scope{project: p, location: l, link: linkBase + "projects/" + p.id + "/" + l.path}
		p.scopes[l] = s
	}
	return s
}

func (s *scope) area() *scope { return s.project.in(s.location.area()) }

func (s *scope) linkTo(collection, name string) string { return s.link + "/" + collection + "/" + name }

// links returns the zone and region fields of a resource in this scope.
func (s *scope) links() (zone, region string) {
	switch {
	case s.location.isZone():
		return s.link, ""
	case s.location.isRegion():
		return "", s.link
	}
	return "", ""
}

// pathOf turns a link into projects/P/....
func pathOf(link string) string { return strings.TrimPrefix(link, linkBase) }

// reference is a parsed link.
type reference struct {
	scope            *scope
	collection, name string
}

func (r reference) link() string { return r.scope.linkTo(r.collection, r.name) }

var (
	linkPattern = regexp.MustCompile(`^(?:https?://[^/]+/compute/[^/]+/|/)?` +
		`(?:projects/([^/]+)/)?(global|(?:zones|regions)/[^/]+)/([^/]+)/([^/]+)$`)
	namePattern = regexp.MustCompile(`^[a-z]([-a-z0-9]*[a-z0-9])?$`)
)

func parseID(name string) (uint64, bool) {
	id, err := strconv.ParseUint(name, 10, 64)
	return id, err == nil && id > 0
}

func checkName(field, name string) *Error {
	if len(name) > 63 || !namePattern.MatchString(name) {
		return invalid(field, name, "Must be a match of regex '(?:[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?)'")
	}
	return nil
}

// resolve reads a full or partial link into a collection. One without a project is in home.
func (e *Emulator) resolve(home *project, field, link, collection string) (reference, *Error) {
	m := linkPattern.FindStringSubmatch(link)
	if m == nil || m[3] != collection {
		return reference{}, invalid(field, link, "The URL is malformed.")
	}
	if m[1] != "" {
		if home = e.projects[m[1]]; home == nil {
			return reference{}, notFound("projects/" + m[1])
		}
	}
	where := e.locations[m[2]]
	if where == nil {
		return reference{}, invalid(field, link, "Unknown location.")
	}
	return reference{home.in(where), collection, m[4]}, nil
}

// item is a member of a collection.
type item interface {
	header() *Resource
	// listed is false while a name is taken but the resource does not show yet.
	listed() bool
	// view returns a copy that can be encoded without the lock.
	view(beta bool) any
}

// collection is kept in the order of its names, so that a page is a slice of it.
type collection[T item] []T

func (c collection[T]) search(name string) (int, bool) {
	return slices.BinarySearchFunc(c, name, func(member T, name string) int {
		return strings.Compare(member.header().Name, name)
	})
}

func (c collection[T]) taken(name string) bool {
	_, ok := c.search(name)
	return ok
}

// find takes a name or, as the API does, a numeric ID.
func (c collection[T]) find(ref reference) (member T, err *Error) {
	i, ok := c.search(ref.name)
	if id, numeric := parseID(ref.name); numeric {
		i = slices.IndexFunc(c, func(member T) bool { return member.header().ID == id })
		ok = i >= 0
	}
	if ok && c[i].listed() {
		return c[i], nil
	}
	return member, notFound(ref.link())
}

func (c *collection[T]) add(member T) {
	i, _ := c.search(member.header().Name)
	*c = slices.Insert(*c, i, member)
}

func (c *collection[T]) remove(member T) {
	if i, ok := c.search(member.header().Name); ok && (*c)[i].header() == member.header() {
		*c = slices.Delete(*c, i, i+1)
	}
}
