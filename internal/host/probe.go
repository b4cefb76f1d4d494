//go:build linux

package host

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	pageLength = 4 << 10
	mib        = 1 << 20
	gib        = 1 << 30
	// minDeviceSize leaves room for both ends of the blank check and the marker between them.
	minDeviceSize = 4 * mib
)

// contents is what a device was found to hold. Every read behind it succeeded.
type contents struct {
	size  int64
	super superblock
	// signature and partitionTable are blkid's words, which know many more formats.
	signature, partitionTable string
	// These say which markers are present.
	formatMarked, growthMarked bool
	// blank is true only if every place that was read holds zeros.
	blank bool
}

// probe reads a device that nothing else is using.
func (h *Host) probe(ctx context.Context, v Volume) (contents, error) {
	if err := h.light.Acquire(ctx, 1); err != nil {
		return contents{}, err
	}
	defer h.light.Release(1)
	r, err := openUncached(v.Device)
	if err != nil {
		return contents{}, err
	}
	defer r.close()

	var found contents
	var reading sync.WaitGroup
	reading.Go(func() { found = r.contents(v.HasContent) })
	signature, partitionTable, err := findSignatures(v.Device)
	reading.Wait()
	found.signature, found.partitionTable = signature, partitionTable
	return found, cmp.Or(r.err, err)
}

func findSignatures(d Device) (signature, partitionTable string, err error) {
	// Exit status 2 stands for "nothing found" and for "could not read" alike, so it proves nothing alone.
	const nothingFound, ambivalent = 2, 8
	output, err := blkid.runNow("--probe", "--match-tag=TYPE", "--match-tag=PTTYPE", "--output=export", d.Path())
	switch exitCode(err) {
	case 0, nothingFound:
	case ambivalent:
		return "", "", errorf(UnexpectedContent,
			"%s holds the signatures of several formats and was left untouched; `wipefs %[1]s` lists them", d)
	default:
		return "", "", toolFailed(err, DeviceUnreadable, "%s could not be probed and was left untouched", d)
	}
	for line := range strings.Lines(output) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), "="); key {
		case "TYPE":
			signature = value
		case "PTTYPE":
			partitionTable = value
		}
	}
	return signature, partitionTable, nil
}

// contents looks harder at a restore or a clone, which is blank only if its source was never used.
func (r *reader) contents(isCopy bool) contents {
	found := contents{size: r.size, super: parseSuperblock(r.read(0, headLength))}
	found.formatMarked = formatMarker(r.size).presentOn(r)
	found.growthMarked = found.super.family.Ext() && growthMarker(r.size, found.super).presentOn(r)
	found.blank = found.super.family == "" && r.blank() && (!isCopy || r.zeros(0, min(r.size, gib)))
	return found
}

// readSuperblock also returns the device's size. It suits a mounted
// filesystem, though the block on disk may then lag behind a recent growth.
func readSuperblock(d Device) (superblock, int64, error) {
	r, err := openReader(d)
	if err != nil {
		return superblock{}, 0, err
	}
	defer r.close()
	super := parseSuperblock(r.read(0, headLength))
	return super, r.size, r.err
}

// reader keeps the first error, after which every read is empty.
type reader struct {
	file   *os.File
	size   int64
	buffer *[headLength]byte
	err    error
}

// buffers would otherwise be most of what the node program allocates.
var buffers = sync.Pool{New: func() any { return new([headLength]byte) }}

func openReader(d Device) (*reader, error) {
	size, err := d.Size()
	if err != nil {
		return nil, err
	}
	if size < minDeviceSize {
		return nil, errorf(DeviceUnreadable,
			"%s has only %d bytes, too few for a filesystem; it was left untouched", d, size)
	}
	file, err := os.Open(d.Path())
	if err != nil {
		return nil, errorf(DeviceUnreadable, "%v; the disk was left untouched", err)
	}
	_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_RANDOM) // only spares the read-ahead
	return &reader{file: file, size: size, buffer: buffers.Get().(*[headLength]byte)}, nil
}

func (r *reader) close() {
	_ = r.file.Close() // it was only read
	buffers.Put(r.buffer)
}

// openUncached drops the pages that the kernel kept from an earlier look, which say nothing of the disk now.
func openUncached(d Device) (*reader, error) {
	r, err := openReader(d)
	if err != nil {
		return nil, err
	}
	if err := unix.Fadvise(int(r.file.Fd()), 0, 0, unix.FADV_DONTNEED); err != nil {
		r.err = errorf(DeviceUnreadable, "drop the cached pages of %s: %v", d, err)
	}
	return r, nil
}

// read returns up to headLength bytes, which stay valid until the next read.
func (r *reader) read(offset, length int64) []byte {
	if r.err != nil {
		return nil
	}
	data := r.buffer[:min(length, headLength)]
	if _, err := r.file.ReadAt(data, offset); err != nil {
		r.err = errorf(DeviceUnreadable, "%s cannot be read at byte %d (%v) and was left untouched; "+
			"see the node's kernel log", r.file.Name(), offset, err)
		return nil
	}
	return data
}

// blank looks at both ends, where formats keep their headers, and at the backup superblocks.
func (r *reader) blank() bool {
	if !r.zeros(0, mib) || !r.zeros(r.size-mib, mib) {
		return false
	}
	offsets := backupSuperblockOffsets(r.size)
	for _, offset := range offsets {
		_ = unix.Fadvise(int(r.file.Fd()), offset, pageLength, unix.FADV_WILLNEED) // only lets the reads overlap
	}
	return !slices.ContainsFunc(offsets, func(offset int64) bool { return !r.zeros(offset, pageLength) })
}

// backupSuperblockOffsets lists where a filesystem whose start was wiped still has a copy of its superblock.
func backupSuperblockOffsets(size int64) []int64 {
	var offsets []int64
	for offset := int64(mib); offset+pageLength <= size; offset *= 2 { // ext and btrfs
		offsets = append(offsets, offset)
	}
	// XFS has one at each quarter of the size that it was formatted with, which may be any
	// whole number of GiB up to the present size. They are never more than 1 TiB less a block apart.
	const maxAllocationGroup = 1<<40 - pageLength
	quarter := size / 4
	for offset := int64(gib / 4); offset < min(quarter, maxAllocationGroup); offset += gib / 4 {
		offsets = append(offsets, offset)
	}
	if maxAllocationGroup+pageLength <= size {
		offsets = append(offsets, maxAllocationGroup)
	}
	return append(offsets, quarter, 2*quarter, 3*quarter)
}

func (r *reader) zeros(offset, length int64) bool {
	for end := offset + length; offset < end; {
		data := r.read(offset, end-offset)
		if r.err != nil || bytes.Count(data, []byte{0}) != len(data) {
			return false
		}
		offset += int64(len(data))
	}
	return true
}
