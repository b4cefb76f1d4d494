package emulator

import (
	"fmt"
	"slices"
)

// entry is a zone, a region, a disk type or a machine type. Each sets only its own fields.
type entry struct {
	Resource
	Status string `json:"status,omitempty"`
	Zone   string `json:"zone,omitempty"`
	Region string `json:"region,omitempty"`

	Zones  []string `json:"zones,omitempty"`
	Quotas []quota  `json:"quotas,omitempty"`

	ValidDiskSize string `json:"validDiskSize,omitempty"`
	DefaultGiB    int64  `json:"defaultDiskSizeGb,omitempty,string"`

	CPUs      int   `json:"guestCpus,omitempty"`
	MaxDisks  int   `json:"maximumPersistentDisks,omitempty"`
	SharedCPU *bool `json:"isSharedCpu,omitempty"`
}

type quota struct {
	Metric string `json:"metric,omitempty"`
	Limit  *int64 `json:"limit,omitempty"`
	Usage  *int64 `json:"usage,omitempty"`
}

// view needs no copy, since each request builds its own entries.
func (e *entry) view(bool) any { return e }

func (s *scope) entry(kind string) *entry {
	e := &entry{Status: "UP", Resource: Resource{
		Kind: "compute#" + kind, ID: s.location.id, Name: s.location.name, Description: s.location.name, SelfLink: s.link,
	}}
	if s.location.state == Down {
		e.Status = "DOWN"
	}
	return e
}

func (r *request) zones(s *scope) (zones collection[*entry]) {
	for _, l := range r.sortedLocations {
		if l.isZone() {
			zone := s.project.in(l).entry("zone")
			zone.Region = s.project.in(l.region).link
			zones = append(zones, zone)
		}
	}
	return zones
}

func (r *request) regions(s *scope) (regions collection[*entry]) {
	for _, l := range r.sortedLocations {
		if l.isRegion() {
			regions = append(regions, r.region(s.project.in(l)))
		}
	}
	return regions
}

func (e *Emulator) region(s *scope) *entry {
	region := s.entry("region")
	for _, l := range e.sortedLocations {
		if l.region == s.location {
			region.Zones = append(region.Zones, s.project.in(l).link)
		}
	}
	for _, metric := range capacityMetrics {
		region.Quotas = append(region.Quotas, quota{metric, new(s.usage.limit(metric)), new(s.usage.usedGiB[metric])})
	}
	return region
}

func (*request) diskTypes(s *scope) (types collection[*entry]) {
	for _, t := range diskTypes {
		if t.offeredIn(s.location) {
			e := &entry{
				Resource: Resource{
					Kind: "compute#diskType", Name: t.name, Description: t.name, SelfLink: s.linkTo("diskTypes", t.name),
				},
				ValidDiskSize: fmt.Sprintf("%dGB-%dGB", t.leastIn(s.location), t.most), DefaultGiB: t.byDefault,
			}
			e.Zone, e.Region = s.links()
			types = append(types, e)
		}
	}
	return types
}

func (r *request) getMachineType() (any, *Error) {
	m := parseMachine(r.target.name, false)
	return &entry{
		Resource: Resource{Kind: "compute#machineType", Name: m.name, SelfLink: r.target.link()},
		Zone:     r.target.scope.location.name, CPUs: m.size, MaxDisks: m.diskLimit(),
		SharedCPU: new(slices.Contains(sharedCore, m.name)),
	}, nil
}
