package kube

import (
	storagev1 "k8s.io/api/storage/v1"

	"github.com/platter-csi/platter/pkg/cloud"
)

// Either annotation, set to "true", makes a StorageClass the default.
const (
	DefaultClassAnnotation     = "storageclass.kubernetes.io/is-default-class"
	BetaDefaultClassAnnotation = "storageclass.beta.kubernetes.io/is-default-class"
)

// DriverOf returns the CSI driver that makes the class's volumes, also for an in-tree class.
func DriverOf(class *storagev1.StorageClass) string {
	if class.Provisioner == InTree.GetInTreePluginName() {
		return cloud.DefaultDriverName
	}
	return class.Provisioner
}

// WaitsForPod reports whether the class binds with WaitForFirstConsumer.
func WaitsForPod(class *storagev1.StorageClass) bool {
	return class.VolumeBindingMode != nil && *class.VolumeBindingMode == storagev1.VolumeBindingWaitForFirstConsumer
}
