package params

import (
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
)

const (
	// maxRoundUpGiB is the largest minimum to which a request is raised. More would be a surprise on the bill.
	maxRoundUpGiB = 10
	// maxRequestBytes keeps the arithmetic far from overflow; no disk comes near it.
	maxRequestBytes = 1 << 60
)

// Size is a request's capacity range in bytes. Zero sets no bound.
type Size struct{ Required, Limit int64 }

// GiB rounds the required size up to whole GiB.
func (s Size) GiB() (int64, error) {
	switch {
	case s.Required < 0 || s.Limit < 0:
		return 0, driver.Invalid("the size is negative")
	case s.Limit > 0 && s.Limit < s.Required:
		return 0, driver.Invalid("the size limit of %d bytes is below the %d bytes required", s.Limit, s.Required)
	case s.Required > maxRequestBytes:
		return 0, cloud.Errorf(cloud.OutOfRange, "%d bytes is more than any disk holds", s.Required)
	}
	gib := divideUp(s.Required, cloud.GiB)
	return gib, s.checkLimit(gib)
}

// Holds reports whether a disk of this size satisfies the range.
func (s Size) Holds(gib int64) bool { return gib*cloud.GiB >= s.Required && s.checkLimit(gib) == nil }

func (s Size) checkLimit(gib int64) error {
	if s.Limit > 0 && gib*cloud.GiB > s.Limit {
		return cloud.Errorf(cloud.OutOfRange, "the smallest disk that will do has %d GiB, "+
			"which is above the limit of %d bytes; raise or remove the limit", gib, s.Limit)
	}
	return nil
}

// SizeRange gives the sizes of the class's disks. A maximum of zero is unknown.
func (c Class) SizeRange() (minGiB, maxGiB int64) {
	facts := cloud.LookupDiskType(c.Type)
	if c.Regional {
		return facts.RegionalMinGiB, facts.MaxGiB
	}
	return facts.MinGiB, facts.MaxGiB
}

func (c Class) sizeGiB(v Volume) (int64, error) {
	gib, err := v.Size.GiB()
	if err != nil {
		return 0, err
	}
	least, most := c.SizeRange()
	if gib == 0 && !v.Source.Blank() {
		gib = max(least, v.SourceGiB)
	}
	if least <= maxRoundUpGiB {
		gib = max(gib, least)
	}
	switch {
	case gib < least:
		return 0, cloud.Errorf(cloud.OutOfRange, "a %s %s disk has at least %d GiB; request that much, or use another type",
			replication(c.Regional), c.Type, least)
	case most > 0 && gib > most:
		return 0, cloud.Errorf(cloud.OutOfRange, "a %s disk has at most %d GiB, and %d were requested", c.Type, most, gib)
	case gib < v.SourceGiB:
		return 0, cloud.Errorf(cloud.OutOfRange,
			"the source has %d GiB, which %d GiB cannot hold; request at least %[1]d GiB", v.SourceGiB, gib)
	}
	return gib, v.Size.checkLimit(gib)
}

func replication(regional bool) string {
	if regional {
		return "regional"
	}
	return "zonal"
}
