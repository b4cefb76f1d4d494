package move

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/move/plan"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/state"
)

// fence takes the claims off one end of the move, and returns nil once nothing
// can write there. A claim that is terminating stops just its own pod: the
// scheduler refuses it, and a StatefulSet neither replaces it nor starts a pod for it.
func (p *pass) fence(ctx context.Context, from func(leg) end) error {
	s, err := p.readNamespace(ctx)
	if err != nil {
		return err
	}
	leaving, err := p.secureClaims(ctx, s, from)
	if err != nil {
		return err
	}
	pods := scheduledUsers(s, leaving)
	if open := slices.DeleteFunc(slices.Clone(leaving), func(c *corev1.PersistentVolumeClaim) bool { return !live(c) }); len(open) > 0 {
		if err := p.rehearse(ctx, open, pods); err != nil {
			return err
		}
		for _, claim := range open {
			if err := p.Delete(ctx, claim); err != nil {
				return err
			}
		}
		// A pod may have been scheduled meanwhile, so the pods are read again.
		return p.fence(ctx, from)
	}
	if err := p.evict(ctx, pods); err != nil {
		return err
	}
	if len(pods) > 0 {
		return plan.Wait(v1alpha1.Waiting, "pod %s on node %s has yet to stop", pods[0].Name, pods[0].Spec.NodeName)
	}
	return p.awaitDetach(ctx, from)
}

// rehearse asks the API server whether it would allow every eviction and delete, since a delete cannot be undone.
func (p *pass) rehearse(ctx context.Context, open []*corev1.PersistentVolumeClaim, pods []*corev1.Pod) error {
	for _, claim := range open {
		if err := p.Delete(ctx, claim, client.DryRunAll); err != nil {
			return fmt.Errorf("a move has to delete claim %s and make it again: %w", claim.Name, err)
		}
	}
	return p.evict(ctx, pods, client.DryRunAll)
}

// secureClaims returns the claims that are on their way out, each under the finalizer and with its disk retained.
func (p *pass) secureClaims(ctx context.Context, s *state.State, from func(leg) end) (fenced []*corev1.PersistentVolumeClaim, err error) {
	for _, l := range p.legs {
		claim, at := s.Claim(p.move.Namespace, l.Claim.Name), from(l)
		if claim == nil || (claim.Spec.VolumeName != at.Volume && !isFenced(claim)) {
			continue
		}
		fenced = append(fenced, claim)
		if claim.DeletionTimestamp != nil {
			continue
		}
		if at.volume != nil {
			if err := p.setPolicy(ctx, at.volume, corev1.PersistentVolumeReclaimRetain); err != nil {
				return nil, err
			}
		}
		if err := p.Patch(ctx, claim, func() { controllerutil.AddFinalizer(claim, v1alpha1.MoveFinalizer) }); err != nil {
			return nil, err
		}
	}
	return fenced, nil
}

// claimsWhere returns those of the move's claims that pass the test, which gets nil for a missing one.
func (p *pass) claimsWhere(s *state.State, test func(*corev1.PersistentVolumeClaim) bool) (found []*corev1.PersistentVolumeClaim) {
	for _, l := range p.legs {
		if claim := s.Claim(p.move.Namespace, l.Claim.Name); test(claim) {
			found = append(found, claim)
		}
	}
	return found
}

func isFenced(claim *corev1.PersistentVolumeClaim) bool {
	return claim != nil && claim.DeletionTimestamp != nil && controllerutil.ContainsFinalizer(claim, v1alpha1.MoveFinalizer)
}

func (p *pass) setPolicy(ctx context.Context, volume *corev1.PersistentVolume, policy corev1.PersistentVolumeReclaimPolicy) error {
	return p.Patch(ctx, volume, func() { volume.Spec.PersistentVolumeReclaimPolicy = policy })
}

// scheduledUsers returns the pods that keep the claims from going, as a finished one also does.
// A pod without a node may stay, and starts when the claims are back.
func scheduledUsers(s *state.State, used []*corev1.PersistentVolumeClaim) (pods []*corev1.Pod) {
	for i := range s.Pods {
		pod := &s.Pods[i]
		uses := func(claim *corev1.PersistentVolumeClaim) bool {
			return slices.Contains(kube.ClaimNames(pod), claim.Name)
		}
		if pod.Spec.NodeName != "" && slices.ContainsFunc(used, uses) {
			pods = append(pods, pod)
		}
	}
	return pods
}

func (p *pass) evict(ctx context.Context, pods []*corev1.Pod, options ...client.SubResourceCreateOption) error {
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil {
			continue
		}
		eviction := &policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}}
		switch err := p.Kube.SubResource("eviction").Create(ctx, pod, eviction, options...); {
		case apierrors.IsTooManyRequests(err):
			cause, _ := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause)
			return plan.Wait(v1alpha1.Waiting, "a disruption budget does not let pod %s be evicted yet. %s", pod.Name, cause.Message)
		case client.IgnoreNotFound(err) != nil:
			return fmt.Errorf("evict pod %s: %w", pod.Name, err)
		}
	}
	return nil
}

// awaitDetach goes by Kubernetes' record. Copying then asks the cloud too.
func (p *pass) awaitDetach(ctx context.Context, from func(leg) end) error {
	var attachments storagev1.VolumeAttachmentList
	if err := reconciler.ListAll(ctx, p.Cache, "", &attachments); err != nil {
		return err
	}
	for i := range attachments.Items {
		attachment := &attachments.Items[i]
		for _, l := range p.legs {
			if plan.Attaches(attachment, from(l).Volume) {
				return plan.Wait(v1alpha1.Waiting, "disk %s has yet to be detached from node %s", plan.ID(from(l).Disk).Name, attachment.Spec.NodeName)
			}
		}
	}
	return nil
}
