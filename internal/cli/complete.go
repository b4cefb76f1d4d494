package cli

import (
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/kube"
)

var (
	namespaces     = corev1.SchemeGroupVersion.WithKind("NamespaceList")
	nodes          = corev1.SchemeGroupVersion.WithKind("NodeList")
	storageClasses = storagev1.SchemeGroupVersion.WithKind("StorageClassList")
)

// completeTarget offers the kinds, and after the slash the names.
func (o *options) completeTarget(kinds ...kube.Kind) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		kindName, _, slash := strings.Cut(typed, "/")
		var offers []string
		for _, kind := range kinds {
			if slash && slices.Contains(targetKinds[kind].names, kindName) {
				namespace, _ := o.namespace() // a broken kubeconfig just gives no names
				return o.complete(cmd, targetKinds[kind].list, namespace, typed, func(object metav1.Object) string {
					return kindName + "/" + object.GetName()
				})
			}
			offers = append(offers, string(kind)+"/")
		}
		return withPrefix(offers, typed), cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
	}
}

// completeNames offers the names of objects that have no namespace.
func (o *options) completeNames(list schema.GroupVersionKind) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		return o.complete(cmd, list, "", typed, metav1.Object.GetName)
	}
}

func (o *options) completeZones(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return o.complete(cmd, nodes, "", typed, func(node metav1.Object) string {
		return kube.NodeZone(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: node.GetLabels()}})
	})
}

func (o *options) completeContexts(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	config, _ := o.kube.ToRawKubeConfigLoader().RawConfig() // a broken kubeconfig just gives no names
	return withPrefix(slices.Collect(maps.Keys(config.Contexts)), typed), cobra.ShellCompDirectiveNoFileComp
}

func (o *options) complete(
	cmd *cobra.Command, list schema.GroupVersionKind, namespace, typed string, offer func(metav1.Object) string,
) ([]string, cobra.ShellCompDirective) {
	c, err := o.client()
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	var objects metav1.PartialObjectMetadataList
	objects.SetGroupVersionKind(list)
	if c.List(cmd.Context(), &objects, client.InNamespace(namespace)) != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	offers := make([]string, len(objects.Items))
	for i := range objects.Items {
		offers[i] = offer(&objects.Items[i])
	}
	return withPrefix(offers, typed), cobra.ShellCompDirectiveNoFileComp
}

func withPrefix(offers []string, typed string) []string {
	offers = slices.DeleteFunc(offers, func(offer string) bool { return offer == "" || !strings.HasPrefix(offer, typed) })
	slices.Sort(offers)
	return slices.Compact(offers)
}
