package emulator

import (
	"net/http"
	"slices"
	"strings"
)

// route is the shape of a request. For
// POST /compute/v1/projects/P/zones/Z/disks/D/resize it is {POST, zones, disks, true, resize}.
type route struct {
	verb, scope, collection string
	named                   bool
	action                  string
}

type handler func(*request) (any, *Error)

type method struct {
	name, permission string
	handle           handler
	// write methods return an operation.
	write bool
	// heavy methods draw on the quota for heavy-weight reads.
	heavy bool
}

// The scopes of routes, other than global.
const (
	zonal      = "zones"
	regional   = "regions"
	aggregated = "aggregated"
	// catalogue routes describe the zones and regions themselves.
	catalogue = "catalogue"
	tagging   = "v3"
)

// shapes gives the route of each kind of method. Any other is a POST to a named resource.
var shapes = map[string]route{
	"get":            {verb: http.MethodGet, named: true},
	"list":           {verb: http.MethodGet},
	"aggregatedList": {verb: http.MethodGet},
	"getNamespaced":  {verb: http.MethodGet, named: true},
	"insert":         {verb: http.MethodPost},
	"delete":         {verb: http.MethodDelete, named: true},
	"update":         {verb: http.MethodPatch, named: true},
}

var methods = map[route]method{}

// define adds the method called resource.kind.
func define(scope, collection, name, permission string, handle handler) {
	_, kind, _ := strings.Cut(name, ".")
	shape, ok := shapes[kind]
	if !ok {
		shape = route{verb: http.MethodPost, named: true, action: kind}
	}
	shape.scope, shape.collection = scope, collection
	methods[shape] = method{
		name: name, permission: permission, handle: handle,
		write: shape.verb != http.MethodGet && kind != "wait",
		heavy: kind == "wait" || scope == aggregated,
	}
}

// MethodNames lists the methods that are served, as Call and Calls name them.
func MethodNames() (names []string) {
	for _, m := range methods {
		names = append(names, m.name)
	}
	slices.Sort(names)
	return names
}

func init() {
	defineDisks()
	defineInstances()
	defineSnapshots()
	defineInstantSnapshots()
	definePolicies()
	defineOperations()
	defineCatalogue()
	define(tagging, "tagValues", "tagValues.getNamespaced", "resourcemanager.tagValues.get", (*request).getTagValue)
	define(tagging, "tagKeys", "tagKeys.getNamespaced", "resourcemanager.tagKeys.get", (*request).getTagKey)
}

func defineDisks() {
	disks := func(_ *request, s *scope) collection[*disk] { return s.disks }
	for scope, api := range map[string]string{zonal: "disks", regional: "regionDisks"} {
		define(scope, "disks", api+".get", "compute.disks.get", get(disks))
		define(scope, "disks", api+".list", "compute.disks.list", list("disk", disks))
		define(scope, "disks", api+".insert", "compute.disks.create", mutation("insert", (*request).insertDisk))
		define(scope, "disks", api+".delete", "compute.disks.delete", mutation("delete", (*request).deleteDisk))
		define(scope, "disks", api+".resize", "compute.disks.resize", mutation("resizeDisk", (*request).resizeDisk))
		define(scope, "disks", api+".update", "compute.disks.update", mutation("update", (*request).updateDisk))
		define(scope, "disks", api+".setLabels", "compute.disks.setLabels", mutation("setLabels", (*request).setDiskLabels))
		define(scope, "disks", api+".createSnapshot", "compute.disks.createSnapshot",
			mutation("createSnapshot", (*request).snapshotDisk))
	}
	define(aggregated, "disks", "disks.aggregatedList", "compute.disks.list",
		aggregatedList("disk", disks, zonal, regional))
}

func defineInstances() {
	instances := func(_ *request, s *scope) collection[*instance] { return s.instances }
	define(zonal, "instances", "instances.get", "compute.instances.get", get(instances))
	define(zonal, "instances", "instances.list", "compute.instances.list", list("instance", instances))
	define(aggregated, "instances", "instances.aggregatedList", "compute.instances.list",
		aggregatedList("instance", instances, zonal))
	define(zonal, "instances", "instances.attachDisk", "compute.instances.attachDisk",
		mutation("attachDisk", (*request).attachDisk))
	define(zonal, "instances", "instances.detachDisk", "compute.instances.detachDisk",
		mutation("detachDisk", (*request).detachDisk))
	define(zonal, "instances", "instances.stop", "compute.instances.stop",
		mutation("stop", changeInstance((*Emulator).stop)))
	define(zonal, "instances", "instances.start", "compute.instances.start",
		mutation("start", changeInstance((*Emulator).start)))
	define(zonal, "instances", "instances.delete", "compute.instances.delete",
		mutation("delete", changeInstance((*Emulator).destroy)))
}

func defineSnapshots() {
	for _, kind := range []string{"snapshot", "image"} {
		api := kind + "s"
		members := func(_ *request, s *scope) collection[*snapshot] { return *s.copies(api) }
		define(global, api, api+".get", "compute."+api+".get", get(members))
		define(global, api, api+".list", "compute."+api+".list", list(kind, members))
		define(global, api, api+".insert", "compute."+api+".create", mutation("insert", (*request).insertSnapshot))
		define(global, api, api+".delete", "compute."+api+".delete", mutation("delete", (*request).deleteSnapshot))
		define(global, api, api+".setLabels", "compute."+api+".setLabels",
			mutation("setLabels", (*request).setSnapshotLabels))
	}
}

func defineOperations() {
	operations := func(_ *request, s *scope) collection[*operation] { return s.recentOperations() }
	for scope, api := range map[string]string{
		zonal: "zoneOperations", regional: "regionOperations", global: "globalOperations",
	} {
		define(scope, "operations", api+".get", "compute."+api+".get", get(operations))
		define(scope, "operations", api+".list", "compute."+api+".list", list("operation", operations))
		define(scope, "operations", api+".wait", "compute."+api+".get", (*request).wait)
	}
	define(aggregated, "operations", "globalOperations.aggregatedList", "compute.globalOperations.list",
		aggregatedList("operation", operations, zonal, regional, global))
}

func defineCatalogue() {
	define(catalogue, "zones", "zones.get", "compute.zones.get", get((*request).zones))
	define(catalogue, "zones", "zones.list", "compute.zones.list", list("zone", (*request).zones))
	define(catalogue, "regions", "regions.get", "compute.regions.get", get((*request).regions))
	define(catalogue, "regions", "regions.list", "compute.regions.list", list("region", (*request).regions))
	for scope, api := range map[string]string{zonal: "diskTypes", regional: "regionDiskTypes"} {
		define(scope, "diskTypes", api+".get", "compute.diskTypes.get", get((*request).diskTypes))
		define(scope, "diskTypes", api+".list", "compute.diskTypes.list", list("diskType", (*request).diskTypes))
	}
	define(aggregated, "diskTypes", "diskTypes.aggregatedList", "compute.diskTypes.list",
		aggregatedList("diskType", (*request).diskTypes, zonal, regional))
	define(zonal, "machineTypes", "machineTypes.get", "compute.machineTypes.get", (*request).getMachineType)
}
