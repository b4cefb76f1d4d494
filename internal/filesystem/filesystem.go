// Package filesystem names the filesystems that Platter formats and the
// options that they take. The controller checks a class against it, and the
// node checks again before it runs mkfs.
package filesystem

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"
)

// Type is a filesystem, as mount spells it.
type Type string

// The supported filesystems.
const (
	Ext4  Type = "ext4"
	Ext3  Type = "ext3"
	XFS   Type = "xfs"
	Btrfs Type = "btrfs"
)

// Default is what a volume gets when nothing names a filesystem.
const Default = Ext4

// Types lists the supported filesystems.
var Types = []Type{Ext4, Ext3, XFS, Btrfs}

// Parse reads a filesystem's name in any case. Blank text gives the empty Type.
func Parse(text string) (Type, error) {
	t := Type(strings.ToLower(strings.TrimSpace(text)))
	if t != "" && !slices.Contains(Types, t) {
		return "", fmt.Errorf("filesystem %.40q is not supported; use one of %v", text, Types)
	}
	return t, nil
}

// Ext reports whether t is ext3 or ext4.
func (t Type) Ext() bool { return t == Ext3 || t == Ext4 }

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
