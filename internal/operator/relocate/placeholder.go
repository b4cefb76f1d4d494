package relocate

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	resourcehelper "k8s.io/component-helpers/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state"
)

// Placeholders are idle pods that make an autoscaler add a node while the disks are being copied.
// They have a namespace of their own, so that the controller needs no right to create pods anywhere else.
type Placeholders struct {
	// Namespace is empty if none are wanted.
	Namespace, Image string
}

// syncPlaceholders keeps one for each of these moves, and deletes the others, whose room the real pod now needs.
func (r *Reconciler) syncPlaceholders(ctx context.Context, s *state.State, relocations []relocation) error {
	if r.placeholders.Namespace == "" {
		return nil
	}
	var failures []error
	wanted := sets.Set[string]{}
	for _, o := range relocations {
		pod := r.placeholders.podFor(o)
		wanted.Insert(pod.Name)
		if s.Pod(pod.Namespace, pod.Name) == nil {
			failures = append(failures, client.IgnoreAlreadyExists(r.Kube.Create(ctx, pod)))
		}
	}
	for i := range s.Pods {
		pod := &s.Pods[i]
		if pod.Namespace == r.placeholders.Namespace && isOurs(pod) && !wanted.Has(pod.Name) {
			failures = append(failures, client.IgnoreNotFound(r.Kube.Delete(ctx, pod)))
		}
	}
	return errors.Join(failures...)
}

// podFor asks for what the real pod asks of a node, in the move's new zone.
func (p Placeholders) podFor(o relocation) *corev1.Pod {
	requests := resourcehelper.PodRequests(o.pod, resourcehelper.PodResourcesOptions{})
	selector := labels.Merge(o.pod.Spec.NodeSelector, labels.Set{corev1.LabelTopologyZone: o.move.Spec.ToZone})
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: p.Namespace, Name: "placeholder-" + string(o.move.UID),
			Labels:      map[string]string{v1alpha1.CreatedByLabel: v1alpha1.ByRelocate},
			Annotations: map[string]string{v1alpha1.HeldByAnnotation: o.move.Key()},
		},
		Spec: corev1.PodSpec{
			NodeSelector: selector, Affinity: affinityOf(o.pod), Tolerations: o.pod.Spec.Tolerations,
			AutomountServiceAccountToken: new(false), TerminationGracePeriodSeconds: new(int64(0)),
			Containers: []corev1.Container{{
				Name: "pause", Image: p.Image,
				// A GPU, or any other extended resource, can be requested only with an equal limit.
				Resources: corev1.ResourceRequirements{Requests: requests, Limits: requests},
				SecurityContext: &corev1.SecurityContext{
					RunAsNonRoot: new(true), RunAsUser: new(int64(65535)), AllowPrivilegeEscalation: new(false),
					Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
					SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
				},
			}},
		},
	}
}

// affinityOf returns the pod's affinity with the same meaning in another namespace.
func affinityOf(pod *corev1.Pod) *corev1.Affinity {
	copied := &corev1.Pod{Spec: corev1.PodSpec{Affinity: pod.Spec.Affinity.DeepCopy()}}
	for _, terms := range [][]corev1.PodAffinityTerm{kube.RequiredAffinity(copied), kube.RequiredAntiAffinity(copied)} {
		for i := range terms {
			if len(terms[i].Namespaces) == 0 && terms[i].NamespaceSelector == nil {
				terms[i].Namespaces = []string{pod.Namespace}
			}
			// The API server has merged these into the selector, with the real pod's labels.
			terms[i].MatchLabelKeys, terms[i].MismatchLabelKeys = nil, nil
		}
	}
	return copied.Spec.Affinity
}
