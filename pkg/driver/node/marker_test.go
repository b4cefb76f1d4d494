//go:build linux

package node_test

import (
	"bytes"
	"os"
	"testing"

	"google.golang.org/grpc/codes"
)

// The marker is an on-disk format, so it is spelt out again here.
const markerOffset = gib - 2*mib - 4096

var marker = []byte("Platter began to format this disk, and has not mounted it yet.\n")

func (d *disk) marked() bool {
	file, err := os.Open(d.device.File)
	must(d.t, err)
	defer file.Close()
	got := make([]byte, len(marker))
	_, err = file.ReadAt(got, markerOffset)
	must(d.t, err)
	return bytes.Equal(got, marker)
}

func TestInterruptedFormatStartsOverEvenOnAGrownDisk(t *testing.T) {
	each(t, filesystems, func(t *testing.T, fsType string) {
		d := newDisk(t, fsType)
		d.overwrite(markerOffset, marker)
		d.overwrite(128<<10, noise(mib))
		d.resize(3 * gib)
		d.Up(t)
		if d.marked() {
			t.Error("the marker outlived the first mount")
		}
	})
}

// Every mkfs must leave the marker in place, or a crash in its last moments would strand the volume.
func TestMarkerSurvivesMkfs(t *testing.T) {
	each(t, filesystems, func(t *testing.T, fsType string) {
		for _, size := range []int64{gib, 2 * gib, 10 * gib} {
			d := newDisk(t, fsType)
			d.resize(size)
			d.overwrite(markerOffset, marker)
			run(t, "mkfs."+fsType, "-q", "-K", d.path)
			if !d.marked() {
				t.Errorf("mkfs overwrote the marker on %d GiB", size/gib)
			}
		}
	})
}

// Another driver can mount and fill a filesystem whose marker was never cleared.
func TestFinishedFilesystemIsKeptDespiteTheMarker(t *testing.T) {
	each(t, filesystems, func(t *testing.T, fsType string) {
		d := filledDisk(t, fsType)
		d.overwrite(markerOffset, marker)
		d.Up(t)
		d.WantRecord(t)
		if d.marked() {
			t.Error("the marker was left, and would allow mkfs after later damage")
		}
	})
}

func TestMarkerAllowsNoFormatOfOthersData(t *testing.T) {
	t.Parallel()
	reused := newDisk(t, "ext4")
	reused.overwrite(markerOffset, marker)
	reused.overwrite(512, lvmLabel())
	reused.untouched(func() { wantError(t, reused.Stage(), codes.FailedPrecondition, "LVM") })
}

// Only Platter's own interrupted growth permits a repair that answers yes to everything.
func TestGrowthMarkerIsVoidOnceTheFilesystemWasMounted(t *testing.T) {
	t.Parallel()
	d := filledDisk(t, "ext4")
	d.overwrite(markerOffset, []byte("Platter began to grow this filesystem, last mounted at 1000.\n"))
	for _, command := range []string{
		"set_inode_field <7> block[DIND] 99999999", "set_super_value state 2", "set_super_value mtime @2000",
	} {
		run(t, "debugfs", "-w", "-R", command, d.path)
	}
	wantError(t, d.Stage(), codes.FailedPrecondition, "failed its check")
	run(t, "debugfs", "-w", "-R", "set_super_value mtime @1000", d.path)
	d.Up(t)
	d.WantRecord(t)
}
