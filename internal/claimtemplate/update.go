package claimtemplate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/state"
)

const (
	pollInterval = 100 * time.Millisecond
	// timeout is far more than the StatefulSet controller and the garbage collector need if they run.
	timeout = 2 * time.Minute
)

var (
	orphan      = client.PropagationPolicy(metav1.DeletePropagationOrphan)
	whenDeleted = []string{"spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted"}
)

// Update replaces the StatefulSet by one with the changes. Once begun, it goes on even if ctx is cancelled:
// Ctrl-C must not leave pods without their StatefulSet.
func Update(ctx context.Context, c client.Client, key client.ObjectKey, changes []Change) error {
	if err := Check(ctx, c, key, changes); err != nil {
		return err
	}
	live, err := getSet(ctx, c, key)
	if err != nil {
		return err
	}
	wanted, err := successor(live, changes)
	if err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	if err := c.Create(ctx, newBackup(wanted, live.GetUID())); err != nil {
		return fmt.Errorf("save StatefulSet %s: %w", key.Name, err)
	}
	if err := Resume(ctx, c, key); err != nil {
		return err
	}
	return checkApplied(ctx, c, key, changes)
}

// checkApplied fails if something else created the StatefulSet while it was gone, with the old templates.
func checkApplied(ctx context.Context, c client.Client, key client.ObjectKey, changes []Change) error {
	live, err := getSet(ctx, c, key)
	if err != nil {
		return err
	}
	wanted, err := successor(live, changes)
	if err == nil && !equality.Semantic.DeepEqual(wanted.Object["spec"], live.Object["spec"]) {
		return fmt.Errorf("something else created StatefulSet %s again, with other volumeClaimTemplates; "+
			"make the change in what manages it", key.Name)
	}
	return err
}

// Resume completes an Update that was cut short. It does nothing if there is none.
func Resume(ctx context.Context, c client.Client, key client.ObjectKey) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
	defer cancel()
	var lastErr error
	err := wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		done, err := advance(ctx, c, key)
		if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
			return false, err
		}
		if ctx.Err() == nil {
			lastErr = err
		}
		return done && err == nil, nil
	})
	if err != nil {
		return fmt.Errorf("StatefulSet %s has not been replaced yet, and is saved in ConfigMap %s; "+
			"kubectl platter resize statefulset/%[1]s -n %[3]s --update-template goes on from there: %[4]w",
			key.Name, backupPrefix+key.Name, key.Namespace, errors.Join(lastErr, err))
	}
	return nil
}

// advance takes the next step. It goes only by what the cluster holds, so any step may be the first of a run.
func advance(ctx context.Context, c client.Client, key client.ObjectKey) (done bool, err error) {
	backup, saved, err := readBackup(ctx, c, key)
	if err != nil || backup == nil {
		return true, err
	}
	switch live, err := getSet(ctx, c, key); {
	case apierrors.IsNotFound(err):
		return false, c.Create(ctx, saved)
	case err != nil:
		return false, err
	case string(live.GetUID()) != backup.Labels[state.TemplateBackupLabel]:
		// The next update, or a move, goes by the status.
		if !observed(live) {
			return false, nil
		}
		return true, client.IgnoreNotFound(c.Delete(ctx, backup))
	case live.GetDeletionTimestamp() != nil:
		return false, nil // the garbage collector is releasing its pods
	default:
		return false, retire(ctx, c, live, backup, saved)
	}
}

// retire takes the next step toward deleting the old StatefulSet.
func retire(
	ctx context.Context, c client.Client, live *unstructured.Unstructured,
	backup *corev1.ConfigMap, saved *unstructured.Unstructured,
) error {
	// A run that resumes may come days after the check, and in the middle of a rolling update.
	set, err := typed(live)
	if err != nil {
		return err
	}
	if err := CheckSteady(set); err != nil {
		return err
	}
	// Under the policy Delete, the StatefulSet owns its PVCs. An orphaning delete should spare them, but only if the
	// garbage collector has seen every owner reference by then. So they are removed first.
	if policy, _, _ := unstructured.NestedString(live.Object, whenDeleted...); policy == "Delete" {
		patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},`+
			`"spec":{"persistentVolumeClaimRetentionPolicy":{"whenDeleted":"Retain"}}}`, live.GetUID())
		return c.Patch(ctx, live, client.RawPatch(types.MergePatchType, patch))
	}
	if !observed(live) {
		return nil // the controller may still act on the old policy
	}
	if err := disownPVCs(ctx, c, live); err != nil {
		return err
	}
	// Someone may have scaled or edited the StatefulSet since it was saved. That is kept.
	wanted, err := successor(live, nil)
	if err != nil {
		return err
	}
	for _, path := range [][]string{{"spec", "volumeClaimTemplates"}, whenDeleted} {
		if value, found, _ := unstructured.NestedFieldNoCopy(saved.Object, path...); found {
			if err := unstructured.SetNestedField(wanted.Object, value, path...); err != nil {
				return err
			}
		}
	}
	backup.Data = newBackup(wanted, live.GetUID()).Data
	if err := c.Update(ctx, backup); err != nil {
		return err
	}
	if err := handOver(ctx, c, backup); err != nil {
		return err
	}
	unchanged := client.Preconditions{UID: new(live.GetUID()), ResourceVersion: new(live.GetResourceVersion())}
	return c.Delete(ctx, live, orphan, unchanged)
}

func observed(set *unstructured.Unstructured) bool {
	generation, _, _ := unstructured.NestedInt64(set.Object, "status", "observedGeneration")
	return generation >= set.GetGeneration()
}

// disownPVCs also covers the PVCs of replicas that were scaled away, which the StatefulSet controller leaves alone.
func disownPVCs(ctx context.Context, c client.Client, set client.Object) error {
	var pvcs corev1.PersistentVolumeClaimList
	if err := c.List(ctx, &pvcs, client.InNamespace(set.GetNamespace())); err != nil {
		return err
	}
	isSet := func(owner metav1.OwnerReference) bool { return owner.UID == set.GetUID() }
	for i := range pvcs.Items {
		if pvc := &pvcs.Items[i]; slices.ContainsFunc(pvc.OwnerReferences, isSet) {
			before := client.MergeFromWithOptions(pvc.DeepCopy(), client.MergeFromWithOptimisticLock{})
			pvc.OwnerReferences = slices.DeleteFunc(pvc.OwnerReferences, isSet)
			if err := c.Patch(ctx, pvc, before); err != nil {
				return err
			}
		}
	}
	return nil
}
