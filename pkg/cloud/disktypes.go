package cloud

import (
	"math"
	"slices"
	"strings"
)

// DiskType holds the facts about one kind of disk. Zero limits are unknown,
// and left to the cloud to judge.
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
	// AccessModes are the values that the accessMode field may take. With none, it stays unset.
	AccessModes []AccessMode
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
	tib              = 1024
	ssdQuota         = "SSD_TOTAL_GB"
	highAvailability = "hyperdisk-balanced-high-availability"
)

var (
	balancedIOPS       = Rate{Settable: true, PerGiB: 500, FloorCap: 3000}
	balancedThroughput = Rate{Settable: true, Min: 140}
	everyAccessMode    = []AccessMode{ReadWriteSingle, ReadWriteMany, ReadOnlyMany}
)

var diskTypes = []DiskType{
	{Name: "pd-standard", MinGiB: 1, MaxGiB: 64 * tib, RegionalMinGiB: 200, QuotaMetric: "DISKS_TOTAL_GB"},
	{Name: "pd-balanced", MinGiB: 1, MaxGiB: 64 * tib, RegionalMinGiB: 10, QuotaMetric: ssdQuota},
	{Name: "pd-ssd", MinGiB: 1, MaxGiB: 64 * tib, RegionalMinGiB: 10, QuotaMetric: ssdQuota},
	// No source confirms pd-extreme's minimum, so the cloud decides.
	{Name: "pd-extreme", MinGiB: 1, MaxGiB: 64 * tib, IOPS: Rate{Settable: true, Min: 2500}, QuotaMetric: ssdQuota},
	{
		Name: "hyperdisk-balanced", MinGiB: 4, MaxGiB: 64 * tib, ClonesTo: highAvailability, QuotaMetric: "HDB_TOTAL_GB",
		IOPS: balancedIOPS, Throughput: balancedThroughput, AccessModes: everyAccessMode, StoragePools: true,
	},
	{
		Name: highAvailability, MinGiB: 4, MaxGiB: 64 * tib, RegionalMinGiB: 4, RegionalOnly: true,
		IOPS: balancedIOPS, Throughput: balancedThroughput, AccessModes: []AccessMode{ReadWriteSingle, ReadWriteMany},
	},
	{Name: "hyperdisk-extreme", MinGiB: 64, MaxGiB: 64 * tib, ClonesTo: highAvailability, IOPS: Rate{Settable: true, PerGiB: 2}},
	{
		Name: "hyperdisk-throughput", MinGiB: 2 * tib, MaxGiB: 32 * tib,
		Throughput: Rate{Settable: true, PerGiB: 5.0 / tib, Min: 20}, StoragePools: true,
	},
	{
		Name: "hyperdisk-ml", MinGiB: 4, MaxGiB: 64 * tib,
		Throughput: Rate{Settable: true, PerGiB: 0.12, Min: 400}, AccessModes: everyAccessMode, FilledBeforeSharing: true,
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
	unknown := DiskType{Name: name, MinGiB: 1, RegionalMinGiB: 1, IOPS: Rate{Settable: true}, Throughput: Rate{Settable: true}, StoragePools: true}
	if unknown.Hyperdisk() {
		unknown.AccessModes = everyAccessMode
	}
	return unknown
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
