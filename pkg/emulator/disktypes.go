package emulator

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"
)

// diskType holds the rules for one kind of disk. Sizes are in GiB.
type diskType struct {
	name                   string
	least, most, byDefault int64
	// regionalLeast is zero for a type that cannot be regional.
	regionalLeast int64
	regionalOnly  bool
	// regionalClone is the type that a regional clone must have, if there can be one.
	regionalClone string
	// metric is the capacity quota that the type counts against.
	metric string
	// iops and throughput are nil where the rate cannot be set.
	iops        func(gib int64) span
	throughput  func(gib, iops int64) span
	accessModes []string
	pooled      bool
	resizePace  pace
	tunePace    pace
}

// span is the range of a rate.
type span struct{ least, most, byDefault int64 }

const (
	tib              = 1024
	highAvailability = "hyperdisk-balanced-high-availability"
)

var (
	writable  = []string{readWriteSingle, readWriteMany}
	onceIn4h  = pace{1, 4 * time.Hour}
	twiceIn4h = pace{2, 4 * time.Hour}
	onceIn6h  = pace{1, 6 * time.Hour}
)

// diskTypes is in the order of its names.
var diskTypes = []*diskType{
	{
		name: "hyperdisk-balanced", least: 4, most: 64 * tib, byDefault: 100,
		regionalClone: highAvailability, metric: "HDB_TOTAL_GB",
		iops: balancedIOPS(160_000), throughput: balancedThroughput, accessModes: writable, pooled: true,
		resizePace: twiceIn4h, tunePace: onceIn4h,
	},
	{
		name: highAvailability, least: 4, most: 64 * tib, byDefault: 100, regionalLeast: 4,
		regionalOnly: true, regionalClone: highAvailability,
		iops: balancedIOPS(100_000), throughput: balancedThroughput, accessModes: writable,
		resizePace: twiceIn4h, tunePace: onceIn4h,
	},
	{
		name: "hyperdisk-extreme", least: 64, most: 64 * tib, byDefault: tib, regionalClone: highAvailability,
		iops:        func(gib int64) span { return span{2 * gib, min(1200*gib, 350_000), 100 * gib} },
		accessModes: writable, resizePace: onceIn4h, tunePace: onceIn4h,
	},
	{
		name: "hyperdisk-ml", least: 4, most: 64 * tib, byDefault: 100,
		throughput: func(gib, _ int64) span {
			return span{max(400, ceilDiv(12*gib, 100)), min(1600*gib, 2_097_152), 24 * gib}
		},
		accessModes: []string{readWriteSingle, readOnlyMany}, resizePace: onceIn4h, tunePace: onceIn6h,
	},
	{
		name: "hyperdisk-throughput", least: 2 * tib, most: 32 * tib, byDefault: 2 * tib,
		throughput: func(gib, _ int64) span {
			return span{max(20, ceilDiv(5*gib, tib)), min(90*gib/tib, 2400), math.MaxInt64}
		},
		accessModes: []string{readWriteSingle}, pooled: true, resizePace: onceIn6h, tunePace: onceIn4h,
	},
	{
		name: "pd-balanced", least: 1, most: 64 * tib, byDefault: 100, regionalLeast: 10,
		regionalClone: "pd-balanced", metric: "SSD_TOTAL_GB",
	},
	{
		name: "pd-extreme", least: 500, most: 64 * tib, byDefault: 1000,
		iops: func(int64) span { return span{2500, 120_000, 100_000} },
	},
	{
		name: "pd-ssd", least: 1, most: 64 * tib, byDefault: 100, regionalLeast: 10,
		regionalClone: "pd-ssd", metric: "SSD_TOTAL_GB",
	},
	{
		name: "pd-standard", least: 1, most: 64 * tib, byDefault: 500, regionalLeast: 200,
		regionalClone: "pd-standard", metric: "DISKS_TOTAL_GB",
	},
}

func balancedIOPS(most int64) func(int64) span {
	return func(gib int64) span { return span{min(500*gib, 3000), min(500*gib, most), 6*gib + 3000} }
}

func balancedThroughput(gib, iops int64) span {
	s := span{max(140, ceilDiv(iops, 256)), min(2400, iops/4), 140}
	if gib > 6 {
		s.byDefault += gib * 3 / 2
	}
	return s
}

func ceilDiv(a, b int64) int64 { return (a + b - 1) / b }

func findDiskType(name string, where *location) *diskType {
	i := slices.IndexFunc(diskTypes, func(t *diskType) bool { return t.name == name && t.offeredIn(where) })
	if i < 0 {
		return nil
	}
	return diskTypes[i]
}

func (t *diskType) offeredIn(l *location) bool {
	if l.isRegion() {
		return t.regionalLeast > 0
	}
	return !t.regionalOnly
}

func (t *diskType) hyperdisk() bool { return strings.HasPrefix(t.name, "hyperdisk-") }

func (t *diskType) leastIn(l *location) int64 {
	if l.isRegion() {
		return t.regionalLeast
	}
	return t.least
}

// shape is what can be changed about a disk.
type shape struct {
	SizeGiB    number `json:"sizeGb"`
	IOPS       number `json:"provisionedIops"`
	Throughput number `json:"provisionedThroughput"`
	AccessMode string `json:"accessMode"`
}

// fit checks a shape and fills in the rates that it leaves out.
func (t *diskType) fit(s shape, where *location) (shape, *Error) {
	gib := int64(s.SizeGiB)
	switch least := t.leastIn(where); {
	case gib > t.most:
		return s, invalid("resource.sizeGb", gib, "Must be less than or equal to "+decimal(t.most))
	case gib < least:
		return s, badRequest("Disk size cannot be smaller than %d GB for disk type %s.", least, t.name)
	case s.AccessMode != "" && !slices.Contains(t.accessModes, s.AccessMode):
		return s, invalid("resource.accessMode", s.AccessMode, "The access mode is not supported for disk type "+t.name+".")
	}
	var iops, throughput span
	if t.iops != nil {
		iops = t.iops(gib)
	}
	iopsErr := iops.apply(&s.IOPS, "provisionedIops", t.name)
	if t.throughput != nil {
		throughput = t.throughput(gib, int64(s.IOPS))
	}
	throughputErr := throughput.apply(&s.Throughput, "provisionedThroughput", t.name)
	if t.hyperdisk() {
		s.AccessMode = cmp.Or(s.AccessMode, readWriteSingle)
	}
	return s, cmp.Or(iopsErr, throughputErr)
}

// apply checks a rate against its range, or fills in the default.
func (s span) apply(rate *number, field, typeName string) *Error {
	switch value := int64(*rate); {
	case value == 0:
		*rate = number(min(max(s.byDefault, s.least), s.most))
	case s == span{}:
		return invalid("resource."+field, value, "It cannot be specified for disk type "+typeName+".")
	case value < s.least || value > s.most:
		return invalid("resource."+field, value,
			"Must be between "+decimal(s.least)+" and "+decimal(s.most)+" for this "+typeName+" disk.")
	}
	return nil
}
