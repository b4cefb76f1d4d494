//go:build linux

package node_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
)

// shutDown stops ext4 or XFS as a fatal error would.
func shutDown(t *testing.T, path string) {
	t.Helper()
	const goingDown, flushLog = 0x8004587d, 1
	folder, err := os.Open(path)
	must(t, err)
	defer folder.Close()
	must(t, unix.IoctlSetPointerInt(int(folder.Fd()), goingDown, flushLog))
}

// reportError makes a mounted ext4 act as if it had found damage.
func (d *disk) reportError() {
	m := onlyMount(d.t, d.Staging())
	name := run(d.t, "sh", "-c", `basename "$(dirname "$(readlink -f /sys/dev/block/$0/size)")"`, fmt.Sprint(m.Major, ":", m.Minor))
	must(d.t, os.WriteFile("/sys/fs/ext4/"+name+"/trigger_fs_error", []byte("test"), 0))
	eventually(d.t, "the error to be recorded", func() bool { return strings.Contains(run(d.t, "dumpe2fs", "-h", d.path), "with errors") })
}

func TestFilesystemGoneReadOnlyIsNotHandedToTheNextPod(t *testing.T) {
	each(t, []string{"by errors", "by hand"}, func(t *testing.T, cause string) {
		d := filledDisk(t, "ext4")
		d.Options = []string{"errors=remount-ro"}
		d.Up(t)
		if cause == "by hand" {
			run(t, "mount", "-o", "remount,ro", d.Staging())
		} else {
			d.reportError()
		}
		d.restartPlugin()
		wantError(t, d.Publish("next", false), codes.FailedPrecondition, "gone read-only", "restart")
		d.WantHealth(t, "DEGRADED FilesystemReadOnly")
		wantText(t, d.plugin.scrape(), `platter_node_volume_unhealthy{reason="FilesystemReadOnly",volume_id="`+d.ID()+`"} 1`)

		must(t, d.Publish("rescuer", true))
		must(t, d.Unpublish("rescuer"))
		d.Down(t)
		d.Up(t)
		d.WantRecord(t)
		d.Write(t)
		d.WantHealth(t)
	})
}

func TestShutDownFilesystemIsReportedAndMountedAfresh(t *testing.T) {
	each(t, []string{"ext4", "xfs"}, func(t *testing.T, fsType string) {
		d := filledDisk(t, fsType)
		d.Up(t)
		shutDown(t, d.Staging())
		d.WantHealth(t, "INACCESSIBLE FilesystemShutDown")
		wantError(t, d.Publish("next", false), codes.FailedPrecondition, "shut down")
		wantError(t, d.Stage(), codes.FailedPrecondition, "shut down")
		must(t, d.Unpublish(pod))
		d.Up(t)
		d.WantRecord(t)
		d.WantHealth(t)
	})
}

func TestRecordedErrorsShowInMetricsAfterARestart(t *testing.T) {
	t.Parallel()
	d := filledDisk(t, "ext4")
	d.Up(t)
	d.reportError()
	d.restartPlugin()
	d.TotalBytes(t, pod) // the kubelet asks every minute
	wantText(t, d.plugin.scrape(), `platter_node_volume_unhealthy{reason="FilesystemErrors"`)
	d.WantHealth(t, "DEGRADED FilesystemErrors")
	d.Down(t)
	if page := d.plugin.scrape(); strings.Contains(page, "unhealthy") {
		t.Errorf("an unstaged volume is still reported:\n%s", page)
	}
}

// This runs alone: unlike Linux, the guest would give the dead mount's letter to another test's disk.
func TestDiskPulledWhileMounted(t *testing.T) {
	for _, kind := range []string{"ext4", "xfs", "block"} {
		t.Run(kind, func(t *testing.T) {
			d := filledDisk(t, kind)
			d.Options = map[string][]string{"ext4": {"noinit_itable"}}[kind] // no background write races with the pull
			d.Up(t)
			d.detach()
			d.WantHealth(t, "INACCESSIBLE DeviceMissing")
			_, err := d.Stats(pod)
			wantError(t, err, codes.Unavailable, "has left this node")

			d.attach()
			d.Up(t) // replaces the dead mounts
			d.WantRecord(t)
			d.WantHealth(t)
			d.detach()
			d.Down(t)
		})
	}
}

func TestHealthOfUnknownVolume(t *testing.T) {
	t.Parallel()
	d := newDisk(t, "ext4")
	d.WantHealth(t)
	d.detach()
	_, err := d.Node.NodeGetVolumeHealth(t.Context(), &csi.NodeGetVolumeHealthRequest{VolumeId: d.ID()})
	wantError(t, err, codes.NotFound)
}
