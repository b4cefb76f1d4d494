//go:build linux

package host

import (
	"bytes"
	"context"
	"os"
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

func (h *Host) probe(ctx context.Context, d Device) (contents, error) {
	if err := d.AwaitIdle(ctx); err != nil {
		return contents{}, err
	}
	if err := h.light.Acquire(ctx, 1); err != nil {
		return contents{}, err
	}
	found, err := readContents(d)
	h.light.Release(1)
	if err != nil {
		return found, err
	}
	// Exit status 2 stands for "nothing found" and for "could not read" alike, so it proves nothing alone.
	const nothingFound, ambivalent = 2, 8
	output, err := blkid.run(ctx, h.light, "--probe", "--match-tag=TYPE", "--match-tag=PTTYPE", "--output=export", d.Path())
	switch exitCode(err) {
	case 0, nothingFound:
	case ambivalent:
		return found, errorf(UnexpectedContent, "%s holds the signatures of several formats and was left untouched; `wipefs %s` lists them", d, d)
	default:
		return found, toolFailed(err, DeviceUnreadable, "%s could not be probed and was left untouched", d)
	}
	for line := range strings.Lines(output) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), "="); key {
		case "TYPE":
			found.signature = value
		case "PTTYPE":
			found.partitionTable = value
		}
	}
	return found, nil
}

func readContents(d Device) (contents, error) {
	r, err := openUncached(d)
	if err != nil {
		return contents{}, err
	}
	defer r.close()
	found := contents{size: r.size, super: parseSuperblock(r.read(0, headLength))}
	found.formatMarked = formatMarker(r.size).presentOn(r)
	found.growthMarked = found.super.family.Ext() && growthMarker(r.size, found.super).presentOn(r)
	found.blank = found.super.family == "" && r.blank()
	return found, r.err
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
		return nil, errorf(DeviceUnreadable, "%s has only %d bytes, too few for a filesystem; it was left untouched", d, size)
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
		r.err = errorf(DeviceUnreadable, "%s cannot be read at byte %d (%v) and was left untouched; see the node's kernel log", r.file.Name(), offset, err)
		return nil
	}
	return data
}

// blank looks at both ends, where formats keep their headers, and at the
// places where they keep copies, which survive a wiped start: ext's and
// btrfs's at powers of two, XFS's at each quarter.
func (r *reader) blank() bool {
	if !r.zeros(0, mib) || !r.zeros(r.size-mib, mib) {
		return false
	}
	for offset := int64(mib); offset+pageLength <= r.size; offset *= 2 {
		if !r.zeros(offset, pageLength) {
			return false
		}
	}
	quarter := r.size / 4
	return r.zeros(quarter, pageLength) && r.zeros(2*quarter, pageLength) && r.zeros(3*quarter, pageLength)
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
