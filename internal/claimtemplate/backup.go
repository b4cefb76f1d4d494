package claimtemplate

import (
	"context"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/state"
)

const (
	backupPrefix = "platter-statefulset-"
	backupKey    = "statefulset.json"
)

var setKind = appsv1.SchemeGroupVersion.WithKind("StatefulSet")

// SetName returns the name of the StatefulSet that an object with state.TemplateBackupLabel is about.
func SetName(object client.Object) string { return strings.TrimPrefix(object.GetName(), backupPrefix) }

func newBackup(wanted *unstructured.Unstructured, replaces types.UID) *corev1.ConfigMap {
	manifest, _ := wanted.MarshalJSON() // it was read as JSON
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: wanted.GetNamespace(), Name: backupPrefix + wanted.GetName(),
			Labels: map[string]string{state.TemplateBackupLabel: string(replaces)},
		},
		Data: map[string]string{backupKey: string(manifest)},
	}
}

// Unfinished returns the StatefulSet that an interrupted Update saved, or nil.
func Unfinished(ctx context.Context, c client.Reader, key client.ObjectKey) (*appsv1.StatefulSet, error) {
	_, saved, err := readBackup(ctx, c, key)
	if saved == nil {
		return nil, err
	}
	return typed(saved)
}

func typed(set *unstructured.Unstructured) (*appsv1.StatefulSet, error) {
	converted := &appsv1.StatefulSet{}
	return converted, runtime.DefaultUnstructuredConverter.FromUnstructured(set.Object, converted)
}

// readBackup returns nil for both if there is none.
func readBackup(
	ctx context.Context, c client.Reader, key client.ObjectKey,
) (*corev1.ConfigMap, *unstructured.Unstructured, error) {
	backup := &corev1.ConfigMap{}
	if err := c.Get(ctx, client.ObjectKey{Namespace: key.Namespace, Name: backupPrefix + key.Name}, backup); err != nil {
		return nil, nil, client.IgnoreNotFound(err)
	}
	saved := &unstructured.Unstructured{}
	err := saved.UnmarshalJSON([]byte(backup.Data[backupKey]))
	if err != nil || saved.GroupVersionKind() != setKind || client.ObjectKeyFromObject(saved) != key {
		return nil, nil, fmt.Errorf("ConfigMap %s does not hold StatefulSet %s; delete or rename it", backup.Name, key.Name)
	}
	return backup, saved, nil
}

// getSet reads a StatefulSet without a Go type, which would drop the fields of a newer Kubernetes.
func getSet(ctx context.Context, c client.Reader, key client.ObjectKey) (*unstructured.Unstructured, error) {
	set := &unstructured.Unstructured{}
	set.SetGroupVersionKind(setKind)
	return set, c.Get(ctx, key, set)
}

// successor returns the StatefulSet to create in place of live.
func successor(live *unstructured.Unstructured, changes []Change) (*unstructured.Unstructured, error) {
	wanted := live.DeepCopy()
	delete(wanted.Object, "status")
	for _, field := range []string{"uid", "resourceVersion", "generation", "creationTimestamp"} {
		unstructured.RemoveNestedField(wanted.Object, "metadata", field)
	}
	for _, change := range changes {
		template := findTemplate(wanted, change.Template)
		if template == nil {
			return nil, fmt.Errorf("StatefulSet %s has no volumeClaimTemplate %s", live.GetName(), change.Template)
		}
		path := strings.Split("spec."+string(change.Field), ".")
		if err := unstructured.SetNestedField(template, change.To, path...); err != nil {
			return nil, err
		}
	}
	return wanted, nil
}

func findTemplate(set *unstructured.Unstructured, name string) map[string]any {
	field, _, _ := unstructured.NestedFieldNoCopy(set.Object, "spec", "volumeClaimTemplates")
	templates, _ := field.([]any)
	for _, item := range templates {
		template, _ := item.(map[string]any)
		if found, _, _ := unstructured.NestedString(template, "metadata", "name"); found == name {
			return template
		}
	}
	return nil
}
