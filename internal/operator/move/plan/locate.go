package plan

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/placement"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
)

// diskClass reads a class that makes Compute Engine disks. Its AllowedZones include what allowedTopologies says.
func diskClass(s *state.State, name string) (params.Class, error) {
	object := s.Class(name)
	if object == nil {
		return params.Class{}, fmt.Errorf("there is no storage class %q; kubectl get storageclass lists them", name)
	}
	if !s.Serves(object) {
		return params.Class{}, fmt.Errorf("class %s belongs to %s, not to %s; choose one that makes Compute Engine disks", name, object.Provisioner, s.DriverName)
	}
	class, err := state.ParseClass(object)
	if err != nil {
		return class, fmt.Errorf("class %s: %w", name, err)
	}
	class.AllowedZones, err = s.AllowedZones(object)
	return class, err
}

// targetClass is the class that a move changes to. If it keeps its class, the
// disk stays what it is, whatever has become of the class since.
func targetClass(s *state.State, v v1alpha1.MovedVolume, name string) (params.Class, error) {
	if name != v.Source.Class {
		return diskClass(s, name)
	}
	class, _ := diskClass(s, name) // hand-written volumes have none
	class.Type, class.Regional = v.Source.Type, ID(v.Source.Disk).Regional()
	class.ForceAttach = class.ForceAttach && class.Regional
	return class, nil
}

// locate chooses the zones, type and names of a claim's new disk.
func locate(s *state.State, move *v1alpha1.VolumeMove, v v1alpha1.MovedVolume, pod *corev1.Pod) (v1alpha1.Location, error) {
	target := v1alpha1.Location{Volume: targetVolumeName(move, v.Claim.Name), Class: v.Source.Class}
	if slices.Contains(move.Spec.Claims, v.Claim.Name) {
		target.Class = cmp.Or(move.Spec.ToClass, target.Class)
	}
	zone := cmp.Or(move.Spec.ToZone, homeZone(s, v.Source.Zones, pod))
	if target.Class == v.Source.Class && (move.Spec.ToZone == "" || slices.Contains(v.Source.Zones, zone)) {
		return target, ErrInPlace
	}
	region, err := checkRegion(v.Source, zone)
	if err != nil {
		return target, err
	}
	class, err := targetClass(s, v, target.Class)
	if err != nil {
		return target, err
	}
	if len(class.AllowedZones) > 0 && !slices.Contains(class.AllowedZones, zone) {
		return target, fmt.Errorf("class %s allows only the zones %v; name one of those, or a class that allows %s", target.Class, class.AllowedZones, zone)
	}
	var labels map[string]string
	if nodes := usableNodes(s, zone); len(nodes) > 0 {
		labels = nodes[0].Labels
	}
	class = class.Resolve(class.TypeFor(labels))
	// The cloud would judge the type only with the pod down.
	if doubt := s.DoubtType(target.Class, class.Type); doubt != "" && class.Type != v.Source.Type {
		return target, fmt.Errorf("class %s %s; correct it or, if the type is newer, first let a claim get a volume from the class", target.Class, doubt)
	}
	target.Type = class.Type
	id := cloud.DiskID{Project: ID(v.Source.Disk).Project, Zone: zone, Name: targetDiskName(v.Source, target.Volume)}
	target.Zones = []string{zone}
	if class.Regional {
		id.Zone, id.Region = "", region
		target.Zones, err = placement.Choose(placement.Request{
			Name: v.Claim.Name, Regional: true, Selected: zone, Allowed: class.AllowedZones, WithNodes: zonesWithNodes(s), Fallback: v.Source.Zones,
		})
		if err != nil {
			return target, fmt.Errorf("a regional disk needs a second zone beside %s; add a node in one, or list two in the allowed-zones of class %s", zone, target.Class)
		}
	}
	target.Disk = id.String()
	return target, nil
}

// homeZone is where a disk stays if only its class changes: with its pod, or else with nodes.
func homeZone(s *state.State, zones []string, pod *corev1.Pod) string {
	if pod != nil && s.Node(pod.Spec.NodeName) != nil {
		if zone := kube.NodeZone(s.Node(pod.Spec.NodeName)); slices.Contains(zones, zone) {
			return zone
		}
	}
	if i := slices.IndexFunc(zones, func(zone string) bool { return len(usableNodes(s, zone)) > 0 }); i >= 0 {
		return zones[i]
	}
	return cmp.Or(zones...)
}

func checkRegion(source v1alpha1.Location, zone string) (string, error) {
	if zone == "" {
		return "", fmt.Errorf("volume %s does not tell its zone; name one to move to", source.Volume)
	}
	region, err := cloud.RegionOf(zone)
	if err != nil {
		return "", err
	}
	if own, err := cloud.RegionOf(cmp.Or(source.Zones...)); err == nil && own != region {
		return "", fmt.Errorf("zone %s is outside %s, and a disk's key and snapshot schedules cannot leave their region; name a zone there", zone, own)
	}
	return region, nil
}

func usableNodes(s *state.State, zones ...string) []*corev1.Node {
	var nodes []*corev1.Node
	for i := range s.Nodes {
		if node := &s.Nodes[i]; usable(node) && slices.Contains(zones, kube.NodeZone(node)) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

func usable(node *corev1.Node) bool { return kube.NodeReady(node) && !node.Spec.Unschedulable }

func zonesWithNodes(s *state.State) (zones []string) {
	for i := range s.Nodes {
		if usable(&s.Nodes[i]) {
			zones = append(zones, kube.NodeZone(&s.Nodes[i]))
		}
	}
	return zones
}
