package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/drain"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/swap"
	"github.com/platter-csi/platter/internal/slice"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
)

func (p Planner) checkNodes(target v1alpha1.Location) error {
	var nodes []*corev1.Node
	for _, zone := range target.Zones {
		nodes = append(nodes, p.UsableNodes()[zone]...)
	}
	where := strings.Join(target.Zones, " or ")
	if len(target.Zones) == 0 {
		return nil
	} else if len(nodes) == 0 {
		// The zone may not even exist, so the message does not advise adding a node.
		others := "no zone has one"
		if zones := p.zonesWithNodes(); len(zones) > 0 {
			others = "there are such nodes in " + slice.And(zones)
		}
		return fmt.Errorf("no node in %s is ready and schedulable; %s", where, others)
	}
	kind := cloud.DiskKind{Type: target.Type, Regional: len(target.Zones) > 1}
	if !slices.ContainsFunc(nodes, func(node *corev1.Node) bool {
		return !cloud.MachineOfNode(node.Labels).Refuses(kind)
	}) {
		return fmt.Errorf("no node in %s can attach a %s disk; move to a class of another type", where, kind)
	}
	return nil
}

// checkFit schedules the pods in a copy of the cluster in which the move has been made.
func (p Planner) checkFit(plan Plan) error {
	pods := Pods(p.State, plan.Move)
	// A PVC without a PV keeps its pod from running now, so nothing gets worse.
	unbound := slices.ContainsFunc(plan.Volumes, func(v NewVolume) bool { return v.Origin.PV == nil })
	if len(pods) == 0 || unbound {
		return nil
	}
	for _, outcome := range drain.Simulate(p.afterMove(pods, plan), drain.Scenario{Pending: true}).Pods {
		// A pod that waits already loses nothing, and where it then waits an autoscaler can help it.
		node := p.Node(p.Pod(outcome.Namespace, outcome.Pod).Spec.NodeName)
		running := node != nil && kube.NodeReady(node)
		if outcome.Verdict == drain.Stranded || (outcome.Verdict == drain.NeedsNode && running) {
			return fmt.Errorf("pod %s could not run after the move: %s; make room for it first", outcome.Pod, outcome.Reason)
		}
	}
	return nil
}

func (p Planner) afterMove(pods []*corev1.Pod, plan Plan) *state.State {
	objects := p.Objects
	objects.Moves = nil
	objects.Pods = slices.DeleteFunc(slices.Clone(p.Pods), func(other corev1.Pod) bool {
		return other.Spec.NodeName == "" || slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
			return pod.Namespace == other.Namespace && pod.Name == other.Name
		})
	})
	objects.Claims = slices.Clone(p.Claims)
	for _, pod := range pods {
		successor := pod.DeepCopy()
		successor.Spec.NodeName, successor.Status = "", corev1.PodStatus{Phase: corev1.PodPending}
		objects.Pods = append(objects.Pods, *successor)
	}
	for i := range objects.Claims {
		pvc := &objects.Claims[i]
		if pvc.Namespace == plan.Move.Namespace && plan.Move.Holds(pvc.Name) {
			pvc.DeletionTimestamp = nil
		}
		// An evicted pod's successor gets new ephemeral volumes, wherever it runs.
		if slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
			return pod.Spec.NodeName != "" && metav1.IsControlledBy(pvc, pod)
		}) {
			pvc.Spec.VolumeName, pvc.Status = "", corev1.PersistentVolumeClaimStatus{}
		}
	}
	disks := p.Cloud
	disks.Lookups = map[string]*cloud.Disk{}
	maps.Copy(disks.Lookups, p.Cloud.Lookups)
	objects.Volumes, objects.Attachments = slices.Clone(p.Volumes), slices.Clone(p.Attachments)
	for i, v := range plan.Move.Status.Volumes {
		// The new PV takes the old one's place and name.
		made := plan.Volumes[i]
		disks.Lookups[v.Target.Disk] = &cloud.Disk{ID: swap.DiskID(v.Target), DiskSpec: made.Disk}
		at := slices.IndexFunc(p.Volumes, func(pv corev1.PersistentVolume) bool { return pv.Name == v.Source.Volume })
		pv := &objects.Volumes[at]
		pv.Spec, pv.Labels = made.PV.Spec, nil
		pv.Spec.ClaimRef = made.Origin.PV.Spec.ClaimRef
		objects.Attachments = slices.DeleteFunc(objects.Attachments, func(a storagev1.VolumeAttachment) bool {
			return ptr.Deref(a.Spec.Source.PersistentVolumeName, "") == v.Source.Volume
		})
	}
	return state.New(objects, disks)
}
