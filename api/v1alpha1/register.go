// Package v1alpha1 holds Platter's Kubernetes API. Its objects are stored in
// clusters and outlive releases: fields and phases may be added, but none may
// be renamed, removed or given another meaning.
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Group is the API group, and the prefix of Platter's annotations and finalizers.
const Group = "platter-csi.github.io"

const (
	// MoveFinalizer keeps a move, its claims and its old volumes while the move needs them.
	MoveFinalizer = Group + "/move"
	// HeldByAnnotation gives the move that holds a PersistentVolume, as NAMESPACE/NAME.
	HeldByAnnotation = Group + "/held-by"
	// DiskAnnotation gives the disk of a claim that was moved or adopted, whose UID no longer leads to it.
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
	scheme.AddKnownTypes(GroupVersion, &VolumeMove{}, &VolumeMoveList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
