//go:build linux

package node_test

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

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
	name := run(d.t, "sh", "-c", `basename "$(dirname "$(readlink -f /sys/dev/block/$0/size)")"`,
		fmt.Sprint(m.Major, ":", m.Minor))
	must(d.t, os.WriteFile("/sys/fs/ext4/"+name+"/trigger_fs_error", []byte("test"), 0))
	eventually(d.t, "the error to be recorded", func() bool {
		return strings.Contains(run(d.t, "dumpe2fs", "-h", d.path), "with errors")
	})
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
		wantText(t, d.plugin.scrape(), d.unhealthy("FilesystemReadOnly"))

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
	wantText(t, d.plugin.scrape(), d.unhealthy("FilesystemErrors"))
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

// freeze leaves the filesystem as a backup hook that died long ago would.
func freeze(t *testing.T, path string) {
	t.Helper()
	must(t, os.Chtimes(path, time.Now().Add(-time.Hour), time.Time{}))
	run(t, "fsfreeze", "--freeze", path)
}

func TestFrozenFilesystemIsReportedAndThawedBeforeItIsUnmounted(t *testing.T) {
	each(t, filesystems, func(t *testing.T, fsType string) {
		d := filledDisk(t, fsType)
		d.Options = []string{"noatime"}
		d.Up(t)
		must(t, os.Chtimes(d.Staging(), time.Now().Add(-time.Hour), time.Time{}))
		d.WantHealth(t)
		freeze(t, d.Target(pod))
		defer func() { _ = exec.Command("fsfreeze", "--unfreeze", d.Staging()).Run() }() // in case the test fails
		d.WantHealth(t, "DEGRADED FilesystemFrozen")
		d.Down(t)
		d.Up(t)
		d.Write(t)
		d.WantHealth(t)
	})
}

func TestFrozenFilesystemIsThawedWhenItsLastPodLeaves(t *testing.T) {
	each(t, filesystems, func(t *testing.T, fsType string) {
		d := filledDisk(t, fsType)
		d.Up(t)
		must(t, d.Publish("backup", false))
		freeze(t, d.Target("backup"))
		defer func() { _ = exec.Command("fsfreeze", "--unfreeze", d.Staging()).Run() }() // in case the test fails
		must(t, d.Unpublish(pod))
		d.WantHealth(t, "DEGRADED FilesystemFrozen")
		must(t, d.Unpublish("backup"))
		d.WantHealth(t)
		d.Up(t)
		d.Write(t)
	})
}

func TestFilesystemThatAnotherDriverUnmountedWhileFrozenServesAgain(t *testing.T) {
	t.Parallel()
	d := filledDisk(t, "ext4")
	must(t, d.Stage())
	freeze(t, d.Staging())
	must(t, unix.Unmount(d.Staging(), 0))
	d.Up(t)
	d.Write(t)
	d.Down(t)
}

// The disk's file is on a frozen filesystem, so one write blocks the loop device, and every read queues behind it.
// This runs alone, since it counts goroutines.
func TestHungDiskIsUnhealthyAndHoldsUpNoScrape(t *testing.T) {
	holder := filledDisk(t, "xfs")
	holder.Up(t)
	d, healthy := holder.plugin.newDisk(t, "block"), holder.plugin.newDisk(t, "ext4")
	d.detach()
	d.device.File = holder.Target(pod, "image")
	run(t, "truncate", "--size=1G", d.device.File)
	d.attach()
	d.Up(t)
	d.WantHealth(t)
	healthy.Up(t)

	run(t, "fsfreeze", "--freeze", holder.Staging())
	writer := exec.Command("dd", "if=/dev/zero", "of="+d.path, "bs=4k", "count=1", "seek=9", "oflag=direct")
	must(t, writer.Start())
	thaw := sync.OnceFunc(func() {
		run(t, "fsfreeze", "--unfreeze", holder.Staging())
		must(t, writer.Wait())
	})
	defer thaw()

	hung := d.unhealthy("DeviceUnresponsive")
	eventually(t, "the disk to be reported", func() bool { return strings.Contains(d.plugin.scrape(), hung) })
	for range 20 {
		wantText(t, d.plugin.scrape(), hung)
	}
	d.WantHealth(t, "INACCESSIBLE DeviceUnresponsive")
	healthy.WantHealth(t)
	stacks := make([]byte, mib)
	if n := strings.Count(string(stacks[:runtime.Stack(stacks, true)]), ".readDirect("); n != 1 {
		t.Errorf("%d reads wait for the disk", n)
	}

	thaw()
	eventually(t, "the disk to recover", func() bool { return !strings.Contains(d.plugin.scrape(), hung) })
	d.Down(t)
}

// unhealthy is the sample for a volume whose PVC is not known.
func (d *disk) unhealthy(reason string) string {
	return fmt.Sprintf(`platter_node_volume_unhealthy{namespace="",persistentvolumeclaim="",reason=%q,volume_id=%q} 1`,
		reason, d.ID())
}
