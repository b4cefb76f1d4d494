package claims

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/platter-csi/platter/pkg/driver"
)

// startingPod finds the first thing that keeps a pod's disks from it on the node that it was given.
func (d *doctor) startingPod(pod *corev1.Pod) *Finding {
	t := d.byPod[pod]
	if !Pending(pod) || t.host == nil || slices.ContainsFunc(t.mounts, d.hasOwnFinding) {
		return nil
	}
	if f := d.misplaced(t); f != nil || !NodeReady(t.host.Node) {
		return f
	}
	disks := slices.DeleteFunc(slices.Clone(t.mounts), func(v *mount) bool { return !v.isDisk })
	for _, v := range disks {
		name := AsCSI(v.volume).Spec.CSI.Driver
		if v.claim != nil && (d.runsNowhere(name) || d.heldDisk(v.claim) != nil) {
			return nil // the claim leads to a finding of its own
		}
		if f := cmp.Or(d.driverNotOnNode(name, t.host), d.stuckAttachment(v, t.host)); f != nil {
			f.Severity, f.Object, f.Data = Problem, refTo(KindPod, pod), d.dataOf(v.volume)
			return f
		}
	}
	return d.notMounted(t, disks)
}

// misplaced finds a pod that the scheduler put on a node which cannot attach one of its disks.
func (d *doctor) misplaced(t *tenant) *Finding {
	a := d.attempt(t)
	switch obstacle, v := a.volumeObstacle(t.host); {
	case obstacle == wrongDiskType:
		return d.refusedType(a, t.host)
	case obstacle == outOfReach && v.isDisk && t.host.zone != "" && len(v.zones) > 0 && !slices.Contains(v.zones, t.host.zone):
		return &Finding{
			Code: WrongZone, Severity: Problem, Object: refTo(KindPod, t.Pod), Data: d.dataOf(v.volume),
			Cause: fmt.Sprintf("The pod is on %s in %s, but %s. Nothing told the scheduler, or it was bypassed.", t.host.Name, t.host.zone, v.whereabouts()),
			Next: step("Give the volume a node affinity, or the pod a node selector, for "+driver.ZoneKey+". Then have the pod made again.",
				"kubectl delete %s", refTo(KindPod, t.Pod)),
		}
	}
	return nil
}

// stuckAttachment finds an attach to h, or a detach from any node, that fails or takes too long.
func (d *doctor) stuckAttachment(v *mount, h *host) *Finding {
	for _, a := range d.attachments[v.volume.Name] {
		work, since, failure := "attached to", a.CreationTimestamp, a.Status.AttachError
		switch here := a.Spec.NodeName == h.Name; {
		case a.DeletionTimestamp != nil && (here || singleNode(v.volume)):
			work, since, failure = "detached from", *a.DeletionTimestamp, a.Status.DetachError
		case a.Status.Attached || !here:
			continue
		}
		f := &Finding{Code: AttachStuck, Cause: fmt.Sprintf("The disk of %s has yet to be %s %s", v.name, work, a.Spec.NodeName)}
		if failure != nil {
			f.Cause += ". The last try failed: " + strings.Join(strings.Fields(failure.Message), " ")
			f.Next = step("Mend what the error names. Kubernetes keeps trying.", "kubectl describe volumeattachment %s", a.Name)
			return f
		}
		if !d.recent(since) {
			f.Cause += ", and no try has been recorded."
			f.Next = step("See whether the driver's controller is running.", "kubectl get deployments -A")
			return f
		}
	}
	return nil
}

// notMounted is only a warning: the kubelet records why it cannot set a pod up in events alone, and its network can be the cause too.
func (d *doctor) notMounted(t *tenant, disks []*mount) *Finding {
	stalled := slices.ContainsFunc(t.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReadyToStartContainers && c.Status == corev1.ConditionFalse && !d.recent(c.LastTransitionTime)
	})
	if !stalled || len(disks) == 0 || slices.ContainsFunc(disks, func(v *mount) bool { return !d.attachedTo(v, t.host.Name) }) {
		return nil
	}
	return &Finding{
		Code: NotMounted, Severity: Warning, Object: refTo(KindPod, t.Pod), Data: d.dataOf(disks[0].volume),
		Cause: "The pod's disks are attached to " + t.host.Name + ", but the kubelet has not set the pod up. A mount may be slow, or refused.",
		Next:  step("The pod's events give the reason.", "kubectl describe %s", refTo(KindPod, t.Pod)),
	}
}

func (s *State) attachedTo(v *mount, node string) bool {
	return slices.ContainsFunc(s.attachments[v.volume.Name], func(a *storagev1.VolumeAttachment) bool {
		return a.Status.Attached && a.Spec.NodeName == node
	})
}
