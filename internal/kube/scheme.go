package kube

import (
	"errors"

	groupv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumegroupsnapshot/v1"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"

	"github.com/platter-csi/platter/api/v1alpha1"
)

// Scheme has every type that the plugin and the recovery controller use.
var Scheme = runtime.NewScheme()

func init() {
	utilruntime.Must(errors.Join(
		clientgoscheme.AddToScheme(Scheme), v1alpha1.AddToScheme(Scheme),
		snapshotv1.AddToScheme(Scheme), groupv1.AddToScheme(Scheme),
	))
}
