package state

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/slice"
)

func (s *State) indexStoppedClaims() map[types.NamespacedName][]string {
	groups := map[types.NamespacedName][]string{}
	for i := range s.Deployments {
		deployment := &s.Deployments[i]
		key := func(name string) types.NamespacedName {
			return types.NamespacedName{Namespace: deployment.Namespace, Name: name}
		}
		var group []string
		for _, volume := range deployment.Spec.Template.Spec.Volumes {
			if source := volume.PersistentVolumeClaim; source != nil && s.isIdle(deployment.Namespace, source.ClaimName) {
				// Deployments that take turns at a PVC count as one.
				group = slices.Concat(group, []string{source.ClaimName}, groups[key(source.ClaimName)])
			}
		}
		group = slice.SortedSet(group)
		for _, name := range group {
			groups[key(name)] = group
		}
	}
	return groups
}

// isIdle reports whether a PVC is for one node, and is neither a StatefulSet's nor in use by a long-running pod.
func (s *State) isIdle(namespace, claim string) bool {
	pvc := s.Claim(namespace, claim)
	longRunning := func(pod *corev1.Pod) bool {
		return kube.OwnedBy(pod, "ReplicaSet") || kube.OwnedBy(pod, "StatefulSet")
	}
	return (pvc == nil || !kube.Shared(pvc.Spec)) && len(s.Makers(namespace, claim)) == 0 &&
		!slices.ContainsFunc(s.PodsUsing(namespace, claim), longRunning)
}
