package relocate

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/reconciler"
)

const (
	// finishAfter is how long the pod must have been ready on the new disks before the old ones are given up.
	finishAfter = time.Hour
	// stallTimeout is how long a move that cannot get started may keep the workload's other replicas waiting.
	stallTimeout = 15 * time.Minute
)

// beforeSwitch reports whether the move is on its way forward, and the PVCs still have their old disks.
func beforeSwitch(move *v1alpha1.VolumeMove) bool {
	early := []v1alpha1.Phase{"", v1alpha1.Preparing, v1alpha1.Stopping, v1alpha1.Copying}
	return move.Spec.Outcome == "" && slices.Contains(early, move.Status.Phase)
}

func stalled(move *v1alpha1.VolumeMove) bool {
	since := cmp.Or(move.Status.ProgressTime.Time, move.CreationTimestamp.Time)
	return move.Status.Phase.BeforeStop() && !move.Status.Reason.Progressing() && time.Since(since) >= stallTimeout
}

func abortDeclined(move *v1alpha1.VolumeMove) bool {
	declined := move.Status.Declined
	return move.Spec.Outcome == v1alpha1.Abort && declined != nil && declined.Outcome == v1alpha1.Abort &&
		declined.DiscardWrites == move.Spec.DiscardWrites
}

// follow gives a move its outcome when that is due. Until then it keeps room for the pod in the new zone.
func (p *pass) follow(ctx context.Context, move *v1alpha1.VolumeMove) error {
	pod := p.cached.podOf(move)
	if pod == nil || (move.Spec.Outcome != "" && !abortDeclined(move)) {
		return nil
	}
	moved := move.Status.Phase == v1alpha1.Moved
	switch {
	case beforeSwitch(move) && (pod.Spec.NodeName != "" || p.relocator().FitsAtHome(pod)):
		return p.end(ctx, move, pod, v1alpha1.Abort, "a node in the pod's own zone has room now, so move %s is aborted")
	case beforeSwitch(move) && stalled(move):
		return p.end(ctx, move, pod, v1alpha1.Abort, "move %s is stuck, so it is aborted and tried again later")
	case moved && readyFor(pod) >= finishAfter:
		return p.end(ctx, move, pod, v1alpha1.Finish,
			"the pod has been ready for an hour, so move %s gives up the old disks")
	case moved && p.overdue(pod) && time.Since(move.Status.PhaseSince.Time) >= p.Policy.RelocateAfter:
		return p.endStranded(ctx, move, pod)
	case kube.Unscheduled(pod):
		p.relocator().Ignore(p.placeholderOf(pod))
		p.relocator().Reserve(pod, move.Spec.ToZone)
	}
	if beforeSwitch(move) && move.Annotations[needsNodeAnnotation] != "" {
		p.needNodes[pod] = []string{move.Spec.ToZone}
	}
	return nil
}

// endStranded ends the move of a pod that has no node in its new zone, since no other move can begin until then.
// It asks for an abort first, which is declined if the pod has run on the new disks.
func (p *pass) endStranded(ctx context.Context, move *v1alpha1.VolumeMove, pod *corev1.Pod) error {
	switch coming, err := p.scaleUpToCome(ctx, pod); {
	case coming != "" || err != nil:
		return err
	case !abortDeclined(move):
		return p.end(ctx, move, pod, v1alpha1.Abort,
			"the pod has no node in its new zone either, so move %s is aborted unless that would lose writes")
	case move.Status.Declined.Reason == v1alpha1.WouldLoseWrites:
		return p.end(ctx, move, pod, v1alpha1.Finish,
			"the pod has run on the new disks and has no node again, so move %s is finished to make way for another")
	}
	return nil
}

// end records why as an event, with the move's name for its one verb.
func (p *pass) end(
	ctx context.Context, move *v1alpha1.VolumeMove, pod *corev1.Pod, outcome v1alpha1.Outcome, why string,
) error {
	move = move.DeepCopy()
	err := p.Patch(ctx, move, func() {
		move.Spec.Outcome, move.Spec.DiscardWrites = outcome, false
		if outcome == v1alpha1.Abort && move.Status.Phase == v1alpha1.Moved {
			metav1.SetMetaDataAnnotation(&move.ObjectMeta, noNodeAnnotation, "true")
		}
	})
	if err != nil {
		return err
	}
	p.Report(ctx, pod, reconciler.Act.Because(why, move.Name))
	return nil
}

func readyFor(pod *corev1.Pod) time.Duration {
	if !kube.Serving(pod) {
		return 0
	}
	return time.Since(kube.PodCondition(pod, corev1.PodReady).LastTransitionTime.Time)
}
