package gce

import (
	"context"
	"path"
	"time"

	compute "cloud.google.com/go/compute/apiv1"
	"cloud.google.com/go/compute/apiv1/computepb"

	"github.com/platter-csi/platter/pkg/cloud"
)

// The service holds a wait for about two minutes.
const waitTimeout = 150 * time.Second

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
// A caller that has a cloud.Term must await the operation, or later calls would not know of it.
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
	if maybeSent && err != nil {
		c.abandoned.Add(1)
		return nil, asRetryable(err)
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
	stopPolling, leave := c.watchers.enter(where, op.GetName())
	defer leave()
	result := c.poll(ctx, where, op)
	stopPolling()
	if result == nil {
		var err error
		if result, err = c.waitUntilDone(ctx, where, op.GetName()); err != nil {
			// Uploads of snapshots, which are global, are left running as a matter of course.
			if !where.global() {
				c.abandoned.Add(1)
			}
			return nil, asRetryable(err)
		}
	} else {
		result = withResult(op, result)
	}
	c.watchers.learnDuration(result)
	return result, nil
}

func (c *Client) waitUntilDone(ctx context.Context, where scope, name string) (*computepb.Operation, error) {
	var pause backoff
	for ctx.Err() == nil {
		latest, err := retry(ctx, c, func() (*computepb.Operation, error) { return c.wait(ctx, where, name) })
		if err != nil || done(latest) {
			return latest, err
		}
		// The service may end a wait early, even at once.
		_ = pause.sleep(ctx) // the loop's condition sees the same error
	}
	return nil, ctx.Err()
}

// targets reports whether an operation acts on the named resource of its scope.
func targets(op *computepb.Operation, collection, name string) bool {
	parent, last := path.Split(op.GetTargetLink())
	return last == name && path.Base(parent) == collection
}

func onDisk(id cloud.DiskID) operationMatcher {
	return func(op *computepb.Operation) bool { return targets(op, "disks", id.Name) }
}
