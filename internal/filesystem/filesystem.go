// Package filesystem names the filesystems that Platter mounts, and the options
// with which they are formatted and mounted. It touches no disk, so the
// controller and the kubectl plugin can check a volume as the node would.
package filesystem

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"
)

// Type is a filesystem, as mount spells it.
type Type string

// The filesystems that Platter formats, checks and grows.
const (
	Ext4  Type = "ext4"
	Ext3  Type = "ext3"
	Ext2  Type = "ext2"
	XFS   Type = "xfs"
	Btrfs Type = "btrfs"
)

// Default is what a volume gets when nothing names a filesystem.
const Default = Ext4

// Types lists the filesystems that Platter formats.
var Types = []Type{Ext4, Ext3, Ext2, XFS, Btrfs}

// These are mounted when a disk already holds them and the volume names them.
var (
	readOnlyTypes  = []Type{"squashfs", "erofs", "iso9660", "cramfs"}
	mountOnlyTypes = slices.Concat(readOnlyTypes, []Type{"udf", "vfat", "exfat", "f2fs"})
)

// Parse reads a filesystem's name in any case. Blank text and mount's "auto" give the empty Type.
func Parse(text string) (Type, error) {
	switch t := Type(strings.ToLower(strings.TrimSpace(text))); {
	case t == "" || t == "auto":
		return "", nil
	case t.MountOnly() || slices.Contains(Types, t):
		return t, nil
	}
	return "", fmt.Errorf("filesystem %.40q is not supported; use one of %v", text, Types)
}

// Ext reports whether t is ext2, ext3 or ext4.
func (t Type) Ext() bool { return t == Ext2 || t == Ext3 || t == Ext4 }

// MountOnly reports whether Platter mounts t, but does not format, check or grow it.
func (t Type) MountOnly() bool { return slices.Contains(mountOnlyTypes, t) }

// ReadOnly reports whether t is a format that cannot be written to.
func (t Type) ReadOnly() bool { return slices.Contains(readOnlyTypes, t) }

// Family is Ext4 for ext2 and ext3, t itself for the others that Platter mounts, and otherwise empty.
func (t Type) Family() Type {
	switch {
	case t.Ext():
		return Ext4
	case t == XFS || t == Btrfs || t.MountOnly():
		return t
	}
	return ""
}

// CheckMountable returns the reason for which the node would refuse a volume with this fsType and these
// mountOptions, whatever its disk holds. It cannot tell whether the node's kernel knows every option.
func CheckMountable(fsType string, mountOptions []string) error {
	if _, err := Parse(fsType); err != nil {
		return err
	}
	_, err := ParseMountOptions(mountOptions)
	return err
}

// Options are in bytes and apply when a volume is first formatted. Zero keeps mkfs's default.
type Options struct {
	BlockSize, InodeSize, BytesPerInode int64
}

// The keys of Options, in a class's parameters and in the volume context.
const (
	BlockSizeKey     = "block-size"
	InodeSizeKey     = "inode-size"
	BytesPerInodeKey = "bytes-per-inode"
)

// maxBlockSize is the smallest page size of any node; most kernels cannot mount larger blocks.
const maxBlockSize = 4096

// Validate reports an option with which t cannot be made, or then mounted.
func (o Options) Validate(t Type) error {
	block := o.BlockSize
	if block == 0 {
		block = maxBlockSize
	}
	var blockSize, inodeSize, bytesPerInode span
	switch {
	case t.Ext():
		blockSize, inodeSize, bytesPerInode = span{1024, maxBlockSize}, span{128, block}, span{block, 64 << 20}
	case t == XFS:
		blockSize, inodeSize = span{1024, maxBlockSize}, span{512, block / 2}
	case t == Btrfs:
		blockSize = span{maxBlockSize, maxBlockSize}
	}
	if err := blockSize.check(t, BlockSizeKey, o.BlockSize, true); err != nil {
		return err
	}
	if err := inodeSize.check(t, InodeSizeKey, o.InodeSize, true); err != nil {
		return err
	}
	return bytesPerInode.check(t, BytesPerInodeKey, o.BytesPerInode, false)
}

type span struct{ min, max int64 }

func (s span) check(t Type, key string, value int64, powerOfTwo bool) error {
	switch {
	case value == 0:
		return nil
	case s == span{}:
		return fmt.Errorf("%s does not apply to %s", key, t)
	case value < s.min || value > s.max:
		return fmt.Errorf("%s is %d; for %s it must be from %d to %d bytes", key, value, t, s.min, s.max)
	case powerOfTwo && bits.OnesCount64(uint64(value)) != 1:
		return fmt.Errorf("%s is %d; it must be a power of two", key, value)
	}
	return nil
}
