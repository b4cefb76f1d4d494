package grow

import (
	"cmp"
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/growth"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
)

// volume is a bound PVC with growth switched on, during one round. Its objects are the cache's own.
type volume struct {
	pvc      *corev1.PersistentVolumeClaim
	class    *storagev1.StorageClass
	diskType cloud.DiskType
	policy   growth.Policy
	// template is shared by the PVCs that one volumeClaimTemplate made, and is zero without a StatefulSet.
	template client.ObjectKey
	// inUse is false for the PVC of a replica that its StatefulSet has scaled away.
	inUse      bool
	deviceName string
	// node is nil unless the disk is attached to a node that is ready.
	node *corev1.Node

	history *history
	// measured says that history.trend is from this round.
	measured bool
	obstacle *growth.Obstacle
}

// listVolumes reads the PVs and the nodes only if some PVC has growth switched on.
func (c *Controller) listVolumes(ctx context.Context) (volumes []*volume, err error) {
	s, err := c.env.Load(ctx, c.env.Cache, state.Claims|state.StatefulSets|state.Classes, "")
	if err != nil {
		return nil, err
	}
	diskTypes := diskTypesOf(s.Classes)
	for i := range s.Claims {
		if v := volumeOf(s, &s.Claims[i], diskTypes); v != nil {
			volumes = append(volumes, v)
		}
	}
	if len(volumes) == 0 {
		return nil, nil
	}
	if s, err = c.env.Load(ctx, c.env.Cache, state.Volumes|state.Attachments|state.Nodes, ""); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(volumes, func(v *volume) bool { return !v.locate(s) }), nil
}

// diskTypesOf goes by the name of the class. Without its type, a disk is taken to have no limits.
func diskTypesOf(classes []storagev1.StorageClass) map[string]cloud.DiskType {
	diskTypes := map[string]cloud.DiskType{}
	for i := range classes {
		class, _ := state.ParseClass(&classes[i])
		if class.Type == "dynamic" {
			class.Type = "hyperdisk-balanced" // the stricter of the two types that such a class makes
		}
		diskTypes[classes[i].Name] = cloud.LookupDiskType(class.Type)
	}
	return diskTypes
}

// volumeOf returns nil for a PVC that is not to grow.
func volumeOf(s *state.State, pvc *corev1.PersistentVolumeClaim, diskTypes map[string]cloud.DiskType) *volume {
	if pvc.Status.Phase != corev1.ClaimBound || pvc.DeletionTimestamp != nil {
		return nil
	}
	member, class := cmp.Or(s.Makers(pvc.Namespace, pvc.Name)...), s.ClassOf(pvc)
	policy, err := growth.PolicyFor(pvc, member.Set, class)
	if err == nil && !policy.On() {
		return nil
	}
	v := &volume{
		pvc: pvc, class: class, diskType: diskTypes[volumehelper.GetPersistentVolumeClaimClass(pvc)], policy: policy,
		inUse: member.Set == nil || member.Wanted(),
	}
	if member.Set != nil {
		v.template = client.ObjectKey{Namespace: pvc.Namespace, Name: strings.TrimRight(pvc.Name, "0123456789")}
	}
	if err != nil {
		v.obstacle = growth.Obstaclef(growth.InvalidAnnotation, "%v", err)
	}
	return v
}

// locate finds the volume's disk and node. It returns false for a volume of another driver.
func (v *volume) locate(s *state.State) bool {
	pv := s.Volume(v.pvc.Spec.VolumeName)
	if pv == nil || (pv.Spec.CSI != nil && pv.Spec.CSI.Driver != s.DriverName) {
		return false
	}
	for _, attachment := range s.AttachmentsOf(pv.Name) {
		if node := s.Node(attachment.Spec.NodeName); node != nil && kube.NodeReady(node) && attachment.Status.Attached {
			v.node = node
		}
	}
	id, isDisk := kube.DiskID(pv)
	v.deviceName = id.DeviceName()
	return isDisk
}
