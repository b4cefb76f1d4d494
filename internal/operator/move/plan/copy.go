package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
)

// collectedLabel marks a disk for the GCE PD CSI driver's collector, which may delete one that has no claim yet.
const collectedLabel = "volume-publish-status-gke-io"

// Copy is the disk and the volume that a move makes for one claim.
type Copy struct {
	// Disk gets its Source from the caller, once the snapshot is taken.
	Disk cloud.DiskSpec
	// Volume is reserved for the claim, and retains its disk.
	Volume *corev1.PersistentVolume
}

// CopyOf works out the copy from the old volume, its disk and the class, none of which the move's author can write.
func CopyOf(s *state.State, v v1alpha1.MovedVolume, source *corev1.PersistentVolume, disk cloud.Disk) (Copy, error) {
	class, err := copyClass(s, v, disk)
	if err != nil {
		return Copy{}, err
	}
	source = kube.AsCSI(source)
	namespace := source.Spec.ClaimRef.Namespace
	class.Tags = cloud.Tags{
		ClaimName: v.Claim.Name, ClaimNamespace: namespace, VolumeName: v.Target.Volume,
		CreatedBy: source.Spec.CSI.Driver, ClusterID: s.ClusterID(),
	}
	spec, err := copySpec(class, v, source, disk)
	if err != nil {
		return Copy{}, fmt.Errorf("claim %s cannot have a disk of class %q: %w", v.Claim.Name, v.Target.Class, err)
	}
	volume, err := copyVolume(class, spec, v, source, disk)
	if err != nil {
		return Copy{}, err
	}
	if !volumehelper.CheckAccessModes(RestoreClaim(namespace, v.Claim, v.Target, nil), volume) {
		return Copy{}, fmt.Errorf("claim %s has the access modes %v, which only an in-tree volume offers; restore a snapshot into a new claim instead", v.Claim.Name, v.Claim.AccessModes)
	}
	volume, err = Reserve(s, volume, namespace, v.Claim.Name)
	return Copy{Disk: spec, Volume: volume}, err
}

func copyClass(s *state.State, v v1alpha1.MovedVolume, disk cloud.Disk) (params.Class, error) {
	v.Source.Type = disk.Type
	class, err := targetClass(s, v, v.Target.Class)
	if err != nil {
		return class, err
	}
	if !slices.Contains(class.Types(), v.Target.Type) {
		return class, fmt.Errorf("class %s no longer makes %s disks; abort the move and begin another", v.Target.Class, v.Target.Type)
	}
	class = class.Resolve(v.Target.Type)
	// A class without a key does not take the disk's away.
	key := cloud.UnversionedKey(disk.KMSKey)
	class.KMSKey = cmp.Or(class.KMSKey, key)
	if v.Target.Class == v.Source.Class {
		class.KMSKey, class.Confidential, class.SnapshotSchedules = key, disk.Confidential, disk.SnapshotSchedules
		class.Performance = cloud.Performance{}
	}
	if v.Target.Class == v.Source.Class || v.Claim.AttributesClass != "" {
		facts := cloud.LookupDiskType(class.Type)
		if facts.IOPS.Settable {
			class.IOPS = cmp.Or(disk.IOPS, class.IOPS)
		}
		if facts.Throughput.Settable {
			class.ThroughputMiB = cmp.Or(disk.ThroughputMiB, class.ThroughputMiB)
		}
	}
	return class, nil
}

func copySpec(class params.Class, v v1alpha1.MovedVolume, source *corev1.PersistentVolume, disk cloud.Disk) (cloud.DiskSpec, error) {
	usage, err := params.ParseUsage([]*csi.VolumeCapability{capabilityOf(source)})
	if err != nil {
		return cloud.DiskSpec{}, err
	}
	// The filesystem comes with the data, whatever the class would format.
	class.FSType, class.Format = "", params.Class{}.Format
	spec, err := class.DiskSpec(params.Volume{
		Size:  params.Size{Required: max(disk.SizeGiB*cloud.GiB, source.Spec.Capacity.Storage().Value())},
		Usage: usage, Zones: v.Target.Zones, Source: cloud.Source{Snapshot: SnapshotOf(v, disk)}, SourceGiB: disk.SizeGiB,
	})
	labels := cloud.Labels{}
	maps.Copy(labels, disk.Labels)
	maps.Copy(labels, spec.Labels)
	delete(labels, collectedLabel)
	spec.Labels = labels
	return spec, err
}

func capabilityOf(volume *corev1.PersistentVolume) *csi.VolumeCapability {
	capability := &csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
	}
	if isBlock(volume.Spec.VolumeMode) {
		capability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	}
	switch modes := volume.Spec.AccessModes; {
	case slices.Contains(modes, corev1.ReadWriteMany):
		capability.AccessMode.Mode = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	case slices.Equal(modes, []corev1.PersistentVolumeAccessMode{corev1.ReadOnlyMany}):
		capability.AccessMode.Mode = csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
	}
	return capability
}

func isBlock(mode *corev1.PersistentVolumeMode) bool {
	return ptr.Deref(mode, "") == corev1.PersistentVolumeBlock
}

func copyVolume(class params.Class, spec cloud.DiskSpec, v v1alpha1.MovedVolume, source *corev1.PersistentVolume, disk cloud.Disk) (*corev1.PersistentVolume, error) {
	context, err := driver.ParseVolumeContext(source.Spec.CSI.VolumeAttributes)
	if err != nil {
		return nil, fmt.Errorf("volume %s: %w", source.Name, err)
	}
	// A disk that no pod has used yet still has to be formatted.
	context.HasContent = context.HasContent || disk.EverAttached()
	if v.Target.Class != v.Source.Class {
		context.ForceAttach = class.ForceAttach
	}
	volume := volumeFor(v.Target, class, spec, source.Spec.CSI.Driver, context)
	volume.Labels = maps.Clone(source.Labels)
	for _, key := range []string{corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone, driver.ZoneKey} {
		delete(volume.Labels, key)
	}
	volume.Spec.AccessModes, volume.Spec.VolumeMode = source.Spec.AccessModes, source.Spec.VolumeMode
	volume.Spec.MountOptions, volume.Spec.VolumeAttributesClassName = source.Spec.MountOptions, source.Spec.VolumeAttributesClassName
	volume.Spec.CSI.FSType, volume.Spec.CSI.ReadOnly = source.Spec.CSI.FSType, source.Spec.CSI.ReadOnly
	return volume, nil
}

// volumeFor returns what the provisioner would have made for the disk, but with Retain.
func volumeFor(at v1alpha1.Location, class params.Class, disk cloud.DiskSpec, driverName string, context driver.VolumeContext) *corev1.PersistentVolume {
	var terms []corev1.NodeSelectorTerm
	for _, topology := range class.Topology(disk) {
		var term corev1.NodeSelectorTerm
		for _, key := range slices.Sorted(maps.Keys(topology.GetSegments())) {
			term.MatchExpressions = append(term.MatchExpressions,
				corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{topology.GetSegments()[key]}})
		}
		terms = append(terms, term)
	}
	return &corev1.PersistentVolume{
		// Without the annotation no provisioner carries out a Delete policy.
		ObjectMeta: metav1.ObjectMeta{Name: at.Volume, Annotations: map[string]string{volumehelper.AnnDynamicallyProvisioned: driverName}},
		Spec: corev1.PersistentVolumeSpec{
			Capacity: storage(disk.SizeGiB * cloud.GiB), StorageClassName: at.Class, PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimRetain,
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: terms}},
			PersistentVolumeSource: corev1.PersistentVolumeSource{
				CSI: &corev1.CSIPersistentVolumeSource{Driver: driverName, VolumeHandle: at.Disk, VolumeAttributes: context.Attributes()},
			},
		},
	}
}
