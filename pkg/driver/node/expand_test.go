//go:build linux

package node_test

import (
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
)

func TestStageGrowsARestoreToItsDisk(t *testing.T) {
	each(t, filesystems, func(t *testing.T, fsType string) {
		d := filledDisk(t, fsType)
		d.resize(3 * gib)
		d.Up(t)
		d.WantSize(t, 3*gib)
		d.WantRecord(t)
		if got, err := d.Expand(pod, 3*gib); got != 3*gib || err != nil {
			t.Errorf("a further expansion gave %d, %v", got, err)
		}
	})
}

// Mounted ext4 needs CAP_SYS_RESOURCE to grow; test/kernel covers it.
func TestMountedFilesystemGrowsAlsoThroughAReader(t *testing.T) {
	each(t, []string{"xfs", "btrfs"}, func(t *testing.T, fsType string) {
		d := filledDisk(t, fsType)
		must(t, d.Stage())
		must(t, d.Publish(pod, true))
		d.resize(2 * gib)
		for range 2 {
			if got, err := d.Expand(pod, 2*gib); got != 2*gib || err != nil {
				t.Fatalf("got %d, %v", got, err)
			}
		}
		d.WantSize(t, 2*gib)
		d.WantRecord(t)
	})
}

func TestMountedExt4GrowsOrSaysWhatItLacks(t *testing.T) {
	t.Parallel()
	d := newDisk(t, "ext4")
	d.Up(t)
	d.resize(2 * gib)
	_, err := d.Expand(pod, 2*gib)
	if permitted, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_SYS_RESOURCE, 0, 0, 0); permitted == 0 {
		wantError(t, err, codes.Internal, "CAP_SYS_RESOURCE", "restarted")
		d.Down(t)
		d.Up(t)
	}
	d.WantSize(t, 2*gib)
}

func TestExpandFailsUntilTheDiskHasGrown(t *testing.T) {
	t.Parallel()
	d := newDisk(t, "xfs")
	d.Up(t)
	_, err := d.Expand(pod, 2*gib)
	wantError(t, err, codes.Unavailable, "not yet")
	_, err = d.Expand("nobody", gib)
	wantError(t, err, codes.NotFound)
}

func TestExpandLeavesABlockVolumesFilesystemAlone(t *testing.T) {
	t.Parallel()
	d := filledDisk(t, "ext4")
	d.Block = true
	d.resize(2 * gib)
	d.untouched(func() {
		must(t, d.Stage())
		reply, err := d.Node.NodeExpandVolume(t.Context(), &csi.NodeExpandVolumeRequest{
			VolumeId: d.ID(), VolumePath: d.Staging(), VolumeCapability: d.Capability(),
		})
		if reply.GetCapacityBytes() != 2*gib {
			t.Errorf("before publishing: %v, %v", reply, err)
		}
		d.Up(t)
		if got, err := d.Expand(pod, 2*gib); got != 2*gib {
			t.Errorf("without a capability: %d, %v", got, err)
		}
	})
}

func TestErrorsThatBlockGrowthAreCheckedAtTheNextStage(t *testing.T) {
	t.Parallel()
	d := filledDisk(t, "ext4")
	d.Up(t)
	d.reportError()
	d.resize(2 * gib)
	_, err := d.Expand(pod, 2*gib)
	wantError(t, err, codes.Internal, "offline check")
	must(t, d.Stage())
	d.WantHealth(t, "DEGRADED FilesystemErrors", "DEGRADED FilesystemNotGrown")

	d.Down(t)
	d.Up(t)
	d.WantSize(t, 2*gib)
	d.WantRecord(t)
	d.WantHealth(t)
}
