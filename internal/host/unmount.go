//go:build linux

package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Unmount takes a staged filesystem off path, and removes path.
func Unmount(ctx context.Context, path string) error {
	return removeMountPoint(ctx, path, func() error {
		Thaw(path) // a frozen filesystem would outlive its last mount, and hold the disk for good
		err := mounter.Unmount(path)
		switch {
		case err == nil:
			return nil
		case strings.Contains(commandOutput(err), "busy"):
			return unix.EBUSY
		case strings.Contains(commandOutput(err), "not mounted"):
			return unix.EINVAL
		}
		return errors.New(commandOutput(err))
	})
}

// Unbind takes a bind mount off path, and removes path.
func Unbind(ctx context.Context, path string) error {
	return removeMountPoint(ctx, path, func() error { return unix.Unmount(path, unix.UMOUNT_NOFOLLOW) })
}

// removeMountPoint is never lazy, and never removes a file's content. Removing the path
// also ends the copies of its mounts that other containers took along when they started.
func removeMountPoint(ctx context.Context, path string, unmount func() error) error {
	err := await(ctx, DeviceBusy, func() error { return unmountAll(path, unmount) })
	if ReasonOf(err) == DeviceBusy {
		m, _, _ := MountAt(path) // without it no holder is found
		return withHolders(err, m.number, m.filesNumber)
	}
	if err != nil {
		return err
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
		return fmt.Errorf("%s is a file with content, not a mount point; it was left as it is", path)
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w; what was written there while nothing was mounted is on the node's own disk, "+
			"and must be moved away", err)
	}
	return nil
}

func unmountAll(path string, unmount func() error) error {
	for !knownUnmounted(path) {
		switch err := unmount(); {
		case errors.Is(err, unix.EINVAL):
			return nil // it is no mount point after all
		case errors.Is(err, unix.EBUSY):
			return errorf(DeviceBusy, "%s is busy", path)
		case err != nil:
			return fmt.Errorf("unmount %s: %w", path, err)
		}
	}
	return nil
}
