package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/scheduling"
	"github.com/platter-csi/platter/pkg/driver"
)

// startingPod finds the first thing that keeps a pod's disks from it on the node that it was given.
func (d *doctor) startingPod(pod *corev1.Pod) *Finding {
	p := d.Info(pod)
	if !kube.Pending(pod) || p.Node == nil || slices.ContainsFunc(p.Volumes, d.hasOwnFinding) {
		return nil
	}
	if f := d.misplaced(p); f != nil || !kube.NodeReady(p.Node.Node) {
		return f
	}
	disks := slices.DeleteFunc(slices.Clone(p.Volumes), func(v *scheduling.VolumeInfo) bool { return !v.IsDisk })
	for _, v := range disks {
		name := kube.AsCSI(v.PV).Spec.CSI.Driver
		if v.PVC != nil && (d.runsNowhere(name) || d.heldDisk(v.PVC) != nil) {
			return nil // the claim leads to a finding of its own
		}
		if f := cmp.Or(d.driverNotOnNode(name, p.Node), d.stuckAttachment(v, p.Node)); f != nil {
			f.Severity, f.Object, f.Data = Problem, kube.RefTo(kube.KindPod, pod), d.dataOf(v.PV)
			return f
		}
	}
	return d.notMounted(p, disks)
}

// misplaced finds a pod that the scheduler put on a node which cannot attach one of its disks.
func (d *doctor) misplaced(pod *scheduling.PodInfo) *Finding {
	cycle := d.NewCycle(pod)
	switch obstacle, v := cycle.FilterVolumes(pod.Node); {
	case obstacle == scheduling.DiskTypeUnsupported:
		return d.refusedType(cycle, pod.Node)
	case obstacle == scheduling.VolumeNodeConflict && v.IsDisk && pod.Node.Zone != "" && len(v.Zones) > 0 && !slices.Contains(v.Zones, pod.Node.Zone):
		return &Finding{
			Code: WrongZone, Severity: Problem, Object: kube.RefTo(kube.KindPod, pod.Pod), Data: d.dataOf(v.PV),
			Cause: fmt.Sprintf("The pod is on %s in %s, but %s. Nothing told the scheduler, or it was bypassed.", pod.Node.Name, pod.Node.Zone, v.Describe()),
			Next: step("Give the volume a node affinity, or the pod a node selector, for "+driver.ZoneKey+". Then have the pod made again.",
				"kubectl delete %s", kube.RefTo(kube.KindPod, pod.Pod)),
		}
	}
	return nil
}

// stuckAttachment finds an attach to h, or a detach from any node, that fails or takes too long.
func (d *doctor) stuckAttachment(v *scheduling.VolumeInfo, node *scheduling.NodeInfo) *Finding {
	for _, a := range d.AttachmentsOf(v.PV.Name) {
		work, since, failure := "attached to", a.CreationTimestamp, a.Status.AttachError
		switch here := a.Spec.NodeName == node.Name; {
		case a.DeletionTimestamp != nil && (here || kube.SingleNode(v.PV)):
			work, since, failure = "detached from", *a.DeletionTimestamp, a.Status.DetachError
		case a.Status.Attached || !here:
			continue
		}
		f := &Finding{Code: AttachStuck, Cause: fmt.Sprintf("The disk of %s has yet to be %s %s", v.Name, work, a.Spec.NodeName)}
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
func (d *doctor) notMounted(pod *scheduling.PodInfo, disks []*scheduling.VolumeInfo) *Finding {
	stalled := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReadyToStartContainers && c.Status == corev1.ConditionFalse && !d.recent(c.LastTransitionTime)
	})
	if !stalled || len(disks) == 0 || slices.ContainsFunc(disks, func(v *scheduling.VolumeInfo) bool { return !d.attachedTo(v, pod.Node.Name) }) {
		return nil
	}
	return &Finding{
		Code: NotMounted, Severity: Warning, Object: kube.RefTo(kube.KindPod, pod.Pod), Data: d.dataOf(disks[0].PV),
		Cause: "The pod's disks are attached to " + pod.Node.Name + ", but the kubelet has not set the pod up. A mount may be slow, or refused.",
		Next:  step("The pod's events give the reason.", "kubectl describe %s", kube.RefTo(kube.KindPod, pod.Pod)),
	}
}

func (d *doctor) attachedTo(v *scheduling.VolumeInfo, node string) bool {
	return slices.ContainsFunc(d.AttachmentsOf(v.PV.Name), func(a *storagev1.VolumeAttachment) bool {
		return a.Status.Attached && a.Spec.NodeName == node
	})
}
