//go:build linux

package host

import (
	"context"
	"fmt"

	"github.com/platter-csi/platter/internal/filesystem"
)

// heavyFormatBytes is the size from which mkfs takes more than a few MiB of memory.
const heavyFormatBytes = 1 << 40

func (h *Host) format(ctx context.Context, v Volume, found contents) error {
	marker := formatMarker(found.size)
	if err := marker.set(v.Device); err != nil {
		return err
	}
	queue := h.light
	if found.size >= heavyFormatBytes {
		queue = h.heavy
	}
	tool, args := mkfsCommand(v.fsType(), v.Format, found.formatMarked)
	if _, err := tool.run(ctx, queue, append(args, v.Device.Path())...); err != nil {
		return toolFailed(err, FormatFailed, "formatting %s as %s failed, and will start over", v.Device, v.fsType())
	}
	h.log.InfoContext(ctx, "formatted",
		"device", v.Device.Path(), "filesystem", v.fsType(), "again", found.formatMarked)
	return marker.clear(v.Device)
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
