package sweep

import (
	"path"
	"slices"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver/controller/cluster"
)

// hadPVLabel marks a disk that a PV has named and that was never attached. Nothing else would tell it from a disk
// that never had a PV, once that PV is deleted, or for a second cluster that was restored from this one's etcd.
const hadPVLabel = "platter-had-pv"

// The values of cloud.Tags.CreatedAs.
const (
	createdBlank = "blank"
	// createdRetained is a blank disk of a StorageClass with the reclaim policy Retain.
	createdRetained = "blank-retained"
	createdCopy     = "copy"
)

// action is what the sweep does with one of this cluster's disks.
type action int

const (
	keep action = iota
	// label gives the disk hadPVLabel.
	label
	// report is for a disk that no PV names, but that may hold data or may be wanted.
	report
	// deleteDuplicate is for a disk whose PV was made with another disk.
	deleteDuplicate
	// deleteIfAbandoned is for an empty disk without a PV. It goes once it has had no PVC either for gracePeriod.
	deleteIfAbandoned
)

// inventory is the PVs, and the disks of this cluster.
type inventory struct {
	disks map[string][]cloud.Disk
	// byName and byDisk hold the PVs under their own name, and under the last part of their handle.
	byName map[string]cluster.Volume
	byDisk map[string][]cluster.Volume
}

func newInventory(disks []cloud.Disk, volumes []cluster.Volume) inventory {
	in := inventory{map[string][]cloud.Disk{}, map[string]cluster.Volume{}, map[string][]cluster.Volume{}}
	for _, disk := range disks {
		in.disks[disk.ID.Name] = append(in.disks[disk.ID.Name], disk)
	}
	for _, volume := range volumes {
		diskName := path.Base(volume.Handle)
		in.byName[volume.Name], in.byDisk[diskName] = volume, append(in.byDisk[diskName], volume)
	}
	return in
}

// mayName reports whether a handle can mean the disk. In doubt, it can.
func mayName(handle string, disk cloud.DiskID) bool {
	id, err := cloud.ParseDiskID(handle)
	if err != nil {
		return path.Base(handle) == disk.Name
	}
	return id.Name == disk.Name &&
		(id.Location() == disk.Location() || id.Location() == cloud.Unspecified || id.MultiZone())
}

func (in inventory) decide(disk cloud.Disk) action {
	named := slices.ContainsFunc(in.byDisk[disk.ID.Name], func(volume cluster.Volume) bool {
		return mayName(volume.Handle, disk.ID)
	})
	own, hasVolume := in.byName[disk.Tags.VolumeName]
	switch {
	case disk.Status != cloud.StatusReady && disk.Status != cloud.StatusFailed:
		return keep
	case named:
		return keepOrLabel(disk)
	case disk.EverAttached():
		return report
	case disk.Labels[hadPVLabel] != "":
		return report
	case disk.MultiZone():
		return report
	case hasVolume && in.isDuplicate(disk, own):
		return deleteDuplicate
	case disk.Tags.CreatedAs == createdRetained && disk.Status == cloud.StatusReady:
		return report // its PV may have come and gone while no controller was watching
	case !hasVolume && disk.Tags.CreatedAs != "" && disk.Tags.ClaimName != "" && isEmpty(disk):
		return deleteIfAbandoned
	}
	return report
}

// keepOrLabel is for a disk that a PV names. It labels one that a sweep which does not see that PV could delete.
func keepOrLabel(disk cloud.Disk) action {
	if disk.Status == cloud.StatusReady && disk.Tags.CreatedAs != "" && !disk.EverAttached() &&
		disk.Labels[hadPVLabel] == "" {
		return label
	}
	return keep
}

// isEmpty is for a disk that was never attached.
func isEmpty(disk cloud.Disk) bool {
	return disk.Status == cloud.StatusFailed || (disk.Source.Blank() && disk.Tags.CreatedAs != createdCopy)
}

// isDuplicate reports whether the disk is a spare result of the CreateVolume calls that gave its PV another disk.
func (in inventory) isDuplicate(disk cloud.Disk, own cluster.Volume) bool {
	if path.Base(own.Handle) != disk.ID.Name && disk.Tags.CreatedAs == "" {
		return false
	}
	if isEmpty(disk) {
		return true
	}
	// A restore or a clone may have outlived its source, so it goes only while the PV's disk is known to be good.
	return disk.Tags.CreatedAs == createdCopy && slices.ContainsFunc(in.disks[disk.ID.Name], func(other cloud.Disk) bool {
		return mayName(own.Handle, other.ID) && other.Status == cloud.StatusReady && other.Tags == disk.Tags
	})
}
