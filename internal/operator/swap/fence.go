package swap

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/recyclebin"
)

func live(pvc *corev1.PersistentVolumeClaim) bool { return pvc != nil && pvc.DeletionTimestamp == nil }

// fenced reports whether the PVC is terminating, and keeps its name until the move lets it go.
func fenced(pvc *corev1.PersistentVolumeClaim) bool {
	return pvc != nil && !live(pvc) && controllerutil.ContainsFinalizer(pvc, v1alpha1.MoveFinalizer)
}

// bound reports whether both exist, and the PV names this very PVC.
func bound(pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) bool {
	return pvc != nil && pv != nil && pv.Spec.ClaimRef != nil && pv.Spec.ClaimRef.UID == pvc.UID
}

// takes reports whether the PVC has the PV, or is in the middle of being bound to it.
func takes(pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) bool {
	return live(pvc) && pv != nil && (pvc.Spec.VolumeName == pv.Name || bound(pvc, pv))
}

// foreign reports whether someone has created the PVC again, on a PV that is none of the move's.
func (v *Volume) foreign() bool {
	return v.PVC != nil && !v.original() && v.PVC.Spec.VolumeName != "" &&
		v.PVC.Spec.VolumeName != v.Source.Volume && v.PVC.Spec.VolumeName != v.Target.Volume
}

func (s *Swap) volumesWhere(test func(*Volume) bool) []*Volume {
	return slices.DeleteFunc(slices.Clone(s.Volumes), func(v *Volume) bool { return !test(v) })
}

func (s *Swap) leaveOld(ctx context.Context) error {
	for _, v := range s.Volumes {
		v.FinalSnapshot = "" // if the move has been here before, a pod has come back since
	}
	return s.fence(ctx, func(v *Volume) bool { return v.original() || fenced(v.PVC) || takes(v.PVC, v.OldPV) })
}

func (s *Swap) fillDisks(ctx context.Context) error {
	// The scheduler can place a pod in the instant before it learns that its PVC is terminating.
	if s.allFenced() && len(s.podsOnNodes(s.Volumes)) > 0 {
		return ErrRepeat
	}
	for _, v := range s.Volumes {
		s.refreshClaim(v)
	}
	return s.fill.Fill(ctx, s)
}

func (s *Swap) allFenced() bool {
	return !slices.ContainsFunc(s.Volumes, func(v *Volume) bool { return !fenced(v.PVC) })
}

// fence takes the PVCs off one end, and returns nil once no pod can write there. A terminating PVC stops just
// its own pod: the scheduler refuses it, and a StatefulSet neither replaces it nor starts a pod for it.
func (s *Swap) fence(ctx context.Context, leaves func(*Volume) bool) error {
	if open := s.volumesWhere(func(v *Volume) bool { return live(v.PVC) && leaves(v) }); len(open) > 0 {
		if err := s.deleteClaims(ctx, open); err != nil {
			return err
		}
		// A pod may have been scheduled meanwhile.
		if err := s.read(ctx); err != nil {
			return err
		}
	}
	// Without the finalizer, a name would be free as soon as its pod had gone, and a StatefulSet would fill it with
	// an empty volume. Such pods are stopped only by rebind, once the PVs are reserved.
	if slices.ContainsFunc(s.Volumes, func(v *Volume) bool { return !live(v.PVC) && !fenced(v.PVC) }) {
		return nil
	}
	return s.awaitStop(ctx)
}

func (s *Swap) deleteClaims(ctx context.Context, open []*Volume) error {
	for _, v := range open {
		if err := s.setClaimFinalizer(ctx, v.PVC, controllerutil.AddFinalizer); err != nil {
			return err
		}
	}
	if err := s.dryRunFence(ctx, open); err != nil {
		return err
	}
	for _, v := range open {
		if err := s.retainVolumeOf(ctx, v); err != nil {
			return err
		}
	}
	for _, v := range open {
		if err := s.Delete(ctx, v.PVC); err != nil {
			return denied(err, "delete PVC "+v.PVC.Name)
		}
	}
	return nil
}

// retainVolumeOf keeps the disk that the PVC is on from going with it.
func (s *Swap) retainVolumeOf(ctx context.Context, v *Volume) error {
	for _, pv := range []*corev1.PersistentVolume{v.OldPV, v.NewPV} {
		if takes(v.PVC, pv) {
			return s.setPolicy(ctx, pv, corev1.PersistentVolumeReclaimRetain)
		}
	}
	pv, err := readPV(ctx, s.Env, v.PVC.Spec.VolumeName)
	if !bound(v.PVC, pv) {
		return err
	}
	return s.Patch(ctx, pv, func() { s.putInBin(pv, pv.Spec.PersistentVolumeReclaimPolicy, recyclebin.KeepFor) })
}

func (s *Swap) setPolicy(
	ctx context.Context, pv *corev1.PersistentVolume, policy corev1.PersistentVolumeReclaimPolicy,
) error {
	return s.Patch(ctx, pv, func() { pv.Spec.PersistentVolumeReclaimPolicy = policy })
}

func (s *Swap) setClaimFinalizer(
	ctx context.Context, pvc *corev1.PersistentVolumeClaim, set func(client.Object, string) bool,
) error {
	return client.IgnoreNotFound(s.Patch(ctx, pvc, func() { set(pvc, v1alpha1.MoveFinalizer) }))
}

// podsOnNodes returns the pods that keep the PVCs from going, as a finished one also does.
// A pod without a node may stay, and starts when the PVCs are back.
func (s *Swap) podsOnNodes(volumes []*Volume) (pods []*corev1.Pod) {
	names := map[string]bool{}
	for _, v := range volumes {
		names[v.Claim.Name] = true
	}
	for i := range s.Namespace.Pods {
		pod := &s.Namespace.Pods[i]
		if pod.Spec.NodeName != "" && slices.ContainsFunc(kube.ClaimNames(pod), func(n string) bool { return names[n] }) {
			pods = append(pods, pod)
		}
	}
	return pods
}

// severalReplicas reports whether the swap stops a whole StatefulSet, or a part of one.
func (s *Swap) severalReplicas() bool {
	return len(s.Move.Spec.Sources) > 0 &&
		slices.ContainsFunc(s.Volumes, func(v *Volume) bool { return v.Pod != s.Volumes[0].Pod })
}

// awaitStop stops the pods of the terminating PVCs, and returns nil once they are gone.
func (s *Swap) awaitStop(ctx context.Context) error {
	pods := s.podsOnNodes(s.volumesWhere(func(v *Volume) bool { return v.PVC != nil && !live(v.PVC) }))
	if err := s.stopPods(ctx, pods, false); err != nil || len(pods) == 0 {
		return err
	}
	pod := pods[0]
	if s.nodeDown(ctx, pod) && !s.deletesByForce() {
		return Wait(v1alpha1.Blocked, "pod %s cannot stop while node %s is not ready; "+
			"once its instance is shut down, give the node the out-of-service taint", pod.Name, pod.Spec.NodeName)
	}
	// A deletion timestamp is the end of the grace period.
	if pod.DeletionTimestamp != nil && time.Now().Before(pod.DeletionTimestamp.Time) {
		s.noteProgress()
	}
	return Wait(v1alpha1.StoppingPod, "pod %s on node %s has yet to stop", pod.Name, pod.Spec.NodeName)
}

func (s *Swap) nodeDown(ctx context.Context, pod *corev1.Pod) bool {
	var node corev1.Node
	return s.Cache.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, &node) == nil && !kube.NodeReady(&node)
}

// deletesByForce reports whether the user has given up what a pod on a dead node may still write to its old disks.
func (s *Swap) deletesByForce() bool {
	leavesZone := s.Move.Status.StaleCopy || (s.Move.Spec.Restores() && s.Move.Spec.ToZone != "")
	return leavesZone && s.Move.Status.Phase != v1alpha1.Reverting
}

func (s *Swap) stopPods(ctx context.Context, pods []*corev1.Pod, dryRun bool) error {
	for _, pod := range pods {
		switch err := s.stopPod(ctx, pod, dryRun); {
		case apierrors.IsTooManyRequests(err):
			cause, _ := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause)
			return Wait(v1alpha1.DisruptionBudget,
				"a PodDisruptionBudget does not let pod %s be evicted yet. %s", pod.Name, cause.Message)
		case client.IgnoreNotFound(err) != nil:
			return denied(fmt.Errorf("stop pod %s: %w", pod.Name, err), "stop its pod")
		}
	}
	return nil
}

func (s *Swap) stopPod(ctx context.Context, pod *corev1.Pod, dryRun bool) error {
	options := &client.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
	if dryRun {
		options.DryRun = []string{metav1.DryRunAll}
	}
	switch {
	case s.deletesByForce() && s.nodeDown(ctx, pod):
		return s.Kube.Delete(ctx, pod, options, client.GracePeriodSeconds(0))
	case pod.DeletionTimestamp != nil:
		return nil
	case s.severalReplicas():
		// No PodDisruptionBudget would let a whole StatefulSet stop.
		return s.Kube.Delete(ctx, pod, options)
	}
	eviction := &policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{Preconditions: options.Preconditions}}
	return s.Kube.SubResource("eviction").Create(ctx, pod, eviction,
		&client.SubResourceCreateOptions{CreateOptions: client.CreateOptions{DryRun: options.DryRun}})
}
