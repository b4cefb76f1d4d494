package claimtemplate

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/state"
)

// The plugin can be killed between the delete and the create, and the recovery controller may not create
// StatefulSets. So the plugin first binds a ClusterRole that allows it to a service account of the namespace,
// as which the controller may act. The API server accepts that RoleBinding only from a user who has all of the
// role's rights, and may act as that account too. The RoleBinding names what was saved by its hash, so someone
// who may only edit the ConfigMap gains nothing either.
const (
	// Account is the name of that ClusterRole, and of that service account, which need not exist.
	Account        = "platter-template-update"
	hashAnnotation = v1alpha1.Group + "/statefulset-sha256"
)

var roleRef = rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: Account}

func hashOf(backup *corev1.ConfigMap) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(backup.Data[backupKey])))
}

// handOver lets the recovery controller create the saved StatefulSet. A user who may not do that goes on without.
func handOver(ctx context.Context, c client.Client, backup *corev1.ConfigMap) error {
	binding := &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: backup.Namespace, Name: backup.Name, Labels: backup.Labels,
			Annotations:     map[string]string{hashAnnotation: hashOf(backup)},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: backup.Name, UID: backup.UID}},
		},
		RoleRef:  roleRef,
		Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: backup.Namespace, Name: Account}},
	}
	err := c.Create(ctx, binding.DeepCopy())
	if apierrors.IsAlreadyExists(err) {
		if err = c.Delete(ctx, binding); client.IgnoreNotFound(err) == nil {
			err = c.Create(ctx, binding)
		}
	}
	// Without the recovery controller there is no such ClusterRole. A webhook's refusal is a bad request.
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
		return nil
	}
	return err
}

// TakeOver takes the next step of an update that a RoleBinding has handed over.
// It lists StatefulSets through own, and does all else through asAccount, which acts as Account.
func TakeOver(
	ctx context.Context, own client.Reader, asAccount client.Client, binding *rbacv1.RoleBinding,
) (done bool, err error) {
	if binding.RoleRef != roleRef {
		return true, nil
	}
	key := client.ObjectKey{Namespace: binding.Namespace, Name: SetName(binding)}
	backup, saved, err := readBackup(ctx, asAccount, key)
	if backup == nil {
		return true, err
	}
	var sets appsv1.StatefulSetList
	err = own.List(ctx, &sets, client.InNamespace(key.Namespace), client.MatchingFields{"metadata.name": key.Name})
	switch {
	case err != nil:
		return false, err
	case len(sets.Items) == 0 && hashOf(backup) != binding.Annotations[hashAnnotation]:
		return true, fmt.Errorf("ConfigMap %s has been edited, so StatefulSet %s is not created from it", backup.Name, key)
	case len(sets.Items) == 0:
		return false, client.IgnoreAlreadyExists(asAccount.Create(ctx, saved))
	}
	switch live := sets.Items[0]; {
	case live.DeletionTimestamp != nil || live.Status.ObservedGeneration < live.Generation:
		return false, nil
	case string(live.UID) != binding.Labels[state.TemplateBackupLabel]:
		return true, client.IgnoreNotFound(asAccount.Delete(ctx, backup, client.Preconditions{UID: &backup.UID}))
	case time.Since(binding.CreationTimestamp.Time) < timeout:
		return false, nil
	}
	// The plugin ended before it deleted the StatefulSet. If someone deletes that later, it must not come back.
	return true, client.IgnoreNotFound(asAccount.Delete(ctx, binding, client.Preconditions{UID: &binding.UID}))
}
