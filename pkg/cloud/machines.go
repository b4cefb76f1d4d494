package cloud

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
)

const (
	// DiskTypeLabelPrefix and a disk type make the key of a Node label and of a topology segment.
	// The value "true" says that the node can attach that type.
	DiskTypeLabelPrefix = "disk-type.gke.io/"
	// MachineTypeLabel is the Node label in which the cloud controller manager records the machine type.
	MachineTypeLabel     = "node.kubernetes.io/instance-type"
	betaMachineTypeLabel = "beta.kubernetes.io/instance-type"

	// AttachLimitLabel is the Node label that overrides Machine.AttachLimit.
	AttachLimitLabel = "node-restriction.kubernetes.io/gke-volume-attach-limit-override"
	// MaxAttachLimit is the most disks that any machine takes in addition to its boot disk.
	MaxAttachLimit = 127
)

// Machine holds what Google's tables say about one machine type. The tables go out of date,
// so they serve to warn and to choose. The driver never refuses a request because of them.
type Machine struct {
	// Known is false for a series that the tables lack.
	Known bool
	// AttachLimit counts disks of all types, and leaves out the boot disk.
	AttachLimit int64
	// CautiousLimit is set if AttachLimit is a low guess. A limit set too high leaves pods stuck on a full node.
	CautiousLimit bool
	// SharedCore machines have a limit that no override can raise.
	SharedCore bool

	series string
	// size is the number of vCPUs, or of GPUs for the A series. It is zero if the name does not tell.
	size  int64
	metal bool
	// labels are the Node's disk-type labels, which override the tables.
	labels map[string]string
}

// LookupMachine returns the facts about a machine type such as n4-standard-8.
func LookupMachine(machineType string) Machine {
	parts := append(strings.Split(machineType, "-"), "", "")
	m := Machine{
		SharedCore: slices.Contains(sharedCore, machineType),
		series:     parts[0],
		metal:      slices.Contains(parts, "metal"),
	}
	m.size, _ = strconv.ParseInt(strings.TrimSuffix(parts[2], "g"), 10, 64)
	m.series = cmp.Or(seriesAliases[parts[0]+"-"+parts[1]], seriesAliases[m.series], m.series)
	m.Known = knownSeries[m.series]
	m.CautiousLimit = !m.Known || slices.Contains(seriesWithoutLimits, m.series)
	m.AttachLimit = m.attachLimit()
	return m
}

// MachineOfNode returns the facts about a Node from its labels. A disk-type label is trusted
// over the tables, because Google grants some projects more types than it lists.
func MachineOfNode(labels map[string]string) Machine {
	m := LookupMachine(cmp.Or(labels[MachineTypeLabel], labels[betaMachineTypeLabel]))
	m.labels = ownDiskTypeLabels(labels)
	return m
}

// DiskTypeLabels returns a Node's disk-type labels or, if it has none, those that its machine type deserves.
func DiskTypeLabels(machineType string, nodeLabels map[string]string) map[string]string {
	labels := map[string]string{}
	if maps.Copy(labels, ownDiskTypeLabels(nodeLabels)); len(labels) > 0 {
		return labels
	}
	m := LookupMachine(machineType)
	for _, diskType := range DiskTypeNames() {
		// Every series since 2023 has taken Hyperdisk Balanced, so one that the tables lack is taken to.
		if m.listed(diskType) || (!m.Known && diskType == hyperdiskBalanced) {
			labels[DiskTypeLabelPrefix+diskType] = "true"
		}
	}
	return labels
}

func ownDiskTypeLabels(nodeLabels map[string]string) (own map[string]string) {
	for key, value := range nodeLabels {
		if !strings.HasPrefix(key, DiskTypeLabelPrefix) {
			continue
		}
		if own == nil {
			own = map[string]string{}
		}
		own[key] = value
	}
	return own
}

func (m Machine) attachLimit() int64 {
	switch {
	case m.SharedCore, m.CautiousLimit:
		return 15
	case m.metal && metalAttachLimits[m.series] > 0:
		return metalAttachLimits[m.series]
	}
	return cmp.Or(attachLimits[m.series].at(m.size), MaxAttachLimit)
}

// LimitFor is how many disks of one type the machine takes. On some series that is far below AttachLimit.
func (m Machine) LimitFor(diskType string) int64 {
	limit := m.AttachLimit
	switch diskType {
	case hyperdiskBalanced, highAvailability:
		limit = min(limit, cmp.Or(balancedLimits[m.series].at(m.size), limit))
	case hyperdiskExtreme:
		if balancedLimits[m.series] != nil && !m.metal {
			limit = extremeLimit
		}
	}
	return limit
}

// HyperdiskAttachLimit replaces AttachLimit in a cluster that uses Hyperdisks, because Kubernetes has one limit
// for each node. The boot disk may be a Hyperdisk too.
func (m Machine) HyperdiskAttachLimit() int64 {
	if limit := m.LimitFor(hyperdiskBalanced); limit < m.AttachLimit {
		return limit - 1
	}
	return m.AttachLimit
}

// MakesHyperdisks reports whether a StorageClass with these parameters can.
func MakesHyperdisks(parameters map[string]string) bool {
	for key, value := range parameters {
		diskType := strings.ToLower(strings.TrimSpace(value))
		if strings.EqualFold(strings.TrimSpace(key), "type") &&
			(diskType == "dynamic" || strings.HasPrefix(diskType, "hyperdisk-")) {
			return true
		}
	}
	return false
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

// Takes reports whether the machine is known to take disks of this kind.
// A Node with disk-type labels takes only the types that they name.
func (m Machine) Takes(kind DiskKind) bool {
	if m.refusesRegional(kind) {
		return false
	}
	if len(m.labels) > 0 {
		return m.labels[DiskTypeLabelPrefix+kind.Type] == "true"
	}
	return m.listed(kind.Type)
}

// Refuses reports whether the machine is known not to take disks of this kind.
// For a machine or a type that the tables lack, neither Takes nor Refuses holds.
func (m Machine) Refuses(kind DiskKind) bool {
	if m.refusesRegional(kind) {
		return true
	}
	if value, labelled := m.labels[DiskTypeLabelPrefix+kind.Type]; labelled {
		return value != "true"
	}
	return m.Known && seriesByDiskType[kind.Type] != nil && !m.listed(kind.Type)
}

// refusesRegional ignores the labels, which do not tell a regional persistent disk from a zonal one.
func (m Machine) refusesRegional(kind DiskKind) bool {
	return m.Known && kind.Regional && strings.HasPrefix(kind.Type, "pd-") && !slices.Contains(regionalPDSeries, m.series)
}

// listed reports whether the tables allow the type on this machine.
func (m Machine) listed(diskType string) bool {
	switch {
	case m.metal && strings.HasPrefix(diskType, "pd-"):
		return false
	case m.metal && diskType == hyperdiskThroughput:
		return m.series == "a4x"
	case diskType == hyperdiskExtreme && m.size < extremeMinSize[m.series]:
		return false
	}
	return slices.Contains(seriesByDiskType[diskType], m.series)
}
