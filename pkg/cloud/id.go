package cloud

import (
	"cmp"
	"strings"
)

// Unspecified stands for the project, zone or region in the handle of a
// volume that was migrated from the in-tree provisioner.
const Unspecified = "UNSPECIFIED"

// multiZone stands for the zone in a multi-zone handle.
const multiZone = "multi-zone"

// MaxNameLength is the longest name of a disk, snapshot, image or instance.
const MaxNameLength = 63

func isLetter(r rune) bool { return 'a' <= r && r <= 'z' }

func illegalInName(r rune) bool { return !isLetter(r) && (r < '0' || r > '9') && r != '-' }

// ValidName reports whether s is a legal name for a Compute resource: [a-z]([-a-z0-9]*[a-z0-9])?.
// It is called for each disk of a list, where a regular expression is too slow.
func ValidName(s string) bool {
	return s != "" && len(s) <= MaxNameLength && !strings.ContainsFunc(s, illegalInName) &&
		isLetter(rune(s[0])) && !strings.HasSuffix(s, "-")
}

// ValidProject reports whether s can be a project's ID or number. Domain-scoped projects look like example.com:name.
func ValidProject(s string) bool {
	illegal := func(r rune) bool { return illegalInName(r) && r != '.' && r != ':' }
	return s != "" && len(s) <= 255 && !strings.ContainsFunc(s, illegal) && !strings.ContainsAny(s[:1], "-.:")
}

// RegionOf returns the region of a zone such as us-central1-a.
func RegionOf(zone string) (string, error) {
	parts := strings.Split(zone, "-")
	if !ValidName(zone) || (len(parts) != 3 && (len(parts) != 4 || parts[0] != "u")) {
		return "", Errorf(Invalid, "%.80q is not a zone; a zone looks like us-central1-a", zone)
	}
	return strings.Join(parts[:len(parts)-1], "-"), nil
}

// DiskID names a disk. Its text form is the CSI volume ID.
// Exactly one of Zone and Region is set.
type DiskID struct {
	Project, Zone, Region, Name string
}

// ParseDiskID reads a volume ID. Every part of the result is safe to put in an API path or filter.
func ParseDiskID(s string) (DiskID, error) {
	p := strings.SplitN(s, "/", 7)
	// The GCE PD CSI driver ignores the words "projects" and "disks",
	// so hand-written volumes that misspell them are in use.
	if len(p) != 6 || (p[2] != "zones" && p[2] != "regions") ||
		(!ValidProject(p[1]) && p[1] != Unspecified) || (!ValidName(p[3]) && p[3] != Unspecified) || !ValidName(p[5]) {
		return DiskID{}, Errorf(Invalid,
			"volume ID %.200q is neither projects/P/zones/Z/disks/NAME nor projects/P/regions/R/disks/NAME", s)
	}
	if p[2] == "regions" {
		return DiskID{Project: p[1], Region: p[3], Name: p[5]}, nil
	}
	return DiskID{Project: p[1], Zone: p[3], Name: p[5]}, nil
}

func (id DiskID) String() string {
	return "projects/" + id.Project + "/" + id.Scope() + "/disks/" + id.Name
}

// Scope is zones/Z or regions/R.
func (id DiskID) Scope() string {
	if id.Regional() {
		return "regions/" + id.Region
	}
	return "zones/" + id.Zone
}

// Location is the disk's zone, or its region if it is regional.
func (id DiskID) Location() string { return cmp.Or(id.Zone, id.Region) }

// Regional reports whether the disk is replicated over two zones.
func (id DiskID) Regional() bool { return id.Region != "" }

// MultiZone reports whether this is one of GKE's handles for same-named disks in several zones.
func (id DiskID) MultiZone() bool { return id.Zone == multiZone }

// In returns the ID of the disk of the same project and name in a zone.
func (id DiskID) In(zone string) DiskID {
	return DiskID{Project: id.Project, Zone: zone, Name: id.Name}
}

// InEveryZone returns the multi-zone handle that stands for this disk and those of its name in other zones.
func (id DiskID) InEveryZone() DiskID { return id.In(multiZone) }

// DeviceName is the name under which the disk is attached, and which it reports to the guest.
func (id DiskID) DeviceName() string {
	if id.Regional() {
		return id.Name + "_regional"
	}
	return id.Name
}

// Same reports whether two IDs name one disk. The cloud's links give a
// project by its ID even where the caller gave its number.
func (id DiskID) Same(other DiskID) bool {
	if isNumber(id.Project) != isNumber(other.Project) {
		other.Project = id.Project
	}
	return id == other
}

func isNumber(s string) bool { return s != "" && strings.Trim(s, "0123456789") == "" }

// InstanceID names a virtual machine. Its text form is the CSI node ID.
type InstanceID struct {
	Project, Zone, Name string
}

// ParseInstanceID reads a node ID.
func ParseInstanceID(s string) (InstanceID, error) {
	p := strings.SplitN(s, "/", 7)
	if len(p) != 6 || p[0] != "projects" || p[2] != "zones" || p[4] != "instances" ||
		!ValidProject(p[1]) || !ValidName(p[3]) || !ValidName(p[5]) {
		return InstanceID{}, Errorf(Invalid, "node ID %.200q is not projects/P/zones/Z/instances/NAME", s)
	}
	return InstanceID{Project: p[1], Zone: p[3], Name: p[5]}, nil
}

func (id InstanceID) String() string {
	return "projects/" + id.Project + "/zones/" + id.Zone + "/instances/" + id.Name
}

// SnapshotKind is the resource that holds a snapshot's data.
type SnapshotKind string

// The values are those of the snapshot-type parameter, and of the collection in a snapshot ID.
const (
	Snapshots SnapshotKind = "snapshots"
	Images    SnapshotKind = "images"
)

// SnapshotID names a snapshot or an image. Its text form is the CSI snapshot ID.
type SnapshotID struct {
	Project string
	Kind    SnapshotKind
	Name    string
}

// ParseSnapshotID reads a snapshot ID.
func ParseSnapshotID(s string) (SnapshotID, error) {
	p := strings.SplitN(s, "/", 6)
	if len(p) != 5 || p[2] != "global" || (p[3] != string(Snapshots) && p[3] != string(Images)) ||
		!ValidProject(p[1]) || !ValidName(p[4]) {
		return SnapshotID{}, Errorf(Invalid,
			"snapshot ID %.200q is neither projects/P/global/snapshots/NAME nor projects/P/global/images/NAME", s)
	}
	return SnapshotID{Project: p[1], Kind: SnapshotKind(p[3]), Name: p[4]}, nil
}

func (id SnapshotID) String() string {
	return "projects/" + id.Project + "/global/" + string(id.Kind) + "/" + id.Name
}
