package state

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/slice"
	"github.com/platter-csi/platter/pkg/cloud"
)

// DisksOfLost returns the disks that can be those of a PVC whose volume was
// deleted. If there are none, certain says whether that proves the disk gone:
// one that was made by hand has no tags to be found by.
func (s *State) DisksOfLost(claim *corev1.PersistentVolumeClaim) (disks []*cloud.Disk, certain bool) {
	if id, err := cloud.ParseDiskID(claim.Annotations[v1alpha1.DiskAnnotation]); err == nil {
		return s.DisksMatching(id)
	}
	disks, complete := s.DisksMadeFor(claim.Spec.VolumeName)
	provisioner := cmp.Or(claim.Annotations[volumehelper.AnnStorageProvisioner],
		claim.Annotations[volumehelper.AnnBetaStorageProvisioner])
	provisioned := provisioner == s.DriverName || provisioner == kube.InTree.GetInTreePluginName()
	return disks, complete && provisioned && claim.Spec.VolumeName == kube.ProvisionedName(claim)
}

// DiskGone reports whether the cloud has confirmed that the PV's disk does not exist.
func (s *State) DiskGone(volume *corev1.PersistentVolume) bool {
	id, ok := kube.DiskID(volume)
	if !ok {
		return false
	}
	_, presence := s.Disk(id)
	return presence == Gone
}

// DiskFacts returns a volume's zones and type, from the cloud if it was read
// and otherwise from the objects. Either may be empty.
func (s *State) DiskFacts(volume *corev1.PersistentVolume) (zones []string, diskType string) {
	id, ok := kube.DiskID(volume)
	if !ok {
		return kube.VolumeZones(volume), ""
	}
	if disk, presence := s.Disk(id); presence == Present && !id.MultiZone() {
		return slice.SortedSet(disk.Zones), disk.Type
	}
	// A class says nothing of a disk that it did not make, or made before it was replaced.
	class := s.classes[volumehelper.GetPersistentVolumeClass(volume)]
	if class == nil || volume.Annotations[volumehelper.AnnDynamicallyProvisioned] == "" ||
		volume.CreationTimestamp.Before(&class.CreationTimestamp) {
		return kube.VolumeZones(volume), ""
	}
	return kube.VolumeZones(volume), s.ClassKinds[class.Name].Type
}

// DiskOfClaim is false unless the PVC is bound to a Compute Engine disk.
func (s *State) DiskOfClaim(namespace, name string) (cloud.DiskID, bool) {
	if claim := s.Claim(namespace, name); claim != nil && s.BoundVolume(claim) != nil {
		return kube.DiskID(s.BoundVolume(claim))
	}
	return cloud.DiskID{}, false
}

// VolumesOf returns the PVs whose handles can mean the disk.
func (s *State) VolumesOf(disk cloud.DiskID) []*corev1.PersistentVolume {
	s.mustHave(Volumes, "")
	return slices.DeleteFunc(slices.Clone(s.volumesByDisk()[disk.Name]), func(volume *corev1.PersistentVolume) bool {
		handle, _ := kube.DiskID(volume)
		return !kube.Means(handle, disk)
	})
}

func (s *State) indexVolumesByDisk() map[string][]*corev1.PersistentVolume {
	volumes := map[string][]*corev1.PersistentVolume{}
	for i := range s.Volumes {
		if id, ok := kube.DiskID(&s.Volumes[i]); ok {
			volumes[id.Name] = append(volumes[id.Name], &s.Volumes[i])
		}
	}
	return volumes
}
