package drain

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state"
)

// Evacuation lists the pods with a volume that the zone's removal would
// displace or has stranded, in one namespace or with "" in all. Those that are
// down already come first, since the others' budgets and order may wait for them.
func Evacuation(s *state.State, namespace, zone string) []Outcome {
	scenario := Scenario{Zone: zone, Pending: true}
	for i := range s.Volumes {
		if _, isDisk := kube.DiskID(&s.Volumes[i]); isDisk {
			scenario.MovableClasses = append(scenario.MovableClasses, s.Volumes[i].Spec.StorageClassName)
		}
	}
	scenario.MovableClasses = slices.Compact(slices.Sorted(slices.Values(scenario.MovableClasses)))
	outcomes := slices.DeleteFunc(Simulate(s, scenario).Pods, func(o Outcome) bool {
		return (namespace != "" && o.Namespace != namespace) || !tiedTo(s, o, zone)
	})
	rank := func(o Outcome) (ready, ordinal int) {
		pod := s.Pod(o.Namespace, o.Pod)
		if kube.PodReady(pod) {
			ready = 1
		}
		m, _ := s.MemberOf(pod)
		return ready, m.Ordinal
	}
	slices.SortStableFunc(outcomes, func(a, b Outcome) int {
		aReady, aOrdinal := rank(a)
		bReady, bOrdinal := rank(b)
		return cmp.Or(cmp.Compare(aReady, bReady), cmp.Compare(aOrdinal, bOrdinal))
	})
	return outcomes
}

// tiedTo leaves out the pods that wait for reasons which have nothing to do with the zone.
func tiedTo(s *state.State, o Outcome, zone string) bool {
	pod := s.Pod(o.Namespace, o.Pod)
	return pod.Spec.NodeName != "" || slices.ContainsFunc(kube.ClaimNames(pod), func(name string) bool {
		claim := s.Claim(o.Namespace, name)
		return claim != nil && s.BoundVolume(claim) != nil && slices.Contains(kube.VolumeZones(s.BoundVolume(claim)), zone)
	})
}

// IdleClaims lists the claims that no pod uses and whose disks lie in the zone alone.
func IdleClaims(s *state.State, namespace, zone string) (idle []*corev1.PersistentVolumeClaim) {
	for i := range s.Claims {
		claim := &s.Claims[i]
		volume := s.BoundVolume(claim)
		if volume != nil && (namespace == "" || claim.Namespace == namespace) &&
			len(s.PodsUsing(claim.Namespace, claim.Name)) == 0 && slices.Equal(kube.VolumeZones(volume), []string{zone}) {
			idle = append(idle, claim)
		}
	}
	return idle
}

// KnownZone reports whether the cluster has a node or a volume in the zone.
func KnownZone(s *state.State, zone string) bool {
	return slices.ContainsFunc(s.Nodes, func(node corev1.Node) bool { return kube.NodeZone(&node) == zone }) ||
		slices.ContainsFunc(s.Volumes, func(volume corev1.PersistentVolume) bool { return slices.Contains(kube.VolumeZones(&volume), zone) })
}
