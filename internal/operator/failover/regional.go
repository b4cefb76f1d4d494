package failover

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/platter-csi/platter/internal/operator/disruption"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/state"
)

// Regional moves pods off unreachable nodes if all their disks are regional and allow a forced attach.
// It asks nothing of the cloud: the forced attach is what stops the old writer.
//
// It deletes the pod, and once the successor has a node it clears the two things that Kubernetes waits for before
// it attaches a volume again: the kubelet's word that the volume is unmounted, and an answer to the detach.
// The VolumeAttachment stays, so the disk is detached from the old instance when that can be reached again.
type Regional struct {
	reconciler.Reporter
	// busy is set while a pod or a disk waits to leave a node. Only then do events of pods and attachments matter.
	busy atomic.Bool
}

// NewRegional returns a reconciler that weighs all nodes together, whatever the request.
func NewRegional(e *reconciler.Env) *Regional {
	return &Regional{Reporter: reconciler.NewReporter(e, "NodeUnreachable", reconciler.ActionForceAttach)}
}

// SetupWithManager reconciles whenever a node that is down changes, and at each step of a fail-over.
func (r *Regional) SetupWithManager(mgr manager.Manager) error {
	if !r.Policy.FailOver {
		return nil
	}
	whileBusy := builder.WithPredicates(predicate.NewPredicateFuncs(func(object client.Object) bool {
		namespace := object.GetNamespace()
		return r.busy.Load() && (namespace == "" || slices.Contains(r.Policy.Namespaces, namespace))
	}))
	return builder.ControllerManagedBy(mgr).Named("fail-over-regional").
		Watches(&corev1.Node{}, reconciler.WholeCluster, builder.WithPredicates(nodeInTrouble())).
		Watches(&corev1.Pod{}, reconciler.WholeCluster, whileBusy).
		Watches(&storagev1.VolumeAttachment{}, reconciler.WholeCluster, whileBusy).
		Complete(r)
}

// Reconcile takes each pod and each attachment on an unreachable node one step further.
func (r *Regional) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	s, err := r.Load(ctx, r.Cache, state.Workloads|state.Nodes|state.Volumes|state.Attachments, "")
	if err != nil || !r.Policy.FailOver {
		return reconcile.Result{}, err
	}
	pods, attachments := unreachablePods(s, r.Policy), abandonedAttachments(s, r.Policy)
	r.busy.Store(len(pods)+len(attachments) > 0)
	pause := maxPause
	for _, p := range pods {
		if left := graceLeft(s, s.Node(p.Pod.Spec.NodeName)); left > 0 {
			pause = min(pause, left)
		}
	}
	err = errors.Join(
		each(pods, func(p unreachablePod) error { return r.replace(ctx, s, p) }),
		r.releaseDisks(ctx, s, attachments),
	)
	if err != nil {
		slog.WarnContext(ctx, "fail over regional disks", "error", err)
		pause = minPause
	}
	if !slices.ContainsFunc(s.Nodes, func(node corev1.Node) bool { return unreachable(&node) }) {
		return reconcile.Result{}, nil
	}
	return reconcile.Result{RequeueAfter: pause}, nil
}

func (r *Regional) replace(ctx context.Context, s *state.State, p unreachablePod) error {
	if p.Verdict != reconciler.Act {
		r.Report(ctx, p.Pod, p.Decision)
		return nil
	}
	// The cache may not have heard yet that the node is back.
	var node corev1.Node
	if err := r.Kube.Get(ctx, client.ObjectKey{Name: p.Pod.Spec.NodeName}, &node); err != nil || !unreachable(&node) {
		return client.IgnoreNotFound(err)
	}
	if err := r.Mark(ctx, s, p.Pod, disruption.FailingOver); err != nil {
		return err
	}
	// Unlike Delete, this tells of a pod that has gone already, which must not be counted twice.
	unchanged := client.Preconditions{UID: &p.Pod.UID, ResourceVersion: &p.Pod.ResourceVersion}
	if err := r.Kube.Delete(ctx, p.Pod, unchanged, client.GracePeriodSeconds(0)); err != nil {
		return client.IgnoreNotFound(err)
	}
	r.Metrics.Actions.WithLabelValues(reconciler.ActionForceAttach).Inc()
	r.Report(ctx, p.Pod, p.Decision)
	return nil
}

func (r *Regional) releaseDisks(ctx context.Context, s *state.State, all []*storagev1.VolumeAttachment) error {
	wanted := slices.DeleteFunc(all, func(a *storagev1.VolumeAttachment) bool { return !wantedElsewhere(s, a) })
	unmounted := map[string][]corev1.UniqueVolumeName{}
	for _, a := range wanted {
		unmounted[a.Spec.NodeName] = append(unmounted[a.Spec.NodeName], uniqueName(volumeOf(s, a)))
	}
	return errors.Join(
		each(slices.Collect(maps.Keys(unmounted)), func(node string) error {
			return r.reportUnmounted(ctx, s.Node(node), unmounted[node])
		}),
		each(wanted, func(a *storagev1.VolumeAttachment) error { return r.reportUnanswered(ctx, a) }),
	)
}

// uniqueName is what the kubelet calls a CSI volume in its node's status.
func uniqueName(volume *corev1.PersistentVolume) corev1.UniqueVolumeName {
	return corev1.UniqueVolumeName("kubernetes.io/csi/" + volume.Spec.CSI.Driver + "^" + volume.Spec.CSI.VolumeHandle)
}

// reportUnmounted spares the six minutes for which Kubernetes would wait for the kubelet.
func (r *Regional) reportUnmounted(ctx context.Context, node *corev1.Node, volumes []corev1.UniqueVolumeName) error {
	changed := node.DeepCopy()
	changed.Status.VolumesInUse = slices.DeleteFunc(changed.Status.VolumesInUse, func(v corev1.UniqueVolumeName) bool {
		return slices.Contains(volumes, v)
	})
	if len(changed.Status.VolumesInUse) == len(node.Status.VolumesInUse) {
		return nil
	}
	return r.Kube.Status().Patch(ctx, changed, client.MergeFromWithOptions(node, client.MergeFromWithOptimisticLock{}))
}

// reportUnanswered ends Kubernetes's wait for a call that a dead zone may leave open for minutes.
// After a failed detach it takes the attachment as uncertain, which no longer keeps the volume from another node.
func (r *Regional) reportUnanswered(ctx context.Context, attachment *storagev1.VolumeAttachment) error {
	changed := attachment.DeepCopy()
	failure := &storagev1.VolumeError{
		Time:    metav1.Now(),
		Message: "the node is unreachable, so platter-recovery has the disk attached to another node by force",
	}
	switch status := &changed.Status; {
	case changed.DeletionTimestamp != nil && status.DetachError == nil:
		status.DetachError = failure
	case changed.DeletionTimestamp == nil && !status.Attached && status.AttachError == nil:
		status.AttachError = failure
	default:
		return nil
	}
	patch := client.MergeFromWithOptions(attachment, client.MergeFromWithOptimisticLock{})
	return client.IgnoreNotFound(r.Kube.Status().Patch(ctx, changed, patch))
}
