package reconciler

import (
	"context"

	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// ListAll fills the lists side by side. Items from the cache are its own, and must be copied before they are changed.
func ListAll(ctx context.Context, from client.Reader, namespace string, lists ...client.ObjectList) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, list := range lists {
		group.Go(func() error { return from.List(ctx, list, client.InNamespace(namespace), client.UnsafeDisableDeepCopy) })
	}
	return group.Wait()
}
