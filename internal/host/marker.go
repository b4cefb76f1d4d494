//go:build linux

package host

import (
	"bytes"
	"errors"
	"fmt"
	"os"
)

// A marker is a page on the disk that tells Platter's own unfinished work from
// damaged data. It is synced before the work starts, and cleared before the
// next mount. One on the node would go stale once the disk was used elsewhere.
// Disks outlive releases, so no marker's text or place may change.
type marker struct {
	offset int64
	text   string
}

// markerPlace is left free by each mkfs: it is short of the last 2 MiB, which
// they wipe, and at the far end of a block group.
func markerPlace(end int64) int64 { return end/pageLength*pageLength - 2*mib - pageLength }

// formatMarker stays in its place when a disk grows, since no disk is smaller than 1 GiB.
func formatMarker(deviceSize int64) marker {
	const text = "Platter began to format this disk, and has not mounted it yet.\n"
	return marker{markerPlace(min(deviceSize, gib)), text}
}

// growthMarker lies in the space that is being added. Any later mount, by anyone, makes it void.
func growthMarker(deviceSize int64, super superblock) marker {
	text := fmt.Sprintf("Platter began to grow this filesystem, last mounted at %d.\n", super.lastMount)
	return marker{markerPlace(deviceSize), text}
}

func (m marker) page() []byte { return append([]byte(m.text), make([]byte, pageLength-len(m.text))...) }

func (m marker) presentOn(r *reader) bool { return bytes.Equal(r.read(m.offset, pageLength), m.page()) }

func (m marker) set(d Device) error { return writePage(d, m.offset, m.page()) }

// clear looks first: had a tool put something in that place, zeros would destroy it.
func (m marker) clear(d Device) error {
	r, err := openUncached(d)
	if err != nil {
		return err
	}
	defer r.close()
	if !m.presentOn(r) {
		return r.err
	}
	return writePage(d, m.offset, make([]byte, pageLength))
}

func writePage(d Device, offset int64, page []byte) error {
	file, err := os.OpenFile(d.Path(), os.O_WRONLY, 0)
	if err == nil {
		_, err = file.WriteAt(page, offset)
		err = errors.Join(err, file.Sync(), file.Close())
	}
	if err != nil {
		return errorf(DeviceUnreadable, "%s cannot be written (%v); see the node's kernel log", d, err)
	}
	return nil
}
