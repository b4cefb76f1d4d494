package relocate

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	resourcehelper "k8s.io/component-helpers/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state"
)

// Placeholders are idle pods that make an autoscaler add a node for a pod whose disks are not in that zone yet.
// They have a namespace of their own, so that the controller needs no right to create pods anywhere else.
type Placeholders struct {
	// Namespace is empty if none are wanted.
	Namespace, Image string
}

// zonesAnnotation tells whether a placeholder still asks for the zones that are wanted.
const zonesAnnotation = v1alpha1.Group + "/zones"

func placeholderName(pod *corev1.Pod) string { return "placeholder-" + string(pod.UID) }

// placeholderOf returns nil if the pod has none.
func (p *pass) placeholderOf(pod *corev1.Pod) *corev1.Pod {
	return p.cached.Pod(p.placeholders.Namespace, placeholderName(pod))
}

// syncPlaceholders keeps one for each pod that needs a node. It deletes the others, whose room the real pods now need.
func (p *pass) syncPlaceholders(ctx context.Context) error {
	if p.placeholders.Namespace == "" {
		return nil
	}
	var failures []error
	keep := sets.Set[*corev1.Pod]{}
	for pod, zones := range p.needNodes {
		switch found := p.placeholderOf(pod); {
		case found == nil:
			failures = append(failures, client.IgnoreAlreadyExists(p.Kube.Create(ctx, p.placeholders.podFor(pod, zones))))
		case found.Annotations[zonesAnnotation] == strings.Join(zones, ",") || runsIn(p.cached.State, found, zones):
			keep.Insert(found)
		}
	}
	for i := range p.cached.Pods {
		pod := &p.cached.Pods[i]
		if pod.Namespace == p.placeholders.Namespace && isOurs(pod) && !keep.Has(pod) {
			failures = append(failures, client.IgnoreNotFound(p.Kube.Delete(ctx, pod)))
		}
	}
	return errors.Join(failures...)
}

func runsIn(s *state.State, pod *corev1.Pod, zones []string) bool {
	node := s.Node(pod.Spec.NodeName)
	return node != nil && slices.Contains(zones, kube.NodeZone(node))
}

// podFor asks for what the real pod asks of a node, in any of the zones.
func (p Placeholders) podFor(pod *corev1.Pod, zones []string) *corev1.Pod {
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	affinity := affinityOf(pod)
	requireZones(affinity, zones)
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: p.Namespace, Name: placeholderName(pod),
			Labels: map[string]string{v1alpha1.CreatedByLabel: v1alpha1.ByRelocate},
			Annotations: map[string]string{
				v1alpha1.Group + "/stands-in-for": pod.Namespace + "/" + pod.Name, zonesAnnotation: strings.Join(zones, ","),
			},
		},
		Spec: corev1.PodSpec{
			NodeSelector: pod.Spec.NodeSelector, Affinity: affinity, Tolerations: pod.Spec.Tolerations,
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
	copied := &corev1.Pod{Spec: corev1.PodSpec{Affinity: cmp.Or(pod.Spec.Affinity.DeepCopy(), &corev1.Affinity{})}}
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

// requireZones adds the zones to each term of the required node affinity.
func requireZones(affinity *corev1.Affinity, zones []string) {
	affinity.NodeAffinity = cmp.Or(affinity.NodeAffinity, &corev1.NodeAffinity{})
	required := cmp.Or(affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution,
		&corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{}}})
	for i := range required.NodeSelectorTerms {
		term := &required.NodeSelectorTerms[i]
		term.MatchExpressions = append(term.MatchExpressions, corev1.NodeSelectorRequirement{
			Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: zones,
		})
	}
	affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = required
}
