package claims

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/klog/v2"

	"github.com/platter-csi/platter/pkg/cloud"
)

// attachment is what counts against a node's limit.
type attachment struct {
	driver int
	handle string
}

// mount is one of a pod's volumes.
type mount struct {
	attachment
	// name is the claim's, or the disk's if the pod names a disk itself.
	name string
	// claim is nil if it is missing, and for a disk that the pod names itself.
	claim *corev1.PersistentVolumeClaim
	// volume is nil if it has yet to be made.
	volume    *corev1.PersistentVolume
	ephemeral bool

	// The rest is set by locate.
	isDisk bool
	kind   cloud.DiskKind
	zones  []string
	// bounded is false for a volume that any node can use.
	bounded bool
	// reach holds the nodes that the scheduler allows. reachIfMoved is nil unless the volume may move.
	reach, reachIfMoved *rule
	// from is where a moved volume was.
	moved bool
	from  []string
}

func (m *model) attachmentOf(volume *corev1.PersistentVolume) attachment {
	if source := AsCSI(volume).Spec.CSI; source != nil {
		return attachment{m.drivers.of(source.Driver), source.VolumeHandle}
	}
	return attachment{m.drivers.of(""), volume.Name}
}

func (m *model) mountsOf(pod *corev1.Pod) []*mount {
	var mounts []*mount
	for i := range pod.Spec.Volumes {
		source := &pod.Spec.Volumes[i]
		name := claimName(pod, source)
		if name == "" || slices.ContainsFunc(mounts, func(other *mount) bool { return other.name == name }) {
			continue
		}
		v := &mount{name: name, claim: m.Claim(pod.Namespace, name), ephemeral: source.Ephemeral != nil}
		if v.claim != nil {
			v.volume = m.BoundVolume(v.claim)
		}
		if v.volume != nil {
			v.attachment = m.attachmentOf(v.volume)
		} else if class := m.classOf(v.claim); class != nil {
			v.attachment = attachment{m.drivers.of(DriverOf(class)), pod.Namespace + "/" + name}
		}
		mounts = append(mounts, v)
	}
	for _, volume := range inlineVolumes(pod) {
		id, _ := DiskID(volume)
		mounts = append(mounts, &mount{name: id.Name, volume: volume, attachment: m.attachmentOf(volume)})
	}
	return mounts
}

// inlineVolumes returns the disks that a pod names itself, as volumes.
func inlineVolumes(pod *corev1.Pod) []*corev1.PersistentVolume {
	var volumes []*corev1.PersistentVolume
	for i := range pod.Spec.Volumes {
		if source := &pod.Spec.Volumes[i]; inTree.CanSupportInline(source) {
			volume, _ := inTree.TranslateInTreeInlineVolumeToCSI(klog.Background(), source, pod.Namespace) // fails only for other sources
			volumes = append(volumes, volume)
		}
	}
	return volumes
}

// diskFacts returns a volume's zones and type, from the cloud if it was read
// and otherwise from the objects. Either may be empty.
func (s *State) diskFacts(volume *corev1.PersistentVolume) (zones []string, diskType string) {
	id, ok := DiskID(volume)
	if !ok {
		return VolumeZones(volume), ""
	}
	if disk, presence := s.Disk(id); presence == Present && !id.MultiZone() {
		return sortedSet(disk.Zones), disk.Type
	}
	// A class says nothing of a disk that it did not make, or made before it was replaced.
	class := s.classes[volumehelper.GetPersistentVolumeClass(volume)]
	if class == nil || volume.Annotations[volumehelper.AnnDynamicallyProvisioned] == "" || volume.CreationTimestamp.Before(&class.CreationTimestamp) {
		return VolumeZones(volume), ""
	}
	return VolumeZones(volume), s.classKinds[class.Name].Type
}

// locate works out from where a volume can be used. One that has yet to be made must have a class.
func (m *model) locate(v *mount) {
	if v.volume == nil {
		class := m.classOf(v.claim)
		v.kind = m.classKinds[class.Name]
		v.reach, v.bounded = m.termsRule(topologyTerms(class.AllowedTopologies), nil), len(class.AllowedTopologies) > 0
		return
	}
	id, isDisk := DiskID(v.volume)
	v.isDisk, v.kind.Regional = isDisk, id.Regional()
	v.zones, v.kind.Type = m.diskFacts(v.volume)
	v.reach = m.termsRule(affinityTerms(AsCSI(v.volume)), labelledZones(v.volume))
	v.bounded = len(v.zones) > 0 || len(affinityTerms(v.volume)) > 0
}

// move puts a volume into the zone. One that is no disk is made anew, on any node there.
func (m *model) move(v *mount, zone string) {
	v.from = v.where()
	v.moved, v.zones, v.bounded = true, []string{zone}, true
	v.reach = m.termsRule(v.termsInAnyZone(), v.zones)
}

// termsInAnyZone is the affinity that a volume would keep through a move.
func (v *mount) termsInAnyZone() []corev1.NodeSelectorTerm {
	var terms []corev1.NodeSelectorTerm
	if v.isDisk {
		terms = affinityTerms(AsCSI(v.volume).DeepCopy())
	}
	for _, term := range terms {
		for i, requirement := range term.MatchExpressions {
			if slices.Contains(zoneKeys, requirement.Key) {
				term.MatchExpressions[i] = corev1.NodeSelectorRequirement{Key: requirement.Key, Operator: corev1.NodeSelectorOpExists}
			}
		}
	}
	return terms
}

// termsRule passes the nodes that match any of the terms and lie in one of the zones, where there are any.
func (m *model) termsRule(terms []corev1.NodeSelectorTerm, zones []string) *rule {
	return cached(m.rules, fingerprint("volume", terms, zones), func() *rule {
		selector := nodeaffinity.NewLazyErrorNodeSelector(&corev1.NodeSelector{NodeSelectorTerms: terms})
		return &rule{find: func(h *host) bool {
			if len(zones) > 0 && h.zone != "" && !slices.Contains(zones, h.zone) {
				return false
			}
			matches, _ := selector.Match(h.Node) // the scheduler takes a malformed term as no match
			return matches || len(terms) == 0
		}}
	})
}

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

// near reports whether the volume is within the node's reach. A hand-written
// volume may lack the affinity that tells the scheduler where its disk is.
func (v *mount) near(h *host) bool {
	return v.reach.of(h) && (!v.isDisk || len(v.zones) == 0 || slices.Contains(v.zones, h.zone))
}

// where names the zones of a volume, or the nodes of a local one.
func (v *mount) where() []string {
	if v.volume == nil || v.isDisk {
		return v.zones
	}
	var nodes []string
	for _, term := range affinityTerms(v.volume) {
		for _, requirement := range term.MatchExpressions {
			if !slices.Contains(zoneKeys, requirement.Key) && requirement.Key != corev1.LabelTopologyRegion {
				nodes = append(nodes, requirement.Values...)
			}
		}
	}
	if len(nodes) == 0 {
		return v.zones
	}
	return sortedSet(nodes)
}

// whereabouts is a clause such as "data-0 is in us-central1-a".
func (v *mount) whereabouts() string {
	switch places := v.where(); {
	case v.volume == nil:
		return v.name + " can be made only in its class's allowedTopologies"
	case v.moved:
		return v.name + " would be in " + v.zones[0]
	case len(places) == 0:
		return v.name + " has a node affinity"
	case slices.Equal(places, v.zones):
		return v.name + " is in " + and(places)
	default:
		return v.name + " is on " + and(places)
	}
}
