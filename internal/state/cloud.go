package state

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/slice"
	"github.com/platter-csi/platter/pkg/cloud"
)

// Cloud is what is known of the disks. It must be read after the volumes' list was
// begun, or the disk of a volume made in between would seem to be gone.
type Cloud struct {
	// Project is where the driver makes disks, and what an in-tree volume means.
	Project string
	// Listings has an entry for each project that could be read.
	Listings []Listing
	// Lookups has the disks that were asked for one by one, by ID, and nil for those that the cloud did not find.
	Lookups  map[string]*cloud.Disk
	Failures []Failure
}

func (c Cloud) withProject(handle cloud.DiskID) cloud.DiskID {
	if handle.Project == cloud.Unspecified {
		handle.Project = c.Project
	}
	return handle
}

// Listing holds a project's disks, but for those in the Unreachable scopes (zones/Z or regions/R).
type Listing struct {
	Project     string
	Disks       []cloud.Disk
	Unreachable []string
}

// Presence says whether a disk exists.
type Presence int

// A disk is Gone only if the place where it would be was listed without it.
const (
	Unchecked Presence = iota
	Present
	Gone
)

type projectDisk struct{ project, name string }

type diskIndex struct {
	listings map[string]*Listing
	// byName goes by the listing's project: one asked for by number has disks that give its ID.
	byName   map[projectDisk][]*cloud.Disk
	byVolume map[string][]*cloud.Disk
	all      []*cloud.Disk
}

func indexDisks(c Cloud) diskIndex {
	x := diskIndex{
		listings: index(c.Listings, func(l *Listing) string { return l.Project }),
		byName:   map[projectDisk][]*cloud.Disk{},
		byVolume: map[string][]*cloud.Disk{},
	}
	seen := map[cloud.DiskID]bool{}
	for _, listing := range c.Listings {
		for i := range listing.Disks {
			disk := &listing.Disks[i]
			key := projectDisk{listing.Project, disk.ID.Name}
			x.byName[key] = append(x.byName[key], disk)
			if !seen[disk.ID] {
				seen[disk.ID] = true
				x.all = append(x.all, disk)
				x.byVolume[volumeNameOf(disk)] = append(x.byVolume[volumeNameOf(disk)], disk)
			}
		}
	}
	return x
}

// volumeNameOf returns the volume that a disk was made for. Where the GCE PD
// CSI driver wrote no such tag, it still gave the disk the volume's name.
func volumeNameOf(disk *cloud.Disk) string { return cmp.Or(disk.Tags.VolumeName, disk.ID.Name) }

// Disks returns every disk that was read, each once.
func (s *State) Disks() []*cloud.Disk { return s.disks.all }

// Disk looks up a volume's disk. An ID that fits several disks is Unchecked.
func (s *State) Disk(id cloud.DiskID) (*cloud.Disk, Presence) {
	switch disks, complete := s.DisksMatching(id); {
	case len(disks) == 1:
		return disks[0], Present
	case len(disks) == 0 && complete:
		return nil, Gone
	}
	return nil, Unchecked
}

// DisksMatching returns the disks that an ID can mean, and whether every place for one was listed.
func (s *State) DisksMatching(id cloud.DiskID) (disks []*cloud.Disk, complete bool) {
	id = s.Cloud.withProject(id)
	if disk, asked := s.Cloud.Lookups[id.String()]; asked && disk != nil {
		return []*cloud.Disk{disk}, true
	} else if asked {
		return nil, true
	}
	listing := s.disks.listings[id.Project]
	if listing == nil {
		return nil, false
	}
	for _, disk := range s.disks.byName[projectDisk{id.Project, id.Name}] {
		if kube.Means(id, disk.ID) {
			disks = append(disks, disk)
		}
	}
	if kube.AnyZone(id) {
		return disks, len(listing.Unreachable) == 0
	}
	return disks, !slices.Contains(listing.Unreachable, id.Scope())
}

// DisksMadeFor returns the disks whose tags name the volume and no other
// cluster, and whether the driver's project was listed and no zone left out.
func (s *State) DisksMadeFor(volume string) (disks []*cloud.Disk, complete bool) {
	for _, disk := range s.disks.byVolume[volume] {
		if !disk.Tags.OtherCluster(s.ClusterID()) {
			disks = append(disks, disk)
		}
	}
	partial := slices.ContainsFunc(s.Cloud.Listings, func(l Listing) bool { return len(l.Unreachable) > 0 })
	return disks, s.disks.listings[s.Cloud.Project] != nil && !partial
}

// Projects lists the projects that can hold the cluster's disks, the driver's
// first. That is the nodes' project, since a disk attaches only within its own.
// If they do not tell, it is given, which may be "", or else the volumes'.
func Projects(nodes []corev1.Node, volumes []corev1.PersistentVolume, given string) ([]string, error) {
	home, _ := HomeProject(nodes, nil) // if they do not tell, the next in line does
	if home = cmp.Or(home, given); home == "" {
		var err error
		if home, err = HomeProject(nodes, volumes); err != nil {
			return nil, err
		}
	}
	others := sets.New(VolumeProjects(volumes)...).Insert(given).Delete("", home)
	return append([]string{home}, sets.List(others)...), nil
}

// HomeProject tells the driver's project from the nodes, or else from the
// volumes. It fails if they name none, or several.
func HomeProject(nodes []corev1.Node, volumes []corev1.PersistentVolume) (string, error) {
	var projects []string
	for i := range nodes {
		if id, ok := kube.NodeInstance(&nodes[i]); ok {
			projects = append(projects, id.Project)
		}
	}
	if projects = slice.SortedSet(projects); len(projects) == 0 {
		projects = VolumeProjects(volumes)
	}
	switch len(projects) {
	case 0:
		return "", errors.New("no node or volume names a project")
	case 1:
		return projects[0], nil
	}
	return "", fmt.Errorf("the cluster uses the projects %s", slice.And(projects))
}

// VolumeProjects lists the projects that the volumes name.
func VolumeProjects(volumes []corev1.PersistentVolume) []string {
	var projects []string
	for i := range volumes {
		if id, ok := kube.DiskID(&volumes[i]); ok && id.Project != cloud.Unspecified {
			projects = append(projects, id.Project)
		}
	}
	return slice.SortedSet(projects)
}
