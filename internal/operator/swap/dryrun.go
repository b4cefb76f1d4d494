package swap

import (
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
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

func (s *Swap) checkQuotas(ctx context.Context, volumes []v1alpha1.MovedVolume) error {
	var quotas corev1.ResourceQuotaList
	if err := s.Kube.List(ctx, &quotas, client.InNamespace(s.Move.Namespace)); err != nil {
		return err
	}
	return CheckQuotas(quotas.Items, volumes)
}

// CheckQuotas refuses a move after which a ResourceQuota would keep its PVCs, on either end, or its pod from
// being created again. Quotas with scopes are left out.
func CheckQuotas(quotas []corev1.ResourceQuota, volumes []v1alpha1.MovedVolume) error {
	before, after := quotaUse{}, quotaUse{}
	for _, v := range volumes {
		if v.Claim.UID != "" {
			before.add(v.Source.Class, v.Claim.RequestBytes)
		}
		after.add(v.Target.Class, v.Claim.RequestBytes)
	}
	for _, quota := range quotas {
		if len(quota.Spec.Scopes) > 0 || quota.Spec.ScopeSelector != nil {
			continue
		}
		for _, name := range slices.Sorted(maps.Keys(quota.Spec.Hard)) {
			needed := quota.Status.Used.Name(name, resource.BinarySI).DeepCopy()
			needed.Add(*resource.NewQuantity(max(after[name]-before[name], 0), resource.BinarySI))
			counts := before[name] > 0 || after[name] > 0 || slices.Contains(podResources, name)
			if hard := quota.Spec.Hard[name]; counts && needed.Cmp(hard) > 0 {
				return Refuse(v1alpha1.AdmissionDenied, "ResourceQuota %s allows %s of %s, and it takes %s to "+
					"create the PVCs and their pod again; have it raised first", quota.Name, &hard, name, &needed)
			}
		}
	}
	return nil
}

// podResources are those of a ResourceQuota that every pod under it uses.
var podResources = []corev1.ResourceName{
	corev1.ResourcePods, "count/pods", corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceRequestsCPU,
	corev1.ResourceRequestsMemory, corev1.ResourceLimitsCPU, corev1.ResourceLimitsMemory,
}

type quotaUse map[corev1.ResourceName]int64

func (u quotaUse) add(class string, bytes int64) {
	u["count/persistentvolumeclaims"]++
	for _, prefix := range []corev1.ResourceName{"", corev1.ResourceName(class + ".storageclass.storage.k8s.io/")} {
		u[prefix+corev1.ResourcePersistentVolumeClaims]++
		u[prefix+corev1.ResourceRequestsStorage] += bytes
	}
}
