package cloud

import (
	"strings"
	"time"
)

// GiB is the unit of disk sizes.
const GiB = 1 << 30

// Status is the state of a disk, snapshot or image, as Compute Engine spells it.
type Status string

// The states of disks, snapshots and images that Platter tells apart.
const (
	StatusCreating    Status = "CREATING"
	StatusRestoring   Status = "RESTORING"
	StatusUploading   Status = "UPLOADING"
	StatusReady       Status = "READY"
	StatusFailed      Status = "FAILED"
	StatusDeleting    Status = "DELETING"
	StatusUnavailable Status = "UNAVAILABLE"
)

// AccessMode says how many instances may hold a Hyperdisk. Other disks have none.
type AccessMode string

// The access modes of Hyperdisks.
const (
	ReadWriteSingle AccessMode = "READ_WRITE_SINGLE"
	ReadWriteMany   AccessMode = "READ_WRITE_MANY"
	ReadOnlyMany    AccessMode = "READ_ONLY_MANY"
)

// Labels are Compute Engine's labels, which show in billing reports.
type Labels map[string]string

// ResourceTag is a Resource Manager tag by its names. Parent is an organisation's number or a project's ID.
type ResourceTag struct {
	Parent, Key, Value string
}

// Performance is what a disk has provisioned. Zero leaves a rate to the cloud, or as it is.
type Performance struct {
	IOPS          int64
	ThroughputMiB int64
}

// Source is what a disk's first content came from. At most one field is set.
type Source struct {
	Snapshot SnapshotID
	Disk     DiskID
}

// Blank reports whether there is no source.
func (s Source) Blank() bool { return s == Source{} }

// DiskSpec is what is chosen when a disk is made.
type DiskSpec struct {
	// Zones has one zone, or two for a regional disk.
	Zones   []string
	Type    string
	SizeGiB int64
	Performance
	AccessMode AccessMode
	// MultiWriter is the persistent disks' counterpart of ReadWriteMany.
	MultiWriter  bool
	KMSKey       string
	Confidential bool
	// StoragePool is projects/P/zones/Z/storagePools/NAME.
	StoragePool string
	// SnapshotSchedules name resource policies in the disk's project and region.
	SnapshotSchedules []string
	Labels            Labels
	// ResourceTags are written but not read back.
	ResourceTags []ResourceTag
	Tags         Tags
	Source       Source
	// InstantSource is the path of an instant snapshot that holds the same as Source. The client sets it.
	InstantSource string
}

// UnversionedKey drops a KMS key's version, which the cloud appends and which changes on rotation.
func UnversionedKey(key string) string {
	key, _, _ = strings.Cut(key, "/cryptoKeyVersions/")
	return key
}

// Disk is a disk as the cloud reported it.
type Disk struct {
	ID DiskID
	DiskSpec
	// UID tells apart disks that had the same name.
	UID    uint64
	Status Status
	// Users are the instances that hold the disk.
	Users []InstanceID
	// LastAttached and LastDetached are zero for a disk that was never attached.
	Created, LastAttached, LastDetached time.Time
	LabelFingerprint                    string
	// ConsistencyGroup names the policy that the disk is in while Platter takes a group snapshot of it.
	ConsistencyGroup string
}

// MultiZoneLabel marks the disks for which a multi-zone handle stands. Its value does not matter.
const MultiZoneLabel = "goog-gke-multi-zone"

// MultiZone reports whether the disk is one zone's copy of a multi-zone volume.
func (d Disk) MultiZone() bool {
	_, labelled := d.Labels[MultiZoneLabel]
	return labelled && !d.ID.Regional()
}

// ListedDisk is the part of a Disk that a long list needs, in a quarter of the memory.
type ListedDisk struct {
	ID      DiskID
	SizeGiB int64
	Zones   []string
	Status  Status
	Users   []InstanceID
	// MultiZone is Disk.MultiZone.
	MultiZone bool
}

// Listed returns the disk as a list has it.
func (d Disk) Listed() ListedDisk {
	return ListedDisk{
		ID: d.ID, SizeGiB: d.SizeGiB, Zones: d.Zones, Status: d.Status, Users: d.Users, MultiZone: d.MultiZone(),
	}
}

// EverAttached reports whether an instance can have written to the disk.
func (d Disk) EverAttached() bool { return len(d.Users) > 0 || !d.LastAttached.IsZero() }

// SnapshotSpec is what is chosen when a snapshot or image is made.
type SnapshotSpec struct {
	Disk DiskID
	// StorageLocation is a region or multi-region; empty leaves it to the cloud.
	StorageLocation string
	ImageFamily     string
	// Archive snapshots cost less to keep, and take longer to restore.
	Archive bool
	// Instant has the disk cut by an instant snapshot, from which the snapshot is then uploaded.
	Instant bool
	// InstantSnapshot is the path of that instant snapshot, which may be gone. The client sets it.
	InstantSnapshot string
	Labels          Labels
	// ResourceTags are written but not read back.
	ResourceTags []ResourceTag
	Tags         Tags
}

// Snapshot is a snapshot or image as the cloud reported it.
// Disk is zero for an image that was not made from a disk.
type Snapshot struct {
	ID SnapshotID
	SnapshotSpec
	// UID tells apart snapshots that had the same name.
	UID                uint64
	InstantSnapshotUID uint64
	// DiskUID and SizeGiB are those of the source disk.
	DiskUID uint64
	SizeGiB int64
	Status  Status
	// Created is when the disk was cut, which for an instant snapshot is before its upload began.
	Created time.Time
}
