package params

import (
	"cmp"
	"slices"

	"github.com/platter-csi/platter/internal/filesystem"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
)

// dynamicType leaves the choice between two disk types to the node that needs the disk.
const dynamicType = "dynamic"

// Class is a StorageClass's parameters.
type Class struct {
	// Type is a disk type, or "dynamic" until Resolve has chosen one.
	Type string
	// WasDynamic is set once Resolve has chosen the type of a dynamic class.
	WasDynamic bool
	Regional   bool
	// MultiZone asks for a read-only copy of the disk in every zone.
	MultiZone bool
	// AllowedZones is sorted, and empty if any zone will do. If the class names pools, it has only zones with one.
	AllowedZones []string
	FSType       filesystem.Type
	Format       filesystem.Options
	cloud.Performance
	ForceAttach       bool
	KMSKey            string
	Confidential      bool
	StoragePools      []StoragePool
	SnapshotSchedules []string
	Labels            LabelTemplates
	ResourceTags      []cloud.ResourceTag
	DiskTypeTopology  bool
	// IgnoredDiskTypeTopology is a value of use-allowed-disk-topology that is neither true nor false.
	IgnoredDiskTypeTopology string
	// Tags name the PVC, if the sidecar did.
	Tags cloud.Tags

	pdType, hyperdiskType string
	preferPD              bool
}

// ParseClass reads a StorageClass's parameters, as they stand in the class or as the sidecar sends them.
func ParseClass(parameters map[string]string) (Class, error) {
	c, err := classTable.parse(parameters)
	if err != nil {
		return c, err
	}
	c.Regional = c.Regional || cloud.LookupDiskType(c.Type).RegionalOnly
	if len(c.StoragePools) > 0 && len(c.zonesWithPool()) == 0 {
		return c, driver.Invalid("none of the storage-pools is in the allowed-zones %v; add a pool in one of them",
			c.AllowedZones)
	}
	// A dynamic class may yet choose a type that is in no pool.
	if c.Type != dynamicType {
		c.AllowedZones = c.zonesWithPool()
	}
	// The sidecar keeps its own fstype key to itself, but what another filesystem takes, the default takes too.
	if err := c.Format.Validate(cmp.Or(c.FSType, filesystem.Default)); err != nil {
		return c, driver.Invalid("StorageClass parameter %v", err)
	}
	return c, c.check()
}

// zonesWithPool narrows AllowedZones to those with one of the class's pools, if it names any.
func (c Class) zonesWithPool() []string {
	if len(c.StoragePools) == 0 {
		return c.AllowedZones
	}
	var zones []string
	for _, pool := range c.StoragePools {
		if len(c.AllowedZones) == 0 || slices.Contains(c.AllowedZones, pool.Zone) {
			zones = append(zones, pool.Zone)
		}
	}
	slices.Sort(zones)
	return zones
}

// check refuses parameters that contradict each other or the disk type.
func (c Class) check() error {
	facts := cloud.LookupDiskType(c.Type)
	switch {
	case c.ForceAttach && !c.Regional && c.Type != dynamicType:
		return driver.Invalid("availability-class: regional-hard-failover needs a regional disk; " +
			"add replication-type: regional-pd")
	case c.Regional && facts.RegionalMinGiB == 0:
		return driver.Invalid("type %s cannot be regional; remove replication-type, or use type %s",
			c.Type, cmp.Or(facts.ClonesTo, "pd-balanced"))
	case c.Regional && len(c.AllowedZones) == 1:
		return driver.Invalid("a regional disk needs two zones, and the class allows only %s; "+
			"list another in allowed-zones", c.AllowedZones[0])
	case c.Regional && c.MultiZone:
		return driver.Invalid("a multi-zone volume is made of zonal disks; " +
			"remove enable-multi-zone-provisioning, or make the class zonal")
	case c.Confidential && c.KMSKey == "":
		return driver.Invalid("enable-confidential-storage needs a key; add disk-encryption-kms-key")
	case len(c.StoragePools) > 0 && (!facts.StoragePools || c.Regional || c.Confidential):
		return driver.Invalid("storage-pools hold only zonal hyperdisk-balanced and hyperdisk-throughput disks " +
			"that are not confidential; change the class's type or remove the pools")
	}
	return c.CheckRates(c.Type)
}

// CheckRates refuses a rate that the class sets and the disk type lacks.
func (c Class) CheckRates(diskType string) error {
	const advice = "remove the setting, or use a type such as hyperdisk-balanced"
	facts := cloud.LookupDiskType(diskType)
	c = c.Resolve(diskType)
	switch {
	case c.IOPS > 0 && !facts.IOPS.Settable:
		return driver.Invalid("type %s has no provisioned IOPS; %s", diskType, advice)
	case c.ThroughputMiB > 0 && !facts.Throughput.Settable:
		return driver.Invalid("type %s has no provisioned throughput; %s", diskType, advice)
	}
	return nil
}

// With returns the class with the controller's extras under it and a VolumeAttributesClass over it.
func (c Class) With(extras Extras, attributes Attributes) Class {
	c.Labels = attributes.Labels.over(c.Labels.over(extras.Labels))
	c.ResourceTags = extras.tagsUnder(c.ResourceTags)
	c.IOPS = cmp.Or(attributes.IOPS, c.IOPS)
	c.ThroughputMiB = cmp.Or(attributes.ThroughputMiB, c.ThroughputMiB)
	if c.WasDynamic {
		return c.withoutUnsupported()
	}
	return c
}

// Types lists the disk types that the class can make, the preferred one first.
func (c Class) Types() []string {
	if c.Type != dynamicType {
		return []string{c.Type}
	}
	hyperdisk := c.hyperdiskType
	if c.Regional {
		hyperdisk = cmp.Or(cloud.LookupDiskType(hyperdisk).ClonesTo, hyperdisk)
	}
	if c.preferPD {
		return []string{c.pdType, hyperdisk}
	}
	return []string{hyperdisk, c.pdType}
}

// TypeFor chooses among Types for a node with these labels or topology segments.
func (c Class) TypeFor(nodeLabels map[string]string) string {
	types := c.Types()
	if len(types) == 1 {
		return types[0]
	}
	machine := cloud.MachineOfNode(nodeLabels)
	taken := slices.IndexFunc(types, func(t string) bool { return machine.Takes(c.Resolve(t).Kind()) })
	return types[max(taken, 0)]
}

// Kind is what decides which machines take the class's disks.
func (c Class) Kind() cloud.DiskKind { return cloud.DiskKind{Type: c.Type, Regional: c.Regional} }

// Resolve gives a dynamic class one of its Types, and drops the
// parameters that were meant for the other. Any other class stays as it is.
func (c Class) Resolve(diskType string) Class {
	if c.Type != dynamicType {
		return c
	}
	c.Type, c.WasDynamic = diskType, true
	c.Regional = c.Regional || cloud.LookupDiskType(diskType).RegionalOnly
	return c.withoutUnsupported()
}

// withoutUnsupported drops the parameters that the class's type does not have.
func (c Class) withoutUnsupported() Class {
	facts := cloud.LookupDiskType(c.Type)
	if !facts.IOPS.Settable {
		c.IOPS = 0
	}
	if !facts.Throughput.Settable {
		c.ThroughputMiB = 0
	}
	if !facts.StoragePools {
		c.StoragePools = nil
	}
	c.AllowedZones = c.zonesWithPool()
	if facts.Hyperdisk() && !c.Regional {
		c.ForceAttach = false
	}
	return c
}
