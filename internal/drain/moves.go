package drain

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/platter-csi/platter/internal/scheduling"
	"github.com/platter-csi/platter/internal/slice"
)

// movePlan is what a first simulation, in which volumes may follow their pods, tells the second.
type movePlan struct {
	// zones has the new zone of each PVC that moves.
	zones map[*corev1.PersistentVolumeClaim]string
	// stranded says why no move helps a pod.
	stranded map[*corev1.Pod]string
}

// planMoves moves a volume only if its pod fits nowhere otherwise.
// If the pod needs a new node either way, that node is added in the volume's own zone.
func (d *simulation) planMoves() movePlan {
	d.displace()
	d.placeWorstCase()
	waiting := d.waiting()
	d.allowMoves(waiting)
	d.placeAll(waiting, d.placeByMoving)
	d.placeAll(waiting, func(pod *scheduling.PodInfo) bool {
		return d.placeOrAddNode(d.NewCycle(pod)) || (pod.MayMove() && d.placeOrAddNode(d.NewCycleWithMoves(pod)))
	})
	plan := movePlan{map[*corev1.PersistentVolumeClaim]string{}, map[*corev1.Pod]string{}}
	for _, pod := range waiting {
		if pod.Node == nil {
			plan.stranded[pod.Pod] = d.whyStranded(d.NewCycleWithMoves(pod))
			continue
		}
		for _, v := range pod.Volumes {
			if !v.UsableFrom(pod.Node) {
				plan.zones[v.PVC] = pod.Node.Zone
			}
		}
	}
	return plan
}

// allowMoves lets volumes go to the zones that their classes allow.
// It leaves out shared PVCs, whose pods could pull them two ways.
func (d *simulation) allowMoves(pods []*scheduling.PodInfo) {
	allowed := map[string][]string{}
	for _, name := range d.MovableClasses {
		allowed[name] = nil
		if d.Class(name) != nil {
			allowed[name], _ = d.AllowedZones(d.Class(name)) // a class that contradicts itself does not bind a move
		}
	}
	for _, pod := range pods {
		for _, v := range pod.Volumes {
			if v.PVC == nil || v.PV == nil || v.Ephemeral || d.OtherUser(pod.Pod, v.PVC) != nil {
				continue
			}
			if zones, movable := allowed[volumehelper.GetPersistentVolumeClass(v.PV)]; movable {
				d.AllowMove(v, zones)
			}
		}
	}
}

// placeByMoving tries the zones in which the pod's workload has the fewest replicas first.
func (d *simulation) placeByMoving(pod *scheduling.PodInfo) bool {
	// Another pod's move may have been all that this one needed.
	if placed := d.placeAsItIs(pod); placed || !pod.MayMove() {
		return placed
	}
	cycle := d.NewCycleWithMoves(pod)
	for _, zone := range d.zonesByReplicas(pod) {
		if d.placeOn(cycle, d.Candidates(cycle).InZone[zone]) {
			return true
		}
	}
	return false
}

// zonesByReplicas lists the zones that stay, those with the fewest pods of the same owner first.
func (d *simulation) zonesByReplicas(pod *scheduling.PodInfo) []string {
	zones := slices.Clone(d.zones)
	shuffle(d.random, zones)
	slices.SortStableFunc(zones, func(a, b string) int { return cmp.Compare(d.ReplicasIn(pod, a), d.ReplicasIn(pod, b)) })
	return zones
}

func (d *simulation) findZones() {
	for _, node := range slices.Concat(d.NodeInfos, d.RemovedNodes) {
		if d.Zone == "" || node.Zone != d.Zone {
			d.zones = append(d.zones, node.Zone)
		}
	}
	d.zones = slice.SortedSet(d.zones)
}
