package doctor

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/scheduling"
	"github.com/platter-csi/platter/internal/slice"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/driver"
)

// unschedulablePod says whether its volumes are what keeps a pod off every node.
func (d *doctor) unschedulablePod(pod *corev1.Pod) *Finding {
	info := d.Info(pod)
	if !kube.Unscheduled(pod) || len(info.Volumes) == 0 || slices.ContainsFunc(info.Volumes, d.hasOwnFinding) {
		return nil
	}
	cycle := d.NewCycle(info)
	return first(
		func() *Finding { return d.heldByOtherPod(info) },
		func() *Finding { return d.splitZones(cycle) },
		func() *Finding { return d.noNodeFits(cycle) },
	)
}

func (d *doctor) noNodeFits(cycle *scheduling.Cycle) *Finding {
	ref, v := podRef(cycle.Pod), tightestVolume(cycle.PodInfo)
	closest, reason := d.ClosestFit(cycle)
	switch reason {
	case scheduling.Feasible:
		return nil
	case scheduling.DiskTypeUnsupported:
		return d.diskTypeRefused(cycle, closest)
	case scheduling.VolumeLimitReached:
		return problem(AttachLimit, ref, "No node can take the pod's disks: %s.", d.WhyNot(cycle)).withData(d.dataOf(v.PV)).
			advise("Add a node, or take pods with disks off this one.", ListPodsOnNode, closest.Name)
	}
	zones := d.zonesWithRoom(cycle, v)
	// Lack of CPU or memory is for an autoscaler to mend, even if other zones have room.
	if closest == nil || reason == scheduling.InsufficientResources ||
		(reason != scheduling.VolumeNodeConflict && len(zones) == 0) {
		return note(NotStorage, ref, "The pod's volumes are not what keeps it Pending: %s.", d.WhyNot(cycle)).
			advise("See whether a new node would help.", CheckDrain, cycle.Namespace)
	}
	f := problem(NoNodeFits, ref, "The pod has to run where its volumes are, and no node there fits: %s.",
		d.whyNoNodeThere(cycle, v, reason))
	d.adviseNodeOrMove(f.withData(d.dataOf(v.PV)), v, zones)
	if reason == scheduling.UntoleratedTaint && closest.Spec.Unschedulable {
		f.Next.Advice = "Uncordon " + closest.Name + " if it is to stay. " + f.Next.Advice
	}
	return f
}

// zonesWithRoom lists the zones in which the pod could run if its volumes were there. Those in which it would only
// lack CPU or memory come last.
func (d *doctor) zonesWithRoom(cycle *scheduling.Cycle, v *scheduling.VolumeInfo) []string {
	var fitting, tight []string
	for _, node := range d.NodeInfos {
		if slices.Contains(fitting, node.Zone) || slices.Contains(v.Zones, node.Zone) && v.IsDisk {
			continue
		}
		switch reason := cycle.FilterIgnoringVolumes(node); {
		case reason == scheduling.Feasible:
			fitting = append(fitting, node.Zone)
		case reason == scheduling.InsufficientResources && !slices.Contains(tight, node.Zone):
			tight = append(tight, node.Zone)
		}
	}
	return append(fitting, tight...)
}

// tightestVolume returns the volume that leaves the pod the least choice of nodes.
func tightestVolume(pod *scheduling.PodInfo) *scheduling.VolumeInfo {
	places := func(v *scheduling.VolumeInfo) int { return cmp.Or(len(v.Location()), math.MaxInt) }
	return slices.MinFunc(pod.Volumes, func(a, b *scheduling.VolumeInfo) int { return cmp.Compare(places(a), places(b)) })
}

func (d *doctor) whyNoNodeThere(cycle *scheduling.Cycle, v *scheduling.VolumeInfo, reason scheduling.Reason) string {
	if reason != scheduling.VolumeNodeConflict {
		return cycle.DescribeVolumes() + "; " + d.WhyNot(cycle)
	}
	for _, node := range d.NodeInfos {
		if v.IsDisk && slices.Contains(v.Zones, node.Zone) && node.Labels[driver.ZoneKey] == "" {
			return cycle.DescribeVolumes() + "; " + node.Name + " is there, but the driver has not registered on it"
		}
	}
	return d.WhyNot(cycle)
}

func (d *doctor) adviseNodeOrMove(f *Finding, v *scheduling.VolumeInfo, zones []string) *Finding {
	f.advise("Bring back or add a node that can use the volume.", ListNodes)
	if !v.IsDisk || v.PVC == nil {
		return f
	}
	if d.adviseOnDeadZone(f, v.PV) {
		return f
	}
	return d.adviseMove(f, "Add a node that fits in "+strings.Join(v.Zones, " or ")+", or move the disk.",
		toZones(v.PVC, zones))
}

// adviseOnDeadZone reports whether the PV's only zone gives no answer, so that its disk can be neither used nor copied.
func (d *doctor) adviseOnDeadZone(f *Finding, volume *pv) bool {
	zones := kube.VolumeZones(volume)
	silent := func(listing state.Listing) bool { return slices.Contains(listing.Unreachable, "zones/"+zones[0]) }
	if len(zones) != 1 || !slices.ContainsFunc(d.Cloud.Listings, silent) {
		return false
	}
	f.advise("Compute Engine does not answer in "+zones[0]+". Wait for the zone, or go on from the last backups "+
		"in another and give up what was written since. This shows that plan.", PlanEvacuation, zones[0], f.Object.Namespace)
	return true
}

// unreachableIdlePVC warns of a PVC whose next pod would find no node.
func (d *doctor) unreachableIdlePVC(claim *pvc) *Finding {
	v := &scheduling.VolumeInfo{Name: claim.Name, PVC: claim, PV: d.BoundVolume(claim)}
	if v.PV == nil || claim.DeletionTimestamp != nil || len(d.PodsUsing(claim.Namespace, claim.Name)) > 0 ||
		d.DiskGone(v.PV) || d.Holder(claim.Namespace, claim.Name) != nil {
		return nil
	}
	d.Locate(v)
	if len(d.NodeInfos) == 0 || slices.ContainsFunc(d.NodeInfos, v.UsableFrom) {
		return nil
	}
	f := warning(NoNodeFits, pvcRef(claim), "No pod uses the PVC now, and the next would find no node: %s.", v.Describe())
	return d.adviseNodeOrMove(f.withData(d.dataOf(v.PV)), v, d.usableZones())
}

// usableZones lists the zones that have a node which is ready and not cordoned.
func (d *doctor) usableZones() []string {
	if d.zones == nil {
		for _, node := range d.NodeInfos {
			if node.Zone != "" && !node.Spec.Unschedulable && kube.NodeReady(node.Node) {
				d.zones = append(d.zones, node.Zone)
			}
		}
		d.zones = append([]string{}, slice.SortedSet(d.zones)...)
	}
	return d.zones
}

// splitZones finds two volumes that no zone can serve together.
func (d *doctor) splitZones(cycle *scheduling.Cycle) *Finding {
	var common []string
	for _, v := range cycle.Volumes {
		if len(v.Zones) == 0 {
			continue
		}
		if common == nil {
			common = slices.Clone(v.Zones)
		}
		common = slices.DeleteFunc(common, func(zone string) bool { return !slices.Contains(v.Zones, zone) })
		if len(common) == 0 {
			f := problem(SplitZones, podRef(cycle.Pod), "The pod's volumes have no zone in common, "+
				"so no node can have them all: %s.", cycle.DescribeVolumes()).withData(d.dataOf(v.PV))
			f.advise("Give the pod volumes that are in one zone.", Describe, f.Object)
			return d.adviseMove(f, "Bring the volumes into one zone.", d.movesIntoOneZone(cycle))
		}
	}
	return nil
}

// movesIntoOneZone has a move to each zone that holds one of the pod's volumes and has room for the pod.
func (d *doctor) movesIntoOneZone(cycle *scheduling.Cycle) (moves []moveRequest) {
	for _, v := range cycle.Volumes {
		for _, zone := range d.zonesWithRoom(cycle, v) {
			inZone := func(other *scheduling.VolumeInfo) bool { return slices.Contains(other.Zones, zone) }
			if v.IsDisk && v.PVC != nil && slices.ContainsFunc(cycle.Volumes, inZone) {
				moves = append(moves, toZones(v.PVC, []string{zone})...)
			}
		}
	}
	return moves
}

// wrongNode finds a pod that the scheduler put on a node which cannot attach one of its disks.
func (d *doctor) wrongNode(pod *scheduling.PodInfo) *Finding {
	cycle, node := d.NewCycle(pod), pod.Node
	switch reason, v := cycle.FilterVolumes(node); {
	case reason == scheduling.DiskTypeUnsupported:
		return d.diskTypeRefused(cycle, node)
	case reason == scheduling.VolumeNodeConflict && v.IsDisk && node.Zone != "" && len(v.Zones) > 0 &&
		!slices.Contains(v.Zones, node.Zone):
		return problem(WrongZone, podRef(pod.Pod), "The pod is on %s in %s, but %s. Nothing told the scheduler, "+
			"or it was bypassed.", node.Name, node.Zone, v.Describe()).withData(d.dataOf(v.PV)).
			advise("Give the PV a node affinity, or the pod's template a node selector, for "+driver.ZoneKey+
				". Then delete the pod, so that it is scheduled again.", Delete, podRef(pod.Pod))
	}
	return nil
}

func (d *doctor) diskTypeRefused(cycle *scheduling.Cycle, node *scheduling.NodeInfo) *Finding {
	_, v := cycle.FilterVolumes(node)
	f := problem(DiskTypeRefused, podRef(cycle.Pod), "The node for %s, %s, %s.", v.Name, node.Name, cycle.Explain(node)).
		withData(d.dataOf(v.PV)).
		advise("Keep the pod to nodes of another machine family, or use a StorageClass of another type.", ListNodes)
	if v.PVC == nil || v.PV == nil {
		return f
	}
	var moves []moveRequest
	for _, class := range slices.Sorted(maps.Keys(d.ClassKinds)) {
		if !node.Machine.Refuses(d.ClassKinds[class]) {
			moves = append(moves, moveRequest{v.PVC, v1alpha1.VolumeMoveSpec{ToClass: class}})
		}
	}
	return d.adviseMove(f, "Keep the pod to nodes of another machine family, or change the disk's type.", moves)
}
