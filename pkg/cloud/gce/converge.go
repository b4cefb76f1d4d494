package gce

import (
	"context"
	"errors"

	"cloud.google.com/go/compute/apiv1/computepb"
)

// errNoChange is how a decision says that the resource is as it should be.
var errNoChange = errors.New("nothing to change")

// converge brings a resource to a wanted state, past whatever earlier tries
// left running. decide gives the write that the resource needs, or errNoChange.
func converge[R any](ctx context.Context, c *Client, where scope, earlier func(*computepb.Operation) bool,
	get func() (R, error), decide func(R) (write, error),
) error {
	look := func() (write, error) {
		resource, err := get()
		if err != nil {
			return write{}, err
		}
		return decide(resource)
	}
	settled := async(func() (bool, error) { return c.awaitRunning(ctx, where, earlier) })
	w, err := look()
	if notFound(err) {
		return err
	}
	waited, settleErr := settled()
	if settleErr != nil {
		return settleErr
	}
	// An operation may have ended between the read and the list, so only a read made after the list can say "nothing to do".
	if waited || errors.Is(err, errNoChange) {
		w, err = look()
	}
	if err == nil {
		err = c.do(ctx, w)
		if err != nil && final(err) {
			_, now := look()
			err = explainRefusal(err, now)
		}
	}
	if errors.Is(err, errNoChange) {
		return nil
	}
	return err
}

// explainRefusal weighs a refused write against a later look at its resource.
func explainRefusal(refusal, now error) error {
	switch {
	case errors.Is(now, errNoChange), notFound(now):
		return now // someone else has just done the same, or removed the resource
	case notFound(refusal):
		return asRetryable(refusal) // whatever was missing, it was not the resource
	}
	return refusal
}
