package driver

import (
	"cmp"
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/platter-csi/platter/pkg/cloud"
)

// Unavailable makes the sidecars assume that the operation may still be running.
var codeByKind = map[cloud.Kind]codes.Code{
	cloud.Transient:    codes.Unavailable,
	cloud.NotFound:     codes.NotFound,
	cloud.Invalid:      codes.InvalidArgument,
	cloud.OutOfRange:   codes.OutOfRange,
	cloud.Mismatch:     codes.AlreadyExists,
	cloud.InUse:        codes.FailedPrecondition,
	cloud.Incompatible: codes.FailedPrecondition,
	cloud.Exhausted:    codes.ResourceExhausted,
	cloud.Denied:       codes.PermissionDenied,
	cloud.Failed:       codes.Internal,
}

// StatusOf turns a handler's error into what the caller sees.
func StatusOf(err error) *status.Status {
	if err == nil {
		return nil
	}
	if kind := cloud.KindOf(err); kind != 0 {
		return status.New(cmp.Or(codeByKind[kind], codes.Internal), err.Error())
	}
	if s, ok := status.FromError(err); ok {
		return s
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return status.FromContextError(err)
	}
	return status.New(codes.Internal, err.Error())
}

// Invalid returns an error that the caller sees as InvalidArgument.
func Invalid(format string, args ...any) error { return cloud.Errorf(cloud.Invalid, format, args...) }
