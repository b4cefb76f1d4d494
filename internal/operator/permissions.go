package operator

// Permissions lists every IAM permission that the controller uses. Tests give
// the emulator this list and no more. It can neither attach nor detach a disk.
var Permissions = []string{
	"compute.disks.addResourcePolicies",
	"compute.disks.create",
	"compute.disks.createSnapshot",
	"compute.disks.createTagBinding",
	"compute.disks.delete",
	"compute.disks.get",
	"compute.disks.list",
	"compute.disks.setLabels",
	"compute.globalOperations.get",
	"compute.globalOperations.list",
	"compute.images.list",
	"compute.instances.get",
	"compute.instances.useReadOnly", // Google lists it for snapshots of regional disks
	"compute.instantSnapshotGroups.useReadOnly",
	"compute.instantSnapshots.get",
	"compute.instantSnapshots.useReadOnly",
	"compute.regionOperations.get",
	"compute.regionOperations.list",
	"compute.regions.get",
	"compute.resourcePolicies.use",
	"compute.snapshots.create",
	"compute.snapshots.delete",
	"compute.snapshots.get",
	"compute.snapshots.list",
	"compute.snapshots.setLabels",
	"compute.snapshots.useReadOnly",
	"compute.storagePools.use",
	"compute.zoneOperations.get",
	"compute.zoneOperations.list",
	"compute.zones.list",
}
