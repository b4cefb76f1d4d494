package plan

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/swap"
	"github.com/platter-csi/platter/internal/placement"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
)

// diskClass reads a class that makes Compute Engine disks. Its AllowedZones include what allowedTopologies says.
func (p Planner) diskClass(name string) (params.Class, error) {
	object := p.Class(name)
	if object == nil {
		return params.Class{}, fmt.Errorf("there is no StorageClass %q; kubectl get storageclass lists them", name)
	}
	if !p.Serves(object) {
		return params.Class{}, fmt.Errorf("class %s belongs to %s, not to %s; choose one that makes Compute Engine disks",
			name, object.Provisioner, p.DriverName)
	}
	class, err := state.ParseClass(object)
	if err != nil {
		return class, fmt.Errorf("class %s: %w", name, err)
	}
	class.AllowedZones, err = p.AllowedZones(object)
	return class, err
}

// keepsClass reports whether the new disk is like the old one, whatever has become of their class since.
func keepsClass(v v1alpha1.MovedVolume) bool {
	return v.Source.Volume != "" && v.Target.Class == v.Source.Class
}

func (p Planner) targetClass(v v1alpha1.MovedVolume) (params.Class, error) {
	if !keepsClass(v) {
		return p.diskClass(v.Target.Class)
	}
	class, _ := p.diskClass(v.Target.Class) // hand-written PVs have none
	class.Type, class.Regional = v.Source.Type, swap.DiskID(v.Source).Regional()
	class.ForceAttach = class.ForceAttach && class.Regional
	return class, nil
}

// zoneOfReplica is the zone from which all of a replica's new disks can be used. Unless the move names one, that is
// where the pod is, or else a zone of its disks or of its backup that has nodes.
func (p Planner) zoneOfReplica(move *v1alpha1.VolumeMove, volumes []v1alpha1.MovedVolume, pod string) string {
	if move.Spec.ToZone != "" {
		return move.Spec.ToZone
	}
	var present, wished []string
	for _, v := range volumes {
		if v.Pod != pod {
			continue
		}
		if len(v.Source.Zones) > 0 && (present == nil || len(v.Source.Zones) < len(present)) {
			present = v.Source.Zones
		}
		wished = append(wished, p.backedUp(move, v.Claim.Name).Zones...)
	}
	if pod := p.Pod(move.Namespace, pod); pod != nil && p.Node(pod.Spec.NodeName) != nil {
		wished = slices.Insert(wished, 0, kube.NodeZone(p.Node(pod.Spec.NodeName)))
	}
	withNodes := p.zonesWithNodes()
	for _, zone := range slices.Concat(wished, present, withNodes) {
		if slices.Contains(withNodes, zone) && (present == nil || slices.Contains(present, zone)) {
			return zone
		}
	}
	return cmp.Or(present...)
}

// locate chooses the class, zones, type and names of a PVC's new disk.
func (p Planner) locate(move *v1alpha1.VolumeMove, v *v1alpha1.MovedVolume, zone string) error {
	v.Target = v1alpha1.Location{Volume: swap.NewVolumeName(move, v.Claim.Name), Class: v.Source.Class}
	if slices.Contains(move.Spec.Claims, v.Claim.Name) {
		v.Target.Class = cmp.Or(move.Spec.ToClass, v.Target.Class)
	}
	region, err := checkRegion(v.Source, zone)
	if err != nil {
		return err
	}
	class, err := p.targetClass(*v)
	if err != nil {
		return err
	}
	var labels map[string]string
	if nodes := p.UsableNodes()[zone]; len(nodes) > 0 {
		labels = nodes[0].Labels
	}
	class = class.Resolve(class.TypeFor(labels))
	if doubt := p.DoubtType(v.Target.Class, class.Type); doubt != "" && class.Type != v.Source.Type {
		return fmt.Errorf("class %s %s; correct it or, if the type is newer, first let a PVC get a volume from the class",
			v.Target.Class, doubt)
	}
	v.Target.Type = class.Type
	if v.Target.Zones, err = p.chooseZones(*v, class, zone, move.Spec.AvoidZone); err != nil {
		return err
	}
	id := cloud.DiskID{Project: swap.DiskID(v.Source).Project, Zone: zone, Name: p.diskName(*v)}
	if id.Project == "" || id.Project == cloud.Unspecified || move.Spec.Restores() {
		id.Project = cmp.Or(p.Cloud.Project, id.Project, cloud.Unspecified)
	}
	if class.Regional {
		id.Zone, id.Region = "", region
	}
	v.Target.Disk = id.String()
	v.NewReclaimPolicy = p.saferPolicy(*v)
	v.DropAttributesClass = !offers(class.Type, p.attributesOf(*v, cloud.Disk{}).Performance)
	return nil
}

func (p Planner) chooseZones(v v1alpha1.MovedVolume, class params.Class, zone, avoid string) ([]string, error) {
	switch {
	case keepsClass(v) && slices.Contains(v.Source.Zones, zone) && !slices.Contains(v.Source.Zones, avoid):
		return v.Source.Zones, nil
	case len(class.AllowedZones) > 0 && !slices.Contains(class.AllowedZones, zone):
		return nil, fmt.Errorf("class %s allows only the zones %v; name one of those, or a class that allows %s",
			v.Target.Class, class.AllowedZones, zone)
	case !class.Regional:
		return []string{zone}, nil
	}
	zones, err := p.Defaults.Zones(class, placement.Request{
		Name: v.Claim.Name, Selected: zone, WithNodes: p.zonesWithNodes(), Fallback: v.Source.Zones,
		Down: []string{avoid},
	})
	if err != nil {
		return nil, fmt.Errorf("class %s makes regional disks, and none can be placed in %s: %w", v.Target.Class, zone, err)
	}
	return zones, nil
}

// diskName keeps the prefix of the old disk, if that has the form that the driver gives.
func (p Planner) diskName(v v1alpha1.MovedVolume) string {
	prefix, ok := strings.CutSuffix(swap.DiskID(v.Source).Name, v.Source.Volume)
	if v.Source.Volume == "" {
		prefix, ok = strings.CutSuffix(p.Defaults.DiskName(v.Target.Volume), v.Target.Volume)
	}
	if ok && cloud.ValidName(prefix+v.Target.Volume) {
		return prefix + v.Target.Volume
	}
	return v.Target.Volume
}

// saferPolicy is Delete only if neither the old PV nor the new class says Retain.
func (p Planner) saferPolicy(v v1alpha1.MovedVolume) corev1.PersistentVolumeReclaimPolicy {
	if keepsClass(v) {
		return v.ReclaimPolicy
	}
	const retain = corev1.PersistentVolumeReclaimRetain
	if policy := p.Class(v.Target.Class).ReclaimPolicy; v.ReclaimPolicy == retain || (policy != nil && *policy == retain) {
		return retain
	}
	return corev1.PersistentVolumeReclaimDelete
}

func checkRegion(source v1alpha1.Location, zone string) (string, error) {
	if zone == "" {
		return "", errors.New("nothing tells in which zone the new disk should be; name one with --to-zone")
	}
	region, err := cloud.RegionOf(zone)
	if err != nil {
		return "", err
	}
	if own, err := cloud.RegionOf(cmp.Or(source.Zones...)); err == nil && own != region {
		return "", fmt.Errorf("zone %s is outside %s, and a disk's key and snapshot schedules cannot leave "+
			"their region; name a zone there", zone, own)
	}
	return region, nil
}

func (p Planner) zonesWithNodes() []string { return slices.Sorted(maps.Keys(p.UsableNodes())) }
