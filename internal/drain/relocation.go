package drain

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/scheduling"
	"github.com/platter-csi/platter/internal/slice"
	"github.com/platter-csi/platter/internal/state"
)

// Relocator finds zones for Pending pods, one pod after another. Each takes up the room that it is given.
type Relocator struct {
	d *simulation
	// working are the zones that have a node which takes pods.
	working []string
}

// NewRelocator lets the disks of these StorageClasses move.
func NewRelocator(s *state.State, classes []string) *Relocator {
	r := &Relocator{d: newSimulation(s, Scenario{MovableClasses: classes})}
	for _, node := range r.d.NodeInfos {
		if kube.NodeReady(node.Node) && !node.Spec.Unschedulable {
			r.working = append(r.working, node.Zone)
		}
	}
	r.working = slice.SortedSet(r.working)
	return r
}

// cycle returns nil for a pod that cannot be simulated, because a PVC has no PV.
func (r *Relocator) cycle(pod *corev1.Pod) *scheduling.Cycle {
	info := r.d.Info(pod)
	if info == nil || slices.ContainsFunc(info.Volumes, func(v *scheduling.VolumeInfo) bool {
		return v.PV == nil && r.d.ClassOf(v.PVC) == nil
	}) {
		return nil
	}
	return r.d.NewCycle(info)
}

// FitsAtHome reports whether a node has room for the pod with its disks where they are now.
func (r *Relocator) FitsAtHome(pod *corev1.Pod) bool {
	cycle := r.cycle(pod)
	return cycle != nil && r.d.placeOn(cycle, r.d.Candidates(cycle).Nodes)
}

// Reserve keeps room in the zone, if there is any, for a pod whose disks are on their way there.
func (r *Relocator) Reserve(pod *corev1.Pod, zone string) {
	if cycle := r.cycle(pod); cycle != nil && cycle.Node == nil {
		for _, node := range r.d.NodeInfos {
			if node.Zone == zone && cycle.FilterIgnoringVolumes(node) == scheduling.Feasible {
				cycle.Bind(node)
				return
			}
		}
	}
}

// Ignore frees the room of a pod, which may be nil, that only stands in for another.
func (r *Relocator) Ignore(placeholder *corev1.Pod) {
	if info := r.d.Info(placeholder); info != nil {
		info.Evict()
	}
}

// Destination returns an outcome with Moves if a move to a zone that is not to be avoided gets the pod running.
// Its verdict is NeedsNode if that takes a new node there, which it does not expect in the zones noNewNode.
// Without Moves, Reason says why no move helps.
func (r *Relocator) Destination(pod *corev1.Pod, avoid, noNewNode []string) Outcome {
	d, info := r.d, r.d.Info(pod)
	outcome := Outcome{Namespace: pod.Namespace, Pod: pod.Name, Verdict: Unknown}
	if outcome.Reason = r.whyStay(info); outcome.Reason != "" {
		return outcome
	}
	d.allowMoves([]*scheduling.PodInfo{info})
	cycle := d.NewCycleWithMoves(info)
	zones := slices.DeleteFunc(d.zonesByReplicas(info), func(zone string) bool {
		return slices.Contains(avoid, zone) || !slices.Contains(r.working, zone) || !takesMove(info, zone)
	})
	placed := slices.ContainsFunc(zones, func(zone string) bool {
		return d.placeOn(cycle, d.Candidates(cycle).InZone[zone])
	})
	zones = slices.DeleteFunc(zones, func(zone string) bool { return slices.Contains(noNewNode, zone) })
	if !placed && !d.placeOnNewNode(cycle, zones) {
		outcome.Verdict, outcome.Reason = Stranded, "it would fit in no other zone that it may go to, even on a new node"
		return outcome
	}
	outcome.Verdict, outcome.Zone, outcome.Moves = Fits, info.Node.Zone, movesTo(info, info.Node)
	if info.Node.Template != "" {
		outcome.Verdict = NeedsNode
	}
	return outcome
}

// ZonesForNewNode returns those of the zones in which a new node would take a pod that Destination found Stranded.
func (r *Relocator) ZonesForNewNode(pod *corev1.Pod, zones, avoid []string) (helpful []string) {
	cycle := r.d.NewCycleWithMoves(r.d.Info(pod))
	for _, node := range r.d.nextNodes(zones) {
		allowed := !slices.Contains(avoid, node.Zone) && takesMove(cycle.PodInfo, node.Zone)
		if allowed && cycle.Filter(node) == scheduling.Feasible {
			helpful = append(helpful, node.Zone)
		}
	}
	return slice.SortedSet(helpful)
}

// whyStay says why the pod's disks are not known to be what keeps it Pending, or "".
func (r *Relocator) whyStay(pod *scheduling.PodInfo) string {
	for _, v := range pod.Volumes {
		if problem, _ := r.d.ClaimProblem(v); problem != "" {
			return problem
		}
	}
	if doubt := r.d.Doubt(pod); doubt != "" {
		return doubt
	}
	if r.d.Preemptible(pod) != nil || r.d.placeAsItIs(pod) {
		return "a node in its own zone seems to take it"
	}
	if slices.ContainsFunc(pod.Volumes, func(v *scheduling.VolumeInfo) bool {
		return !v.IsDisk && len(v.Location()) > 0
	}) {
		return "it has a volume that is no Compute Engine disk"
	}
	return ""
}

// takesMove reports whether any of the pod's disks would have to move for it to run in the zone.
func takesMove(pod *scheduling.PodInfo, zone string) bool {
	return slices.ContainsFunc(pod.Volumes, func(v *scheduling.VolumeInfo) bool {
		return len(v.Zones) > 0 && !slices.Contains(v.Zones, zone)
	})
}
