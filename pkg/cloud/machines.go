package cloud

import (
	"math"
	"slices"
	"strconv"
	"strings"
)

// MaxAttachLimit is the most disks that any machine takes beside its boot disk.
const MaxAttachLimit = 127

// cautiousAttachLimit serves families that the table lacks. New families have
// had low limits, and a limit set too high leaves pods stuck on a full node.
const cautiousAttachLimit = 15

// attachStep gives the limit for machines of up to size vCPUs (GPUs for a4x).
type attachStep struct{ size, limit int64 }

type machineFamily struct {
	names []string
	// steps is empty for families that take MaxAttachLimit at every size.
	steps []attachStep
	// metalLimit applies to bare-metal machines, if it differs.
	metalLimit int64
	// refuses holds prefixes of the disk types that cannot be attached.
	refuses []string
	// regionalPD is set for the few families that take regional persistent disks.
	regionalPD bool
}

const anySize = math.MaxInt64

var (
	noPD        = []string{"pd-"}
	sharedCore  = []string{"f1-micro", "g1-small", "e2-micro", "e2-small", "e2-medium"}
	machineRows = []machineFamily{
		{names: []string{"c4"}, steps: []attachStep{{2, 7}, {4, 15}, {24, 31}, {48, 63}, {anySize, 127}}, refuses: noPD},
		{names: []string{"c4d"}, steps: []attachStep{{2, 3}, {4, 7}, {8, 15}, {96, 31}, {192, 63}, {anySize, 127}}, refuses: noPD},
		{names: []string{"c4a"}, steps: []attachStep{{2, 7}, {8, 15}, {48, 31}, {anySize, 63}}, refuses: noPD},
		{names: []string{"n4", "n4d", "n4a"}, steps: []attachStep{{8, 15}, {anySize, 31}}, refuses: noPD},
		{names: []string{"a4x"}, steps: []attachStep{{1, 63}, {anySize, 127}}, metalLimit: 31, refuses: noPD},
		{names: []string{"x4"}, steps: []attachStep{{anySize, 39}}, refuses: noPD},
		{names: []string{"a4", "g4", "m4"}, refuses: noPD},
		{names: []string{"c3"}, metalLimit: 15, refuses: []string{"pd-standard"}},
		{names: []string{"e2", "n1", "n2", "n2d", "custom", "f1", "g1"}, regionalPD: true}, // the last three are N1 machines
		{names: []string{
			"t2a", "t2d", "c2", "c2d", "c3d", "h3",
			"m1", "m2", "m3", "z3", "a2", "a3", "g2", "ct3", "ct3p", "ct4p", "ct5l", "ct5lp", "ct5p", "ct6e",
		}},
	}
)

// Machine holds the facts about one machine type.
type Machine struct {
	// Known is false for a family that the table lacks.
	Known bool
	// AttachLimit leaves out the boot disk.
	AttachLimit int64
	// SharedCore machines have a limit that no override can raise.
	SharedCore bool
	refuses    []string
	regionalPD bool
}

// LookupMachine returns the facts about a machine type such as n4-standard-8.
func LookupMachine(machineType string) Machine {
	if slices.Contains(sharedCore, machineType) {
		return Machine{Known: true, AttachLimit: 15, SharedCore: true, regionalPD: true}
	}
	parts := strings.Split(machineType, "-")
	for _, family := range machineRows {
		if slices.Contains(family.names, parts[0]) {
			return Machine{Known: true, AttachLimit: family.attachLimit(parts), refuses: family.refuses, regionalPD: family.regionalPD}
		}
	}
	return Machine{AttachLimit: cautiousAttachLimit}
}

func (f machineFamily) attachLimit(parts []string) int64 {
	if f.metalLimit > 0 && slices.Contains(parts, "metal") {
		return f.metalLimit
	}
	var size int64 // an unreadable size gets the family's lowest limit
	if len(parts) > 2 {
		size, _ = strconv.ParseInt(strings.TrimSuffix(parts[2], "g"), 10, 64)
	}
	for _, step := range f.steps {
		if size <= step.size {
			return step.limit
		}
	}
	return MaxAttachLimit
}

// DiskKind is what decides whether a machine takes a disk. Type is empty if it is not known.
type DiskKind struct {
	Type     string
	Regional bool
}

func (k DiskKind) String() string {
	if k.Regional {
		return "regional " + k.Type
	}
	return k.Type
}

// Refuses reports whether the machine is known not to take disks of this kind.
func (m Machine) Refuses(kind DiskKind) bool {
	if m.Known && !m.regionalPD && kind.Regional && strings.HasPrefix(kind.Type, "pd-") {
		return true
	}
	return slices.ContainsFunc(m.refuses, func(prefix string) bool { return strings.HasPrefix(kind.Type, prefix) })
}
