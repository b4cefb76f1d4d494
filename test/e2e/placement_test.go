//go:build e2e

package e2e

import (
	"fmt"
	"path"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/platter-csi/platter/test/e2e/cluster"
)

// replicaZones returns the zone of each replica's disk.
func (s scope) replicaZones(set string, replicas int) []string {
	s.t.Helper()
	var zones []string
	for i := range replicas {
		zones = append(zones, path.Base(s.disk(fmt.Sprintf("data-%s-%d", set, i)).Zone))
	}
	return zones
}

// zoneLimits are the two ways to keep a class to some zones.
var zoneLimits = map[string]func(class *storagev1.StorageClass, first, second string){
	"allowed-zones": func(class *storagev1.StorageClass, first, second string) {
		class.Parameters = parameters{"allowed-zones": first + ", " + second}
	},
	"allowedTopologies": func(class *storagev1.StorageClass, first, second string) {
		class.AllowedTopologies = inZones(first, second)
	},
	"allowed-zones in wider allowedTopologies": func(class *storagev1.StorageClass, first, second string) {
		class.Parameters = parameters{"allowed-zones": first + ", " + second}
		class.AllowedTopologies = inZones(cluster.ZoneA, cluster.ZoneB, cluster.ZoneC)
	},
}

func inZones(zones ...string) []corev1.TopologySelectorTerm {
	return []corev1.TopologySelectorTerm{{
		MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: cluster.ZoneKey, Values: zones}},
	}}
}

// The region has four zones, and two of them have nodes.
func TestImmediateBindingSpreadsOverZonesWithNodes(t *testing.T) {
	s := parallel(t)
	s.Create(immediate(s.class(nil)), cluster.StatefulSet("web", s.Namespace, 4))
	// The in-tree provisioner's hash of "web" is odd.
	check(t, "the disks' zones",
		s.replicaZones("web", 4), []string{cluster.ZoneB, cluster.ZoneA, cluster.ZoneB, cluster.ZoneA})
	for i := range 4 {
		s.AwaitRunning(fmt.Sprint("web-", i))
	}
}

func TestDelayedBindingFollowsThePod(t *testing.T) {
	s := parallel(t)
	s.Create(s.class(nil))
	for name, zone := range map[string]string{"left": cluster.ZoneA, "right": cluster.ZoneB} {
		set := cluster.StatefulSet(name, s.Namespace, 2)
		set.Spec.Template.Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: zone}
		s.Create(set)
	}
	check(t, "the first set's zones", s.replicaZones("left", 2), []string{cluster.ZoneA, cluster.ZoneA})
	check(t, "the second set's zones", s.replicaZones("right", 2), []string{cluster.ZoneB, cluster.ZoneB})
	s.AwaitRunning("left-1")
	s.AwaitRunning("right-1")
}

func TestImmediateBindingKeepsToAllowedZonesWithNodes(t *testing.T) {
	t.Parallel()
	for name, limit := range zoneLimits {
		t.Run(name, func(t *testing.T) {
			s := parallel(t)
			class := immediate(s.class(nil))
			limit(class, cluster.ZoneB, cluster.ZoneC)
			s.Create(class, cluster.StatefulSet("web", class.Name, 2))
			check(t, "the disks' zones", s.replicaZones("web", 2), []string{cluster.ZoneB, cluster.ZoneB})
			s.AwaitRunning("web-0")
			s.AwaitRunning("web-1")
		})
	}
}

func TestDelayedBindingKeepsToAllowedZones(t *testing.T) {
	t.Parallel()
	for name, limit := range zoneLimits {
		t.Run(name, func(t *testing.T) {
			s := parallel(t)
			class := s.class(nil)
			limit(class, cluster.ZoneB, cluster.ZoneC)
			// Unless it knows the class's zones, the scheduler sends this pod to zone A every time.
			pod := cluster.Pod("pod", "data")
			pod.Spec.Affinity = preferZone(cluster.ZoneA)
			// With the class last, the scheduler races the controller that fills in allowedTopologies.
			s.Create(s.claim("data", "1Gi"), pod, class)
			pod = s.AwaitRunning(pod.Name)
			check(t, "the pod's node", pod.Spec.NodeName, cluster.NodeB1)
			check(t, "the number of disks", len(s.disks()), 1)
		})
	}
}

// Here the scheduler surely selects a node before the class has the terms that rule it out.
func TestPodWhoseNodeWasSelectedTooEarlyRuns(t *testing.T) {
	s := parallel(t)
	claim := s.claim("data", "1Gi")
	claim.Annotations = map[string]string{"volume.kubernetes.io/selected-node": cluster.NodeA2}
	s.Create(claim, s.class(parameters{"allowed-zones": cluster.ZoneB}))
	pod := cluster.Pod("pod", "data")
	pod.Spec.Affinity = preferZone(cluster.ZoneA)
	s.run(pod)
	check(t, "the pod's node", pod.Spec.NodeName, cluster.NodeB1)
}

func preferZone(zone string) *corev1.Affinity {
	inZone := corev1.NodeSelectorRequirement{
		Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{zone},
	}
	return &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{
			Weight: 100, Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{inZone}},
		}},
	}}
}

// Parameters cannot be edited, so people export a class, change it, and replace it.
func TestClassThatIsReplacedFollowsItsNewZones(t *testing.T) {
	s := parallel(t)
	class := s.class(parameters{"allowed-zones": cluster.ZoneB})
	s.Create(class)
	s.Await(class, "to get allowedTopologies", func() bool { return len(class.AllowedTopologies) > 0 })

	replacement := s.class(parameters{"allowed-zones": cluster.ZoneA})
	replacement.Annotations, replacement.AllowedTopologies = class.Annotations, class.AllowedTopologies
	s.Delete(class)
	s.Create(replacement, s.claim("data", "1Gi"))
	s.run(cluster.Pod("pod", "data"))
	check(t, "the disk's zone", path.Base(s.disk("data").Zone), cluster.ZoneA)
}

// The disk waits there for a node, as it does with allowedTopologies.
func TestImmediateBindingUsesAnAllowedZoneWithoutNodes(t *testing.T) {
	s := parallel(t)
	s.Create(immediate(s.class(parameters{"allowed-zones": cluster.ZoneC})), s.claim("data", "1Gi"))
	check(t, "the disk's zone", path.Base(s.disk("data").Zone), cluster.ZoneC)
}

// setLabel labels a node, or removes the label if value is empty.
func setLabel(s scope, name, key, value string) {
	s.t.Helper()
	node := &corev1.Node{ObjectMeta: named(name)}
	s.Update(node, func() {
		if node.Labels[key] = value; value == "" {
			delete(node.Labels, key)
		}
	})
}
