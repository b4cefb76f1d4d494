package cluster

import (
	"cmp"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/platter-csi/platter/pkg/cloud"
)

// The fields that are read of volumes and their attachments.
type (
	volumeSpec struct {
		CSI struct {
			Driver       string `json:"driver"`
			VolumeHandle string `json:"volumeHandle"`
		} `json:"csi"`
		InTree struct {
			Name string `json:"pdName"`
		} `json:"gcePersistentDisk"`
		ReclaimPolicy string `json:"persistentVolumeReclaimPolicy"`
		ClaimRef      struct {
			Namespace string `json:"namespace"`
			Name      string `json:"name"`
		} `json:"claimRef"`
		Capacity struct {
			Storage resource.Quantity `json:"storage"`
		} `json:"capacity"`
	}
	volumeStatus struct {
		Phase string `json:"phase"`
	}
	attachmentSpec struct {
		NodeName string `json:"nodeName"`
		Source   struct {
			PersistentVolumeName string `json:"persistentVolumeName"`
		} `json:"source"`
	}
	attachmentStatus struct {
		Attached bool `json:"attached"`
	}
)

// Synced reports whether BoundVolumes and AttachedNodes have what they need.
func (c *Cluster) Synced() bool {
	return c.volumes.HasSynced() && c.attachments.HasSynced() && c.csiNodes.HasSynced()
}

// BoundVolumes lists the IDs of the driver's volumes that have a claim, in no order.
func (c *Cluster) BoundVolumes() []string { return c.volumes.keys() }

func (c *Cluster) boundHandle(volume *object[volumeSpec, volumeStatus]) string {
	switch {
	case volume.Status.Phase != "Bound":
	case volume.Spec.CSI.Driver == c.driverName:
		return volume.Spec.CSI.VolumeHandle
	case volume.Spec.InTree.Name != "" && c.driverName == cloud.DefaultDriverName:
		return migratedHandle(volume.Spec.InTree.Name, volume.Labels[zoneLabel])
	}
	return ""
}

// migratedHandle is the ID that CSI migration gives an in-tree volume.
// Its library would link all of the core API's types.
func migratedHandle(name, zones string) string {
	id := cloud.DiskID{Project: cloud.Unspecified, Zone: cmp.Or(zones, cloud.Unspecified), Name: name}
	if first, _, regional := strings.Cut(zones, "__"); regional {
		id.Zone = ""
		id.Region, _ = cloud.RegionOf(first) // without one the ID does not parse, and is passed over
	}
	return id.String()
}

// zonesLabel keeps the label that places an in-tree volume, under one key.
func zonesLabel(labels map[string]string) map[string]string {
	if zones := cmp.Or(labels["failure-domain.beta.kubernetes.io/zone"], labels[zoneLabel]); zones != "" {
		return map[string]string{zoneLabel: zones}
	}
	return nil
}

// AttachedNodes lists the CSI IDs of the nodes to which Kubernetes believes a bound volume to be attached.
func (c *Cluster) AttachedNodes(volumeID string) []string {
	var ids []string
	for _, volume := range c.volumes.names(volumeID) {
		for _, attachment := range c.attachments.names(volume) {
			if id := c.nodeID(c.csiNodes.get(c.attachments.get(attachment).Spec.NodeName)); id != "" {
				ids = append(ids, id)
			}
		}
	}
	return ids
}

func attachedVolume(attachment *object[attachmentSpec, attachmentStatus]) string {
	if !attachment.Status.Attached || attachment.DeletionTimestamp != nil {
		return ""
	}
	return attachment.Spec.Source.PersistentVolumeName
}
