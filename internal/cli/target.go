package cli

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"

	"github.com/platter-csi/platter/internal/kube"
)

var (
	namespaces     = schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}
	nodes          = schema.GroupVersionResource{Version: "v1", Resource: "nodes"}
	storageClasses = schema.GroupVersionResource{Group: "storage.k8s.io", Version: "v1", Resource: "storageclasses"}
)

// targetKinds has, for each kind that a command can be pointed at, the names that kubectl has for it.
var targetKinds = map[kube.Kind]struct {
	resource schema.GroupVersionResource
	names    []string
}{
	kube.KindPod: {
		schema.GroupVersionResource{Version: "v1", Resource: "pods"},
		[]string{"pod", "pods", "po"},
	},
	kube.KindClaim: {
		schema.GroupVersionResource{Version: "v1", Resource: "persistentvolumeclaims"},
		[]string{"pvc", "persistentvolumeclaim", "persistentvolumeclaims"},
	},
	kube.KindStatefulSet: {
		schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "statefulsets"},
		[]string{"statefulset", "statefulsets", "sts", "statefulset.apps", "statefulsets.apps"},
	},
}

// target reads KIND/NAME or KIND NAME, for one of the given kinds, in the namespace in force.
func (o *options) target(args []string, kinds ...kube.Kind) (kube.Ref, error) {
	if o.allNamespaces {
		return kube.Ref{}, errors.New("an object cannot be looked up by name in all namespaces; give -n instead of -A")
	}
	text := strings.Join(args, "/")
	kindName, name, _ := strings.Cut(strings.ToLower(text), "/")
	kindName, name = strings.TrimSpace(kindName), strings.TrimSpace(name)
	var forms []string
	for _, kind := range kinds {
		if slices.Contains(targetKinds[kind].names, kindName) && name != "" && !strings.Contains(name, "/") {
			namespace, err := o.namespace()
			return kube.Ref{Kind: kind, Namespace: namespace, Name: name}, err
		}
		forms = append(forms, string(kind)+"/NAME")
	}
	return kube.Ref{}, fmt.Errorf("%.80q is not of the form %s", text, strings.Join(forms, " or "))
}

// completeTarget offers the kinds, and after the slash the names.
func (o *options) completeTarget(kinds ...kube.Kind) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		kindName, _, slash := strings.Cut(typed, "/")
		var offers []string
		for _, kind := range kinds {
			if slash && slices.Contains(targetKinds[kind].names, kindName) {
				namespace, _ := o.namespace() // a broken kubeconfig just gives no names
				return o.complete(cmd, targetKinds[kind].resource, namespace, typed, func(object metav1.Object) string { return kindName + "/" + object.GetName() })
			}
			offers = append(offers, string(kind)+"/")
		}
		return withPrefix(offers, typed), cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
	}
}

// completeNames offers the names of objects that have no namespace.
func (o *options) completeNames(resource schema.GroupVersionResource) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		return o.complete(cmd, resource, "", typed, metav1.Object.GetName)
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

func (o *options) complete(cmd *cobra.Command, resource schema.GroupVersionResource, namespace, typed string, offer func(metav1.Object) string) ([]string, cobra.ShellCompDirective) {
	config, err := o.restConfig()
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	client, err := metadata.NewForConfig(config)
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	var objects []metav1.PartialObjectMetadata
	if lister(resource.Resource, client.Resource(resource).Namespace(namespace).List, &objects)(cmd.Context()) != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	offers := make([]string, len(objects))
	for i := range objects {
		offers[i] = offer(&objects[i])
	}
	return withPrefix(offers, typed), cobra.ShellCompDirectiveNoFileComp
}

func withPrefix(offers []string, typed string) []string {
	offers = slices.DeleteFunc(offers, func(offer string) bool { return offer == "" || !strings.HasPrefix(offer, typed) })
	slices.Sort(offers)
	return slices.Compact(offers)
}
