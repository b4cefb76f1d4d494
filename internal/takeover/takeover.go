// Package takeover says where Platter treats an object otherwise than the GCE PD CSI
// driver does, so that doctor can name it before a switch. docs/reference/comparison.md has the same list.
package takeover

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/platter-csi/platter/internal/filesystem"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
)

// Difference is one way in which Platter would treat an object otherwise.
type Difference struct {
	// Refused is set if Platter would not serve the object at all.
	Refused bool
	// Message is made of whole sentences, and gives the way out.
	Message string
}

// refusal is empty if err is nil.
func refusal(outcome string, err error) []Difference {
	if err == nil {
		return nil
	}
	return []Difference{{Refused: true, Message: fmt.Sprintf("Platter would %s: %v.", outcome, err)}}
}

func note(format string, args ...any) Difference {
	return Difference{Message: fmt.Sprintf(format, args...)}
}

// StorageClass takes a class of the CSI driver or of the in-tree provisioner.
func StorageClass(object *storagev1.StorageClass) []Difference {
	class, err := state.ParseClass(object)
	if err != nil {
		return refusal("make no volume of this class", err)
	}
	found := refusal("not mount this class's volumes",
		filesystem.CheckMountable(string(class.FSType), object.MountOptions))
	if class.DiskTypeTopology {
		found = append(found, note("Platter always follows use-allowed-disk-topology, where the GCE PD CSI driver "+
			"does so only with --disk-topology. New volumes keep their pods on nodes labelled %sTYPE=true.",
			cloud.DiskTypeLabelPrefix))
	}
	if value := class.IgnoredDiskTypeTopology; value != "" {
		found = append(found, note("Both drivers take use-allowed-disk-topology: %.40q for false. "+
			"Write \"true\" if that is what you mean.", value))
	}
	if len(class.Types()) > 1 {
		found = append(found, note("On a node without %s labels, Platter chooses the type of a dynamic class by the "+
			"machine type, where the GCE PD CSI driver follows disk-type-preference. Label a node to decide for it.",
			cloud.DiskTypeLabelPrefix))
	}
	return found
}

// AttributesClass takes a VolumeAttributesClass's parameters.
func AttributesClass(parameters map[string]string) []Difference {
	_, err := params.ParseAttributes(parameters)
	return refusal("not apply this class", err)
}

// SnapshotClass takes a VolumeSnapshotClass's parameters.
func SnapshotClass(parameters map[string]string) []Difference {
	_, err := params.ParseSnapshotClass(parameters)
	return refusal("take no snapshot of this class", err)
}

// SnapshotHandle takes the handle in a VolumeSnapshotContent.
func SnapshotHandle(handle string) []Difference {
	_, err := cloud.ParseSnapshotID(handle)
	return refusal("neither restore nor delete this snapshot", err)
}

// Volume takes a PV of the CSI driver or of the in-tree provisioner.
func Volume(volume *corev1.PersistentVolume) []Difference {
	spec := kube.AsCSI(volume).Spec
	if spec.CSI == nil {
		return nil
	}
	_, handleErr := cloud.ParseDiskID(spec.CSI.VolumeHandle)
	context, contextErr := driver.ParseVolumeContext(spec.CSI.VolumeAttributes)
	found := refusal("not attach this PV", cmp.Or(handleErr, contextErr))
	if spec.VolumeMode != nil && *spec.VolumeMode == corev1.PersistentVolumeBlock {
		return found
	}
	if err := filesystem.CheckMountable(spec.CSI.FSType, spec.MountOptions); err != nil {
		return append(found, refusal("not mount this PV", err)...)
	}
	// CheckMountable has accepted both.
	fsType, _ := filesystem.Parse(spec.CSI.FSType)
	options, _ := filesystem.ParseMountOptions(spec.MountOptions)
	if fsType == "" && cmp.Or(context.FSType, filesystem.Default) != filesystem.Default {
		found = append(found, note("Platter follows the volume attribute fstype: %s, which the GCE PD CSI driver "+
			"ignores. If the disk holds %s, create the PV again without that attribute.", context.FSType, filesystem.Default))
	}
	readOnly := spec.CSI.ReadOnly ||
		slices.Equal(spec.AccessModes, []corev1.PersistentVolumeAccessMode{corev1.ReadOnlyMany})
	if readOnly && !options.NoRecovery && !fsType.MountOnly() && fsType != filesystem.Ext2 {
		found = append(found, note("If this read-only volume was copied while it was mounted, Platter refuses to mount "+
			"it, where the GCE PD CSI driver may leave out its last synced writes. "+
			"To accept that loss, add the mount option norecovery."))
	}
	return found
}

// oldestKernel is the first with mount_setattr.
var oldestKernel = version.MajorMinor(5, 12)

// Node takes a node on which the GCE PD CSI driver is registered, and the cluster's classes.
func Node(node *corev1.Node, classes []storagev1.StorageClass) []Difference {
	info := node.Status.NodeInfo
	if strings.EqualFold(info.OperatingSystem, "windows") {
		return []Difference{{Refused: true, Message: "Platter does not run on Windows, so no pod here could use a disk."}}
	}
	if kernel, err := version.ParseGeneric(info.KernelVersion); err == nil && kernel.LessThan(oldestKernel) {
		return []Difference{{Refused: true, Message: fmt.Sprintf(
			"Platter needs Linux %s or later, and this node runs %s. Upgrade it first.", oldestKernel, info.KernelVersion)}}
	}
	machineType := kube.MachineType(node)
	machine := cloud.LookupMachine(machineType)
	makesHyperdisks := func(class storagev1.StorageClass) bool { return cloud.MakesHyperdisks(class.Parameters) }
	switch {
	case machineType == "" || node.Labels[cloud.AttachLimitLabel] != "":
	case machine.HyperdiskAttachLimit() < machine.AttachLimit && slices.ContainsFunc(classes, makesHyperdisks):
		return []Difference{note("A StorageClass makes Hyperdisks, of which a %s takes few, so Platter allows it %d disks "+
			"where the GCE PD CSI driver allows %d. The Node label %s sets the limit.",
			machineType, machine.HyperdiskAttachLimit(), machine.AttachLimit, cloud.AttachLimitLabel)}
	case machine.CautiousLimit:
		return []Difference{note("Platter does not know how many disks a %s takes, and allows %d where the GCE PD CSI "+
			"driver allows %d. The Node label %s sets the limit.",
			machineType, machine.AttachLimit, cloud.MaxAttachLimit, cloud.AttachLimitLabel)}
	}
	return nil
}
