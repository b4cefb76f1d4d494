//go:build linux

package host

import (
	"context"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/platter-csi/platter/internal/filesystem"
)

// growthSlack is more than a filesystem leaves unused at the end of its
// device, and far less than the 1 GiB by which a disk grows.
const growthSlack = 128 * mib

func (s superblock) smallerThan(deviceSize int64) bool { return deviceSize-s.bytes >= growthSlack }

// growsOffline reports whether ext should grow before it is mounted. Mounted,
// it grows under its journal and survives a crash, so that is the choice
// wherever the kernel permits it. Elsewhere it grows only as far as no data has to move.
func growsOffline(found contents) bool {
	return found.super.smallerThan(found.size) && found.size <= found.super.growsInPlaceTo && !mayGrowMountedExt()
}

func mayGrowMountedExt() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err != nil || sets[0].Effective&(1<<unix.CAP_SYS_RESOURCE) != 0
}

func (h *Host) growUnmounted(ctx context.Context, d Device, found contents) error {
	super, _, err := readSuperblock(d) // replaying the journal may have changed it
	if err != nil {
		return err
	}
	marker := growthMarker(found.size, super)
	if err := marker.set(d); err != nil {
		return err
	}
	if _, err := resize2fs.run(ctx, h.heavy, d.Path()); err != nil {
		return toolFailed(err, FilesystemNotGrown, "growing %s before mounting it failed", d)
	}
	return marker.clear(d)
}

// Grow makes a filesystem fill its device. The mount must be writable.
func (h *Host) Grow(ctx context.Context, d Device, m Mount) error {
	super, size, err := readSuperblock(d)
	if err != nil {
		return err
	}
	// Growing would block until the thaw, and keep the volume from being unmounted, which is what thaws it.
	if super.smallerThan(size) && m.frozen(super, clockTick) {
		return errorf(FilesystemFrozen, "the filesystem on %s is frozen, and will grow once it is thawed", d)
	}
	return h.growMounted(ctx, d, super, size, m.Path)
}

func (h *Host) growMounted(ctx context.Context, d Device, super superblock, size int64, path string) error {
	// A mounted filesystem's superblock lags behind a growth, and statfs leaves out its overhead.
	// Both can only be too small.
	if usage, _, err := (Mount{Path: path}).Usage(); err == nil {
		super.bytes = max(super.bytes, usage.Total)
	}
	if super.family != "" && !super.smallerThan(size) {
		return nil
	}
	var err error
	advice := "see the node's kernel log"
	switch super.family {
	case filesystem.Ext4:
		if super.hasErrors {
			advice = "it has errors and needs an offline check, which it gets once its pods have been restarted"
		} else if !mayGrowMountedExt() {
			advice = "the node plugin lacks CAP_SYS_RESOURCE, so it grows only once its pods have been restarted"
		}
		err = growMountedExt(path, min(uint64(size)/super.blockSize, super.maxBlocks))
	case filesystem.XFS:
		_, err = xfsGrowfs.run(ctx, h.light, "-d", path)
	case filesystem.Btrfs:
		_, err = btrfsAdmin.run(ctx, h.light, "filesystem", "resize", "max", path)
	default:
		return errorf(FilesystemNotGrown, "%s holds no filesystem that Platter can grow", d)
	}
	if err != nil {
		return toolFailed(err, FilesystemNotGrown, "the filesystem on %s could not grow to %d bytes; %s", d, size, advice)
	}
	return nil
}

// growMountedExt makes the call that resize2fs would make. That tool cannot be told
// which mount to use: it takes the first in the mount table, which may be read-only.
func growMountedExt(path string, blocks uint64) error {
	const resizeFS = 0x40086610 // EXT4_IOC_RESIZE_FS
	root, err := os.Open(path)
	if err != nil {
		return err
	}
	defer root.Close()
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, root.Fd(), resizeFS, uintptr(unsafe.Pointer(&blocks))); errno != 0 {
		return errno
	}
	return nil
}

// CheckReachesEnd fails for a partition that leaves its disk's new space unused.
func (d Device) CheckReachesEnd() error {
	if !d.IsPartition() {
		return nil
	}
	start, err := d.sectors("start")
	if err != nil {
		return err
	}
	size, err := d.Size()
	if err != nil {
		return err
	}
	diskSize, err := d.wholeDisk().Size()
	if err == nil && diskSize-start-size >= growthSlack {
		err = errorf(FilesystemNotGrown,
			"the disk has grown, but partition %s has not; Platter edits no partition table, so extend it with growpart", d)
	}
	return err
}
