package gce

import (
	"context"
	"errors"
)

// errNoChange is how a decision says that the resource is as it should be.
var errNoChange = errors.New("nothing to change")

// converge brings a resource to a wanted state, after whatever earlier tries left running has ended.
// decide gives the write that the resource needs, or errNoChange.
func converge[R any](ctx context.Context, c *Client, where scope, earlier operationMatcher,
	get func() (R, error), decide func(R) (write, error),
) error {
	readAndDecide := func() (write, error) {
		resource, err := get()
		if err != nil {
			return write{}, err
		}
		return decide(resource)
	}
	lists := c.learned(ctx, where) == nil
	earlierEnded := async(func() (bool, error) { return c.awaitEarlier(ctx, where, earlier) })
	w, err := readAndDecide()
	if notFound(err) {
		return err
	}
	waited, waitErr := earlierEnded()
	noChange := errors.Is(err, errNoChange)
	if waitErr == nil && noChange && !lists {
		// Sidecars seldom ask for what is so already, so someone else may be at work.
		_, waitErr = c.awaitRunning(ctx, where, earlier)
	}
	if waitErr != nil {
		return waitErr
	}
	// An operation may have ended between the read and the list, so only a later read can say "nothing to do".
	if waited || noChange {
		w, err = readAndDecide()
	}
	if err == nil {
		err = c.do(ctx, w)
		if err != nil && final(err) {
			_, now := readAndDecide()
			err = explainRefusal(err, now)
		}
	}
	if errors.Is(err, errNoChange) {
		return nil
	}
	return err
}

// explainRefusal compares a refused write with a later read of its resource.
func explainRefusal(refusal, now error) error {
	switch {
	case errors.Is(now, errNoChange), notFound(now):
		return now // someone else has just done the same, or removed the resource
	case notFound(refusal):
		return asRetryable(refusal) // whatever was missing, it was not the resource
	}
	return refusal
}
