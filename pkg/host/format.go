//go:build linux

package host

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/platter-csi/platter/pkg/filesystem"
)

// marker tells an interrupted mkfs from damaged data. It is on the disk from
// before mkfs starts until before the first mount. Disks outlive releases, so
// neither its text nor its place may change.
var marker = append([]byte("Platter began to format this disk, and has not mounted it yet.\n"), make([]byte, pageLength)...)[:pageLength]

// markerOffset is in space that each mkfs leaves free: short of the last
// 2 MiB, which they wipe, and at the far end of a block group. It stays the
// same when a disk grows, since no disk is smaller than 1 GiB.
func markerOffset(size int64) int64 {
	return min(size, gib)/pageLength*pageLength - 2*mib - pageLength
}

// heavyFormatBytes is the size from which mkfs takes more than a few MiB of memory.
const heavyFormatBytes = 1 << 40

// format leaves the marker for the caller to clear.
func (h *Host) format(ctx context.Context, v Volume, found contents) error {
	if err := writePage(v.Device, markerOffset(found.size), marker); err != nil {
		return errorf(FormatFailed, "cannot write to %s: %v", v.Device, err)
	}
	queue := h.light
	if found.size >= heavyFormatBytes {
		queue = h.heavy
	}
	tool, args := mkfsCommand(v.fsType(), v.Format, found.marked)
	if _, err := tool.run(ctx, queue, append(args, v.Device.Path())...); err != nil {
		return toolFailed(err, FormatFailed, "formatting %s as %s failed, and will start over", v.Device, v.fsType())
	}
	h.log.InfoContext(ctx, "formatted", "device", v.Device.Path(), "filesystem", v.fsType(), "again", found.marked)
	return nil
}

// mkfsCommand never discards: that would take the marker along, and the disk
// is empty. Only the remains of Platter's own attempt are overwritten by force.
func mkfsCommand(t filesystem.Type, o filesystem.Options, again bool) (Tool, []string) {
	args := []string{"-q"}
	option := func(flag, format string, value int64) {
		if value != 0 {
			args = append(args, flag, fmt.Sprintf(format, value))
		}
	}
	if t.Ext() {
		option("-b", "%d", o.BlockSize)
		option("-I", "%d", o.InodeSize)
		option("-i", "%d", o.BytesPerInode)
		extended := "nodiscard"
		if t == filesystem.Ext4 {
			// Its journal has checksums, so old bytes cannot pass for a transaction.
			extended += ",lazy_journal_init=1"
		}
		return mke2fs, append(args, "-t", string(t), "-m", "0", "-E", extended)
	}
	args = append(args, "-K")
	if again {
		args = append(args, "-f")
	}
	if t == filesystem.XFS {
		option("-b", "size=%d", o.BlockSize)
		option("-i", "size=%d", o.InodeSize)
		return mkfsXFS, args
	}
	option("-s", "%d", o.BlockSize)
	return mkfsBtrfs, args
}

// clearMarker looks first: had mkfs put something in that place, zeros would destroy it.
func clearMarker(d Device) error {
	found, err := readContents(d)
	if err != nil || !found.marked {
		return err
	}
	if err := writePage(d, markerOffset(found.size), make([]byte, pageLength)); err != nil {
		return errorf(FormatFailed, "cannot finish formatting %s: %v", d, err)
	}
	return nil
}

func writePage(d Device, offset int64, page []byte) error {
	file, err := os.OpenFile(d.Path(), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(page, offset)
	return errors.Join(err, file.Sync(), file.Close())
}
