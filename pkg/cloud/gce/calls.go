package gce

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/googleapis/gax-go/v2"
)

const (
	attemptTimeout = 30 * time.Second
	firstPause     = 100 * time.Millisecond
	lastPause      = 1500 * time.Millisecond
)

// patience is how long a failure is retried. Then the caller gets the cause, which its own deadline would hide.
var patience = map[cause]time.Duration{
	rateLimited: 75 * time.Second, // rate quotas refill on the clock minute
	unanswered:  8 * time.Second,
}

// noRetry switches off the library's own retries, which go on until the deadline, unmeasured.
var noRetry = gax.WithRetry(nil)

// attempt makes one request.
func attempt[T any](
	ctx context.Context, c *Client, method string, timeout time.Duration, request func(context.Context) (T, error),
) (T, error) {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer context.AfterFunc(c.lifetime, cancel)()
	start := time.Now()
	result, err := request(limited)
	switch {
	case err == nil:
	case ctx.Err() != nil:
		err = ctx.Err()
	case c.lifetime.Err() != nil:
		err = c.lifetime.Err()
	case IsOutage(err):
		err, _ = errors.AsType[*outageError](err) // without the URL that the HTTP client adds
	default:
		err = callError(method, err)
	}
	c.metrics.observe(method, start, err)
	return result, err
}

// read makes a request that changes nothing, and repeats it through rate limits and brief outages.
func read[T any](ctx context.Context, c *Client, method string, request func(context.Context) (T, error)) (T, error) {
	return retry(ctx, c, func() (T, error) { return attempt(ctx, c, method, attemptTimeout, request) })
}

func retry[T any](ctx context.Context, c *Client, try func() (T, error)) (T, error) {
	return retryFor(ctx, c, patience, try)
}

func retryFor[T any](
	ctx context.Context, c *Client, patience map[cause]time.Duration, try func() (T, error),
) (T, error) {
	var pause backoff
	var last cause
	var since time.Time
	for {
		result, err := try()
		if err == nil && last == rateLimited {
			c.refilled.fire()
		}
		if cause := causeOf(err); cause != last {
			last, since = cause, time.Now()
		}
		if err == nil || time.Since(since) >= patience[last] {
			return result, err
		}
		// When one refused call gets through, the rest follow at once, and so can share their next reads.
		if err := pause.sleepUnless(ctx, c.refilled.next()); err != nil {
			return result, err
		}
	}
}

// backoff grows a pause, with jitter so that callers refused together do not try again together.
type backoff struct{ limit time.Duration }

func (b *backoff) sleep(ctx context.Context) error { return b.sleepUnless(ctx, nil) }

func (b *backoff) sleepUnless(ctx context.Context, wake <-chan struct{}) error {
	b.limit = min(max(b.limit*2, firstPause), lastPause)
	select {
	case <-time.After(b.limit/2 + rand.N(b.limit/2)):
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// signal wakes everyone who is waiting for it.
type signal struct {
	mu      sync.Mutex
	waiting chan struct{}
}

func (s *signal) next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting == nil {
		s.waiting = make(chan struct{})
	}
	return s.waiting
}

func (s *signal) fire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting != nil {
		close(s.waiting)
		s.waiting = nil
	}
}

// async starts work and returns a function that waits for its result.
func async[T any](work func() (T, error)) func() (T, error) {
	var result T
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		result, err = work()
	}()
	return func() (T, error) {
		<-done
		return result, err
	}
}
