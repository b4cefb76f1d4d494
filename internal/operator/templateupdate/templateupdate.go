// Package templateupdate creates a StatefulSet that --update-template has deleted, if the plugin does not live to.
// Package claimtemplate says how the controller comes by the right to do so.
package templateupdate

import (
	"context"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/platter-csi/platter/internal/claimtemplate"
	"github.com/platter-csi/platter/internal/operator/reconciler"
)

// headStart leaves the work to a plugin that is alive, so that the audit log names its user.
const headStart = 5 * time.Second

// Reconciler reconciles the RoleBindings that have state.TemplateBackupLabel. The cache must hold no others.
type Reconciler struct {
	*reconciler.Env
	// AsAccount returns a client that acts as claimtemplate.Account of the namespace.
	AsAccount func(namespace string) (client.Client, error)
}

// SetupWithManager reconciles each such RoleBinding until its work is done.
func SetupWithManager(mgr manager.Manager, e *reconciler.Env) error {
	asAccount := func(namespace string) (client.Client, error) {
		config := rest.CopyConfig(mgr.GetConfig())
		config.Impersonate.UserName = "system:serviceaccount:" + namespace + ":" + claimtemplate.Account
		return client.New(config, client.Options{Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper()})
	}
	return builder.ControllerManagedBy(mgr).Named("template-update").For(&rbacv1.RoleBinding{}).
		Complete(&Reconciler{e, asAccount})
}

// Reconcile takes one step.
func (r *Reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var binding rbacv1.RoleBinding
	if err := r.Cache.Get(ctx, request.NamespacedName, &binding); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	if left := headStart - time.Since(binding.CreationTimestamp.Time); left > 0 {
		return reconcile.Result{RequeueAfter: left}, nil
	}
	asAccount, err := r.AsAccount(binding.Namespace)
	if err != nil {
		return reconcile.Result{}, err
	}
	if done, err := claimtemplate.TakeOver(ctx, r.Kube, asAccount, &binding); done || err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: time.Second}, nil
}
