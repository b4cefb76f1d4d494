package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/internal/kube"
)

// crowdedZone warns if one zone pins at least half of the replicas, and more than an even spread would put there.
func (d *doctor) crowdedZone(set *appsv1.StatefulSet) *Finding {
	pinned := map[string][]*corev1.PersistentVolumeClaim{}
	replicas := d.replicasOf(set)
	for _, r := range replicas {
		if zone, claim := d.pinnedZone(r); claim != nil {
			pinned[zone] = append(pinned[zone], claim)
		}
	}
	if len(pinned) == 0 || len(d.nodeZones) < 2 {
		return nil
	}
	byReplicas := func(a, b string) int { return cmp.Compare(len(pinned[a]), len(pinned[b])) }
	zone := slices.MaxFunc(slices.Sorted(maps.Keys(pinned)), byReplicas)
	crowd, even := len(pinned[zone]), (len(replicas)+len(d.nodeZones)-1)/len(d.nodeZones)
	if crowd <= even || 2*crowd < len(replicas) {
		return nil
	}
	return &Finding{
		Code: ReplicasShareZone, Severity: Warning, Object: kube.RefTo(kube.KindStatefulSet, set),
		Cause: fmt.Sprintf("%d of its %d replicas have their disks in %s, and would go down together with that zone.", crowd, len(replicas), zone),
		Data:  Data{Safety: Unaffected},
		Next: step("Move a replica, and add a topology spread constraint for new ones.",
			"kubectl platter move %s --to-zone %s", kube.RefTo(kube.KindClaim, pinned[zone][crowd-1]), slices.MinFunc(d.nodeZones, byReplicas)),
	}
}

// pinnedZone returns the zone of a replica's first zonal disk and its claim, or nil.
func (d *doctor) pinnedZone(r replica) (string, *corev1.PersistentVolumeClaim) {
	for _, claim := range r.claims {
		if volume := d.BoundVolume(claim); volume != nil {
			_, isDisk := kube.DiskID(volume)
			if zones, _ := d.DiskFacts(volume); isDisk && len(zones) == 1 {
				return zones[0], claim
			}
		}
	}
	return "", nil
}
