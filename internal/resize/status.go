package resize

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state"
)

// Step is how far a resize is.
type Step string

// The resizer grows the disk, and then the kubelet grows the filesystem, which takes a pod that has it mounted.
const (
	NotStarted        Step = "waiting for the resizer"
	GrowingDisk       Step = "growing the disk"
	AwaitingPod       Step = "the disk has grown; its filesystem will when a pod mounts it"
	GrowingFilesystem Step = "growing the filesystem"
	Done              Step = "done"
)

// Subject names what the step grows.
func (s Step) Subject() string {
	if s == GrowingFilesystem {
		return "filesystem"
	}
	return "disk"
}

// Status is what a PVC's status says of its resize.
type Status struct {
	Step Step
	// Since is when the step began, if that is known.
	Since metav1.Time
	// Error is that of the last try. Infeasible means that trying again will not help.
	Error      string
	Infeasible bool
}

// UnderWay reports whether the PVC asks for more than it has.
func UnderWay(pvc *corev1.PersistentVolumeClaim) bool {
	capacity, known := pvc.Status.Capacity[corev1.ResourceStorage]
	return known && pvc.Status.Phase == corev1.ClaimBound && pvc.Spec.Resources.Requests.Storage().Cmp(capacity) > 0
}

// StatusOf reads both the conditions and allocatedResourceStatuses, which clusters before 1.32 do not have.
func StatusOf(s *state.State, pvc *corev1.PersistentVolumeClaim) Status {
	if !UnderWay(pvc) {
		return Status{Step: Done}
	}
	resizing := kube.ClaimCondition(pvc, corev1.PersistentVolumeClaimResizing)
	pending := kube.ClaimCondition(pvc, corev1.PersistentVolumeClaimFileSystemResizePending)
	allocated := pvc.Status.AllocatedResourceStatuses[corev1.ResourceStorage]
	onNode := slices.Contains([]corev1.ClaimResourceStatus{
		corev1.PersistentVolumeClaimNodeResizePending, corev1.PersistentVolumeClaimNodeResizeInProgress,
		corev1.PersistentVolumeClaimNodeResizeInfeasible,
	}, allocated)
	switch {
	case onNode || (allocated == "" && pending.Type != ""):
		status := Status{
			Step: GrowingFilesystem, Since: cmp.Or(pending.LastTransitionTime, resizing.LastTransitionTime),
			Error:      kube.ClaimCondition(pvc, corev1.PersistentVolumeClaimNodeResizeError).Message,
			Infeasible: allocated == corev1.PersistentVolumeClaimNodeResizeInfeasible,
		}
		running := func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning }
		if status.Error == "" && !status.Infeasible && !slices.ContainsFunc(s.PodsUsing(pvc.Namespace, pvc.Name), running) {
			status.Step = AwaitingPod
		}
		return status
	case allocated != "" || resizing.Type != "":
		status := Status{Step: GrowingDisk, Since: resizing.LastTransitionTime}
		// Until the resizer has taken up a changed request, the error is that of the earlier one.
		tried := pvc.Status.AllocatedResources.Storage()
		if tried.IsZero() || tried.Equal(*pvc.Spec.Resources.Requests.Storage()) {
			status.Error = kube.ClaimCondition(pvc, corev1.PersistentVolumeClaimControllerResizeError).Message
			status.Infeasible = allocated == corev1.PersistentVolumeClaimControllerResizeInfeasible
		}
		return status
	}
	return Status{Step: NotStarted}
}
