package cloud

import (
	"context"
	"sync"
)

// Term is an unbroken time in which one caller is the only one to do its kind of work.
//
// A CSI sidecar exits when it loses its lease, so each gRPC connection is one term. Within a term, no other
// controller starts work of that kind, so what was learned about running operations stays true.
type Term struct {
	// Learned belongs to the cloud client.
	Learned sync.Map
}

type termKey struct{}

// WithTerm begins a term, to which every call under the returned context belongs.
func WithTerm(ctx context.Context) context.Context {
	return context.WithValue(ctx, termKey{}, new(Term))
}

// TermOf returns the call's term. A call without one gets a term of its own, in which nothing is known yet.
func TermOf(ctx context.Context) *Term {
	if term, ok := ctx.Value(termKey{}).(*Term); ok {
		return term
	}
	return new(Term)
}
