package cli

import (
	"context"
	"errors"
	"fmt"
	"net/url"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"
)

const (
	// pageSize is larger than kubectl's 500: a kind's pages are read one after
	// another, so from afar their number sets the time.
	pageSize    = 2000
	previewSize = 50
)

type listFunc[L any] = func(context.Context, metav1.ListOptions) (L, error)

type task func(context.Context) error

// together runs tasks side by side. The first failure ends the others.
func together(ctx context.Context, tasks ...task) error {
	// client-go would log each request that is ended so, above the failure that matters.
	group, ctx := errgroup.WithContext(logr.NewContext(ctx, logr.Discard()))
	for _, run := range tasks {
		group.Go(func() error { return run(ctx) })
	}
	return group.Wait()
}

// lister returns a task that reads every page of a list whose items are of type T.
func lister[T any, L runtime.Object](resource string, list listFunc[L], items *[]T) task {
	return func(ctx context.Context) error {
		pages := pager.New(func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) { return list(ctx, opts) })
		err := pages.EachListItem(ctx, metav1.ListOptions{Limit: pageSize}, func(item runtime.Object) error {
			*items = append(*items, *any(item).(*T))
			return nil
		})
		switch {
		case apierrors.IsForbidden(err):
			return fmt.Errorf("%w; ask for the read-only role in Platter's docs/kubectl-platter.md", err)
		case errors.As(err, new(*url.Error)):
			return fmt.Errorf("the cluster does not answer: %w; kubectl config get-contexts shows which one is meant", err)
		case err != nil:
			return fmt.Errorf("list %s: %w", resource, err)
		}
		return nil
	}
}

// withPreview shortens a list's first page. preview waits for that page, and returns none if ctx ends first.
func withPreview[L any](list listFunc[L]) (shortened listFunc[L], preview func(context.Context) L) {
	first := make(chan L, 1)
	shortened = func(ctx context.Context, opts metav1.ListOptions) (L, error) {
		if opts.Continue != "" {
			return list(ctx, opts)
		}
		opts.Limit = previewSize
		page, err := list(ctx, opts)
		if err == nil {
			first <- page
		}
		return page, err
	}
	return shortened, func(ctx context.Context) (page L) {
		select {
		case page = <-first:
		case <-ctx.Done():
		}
		return page
	}
}
