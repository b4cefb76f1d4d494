//go:build e2e

package main

import (
	"cmp"
	"fmt"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/kubernetes-csi/csi-lib-utils/accessmodes"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	translation "k8s.io/csi-translation-lib"
	"k8s.io/klog/v2"
)

var translator = translation.New()

// publishRequest says what an attachment asks of the driver.
func (a *attacher) publishRequest(va *storagev1.VolumeAttachment) (*csi.ControllerPublishVolumeRequest, error) {
	spec, err := a.volumeSpec(va)
	if err != nil {
		return nil, err
	}
	nodeID, err := a.nodeID(va)
	if err != nil {
		return nil, err
	}
	capability, err := a.capability(spec)
	return &csi.ControllerPublishVolumeRequest{
		VolumeId:         spec.CSI.VolumeHandle,
		NodeId:           nodeID,
		VolumeCapability: capability,
		VolumeContext:    spec.CSI.VolumeAttributes,
		Readonly:         spec.CSI.ReadOnly && a.driver.capabilities[csi.ControllerServiceCapability_RPC_PUBLISH_READONLY],
	}, err
}

// volumeSpec returns the attachment's volume, translated to CSI if it is an in-tree one.
func (a *attacher) volumeSpec(va *storagev1.VolumeAttachment) (*corev1.PersistentVolumeSpec, error) {
	if va.Spec.Source.InlineVolumeSpec != nil {
		return va.Spec.Source.InlineVolumeSpec, nil
	}
	pv, err := a.volumes.Get(*va.Spec.Source.PersistentVolumeName)
	if err == nil && pv.Spec.CSI == nil {
		pv, err = translator.TranslateInTreePVToCSI(klog.Background(), pv)
	}
	if err != nil {
		return nil, err
	}
	return &pv.Spec, nil
}

func (a *attacher) nodeID(va *storagev1.VolumeAttachment) (string, error) {
	if node, err := a.nodes.Get(va.Spec.NodeName); err == nil {
		for _, registered := range node.Spec.Drivers {
			if registered.Name == a.driver.name {
				return registered.NodeID, nil
			}
		}
	}
	if id := va.Annotations[nodeIDAnnotation]; id != "" {
		return id, nil
	}
	return "", fmt.Errorf("CSINode %s does not contain driver %s", va.Spec.NodeName, a.driver.name)
}

func (a *attacher) capability(spec *corev1.PersistentVolumeSpec) (*csi.VolumeCapability, error) {
	singleNodeModes := a.driver.capabilities[csi.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER]
	mode, err := accessmodes.ToCSIAccessMode(spec.AccessModes, singleNodeModes)
	capability := &csi.VolumeCapability{AccessMode: &csi.VolumeCapability_AccessMode{Mode: mode}}
	if spec.VolumeMode != nil && *spec.VolumeMode == corev1.PersistentVolumeBlock {
		capability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	} else {
		mount := &csi.VolumeCapability_MountVolume{
			FsType:     cmp.Or(spec.CSI.FSType, *defaultFSType),
			MountFlags: spec.MountOptions,
		}
		capability.AccessType = &csi.VolumeCapability_Mount{Mount: mount}
	}
	return capability, err
}
