package gce

import (
	"strings"
	"time"

	"github.com/platter-csi/platter/pkg/cloud"
)

// scope is a zone, a region or, with neither, a whole project.
type scope struct{ project, zone, region string }

func (s scope) global() bool { return s.zone == "" && s.region == "" }

// location is zones/Z or regions/R.
func (s scope) location() string { return cloud.DiskID{Zone: s.zone, Region: s.region}.Scope() }

func (s scope) path() string {
	if s.global() {
		return "projects/" + s.project + "/global"
	}
	return "projects/" + s.project + "/" + s.location()
}

func scopeOfDisk(id cloud.DiskID) scope { return scope{id.Project, id.Zone, id.Region} }

func scopeOfInstance(id cloud.InstanceID) scope { return scope{project: id.Project, zone: id.Zone} }

func scopeOfLink(link string) scope {
	parts := append(strings.Split(relative(link), "/"), "", "", "", "")
	switch parts[2] {
	case "zones":
		return scope{project: parts[1], zone: parts[3]}
	case "regions":
		return scope{project: parts[1], region: parts[3]}
	}
	return scope{project: parts[1]}
}

// relative drops a link's host and API version, which need not be the ones that were called.
func relative(link string) string { return link[strings.Index(link, "/projects/")+1:] }

func lastPart(link string) string { return link[strings.LastIndexByte(link, '/')+1:] }

func lastParts(links []string) []string {
	var names []string
	for _, link := range links {
		names = append(names, lastPart(link))
	}
	return names
}

// diskOfLink is zero for anything but a disk: a local SSD has no link.
func diskOfLink(link string) cloud.DiskID {
	if link == "" {
		return cloud.DiskID{}
	}
	id, _ := cloud.ParseDiskID(relative(link))
	return id
}

// timeOf is zero for a timestamp that was left out.
func timeOf(timestamp string) time.Time {
	if timestamp == "" {
		return time.Time{}
	}
	t, _ := time.Parse(time.RFC3339, timestamp)
	return t
}

// optional leaves a zero value out of a request.
func optional[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}

// tagBindings uses the API's namespaced form, which needs no look-up in Resource Manager.
func tagBindings(tags []cloud.ResourceTag) map[string]string {
	bindings := make(map[string]string, len(tags))
	for _, tag := range tags {
		bindings[tag.Parent+"/"+tag.Key] = tag.Value
	}
	return bindings
}
