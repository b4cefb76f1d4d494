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

	"github.com/platter-csi/platter/internal/filesystem"
)

// Mount is a mounted filesystem, or a device node that is bound onto a file.
type Mount struct {
	Path string
	// Block is true for a device node.
	Block bool
	// ReadOnly is this mount's own flag, and filesystemReadOnly that of its whole filesystem.
	ReadOnly, filesystemReadOnly bool
	// Family is Ext4 for ext2 and ext3 too, and empty for all that Platter does not mount.
	Family filesystem.Type
	// number is the device's, or zero if its node has been removed.
	number uint64
	// filesNumber is the device number that btrfs makes up for its files.
	filesNumber uint64
}

var familyByMagic = map[int64]filesystem.Type{
	unix.EXT4_SUPER_MAGIC: filesystem.Ext4,
	unix.XFS_SUPER_MAGIC:  filesystem.XFS,
}

// MountAt returns the topmost mount at path. It works on a filesystem that has shut down.
func MountAt(path string) (m Mount, found bool, err error) {
	if knownUnmounted(path) {
		return Mount{}, false, nil
	}
	if m, ok := describeMount(path); ok {
		return m, true, nil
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

func statx(path string) (stat unix.Statx_t, err error) {
	const flags = unix.AT_SYMLINK_NOFOLLOW | unix.AT_STATX_DONT_SYNC
	err = unix.Statx(unix.AT_FDCWD, path, flags, unix.STATX_TYPE|unix.STATX_NLINK, &stat)
	return stat, err
}

func knownUnmounted(path string) bool {
	stat, err := statx(path)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	return stat.Attributes_mask&^stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

// describeMount does without the mount table, which is long on a busy node. It
// cannot tell why a filesystem is read-only, nor which device is behind btrfs.
func describeMount(path string) (Mount, bool) {
	var fsStat unix.Statfs_t
	stat, err := statx(path)
	if err != nil || stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT == 0 || unix.Statfs(path, &fsStat) != nil {
		return Mount{}, false
	}
	m := Mount{Path: path, Block: stat.Mode&unix.S_IFMT == unix.S_IFBLK, ReadOnly: fsStat.Flags&unix.ST_RDONLY != 0}
	if m.Block {
		if stat.Nlink > 0 { // the numbers of a removed node may be another disk's by now
			m.number = unix.Mkdev(stat.Rdev_major, stat.Rdev_minor)
		}
		return m, true
	}
	m.Family, m.number = familyByMagic[fsStat.Type], unix.Mkdev(stat.Dev_major, stat.Dev_minor)
	return m, m.Family != "" && !m.ReadOnly
}

func mountsWhere(keep func(*mountinfo.Info) bool) ([]Mount, error) {
	infos, err := mountinfo.GetMounts(func(info *mountinfo.Info) (skip, stop bool) { return !keep(info), false })
	if err != nil {
		return nil, fmt.Errorf("read the mount table: %w", err)
	}
	mounts := make([]Mount, len(infos))
	for i, info := range infos {
		mounts[i] = mountFromTable(info)
	}
	return mounts, nil
}

func deviceNumberOf(info *mountinfo.Info) uint64 {
	return unix.Mkdev(uint32(info.Major), uint32(info.Minor))
}

func mountFromTable(info *mountinfo.Info) Mount {
	if info.Root != "/" { // only then can it be a device node
		if m, ok := describeMount(info.Mountpoint); ok && m.Block {
			return m
		}
	}
	readOnly := func(options string) bool { return slices.Contains(strings.Split(options, ","), "ro") }
	m := Mount{
		Path: info.Mountpoint, ReadOnly: readOnly(info.Options), filesystemReadOnly: readOnly(info.VFSOptions),
		Family: filesystem.Type(info.FSType).Family(), number: deviceNumberOf(info),
	}
	if m.Family == filesystem.Btrfs { // its mounts have made-up numbers
		m.number, _ = blockNumber(info.Source)
		if stat, err := statx(info.Mountpoint); err == nil {
			m.filesNumber = unix.Mkdev(stat.Dev_major, stat.Dev_minor)
		}
	}
	return m
}

// Of reports whether the mount is of that device.
func (m Mount) Of(d Device) bool { return m.number == d.number }

// Device returns the device behind the mount. It fails with DeviceMissing only if there was one and it has gone.
func (m Mount) Device() (Device, error) {
	if !m.Block && m.Family == "" {
		return Device{}, fmt.Errorf("what is mounted at %s is no volume of Platter's", m.Path)
	}
	d, err := deviceNumbered(m.number)
	if errors.Is(err, fs.ErrNotExist) {
		return Device{}, errorf(DeviceMissing, "the disk behind %s has left this node; "+
			"delete the pods that use it, so that it is attached and mounted again", m.Path)
	}
	return d, err
}

// Mounts lists the mounts of the device's filesystem and of its node.
func (d Device) Mounts() ([]Mount, error) {
	mounts, err := mountsWhere(func(info *mountinfo.Info) bool {
		return deviceNumberOf(info) == d.number ||
			info.FSType == string(filesystem.Btrfs) || filepath.Base(info.Root) == d.name
	})
	return slices.DeleteFunc(mounts, func(m Mount) bool { return !m.Of(d) }), err
}

// MountsNamed lists the filesystems whose mount point has one of the names as its last element.
func MountsNamed(names ...string) ([]Mount, error) {
	return mountsWhere(func(info *mountinfo.Info) bool {
		return filesystem.Type(info.FSType).Family() != "" && slices.Contains(names, filepath.Base(info.Mountpoint))
	})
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
	if knownUnmounted(m.Path) { // then those are the figures of the node's own disk
		return bytes, inodes, fmt.Errorf("nothing is mounted at %s", m.Path)
	}
	block := uint64(stat.Bsize)
	bytes = Usage{product(stat.Blocks, block), product(stat.Blocks-stat.Bfree, block), product(stat.Bavail, block)}
	inodes = Usage{int64(stat.Files), int64(stat.Files - stat.Ffree), int64(stat.Ffree)}
	return bytes, inodes, nil
}
