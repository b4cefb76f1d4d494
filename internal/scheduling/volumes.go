package scheduling

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/slice"
	"github.com/platter-csi/platter/pkg/cloud"
)

// attachment is what counts against a node's limit.
type attachment struct {
	driver int
	handle string
}

// VolumeInfo is one of a pod's volumes.
type VolumeInfo struct {
	attachment
	// Name is the PVC's, or the disk's if the pod names a disk itself.
	Name string
	// PVC is nil if it is missing, and for a disk that the pod names itself.
	PVC *corev1.PersistentVolumeClaim
	// PV is nil if it has yet to be made.
	PV        *corev1.PersistentVolume
	Ephemeral bool

	// The rest is set by Locate.
	IsDisk bool
	Kind   cloud.DiskKind
	Zones  []string
	// pinned is false for a volume that any node can use.
	pinned bool
	// Allowed holds the nodes that the scheduler allows. allowedIfMoved is nil unless the volume may move.
	Allowed, allowedIfMoved *NodeFilter
	// From is where a moved volume was.
	Moved bool
	From  []string
}

func (c *Cluster) attachmentOf(volume *corev1.PersistentVolume) attachment {
	if source := kube.AsCSI(volume).Spec.CSI; source != nil {
		return attachment{c.drivers.of(source.Driver), source.VolumeHandle}
	}
	return attachment{c.drivers.of(""), volume.Name}
}

func (c *Cluster) volumesOf(pod *corev1.Pod) []*VolumeInfo {
	var volumes []*VolumeInfo
	for i := range pod.Spec.Volumes {
		source := &pod.Spec.Volumes[i]
		name := kube.ClaimName(pod, source)
		if name == "" || slices.ContainsFunc(volumes, func(other *VolumeInfo) bool { return other.Name == name }) {
			continue
		}
		v := &VolumeInfo{Name: name, PVC: c.Claim(pod.Namespace, name), Ephemeral: source.Ephemeral != nil}
		if v.PVC != nil {
			v.PV = c.BoundVolume(v.PVC)
		}
		if v.PV != nil {
			v.attachment = c.attachmentOf(v.PV)
		} else if class := c.ClassOf(v.PVC); class != nil {
			v.attachment = attachment{c.drivers.of(kube.DriverOf(class)), pod.Namespace + "/" + name}
		}
		volumes = append(volumes, v)
	}
	// A StatefulSet gives each pod its volumes in a random order, which would show in messages and advice.
	slices.SortFunc(volumes, func(a, b *VolumeInfo) int { return strings.Compare(a.Name, b.Name) })
	for _, volume := range kube.InlineVolumes(pod) {
		id, _ := kube.DiskID(volume)
		volumes = append(volumes, &VolumeInfo{Name: id.Name, PV: volume, attachment: c.attachmentOf(volume)})
	}
	return volumes
}

// Locate works out from where a volume can be used. One that has yet to be made must have a class.
func (c *Cluster) Locate(v *VolumeInfo) {
	if v.PV == nil {
		class := c.ClassOf(v.PVC)
		v.Kind = c.ClassKinds[class.Name]
		v.Allowed, v.pinned = c.AllowedBy(class), len(class.AllowedTopologies) > 0
		return
	}
	id, isDisk := kube.DiskID(v.PV)
	v.IsDisk, v.Kind.Regional = isDisk, id.Regional()
	v.Zones, v.Kind.Type = c.DiskFacts(v.PV)
	v.Allowed = c.termsFilter(kube.AffinityTerms(kube.AsCSI(v.PV)), kube.LabelledZones(v.PV))
	v.pinned = len(v.Zones) > 0 || len(kube.AffinityTerms(v.PV)) > 0
}

// MoveVolume puts a volume into the zone. One that is no disk is made anew, on any node there.
func (c *Cluster) MoveVolume(v *VolumeInfo, zone string) {
	v.From = v.Location()
	v.Moved, v.Zones, v.pinned = true, []string{zone}, true
	v.Allowed = c.termsFilter(v.termsInAnyZone(), v.Zones)
}

// termsInAnyZone is the affinity that a volume would keep through a move.
func (v *VolumeInfo) termsInAnyZone() []corev1.NodeSelectorTerm {
	var terms []corev1.NodeSelectorTerm
	if v.IsDisk {
		terms = kube.AffinityTerms(kube.AsCSI(v.PV).DeepCopy())
	}
	for _, term := range terms {
		for i, requirement := range term.MatchExpressions {
			if slices.Contains(kube.ZoneKeys, requirement.Key) {
				term.MatchExpressions[i] = corev1.NodeSelectorRequirement{
					Key: requirement.Key, Operator: corev1.NodeSelectorOpExists,
				}
			}
		}
	}
	return terms
}

// termsFilter passes the nodes that match any of the terms and lie in one of the zones, where there are any.
func (c *Cluster) termsFilter(terms []corev1.NodeSelectorTerm, zones []string) *NodeFilter {
	return cached(c.filters, fingerprint("volume", terms, zones), func() *NodeFilter {
		selector := nodeaffinity.NewLazyErrorNodeSelector(&corev1.NodeSelector{NodeSelectorTerms: terms})
		return &NodeFilter{find: func(node *NodeInfo) bool {
			if len(zones) > 0 && node.Zone != "" && !slices.Contains(zones, node.Zone) {
				return false
			}
			matches, _ := selector.Match(node.Node) // the scheduler takes a malformed term as no match
			return matches || len(terms) == 0
		}}
	})
}

// AllowedBy passes the nodes that the class's allowedTopologies allow.
func (c *Cluster) AllowedBy(class *storagev1.StorageClass) *NodeFilter {
	return c.termsFilter(topologyTerms(class.AllowedTopologies), nil)
}

// AllowMove lets the volume follow its pod into the zones, or into any if none is given.
func (c *Cluster) AllowMove(v *VolumeInfo, zones []string) {
	v.allowedIfMoved = c.termsFilter(v.termsInAnyZone(), zones)
}

// Movable reports whether AllowMove was called for the volume.
func (v *VolumeInfo) Movable() bool { return v.allowedIfMoved != nil }

func topologyTerms(topologies []corev1.TopologySelectorTerm) []corev1.NodeSelectorTerm {
	terms := make([]corev1.NodeSelectorTerm, len(topologies))
	for i, topology := range topologies {
		for _, e := range topology.MatchLabelExpressions {
			terms[i].MatchExpressions = append(terms[i].MatchExpressions,
				corev1.NodeSelectorRequirement{Key: e.Key, Operator: corev1.NodeSelectorOpIn, Values: e.Values})
		}
	}
	return terms
}

// UsableFrom reports whether the volume is within the node's reach. A hand-written
// volume may lack the affinity that tells the scheduler where its disk is.
func (v *VolumeInfo) UsableFrom(node *NodeInfo) bool {
	return v.Allowed.Of(node) && (!v.IsDisk || len(v.Zones) == 0 || slices.Contains(v.Zones, node.Zone))
}

// Location names the zones of a volume, or the nodes of a local one.
func (v *VolumeInfo) Location() []string {
	if v.PV == nil || v.IsDisk {
		return v.Zones
	}
	var nodes []string
	for _, term := range kube.AffinityTerms(v.PV) {
		for _, requirement := range term.MatchExpressions {
			if !slices.Contains(kube.ZoneKeys, requirement.Key) && requirement.Key != corev1.LabelTopologyRegion {
				nodes = append(nodes, requirement.Values...)
			}
		}
	}
	if len(nodes) == 0 {
		return v.Zones
	}
	return slice.SortedSet(nodes)
}

// Describe is a clause such as "data-0 is in us-central1-a".
func (v *VolumeInfo) Describe() string {
	switch places := v.Location(); {
	case v.PV == nil:
		return v.Name + " can be made only in its class's allowedTopologies"
	case v.Moved:
		return v.Name + " would be in " + v.Zones[0]
	case len(places) == 0:
		return v.Name + " has a node affinity"
	case slices.Equal(places, v.Zones):
		return v.Name + " is in " + slice.And(places)
	default:
		return v.Name + " is on " + slice.And(places)
	}
}

// MayMove reports whether any of the pod's volumes may follow it.
func (pod *PodInfo) MayMove() bool {
	return slices.ContainsFunc(pod.Volumes, (*VolumeInfo).Movable)
}
