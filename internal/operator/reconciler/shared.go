package reconciler

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/singleflight"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/keyed"
	"github.com/platter-csi/platter/internal/state"
)

// LoadFresh is Load from Kube for work that runs many times side by side. Callers that ask while a list is running
// share the next one, so no answer is older than its question. Objects must be copied before they are changed.
func (e *Env) LoadFresh(ctx context.Context, kinds state.Kind, namespace string) (*state.State, error) {
	return e.loadShared(ctx, &e.fresh, e.Kube, kinds, namespace)
}

// LoadCached is the same for Cache, where each caller would otherwise hold a copy of the cluster.
func (e *Env) LoadCached(ctx context.Context, kinds state.Kind, namespace string) (*state.State, error) {
	return e.loadShared(ctx, &e.cached, e.Cache, kinds, namespace)
}

// sharedLoads has, for each query, at most one load that is running and one that waits for it.
type sharedLoads struct {
	once    sync.Once
	running *keyed.Limiter[string]
	waiting singleflight.Group
}

func (e *Env) loadShared(
	ctx context.Context, loads *sharedLoads, from client.Reader, kinds state.Kind, namespace string,
) (*state.State, error) {
	loads.once.Do(func() { loads.running = keyed.NewLimiter[string](1) })
	key := fmt.Sprint(uint32(kinds), "/", namespace)
	load := func() (any, error) {
		release, err := loads.running.Acquire(ctx, key)
		if err != nil {
			return nil, err
		}
		defer release()
		loads.waiting.Forget(key) // whoever asks from now on needs a later list
		return e.Load(ctx, from, kinds, namespace)
	}
	for {
		result, err, shared := loads.waiting.Do(key, load)
		// Another caller, whose load this was, may have given up.
		if !shared || !errors.Is(err, context.Canceled) || ctx.Err() != nil {
			s, _ := result.(*state.State)
			return s, err
		}
	}
}
