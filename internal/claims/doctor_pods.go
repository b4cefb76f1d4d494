package claims

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/pkg/driver"
)

func (d *doctor) missingClaims(pod *corev1.Pod) []Finding {
	if !Pending(pod) {
		return nil
	}
	var findings []Finding
	for _, v := range d.byPod[pod].mounts {
		if v.claim != nil || v.volume != nil || (v.ephemeral && d.recent(pod.CreationTimestamp)) {
			continue
		}
		claim := Ref{KindClaim, pod.Namespace, v.name}
		findings = append(findings, *cmp.Or(d.beingMoved(claim), d.missingClaim(pod, claim)))
	}
	return findings
}

func (d *doctor) missingClaim(pod *corev1.Pod, claim Ref) *Finding {
	f := &Finding{
		Code: ClaimMissing, Severity: Problem, Object: refTo(KindPod, pod),
		Cause: "The pod needs the claim " + claim.Name + ", which does not exist.",
		Data:  Data{Unverified, "no volume is left of a claim of that name, if there was one"},
		Next:  step("Check that no disk of the claim is left. Then create it.", "kubectl platter disks -n %s", pod.Namespace),
	}
	if ownedBy(pod, "StatefulSet") {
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
	t := d.byPod[pod]
	if !unscheduled(pod) || len(t.mounts) == 0 || slices.ContainsFunc(t.mounts, d.hasOwnFinding) {
		return nil
	}
	a := d.attempt(t)
	if f := d.splitZones(a); f != nil {
		return f
	}
	near, obstacle := d.closestFit(a)
	// elsewhere is the best node if the volumes could be used anywhere.
	elsewhere, obstacleElsewhere := closest(d.hosts, a.podObstacle)
	v := pinning(t)
	f := &Finding{Severity: Problem, Object: refTo(KindPod, pod), Data: d.dataOf(v.volume)}
	switch {
	case obstacle == noObstacle:
		return nil
	case obstacle == wrongDiskType:
		return d.refusedType(a, near)
	case obstacle == attachLimit:
		f.Code, f.Cause = AttachLimit, "No node can take the pod's disks: "+d.whyNot(a)+"."
		f.Next = step("Add a node, or take pods with disks off this one.", "kubectl get pods -A --field-selector spec.nodeName=%s", near.Name)
	case near == nil || obstacle == lacksResources || (obstacle != outOfReach && obstacleElsewhere < lacksResources):
		f.Code, f.Severity, f.Cause = NotStorage, Note, "The pod's volumes are not what keeps it Pending: "+d.whyNot(a)+"."
		f.Data = Data{Safety: Unaffected}
		f.Next = step("See whether a new node would help.", "kubectl platter drain-check -n %s", pod.Namespace)
	default:
		f.Code, f.Cause = NoNodeFits, "The pod has to run where its volumes are, and no node there fits: "+d.whyNoNodeThere(a, obstacle)+"."
		f.Next = d.moveOrAddNode(v, "")
		if obstacleElsewhere >= lacksResources && !elsewhere.machine.Refuses(v.kind) {
			f.Next = d.moveOrAddNode(v, elsewhere.zone)
		}
		if obstacle == tainted && near.Spec.Unschedulable {
			f.Next.Advice = "Uncordon " + near.Name + " if it is to stay. Otherwise " + strings.ToLower(f.Next.Advice[:1]) + f.Next.Advice[1:]
		}
	}
	return f
}

// hasOwnFinding reports whether something is wrong with the claim itself.
func (d *doctor) hasOwnFinding(v *mount) bool {
	verdict, _ := d.claimVerdict(v)
	return verdict != ""
}

// pinning returns the volume that leaves the pod the least choice.
func pinning(t *tenant) *mount {
	places := func(v *mount) int { return cmp.Or(len(v.where()), math.MaxInt) }
	return slices.MinFunc(t.mounts, func(a, b *mount) int { return cmp.Compare(places(a), places(b)) })
}

func (d *doctor) whyNoNodeThere(a *attempt, o obstacle) string {
	if o != outOfReach {
		return a.whereabouts() + "; " + d.whyNot(a)
	}
	v := pinning(a.tenant)
	for _, h := range d.hosts {
		if v.isDisk && slices.Contains(v.zones, h.zone) && h.Labels[driver.ZoneKey] == "" {
			return a.whereabouts() + "; " + h.Name + " is there, but the driver has not registered on it"
		}
	}
	return d.whyNot(a)
}

// moveOrAddNode offers a move only for a disk, and only if zone is set.
func (d *doctor) moveOrAddNode(v *mount, zone string) Step {
	if !v.isDisk || v.claim == nil || zone == "" || slices.Contains(v.zones, zone) {
		return step("Bring back or add a node that can use the volume.", "kubectl get nodes -L %s", driver.ZoneKey)
	}
	return step("Add a node that fits in "+strings.Join(v.zones, " or ")+", or move the disk.",
		"kubectl platter move %s --to-zone %s", refTo(KindClaim, v.claim), zone)
}

// splitZones finds two volumes that no zone can serve together.
func (d *doctor) splitZones(a *attempt) *Finding {
	var common []string
	var first *mount
	for _, v := range a.mounts {
		if len(v.zones) == 0 {
			continue
		}
		if first == nil {
			first, common = v, slices.Clone(v.zones)
		}
		if common = slices.DeleteFunc(common, func(zone string) bool { return !slices.Contains(v.zones, zone) }); len(common) > 0 {
			continue
		}
		stays, goes := first, v
		if !slices.ContainsFunc(d.hosts, func(h *host) bool { return stays.near(h) && a.podObstacle(h) == noObstacle }) {
			stays, goes = goes, stays
		}
		f := &Finding{
			Code: SplitZones, Severity: Problem, Object: refTo(KindPod, a.Pod), Data: d.dataOf(goes.volume),
			Cause: "The pod's volumes have no zone in common, so no node can have them all: " + a.whereabouts() + ".",
			Next:  d.moveOrAddNode(goes, stays.zones[0]),
		}
		f.Next.Advice = "Bring the volumes into one zone."
		return f
	}
	return nil
}

func (d *doctor) refusedType(a *attempt, h *host) *Finding {
	_, v := a.volumeObstacle(h)
	f := &Finding{
		Code: DiskTypeRefused, Severity: Problem, Object: refTo(KindPod, a.Pod), Data: d.dataOf(v.volume),
		Cause: fmt.Sprintf("The node for %s, %s, %s.", v.name, h.Name, a.explain(h)),
		Next:  step("Keep the pod to nodes of another machine family, or use a class of another type.", "kubectl get nodes -L %s", corev1.LabelInstanceTypeStable),
	}
	if v.claim != nil && v.volume != nil {
		class := "CLASS"
		for _, name := range slices.Backward(slices.Sorted(maps.Keys(d.classKinds))) {
			if !h.machine.Refuses(d.classKinds[name]) {
				class = name
			}
		}
		f.Next = step("Keep the pod to nodes of another machine family, or change the disk's type.",
			"kubectl platter move %s --to-class %s", refTo(KindClaim, v.claim), class)
	}
	return f
}
