//go:build linux

package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/platter-csi/platter/internal/filesystem"
)

// A mount is prepared out of sight and then moved into place. So a crash never
// leaves one half made, and the copy that propagates to the kubelet has its
// flags, which a remount would change only in this container.

// CheckKernel fails on a kernel that cannot prepare mounts that way.
func CheckKernel() error {
	if errors.Is(unix.MountSetattr(-1, "", 0, &unix.MountAttr{}), unix.ENOSYS) {
		return errors.New("this kernel lacks mount_setattr; Platter needs Linux 5.12 or later")
	}
	return nil
}

func mountFilesystem(d Device, t filesystem.Type, o MountOptions, extra []string, path string) error {
	config, err := unix.Fsopen(string(t), unix.FSOPEN_CLOEXEC)
	if err != nil {
		return errorf(MountFailed, "this node's kernel cannot mount %s: %v", t, err)
	}
	defer unix.Close(config)
	options := slices.Concat([]string{"source=" + d.Path()}, o.filesystem, extra)
	if o.ReadOnly {
		options = append(options, "ro")
	}
	for _, option := range options {
		key, value, hasValue := strings.Cut(option, "=")
		if hasValue {
			err = unix.FsconfigSetString(config, key, value)
		} else {
			err = unix.FsconfigSetFlag(config, key)
		}
		if err != nil {
			return errorf(MountFailed, "%s does not take the mount option %.40q (%v%s); correct the volume's mountOptions", t, key, err, kernelSays(config))
		}
	}
	switch err := unix.FsconfigCreate(config); {
	case errors.Is(err, unix.EUCLEAN) || errors.Is(err, unix.EBADMSG):
		return errorf(FilesystemErrors, "the kernel finds %s on %s damaged (%v); take a snapshot, then repair it with e2fsck, xfs_repair or btrfs check", t, d, err)
	case errors.Is(err, unix.EEXIST):
		return errorf(MountFailed, "%s is a copy of a %s filesystem that is mounted on this node, which needs Linux 6.7; run its pod on another node", d, t)
	case err != nil:
		return errorf(MountFailed, "mounting %s as %s failed (%v%s); the node's kernel log says whether an option or damage is the cause", d, t, err, kernelSays(config))
	}
	tree, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, int(o.attributes().Attr_set))
	if err != nil {
		return errorf(MountFailed, "mounting %s as %s failed: %v%s", d, t, err, kernelSays(config))
	}
	defer unix.Close(tree)
	return attach(tree, path)
}

// kernelSays returns the kernel's explanation for a failed mount, if it left one.
func kernelSays(config int) string {
	message := make([]byte, 256)
	const severityPrefix = len("e ")
	if n, _ := unix.Read(config, message); n > severityPrefix {
		return ": " + strings.TrimSpace(string(message[severityPrefix:n]))
	}
	return ""
}

func attach(tree int, path string) error {
	if err := unix.MoveMount(tree, "", unix.AT_FDCWD, path, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return fmt.Errorf("mount at %s: %w", path, err)
	}
	return nil
}

// Bind shows a mounted filesystem at target too, which it creates.
func (m Mount) Bind(target string, o MountOptions) error {
	if err := os.MkdirAll(target, 0o750); err != nil {
		return err
	}
	return bind(m.Path, target, o)
}

// Bind shows the device at target, which it creates. A read-only bind alone
// does not stop writes to a device; SetReadOnly does.
func (d Device) Bind(target string, readOnly bool) error {
	if err := unix.Mknod(target, unix.S_IFREG|0o640, 0); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("create %s: %w", target, err)
	}
	return bind(d.Path(), target, MountOptions{ReadOnly: readOnly})
}

func bind(source, target string, o MountOptions) error {
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return fmt.Errorf("bind %s: %w", source, err)
	}
	defer unix.Close(tree)
	if attributes := o.attributes(); attributes != (unix.MountAttr{}) {
		if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &attributes); err != nil {
			return fmt.Errorf("set the mount options for %s: %w", target, err)
		}
	}
	return attach(tree, target)
}

// Restrict makes this one mount read-only. It fails while a file is open for writing through it.
func (m Mount) Restrict() error {
	return os.NewSyscallError("mount_setattr", unix.MountSetattr(unix.AT_FDCWD, m.Path, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}))
}

// Unmount takes every mount off path and removes it. It is never lazy, and
// never removes a file's content. Removing the path also ends the copies of
// its mounts that other containers took along when they started.
func Unmount(ctx context.Context, path string) error {
	if err := await(ctx, DeviceBusy, func() error { return unmountAll(path) }); err != nil {
		return err
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
		return fmt.Errorf("%s is a file with content, not a mount point; it was left as it is", path)
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w; what was written there while nothing was mounted is on the node's own disk, and must be moved away", err)
	}
	return nil
}

func unmountAll(path string) error {
	for !plainlyUnmounted(path) {
		switch err := unix.Unmount(path, unix.UMOUNT_NOFOLLOW); {
		case errors.Is(err, unix.EINVAL):
			return nil // it is no mount point after all
		case errors.Is(err, unix.EBUSY):
			return errorf(DeviceBusy, "%s is busy; `fuser -vm` on that path names the process that has a file open", path)
		case err != nil:
			return fmt.Errorf("unmount %s: %w", path, err)
		}
	}
	return nil
}
