package emulator

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// machine is a machine type such as n4-standard-8. Any name is accepted.
type machine struct {
	name, series string
	// size is the number of vCPUs, or of GPUs for the A series.
	size int
}

func parseMachine(name string, gpu bool) machine {
	parts := append(strings.Split(name, "-"), "", "")
	size, _ := strconv.Atoi(strings.TrimSuffix(parts[2], "g")) // shared-core names have no size
	m := machine{name, parts[0], cmp.Or(size, 2)}
	if slices.Contains([]string{"f1", "g1", "custom"}, m.series) {
		m.series = "n1"
	}
	switch {
	case m.series == "n1" && gpu:
		m.series = "n1+gpu"
	case m.series == "a3" && parts[1] == "ultragpu":
		m.series = "a3+h200"
	case m.series == "a4x" && parts[1] == "maxgpu":
		m.series = "a4x+max"
	}
	return m
}

func (m machine) metal() bool { return strings.HasSuffix(m.name, "-metal") }

// supportColumns are the columns of Google's two tables of machine series support, side by side.
var supportColumns = []string{
	"pd-ssd", "pd-balanced", "pd-extreme", "pd-standard",
	"hyperdisk-balanced", highAvailability, "hyperdisk-extreme", "hyperdisk-throughput", "hyperdisk-ml",
}

// support has those tables' rows: y is yes, and a is by arrangement with Google.
var support = map[string]string{
	"a2":      "yy-y ----y",
	"a3":      "yy-- yyyyy",
	"a3+h200": "---- yyy-y",
	"a4":      "---- y-y-y",
	"a4x":     "---- y-y-y",
	"a4x+max": "---- y-yyy",
	"c2":      "yy-y -----",
	"c2d":     "yy-y aa---",
	"c3":      "yy-- yyyyy",
	"c3d":     "yy-- yyyyy",
	"c4":      "---- yyyyy",
	"c4a":     "---- yyyyy",
	"c4d":     "---- yyy-y",
	"c4n":     "---- yyyyy",
	"e2":      "yy-y aa---",
	"g2":      "yy-- ---yy",
	"g4":      "---- yyyyy",
	"h3":      "-y-- y--y-",
	"h4d":     "---- y----",
	"m1":      "yyyy y-y--",
	"m2":      "yyyy y-y--",
	"m3":      "yyy- yyyy-",
	"m4":      "---- y-y--",
	"m4n":     "---- yyyyy",
	"n1":      "yy-y aa---",
	"n1+gpu":  "yy-y -----",
	"n2":      "yyyy aayy-",
	"n2d":     "yy-y aa-y-",
	"n4":      "---- yy-yy",
	"n4a":     "---- yy-yy",
	"n4d":     "---- yy-yy",
	"t2a":     "yy-y -----",
	"t2d":     "yy-y ---y-",
	"ct3":     "-y-- -----", // TPU v3
	"ct3p":    "-y-- -----",
	"ct4p":    "-y-- -----", // TPU v4
	"ct5l":    "-y-- ----y", // TPU v5e
	"ct5lp":   "-y-- ----y",
	"ct5p":    "-y-- ----y", // TPU v5p
	"ct6e":    "---- y---y", // TPU v6e
	"tpu7x":   "---- y---y",
	"x4":      "---- y-y--",
	"z3":      "yy-- yyyy-",
}

// supportOf returns the table's letter for a disk type. A series that the tables lack takes every type.
func (m machine) supportOf(diskType string) byte {
	row, listed := support[m.series]
	if !listed {
		return 'y'
	}
	return strings.ReplaceAll(row, " ", "")[slices.Index(supportColumns, diskType)]
}

var (
	sharedCore       = []string{"f1-micro", "g1-small", "e2-micro", "e2-small", "e2-medium"}
	regionalPDSeries = []string{"e2", "n1", "n1+gpu", "n2", "n2d"}
	// nvmeSeries also take persistent disks. The series that take only Hyperdisks all use NVMe.
	nvmeSeries = []string{"a3", "c3", "c3d", "h3", "m3", "t2a", "z3"}
	// extremeFrom is the smallest size that takes Hyperdisk Extreme.
	extremeFrom = map[string]int{
		"a3": 4, "c3": 88, "c3d": 60, "c4": 96, "g4": 96, "m1": 80,
		"c4a": 64, "c4d": 64, "m3": 64, "m4": 64, "n2": 80, "z3": 88,
	}
)

func (m machine) takes(d *disk, arranged bool) bool {
	switch name := d.kind.name; {
	case !d.kind.hyperdisk() && m.metal():
		return false
	case !d.kind.hyperdisk() && d.regional() && !slices.Contains(regionalPDSeries, m.series):
		return false
	case name == "hyperdisk-extreme" && (m.size < extremeFrom[m.series] || strings.HasPrefix(m.name, "n2-custom")):
		return false
	case name == "hyperdisk-throughput" && m.metal() && m.series != "a4x+max":
		return false
	}
	letter := m.supportOf(d.kind.name)
	return letter == 'y' || (letter == 'a' && arranged)
}

func (m machine) hyperdiskOnly() bool { return m.metal() || m.supportOf("pd-balanced") != 'y' }

func (m machine) diskInterface() string {
	if m.hyperdiskOnly() || slices.Contains(nvmeSeries, m.series) {
		return "NVME"
	}
	return "SCSI"
}

func (m machine) bootDiskType() string {
	if m.hyperdiskOnly() {
		return "hyperdisk-balanced"
	}
	return "pd-balanced"
}

// limits holds pairs of a largest size and the disks, boot disk included, that it takes.
// Larger machines take the last limit.
type limits map[string][][2]int

var (
	diskLimits = limits{
		"c4":  {{2, 8}, {4, 16}, {24, 32}, {48, 64}, {96, 128}},
		"c4d": {{2, 4}, {4, 8}, {8, 16}, {96, 32}, {192, 64}, {384, 128}},
		"c4a": {{2, 8}, {8, 16}, {48, 32}, {72, 64}},
		"n4":  {{8, 16}, {80, 32}},
		"n4d": {{8, 16}, {96, 32}},
		"n4a": {{8, 16}, {64, 32}},
		"a4x": {{1, 64}, {4, 128}},
		"x4":  {{960, 40}},
	}
	metalDiskLimits = map[string]int{"c3": 16, "a4x+max": 32}

	hyperdiskLimits = limits{
		"c3":  {{4, 24}, {8, 32}, {22, 48}, {176, 64}},
		"c3d": {{4, 24}, {8, 32}, {16, 48}, {360, 64}},
		"h3":  {{88, 64}},
		"z3":  {{16, 16}, {176, 32}},
	}
	balancedLimits = limits{
		"a3":  {{8, 32}},
		"c3":  {{8, 16}, {176, 32}},
		"c3d": {{30, 16}, {360, 32}},
		"h3":  {{88, 8}},
	}
	limitsByType = map[string]limits{
		"hyperdisk-balanced":   balancedLimits,
		highAvailability:       balancedLimits,
		"hyperdisk-extreme":    {"a3": {{8, 8}}, "c3": {{176, 8}, {192, 16}}, "c3d": {{360, 8}}, "z3": {{176, 8}}},
		"hyperdisk-throughput": {"a3": {{8, 64}}},
		"hyperdisk-ml":         {"a3": {{8, 64}}},
	}
)

func (l limits) of(m machine) int {
	limit := 128
	for _, step := range l[m.series] {
		limit = step[1]
		if m.size <= step[0] {
			break
		}
	}
	return limit
}

func (m machine) diskLimit() int {
	if slices.Contains(sharedCore, m.name) {
		return 16
	}
	if limit, ok := metalDiskLimits[m.series]; ok && m.metal() {
		return limit
	}
	return diskLimits.of(m)
}

// incompatible has the wording that was seen on each channel.
func (m machine) incompatible(d *disk, atOnce bool) *Error {
	if atOnce {
		return badRequest("%s disk type cannot be used by %s machine type.", d.kind.name, m.name)
	}
	return newError(http.StatusBadRequest, "", "UNSUPPORTED_OPERATION",
		"[%s, %s] features are not compatible for creating instance.", d.kind.name, m.name)
}

// checkLimits refuses a disk that would exceed the limit for all disks, for Hyperdisks or for its type.
func (in *instance) checkLimits(d *disk) *Error {
	var hyperdisks, sameType int
	for _, a := range in.attachments {
		if a.disk.kind.hyperdisk() {
			hyperdisks++
		}
		if a.disk.kind == d.kind {
			sameType++
		}
	}
	tooMany := func(limit int) *Error {
		return newError(http.StatusBadRequest, "", "UNSUPPORTED_OPERATION",
			"Maximum %s disks count should be less than or equal to [%d], Requested : [%d]", d.kind.name, limit, limit+1)
	}
	switch m := in.machine; {
	case len(in.attachments) >= m.diskLimit() && !d.kind.hyperdisk():
		return newError(http.StatusBadRequest, "", "LIMIT_EXCEEDED",
			"Exceeded limit 'maximum_persistent_disks' on resource '%s'. Limit: %d", in.Name, m.diskLimit())
	case len(in.attachments) >= m.diskLimit():
		return tooMany(m.diskLimit())
	case sameType >= limitsByType[d.kind.name].of(m):
		return tooMany(sameType)
	case d.kind.hyperdisk() && hyperdisks >= hyperdiskLimits.of(m):
		return tooMany(hyperdisks)
	}
	return nil
}
