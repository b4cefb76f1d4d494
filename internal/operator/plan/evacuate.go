package plan

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/internal/claims"
)

// Evacuation lists the pods with a volume that the zone's removal would
// displace or has stranded, in one namespace or with "" in all. Those that are
// down already come first, since the others' budgets and order may wait for them.
func Evacuation(s *claims.State, namespace, zone string) []claims.Outcome {
	scenario := claims.Scenario{Zone: zone, Pending: true}
	for i := range s.Volumes {
		if _, isDisk := claims.DiskID(&s.Volumes[i]); isDisk {
			scenario.MovableClasses = append(scenario.MovableClasses, s.Volumes[i].Spec.StorageClassName)
		}
	}
	scenario.MovableClasses = slices.Compact(slices.Sorted(slices.Values(scenario.MovableClasses)))
	outcomes := slices.DeleteFunc(s.Drain(scenario).Pods, func(o claims.Outcome) bool {
		return (namespace != "" && o.Namespace != namespace) || !tiedTo(s, o, zone)
	})
	rank := func(o claims.Outcome) (ready, ordinal int) {
		pod := s.Pod(o.Namespace, o.Pod)
		if claims.PodReady(pod) {
			ready = 1
		}
		m, _ := memberOf(s, pod)
		return ready, m.Ordinal
	}
	slices.SortStableFunc(outcomes, func(a, b claims.Outcome) int {
		aReady, aOrdinal := rank(a)
		bReady, bOrdinal := rank(b)
		return cmp.Or(cmp.Compare(aReady, bReady), cmp.Compare(aOrdinal, bOrdinal))
	})
	return outcomes
}

// tiedTo leaves out the pods that wait for reasons which have nothing to do with the zone.
func tiedTo(s *claims.State, o claims.Outcome, zone string) bool {
	pod := s.Pod(o.Namespace, o.Pod)
	return pod.Spec.NodeName != "" || slices.ContainsFunc(claims.ClaimNames(pod), func(name string) bool {
		claim := s.Claim(o.Namespace, name)
		return claim != nil && s.BoundVolume(claim) != nil && slices.Contains(claims.VolumeZones(s.BoundVolume(claim)), zone)
	})
}

// IdleClaims lists the claims that no pod uses and whose disks lie in the zone alone.
func IdleClaims(s *claims.State, namespace, zone string) (idle []*corev1.PersistentVolumeClaim) {
	for i := range s.Claims {
		claim := &s.Claims[i]
		volume := s.BoundVolume(claim)
		if volume != nil && (namespace == "" || claim.Namespace == namespace) &&
			len(s.PodsUsing(claim.Namespace, claim.Name)) == 0 && slices.Equal(claims.VolumeZones(volume), []string{zone}) {
			idle = append(idle, claim)
		}
	}
	return idle
}

// KnownZone reports whether the cluster has a node or a volume in the zone.
func KnownZone(s *claims.State, zone string) bool {
	return slices.ContainsFunc(s.Nodes, func(node corev1.Node) bool { return claims.NodeZone(&node) == zone }) ||
		slices.ContainsFunc(s.Volumes, func(volume corev1.PersistentVolume) bool { return slices.Contains(claims.VolumeZones(&volume), zone) })
}
