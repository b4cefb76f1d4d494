package emulator

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"
)

const (
	instantSnapshots = "instantSnapshots"
	instantGroups    = "instantSnapshotGroups"

	maxInstantSnapshots = 32
)

var instantPace = pace{1, 30 * time.Second}

// group is an instant snapshot group.
type group struct {
	InstantSnapshotGroup
	scope   *scope
	hidden  bool
	members []*snapshot
}

func (g *group) listed() bool  { return !g.hidden }
func (g *group) view(bool) any { return new(g.InstantSnapshotGroup) }

func defineInstantSnapshots() {
	snapshots := func(_ *request, s *scope) collection[*snapshot] { return s.instantSnapshots }
	groups := func(_ *request, s *scope) collection[*group] { return s.instantGroups }
	for scope, api := range map[string]string{zonal: "instantSnapshot", regional: "regionInstantSnapshot"} {
		method := func(kind, permission string, handle handler) {
			define(scope, instantSnapshots, api+"s."+kind, "compute.instantSnapshots."+permission, handle)
		}
		method("get", "get", get(snapshots))
		method("list", "list", list("instantSnapshot", snapshots))
		method("insert", "create", mutation("insert", (*request).insertInstantSnapshot))
		method("delete", "delete", mutation("delete", (*request).deleteSnapshot))
		method("setLabels", "setLabels", mutation("setLabels", (*request).setSnapshotLabels))

		method = func(kind, permission string, handle handler) {
			define(scope, instantGroups, api+"Groups."+kind, "compute.instantSnapshotGroups."+permission, handle)
		}
		method("get", "get", get(groups))
		method("list", "list", list("instantSnapshotGroup", groups))
		method("insert", "create", mutation("insert", (*request).insertGroup))
		method("delete", "delete", mutation("delete", (*request).deleteGroup))
	}
	define(aggregated, instantSnapshots, "instantSnapshots.aggregatedList", "compute.instantSnapshots.list",
		aggregatedList("instantSnapshot", snapshots, zonal, regional))
}

func (r *request) insertInstantSnapshot() (*job, *Error) {
	var body snapshotBody
	if err := r.decode(&body); err != nil {
		return nil, err
	}
	r.target.name = body.Name
	tags, err := r.checkInsertion(body.insertion, instantSnapshots)
	if err != nil {
		return nil, err
	}
	if r.target.scope.instantSnapshots.taken(body.Name) {
		return nil, alreadyExists(r.target.link())
	}
	d, err := r.followDisk("sourceDisk", body.SourceDisk)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(r.require("compute.disks.useReadOnly"), r.checkInstantSource(d)); err != nil {
		return nil, err
	}
	s := r.newInstantSnapshot(body.insertion, d)
	s.Tags = tags
	return r.cutInstantly(&s.Resource, []*snapshot{s}), nil
}

func (r *request) checkInstantSource(d *disk) *Error {
	switch {
	case d.scope != r.target.scope:
		return invalid("resource.sourceDisk", d.SelfLink, "The disk must be in the location of the instant snapshot.")
	case d.kind.name == "hyperdisk-throughput" || d.kind.name == "hyperdisk-ml":
		return invalid("resource.sourceDisk", d.SelfLink, "A "+d.kind.name+" disk cannot have instant snapshots.")
	case len(d.instantSnapshots) >= maxInstantSnapshots:
		return newError(http.StatusBadRequest, "limitExceeded", "LIMIT_EXCEEDED",
			"Exceeded limit of %d instant snapshots on resource '%s'.", maxInstantSnapshots, d.Path())
	case r.tooSoon(d.cutInstantly, instantPace):
		return tooFrequent(d.SelfLink)
	}
	return d.checkReady()
}

func (e *Emulator) newInstantSnapshot(body insertion, d *disk) *snapshot {
	s := &snapshot{home: &d.scope.instantSnapshots, disk: d, Snapshot: Snapshot{
		Resource: e.newResource("instantSnapshot", reference{d.scope, instantSnapshots, body.Name}, body.Description),
		Status:   creating, SourceDisk: d.SelfLink, SourceDiskID: d.ID, SizeGiB: d.SizeGiB,
		Labels: body.Labels, LabelFingerprint: fingerprint(body.Labels),
	}}
	s.Zone, s.Region = d.scope.links()
	return s
}

// cutInstantly plans the making of instant snapshots, which all hold the same instant.
func (r *request) cutInstantly(target *Resource, members []*snapshot) *job {
	each := func(f func(*snapshot)) {
		for _, s := range members {
			f(s)
		}
	}
	return &job{
		target: target,
		accept: func() {
			each(func(s *snapshot) {
				s.hidden = true
				s.home.add(s)
				s.disk.instantSnapshots = append(s.disk.instantSnapshots, s)
				s.disk.readers++
				s.disk.cutInstantly.record()
			})
		},
		start: func() *Error {
			each(func(s *snapshot) { s.hidden = false })
			return nil
		},
		steps: []step{{r.config.Latency.InstantSnapshot, func() *Error {
			var copies []diskCopy
			each(func(s *snapshot) { copies = append(copies, diskCopy{s.disk, r.dataOf(s.Resource), s.disk.SizeGiB}) })
			if err := r.copyAtOneInstant(copies...); err != nil {
				return err
			}
			each(func(s *snapshot) {
				s.disk.readers--
				s.Status, s.SizeGiB, s.storedBytes = ready, s.disk.SizeGiB, r.usedBytes(s.disk)
			})
			return nil
		}}},
		undo: func() {
			each(func(s *snapshot) {
				s.disk.readers--
				if s.Status = failed; !r.fault.LeaveFailed {
					_ = r.removeSnapshot(s) // the operation has its error already
				}
			})
		},
	}
}

func (r *request) insertGroup() (*job, *Error) {
	var body struct{ Name, Description, SourceConsistencyGroup string }
	if err := r.decode(&body); err != nil {
		return nil, err
	}
	r.target.name = body.Name
	if _, err := r.checkInsertion(insertion{Name: body.Name, Description: body.Description}, instantGroups); err != nil {
		return nil, err
	}
	home := r.target.scope
	if home.instantGroups.taken(body.Name) {
		return nil, alreadyExists(r.target.link())
	}
	p, disks, err := r.groupSource(cmp.Or(body.SourceConsistencyGroup, r.query.Get("sourceConsistencyGroup")))
	if err != nil {
		return nil, err
	}
	g := &group{scope: home, InstantSnapshotGroup: InstantSnapshotGroup{
		Resource: r.newResource("instantSnapshotGroup", r.target, body.Description),
		Status:   creating, SourceConsistencyGroup: p.SelfLink,
	}}
	g.Zone, g.Region = home.links()
	for _, d := range disks {
		// No source says how members are named, so nothing can be derived from these names.
		s := r.newInstantSnapshot(insertion{Name: "member-" + decimal(int64(r.newID()))}, d)
		s.SourceGroup, s.SourceGroupID = g.SelfLink, g.ID
		g.members = append(g.members, s)
	}
	return r.cutGroup(g, p), nil
}

// groupSource returns a consistency group and its disks, if they can all be cut here and now.
func (r *request) groupSource(link string) (*policy, []*disk, *Error) {
	const field = "sourceConsistencyGroup"
	ref, err := r.follow(field, link, policies)
	if err != nil {
		return nil, nil, err
	}
	p, err := ref.scope.policies.find(ref)
	if err != nil {
		return nil, nil, err
	}
	disks := p.disks()
	if len(disks) == 0 {
		return nil, nil, invalid("resource."+field, link, "The consistency group has no disks.")
	}
	err = r.require("compute.resourcePolicies.useReadOnly", "compute.disks.useReadOnly")
	for _, d := range disks {
		err = cmp.Or(err, r.checkInstantSource(d))
	}
	return p, disks, err
}

func (r *request) cutGroup(g *group, p *policy) *job {
	members := r.cutInstantly(&g.Resource, g.members)
	cut := members.steps[0]
	return &job{
		target: &g.Resource,
		accept: func() {
			g.hidden = true
			g.scope.instantGroups.add(g)
			p.readers++
			members.accept()
		},
		start: func() *Error {
			g.hidden = false
			return members.start()
		},
		steps: []step{{cut.takes, func() *Error {
			err := cut.do()
			if err == nil {
				p.readers--
				g.Status = ready
			}
			return err
		}}},
		undo: func() {
			p.readers--
			members.undo()
			if g.Status = failed; !r.fault.LeaveFailed {
				g.scope.instantGroups.remove(g)
			}
		},
	}
}

func (r *request) deleteGroup() (*job, *Error) {
	g, err := r.target.scope.instantGroups.find(r.target)
	if err != nil {
		return nil, err
	}
	before := g.Status
	if (before != ready && before != failed) || slices.ContainsFunc(g.members, (*snapshot).beingRead) {
		return nil, notReady(g.SelfLink)
	}
	setStatus := func(status string) {
		g.Status = status
		for _, s := range g.members {
			s.Status = status
		}
	}
	return &job{
		target: &g.Resource,
		accept: func() { setStatus(deleting) },
		steps: []step{{r.config.Latency.Delete, func() (err *Error) {
			g.scope.instantGroups.remove(g)
			for _, s := range g.members {
				err = cmp.Or(err, r.removeSnapshot(s))
			}
			return err
		}}},
		undo: func() { setStatus(before) },
	}, nil
}

// checkInstantRestore holds a new disk to the type, key and location of the disk that the snapshot was taken of.
func checkInstantRestore(d *disk, s *snapshot) *Error {
	var why string
	switch source := s.disk; {
	case d.scope.location != source.scope.location || zoneNames(d) != zoneNames(source):
		why = "The disk must be in the location of the instant snapshot."
	case d.kind != source.kind:
		why = "The disk must have the type of the instant snapshot's disk."
	case keyName(d.EncryptionKey) != keyName(source.EncryptionKey):
		why = "The disk must use the encryption key of the instant snapshot."
	default:
		return nil
	}
	return invalid("resource.sourceInstantSnapshot", s.SelfLink, why)
}

func zoneNames(d *disk) string {
	return strings.Join(slices.Sorted(slices.Values(d.ReplicaZones)), " ")
}

// InstantSnapshots returns every project's instant snapshots, oldest first.
func (e *Emulator) InstantSnapshots() []Snapshot {
	return gather(e, func(s *scope) []*snapshot { return s.instantSnapshots },
		func(s *snapshot) Snapshot { return s.Snapshot })
}

// InstantSnapshotGroups returns every project's instant snapshot groups, oldest first.
func (e *Emulator) InstantSnapshotGroups() []InstantSnapshotGroup {
	return gather(e, func(s *scope) []*group { return s.instantGroups },
		func(g *group) InstantSnapshotGroup { return g.InstantSnapshotGroup })
}

// InstantSnapshotGroup is the instant snapshots of a consistency group. Each member names it; it does not list them.
type InstantSnapshotGroup struct {
	Resource
	Status                 string `json:"status,omitempty"`
	Zone                   string `json:"zone,omitempty"`
	Region                 string `json:"region,omitempty"`
	SourceConsistencyGroup string `json:"sourceConsistencyGroup,omitempty"`
}
