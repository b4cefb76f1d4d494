package kube

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// gitOpsMarks are the labels and annotations that a GitOps tool puts on what it manages.
var gitOpsMarks = []struct{ key, what string }{
	{"argocd.argoproj.io/tracking-id", "Argo CD's sync of"},
	{"argocd.argoproj.io/instance", "Argo CD's sync of"},
	{"kustomize.toolkit.fluxcd.io/name", "Flux's Kustomization"},
	{"helm.toolkit.fluxcd.io/name", "Flux's HelmRelease"},
}

// GitOpsOwner names what would put the object back as it is in Git, or returns "".
func GitOpsOwner(object metav1.Object) string {
	for _, mark := range gitOpsMarks {
		if value := object.GetAnnotations()[mark.key] + object.GetLabels()[mark.key]; value != "" {
			return mark.what + " " + value
		}
	}
	return ""
}
