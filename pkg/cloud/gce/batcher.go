package gce

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// maxBatchKeys keeps a list's filter under 1,500 characters.
	maxBatchKeys = 100
	// maxInFlight makes batches larger, not more numerous, when the service is slow or refuses them.
	maxInFlight = 6
)

// batcher lets callers share one list. A caller joins a batch only before it
// is sent, so the answer is never older than the question. A lone caller's
// read goes at once.
type batcher[Scope comparable, Result any] struct {
	lifetime context.Context
	// spacing is the least time between two overlapping batches of a scope.
	spacing time.Duration
	// gather, if set, is how long even a lone caller waits for others. The spacing then always applies.
	gather time.Duration
	list   func(ctx context.Context, scope Scope, keys []string) (Result, error)

	mu    sync.Mutex
	lanes map[Scope]*lane[Result]
}

type lane[Result any] struct {
	open     *batch[Result]
	inFlight int
	lastSent time.Time
}

type batch[Result any] struct {
	keys   []string
	due    bool
	timer  *time.Timer
	done   chan struct{}
	result Result
	err    error
}

func (b *batcher[S, R]) paced() bool { return b.gather > 0 }

func newBatcher[S comparable, R any](
	lifetime context.Context, spacing time.Duration, list func(context.Context, S, []string) (R, error),
) *batcher[S, R] {
	return &batcher[S, R]{lifetime: lifetime, spacing: spacing, list: list, lanes: map[S]*lane[R]{}}
}

// get returns a list that covers the names, and others'. Callers share it, and must not change it.
func (b *batcher[S, R]) get(ctx context.Context, scope S, names ...string) (result R, err error) {
	if err := ctx.Err(); err != nil {
		return result, err
	}
	joined := b.join(scope, names)
	select {
	case <-joined.done:
		return joined.result, joined.err
	case <-ctx.Done():
		return result, ctx.Err()
	}
}

func (b *batcher[S, R]) join(scope S, names []string) *batch[R] {
	b.mu.Lock()
	defer b.mu.Unlock()
	l := b.lanes[scope]
	if l == nil {
		l = &lane[R]{}
		b.lanes[scope] = l
	}
	if l.open == nil {
		l.open = b.open(scope, l)
	}
	joined := l.open
	for _, name := range names {
		if key := namePattern(name); name != "" && !slices.Contains(joined.keys, key) {
			joined.keys = append(joined.keys, key)
		}
	}
	b.dispatch(scope, l)
	return joined
}

// open begins a batch that is due once the lane's spacing has passed. It needs b.mu held.
func (b *batcher[S, R]) open(scope S, l *lane[R]) *batch[R] {
	wait := b.spacing - time.Since(l.lastSent)
	if b.paced() {
		wait = max(wait, b.gather)
	}
	opened := &batch[R]{due: wait <= 0, done: make(chan struct{})}
	if !opened.due {
		opened.timer = time.AfterFunc(wait, func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			opened.due = true
			b.dispatch(scope, l)
		})
	}
	return opened
}

// dispatch sends the open batch if its time has come. It needs b.mu held.
func (b *batcher[S, R]) dispatch(scope S, l *lane[R]) {
	sent, idle := l.open, l.inFlight == 0 && !b.paced()
	switch {
	case sent == nil:
		return
	case idle, sent.due && l.inFlight < maxInFlight, len(sent.keys) >= maxBatchKeys:
	default:
		return
	}
	l.open, l.lastSent = nil, time.Now()
	l.inFlight++
	if !sent.due {
		sent.timer.Stop()
	}
	go func() {
		sent.result, sent.err = b.list(b.lifetime, scope, sent.keys)
		b.mu.Lock()
		defer b.mu.Unlock()
		close(sent.done)
		l.inFlight--
		if b.dispatch(scope, l); l.inFlight == 0 && !b.paced() {
			delete(b.lanes, scope)
		}
	}()
}

// namePattern stands for a name in a filter. The end of a generated name is
// random enough, and callers pick their own from what is listed.
func namePattern(name string) string {
	const length = 12
	return name[max(0, len(name)-length):]
}

// endsWith returns a filter. The endings come from valid names, which hold nothing that a pattern reads specially.
func endsWith(field string, endings []string) *string {
	return new(field + ` eq ".*(` + strings.Join(endings, "|") + `)"`)
}
