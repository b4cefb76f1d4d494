// Package claimtemplate changes the volumeClaimTemplates of a StatefulSet, which Kubernetes does not let anyone edit.
// It deletes the StatefulSet without its pods and PVCs, and creates it again. No pod restarts.
//
// Before the first change, the new StatefulSet is saved in a ConfigMap. A run that was cut short at any point is
// completed from there by the next one. If it had deleted the StatefulSet, the recovery controller does that.
package claimtemplate

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/kube"
)

// Field is a path in the spec of a volumeClaimTemplate.
type Field string

// The fields in which a PVC can come to differ from its template.
const (
	Size            Field = "resources.requests.storage"
	StorageClass    Field = "storageClassName"
	AttributesClass Field = "volumeAttributesClassName"
)

// Change gives one field of one template a new value.
type Change struct {
	Template string `json:"template"`
	Field    Field  `json:"field"`
	From     string `json:"from"`
	To       string `json:"to"`
}

func (c Change) String() string {
	return fmt.Sprintf("volumeClaimTemplate %s: %s from %q to %q", c.Template, c.Field, c.From, c.To)
}

// Changes returns what would make a new PVC from the template be like the given ones: their largest size, and each
// class that all of them share. defaultClass is what a template without a StorageClass gets.
func Changes(
	template *corev1.PersistentVolumeClaim, pvcs []*corev1.PersistentVolumeClaim, defaultClass string,
) []Change {
	if len(pvcs) == 0 {
		return nil
	}
	var changes []Change
	if from, to := template.Spec.Resources.Requests.Storage(), largestRequest(pvcs); to.Cmp(*from) > 0 {
		changes = append(changes, Change{template.Name, Size, from.String(), to.String()})
	}
	follow := func(field Field, value func(*corev1.PersistentVolumeClaim) string) {
		shared := value(pvcs[0])
		differs := func(pvc *corev1.PersistentVolumeClaim) bool { return value(pvc) != shared }
		if shared != "" && differs(template) && !slices.ContainsFunc(pvcs, differs) {
			changes = append(changes, Change{template.Name, field, value(template), shared})
		}
	}
	follow(StorageClass, func(pvc *corev1.PersistentVolumeClaim) string {
		if _, isSet := pvc.Annotations[corev1.BetaStorageClassAnnotation]; isSet {
			return "" // the annotation wins over the field, so changing the field would do nothing
		}
		return ptr.Deref(pvc.Spec.StorageClassName, defaultClass)
	})
	follow(AttributesClass, func(pvc *corev1.PersistentVolumeClaim) string {
		return ptr.Deref(pvc.Spec.VolumeAttributesClassName, "")
	})
	return changes
}

func largestRequest(pvcs []*corev1.PersistentVolumeClaim) *resource.Quantity {
	largest := &resource.Quantity{}
	for _, pvc := range pvcs {
		if request := pvc.Spec.Resources.Requests.Storage(); request.Cmp(*largest) > 0 {
			largest = request
		}
	}
	return largest
}

// CheckSteady refuses a StatefulSet whose replacement could restart a pod. A new StatefulSet does not know which
// revision an update began from, and the garbage collector may not have seen a pod that was only just created.
func CheckSteady(set *appsv1.StatefulSet) error {
	status := set.Status
	rolling := set.Spec.UpdateStrategy.Type != appsv1.OnDeleteStatefulSetStrategyType
	switch {
	case set.DeletionTimestamp != nil:
		return fmt.Errorf("StatefulSet %s is being deleted", set.Name)
	case len(set.Finalizers) > 0:
		return fmt.Errorf("StatefulSet %s has the finalizer %s, whose owner would take its deletion for real",
			set.Name, set.Finalizers[0])
	case rolling && status.CurrentRevision != status.UpdateRevision:
		return fmt.Errorf("StatefulSet %s is in the middle of a rolling update; try again when that is done", set.Name)
	case status.Replicas != ptr.Deref(set.Spec.Replicas, 1):
		return fmt.Errorf("StatefulSet %s has %d pods and wants %d; try again when it has as many as it wants",
			set.Name, status.Replicas, ptr.Deref(set.Spec.Replicas, 1))
	}
	return nil
}

// Check tries each step of Update as a dry run, so that a missing permission or an admission policy is met while the
// StatefulSet still exists.
func Check(ctx context.Context, c client.Client, key client.ObjectKey, changes []Change) error {
	live, err := getSet(ctx, c, key)
	if err != nil {
		return err
	}
	set, err := typed(live)
	if err != nil {
		return err
	}
	if err := CheckSteady(set); err != nil {
		return err
	}
	wanted, err := successor(live, changes)
	if err != nil {
		return err
	}
	dry := client.NewDryRunClient(c)
	// The API server finds that the name is taken only after authorization, validation and admission have passed.
	if err := dry.Create(ctx, wanted.DeepCopy()); client.IgnoreAlreadyExists(err) != nil {
		return fmt.Errorf("StatefulSet %s could not be created again: %w", key.Name, err)
	}
	// Only a free name shows what mutating webhooks would do. A policy may refuse that name, which proves nothing.
	admitted := wanted.DeepCopy()
	admitted.SetName("")
	admitted.SetGenerateName(fmt.Sprintf("%.40s-", key.Name))
	if dry.Create(ctx, admitted) == nil && !equality.Semantic.DeepEqual(podTemplate(admitted), podTemplate(wanted)) {
		return fmt.Errorf("admission would change the pod template of StatefulSet %s, and so restart its pods", key.Name)
	}
	if err := dry.Delete(ctx, live, orphan); err != nil {
		return fmt.Errorf("StatefulSet %s could not be deleted to be created again: %w", key.Name, err)
	}
	if err := dry.Create(ctx, newBackup(wanted, live.GetUID())); err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("StatefulSet %s could not be saved in a ConfigMap: %w", key.Name, err)
	}
	return nil
}

func podTemplate(set *unstructured.Unstructured) any {
	template, _, _ := unstructured.NestedFieldNoCopy(set.Object, "spec", "template")
	return template
}

// Owner names the operator or tool that has the StatefulSet's manifest, and would undo a change. It is "" if none does.
func Owner(set *appsv1.StatefulSet) string {
	if owners := set.OwnerReferences; len(owners) > 0 {
		return owners[0].Kind + " " + owners[0].Name
	}
	if release := set.Annotations["meta.helm.sh/release-name"]; release != "" {
		return cmp.Or(kube.GitOpsOwner(set), "the Helm release "+release)
	}
	return kube.GitOpsOwner(set)
}
