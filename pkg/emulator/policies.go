package emulator

import (
	"cmp"
	"slices"
)

const (
	policies = "resourcePolicies"

	maxGroupDisks = 128
)

// ResourcePolicy is a consistency group. Policies of other kinds can only be referred to; see AddReference.
type ResourcePolicy struct {
	Resource
	Status           string    `json:"status,omitempty"`
	Region           string    `json:"region,omitempty"`
	ConsistencyGroup *struct{} `json:"diskConsistencyGroupPolicy,omitempty"`
}

type policy struct {
	ResourcePolicy
	scope  *scope
	hidden bool
	// readers counts the instant snapshot groups that are being cut from it.
	readers int
	// joined may still hold disks that have left or are gone.
	joined []*disk
}

func (p *policy) listed() bool  { return !p.hidden }
func (p *policy) view(bool) any { return new(p.ResourcePolicy) }

func (p *policy) disks() []*disk {
	p.joined = slices.DeleteFunc(p.joined, func(d *disk) bool { return d.gone || d.consistencyGroup != p })
	return slices.Clone(p.joined)
}

func definePolicies() {
	members := func(_ *request, s *scope) collection[*policy] { return s.policies }
	method := func(kind, permission string, handle handler) {
		define(regional, policies, policies+"."+kind, "compute.resourcePolicies."+permission, handle)
	}
	method("get", "get", get(members))
	method("list", "list", list("resourcePolicy", members))
	method("insert", "create", mutation("insert", (*request).insertPolicy))
	method("delete", "delete", mutation("delete", (*request).deletePolicy))
	for scope, api := range map[string]string{zonal: "disks", regional: "regionDisks"} {
		define(scope, "disks", api+".addResourcePolicies", "compute.disks.addResourcePolicies",
			mutation("addResourcePolicies", changePolicies((*request).checkJoin, (*disk).join)))
		define(scope, "disks", api+".removeResourcePolicies", "compute.disks.removeResourcePolicies",
			mutation("removeResourcePolicies", changePolicies((*request).checkLeave, (*disk).leave)))
	}
}

func (r *request) insertPolicy() (*job, *Error) {
	var body struct {
		Name, Description          string
		DiskConsistencyGroupPolicy *struct{}
	}
	if err := r.decode(&body); err != nil {
		return nil, err
	}
	r.target.name = body.Name
	if _, err := r.checkInsertion(insertion{Name: body.Name, Description: body.Description}, policies); err != nil {
		return nil, err
	}
	home := r.target.scope
	switch {
	case body.DiskConsistencyGroupPolicy == nil:
		return nil, invalid("resource", body.Name, "The emulator makes only policies with diskConsistencyGroupPolicy.")
	case home.policies.taken(body.Name):
		return nil, alreadyExists(r.target.link())
	}
	p := &policy{scope: home, hidden: true, ResourcePolicy: ResourcePolicy{
		Resource: r.newResource("resourcePolicy", r.target, body.Description),
		Status:   creating, Region: home.link, ConsistencyGroup: body.DiskConsistencyGroupPolicy,
	}}
	return &job{
		target: &p.Resource,
		accept: func() { home.policies.add(p) },
		start:  func() *Error { p.hidden = false; return nil },
		steps:  []step{{r.config.Latency.Policy, func() *Error { p.Status = ready; return nil }}},
		undo:   func() { home.policies.remove(p) },
	}, nil
}

func (r *request) deletePolicy() (*job, *Error) {
	p, err := r.target.scope.policies.find(r.target)
	if err != nil {
		return nil, err
	}
	if disks := p.disks(); len(disks) > 0 {
		return nil, inUse(p.SelfLink, disks[0].SelfLink)
	}
	if p.Status != ready || p.readers > 0 {
		return nil, notReady(p.SelfLink)
	}
	return &job{
		target: &p.Resource,
		accept: func() { p.Status = deleting },
		steps:  []step{{r.config.Latency.Policy, func() *Error { p.scope.policies.remove(p); return nil }}},
		undo:   func() { p.Status = ready },
	}, nil
}

// policyRef is a policy that a disk can have. group is nil unless it is a consistency group.
type policyRef struct {
	link  string
	group *policy
}

// changePolicies plans a disk's joining or leaving of a policy. The check runs again when its turn comes.
func changePolicies(
	check func(*request, *disk, string) (policyRef, *Error), apply func(*disk, policyRef),
) func(*request) (*job, *Error) {
	return func(r *request) (*job, *Error) {
		var body struct{ ResourcePolicies []string }
		d, err := r.target.disk()
		if err = cmp.Or(err, r.decode(&body)); err != nil {
			return nil, err
		}
		if len(body.ResourcePolicies) != 1 {
			return nil, invalid(policies, body.ResourcePolicies, "Name exactly one resource policy.")
		}
		change := func() *Error {
			ref, err := check(r, d, body.ResourcePolicies[0])
			if err = cmp.Or(d.checkReady(), err); err == nil {
				apply(d, ref)
			}
			return err
		}
		_, err = check(r, d, body.ResourcePolicies[0])
		return &job{target: &d.Resource, queue: &d.queue, steps: []step{{r.config.Latency.Policy, change}}}, err
	}
}

func (r *request) checkJoin(d *disk, link string) (policyRef, *Error) {
	ref, err := r.follow(policies, link, policies)
	if err != nil {
		return policyRef{}, err
	}
	if slices.Contains(d.ResourcePolicies, ref.link()) {
		return policyRef{}, invalidUsage("The disk '%s' has the resource policy '%s' already.", d.Name, ref.name)
	}
	p, err := ref.scope.policies.find(ref)
	if err != nil {
		link, err := r.use(policies, link, policies, d.scope.location.area())
		return policyRef{link: link}, err
	}
	switch {
	case ref.scope != d.scope.area():
		err = invalid(policies, link, "A consistency group must be in the project and region of its disks.")
	case p.Status != ready:
		err = notReady(p.SelfLink)
	case d.consistencyGroup != nil:
		err = invalidUsage("The disk '%s' is in the consistency group '%s' already.", d.Name, d.consistencyGroup.Name)
	case len(p.disks()) >= maxGroupDisks:
		err = invalidUsage("A consistency group can have at most %d disks.", maxGroupDisks)
	}
	return policyRef{p.SelfLink, p}, cmp.Or(r.require("compute.resourcePolicies.use"), err)
}

func (d *disk) join(ref policyRef) {
	d.ResourcePolicies = append(slices.Clone(d.ResourcePolicies), ref.link)
	if p := ref.group; p != nil {
		p.joined = append(p.disks(), d)
		d.consistencyGroup = p
	}
}

func (r *request) checkLeave(d *disk, link string) (policyRef, *Error) {
	ref, err := r.follow(policies, link, policies)
	if err != nil {
		return policyRef{}, err
	}
	if !slices.Contains(d.ResourcePolicies, ref.link()) {
		return policyRef{}, invalidUsage("The disk '%s' does not have the resource policy '%s'.", d.Name, ref.name)
	}
	return policyRef{link: ref.link()}, nil
}

func (d *disk) leave(ref policyRef) {
	d.ResourcePolicies = slices.DeleteFunc(slices.Clone(d.ResourcePolicies), func(l string) bool { return l == ref.link })
	if d.consistencyGroup != nil && d.consistencyGroup.SelfLink == ref.link {
		d.consistencyGroup = nil
	}
}

// ResourcePolicies returns every project's consistency groups, oldest first.
func (e *Emulator) ResourcePolicies() []ResourcePolicy {
	return gather(e, func(s *scope) []*policy { return s.policies },
		func(p *policy) ResourcePolicy { return p.ResourcePolicy })
}
