package gce

import (
	"context"
	"slices"
	"sync"
	"time"

	"cloud.google.com/go/compute/apiv1/computepb"
)

const (
	// With more operations than this in a zone, one list costs less than a wait for each.
	fewOperations = 6
	// A burst has pauses, in which its next writes are on their way. It counts as over once it has paused this long.
	burstPause = time.Second
	// usualRoundTrip is about what recordings of the service show for a read.
	usualRoundTrip = 150 * time.Millisecond
	// An operation that takes longer than this is cheaper to wait for.
	pollPatience = 10 * time.Second
	// After a poll has failed, operations are waited for one by one for this long.
	pollRest = time.Minute
	// pollMargin is how many operations of others a poll expects among this client's.
	pollMargin = 16
	// deepestPoll bounds the pages of one poll.
	deepestPoll = 4 * maxPageSize
)

// poll follows an operation through lists that it shares with the others of its scope.
// It returns nil when a wait of its own is the better way to follow it.
func (c *Client) poll(ctx context.Context, where scope, op *computepb.Operation) *computepb.Operation {
	start := time.Now()
	if c.watchers.crowded(where) {
		select {
		case <-time.After(c.watchers.headStart(op)):
		case <-ctx.Done():
		}
	}
	for c.watchers.crowded(where) && time.Since(start) < pollPatience {
		listed, err := c.polls.get(ctx, where)
		switch {
		case ctx.Err() != nil, IsOutage(err):
			return nil
		case causeOf(err) == rateLimited:
			continue // a wait for each would use up the next period's quota as well
		case err != nil:
			c.watchers.rest()
		}
		if result := listed[op.GetName()]; result == nil || done(result) {
			return result
		}
	}
	return nil
}

// listPolled reads the newest operations, back to the oldest that is being polled. Unlike a filter, that
// costs the same however many finished operations the zone keeps. It tries once: the next poll is the retry.
func (c *Client) listPolled(ctx context.Context, where scope, _ []string) (map[string]*computepb.Operation, error) {
	wanted, depth := c.watchers.polled(where)
	operations := c.operationLister(where, newestFirst, resultFields)
	listed := make(map[string]*computepb.Operation, depth)
	isListed := func(name string) bool { return listed[name] != nil }
	size := min(depth+depth/4+pollMargin, maxPageSize)
	for token := ""; ; size = maxPageSize {
		p, err := operations.try(ctx, c, size, token)
		if err != nil {
			return nil, err
		}
		for _, op := range p.items {
			listed[op.GetName()] = op
		}
		wanted, token = slices.DeleteFunc(wanted, isListed), p.next
		if len(wanted) == 0 || token == "" || len(listed) >= min(depth+maxPageSize, deepestPoll) {
			return listed, nil
		}
	}
}

// watchers knows the operations that are being awaited in each scope.
type watchers struct {
	mu          sync.Mutex
	byScope     map[scope]*watched
	restedUntil time.Time
	// quickest is about the least time that each type of operation has taken lately.
	quickest map[string]time.Duration
}

type watched struct {
	// awaited counts the operations that are being awaited, and total all that have been.
	awaited, total int
	// polled holds the value that total had when each operation arrived.
	polled map[string]int
	// lastCrowded is when more than fewOperations were last being awaited.
	lastCrowded time.Time
}

// enter adds an operation. The caller calls stopPolling, and later leave.
func (w *watchers) enter(where scope, name string) (stopPolling, leave func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	here := w.byScope[where]
	if here == nil {
		here = &watched{polled: map[string]int{}}
		w.byScope[where] = here
	}
	here.polled[name] = here.total
	here.total++
	here.awaited++
	stopPolling = func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(here.polled, name)
	}
	leave = func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if here.awaited > fewOperations {
			here.lastCrowded = time.Now()
		}
		here.awaited--
	}
	return stopPolling, leave
}

// polled returns the operations that are being polled, and how many this client has seen since the oldest of them.
func (w *watchers) polled(where scope) (names []string, depth int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	here := w.byScope[where]
	for name, before := range here.polled {
		names, depth = append(names, name), max(depth, here.total-before)
	}
	return names, depth
}

func (w *watchers) crowded(where scope) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	here := w.byScope[where]
	return (here.awaited > fewOperations || time.Since(here.lastCrowded) < burstPause) && time.Now().After(w.restedUntil)
}

func (w *watchers) rest() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.restedUntil = time.Now().Add(pollRest)
}

// headStart is how long an operation is left alone, since polls so early would not find it done.
func (w *watchers) headStart(op *computepb.Operation) time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.quickest[op.GetOperationType()] - usualRoundTrip
}

// learnDuration follows a quicker operation at once, and slower ones gradually.
func (w *watchers) learnDuration(op *computepb.Operation) {
	took := timeOf(op.GetEndTime()).Sub(timeOf(op.GetInsertTime()))
	if took <= 0 || took > pollPatience {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if before, known := w.quickest[op.GetOperationType()]; known && took > before {
		took = before + (took-before)/32
	}
	w.quickest[op.GetOperationType()] = took
}
