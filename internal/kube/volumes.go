package kube

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/csi-translation-lib/plugins"
	"k8s.io/klog/v2"

	"github.com/platter-csi/platter/internal/slice"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
)

// ZoneKeys are the labels that name a zone, the driver's own first.
var ZoneKeys = []string{driver.ZoneKey, corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone}

// InTree translates in-tree PVs and classes as Kubernetes's CSI migration does.
var InTree = plugins.NewGCEPersistentDiskCSITranslator()

// AsCSI returns an in-tree volume as the scheduler and the driver see it, and any other as it is.
func AsCSI(volume *corev1.PersistentVolume) *corev1.PersistentVolume {
	if InTree.CanSupport(volume) {
		if translated, err := InTree.TranslateInTreePVToCSI(klog.Background(), volume.DeepCopy()); err == nil {
			return translated
		}
	}
	return volume
}

// DiskID returns the disk of a CSI or in-tree volume, or false if the volume is
// not a Compute Engine disk. Parts of an in-tree volume's ID are cloud.Unspecified.
func DiskID(volume *corev1.PersistentVolume) (cloud.DiskID, bool) {
	source := AsCSI(volume).Spec.CSI
	if source == nil {
		return cloud.DiskID{}, false
	}
	id, err := cloud.ParseDiskID(source.VolumeHandle)
	return id, err == nil
}

// Means reports whether a PV's handle can mean the disk. An in-tree handle may leave out
// the project and the zone, a multi-zone handle means a disk in each zone, and a project has a number too.
func Means(handle, disk cloud.DiskID) bool {
	if handle.Project == cloud.Unspecified {
		handle.Project = disk.Project
	}
	if AnyZone(handle) {
		handle.Zone, handle.Region = disk.Zone, disk.Region
	}
	return handle.Same(disk)
}

// AnyZone reports whether the handle leaves open where its disk is.
func AnyZone(handle cloud.DiskID) bool {
	return handle.Location() == cloud.Unspecified || handle.MultiZone()
}

// VolumeZones returns the zones from which a volume can be used, sorted, or
// none if the object does not tell.
func VolumeZones(volume *corev1.PersistentVolume) []string {
	if id, ok := DiskID(volume); ok && !id.Regional() && !id.MultiZone() && id.Zone != cloud.Unspecified {
		return []string{id.Zone}
	}
	var zones []string
	for _, term := range AffinityTerms(volume) {
		for _, requirement := range term.MatchExpressions {
			if requirement.Operator == corev1.NodeSelectorOpIn && slices.Contains(ZoneKeys, requirement.Key) {
				zones = append(zones, requirement.Values...)
			}
		}
	}
	if len(zones) == 0 {
		zones = LabelledZones(volume)
	}
	return slice.SortedSet(zones)
}

// AffinityTerms returns the PV's required node affinity, or nil.
func AffinityTerms(volume *corev1.PersistentVolume) []corev1.NodeSelectorTerm {
	if affinity := volume.Spec.NodeAffinity; affinity != nil && affinity.Required != nil {
		return affinity.Required.NodeSelectorTerms
	}
	return nil
}

// LabelledZones reads the label by which volumes were placed before they had node affinity.
func LabelledZones(volume *corev1.PersistentVolume) []string {
	label := cmp.Or(volume.Labels[corev1.LabelFailureDomainBetaZone], volume.Labels[corev1.LabelTopologyZone])
	if label == "" {
		return nil
	}
	return strings.Split(label, "__")
}

// ProvisionedName is what a provisioner calls the PVC's volume.
func ProvisionedName(claim *corev1.PersistentVolumeClaim) string { return "pvc-" + string(claim.UID) }

// SingleNode reports whether the PV can be attached to only one node at a time.
func SingleNode(volume *corev1.PersistentVolume) bool {
	modes := AsCSI(volume).Spec.AccessModes
	return !slices.Contains(modes, corev1.ReadWriteMany) && !slices.Contains(modes, corev1.ReadOnlyMany)
}
