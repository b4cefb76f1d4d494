package cluster

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
)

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
		return Claim{}, cloud.Errorf(cloud.Transient, "read PVC %s/%s: %v", namespace, name, err)
	}
	return claimOf(claim), nil
}

func claimOf(claim object[claimSpec, none]) Claim {
	return Claim{
		SelectedNode: claim.Annotations["volume.kubernetes.io/selected-node"],
		Class:        cmp.Or(claim.Annotations["volume.beta.kubernetes.io/storage-class"], claim.Spec.StorageClassName),
	}
}

// selectedZones returns the zones of the nodes that the scheduler has selected for a class's unbound PVCs.
// It is needed seldom, so it lists the PVCs and keeps none in memory.
func (c *Cluster) selectedZones(ctx context.Context, class string) (zones []string, err error) {
	for token, more := "", true; more; more = token != "" {
		var page list[claimSpec, none]
		request := c.core.Get().Resource("persistentvolumeclaims").Param("limit", strconv.Itoa(pageSize))
		if err := read(ctx, request.Param("continue", token), &page); err != nil {
			return nil, fmt.Errorf("list the PVCs: %w", err)
		}
		for _, item := range page.Items {
			claim := claimOf(item)
			zone := c.NodeTopology(claim.SelectedNode)[driver.ZoneKey]
			if claim.Class == class && zone != "" && item.Spec.VolumeName == "" && item.DeletionTimestamp == nil {
				zones = append(zones, zone)
			}
		}
		token = page.Continue
	}
	return zones, nil
}
