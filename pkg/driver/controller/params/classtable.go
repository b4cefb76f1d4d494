package params

import (
	"errors"
	"strings"

	"github.com/platter-csi/platter/internal/filesystem"
	"github.com/platter-csi/platter/pkg/cloud"
)

const (
	iopsDoc       = "Provisioned I/O operations per second, such as `3000` or `3k`."
	throughputDoc = "Provisioned throughput. `250`, `250Mi` and `250MiB/s` all mean 250 MiB/s; " +
		"a bare number above 2,097,152 is bytes."
	labelsDoc = "Disk labels: `key=value,key=value`; of two values for one key, the last counts. " +
		"A value may hold `${pvc.name}`, `${pvc.namespace}` and `${pv.name}`."
	tagsDoc = "Resource Manager tags: `PARENT/KEY/VALUE,...`, " +
		"where the parent is an organisation's number or a project's ID. They override `--extra-tags`."
)

var classTable = table[Class]{kind: "StorageClass", parameters: append([]parameter[Class]{
	{
		key: "type", preset: "pd-standard",
		doc: "The disk type: `" + strings.Join(cloud.DiskTypeNames(), "`, `") + "`, " +
			"or a newer one, which is passed on unchecked. " +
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
		doc: "The inode size, a power of two: from 128 to the block size for ext2, ext3 and ext4, " +
			"from 512 to half of it for XFS.",
		set: into(parseFormatSize, func(c *Class) *int64 { return &c.Format.InodeSize }),
	}, {
		key: filesystem.BytesPerInodeKey,
		doc: "The space for which ext2, ext3 or ext4 makes one inode, from the block size to `64Mi`.",
		set: into(parseFormatSize, func(c *Class) *int64 { return &c.Format.BytesPerInode }),
	}, {
		key: "provisioned-iops-on-create", doc: iopsDoc + " Zero or less leaves them to the cloud.",
		set: into(parseInitialIOPS, func(c *Class) *int64 { return &c.IOPS }),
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
		doc: "Names of existing snapshot schedules (resource policies) in the disk's project and region, " +
			"separated by commas.",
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
		doc: "`projects/P/zones/Z/storagePools/NAME,...`, one for each zone. Disks are made only in these zones. " +
			"Not for regional or confidential disks, or clones.",
		set: into(parseStoragePools, func(c *Class) *[]StoragePool { return &c.StoragePools }),
	}, {
		key: "use-allowed-disk-topology", aliases: []string{"use-allowed-disk-topologies"}, preset: "false",
		doc: "`true` keeps the volume's pods on nodes labelled `" + cloud.DiskTypeLabelPrefix + "TYPE=true`. " +
			"Any other value, even `yes`, means `false`, as it does to the GCE PD CSI driver.",
		set: setDiskTypeTopology,
	}, {
		key: "pd-type", preset: "pd-balanced",
		doc: "With `type: dynamic`, the type for nodes that take only persistent disks.",
		set: into(parseName, func(c *Class) *string { return &c.pdType }),
	}, {
		key: "hyperdisk-type", preset: "hyperdisk-balanced",
		doc: "With `type: dynamic`, the type for nodes that take only Hyperdisks.",
		set: into(parseName, func(c *Class) *string { return &c.hyperdiskType }),
	}, {
		key: "disk-type-preference", preset: "hyperdisk-type",
		doc: "With `type: dynamic`, `pd-type` or `hyperdisk-type`: the choice when the node takes both or neither.",
		set: into(either("hyperdisk-type", "pd-type"), func(c *Class) *bool { return &c.preferPD }),
	}, {
		key: "enable-multi-zone-provisioning", preset: "false",
		doc: "`true` makes a [multi-zone volume](volumes.md#multi-zone-volumes): a read-only copy in every candidate zone.",
		set: into(parseBool, func(c *Class) *bool { return &c.MultiZone }),
	},
	{key: "data-cache-size", doc: "Refused: GKE's data cache is not supported.", set: refuseDataCache},
	{key: "data-cache-mode", doc: "No effect.", set: ignore},
	{key: "access-mode", doc: "No effect: the PVC's access modes decide.", set: ignore},
	{key: "csiprovisionersecretname", doc: "No effect.", set: ignore},
	{key: "csiprovisionersecretnamespace", doc: "No effect.", set: ignore},
}, claimMetadata(func(c *Class) *cloud.Tags { return &c.Tags })...)}

func ignore(*Class, string) error { return nil }

// setDiskTypeTopology refuses nothing, so that a class which works under the GCE PD CSI driver makes the same volumes.
func setDiskTypeTopology(c *Class, value string) error {
	on, err := parseBool(value)
	if err != nil {
		c.IgnoredDiskTypeTopology = value
	}
	c.DiskTypeTopology = on
	return nil
}

func refuseDataCache(*Class, string) error {
	return errors.New("GKE's data cache is not supported; use a class without it")
}
