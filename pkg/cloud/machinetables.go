package cloud

import (
	"math"
	"strings"
)

// The tables follow Google's pages "Persistent Disk" and "About Hyperdisk", and those of
// the machine families, of October 2026. A series is the first part of a machine type.

// seriesAliases name the series of machine types that begin otherwise, or that Google lists apart.
var seriesAliases = map[string]string{"custom": "n1", "f1": "n1", "g1": "n1", "a3-ultragpu": "a3-h200"}

// seriesByDiskType leaves out Hyperdisk Balanced on C2D, E2, N1, N2 and N2D, which needs an arrangement with Google.
var seriesByDiskType = map[string][]string{
	"pd-standard": strings.Fields("a2 c2 c2d e2 m1 m2 n1 n2 n2d t2a t2d"),
	"pd-ssd":      strings.Fields("a2 a3 c2 c2d c3 c3d e2 g2 m1 m2 m3 n1 n2 n2d t2a t2d z3"),
	"pd-balanced": strings.Fields(`a2 a3 c2 c2d c3 c3d e2 g2 h3 m1 m2 m3 n1 n2 n2d t2a t2d z3
		ct3 ct3p ct4p ct5l ct5lp ct5p`),
	"pd-extreme": strings.Fields("m1 m2 m3 n2"),
	hyperdiskBalanced: strings.Fields(`a3 a3-h200 a4 a4x c3 c3d c4 c4a c4d g4 h3 h4d m1 m2 m3 m4 n4 n4a n4d x4 z3
		ct6e tpu7x`),
	highAvailability:    strings.Fields("a3 a3-h200 c3 c3d c4 c4a c4d g4 m3 n4 n4a n4d z3"),
	hyperdiskExtreme:    strings.Fields("a3 a3-h200 a4 a4x c3 c3d c4 c4a c4d g4 m1 m2 m3 m4 n2 x4 z3"),
	hyperdiskThroughput: strings.Fields("a3 c3 c3d c4 c4a g2 g4 h3 m3 n2 n2d n4 n4a n4d t2d z3"),
	hyperdiskML: strings.Fields(`a2 a3 a3-h200 a4 a4x c3 c3d c4 c4a c4d g2 g4 n4 n4a n4d
		ct5l ct5lp ct5p ct6e tpu7x`),
}

var knownSeries = func() map[string]bool {
	known := map[string]bool{}
	for _, list := range seriesByDiskType {
		for _, series := range list {
			known[series] = true
		}
	}
	return known
}()

var (
	regionalPDSeries = []string{"e2", "n1", "n2", "n2d"}
	sharedCore       = []string{"f1-micro", "g1-small", "e2-micro", "e2-small", "e2-medium"}
	// extremeMinSize is the smallest machine of a series that takes Hyperdisk Extreme.
	extremeMinSize = map[string]int64{
		"a3": 4, "c3": 88, "c3d": 60, "c4": 96, "c4a": 64, "c4d": 64,
		"g4": 96, "m1": 80, "m3": 64, "m4": 64, "n2": 80, "z3": 88,
	}
)

// limitsBySize gives a limit for machines of up to each size, smallest first.
type limitsBySize []struct{ size, limit int64 }

const anySize = math.MaxInt64

// at is zero if there are no limits.
func (l limitsBySize) at(size int64) int64 {
	for _, step := range l {
		if size <= step.size {
			return step.limit
		}
	}
	return 0
}

var (
	// attachLimits leave out the boot disk. Other known series take MaxAttachLimit.
	attachLimits = map[string]limitsBySize{
		"c4":  {{2, 7}, {4, 15}, {24, 31}, {48, 63}, {anySize, 127}},
		"c4d": {{2, 3}, {4, 7}, {8, 15}, {96, 31}, {192, 63}, {anySize, 127}},
		"c4a": {{2, 7}, {8, 15}, {48, 31}, {anySize, 63}},
		"n4":  {{8, 15}, {anySize, 31}},
		"n4a": {{8, 15}, {anySize, 31}},
		"n4d": {{8, 15}, {anySize, 31}},
		"a4x": {{1, 63}, {anySize, 127}},
		"x4":  {{anySize, 39}},
	}
	seriesWithoutLimits = []string{"h4d", "tpu7x"}
	metalAttachLimits   = map[string]int64{"a4x": 31, "c3": 15}

	// balancedLimits count Hyperdisk Balanced volumes on the series that take 127 persistent disks but few Hyperdisks.
	balancedLimits = map[string]limitsBySize{
		"a3":  {{anySize, 32}},
		"c3":  {{8, 16}, {anySize, 32}},
		"c3d": {{30, 16}, {anySize, 32}},
		"h3":  {{anySize, 8}},
		"z3":  {{16, 16}, {anySize, 32}},
	}
)

// extremeLimit counts Hyperdisk Extreme volumes on the series in balancedLimits.
const extremeLimit = 8
