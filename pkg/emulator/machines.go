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
	// size is the number of vCPUs, or of GPUs for a4x.
	size int
}

func parseMachine(name string) machine {
	parts := append(strings.Split(name, "-"), "", "")
	size, _ := strconv.Atoi(strings.TrimSuffix(parts[2], "g")) // shared-core names have no size
	return machine{name, parts[0], cmp.Or(size, 2)}
}

var (
	sharedCore       = []string{"f1-micro", "g1-small", "e2-micro", "e2-small", "e2-medium"}
	hyperdiskOnly    = []string{"c4", "c4a", "c4d", "n4", "n4a", "n4d", "m4", "x4", "a4", "a4x", "g4"}
	regionalPDSeries = []string{"e2", "n1", "n2", "n2d"}
	nvmeSeries       = append([]string{"c3", "c3d", "h3", "m3", "t2a", "z3", "a3"}, hyperdiskOnly...)

	// diskLimits holds pairs of a largest size and the disks, boot disk included, that it takes.
	// Larger machines take the last limit.
	diskLimits = map[string][][2]int{
		"c4":  {{2, 8}, {4, 16}, {24, 32}, {48, 64}, {96, 128}},
		"c4d": {{2, 4}, {4, 8}, {8, 16}, {96, 32}, {192, 64}, {384, 128}},
		"c4a": {{2, 8}, {8, 16}, {48, 32}, {72, 64}},
		"n4":  {{8, 16}, {80, 32}},
		"n4d": {{8, 16}, {96, 32}},
		"n4a": {{8, 16}, {64, 32}},
		"a4x": {{1, 64}, {4, 128}},
		"x4":  {{960, 40}},
	}
	metalDiskLimits = map[string]int{"c3": 16, "a4x": 32}
)

func (m machine) diskLimit() int {
	if slices.Contains(sharedCore, m.name) {
		return 16
	}
	if limit, ok := metalDiskLimits[m.series]; ok && strings.HasSuffix(m.name, "-metal") {
		return limit
	}
	limit := 128
	for _, step := range diskLimits[m.series] {
		if limit = step[1]; m.size <= step[0] {
			break
		}
	}
	return limit
}

func (m machine) diskInterface() string {
	if slices.Contains(nvmeSeries, m.series) {
		return "NVME"
	}
	return "SCSI"
}

func (m machine) bootDiskType() string {
	if slices.Contains(hyperdiskOnly, m.series) {
		return "hyperdisk-balanced"
	}
	return "pd-balanced"
}

func (m machine) takes(d *disk) bool {
	switch {
	case d.kind.hyperdisk():
		return true
	case d.regional():
		return slices.Contains(regionalPDSeries, m.series)
	}
	return !slices.Contains(hyperdiskOnly, m.series) && (m.series != "c3" || d.kind.name != "pd-standard")
}

// incompatible has the wording that was seen on each channel.
func (m machine) incompatible(d *disk, atOnce bool) *Error {
	if atOnce {
		return badRequest("%s disk type cannot be used by %s machine type.", d.kind.name, m.name)
	}
	return newError(http.StatusBadRequest, "", "UNSUPPORTED_OPERATION", "[%s, %s] features are not compatible for creating instance.", d.kind.name, m.name)
}

func (in *instance) full(d *disk) *Error {
	limit := in.machine.diskLimit()
	if d.kind.hyperdisk() {
		return newError(http.StatusBadRequest, "", "UNSUPPORTED_OPERATION",
			"Maximum %s disks count should be less than or equal to [%d], Requested : [%d]", d.kind.name, limit, limit+1)
	}
	return newError(http.StatusBadRequest, "", "LIMIT_EXCEEDED", "Exceeded limit 'maximum_persistent_disks' on resource '%s'. Limit: %d", in.Name, limit)
}
