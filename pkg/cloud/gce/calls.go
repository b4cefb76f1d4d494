package gce

import (
	"context"
	"math/rand/v2"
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
func attempt[T any](ctx context.Context, c *Client, method string, timeout time.Duration, request func(context.Context) (T, error)) (T, error) {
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
	default:
		err = callError(method, err)
	}
	c.metrics.observe(method, start, err)
	return result, err
}

// read makes a request that changes nothing, and repeats it through rate limits and brief outages.
func read[T any](ctx context.Context, c *Client, method string, request func(context.Context) (T, error)) (T, error) {
	return retry(ctx, func() (T, error) { return attempt(ctx, c, method, attemptTimeout, request) })
}

func retry[T any](ctx context.Context, try func() (T, error)) (T, error) {
	var pause backoff
	var last cause
	var since time.Time
	for {
		result, err := try()
		if cause := causeOf(err); cause != last {
			last, since = cause, time.Now()
		}
		if err == nil || time.Since(since) >= patience[last] {
			return result, err
		}
		if err := pause.sleep(ctx); err != nil {
			return result, err
		}
	}
}

// backoff grows a pause, with jitter so that callers refused together do not return together.
type backoff struct{ limit time.Duration }

func (b *backoff) sleep(ctx context.Context) error {
	b.limit = min(max(b.limit*2, firstPause), lastPause)
	return gax.Sleep(ctx, b.limit/2+rand.N(b.limit/2))
}

// beside starts work and returns a function that waits for its result.
func beside[T any](work func() (T, error)) func() (T, error) {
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
