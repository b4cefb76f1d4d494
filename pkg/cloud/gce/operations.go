package gce

import (
	"context"
	"path"
	"slices"
	"sync"
	"time"

	compute "cloud.google.com/go/compute/apiv1"
	"cloud.google.com/go/compute/apiv1/computepb"

	"github.com/platter-csi/platter/pkg/cloud"
)

const (
	// The service holds a wait for about two minutes.
	waitTimeout = 150 * time.Second
	// With more operations than this in a zone, one list costs less than a wait for each.
	fewOperations = 6
	// An operation that takes longer than this is cheaper to wait for.
	pollPatience = 10 * time.Second
	// After a refused poll, the budget for lists is left to the reads that need it.
	pollRest = time.Minute
)

// write is a request that starts an operation.
type write struct {
	method string
	// subject names the disk or snapshot.
	subject string
	send    func(ctx context.Context, requestID *string) (*computepb.Operation, error)
}

func started(op *compute.Operation, err error) (*computepb.Operation, error) {
	if err != nil {
		return nil, err
	}
	return op.Proto(), nil
}

// start sends a write, and resends it under the same ID while its fate is unknown.
func (c *Client) start(ctx context.Context, w write) (*computepb.Operation, error) {
	var requestID string
	var maybeSent bool
	op, err := retry(ctx, c, func() (*computepb.Operation, error) {
		// Once the caller has given up, another leader may be doing the opposite.
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if !maybeSent {
			requestID = newRequestID(w.subject)
		}
		// A request cut off in flight could land after the retry has looked for it.
		op, err := attempt(context.WithoutCancel(ctx), c, w.method, attemptTimeout,
			func(ctx context.Context) (*computepb.Operation, error) { return w.send(ctx, &requestID) })
		maybeSent = maybeSent || causeOf(err) == unanswered
		return op, err
	})
	if maybeSent {
		return op, asRetryable(err)
	}
	return op, err
}

// do runs a write to its end.
func (c *Client) do(ctx context.Context, w write) error {
	op, err := c.start(ctx, w)
	if err == nil {
		op, err = c.await(ctx, op)
	}
	if err != nil {
		return err
	}
	return operationError(op)
}

func done(op *computepb.Operation) bool { return op.GetStatus() == computepb.Operation_DONE }

// await returns the operation once it is done, whether it failed or not. Its own errors are never final.
func (c *Client) await(ctx context.Context, op *computepb.Operation) (*computepb.Operation, error) {
	if done(op) {
		return op, nil
	}
	where := scopeOfLink(op.GetSelfLink())
	defer c.watchers.enter(where)()
	for start := time.Now(); c.watchers.crowded(where) && time.Since(start) < pollPatience; {
		listed, err := c.polls.get(ctx, where, op.GetName())
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if causeOf(err) == rateLimited {
			continue // a wait for each would use up the next period's quota as well
		}
		if err != nil {
			c.watchers.rest()
		}
		i := slices.IndexFunc(listed, func(o *computepb.Operation) bool { return o.GetName() == op.GetName() })
		if i < 0 {
			break
		}
		if done(listed[i]) {
			return listed[i], nil
		}
	}
	var pause backoff
	for {
		latest, err := retry(ctx, c, func() (*computepb.Operation, error) { return c.wait(ctx, where, op.GetName()) })
		if err != nil || done(latest) {
			return latest, asRetryable(err)
		}
		// The service may end a wait early, even at once.
		if err := pause.sleep(ctx); err != nil {
			return nil, err
		}
	}
}

// awaitAll waits for the listed operations that match, and reports whether there were any.
func (c *Client) awaitAll(ctx context.Context, listed []*computepb.Operation, match func(*computepb.Operation) bool) (bool, error) {
	var found bool
	for _, op := range listed {
		if match(op) {
			found = true
			if _, err := c.await(ctx, op); err != nil {
				return true, err
			}
		}
	}
	return found, nil
}

// awaitRunning waits for the operations that match and are running now, and reports whether there were any.
func (c *Client) awaitRunning(ctx context.Context, where scope, match func(*computepb.Operation) bool) (bool, error) {
	pending, err := c.pendingNow.get(ctx, where)
	if err != nil {
		return false, asRetryable(err)
	}
	return c.awaitAll(ctx, pending, match)
}

// watchers counts the operations that are being awaited in each scope.
type watchers struct {
	mu          sync.Mutex
	count       map[scope]int
	restedUntil time.Time
}

func (w *watchers) enter(where scope) (leave func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.count == nil {
		w.count = map[scope]int{}
	}
	w.count[where]++
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.count[where]--
	}
}

func (w *watchers) crowded(where scope) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.count[where] > fewOperations && time.Now().After(w.restedUntil)
}

func (w *watchers) rest() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.restedUntil = time.Now().Add(pollRest)
}

// targets reports whether an operation acts on the named resource of its scope.
func targets(op *computepb.Operation, collection, name string) bool {
	parent, last := path.Split(op.GetTargetLink())
	return last == name && path.Base(parent) == collection
}

func onDisk(id cloud.DiskID) func(*computepb.Operation) bool {
	return func(op *computepb.Operation) bool { return targets(op, "disks", id.Name) }
}
