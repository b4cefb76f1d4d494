// Package cloud describes disks, snapshots and instances in Platter's own
// types. It knows neither CSI nor the Compute client library.
package cloud

import (
	"errors"
	"fmt"
)

// Kind is what a caller can conclude from a failure.
type Kind int

// Every kind but Transient is final: the request had no effect and will have none.
const (
	// Transient failures may pass, and may hide work that is still running.
	Transient Kind = iota + 1
	// NotFound means that the cloud confirmed the absence.
	NotFound
	// Invalid requests fail however often they are sent.
	Invalid
	// OutOfRange sizes or rates are not offered by the disk type.
	OutOfRange
	// Mismatch means that the name is taken by something other than what was asked for.
	Mismatch
	// InUse means that an instance holds the disk.
	InUse
	// Incompatible disks cannot be attached to that machine.
	Incompatible
	// Exhausted covers quota, a zone's stock and an instance's attach limit.
	Exhausted
	// Denied means missing credentials or permissions.
	Denied
	// Failed resources exist but will never be usable.
	Failed
)

var kindNames = map[Kind]string{
	Transient: "transient", NotFound: "not_found", Invalid: "invalid", OutOfRange: "out_of_range",
	Mismatch: "mismatch", InUse: "in_use", Incompatible: "incompatible", Exhausted: "exhausted",
	Denied: "denied", Failed: "failed",
}

func (k Kind) String() string { return kindNames[k] }

// Error is a failure with a known Kind.
type Error struct {
	Kind    Kind
	Message string
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an Error of the given kind.
func Errorf(kind Kind, format string, args ...any) error {
	return &Error{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

// KindOf returns the kind of the first Error in err's chain, or zero.
func KindOf(err error) Kind {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Kind
	}
	return 0
}
