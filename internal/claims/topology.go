package claims

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/csi-translation-lib/plugins"
	"k8s.io/klog/v2"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
)

// zoneKeys are the labels that name a zone, the driver's own first.
var zoneKeys = []string{driver.ZoneKey, corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone}

var inTree = plugins.NewGCEPersistentDiskCSITranslator()

// AsCSI returns an in-tree volume as the scheduler and the driver see it, and any other as it is.
func AsCSI(volume *corev1.PersistentVolume) *corev1.PersistentVolume {
	if inTree.CanSupport(volume) {
		if translated, err := inTree.TranslateInTreePVToCSI(klog.Background(), volume.DeepCopy()); err == nil {
			return translated
		}
	}
	return volume
}

// DiskID returns the disk of a CSI or in-tree volume, or false if the volume is
// not a Compute Engine disk. Parts of an in-tree volume's ID are cloud.Unspecified.
func DiskID(volume *corev1.PersistentVolume) (cloud.DiskID, bool) {
	source := AsCSI(volume).Spec.CSI
	if source == nil {
		return cloud.DiskID{}, false
	}
	id, err := cloud.ParseDiskID(source.VolumeHandle)
	return id, err == nil
}

// VolumeZones returns the zones from which a volume can be used, sorted, or
// none if the object does not tell.
func VolumeZones(volume *corev1.PersistentVolume) []string {
	if id, ok := DiskID(volume); ok && !id.Regional() && !id.MultiZone() && id.Zone != cloud.Unspecified {
		return []string{id.Zone}
	}
	var zones []string
	for _, term := range affinityTerms(volume) {
		for _, requirement := range term.MatchExpressions {
			if requirement.Operator == corev1.NodeSelectorOpIn && slices.Contains(zoneKeys, requirement.Key) {
				zones = append(zones, requirement.Values...)
			}
		}
	}
	if len(zones) == 0 {
		zones = labelledZones(volume)
	}
	return sortedSet(zones)
}

func affinityTerms(volume *corev1.PersistentVolume) []corev1.NodeSelectorTerm {
	if affinity := volume.Spec.NodeAffinity; affinity != nil && affinity.Required != nil {
		return affinity.Required.NodeSelectorTerms
	}
	return nil
}

// labelledZones reads the label by which volumes were placed before they had node affinity.
func labelledZones(volume *corev1.PersistentVolume) []string {
	label := cmp.Or(volume.Labels[corev1.LabelFailureDomainBetaZone], volume.Labels[corev1.LabelTopologyZone])
	if label == "" {
		return nil
	}
	return strings.Split(label, "__")
}

// NodeZone returns the node's zone, or "" if no label gives one.
func NodeZone(node *corev1.Node) string {
	for _, key := range zoneKeys {
		if zone := node.Labels[key]; zone != "" {
			return zone
		}
	}
	return ""
}

// NodeInstance returns the node's virtual machine, from its provider ID or
// from what the driver registered.
func NodeInstance(node *corev1.Node) (cloud.InstanceID, bool) {
	text := registeredNodeID(node)
	if path, ok := strings.CutPrefix(node.Spec.ProviderID, "gce://"); ok {
		if p := strings.Split(path, "/"); len(p) == 3 {
			text = cloud.InstanceID{Project: p[0], Zone: p[1], Name: p[2]}.String()
		}
	}
	id, err := cloud.ParseInstanceID(text)
	return id, err == nil
}

// NodeReady reports whether the node's Ready condition is true.
func NodeReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// registeredNodeID reads the kubelet's record of each driver's ID for the node.
func registeredNodeID(node *corev1.Node) string {
	var byDriver map[string]string
	if json.Unmarshal([]byte(node.Annotations["csi.volume.kubernetes.io/nodeid"]), &byDriver) != nil {
		return ""
	}
	for _, id := range byDriver {
		if _, err := cloud.ParseInstanceID(id); err == nil {
			return id
		}
	}
	return ""
}

// MachineType returns the node's machine type, such as n2-standard-4, or "".
func MachineType(node *corev1.Node) string {
	return cmp.Or(node.Labels[corev1.LabelInstanceTypeStable], node.Labels[corev1.LabelInstanceType])
}

func sortedSet(items []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(items)))
}
