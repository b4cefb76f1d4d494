//go:build linux

package node_test

import (
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
)

func (d *disk) wantSize(bytes int64) {
	d.t.Helper()
	if got := d.TotalBytes(d.t, pod); got < bytes*9/10 || got > bytes {
		d.t.Fatalf("the pod sees %d bytes, want nearly %d", got, bytes)
	}
}

func TestStageGrowsARestoreToItsDisk(t *testing.T) {
	each(t, filesystems, func(t *testing.T, fsType string) {
		d := filledDisk(t, fsType)
		d.resize(3 * gib)
		d.Up(t)
		d.wantSize(3 * gib)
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
		d.wantSize(2 * gib)
		d.WantRecord(t)
	})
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
		reply, err := d.Node.NodeExpandVolume(t.Context(), &csi.NodeExpandVolumeRequest{VolumeId: d.ID(), VolumePath: d.Staging(), VolumeCapability: d.Capability()})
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
	d.wantSize(2 * gib)
	d.WantRecord(t)
	d.WantHealth(t)
}
