//go:build linux

// Package host finds, probes, formats, checks, mounts and grows the disks of
// the machine that it runs on. It knows no CSI and keeps no state: every
// answer comes from the kernel or from the disk.
package host

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/sync/semaphore"
)

// Tools on a clean or small filesystem take a few MiB each. A full check takes
// memory in proportion to the filesystem, so it has a queue of its own, where
// it runs alone and does not hold up the quick work.
const (
	lightJobs = 8
	heavyJobs = 1
)

// Host does the work that runs tools. Callers serialise their calls on one disk.
type Host struct {
	log          *slog.Logger
	light, heavy *semaphore.Weighted
}

// New returns a Host.
func New(log *slog.Logger) *Host {
	return &Host{log: log, light: semaphore.NewWeighted(lightJobs), heavy: semaphore.NewWeighted(heavyJobs)}
}

// Reason names a kind of problem, in the form that health reports use.
type Reason string

// The reasons why a disk cannot be used, or not fully.
const (
	DeviceMissing      Reason = "DeviceMissing"
	DeviceBusy         Reason = "DeviceBusy"
	DeviceUnreadable   Reason = "DeviceUnreadable"
	DeviceUnresponsive Reason = "DeviceUnresponsive"
	DeviceTooSmall     Reason = "DeviceTooSmall"
	Unformatted        Reason = "Unformatted"
	UnexpectedContent  Reason = "UnexpectedContent"
	JournalNotReplayed Reason = "JournalNotReplayed"
	FormatFailed       Reason = "FormatFailed"
	MountFailed        Reason = "MountFailed"
	FilesystemErrors   Reason = "FilesystemErrors"
	FilesystemReadOnly Reason = "FilesystemReadOnly"
	FilesystemShutDown Reason = "FilesystemShutDown"
	FilesystemFrozen   Reason = "FilesystemFrozen"
	FilesystemNotGrown Reason = "FilesystemNotGrown"
)

// Error is a failure with a known Reason.
type Error struct {
	Reason  Reason
	Message string
}

func (e *Error) Error() string { return e.Message }

func errorf(reason Reason, format string, args ...any) error {
	return &Error{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// ReasonOf returns the reason of the first Error in err's chain, if there is one.
func ReasonOf(err error) Reason {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Reason
	}
	return ""
}

// kernelTimeout is how long the kernel gets to show a new device or size, or
// to release one. The kubelet retries whatever takes longer.
const kernelTimeout = 3 * time.Second

// await calls try until it stops failing for the given reason. After kernelTimeout,
// or when ctx ends, it returns that failure, which says more than a timeout would.
func await(ctx context.Context, reason Reason, try func() error) error {
	ctx, cancel := context.WithTimeout(ctx, kernelTimeout)
	defer cancel()
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := try()
		if ReasonOf(err) != reason {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
	}
}
