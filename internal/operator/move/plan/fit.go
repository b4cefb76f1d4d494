package plan

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/drain"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
)

func checkNodes(s *state.State, target v1alpha1.Location) error {
	nodes := usableNodes(s, target.Zones...)
	where := strings.Join(target.Zones, " or ")
	if len(nodes) == 0 {
		return fmt.Errorf("no node in %s is ready and schedulable; add one first", where)
	}
	kind := cloud.DiskKind{Type: target.Type, Regional: len(target.Zones) > 1}
	if !slices.ContainsFunc(nodes, func(node *corev1.Node) bool {
		return !cloud.LookupMachine(kube.MachineType(node)).Refuses(kind)
	}) {
		return fmt.Errorf("no node in %s can attach a %s disk; move to a class of another type", where, kind)
	}
	return nil
}

// checkFit schedules the pod in a copy of the cluster in which the move has been made.
func checkFit(s *state.State, pod *corev1.Pod, move *v1alpha1.VolumeMove, copies []Copy) error {
	for _, outcome := range drain.Simulate(afterMove(s, pod, move, copies), drain.Scenario{Pending: true}).Pods {
		// A pod that waits already loses nothing, and where it then waits an autoscaler can help it.
		if outcome.Verdict == drain.Stranded || (outcome.Verdict == drain.NeedsNode && pod.Spec.NodeName != "") {
			return fmt.Errorf("pod %s could not run after the move: %s; make room for it first", pod.Name, outcome.Reason)
		}
	}
	return nil
}

func afterMove(s *state.State, pod *corev1.Pod, move *v1alpha1.VolumeMove, copies []Copy) *state.State {
	objects := s.Objects
	objects.Moves = nil
	successor := pod.DeepCopy()
	successor.Spec.NodeName, successor.DeletionTimestamp, successor.Status = "", nil, corev1.PodStatus{Phase: corev1.PodPending}
	objects.Pods = append(slices.DeleteFunc(slices.Clone(s.Pods), func(other corev1.Pod) bool {
		return other.Spec.NodeName == "" || (other.Namespace == pod.Namespace && other.Name == pod.Name)
	}), *successor)
	objects.Volumes, objects.Attachments = slices.Clone(s.Volumes), slices.Clone(s.Attachments)
	if pod.Spec.NodeName != "" {
		objects.Claims = withoutEphemeralVolumes(s.Claims, pod)
	}
	made := state.Listing{Project: "moved"}
	for i, v := range move.Status.Volumes {
		// The copy takes the old volume's place, in a project of its own that is fully known.
		id := ID(v.Target.Disk)
		id.Project = made.Project
		made.Disks = append(made.Disks, cloud.Disk{ID: id, DiskSpec: copies[i].Disk})
		volume := &objects.Volumes[slices.IndexFunc(s.Volumes, func(pv corev1.PersistentVolume) bool { return pv.Name == v.Source.Volume })]
		ref := volume.Spec.ClaimRef
		volume.Spec = *copies[i].Volume.Spec.DeepCopy()
		volume.Spec.ClaimRef, volume.Spec.CSI.VolumeHandle, volume.Labels = ref, id.String(), nil
		objects.Attachments = slices.DeleteFunc(objects.Attachments, func(a storagev1.VolumeAttachment) bool { return Attaches(&a, v.Source.Volume) })
	}
	return state.New(objects, state.Cloud{Project: s.Cloud.Project, Listings: append(slices.Clone(s.Cloud.Listings), made)})
}

// withoutEphemeralVolumes unbinds the claims that go with the pod: its successor gets new ones, wherever it runs.
func withoutEphemeralVolumes(all []corev1.PersistentVolumeClaim, pod *corev1.Pod) []corev1.PersistentVolumeClaim {
	all = slices.Clone(all)
	for i := range all {
		if metav1.IsControlledBy(&all[i], pod) {
			all[i].Spec.VolumeName, all[i].Status = "", corev1.PersistentVolumeClaimStatus{}
		}
	}
	return all
}

// Attaches reports whether the attachment is one of this volume.
func Attaches(attachment *storagev1.VolumeAttachment, volume string) bool {
	name := attachment.Spec.Source.PersistentVolumeName
	return name != nil && *name == volume
}

// CheckQuotas refuses a move to a class in which the namespace may not make the claims.
func CheckQuotas(quotas []corev1.ResourceQuota, move *v1alpha1.VolumeMove) error {
	var count, bytes int64
	for _, v := range move.Status.Volumes {
		if v.Target.Class != v.Source.Class {
			count, bytes = count+1, bytes+v.Claim.RequestBytes
		}
	}
	prefix := corev1.ResourceName(move.Spec.ToClass + ".storageclass.storage.k8s.io/")
	needs := map[corev1.ResourceName]int64{prefix + corev1.ResourcePersistentVolumeClaims: count, prefix + corev1.ResourceRequestsStorage: bytes}
	for _, quota := range quotas {
		for name, need := range needs {
			hard, limited := quota.Spec.Hard[name]
			if used := quota.Status.Used.Name(name, resource.BinarySI); limited && need > 0 && used.Value()+need > hard.Value() {
				return fmt.Errorf("ResourceQuota %s leaves too little of %s for the moved claims; have it raised first", quota.Name, name)
			}
		}
	}
	return nil
}
