//go:build linux

package host

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Thaw undoes `fsfreeze --freeze`. It does nothing to a filesystem that is not frozen.
func Thaw(path string) {
	const fiThaw = 0xc0045878
	if root, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0); err == nil {
		_ = unix.IoctlSetInt(int(root.Fd()), fiThaw, 0)
		_ = root.Close()
	}
}

const (
	// freezeCheckInterval limits how often health checks write to an idle disk.
	freezeCheckInterval = time.Minute
	// clockTick is more than the step in which the kernel counts access times.
	clockTick = 50 * time.Millisecond
)

// frozen reports whether the filesystem is frozen. The kernel has no call that tells. A trial write would block
// until the thaw, and no signal ends it, so the plugin could not even be restarted. An update of an access time is
// the one write that a frozen filesystem skips instead, so this reads the root directory and looks at that time.
// If the time is more recent than minAge, the filesystem was not frozen then, and is taken not to be.
func (m Mount) frozen(super superblock, minAge time.Duration) bool {
	if m.ReadOnly || m.Family.MountOnly() || (m.Family.Ext() && super.needsReplay) { // a freeze clears ext's flag
		return false
	}
	tree, err := detachedBind(m.Path, unix.MountAttr{
		Attr_clr: unix.MOUNT_ATTR__ATIME | unix.MOUNT_ATTR_NODIRATIME,
		Attr_set: unix.MOUNT_ATTR_STRICTATIME,
	})
	if err != nil {
		return false
	}
	defer unix.Close(tree)
	root, err := unix.Openat(tree, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(root)

	const noAccessTime = 0x80 // FS_NOATIME_FL, which chattr +A sets
	if flags, err := unix.IoctlGetUint32(root, unix.FS_IOC_GETFLAGS); err != nil || flags&noAccessTime != 0 {
		return false
	}
	var before, after unix.Stat_t
	if unix.Fstat(root, &before) != nil || time.Since(time.Unix(before.Atim.Unix())).Abs() < minAge {
		return false
	}
	if _, err := unix.Getdents(root, make([]byte, 512)); err != nil || unix.Fstat(root, &after) != nil {
		return false
	}
	return after.Atim == before.Atim
}
