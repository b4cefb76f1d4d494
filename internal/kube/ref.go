package kube

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Kind is a kind of object, as kubectl takes it.
type Kind string

// The kinds that findings are about.
const (
	KindPod             Kind = "pod"
	KindClaim           Kind = "pvc"
	KindStatefulSet     Kind = "statefulset"
	KindClass           Kind = "storageclass"
	KindAttributesClass Kind = "volumeattributesclass"
	KindSnapshotClass   Kind = "volumesnapshotclass"
	KindDriver          Kind = "csidriver"
)

// Ref names an object.
type Ref struct {
	Kind      Kind   `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// RefTo names an object of this kind.
func RefTo(kind Kind, object metav1.Object) Ref {
	return Ref{Kind: kind, Namespace: object.GetNamespace(), Name: object.GetName()}
}

// String returns the arguments that give kubectl this object.
func (r Ref) String() string {
	if r.Namespace == "" {
		return string(r.Kind) + "/" + r.Name
	}
	return string(r.Kind) + "/" + r.Name + " -n " + r.Namespace
}
