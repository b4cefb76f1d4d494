package schedule

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/backup"
	"github.com/platter-csi/platter/internal/operator/reconciler"
)

const (
	// keptAfterNamespace is the least time for which a backup outlives its namespace.
	keptAfterNamespace = 30 * day
	// expiryInterval is how often the backups of a deleted namespace are looked at.
	expiryInterval = time.Hour
)

// Keeper looks after the contents of all backups, scheduled or not. It retains each one, and deletes it once someone
// has deleted the backup or, if the namespace was deleted, once it has expired. A request names a namespace.
type Keeper struct {
	env *reconciler.Env
}

// NewKeeper returns a Keeper.
func NewKeeper(env *reconciler.Env) *Keeper { return &Keeper{env} }

// Reconcile implements reconcile.Reconciler.
func (k *Keeper) Reconcile(ctx context.Context, request reconcile.Request) (result reconcile.Result, err error) {
	backups, err := backup.List(ctx, k.env.Cache, request.Name)
	if err != nil {
		return result, err
	}
	newest, members := backup.Newest(backups), backup.ReadMembers(ctx, k.env.Cache)
	err = forEach(backups, func(b backup.Backup) (err error) {
		switch {
		case b.Content == nil:
			err = backup.Retain(ctx, k.env.Kube, b)
		case len(b.Retention.UsedBy) > 0:
			err = k.releaseIfRestored(ctx, b)
		case b.Object != nil:
			err = backup.MarkRetained(ctx, k.env.Kube, b)
		case !b.Retention.RetainedByClass && b.Content.GetDeletionTimestamp() == nil:
			err = k.deleteOrKeep(ctx, members, b, newest[b.UID])
		}
		if err == nil || apierrors.IsConflict(err) {
			return nil // after a conflict, the change that caused it brings the next try
		}
		return fmt.Errorf("backup %s of %s: %w", b.Name, b.Replica, err)
	})
	if err == nil && slices.ContainsFunc(backups, func(b backup.Backup) bool { return b.Object == nil }) {
		result.RequeueAfter = expiryInterval
	}
	return result, err
}

// releaseIfRestored drops one hold whose VolumeMove has ended or is gone.
func (k *Keeper) releaseIfRestored(ctx context.Context, b backup.Backup) error {
	for _, holder := range b.Retention.UsedBy {
		var key client.ObjectKey
		key.Namespace, key.Name, _ = strings.Cut(holder, "/")
		// The cache may not have a new move yet.
		if k.isOpen(ctx, k.env.Cache, key) || k.isOpen(ctx, k.env.Kube, key) {
			continue
		}
		return backup.Release(ctx, k.env.Kube, b, key)
	}
	return nil
}

// isOpen is also true if the move cannot be read.
func (k *Keeper) isOpen(ctx context.Context, reader client.Reader, key client.ObjectKey) bool {
	var move v1alpha1.VolumeMove
	err := reader.Get(ctx, key, &move)
	return !apierrors.IsNotFound(err) && !move.Status.Phase.Final()
}

// deleteOrKeep handles a backup whose snapshot object is gone.
func (k *Keeper) deleteOrKeep(ctx context.Context, members backup.Members, b backup.Backup, isNewest bool) error {
	expires := b.Retention.Expires.Time
	switch {
	case b.Retention.Deleting:
	case expires.IsZero():
		if object, err := backup.ReadObject(ctx, k.env.Kube, b); object != nil || err != nil {
			return err
		}
		alive, err := k.namespaceIsAlive(ctx, b)
		if err != nil {
			return err
		}
		if !alive {
			expires := []time.Time{time.Now().Add(keptAfterNamespace), b.Time.Add(b.KeepFor.Duration)}
			return backup.SetExpiry(ctx, k.env.Kube, b, slices.MaxFunc(expires, time.Time.Compare))
		}
	case isNewest || time.Now().Before(expires):
		return nil
	}
	return backup.DeleteContent(ctx, k.env.Kube, members, b)
}

// namespaceIsAlive tells a backup that was deleted on purpose from one that went with its namespace.
// A namespace is marked for deletion before anything in it is deleted, so a read without a cache cannot be wrong.
func (k *Keeper) namespaceIsAlive(ctx context.Context, b backup.Backup) (bool, error) {
	var namespace corev1.Namespace
	err := k.env.Kube.Get(ctx, client.ObjectKey{Name: b.Namespace}, &namespace)
	alive := err == nil && namespace.UID == b.Retention.NamespaceUID && namespace.DeletionTimestamp == nil
	return alive, client.IgnoreNotFound(err)
}
