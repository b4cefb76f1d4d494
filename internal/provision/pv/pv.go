// Package pv does for the recovery controller and the plugin what the external-provisioner
// does for the driver: it turns a PVC's modes into a request, and a disk into a PV.
// It is apart from package provision because the driver does not link Kubernetes's API types.
package pv

import (
	"maps"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
)

// Usage says how a volume with these modes is used.
func Usage(modes []corev1.PersistentVolumeAccessMode, volumeMode *corev1.PersistentVolumeMode) (params.Usage, error) {
	capability := &csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
	}
	if volumeMode != nil && *volumeMode == corev1.PersistentVolumeBlock {
		capability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	}
	switch {
	case slices.Contains(modes, corev1.ReadWriteMany):
		capability.AccessMode.Mode = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	case slices.Equal(modes, []corev1.PersistentVolumeAccessMode{corev1.ReadOnlyMany}):
		capability.AccessMode.Mode = csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
	}
	return params.ParseUsage([]*csi.VolumeCapability{capability})
}

// Options describe the PV of one disk.
type Options struct {
	Name, ClassName, Driver string
	// Class decides whether the node affinity also names the disk's type.
	Class params.Class
	// Disk needs its ID, zones, type and size.
	Disk    cloud.Disk
	Context driver.VolumeContext
}

// New returns the PV that the provisioner would make for the disk, but with the reclaim policy Retain.
// The caller adds what comes from the PVC: its modes, mount options and claimRef.
func New(o Options) *corev1.PersistentVolume {
	size := resource.NewQuantity(o.Disk.SizeGiB*cloud.GiB, resource.BinarySI)
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{
			Name: o.Name,
			// Without the annotation no provisioner carries out a Delete policy.
			Annotations: map[string]string{volumehelper.AnnDynamicallyProvisioned: o.Driver},
		},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:                      corev1.ResourceList{corev1.ResourceStorage: *size},
			StorageClassName:              o.ClassName,
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimRetain,
			NodeAffinity:                  nodeAffinity(o.Class.Topology(o.Disk.DiskSpec)),
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{
				Driver:           o.Driver,
				VolumeHandle:     o.Disk.ID.String(),
				VolumeAttributes: o.Context.Attributes(),
			}},
		},
	}
}

func nodeAffinity(topologies []*csi.Topology) *corev1.VolumeNodeAffinity {
	var terms []corev1.NodeSelectorTerm
	for _, topology := range topologies {
		var term corev1.NodeSelectorTerm
		segments := topology.GetSegments()
		for _, key := range slices.Sorted(maps.Keys(segments)) {
			term.MatchExpressions = append(term.MatchExpressions, corev1.NodeSelectorRequirement{
				Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{segments[key]},
			})
		}
		terms = append(terms, term)
	}
	return &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: terms}}
}
