package swap

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
)

// A deleted PVC cannot be undeleted, so the API server is first asked whether it would allow all that follows.

// dryRunFence tries the deletion of the live PVCs and the eviction of their pods.
func (s *Swap) dryRunFence(ctx context.Context, leaving []*Volume) error {
	for _, v := range leaving {
		if !live(v.PVC) {
			continue
		}
		if err := s.Delete(ctx, v.PVC, client.DryRunAll); err != nil {
			return denied(err, "delete PVC "+v.PVC.Name)
		}
	}
	return s.stopPods(ctx, s.podsOnNodes(leaving), true)
}

// dryRunClaims tries the creation of the PVCs on one end.
func (s *Swap) dryRunClaims(ctx context.Context, side func(*Volume) end) error {
	for _, v := range s.Volumes {
		if to := side(v); to.Volume != "" {
			// Admission comes before the check of the name, and its last step, the quota, counts the old PVC too.
			err := s.Kube.Create(ctx, s.claimOn(v, to), client.DryRunAll)
			if client.IgnoreAlreadyExists(err) != nil && !strings.Contains(err.Error(), "exceeded quota") {
				return denied(err, "create PVC "+v.Claim.Name+" again")
			}
		}
	}
	return nil
}

// dryRunSwap tries what follows the fence, on the way forward and on the way back.
func (s *Swap) dryRunSwap(ctx context.Context, pvs []*corev1.PersistentVolume) error {
	if err := s.checkQuotas(ctx, s.Move.Status.Volumes); err != nil {
		return err
	}
	for _, side := range []func(*Volume) end{newEnd, oldEnd} {
		if err := s.dryRunClaims(ctx, side); err != nil {
			return err
		}
	}
	for _, pv := range pvs {
		if err := s.Kube.Create(ctx, pv.DeepCopy(), client.DryRunAll); client.IgnoreAlreadyExists(err) != nil {
			return denied(err, "create PV "+pv.Name)
		}
	}
	return nil
}

// denied turns a refusal by the API server into an Obstacle.
func denied(err error, action string) error {
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
		return Wait(v1alpha1.AdmissionDenied, "the move has to %s, and may not: %v", action, err)
	}
	return err
}
