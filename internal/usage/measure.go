package usage

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/slice"
	"github.com/platter-csi/platter/internal/state"
)

// Measure reads the usage of those of the pods that write files to a disk, and says which could not be measured.
func Measure(ctx context.Context, core rest.Interface, s *state.State, pods []*corev1.Pod) Report {
	pods = slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
		_, hasCrashed := crashed(pod)
		return (pod.Status.Phase != corev1.PodRunning && !hasCrashed) || kube.Finished(pod) ||
			pod.DeletionTimestamp != nil || len(writtenPVCs(s, pod)) == 0
	})
	ready := func(pod *corev1.Pod) bool {
		node := s.Node(pod.Spec.NodeName)
		return node != nil && kube.NodeReady(node)
	}
	report := Read(ctx, core, slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return !ready(pod) }))

	// One line for each cause, however many nodes share it.
	byCause, examples := map[string][]string{}, map[string]error{}
	for _, pod := range pods {
		cause, err := "the kubelet has no figure: it takes a minute or two after a pod starts or a volume grows, "+
			"and needs a container that runs", report.NodeErrors[pod.Spec.NodeName]
		switch {
		case !ready(pod):
			cause = "the node is not ready"
		case apierrors.IsForbidden(err):
			cause = "that takes the right to get nodes/proxy; --skip usage leaves it out"
		case err != nil:
			cause = "the kubelet could not be asked"
			examples[cause] = fmt.Errorf("%s: %w", pod.Spec.NodeName, err)
		}
		for _, name := range writtenPVCs(s, pod) {
			key := types.NamespacedName{Namespace: pod.Namespace, Name: name}
			// A figure from before a resize would lead someone to grow the volume again.
			resized := kube.FieldChanged(s.Claim(pod.Namespace, name), "capacity")
			if used, ok := report.PVCs[key]; !ok || used.Time.Before(resized.Time) {
				delete(report.PVCs, key)
				byCause[cause] = append(byCause[cause], pod.Namespace+"/"+name)
			}
		}
	}
	for _, cause := range slices.Sorted(maps.Keys(byCause)) {
		names := someOf(slice.SortedSet(byCause[cause]))
		if err := examples[cause]; err != nil {
			cause += "; " + err.Error()
		}
		report.Unchecked = append(report.Unchecked, fmt.Sprintf("the free space of %s (%.500s)", names, cause))
	}
	return report
}

func writtenPVCs(s *state.State, pod *corev1.Pod) []string {
	return slices.DeleteFunc(kube.ClaimNames(pod), func(name string) bool {
		_, isDisk := s.DiskOfClaim(pod.Namespace, name)
		return !isDisk || !kube.WritesFiles(pod, s.Claim(pod.Namespace, name))
	})
}

func someOf(names []string) string {
	const shown = 3
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more PVCs", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}
