package growth

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/resize"
	"github.com/platter-csi/platter/pkg/cloud"
)

// A Warning event with the reason BlockedEvent has an Obstacle's message after BlockedPrefix.
// Its action includes the Obstacle's reason.
const (
	BlockedEvent  = "GrowthBlocked"
	BlockedPrefix = "The PVC does not grow, because "
)

// Reason is a kind of Obstacle, as the value of a metric's label.
type Reason string

// The reasons. FindObstacle returns the first four.
const (
	BlockVolume   Reason = "block_volume"
	NotExpandable Reason = "not_expandable"
	ResizeFailing Reason = "resize_failing"
	AtCeiling     Reason = "at_ceiling"

	InvalidAnnotation Reason = "invalid_annotation"
	Refused           Reason = "refused"
	NodeUnreachable   Reason = "node_unreachable"
	Filesystem        Reason = "filesystem"
)

// SeenOnlyByController reports whether the event is of an obstacle that no Kubernetes object shows.
// For any other, the objects tell whether it is still there.
func SeenOnlyByController(event *corev1.Event) bool {
	names := func(reason Reason) bool { return strings.Contains(event.Action, string(reason)) }
	return event.Reason == BlockedEvent && (names(Refused) || names(NodeUnreachable) || names(Filesystem))
}

// Obstacle is why a PVC with growth switched on does not grow.
type Obstacle struct {
	Reason  Reason
	Message string
}

// Obstaclef formats the message.
func Obstaclef(reason Reason, format string, args ...any) *Obstacle {
	return &Obstacle{reason, fmt.Sprintf(format, args...)}
}

// FindObstacle returns what would keep the PVC from growing if it were full now, or nil. class may be nil.
func FindObstacle(pvc *corev1.PersistentVolumeClaim, class *storagev1.StorageClass, policy Policy) *Obstacle {
	switch {
	case !policy.On():
		return nil
	case ptr.Deref(pvc.Spec.VolumeMode, "") == corev1.PersistentVolumeBlock:
		return Obstaclef(BlockVolume, "it is a block volume, so Platter cannot tell how full it is; resize it by hand")
	case class == nil:
		return Obstaclef(NotExpandable, "it has no StorageClass, and Kubernetes expands only PVCs whose class allows it")
	case !ptr.Deref(class.AllowVolumeExpansion, false):
		return Obstaclef(NotExpandable, "StorageClass %s does not allow it; set allowVolumeExpansion: true there",
			class.Name)
	case resize.UnderWay(pvc):
		return resizeFailure(pvc)
	case SizeGiB(pvc) >= policy.CeilingGiB:
		return CeilingReached(policy)
	}
	return nil
}

// CeilingReached is the obstacle of a volume that is as large as the policy allows.
func CeilingReached(policy Policy) *Obstacle {
	return Obstaclef(AtCeiling, "it has reached its ceiling of %dGi; raise the annotation %s, or free some space",
		policy.CeilingGiB, CeilingAnnotation)
}

func resizeFailure(pvc *corev1.PersistentVolumeClaim) *Obstacle {
	message := cmp.Or(kube.ClaimCondition(pvc, corev1.PersistentVolumeClaimControllerResizeError).Message,
		kube.ClaimCondition(pvc, corev1.PersistentVolumeClaimNodeResizeError).Message)
	if message == "" {
		return nil
	}
	return Obstaclef(ResizeFailing, "its resize to %s is failing: %s", pvc.Spec.Resources.Requests.Storage(), message)
}

// SizeGiB is the size that the PVC has, or is being resized to.
func SizeGiB(pvc *corev1.PersistentVolumeClaim) int64 {
	bytes := max(pvc.Spec.Resources.Requests.Storage().Value(), pvc.Status.Capacity.Storage().Value())
	return (bytes-1)/cloud.GiB + 1
}
