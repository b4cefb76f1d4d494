package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/platter-csi/platter/internal/kube"
)

// replicaKinds are the targets of a command that acts on PVCs.
var replicaKinds = []kube.Kind{kube.KindClaim, kube.KindPod, kube.KindStatefulSet}

// targetKinds has, for each kind that a command can be pointed at, the names that kubectl has for it.
var targetKinds = map[kube.Kind]struct {
	list  schema.GroupVersionKind
	names []string
}{
	kube.KindPod: {
		corev1.SchemeGroupVersion.WithKind("PodList"),
		[]string{"pod", "pods", "po"},
	},
	kube.KindClaim: {
		corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaimList"),
		[]string{"pvc", "persistentvolumeclaim", "persistentvolumeclaims"},
	},
	kube.KindStatefulSet: {
		appsv1.SchemeGroupVersion.WithKind("StatefulSetList"),
		[]string{"statefulset", "statefulsets", "sts", "statefulset.apps", "statefulsets.apps"},
	},
}

// targets reads KIND/NAME... or KIND NAME..., as kubectl does, in the namespace in force.
func (o *options) targets(args []string) ([]kube.Ref, error) {
	if o.allNamespaces {
		return nil, errors.New("an object cannot be looked up by name in all namespaces; give -n instead of -A")
	}
	namespace, err := o.namespace()
	if err != nil {
		return nil, err
	}
	prefix := ""
	if len(args) > 1 && !strings.Contains(args[0], "/") {
		prefix, args = args[0]+"/", args[1:]
	}
	var refs []kube.Ref
	for _, arg := range args {
		ref, err := parseTarget(prefix+arg, replicaKinds)
		if err != nil {
			return nil, err
		}
		ref.Namespace = namespace
		refs = append(refs, ref)
	}
	if len(refs) == 0 {
		return nil, fmt.Errorf("name what to work on, as %s", targetForms(replicaKinds))
	}
	return refs, nil
}

func parseTarget(text string, kinds []kube.Kind) (kube.Ref, error) {
	kindName, name, _ := strings.Cut(text, "/")
	kindName, name = tidy(kindName), tidy(name)
	for _, kind := range kinds {
		if slices.Contains(targetKinds[kind].names, kindName) && len(validation.IsDNS1123Subdomain(name)) == 0 {
			return kube.Ref{Kind: kind, Name: name}, nil
		}
	}
	return kube.Ref{}, fmt.Errorf("%.80q is not of the form %s", text, targetForms(kinds))
}

func targetForms(kinds []kube.Kind) string {
	forms := make([]string, len(kinds))
	for i, kind := range kinds {
		forms[i] = string(kind) + "/NAME"
	}
	return strings.Join(forms, " or ")
}
