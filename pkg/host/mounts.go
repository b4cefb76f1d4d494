//go:build linux

package host

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/platter-csi/platter/pkg/filesystem"
)

// Mount is a mounted filesystem, or a device node that is bound onto a file.
type Mount struct {
	Path string
	// Block is true for a device node.
	Block bool
	// FSType is the kernel's name for the filesystem.
	FSType string
	// ReadOnly is this mount's own flag.
	ReadOnly bool
	info     *mountinfo.Info
}

func newMount(info *mountinfo.Info) Mount {
	m := Mount{Path: info.Mountpoint, FSType: info.FSType, ReadOnly: hasOption(info.Options, "ro"), info: info}
	if info.Root != "/" { // spares the stat on a filesystem that may hang
		_, err := blockNumber(m.Path)
		m.Block = err == nil
	}
	return m
}

func hasOption(options, name string) bool { return slices.Contains(strings.Split(options, ","), name) }

// MountAt returns the topmost mount at path. It works on a filesystem that has shut down.
func MountAt(path string) (m Mount, found bool, err error) {
	if plainlyUnmounted(path) {
		return Mount{}, false, nil
	}
	folder, err := filepath.EvalSymlinks(filepath.Dir(path))
	if err != nil {
		return Mount{}, false, err
	}
	path = filepath.Join(folder, filepath.Base(path))
	mounts, err := mountsWhere(func(info *mountinfo.Info) bool { return info.Mountpoint == path })
	if err != nil || len(mounts) == 0 {
		return Mount{}, false, err
	}
	return mounts[len(mounts)-1], true, nil
}

// plainlyUnmounted settles most questions without the mount table, which is long on a busy node.
func plainlyUnmounted(path string) bool {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_DONT_SYNC, 0, &stat)
	return errors.Is(err, fs.ErrNotExist) || (err == nil && stat.Attributes_mask&^stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0)
}

func mountsWhere(keep func(*mountinfo.Info) bool) ([]Mount, error) {
	infos, err := mountinfo.GetMounts(func(info *mountinfo.Info) (skip, stop bool) { return !keep(info), false })
	if err != nil {
		return nil, fmt.Errorf("read the mount table: %w", err)
	}
	mounts := make([]Mount, len(infos))
	for i, info := range infos {
		mounts[i] = newMount(info)
	}
	return mounts, nil
}

// deviceNumber is zero if no block device is behind the mount.
func (m Mount) deviceNumber() uint64 {
	var number uint64
	switch {
	case m.Block:
		number, _ = blockNumber(m.Path)
	case m.FSType == string(filesystem.Btrfs): // its mounts have made-up numbers
		number, _ = blockNumber(m.info.Source)
	default:
		number = unix.Mkdev(uint32(m.info.Major), uint32(m.info.Minor))
	}
	return number
}

// Of reports whether the mount is of that device.
func (m Mount) Of(d Device) bool { return m.deviceNumber() == d.number }

// Device returns the device behind the mount. It fails with DeviceMissing only if there was one and it has gone.
func (m Mount) Device() (Device, error) {
	if !m.Block && m.info.Major == 0 && m.FSType != string(filesystem.Btrfs) {
		return Device{}, fmt.Errorf("%s is a %s mount, with no disk behind it", m.Path, m.FSType)
	}
	d, err := deviceNumbered(m.deviceNumber())
	if errors.Is(err, fs.ErrNotExist) || strings.HasSuffix(m.info.Root, "//deleted") {
		return Device{}, errorf(DeviceMissing, "the disk behind %s has left this node; delete the pods that use it, so that it is attached and mounted again", m.Path)
	}
	return d, err
}

// Mounts lists the mounts of the device's filesystem and of its node.
func (d Device) Mounts() ([]Mount, error) {
	mounts, err := mountsWhere(func(info *mountinfo.Info) bool {
		return unix.Mkdev(uint32(info.Major), uint32(info.Minor)) == d.number ||
			info.FSType == string(filesystem.Btrfs) || filepath.Base(info.Root) == d.name
	})
	return slices.DeleteFunc(mounts, func(m Mount) bool { return !m.Of(d) }), err
}

// At reports whether the mount is on path, which may be visible under several names.
func (m Mount) At(path string) bool {
	if filepath.Base(m.Path) != filepath.Base(path) {
		return false
	}
	own, ownErr := os.Stat(filepath.Dir(m.Path))
	other, otherErr := os.Stat(filepath.Dir(path))
	return ownErr == nil && otherErr == nil && os.SameFile(own, other)
}

// Usage counts bytes or inodes.
type Usage struct{ Total, Used, Available int64 }

// Usage returns what the filesystem reports. btrfs has no limit on inodes, and reports none.
func (m Mount) Usage() (bytes, inodes Usage, err error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(m.Path, &stat); err != nil {
		return bytes, inodes, fmt.Errorf("statfs %s: %w", m.Path, err)
	}
	block := uint64(stat.Bsize)
	bytes = Usage{product(stat.Blocks, block), product(stat.Blocks-stat.Bfree, block), product(stat.Bavail, block)}
	inodes = Usage{int64(stat.Files), int64(stat.Files - stat.Ffree), int64(stat.Ffree)}
	return bytes, inodes, nil
}
