//go:build e2e

package controlplane_test

import (
	"context"
	"runtime"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/platter-csi/platter/internal/claimtemplate"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

// The user is an administrator of the namespace and no more, and the controller has only the chart's role.
func completesTemplateUpdate(t *testing.T) {
	w := running(t)
	pod, key, oldUID := w.firstPod(), client.ObjectKeyFromObject(w.set), w.set.UID
	w.Create(&rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "admin"}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "admin"},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "dba"}},
	})
	config := rest.CopyConfig(c.Config)
	config.Impersonate.UserName = "dba"
	dba, err := client.NewWithWatch(config, client.Options{})
	cluster.Must(t, err)
	changes := []claimtemplate.Change{{Template: "data", Field: claimtemplate.Size, To: "2Gi"}}
	cluster.Await(t, "the update to be possible", func() error {
		return claimtemplate.Check(t.Context(), dba, key, changes)
	})

	diesAfterDelete := interceptor.NewClient(dba, interceptor.Funcs{
		Delete: func(ctx context.Context, c client.WithWatch, o client.Object, options ...client.DeleteOption) error {
			err := c.Delete(ctx, o, options...)
			if err == nil && len(new(client.DeleteOptions).ApplyOptions(options).DryRun) == 0 {
				runtime.Goexit()
			}
			return err
		},
	})
	var plugin sync.WaitGroup
	plugin.Go(func() {
		t.Error("the update returned:", claimtemplate.Update(t.Context(), diesAfterDelete, key, changes))
	})
	plugin.Wait()

	cluster.Await(t, "the new StatefulSet, and nothing else", func() error {
		var set appsv1.StatefulSet
		if err := c.Client.Get(t.Context(), key, &set); err != nil {
			return err
		}
		var bindings rbacv1.RoleBindingList
		cluster.Must(t, c.Client.List(t.Context(), &bindings, client.InNamespace(key.Namespace)))
		size := set.Spec.VolumeClaimTemplates[0].Spec.Resources.Requests[corev1.ResourceStorage]
		return cluster.Unless(set.UID != oldUID && size.String() == "2Gi" && len(bindings.Items) == 1,
			"the template has %s, and there are %d RoleBindings", &size, len(bindings.Items))
	})
	w.wantUntouched(pod)
}
