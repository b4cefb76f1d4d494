package kube

import (
	"errors"

	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"

	"github.com/platter-csi/platter/api/v1alpha1"
)

// Scheme has every type that the plugin and the recovery controller use.
var Scheme = runtime.NewScheme()

func init() {
	utilruntime.Must(errors.Join(clientgoscheme.AddToScheme(Scheme), v1alpha1.AddToScheme(Scheme)))
}
