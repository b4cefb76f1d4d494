package gce

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"cloud.google.com/go/compute/apiv1/computepb"

	"github.com/platter-csi/platter/pkg/cloud"
)

// A call must not overtake an operation that an earlier call left running. There are only two ways
// for that to happen: a former leader started it, or this client gave up on it. So a zone's operations
// are listed at the first call of each cloud.Term, and again after this client has given up on a write.

// longestOperation is how far back a list looks for an operation that is still running.
const longestOperation = time.Hour

type operationMatcher = func(*computepb.Operation) bool

// leftRunning is what a term has learned about one scope.
type leftRunning struct {
	// abandoned is the value that Client.abandoned had before the list was sent.
	abandoned uint64

	mu         sync.Mutex
	operations []*computepb.Operation
}

// learnedIn maps each scope to its *leftRunning, as this client has learned it in the call's term.
func (c *Client) learnedIn(ctx context.Context) *sync.Map {
	learned, _ := cloud.TermOf(ctx).Learned.LoadOrStore(c, new(sync.Map))
	return learned.(*sync.Map)
}

// learned returns nil if the scope's operations have to be listed.
func (c *Client) learned(ctx context.Context, where scope) *leftRunning {
	value, _ := c.learnedIn(ctx).Load(where)
	if left, ok := value.(*leftRunning); ok && left.abandoned == c.abandoned.Load() {
		return left
	}
	return nil
}

func (l *leftRunning) list() []*computepb.Operation {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.operations
}

func (l *leftRunning) forget(ended operationMatcher) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.operations = slices.DeleteFunc(slices.Clone(l.operations), ended)
}

func unfinished(operations []*computepb.Operation) []*computepb.Operation {
	return slices.DeleteFunc(slices.Clone(operations), done)
}

// recentOperations lists the scope's newest operations, and all that are running.
func (c *Client) recentOperations(ctx context.Context, where scope) ([]*computepb.Operation, error) {
	abandoned := c.abandoned.Load()
	recent, err := c.recent.get(ctx, where)
	if err != nil {
		return nil, err
	}
	left := &leftRunning{abandoned: abandoned, operations: unfinished(recent)}
	c.learnedIn(ctx).Store(where, left)
	return recent, nil
}

// earlierOperations starts to find out what earlier calls have begun in a scope. The result may hold finished ones.
func (c *Client) earlierOperations(ctx context.Context, where scope) func() ([]*computepb.Operation, error) {
	if left := c.learned(ctx, where); left != nil {
		running := left.list()
		return func() ([]*computepb.Operation, error) { return running, nil }
	}
	list := func() ([]*computepb.Operation, error) { return c.recentOperations(ctx, where) }
	if c.api.outages.isDown(where.location()) {
		return list // it will hardly be needed
	}
	return async(list)
}

// listRecent uses a filter only if one page does not reach back far enough,
// because a filter is charged for every finished operation of the last 14 days.
func (c *Client) listRecent(ctx context.Context, where scope, _ []string) ([]*computepb.Operation, error) {
	newest, complete, err := c.listNewest(ctx, where, maxPageSize)
	if err != nil || complete {
		return newest, err
	}
	running, err := c.operationLister(where, onlyRunning, operationFields).all(ctx, c)
	if causeOf(err) == filtersSpent {
		newest, _, err = c.listNewest(ctx, where, math.MaxInt)
	}
	return append(newest, running.items...), err
}

// listNewest reads pages until it has limit operations, or all that can still be running.
func (c *Client) listNewest(ctx context.Context, where scope, limit int) ([]*computepb.Operation, bool, error) {
	var newest []*computepb.Operation
	operations := c.operationLister(where, newestFirst, operationFields)
	for token := ""; len(newest) < limit; {
		p, err := operations.page(ctx, c, maxPageSize, token)
		if err != nil {
			return nil, false, err
		}
		newest, token = append(newest, p.items...), p.next
		if token == "" || (len(p.items) > 0 && tooOldToRun(p.items[len(p.items)-1])) {
			return newest, true, nil
		}
	}
	return newest, false, nil
}

func tooOldToRun(op *computepb.Operation) bool {
	inserted := timeOf(op.GetInsertTime())
	return !inserted.IsZero() && time.Since(inserted) > longestOperation
}

// awaitRunning lists the operations that are running now, waits for those that match, and reports
// whether there were any. Its errors are never final.
func (c *Client) awaitRunning(ctx context.Context, where scope, match operationMatcher) (bool, error) {
	recent, err := c.recentOperations(ctx, where)
	if err != nil {
		return false, asRetryable(err)
	}
	return c.awaitAll(ctx, where, unfinished(recent), match)
}

// awaitEarlier is like awaitRunning, but lists only when the term does not know what was left running.
func (c *Client) awaitEarlier(ctx context.Context, where scope, match operationMatcher) (bool, error) {
	if left := c.learned(ctx, where); left != nil {
		return c.awaitAll(ctx, where, left.list(), match)
	}
	return c.awaitRunning(ctx, where, match)
}

// awaitAll waits for the listed operations that match, and reports whether there were any.
func (c *Client) awaitAll(
	ctx context.Context, where scope, listed []*computepb.Operation, match operationMatcher,
) (found bool, err error) {
	for _, op := range listed {
		if !match(op) {
			continue
		}
		found = true
		if _, err := c.await(ctx, op); err != nil {
			return true, err
		}
		if left := c.learned(ctx, where); left != nil {
			left.forget(func(other *computepb.Operation) bool { return other.GetName() == op.GetName() })
		}
	}
	return found, nil
}
