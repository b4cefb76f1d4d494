package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/resize"
	"github.com/platter-csi/platter/pkg/cloud"
)

// A database fails before the last block is taken: it needs room for a whole log segment, and removes a partial one.
const (
	fullPercent       = 97
	nearlyFullPercent = 85
)

func (d *doctor) fullVolume(claim *pvc) *Finding {
	pods := d.PodsUsing(claim.Namespace, claim.Name)
	if !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return kube.WritesFiles(pod, claim) }) {
		return nil
	}
	ref := pvcRef(claim)
	used, measured := d.usage.PVCs[types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}]
	percent := max(used.BytesPercent(), used.InodesPercent())
	howFull := fmt.Sprintf("The filesystem is %d%% full, with %d MiB left.", percent, used.AvailableBytes>>20)
	if used.InodesPercent() > used.BytesPercent() {
		howFull = fmt.Sprintf("The filesystem has used %d%% of its inodes, with %d left.", percent, used.InodesFree)
	}
	crashed := slices.IndexFunc(pods, func(pod *corev1.Pod) bool {
		return d.usage.OutOfSpace[types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}]
	})
	var f *Finding
	switch {
	case percent >= fullPercent || (crashed >= 0 && percent >= nearlyFullPercent):
		f = problem(VolumeFull, ref, "%s Writes fail, or soon will.", howFull)
	case crashed >= 0 && !measured:
		f = problem(VolumeFull, ref, `Pod %s crashed with "No space left on device", so this or another of its `+
			"volumes is full. The kubelet measures no volume of a pod whose containers are down.", pods[crashed].Name)
	case percent >= nearlyFullPercent:
		f = warning(VolumeNearlyFull, ref, "%s", howFull)
	default:
		return nil
	}
	return d.adviseGrowth(f.withData(d.dataOf(d.BoundVolume(claim))), claim)
}

func (d *doctor) adviseGrowth(f *Finding, claim *pvc) *Finding {
	// Half as much again, in whole GiB. A Hyperdisk cannot be resized again for hours, so a small step would not last.
	size := resource.NewQuantity((claim.Status.Capacity.Storage().Value()*3/2+cloud.GiB-1)/cloud.GiB*cloud.GiB,
		resource.BinarySI)
	class := d.ClassOf(claim)
	switch err := resize.Check(d.State, claim, *size); {
	case resize.UnderWay(claim):
		return f.advise("A resize is under way. See how far it is.", Describe, f.Object)
	case class != nil && d.Serves(class) && !ptr.Deref(class.AllowVolumeExpansion, false):
		return f.advise("Delete files, or let the StorageClass expand volumes and run doctor again.",
			AllowExpansion, kube.RefTo(kube.KindClass, class))
	case err != nil:
		return f.advise("Delete files, since the volume cannot grow: "+sentence(err.Error()), Describe, f.Object)
	}
	return f.advise("Delete files, or grow the volume. That restarts nothing, and cannot be undone.",
		Resize, f.Object, size)
}

// stuckResize follows a resize through the resizer, which grows the disk, and the kubelet, which grows the filesystem.
func (d *doctor) stuckResize(claim *pvc) *Finding {
	volume := d.BoundVolume(claim)
	if volume == nil || claim.DeletionTimestamp != nil || !resize.UnderWay(claim) {
		return nil
	}
	ref, status := pvcRef(claim), resize.StatusOf(d.State, claim)
	f := problem(ResizeStuck, ref, "The PVC asks for %s and has %s. ",
		claim.Spec.Resources.Requests.Storage(), claim.Status.Capacity.Storage()).withData(d.dataOf(volume))
	// The resizer records an error that may pass, such as a rate limit, only in an event.
	failure := d.lastWarningSince(claim, status.Since, "VolumeResizeFailed")
	if status.Error != "" {
		failure = sentence(status.Error)
	}
	switch {
	case status.Infeasible && status.Step == resize.GrowingDisk:
		f.Cause += "The driver refused that for good: " + cmp.Or(failure, "it gave no reason.")
		return f.advise("Ask for a size that can be had. It has to be more than the PVC has now.", LowerRequest, ref)
	case status.Step == resize.AwaitingPod:
		f.Code, f.Severity = ResizeAwaitsPod, Note
		f.Cause += "The disk has grown, and its filesystem will when a pod next mounts it."
		return f.advise("Nothing needs doing.", Describe, ref)
	case status.Infeasible || (failure != "" && (status.Error != "" || status.Step == resize.GrowingDisk)):
		f.Cause += "Growing the " + status.Step.Subject() + " failed: " + cmp.Or(failure, "no reason was given.")
		return f.advise("Fix what the error names. Kubernetes keeps trying.", Describe, ref)
	case d.recent(latest(status.Since, specChanged(claim))):
		return nil
	case status.Step == resize.NotStarted:
		f.Cause += "No resizer has taken that up."
		return f.advise("See whether the driver's controller runs, with its resizer.", ListControllers)
	}
	f.Cause += "The " + status.Step.Subject() + " has not grown in two minutes, and no error was recorded on the PVC."
	if pods := d.PodsUsing(claim.Namespace, claim.Name); status.Step == resize.GrowingFilesystem && len(pods) > 0 {
		ref = podRef(pods[0])
	}
	return f.advise("The events may say more.", Describe, ref)
}

// stuckModify finds a change of VolumeAttributesClass that fails or takes too long.
func (d *doctor) stuckModify(claim *pvc) *Finding {
	volume, status := d.BoundVolume(claim), ptr.Deref(claim.Status.ModifyVolumeStatus, corev1.ModifyVolumeStatus{})
	wanted := ptr.Deref(claim.Spec.VolumeAttributesClassName, "")
	current := ptr.Deref(claim.Status.CurrentVolumeAttributesClassName, "")
	if volume == nil || claim.Status.Phase != corev1.ClaimBound || claim.DeletionTimestamp != nil ||
		((wanted == current || wanted == "") && status.Status != corev1.PersistentVolumeClaimModifyVolumeInProgress) {
		return nil
	}
	ref := pvcRef(claim)
	f := problem(ModifyStuck, ref, "The PVC has not got the VolumeAttributesClass %s. ",
		cmp.Or(status.TargetVolumeAttributesClassName, wanted)).withData(d.dataOf(volume))
	failure := kube.ClaimCondition(claim, corev1.PersistentVolumeClaimVolumeModifyVolumeError)
	revert := "null"
	if current != "" {
		revert = strconv.Quote(current)
	}
	switch {
	case status.Status == corev1.PersistentVolumeClaimModifyVolumePending:
		f.Cause += "That class does not exist."
		return f.advise("Create it, or go back to what the PVC had.", RevertAttributesClass, ref, revert)
	case status.Status == corev1.PersistentVolumeClaimModifyVolumeInfeasible:
		f.Cause += "The driver refused it for good: " + sentence(cmp.Or(failure.Message, "it gave no reason"))
		return f.advise("Name another class, or go back to what the PVC had.", RevertAttributesClass, ref, revert)
	case failure.Message != "":
		f.Cause += "The last try failed: " + sentence(failure.Message)
		return f.advise("Fix what the error names. Kubernetes keeps trying.", Describe, ref)
	case d.recent(specChanged(claim)):
		return nil
	}
	f.Cause += "Two minutes have passed, and no error was recorded."
	return f.advise("See whether the driver's controller runs, with its resizer.", ListControllers)
}

func specChanged(claim *pvc) metav1.Time {
	return latest(claim.CreationTimestamp, kube.FieldChanged(claim, "spec"))
}

func latest(a, b metav1.Time) metav1.Time {
	if a.Before(&b) {
		return b
	}
	return a
}
