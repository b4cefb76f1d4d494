package grow

import (
	"context"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/growth"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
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

func (c *Controller) listVolumes(ctx context.Context) ([]*volume, error) {
	s, err := c.env.Load(ctx, c.env.Cache, state.Claims|state.StatefulSets|state.Classes, "")
	if err != nil {
		return nil, err
	}
	owners := newOwners(s.StatefulSets, s.Classes)
	byPV := map[string]*volume{}
	for i := range s.Claims {
		if v := owners.volumeOf(&s.Claims[i]); v != nil {
			byPV[v.pvc.Spec.VolumeName] = v
		}
	}
	if len(byPV) == 0 {
		return nil, nil
	}
	return c.locate(ctx, byPV)
}

// locate finds each volume's disk and node, and leaves out the volumes of other drivers.
func (c *Controller) locate(ctx context.Context, byPV map[string]*volume) ([]*volume, error) {
	s, err := c.env.Load(ctx, c.env.Cache, state.Volumes|state.Attachments|state.Nodes, "")
	if err != nil {
		return nil, err
	}
	readyNodes := map[string]*corev1.Node{}
	for i := range s.Nodes {
		if node := &s.Nodes[i]; kube.NodeReady(node) {
			readyNodes[node.Name] = node
		}
	}
	for i := range s.Attachments {
		attachment := &s.Attachments[i]
		pv, node := attachment.Spec.Source.PersistentVolumeName, readyNodes[attachment.Spec.NodeName]
		if pv != nil && byPV[*pv] != nil && node != nil && attachment.Status.Attached {
			byPV[*pv].node = node
		}
	}
	var volumes []*volume
	for i := range s.Volumes {
		pv := &s.Volumes[i]
		v := byPV[pv.Name]
		if v == nil || (pv.Spec.CSI != nil && pv.Spec.CSI.Driver != c.env.DriverName) {
			continue
		}
		if id, ok := kube.DiskID(pv); ok {
			v.deviceName = id.DeviceName()
			volumes = append(volumes, v)
		}
	}
	return volumes, nil
}

// owners finds the objects from which a PVC can inherit its annotations.
type owners struct {
	// sets are by the name that their PVCs have before the ordinal.
	sets      map[client.ObjectKey]*appsv1.StatefulSet
	classes   map[string]*storagev1.StorageClass
	diskTypes map[string]cloud.DiskType
}

func newOwners(sets []appsv1.StatefulSet, classes []storagev1.StorageClass) owners {
	o := owners{
		sets:      map[client.ObjectKey]*appsv1.StatefulSet{},
		classes:   map[string]*storagev1.StorageClass{},
		diskTypes: map[string]cloud.DiskType{},
	}
	for i := range sets {
		set := &sets[i]
		for j := range set.Spec.VolumeClaimTemplates {
			name := set.Spec.VolumeClaimTemplates[j].Name + "-" + set.Name
			o.sets[client.ObjectKey{Namespace: set.Namespace, Name: name}] = set
		}
	}
	for i := range classes {
		class := &classes[i]
		parameters, _ := params.ParseClass(class.Parameters) // without its type, a disk is taken to have no limits
		if parameters.Type == "dynamic" {
			parameters.Type = "hyperdisk-balanced" // the stricter of the two types that such a class makes
		}
		o.classes[class.Name], o.diskTypes[class.Name] = class, cloud.LookupDiskType(parameters.Type)
	}
	return o
}

// volumeOf returns nil for a PVC that is not to grow.
func (o owners) volumeOf(pvc *corev1.PersistentVolumeClaim) *volume {
	if pvc.Status.Phase != corev1.ClaimBound || pvc.DeletionTimestamp != nil {
		return nil
	}
	className := storagehelpers.GetPersistentVolumeClaimClass(pvc)
	member, template := o.memberOf(pvc)
	policy, err := growth.PolicyFor(pvc, member.Set, o.classes[className])
	if err == nil && !policy.On() {
		return nil
	}
	v := &volume{
		pvc: pvc, class: o.classes[className], diskType: o.diskTypes[className], policy: policy,
		template: template, inUse: member.Set == nil || member.Wanted(),
	}
	if err != nil {
		v.obstacle = growth.Obstaclef(growth.InvalidAnnotation, "%v", err)
	}
	return v
}

func (o owners) memberOf(pvc *corev1.PersistentVolumeClaim) (member kube.Member, template client.ObjectKey) {
	dash := max(strings.LastIndexByte(pvc.Name, '-'), 0)
	template = client.ObjectKey{Namespace: pvc.Namespace, Name: pvc.Name[:dash]}
	if set := o.sets[template]; set != nil {
		if member, ok := kube.MemberNamed(set, set.Name+pvc.Name[dash:]); ok {
			return member, template
		}
	}
	return kube.Member{}, client.ObjectKey{}
}
