// Package v1alpha1 holds Platter's Kubernetes API. Its objects are stored in
// clusters and outlive releases: fields and phases may be added, but none may
// be renamed, removed or given another meaning.
//
// "make generate" writes the deep copies and the CRDs from these types.
//
// +groupName=platter-csi.github.io
// +kubebuilder:object:generate=true
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Group is the API group, and the prefix of Platter's annotations and finalizers.
const Group = "platter-csi.github.io"

const (
	// MoveFinalizer keeps a move, its PVCs and its old PVs while the move needs them.
	MoveFinalizer = Group + "/move"
	// HeldByAnnotation gives the move that holds a PV, as NAMESPACE/NAME.
	HeldByAnnotation = Group + "/held-by"
	// AdoptedByAnnotation gives the move, as NAMESPACE/NAME, that may adopt a PV. It takes the right to edit PVs.
	AdoptedByAnnotation = Group + "/adopted-by"
	// LeftByAnnotation gives the move, as NAMESPACE/NAME, that took a PVC off this PV and kept the PV.
	LeftByAnnotation = Group + "/left-by"
	// DeleteAfterAnnotation gives the time, in RFC 3339, after which a Released PV and its disk are deleted.
	DeleteAfterAnnotation = Group + "/delete-after"
	// DiskAnnotation gives the disk of a PVC that was moved or adopted, whose UID no longer leads to it.
	DiskAnnotation = Group + "/disk"
)

var (
	// GroupVersion is that of this package's types.
	GroupVersion = schema.GroupVersion{Group: Group, Version: "v1alpha1"}
	// VolumeMoves is the resource that holds VolumeMove objects.
	VolumeMoves = GroupVersion.WithResource("volumemoves")
)

// AddToScheme registers the types.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &VolumeMove{}, &VolumeMoveList{}, &SnapshotSchedule{}, &SnapshotScheduleList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}

// Name is the name of a Kubernetes object or of a zone.
//
// +kubebuilder:validation:MaxLength=253
// +kubebuilder:validation:Pattern=`^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$`
type Name = string
