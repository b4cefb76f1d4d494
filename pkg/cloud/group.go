package cloud

import (
	"strconv"
	"strings"
)

// MaxGroupDisks is the most disks that Compute Engine cuts at one instant.
const MaxGroupDisks = 128

// GroupSnapshotID names the snapshots of several disks that were cut at one instant. Its text form is the
// CSI group snapshot ID, and the path of the instant snapshot group. Exactly one of Zone and Region is set.
type GroupSnapshotID struct {
	Project, Zone, Region, Name string
}

// ParseGroupSnapshotID reads a group snapshot ID.
func ParseGroupSnapshotID(s string) (GroupSnapshotID, error) {
	id, err := ParseDiskID(s)
	if err != nil || GroupSnapshotID(id).String() != s || strings.Contains(s, Unspecified) {
		return GroupSnapshotID{}, Errorf(Invalid,
			"group snapshot ID %.200q is not like projects/P/zones/Z/instantSnapshotGroups/NAME", s)
	}
	return GroupSnapshotID(id), nil
}

func (id GroupSnapshotID) String() string {
	return "projects/" + id.Project + "/" + DiskID(id).Scope() + "/instantSnapshotGroups/" + id.Name
}

// Member names the standard snapshot of the group's disk with this index, in the order of the disks' names.
// Stored handles depend on this rule.
func (id GroupSnapshotID) Member(index int) SnapshotID {
	return SnapshotID{Project: id.Project, Kind: Snapshots, Name: LegalName(id.Name + "-" + strconv.Itoa(index))}
}

// GroupSnapshot is a group as the cloud reported it.
type GroupSnapshot struct {
	ID      GroupSnapshotID
	Members []Snapshot
}
