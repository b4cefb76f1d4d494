package kube

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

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
	// Before version 3, Argo CD marks an object only with a label that many charts set too.
	for _, entry := range object.GetManagedFields() {
		if entry.Manager == "argocd-controller" || entry.Manager == "argocd-application-controller" {
			return "Argo CD's sync of " + cmp.Or(object.GetLabels()["app.kubernetes.io/instance"], object.GetName())
		}
	}
	return ""
}
