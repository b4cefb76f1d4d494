//go:build !linux

package guest

import (
	"errors"

	"github.com/platter-csi/platter/pkg/emulator"
)

var errNotLinux = errors.New("only Linux has loop devices")

// Guest cannot be made on this system.
type Guest struct{ emulator.Guest }

// Isolate always fails on this system.
func Isolate(Network) error { return errNotLinux }

// New always fails on this system.
func New(string) (*Guest, error) { return nil, errNotLinux }

// Do always fails on this system.
func (*Guest) Do(func() error) error { return errNotLinux }

// Close does nothing on this system.
func (*Guest) Close() error { return nil }
