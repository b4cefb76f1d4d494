//go:build linux

package node_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
)

// These tests change the PATH, and so run alone.

// wrap puts a script in front of a tool, which $real names. It returns a folder that the script knows as $dir.
func wrap(t *testing.T, tool, script string) string {
	t.Helper()
	path, err := exec.LookPath(tool)
	must(t, err)
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, tool), fmt.Appendf(nil, "#!/bin/sh\nreal=%s dir=%s\n%s\n", path, dir, script),
		0o700))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	return dir
}

// gate holds each run of a tool until open is called, and counts the runs that began.
func gate(t *testing.T, tool string) (began func() int, open func()) {
	dir := wrap(t, tool, `: > $dir/began.$$; until [ -e $dir/open ]; do sleep 0.02; done; exec $real "$@"`)
	open = func() { must(t, os.WriteFile(dir+"/open", nil, 0o600)) }
	return func() int { runs, _ := filepath.Glob(dir + "/began.*"); return len(runs) }, open
}

func TestFailedCheckNeverMountsOrFormats(t *testing.T) {
	for script, says := range map[string]string{
		"echo inode 12 is bad; exit 4":   "inode 12 is bad",
		"echo cannot read; exit 8":       "cannot read",
		"echo both; exit 12":             "take a snapshot",
		"kill -9 $$":                     "memory limit",
		"yes | head -c 20000000; exit 4": "failed its check",
	} {
		t.Run(says, func(t *testing.T) {
			d := filledDisk(t, "ext4")
			wrap(t, "e2fsck", script)
			d.untouched(func() {
				err := d.Stage()
				wantError(t, err, codes.FailedPrecondition, says)
				if len(err.Error()) > 2000 {
					t.Errorf("the message has %d bytes", len(err.Error()))
				}
			})
		})
	}
}

func TestProbeThatFindsNothingProvesNothing(t *testing.T) {
	d := filledDisk(t, "ext4")
	wrap(t, "blkid", "exit 2")
	d.untouched(func() { wantError(t, d.Stage(), codes.FailedPrecondition) })
	d.overwrite(markerOffset, marker)
	d.untouched(func() { wantError(t, d.Stage(), codes.FailedPrecondition) })
}

func TestDeadlineDoesNotStopACheck(t *testing.T) {
	d := filledDisk(t, "ext4")
	began, open := gate(t, "e2fsck")
	defer open()
	hasty := *d
	hasty.Timeout = 100 * time.Millisecond
	for began() == 0 {
		wantError(t, hasty.Stage(), codes.DeadlineExceeded)
	}
	open()
	d.Up(t)
	d.WantRecord(t)
	if began() != 1 {
		t.Errorf("the check ran %d times", began())
	}
}

func TestFormatsAreCappedWhileOtherCallsFlow(t *testing.T) {
	running := newDisk(t, "ext4")
	running.Up(t)
	began, open := gate(t, "mke2fs")
	defer open()
	var stages errgroup.Group
	for range 30 {
		stages.Go(running.plugin.newDisk(t, "ext4").Stage)
	}
	eventually(t, "the queue to fill", func() bool { return began() >= 8 })

	waiter := running.plugin.newDisk(t, "ext4")
	waiter.Timeout = 100 * time.Millisecond
	wantError(t, waiter.Stage(), codes.DeadlineExceeded)
	waiter.Timeout = 0
	must(t, waiter.Unstage()) // it gave up its place and its lock
	running.TotalBytes(t, pod)
	running.Down(t)
	if began() != 8 {
		t.Errorf("%d formats ran at once", began())
	}
	open()
	must(t, stages.Wait())
}

func TestLongCheckHoldsUpNoHealthyVolume(t *testing.T) {
	first := filledDisk(t, "ext4")
	second, healthy := first.copyOf(false), first.plugin.newDisk(t, "ext4")
	began, open := gate(t, "e2fsck")
	defer open()
	var stages errgroup.Group
	for _, d := range []*disk{first, second} {
		run(t, "debugfs", "-w", "-R", "set_super_value state 2", d.path)
		stages.Go(d.Stage)
	}
	eventually(t, "a check to begin", func() bool { return began() > 0 })
	healthy.Up(t)
	if began() != 1 {
		t.Errorf("%d full checks ran at once", began())
	}
	open()
	must(t, stages.Wait())
}

func TestFailedFormatIsTriedAgain(t *testing.T) {
	d := newDisk(t, "ext4")
	dir := wrap(t, "mke2fs",
		`$real "$@"; [ -e $dir/mended ] && exit; for last; do :; done; dd if=/dev/zero of=$last bs=4k count=1; exit 1`)
	wantError(t, d.Stage(), codes.Internal, "will start over")
	must(t, os.WriteFile(dir+"/mended", nil, 0o600))
	d.Up(t)
}

func TestGrownFilesystemIsNotGrownAgain(t *testing.T) {
	for fsType, tool := range map[string]string{"xfs": "xfs_growfs", "btrfs": "btrfs"} {
		d := newDisk(t, fsType)
		d.Up(t)
		began, open := gate(t, tool)
		open()
		for i, size := range []int64{2 * gib, 3 * gib} {
			d.resize(size)
			for range 2 {
				_, err := d.Expand(pod, size)
				must(t, err)
				d.Up(t)
			}
			d.WantSize(t, size)
			if began() != i+1 {
				t.Errorf("%s ran %d times for %d growths", tool, began(), i+1)
			}
		}
	}
}

func TestFailedStageLeavesNothingMounted(t *testing.T) {
	d := newDisk(t, "ext4")
	d.Options = []string{"read_ahead_kb=64"}
	must(t, os.Remove("/sys/block/"+filepath.Base(d.path)+"/queue")) // the guest's link, not the kernel's folder
	wantError(t, d.Stage(), codes.Internal, "read_ahead_kb")
	if len(mountsAt(t, d.Staging())) > 0 {
		t.Error("the kubelet would let a mounted disk be detached")
	}
}

func TestMissingToolIsNamedAndSparesTheOtherFilesystems(t *testing.T) {
	needMachine(t)
	dir := t.TempDir()
	for _, tool := range []string{
		"blkid", "mount", "umount", "mke2fs", "e2fsck", "resize2fs", "xfs_growfs", "mkfs.btrfs", "btrfs",
	} {
		path, err := exec.LookPath(tool)
		must(t, err)
		must(t, os.Symlink(path, filepath.Join(dir, tool)))
	}
	t.Setenv("PATH", dir)
	p := newPlugin(t, "")
	wantText(t, p.log.String(), `msg="missing tool" tool=mkfs.xfs`)
	wantText(t, p.scrape(), `platter_node_missing_tool{tool="mkfs.xfs"} 1`)
	reply, err := p.NodeGetStorageHealth(t.Context(), &csi.NodeGetStorageHealthRequest{})
	must(t, err)
	got := reply.GetBackendHealth()
	if len(got) != 1 || got[0].GetVolumeCapability().GetMount().GetFsType() != "xfs" ||
		!strings.Contains(got[0].GetMessage(), "xfsprogs") {
		t.Errorf("got %v", got)
	}
	wantError(t, p.newDisk(t, "xfs").Stage(), codes.Internal, "mkfs.xfs is not installed")
	p.newDisk(t, "ext4").Up(t)
}
