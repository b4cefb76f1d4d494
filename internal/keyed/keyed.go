// Package keyed bounds concurrent work per key.
package keyed

import (
	"context"
	"sync"
)

// Limiter admits a fixed number of holders for each key. Idle keys take no memory.
type Limiter[K comparable] struct {
	holders int
	mu      sync.Mutex
	gates   map[K]*gate
}

type gate struct {
	slots chan struct{}
	users int
}

// NewLimiter returns a Limiter. With one holder it is a lock per key.
func NewLimiter[K comparable](holders int) *Limiter[K] {
	return &Limiter[K]{holders: holders, gates: map[K]*gate{}}
}

// Acquire waits for a slot, or until ctx ends.
func (l *Limiter[K]) Acquire(ctx context.Context, key K) (release func(), err error) {
	g := l.enter(key)
	select {
	case g.slots <- struct{}{}:
		return func() { <-g.slots; l.leave(key, g) }, nil
	case <-ctx.Done():
		l.leave(key, g)
		return nil, ctx.Err()
	}
}

func (l *Limiter[K]) enter(key K) *gate {
	l.mu.Lock()
	defer l.mu.Unlock()
	g := l.gates[key]
	if g == nil {
		g = &gate{slots: make(chan struct{}, l.holders)}
		l.gates[key] = g
	}
	g.users++
	return g
}

func (l *Limiter[K]) leave(key K, g *gate) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if g.users--; g.users == 0 {
		delete(l.gates, key)
	}
}
