package cloud

import (
	"math"
	"slices"
	"strings"
)

// DiskType holds the facts about one kind of disk. Zero limits are unknown,
// and left to the cloud.
type DiskType struct {
	Name string
	// Known is false for a type that the table lacks.
	Known          bool
	MinGiB, MaxGiB int64
	// RegionalMinGiB is zero if the type cannot be regional.
	RegionalMinGiB int64
	RegionalOnly   bool
	// ClonesTo is the type that a regional clone takes, if it is another.
	ClonesTo         string
	IOPS, Throughput Rate
	// SharedAs is the access mode in which several instances can hold the type, if it is a Hyperdisk and has one.
	SharedAs AccessMode
	// OmitsAccessMode types are created without an access mode unless they are to be shared.
	OmitsAccessMode bool
	// FilledBeforeSharing types may be made empty for read-only use: they are written once, then switched.
	FilledBeforeSharing bool
	StoragePools        bool
	// QuotaMetric is the regional quota that counts the type's GiB, if the API shows one.
	QuotaMetric string
}

// Rate describes a provisioned rate. Its floor is PerGiB times the size, kept between Min and FloorCap.
type Rate struct {
	Settable      bool
	PerGiB        float64
	Min, FloorCap int64
}

const (
	tib      = 1024
	ssdQuota = "SSD_TOTAL_GB"

	hyperdiskBalanced   = "hyperdisk-balanced"
	highAvailability    = "hyperdisk-balanced-high-availability"
	hyperdiskExtreme    = "hyperdisk-extreme"
	hyperdiskThroughput = "hyperdisk-throughput"
	hyperdiskML         = "hyperdisk-ml"
)

var (
	balancedIOPS       = Rate{Settable: true, PerGiB: 500, FloorCap: 3000}
	balancedThroughput = Rate{Settable: true, Min: 140}
)

var diskTypes = []DiskType{
	{Name: "pd-standard", MinGiB: 1, MaxGiB: 64 * tib, RegionalMinGiB: 200, QuotaMetric: "DISKS_TOTAL_GB"},
	{Name: "pd-balanced", MinGiB: 1, MaxGiB: 64 * tib, RegionalMinGiB: 10, QuotaMetric: ssdQuota},
	{Name: "pd-ssd", MinGiB: 1, MaxGiB: 64 * tib, RegionalMinGiB: 10, QuotaMetric: ssdQuota},
	// No source confirms pd-extreme's minimum, so the cloud decides.
	{Name: "pd-extreme", MinGiB: 1, MaxGiB: 64 * tib, IOPS: Rate{Settable: true, Min: 2500}, QuotaMetric: ssdQuota},
	{
		Name: hyperdiskBalanced, MinGiB: 4, MaxGiB: 64 * tib, ClonesTo: highAvailability, QuotaMetric: "HDB_TOTAL_GB",
		IOPS: balancedIOPS, Throughput: balancedThroughput, SharedAs: ReadWriteMany, StoragePools: true,
	},
	{
		Name: highAvailability, MinGiB: 4, MaxGiB: 64 * tib, RegionalMinGiB: 4, RegionalOnly: true,
		IOPS: balancedIOPS, Throughput: balancedThroughput, SharedAs: ReadWriteMany,
	},
	{
		Name: hyperdiskExtreme, MinGiB: 64, MaxGiB: 64 * tib, ClonesTo: highAvailability,
		IOPS: Rate{Settable: true, PerGiB: 2}, SharedAs: ReadWriteMany, OmitsAccessMode: true,
	},
	{
		Name: hyperdiskThroughput, MinGiB: 2 * tib, MaxGiB: 32 * tib,
		Throughput: Rate{Settable: true, PerGiB: 5.0 / tib, Min: 20}, OmitsAccessMode: true, StoragePools: true,
	},
	{
		Name: hyperdiskML, MinGiB: 4, MaxGiB: 64 * tib,
		Throughput: Rate{Settable: true, PerGiB: 0.12, Min: 400}, SharedAs: ReadOnlyMany, FilledBeforeSharing: true,
	},
}

// DiskTypeNames lists the types in the table.
func DiskTypeNames() []string {
	names := make([]string, len(diskTypes))
	for i, t := range diskTypes {
		names[i] = t.Name
	}
	return names
}

// LookupDiskType returns the facts about a type. One that the table lacks is
// allowed everything, so that a new type works before Platter knows it.
func LookupDiskType(name string) DiskType {
	if i := slices.IndexFunc(diskTypes, func(t DiskType) bool { return t.Name == name }); i >= 0 {
		known := diskTypes[i]
		known.Known = true
		return known
	}
	return DiskType{
		Name: name, MinGiB: 1, RegionalMinGiB: 1,
		IOPS: Rate{Settable: true}, Throughput: Rate{Settable: true}, StoragePools: true,
	}
}

// CheckSharing says why Google's documentation rules out the disk's access mode, or returns nil.
// The driver asks only once the cloud has refused. A move asks before it stops a pod.
func (s DiskSpec) CheckSharing() error {
	switch t := LookupDiskType(s.Type); {
	case !t.Known:
		return nil
	case s.AccessMode == ReadOnlyMany && t.SharedAs != ReadOnlyMany:
		return Errorf(Invalid, "type %s does not offer ReadOnlyMany; use %s or a pd- type", s.Type, hyperdiskML)
	case s.AccessMode == ReadWriteMany && t.SharedAs != ReadWriteMany:
		return Errorf(Invalid, "type %s does not offer ReadWriteMany; use a type such as %s", s.Type, hyperdiskBalanced)
	case t.FilledBeforeSharing && s.Source.Snapshot != (SnapshotID{}) && s.AccessMode != ReadOnlyMany:
		return Errorf(Invalid, "a %s disk that is restored from a snapshot cannot be written; "+
			"give the PVC the access mode ReadOnlyMany, or use another type", s.Type)
	}
	return nil
}

// Hyperdisk reports whether the type belongs to the Hyperdisk family.
func (t DiskType) Hyperdisk() bool { return strings.HasPrefix(t.Name, "hyperdisk-") }

// Floor is the least that a disk of this size may have provisioned.
func (r Rate) Floor(sizeGiB int64) int64 {
	floor := max(r.Min, int64(math.Ceil(r.PerGiB*float64(sizeGiB))))
	if r.FloorCap > 0 {
		return min(floor, r.FloorCap)
	}
	return floor
}
