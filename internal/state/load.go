package state

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// shortPage is the first page of the PVs, which the list of disks waits for. Every page shows the moment of the first.
const shortPage = 50

// Query says what Load reads.
type Query struct {
	Kinds Kind
	// Optional kinds may fail to be read. Their errors go into Objects.Unread.
	Optional Kind
	// Namespace limits the namespaced kinds. Empty means all namespaces.
	Namespace  string
	DriverName string
	// Unordered saves a round trip by beginning all lists at once. It is for readers that change nothing on their own:
	// a PVC that is bound in that very instant may seem to lack its PV.
	Unordered bool
	// PageSize must be 0 for a cache, which has no pages.
	PageSize int64
	// MayListDisks, if set, is called as soon as the nodes are in and the cloud may be read; see Cloud.
	MayListDisks func([]corev1.Node)
}

// Load lists the query's kinds side by side. Objects from a cache are the cache's own.
func Load(ctx context.Context, from client.Reader, query Query) (*State, error) {
	l := &loader{Query: query, from: from, begun: map[Kind]chan struct{}{}}
	l.objects = Objects{
		Now: time.Now(), DriverName: query.DriverName,
		Unread: map[Kind]error{}, skipped: ^query.Kinds, namespace: query.Namespace,
	}
	wanted := slices.DeleteFunc(slices.Clone(resources), func(r resource) bool { return query.Kinds&r.kind == 0 })
	for _, r := range wanted {
		l.begun[r.kind] = make(chan struct{})
	}
	// The first failure ends the other requests, and client-go would log each above the failure that matters.
	group, ctx := errgroup.WithContext(logr.NewContext(ctx, logr.Discard()))
	for _, r := range wanted {
		group.Go(func() error { return l.read(ctx, r) })
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return New(l.objects, Cloud{}), nil
}

type loader struct {
	Query
	from client.Reader
	// begun has a channel for each kind, which is closed when its first page is in.
	begun map[Kind]chan struct{}
	// mu guards what the kinds share of objects. Each has its own list.
	mu      sync.Mutex
	objects Objects
}

func (l *loader) read(ctx context.Context, r resource) error {
	if !l.Unordered {
		l.awaitFirstPage(ctx, r.after)
	}
	err := l.list(ctx, r)
	if err == nil && r.kind == Nodes && l.MayListDisks != nil {
		l.awaitFirstPage(ctx, Volumes)
		l.MayListDisks(l.objects.Nodes)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case err == nil:
	case r.extension && (apierrors.IsNotFound(err) || meta.IsNoMatchError(err)):
		l.objects.notServed |= r.kind
	case l.Optional&r.kind != 0 && ctx.Err() == nil:
		l.objects.Unread[r.kind] = err
	default:
		return fmt.Errorf("list %s: %w", r.name, err)
	}
	return nil
}

func (l *loader) awaitFirstPage(ctx context.Context, kind Kind) {
	if begun, wanted := l.begun[kind]; wanted {
		select {
		case <-begun:
		case <-ctx.Done():
		}
	}
}

func (l *loader) list(ctx context.Context, r resource) error {
	begin := sync.OnceFunc(func() { close(l.begun[r.kind]) })
	defer begin()
	options := client.ListOptions{Limit: l.PageSize, UnsafeDisableDeepCopy: new(true)}
	if !r.clusterScoped {
		options.Namespace = l.Namespace
	}
	if r.kind == Volumes {
		options.Limit = min(l.PageSize, shortPage)
	}
	options.ApplyOptions(r.options)
	for {
		page, store := r.pages(&l.objects)
		if err := l.from.List(ctx, page, &options); err != nil {
			return err
		}
		store()
		begin()
		if l.PageSize == 0 || page.GetContinue() == "" {
			return nil
		}
		options.Limit, options.Continue = l.PageSize, page.GetContinue()
	}
}

// Served reports whether the cluster has the kind at all, as far as Load could tell.
func (o *Objects) Served(kind Kind) bool { return o.notServed&kind == 0 }

// Loaded reports whether the query asked for all of these kinds.
func (o *Objects) Loaded(kinds Kind) bool { return o.skipped&kinds == 0 }

// mustHave keeps an object that was never read from passing as absent, which could get a PVC deleted.
func (o *Objects) mustHave(kind Kind, namespace string) {
	if !o.Loaded(kind) || (namespace != "" && o.namespace != "" && namespace != o.namespace) {
		panic(fmt.Sprintf("state: the query did not ask for %s (namespace %q)", kind, namespace))
	}
}
