//go:build linux

package host

import (
	"encoding/binary"
	"math"
	"math/bits"

	"github.com/platter-csi/platter/internal/filesystem"
)

const (
	extOffset   = 1 << 10
	btrfsOffset = 64 << 10
	// headLength covers all three superblocks.
	headLength = btrfsOffset + 4<<10
)

// superblock is what a filesystem says of itself. The zero value means that none was found.
type superblock struct {
	// family is Ext4 for ext2 and ext3 too.
	family filesystem.Type
	bytes  int64
	// unfinished is mkfs.xfs's own mark. The other two write their magic number last.
	unfinished bool
	// needsReplay says that synced data may be only in the journal. XFS's superblock does not tell.
	needsReplay bool

	// The rest is set for ext.
	hasErrors            bool
	lastMount            uint64
	blockSize, maxBlocks uint64
	// fullCheckLikely says that e2fsck may read the whole filesystem, and not just this block.
	fullCheckLikely bool
	// growsInPlaceTo is the size up to which growth moves no data.
	growsInPlaceTo int64
}

func (s superblock) complete() bool { return s.family != "" && !s.unfinished }

func parseSuperblock(head []byte) superblock {
	switch {
	case len(head) < headLength:
		return superblock{}
	case string(head[:4]) == "XFSB":
		return parseXFS(head)
	case string(head[btrfsOffset+0x40:][:8]) == "_BHRfS_M":
		return parseBtrfs(head[btrfsOffset:])
	case binary.LittleEndian.Uint16(head[extOffset+0x38:]) == 0xef53:
		return parseExt(head[extOffset:])
	}
	return superblock{}
}

// parseXFS reads struct xfs_dsb.
func parseXFS(b []byte) superblock {
	blockSize, blocks := binary.BigEndian.Uint32(b[4:]), binary.BigEndian.Uint64(b[8:])
	return superblock{family: filesystem.XFS, bytes: product(blocks, uint64(blockSize)), unfinished: b[126] != 0}
}

// parseBtrfs reads struct btrfs_super_block.
func parseBtrfs(b []byte) superblock {
	logRoot, bytes := binary.LittleEndian.Uint64(b[0x60:]), binary.LittleEndian.Uint64(b[0x70:])
	return superblock{family: filesystem.Btrfs, bytes: product(bytes, 1), needsReplay: logRoot != 0}
}

// parseExt reads struct ext4_super_block.
func parseExt(b []byte) superblock {
	const (
		stateValid, stateErrors            = 0x1, 0x2
		featureRecover, featureMetaBG      = 0x4, 0x10
		feature64Bit, maxLogBlockSize      = 0x80, 6
		oldDescriptorSize, minLogBlockSize = 32, 10
	)
	u16 := func(offset int) uint64 { return uint64(binary.LittleEndian.Uint16(b[offset:])) }
	u32 := func(offset int) uint64 { return uint64(binary.LittleEndian.Uint32(b[offset:])) }
	blocks, blocksPerGroup, maxBlocks := u32(0x04), u32(0x20), uint64(math.MaxUint32)
	blockSize := uint64(1) << (minLogBlockSize + min(u32(0x18), maxLogBlockSize))
	state, features, descriptorSize := u16(0x3a), u32(0x60), uint64(oldDescriptorSize)
	if features&feature64Bit != 0 {
		blocks |= u32(0x150) << 32
		maxBlocks = math.MaxUint64
		descriptorSize = max(descriptorSize, u16(0xfe))
	}
	periodicChecks := int16(u16(0x36)) > 0 || u32(0x44) > 0
	s := superblock{
		family:          filesystem.Ext4,
		bytes:           product(blocks, blockSize),
		hasErrors:       state&stateErrors != 0,
		needsReplay:     features&featureRecover != 0,
		lastMount:       u32(0x2c),
		blockSize:       blockSize,
		maxBlocks:       maxBlocks,
		fullCheckLikely: state&(stateValid|stateErrors) != stateValid || periodicChecks,
		growsInPlaceTo:  math.MaxInt64,
	}
	if features&featureMetaBG == 0 {
		// Each block reserved for group descriptors makes room for that many more groups.
		reserved := product(u16(0xce)*(blockSize/descriptorSize), blocksPerGroup*blockSize)
		s.growsInPlaceTo = s.bytes + min(reserved, math.MaxInt64-s.bytes)
	}
	return s
}

// product stops at the largest size, since a damaged superblock can hold any number.
func product(a, b uint64) int64 {
	if high, low := bits.Mul64(a, b); high == 0 && low <= math.MaxInt64 {
		return int64(low)
	}
	return math.MaxInt64
}
