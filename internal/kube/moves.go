package kube

import (
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
)

// NewMove returns a VolumeMove that the API server will name after its first PVC.
func NewMove(namespace string, spec v1alpha1.VolumeMoveSpec) *v1alpha1.VolumeMove {
	prefix := strings.TrimRight(fmt.Sprintf("%.50s", spec.Claims[0]), ".") + "-"
	return &v1alpha1.VolumeMove{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: prefix}, Spec: spec}
}
