//go:build linux

package host

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/platter-csi/platter/internal/filesystem"
)

// A bind mount is prepared detached and then moved into place. So a crash never leaves one half made, and the
// copy that propagates to the kubelet has its flags. mount-utils binds first and remounts second, which changes
// the flags only in this container.

// CheckKernel fails on a kernel that cannot prepare mounts that way.
func CheckKernel() error {
	if errors.Is(unix.MountSetattr(-1, "", 0, &unix.MountAttr{}), unix.ENOSYS) {
		return errors.New("this kernel lacks mount_setattr; Platter needs Linux 5.12 or later")
	}
	return nil
}

// bindFlags are the options that belong to one mount, and not to its filesystem. Each clears before it sets.
var bindFlags = map[string]struct{ clear, set uint64 }{
	"nosuid": {set: unix.MOUNT_ATTR_NOSUID}, "suid": {clear: unix.MOUNT_ATTR_NOSUID},
	"nodev": {set: unix.MOUNT_ATTR_NODEV}, "dev": {clear: unix.MOUNT_ATTR_NODEV},
	"noexec": {set: unix.MOUNT_ATTR_NOEXEC}, "exec": {clear: unix.MOUNT_ATTR_NOEXEC},
	"nodiratime": {set: unix.MOUNT_ATTR_NODIRATIME}, "diratime": {clear: unix.MOUNT_ATTR_NODIRATIME},
	"nosymfollow": {set: unix.MOUNT_ATTR_NOSYMFOLLOW}, "symfollow": {clear: unix.MOUNT_ATTR_NOSYMFOLLOW},
	"noatime":     {unix.MOUNT_ATTR__ATIME, unix.MOUNT_ATTR_NOATIME},
	"strictatime": {unix.MOUNT_ATTR__ATIME, unix.MOUNT_ATTR_STRICTATIME},
	"atime":       {unix.MOUNT_ATTR__ATIME, unix.MOUNT_ATTR_RELATIME},
	"owner":       {set: unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV},
	"group":       {set: unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV},
	"user":        {set: unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOEXEC},
	"users":       {set: unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOEXEC},
}

func bindAttributes(o filesystem.MountOptions) unix.MountAttr {
	var attributes unix.MountAttr
	for _, flag := range o.Flags {
		change := bindFlags[flag]
		attributes.Attr_clr |= change.clear
		attributes.Attr_set = attributes.Attr_set&^change.clear | change.set
	}
	if o.ReadOnly {
		attributes.Attr_set |= unix.MOUNT_ATTR_RDONLY
	}
	return attributes
}

// Bind shows a mounted filesystem at target too, which it creates.
func (m Mount) Bind(target string, o filesystem.MountOptions) error {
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
	return bind(d.Path(), target, filesystem.MountOptions{ReadOnly: readOnly})
}

func bind(source, target string, o filesystem.MountOptions) error {
	tree, err := detachedBind(source, bindAttributes(o))
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	if err := unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return fmt.Errorf("mount at %s: %w", target, err)
	}
	return nil
}

// detachedBind returns a bind mount that is in no mount table, and ends when it is closed.
func detachedBind(source string, attributes unix.MountAttr) (int, error) {
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return 0, fmt.Errorf("bind %s: %w", source, err)
	}
	if attributes == (unix.MountAttr{}) {
		return tree, nil
	}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &attributes); err != nil {
		return 0, errors.Join(fmt.Errorf("set the options of a bind mount of %s: %w", source, err), unix.Close(tree))
	}
	return tree, nil
}

// MakeReadOnly changes this one mount. It fails while a file is open for writing through it.
func (m Mount) MakeReadOnly() error {
	attributes := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}
	return os.NewSyscallError("mount_setattr", unix.MountSetattr(unix.AT_FDCWD, m.Path, 0, &attributes))
}
