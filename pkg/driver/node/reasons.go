//go:build linux

package node

import (
	"cmp"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/platter-csi/platter/internal/host"
)

// outcome is how one kind of problem shows to the caller and in the metrics.
type outcome struct {
	code codes.Code
	// mountError is the GCE PD CSI driver's name for it in node_mount_errors.
	mountError string
}

var outcomes = map[host.Reason]outcome{
	host.DeviceMissing:      {code: codes.Unavailable},
	host.DeviceBusy:         {code: codes.Unavailable},
	host.DeviceTooSmall:     {code: codes.Unavailable},
	host.DeviceUnresponsive: {code: codes.Unavailable},
	host.DeviceUnreadable:   {codes.Unavailable, "GetDiskFormatFailed"},
	host.Unformatted:        {codes.FailedPrecondition, "UnformattedReadOnly"},
	host.UnexpectedContent:  {codes.FailedPrecondition, "FilesystemMismatch"},
	host.JournalNotReplayed: {code: codes.FailedPrecondition},
	host.FilesystemErrors:   {codes.FailedPrecondition, "HasFilesystemErrors"},
	host.FilesystemReadOnly: {code: codes.FailedPrecondition},
	host.FilesystemShutDown: {code: codes.FailedPrecondition},
	host.FilesystemFrozen:   {code: codes.Unavailable},
	host.FormatFailed:       {codes.Internal, "FormatFailed"},
	host.MountFailed:        {codes.Internal, "UnknownMountError"},
	// FailedPrecondition would tell the kubelet to stop trying.
	host.FilesystemNotGrown: {code: codes.Internal},
}

func withCode(err error) error {
	if outcome, ok := outcomes[host.ReasonOf(err)]; ok {
		return status.Error(outcome.code, err.Error())
	}
	return err
}

func mountErrorType(err error) string {
	if err == nil {
		return "OK"
	}
	return cmp.Or(outcomes[host.ReasonOf(err)].mountError, "UnknownError")
}

// healthStatus is DEGRADED while pods can still read the volume.
func healthStatus(reason host.Reason, mounted bool) csi.VolumeHealthErrorType {
	readable := []host.Reason{
		host.FilesystemErrors, host.FilesystemNotGrown, host.FilesystemReadOnly, host.FilesystemFrozen,
	}
	if mounted && slices.Contains(readable, reason) {
		return csi.VolumeHealthErrorType_DEGRADED
	}
	return csi.VolumeHealthErrorType_INACCESSIBLE
}
