package swap

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
)

// A dry run cannot check a ResourceQuota, since it counts the new object on top of the one that it replaces.

// checkQuotas refuses a move after which a ResourceQuota would keep its PVCs, on either end, or its pods from
// being created again.
func (s *Swap) checkQuotas(ctx context.Context, volumes []v1alpha1.MovedVolume) error {
	var quotas corev1.ResourceQuotaList
	if err := s.Kube.List(ctx, &quotas, client.InNamespace(s.Move.Namespace)); err != nil {
		return err
	}
	for i := range quotas.Items {
		quota := &quotas.Items[i]
		before, after := s.quotaUse(quota, volumes)
		for _, name := range slices.Sorted(maps.Keys(quota.Spec.Hard)) {
			if before[name] == 0 && after[name] == 0 {
				continue
			}
			needed := quota.Status.Used.Name(name, resource.BinarySI).DeepCopy()
			needed.Add(*resource.NewQuantity(max(after[name]-before[name], 0), resource.BinarySI))
			if hard := quota.Spec.Hard[name]; needed.Cmp(hard) > 0 {
				return Refuse(v1alpha1.AdmissionDenied, "ResourceQuota %s allows %s of %s, and it takes %s to "+
					"create the PVCs and their pod again; have it raised first", quota.Name, &hard, name, &needed)
			}
		}
	}
	return nil
}

// quotaUse returns what the PVCs and their pods count for under the quota, before and after the move.
func (s *Swap) quotaUse(quota *corev1.ResourceQuota, volumes []v1alpha1.MovedVolume) (before, after usage) {
	before, after = usage{}, usage{}
	for _, v := range volumes {
		if inScope(quota, claimScopes(v.Claim.AttributesClass)) && v.Claim.UID != "" {
			before.addClaim(v.Source.Class, v.Claim.RequestBytes)
		}
		if inScope(quota, claimScopes(newEnd(&Volume{MovedVolume: &v}).attributesClass)) {
			after.addClaim(v.Target.Class, v.Claim.RequestBytes)
		}
		for _, pod := range s.Namespace.PodsUsing(s.Move.Namespace, v.Claim.Name) {
			if pod.Spec.NodeName != "" && inScope(quota, podScopes(pod)) {
				before.markPod(pod)
			}
		}
	}
	return before, after
}

type usage map[corev1.ResourceName]int64

func (u usage) addClaim(class string, bytes int64) {
	u["count/persistentvolumeclaims"]++
	for _, prefix := range []corev1.ResourceName{"", corev1.ResourceName(class + ".storageclass.storage.k8s.io/")} {
		u[prefix+corev1.ResourcePersistentVolumeClaims]++
		u[prefix+corev1.ResourceRequestsStorage] += bytes
	}
}

// markPod notes which resources the pod uses. How much does not matter, since its successor takes what it frees.
func (u usage) markPod(pod *corev1.Pod) {
	u[corev1.ResourcePods], u["count/pods"] = 1, 1
	for name := range resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}) {
		u[name], u["requests."+name] = 1, 1
	}
	for name := range resourcehelper.PodLimits(pod, resourcehelper.PodResourcesOptions{}) {
		u["limits."+name] = 1
	}
}

// scopes has those that apply to an object's kind, each with the object's value, or "" if it is outside.
type scopes map[corev1.ResourceQuotaScope]string

func claimScopes(attributesClass string) scopes {
	return scopes{corev1.ResourceQuotaScopeVolumeAttributesClass: attributesClass}
}

func podScopes(pod *corev1.Pod) scopes {
	found := scopes{corev1.ResourceQuotaScopePriorityClass: pod.Spec.PriorityClassName}
	terminating, bestEffort := pod.Spec.ActiveDeadlineSeconds != nil, pod.Status.QOSClass == corev1.PodQOSBestEffort
	for scope, inside := range map[corev1.ResourceQuotaScope]bool{
		corev1.ResourceQuotaScopeTerminating: terminating, corev1.ResourceQuotaScopeNotTerminating: !terminating,
		corev1.ResourceQuotaScopeBestEffort: bestEffort, corev1.ResourceQuotaScopeNotBestEffort: !bestEffort,
		corev1.ResourceQuotaScopeCrossNamespacePodAffinity: hasCrossNamespaceAffinity(pod),
	} {
		if inside {
			found[scope] = "yes"
		}
	}
	return found
}

func hasCrossNamespaceAffinity(pod *corev1.Pod) bool {
	terms := slices.Concat(kube.RequiredAffinity(pod), kube.RequiredAntiAffinity(pod))
	var preferred []corev1.WeightedPodAffinityTerm
	if a := pod.Spec.Affinity; a != nil && a.PodAffinity != nil {
		preferred = append(preferred, a.PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution...)
	}
	if a := pod.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		preferred = append(preferred, a.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution...)
	}
	for _, weighted := range preferred {
		terms = append(terms, weighted.PodAffinityTerm)
	}
	return slices.ContainsFunc(terms, func(term corev1.PodAffinityTerm) bool {
		return len(term.Namespaces) > 0 || term.NamespaceSelector != nil
	})
}

func inScope(quota *corev1.ResourceQuota, object scopes) bool {
	if slices.ContainsFunc(quota.Spec.Scopes, func(scope corev1.ResourceQuotaScope) bool { return object[scope] == "" }) {
		return false
	}
	if quota.Spec.ScopeSelector == nil {
		return true
	}
	for _, wanted := range quota.Spec.ScopeSelector.MatchExpressions {
		value, applies := object[wanted.ScopeName]
		listed := value != "" && (len(wanted.Values) == 0 || slices.Contains(wanted.Values, value))
		negated := wanted.Operator == corev1.ScopeSelectorOpNotIn || wanted.Operator == corev1.ScopeSelectorOpDoesNotExist
		if !applies || listed == negated {
			return false
		}
	}
	return true
}
