package cluster

import (
	"cmp"
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/platter-csi/platter/pkg/cloud"
)

const selectedNodeAnnotation = "volume.kubernetes.io/selected-node"

// claimSpec holds the fields that are read of a PVC.
type claimSpec struct {
	StorageClassName string `json:"storageClassName"`
	VolumeName       string `json:"volumeName"`
}

// Claim is what a CreateVolume request leaves unsaid. Both fields may be empty.
type Claim struct{ SelectedNode, Class string }

// Claim asks the server, because a cache could lag behind the sidecar's. One that has gone is the zero Claim.
func (c *Cluster) Claim(ctx context.Context, namespace, name string) (Claim, error) {
	var claim object[claimSpec, none]
	err := read(ctx, c.core.Get().Namespace(namespace).Resource("persistentvolumeclaims").Name(name), &claim)
	if err != nil && !apierrors.IsNotFound(err) {
		return Claim{}, cloud.Errorf(cloud.Transient, "read claim %s/%s to place its disk: %v", namespace, name, err)
	}
	return claimOf(claim), nil
}

func claimOf(claim object[claimSpec, none]) Claim {
	return Claim{
		SelectedNode: claim.Annotations[selectedNodeAnnotation],
		Class:        cmp.Or(claim.Annotations["volume.beta.kubernetes.io/storage-class"], claim.Spec.StorageClassName),
	}
}
