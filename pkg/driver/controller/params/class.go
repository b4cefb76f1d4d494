package params

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/platter-csi/platter/internal/filesystem"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
)

// dynamicType leaves the choice between two disk types to the node that needs the disk.
const dynamicType = "dynamic"

// Class is a StorageClass's parameters.
type Class struct {
	// Type is a disk type, or "dynamic" until Resolve has chosen one.
	Type     string
	Regional bool
	// AllowedZones is sorted, and empty if any zone will do. It has only zones with a pool, if the class names pools.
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
	// WasDynamic is set once Resolve has chosen the type of a dynamic class.
	WasDynamic bool
	// Tags name the claim, if the sidecar did.
	Tags cloud.Tags

	pdType, hyperdiskType string
	preferPD              bool
}

const (
	iopsDoc       = "Provisioned I/O operations per second, such as `3000` or `3k`."
	throughputDoc = "Provisioned throughput. `250`, `250Mi` and `250MiB/s` all mean 250 MiB/s; a bare number above 2,097,152 is bytes."
	labelsDoc     = "Disk labels: `key=value,key=value`. A value may hold `${pvc.name}`, `${pvc.namespace}` and `${pv.name}`."
	tagsDoc       = "Resource Manager tags: `PARENT/KEY/VALUE,...`, where the parent is an organisation's number or a project's ID. They override `--extra-tags`."
)

var classTable = table[Class]{kind: "StorageClass", parameters: append([]parameter[Class]{
	{
		key: "type", preset: "pd-standard",
		doc: "The disk type: `" + strings.Join(cloud.DiskTypeNames(), "`, `") + "`, or a newer one, which the cloud judges. " +
			"`dynamic` chooses between `pd-type` and `hyperdisk-type` by what the node can attach.",
		set: into(parseName, func(c *Class) *string { return &c.Type }),
	}, {
		key: "replication-type", preset: "none",
		doc: "`none`, or `regional-pd` for a disk that is replicated over two zones.",
		set: into(either("none", "regional-pd"), func(c *Class) *bool { return &c.Regional }),
	}, {
		key: "availability-class", preset: "none",
		doc: "`none`, or `regional-hard-failover` to take a regional disk by force from a node that still holds it.",
		set: into(either("none", "regional-hard-failover"), func(c *Class) *bool { return &c.ForceAttach }),
	}, {
		key: "allowed-zones", aliases: []string{"zones", "zone"},
		doc: "The zones in which disks may be made, separated by commas.",
		set: into(ParseZones, func(c *Class) *[]string { return &c.AllowedZones }),
	}, {
		key: "fstype", aliases: []string{sidecarPrefix + "fstype"},
		doc: "`ext4`, `ext3`, `ext2`, `xfs` or `btrfs`. Without it, volumes get ext4.",
		set: into(filesystem.Parse, func(c *Class) *filesystem.Type { return &c.FSType }),
	}, {
		key: filesystem.BlockSizeKey,
		doc: "The filesystem's block size, such as `4096` or `4k`: 1024, 2048 or 4096, and for btrfs only 4096.",
		set: into(parseFormatSize, func(c *Class) *int64 { return &c.Format.BlockSize }),
	}, {
		key: filesystem.InodeSizeKey,
		doc: "The inode size, a power of two: from 128 to the block size for ext3 and ext4, from 512 to half of it for XFS.",
		set: into(parseFormatSize, func(c *Class) *int64 { return &c.Format.InodeSize }),
	}, {
		key: filesystem.BytesPerInodeKey,
		doc: "The space for which ext3 or ext4 makes one inode, from the block size to `64Mi`.",
		set: into(parseFormatSize, func(c *Class) *int64 { return &c.Format.BytesPerInode }),
	}, {
		key: "provisioned-iops-on-create", doc: iopsDoc,
		set: into(parseIOPS, func(c *Class) *int64 { return &c.IOPS }),
	}, {
		key: "provisioned-throughput-on-create", doc: throughputDoc,
		set: into(parseThroughput, func(c *Class) *int64 { return &c.ThroughputMiB }),
	}, {
		key: "labels", doc: labelsDoc + " They override `--extra-labels`.",
		set: into(ParseLabels, func(c *Class) *LabelTemplates { return &c.Labels }),
	}, {
		key: "resource-tags", doc: tagsDoc,
		set: into(ParseResourceTags, func(c *Class) *[]cloud.ResourceTag { return &c.ResourceTags }),
	}, {
		key: "snapshot-schedules",
		doc: "Names of existing snapshot schedules (resource policies) in the disk's project and region, separated by commas.",
		set: into(parseNames, func(c *Class) *[]string { return &c.SnapshotSchedules }),
	}, {
		key: "disk-encryption-kms-key",
		doc: "The Cloud KMS key that encrypts the disk: `projects/P/locations/L/keyRings/R/cryptoKeys/K`.",
		set: into(parseKMSKey, func(c *Class) *string { return &c.KMSKey }),
	}, {
		key: "enable-confidential-storage", preset: "false",
		doc: "`true` makes a Confidential Hyperdisk. It needs `disk-encryption-kms-key`.",
		set: into(parseBool, func(c *Class) *bool { return &c.Confidential }),
	}, {
		key: "storage-pools",
		doc: "`projects/P/zones/Z/storagePools/NAME,...`, one for each zone. Disks are made only in these zones. Not for regional or confidential disks, or clones.",
		set: into(parseStoragePools, func(c *Class) *[]StoragePool { return &c.StoragePools }),
	}, {
		key: "use-allowed-disk-topology", aliases: []string{"use-allowed-disk-topologies"}, preset: "false",
		doc: "`true` keeps the volume's pods on nodes labelled `" + driver.DiskTypeKeyPrefix + "TYPE=true`.",
		set: into(parseBool, func(c *Class) *bool { return &c.DiskTypeTopology }),
	}, {
		key: "pd-type", preset: "pd-balanced", doc: "With `type: dynamic`, the type for nodes that take only persistent disks.",
		set: into(parseName, func(c *Class) *string { return &c.pdType }),
	}, {
		key: "hyperdisk-type", preset: "hyperdisk-balanced", doc: "With `type: dynamic`, the type for nodes that take only Hyperdisks.",
		set: into(parseName, func(c *Class) *string { return &c.hyperdiskType }),
	}, {
		key: "disk-type-preference", preset: "hyperdisk-type",
		doc: "With `type: dynamic`, `pd-type` or `hyperdisk-type`: the choice when the node takes both or neither.",
		set: into(either("hyperdisk-type", "pd-type"), func(c *Class) *bool { return &c.preferPD }),
	}, {
		key: "enable-multi-zone-provisioning", preset: "false", doc: "Only `false`: multi-zone volumes are not supported.",
		set: refuseMultiZone,
	}, {
		key: "data-cache-size", doc: "Refused: GKE's data cache is not supported.", set: refuseDataCache,
	}, {
		key: "data-cache-mode", doc: "Refused, like `data-cache-size`.", set: refuseDataCache,
	},
	{key: "access-mode", doc: "No effect: the claim's access modes decide.", set: ignore},
	{key: "csiprovisionersecretname", doc: "No effect.", set: ignore},
	{key: "csiprovisionersecretnamespace", doc: "No effect.", set: ignore},
}, claimMetadata(func(c *Class) *cloud.Tags { return &c.Tags })...)}

func ignore(*Class, string) error { return nil }

func refuseMultiZone(_ *Class, value string) error {
	on, err := parseBool(value)
	if on {
		return errors.New("multi-zone volumes are not supported; restore one claim in each zone from a snapshot instead")
	}
	return err
}

func refuseDataCache(*Class, string) error {
	return errors.New("GKE's data cache is not supported; use a class without it")
}

// ParseClass reads a StorageClass's parameters, as they stand in the class or as the sidecar sends them.
func ParseClass(parameters map[string]string) (Class, error) {
	c, err := classTable.parse(parameters)
	if err != nil {
		return c, err
	}
	c.Regional = c.Regional || cloud.LookupDiskType(c.Type).RegionalOnly
	if err := c.narrowToPools(); err != nil {
		return c, err
	}
	// The sidecar keeps its own fstype key to itself, but what another filesystem takes, the default takes too.
	if err := c.Format.Validate(cmp.Or(c.FSType, filesystem.Default)); err != nil {
		return c, driver.Invalid("StorageClass parameter %v", err)
	}
	return c, c.check()
}

func (c *Class) narrowToPools() error {
	if len(c.StoragePools) == 0 {
		return nil
	}
	var zones []string
	for _, pool := range c.StoragePools {
		if len(c.AllowedZones) == 0 || slices.Contains(c.AllowedZones, pool.Zone) {
			zones = append(zones, pool.Zone)
		}
	}
	if len(zones) == 0 {
		return driver.Invalid("none of the storage-pools is in the allowed-zones %v; add a pool in one of them", c.AllowedZones)
	}
	slices.Sort(zones)
	c.AllowedZones = zones
	return nil
}

// check refuses parameters that contradict each other or the disk type.
func (c Class) check() error {
	facts := cloud.LookupDiskType(c.Type)
	switch {
	case c.ForceAttach && !c.Regional:
		return driver.Invalid("availability-class: regional-hard-failover needs a regional disk; add replication-type: regional-pd")
	case c.Regional && facts.RegionalMinGiB == 0:
		return driver.Invalid("type %s cannot be regional; remove replication-type, or use type %s", c.Type, cmp.Or(facts.ClonesTo, "pd-balanced"))
	case c.Regional && len(c.AllowedZones) == 1:
		return driver.Invalid("a regional disk needs two zones, and the class allows only %s; list another in allowed-zones", c.AllowedZones[0])
	case c.Confidential && c.KMSKey == "":
		return driver.Invalid("enable-confidential-storage needs a key; add disk-encryption-kms-key")
	case len(c.StoragePools) > 0 && (!facts.StoragePools || c.Regional || c.Confidential):
		return driver.Invalid("storage-pools hold only zonal hyperdisk-balanced and hyperdisk-throughput disks that are not confidential; change the class's type or remove the pools")
	}
	return c.CheckRates(c.Type)
}

// CheckRates refuses a rate that the class sets and the disk type lacks.
func (c Class) CheckRates(diskType string) error {
	facts := cloud.LookupDiskType(diskType)
	switch c = c.Resolve(diskType); {
	case c.IOPS > 0 && !facts.IOPS.Settable:
		return driver.Invalid("type %s has no provisioned IOPS; remove the setting, or use a type such as hyperdisk-balanced", diskType)
	case c.ThroughputMiB > 0 && !facts.Throughput.Settable:
		return driver.Invalid("type %s has no provisioned throughput; remove the setting, or use a type such as hyperdisk-balanced", diskType)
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

// Resolve settles a dynamic class on one of its Types, and drops the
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
	return c
}
