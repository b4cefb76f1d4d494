package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/scheduling"
	"github.com/platter-csi/platter/pkg/driver"
)

func (d *doctor) missingClaims(pod *corev1.Pod) []Finding {
	if !kube.Pending(pod) {
		return nil
	}
	var findings []Finding
	for _, v := range d.Info(pod).Volumes {
		if v.PVC != nil || v.PV != nil || (v.Ephemeral && d.recent(pod.CreationTimestamp)) {
			continue
		}
		claim := kube.Ref{Kind: kube.KindClaim, Namespace: pod.Namespace, Name: v.Name}
		findings = append(findings, *cmp.Or(d.beingMoved(claim), d.missingClaim(pod, claim)))
	}
	return findings
}

func (d *doctor) missingClaim(pod *corev1.Pod, claim kube.Ref) *Finding {
	f := &Finding{
		Code: ClaimMissing, Severity: Problem, Object: kube.RefTo(kube.KindPod, pod),
		Cause: "The pod needs the claim " + claim.Name + ", which does not exist.",
		Data:  Data{Unverified, "no volume is left of a claim of that name, if there was one"},
		Next:  step("Check that no disk of the claim is left. Then create it.", "kubectl platter disks -n %s", pod.Namespace),
	}
	if kube.OwnedBy(pod, "StatefulSet") {
		f.Next.Advice = "Check that no disk of the claim is left. Then delete the pod, and its StatefulSet makes an empty claim."
	}
	volume := d.reserved[claim]
	if volume == nil {
		return f
	}
	switch f.Data = d.dataOf(volume); {
	case f.Data.Safety == Lost:
	case volume.Spec.ClaimRef.UID == "":
		f.Next = step("Create the claim; it binds to the volume that is reserved for it.", "kubectl get pv %s", volume.Name)
	case volume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain:
		f.Data = Data{AtRisk, "its volume " + volume.Name + " is still there, but is to be deleted with its data"}
		f.Next = step("To keep the data, do this at once.", retainCommand, volume.Name)
	default:
		f.Next = step("Reserve its old volume for the name before the claim is made again, or the pod gets an empty one.",
			`kubectl patch pv %s -p '{"spec":{"claimRef":{"uid":null,"resourceVersion":null}}}'`, volume.Name)
	}
	return f
}

// unschedulablePod says whether its volumes are what keeps a pod off every node.
func (d *doctor) unschedulablePod(pod *corev1.Pod) *Finding {
	p := d.Info(pod)
	if !kube.Unscheduled(pod) || len(p.Volumes) == 0 || slices.ContainsFunc(p.Volumes, d.hasOwnFinding) {
		return nil
	}
	cycle := d.NewCycle(p)
	if f := d.splitZones(cycle); f != nil {
		return f
	}
	near, obstacle := d.ClosestFit(cycle)
	// elsewhere is the best node if the volumes could be used anywhere.
	elsewhere, obstacleElsewhere := scheduling.Closest(d.NodeInfos, cycle.FilterIgnoringVolumes)
	v := pinning(p)
	f := &Finding{Severity: Problem, Object: kube.RefTo(kube.KindPod, pod), Data: d.dataOf(v.PV)}
	switch {
	case obstacle == scheduling.Feasible:
		return nil
	case obstacle == scheduling.DiskTypeUnsupported:
		return d.refusedType(cycle, near)
	case obstacle == scheduling.VolumeLimitReached:
		f.Code, f.Cause = AttachLimit, "No node can take the pod's disks: "+d.WhyNot(cycle)+"."
		f.Next = step("Add a node, or take pods with disks off this one.", "kubectl get pods -A --field-selector spec.nodeName=%s", near.Name)
	case near == nil || obstacle == scheduling.InsufficientResources || (obstacle != scheduling.VolumeNodeConflict && obstacleElsewhere < scheduling.InsufficientResources):
		f.Code, f.Severity, f.Cause = NotStorage, Note, "The pod's volumes are not what keeps it Pending: "+d.WhyNot(cycle)+"."
		f.Data = Data{Safety: Unaffected}
		f.Next = step("See whether a new node would help.", "kubectl platter drain-check -n %s", pod.Namespace)
	default:
		f.Code, f.Cause = NoNodeFits, "The pod has to run where its volumes are, and no node there fits: "+d.whyNoNodeThere(cycle, obstacle)+"."
		f.Next = d.moveOrAddNode(v, "")
		if obstacleElsewhere >= scheduling.InsufficientResources && !elsewhere.Machine.Refuses(v.Kind) {
			f.Next = d.moveOrAddNode(v, elsewhere.Zone)
		}
		if obstacle == scheduling.UntoleratedTaint && near.Spec.Unschedulable {
			f.Next.Advice = "Uncordon " + near.Name + " if it is to stay. Otherwise " + strings.ToLower(f.Next.Advice[:1]) + f.Next.Advice[1:]
		}
	}
	return f
}

// hasOwnFinding reports whether something is wrong with the claim itself.
func (d *doctor) hasOwnFinding(v *scheduling.VolumeInfo) bool {
	problem, _ := d.ClaimProblem(v)
	return problem != ""
}

// pinning returns the volume that leaves the pod the least choice.
func pinning(pod *scheduling.PodInfo) *scheduling.VolumeInfo {
	places := func(v *scheduling.VolumeInfo) int { return cmp.Or(len(v.Location()), math.MaxInt) }
	return slices.MinFunc(pod.Volumes, func(a, b *scheduling.VolumeInfo) int { return cmp.Compare(places(a), places(b)) })
}

func (d *doctor) whyNoNodeThere(cycle *scheduling.Cycle, o scheduling.Reason) string {
	if o != scheduling.VolumeNodeConflict {
		return cycle.DescribeVolumes() + "; " + d.WhyNot(cycle)
	}
	v := pinning(cycle.PodInfo)
	for _, node := range d.NodeInfos {
		if v.IsDisk && slices.Contains(v.Zones, node.Zone) && node.Labels[driver.ZoneKey] == "" {
			return cycle.DescribeVolumes() + "; " + node.Name + " is there, but the driver has not registered on it"
		}
	}
	return d.WhyNot(cycle)
}

// moveOrAddNode offers a move only for a disk, and only if zone is set.
func (d *doctor) moveOrAddNode(v *scheduling.VolumeInfo, zone string) Step {
	if !v.IsDisk || v.PVC == nil || zone == "" || slices.Contains(v.Zones, zone) {
		return step("Bring back or add a node that can use the volume.", "kubectl get nodes -L %s", driver.ZoneKey)
	}
	return step("Add a node that fits in "+strings.Join(v.Zones, " or ")+", or move the disk.",
		"kubectl platter move %s --to-zone %s", kube.RefTo(kube.KindClaim, v.PVC), zone)
}

// splitZones finds two volumes that no zone can serve together.
func (d *doctor) splitZones(cycle *scheduling.Cycle) *Finding {
	var common []string
	var first *scheduling.VolumeInfo
	for _, v := range cycle.Volumes {
		if len(v.Zones) == 0 {
			continue
		}
		if first == nil {
			first, common = v, slices.Clone(v.Zones)
		}
		if common = slices.DeleteFunc(common, func(zone string) bool { return !slices.Contains(v.Zones, zone) }); len(common) > 0 {
			continue
		}
		stays, goes := first, v
		if !slices.ContainsFunc(d.NodeInfos, func(node *scheduling.NodeInfo) bool {
			return stays.UsableFrom(node) && cycle.FilterIgnoringVolumes(node) == scheduling.Feasible
		}) {
			stays, goes = goes, stays
		}
		f := &Finding{
			Code: SplitZones, Severity: Problem, Object: kube.RefTo(kube.KindPod, cycle.Pod), Data: d.dataOf(goes.PV),
			Cause: "The pod's volumes have no zone in common, so no node can have them all: " + cycle.DescribeVolumes() + ".",
			Next:  d.moveOrAddNode(goes, stays.Zones[0]),
		}
		f.Next.Advice = "Bring the volumes into one zone."
		return f
	}
	return nil
}

func (d *doctor) refusedType(cycle *scheduling.Cycle, node *scheduling.NodeInfo) *Finding {
	_, v := cycle.FilterVolumes(node)
	f := &Finding{
		Code: DiskTypeRefused, Severity: Problem, Object: kube.RefTo(kube.KindPod, cycle.Pod), Data: d.dataOf(v.PV),
		Cause: fmt.Sprintf("The node for %s, %s, %s.", v.Name, node.Name, cycle.Explain(node)),
		Next:  step("Keep the pod to nodes of another machine family, or use a class of another type.", "kubectl get nodes -L %s", corev1.LabelInstanceTypeStable),
	}
	if v.PVC != nil && v.PV != nil {
		class := "CLASS"
		for _, name := range slices.Backward(slices.Sorted(maps.Keys(d.ClassKinds))) {
			if !node.Machine.Refuses(d.ClassKinds[name]) {
				class = name
			}
		}
		f.Next = step("Keep the pod to nodes of another machine family, or change the disk's type.",
			"kubectl platter move %s --to-class %s", kube.RefTo(kube.KindClaim, v.PVC), class)
	}
	return f
}
