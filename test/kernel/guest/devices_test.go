//go:build kernel

package guest

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/platter-csi/platter/test/kubelet"
)

func TestFirstBootDisksKeepTheirDataWhenLettersChange(t *testing.T) {
	a, b := newDisk(t, "ext4"), newDisk(t, "ext4")
	former := a.path()
	must(t, os.MkdirAll("/dev/disk/by-id", 0o755))
	for _, d := range []*disk{a, b} {
		must(t, os.Symlink("../../"+d.kernelName(), "/dev/disk/by-id/google-"+d.Name)) // and nothing will update it
		d.Up(t)
		d.Write(t)
		d.Down(t)
		d.unplug()
	}
	b.plug()
	a.plug()
	if b.path() != former {
		t.Fatalf("the second disk came back as %s, not under the first one's %s", b.path(), former)
	}
	for _, d := range []*disk{a, b} {
		d.Up(t)
		d.WantRecord(t)
		d.Down(t)
	}
}

func TestFirstBootDiskSwappedBehindTheKernelsBackIsNotUsed(t *testing.T) {
	gone, stranger := openDisk(t, "ext4", 7), openDisk(t, "ext4", 8)
	gone.plugSilently()
	gone.Up(t)
	gone.Down(t)
	gone.unplug()
	stranger.bus, stranger.target = gone.bus, gone.target
	stranger.plug()
	if page := run(t, "cat", "/sys/block/"+gone.kernelName()+"/device/vpd_pg83"); !strings.Contains(page, gone.Name) {
		t.Fatalf("sysfs has caught up, so this shows nothing: %q", page)
	}
	kubelet.WantError(t, gone.Stage(), codes.Unavailable, gone.kernelName()+" ("+stranger.Name+")")
}

// QEMU's namespaces have no vendor area, so this goes as far as reading the disk's size from Identify Namespace.
func TestFirstBootNVMeReportsItsOwnSize(t *testing.T) {
	absent := openDisk(t, "ext4", 9)
	kubelet.WantError(t, absent.Stage(), codes.Unavailable,
		"nvme0n1 (a namespace of 1073741824 bytes without a device name)",
		"nvme0n2 (a namespace of 107374182400 bytes without a device name)")
	if size := run(t, "cat", "/sys/block/nvme0n2/queue/logical_block_size"); size != "4096" {
		t.Errorf("the second namespace has blocks of %s bytes, so this shows only one format", size)
	}
}

// QEMU cannot change a namespace's size behind the kernel's back, so a SCSI disk stands in for a reused one.
func TestFirstBootStageGoesByTheDisksOwnSize(t *testing.T) {
	nextDisk++
	d := openDisk(t, "ext4", nextDisk)
	d.plugSilently()
	d.resize(3 * gib)
	if sectors := run(t, "cat", "/sys/block/"+d.kernelName()+"/size"); sectors != "2097152" {
		t.Fatalf("the kernel saw the new size unasked: %s sectors", sectors)
	}
	d.Up(t)
	d.WantSize(t, 3*gib)
	d.Down(t)
}

// A restarted plugin's container gets the pods' mounts before the staging mounts.
func TestFirstBootExt4GrowsThoughItsFirstMountIsReadOnly(t *testing.T) {
	d := newDisk(t, "ext4")
	must(t, d.Stage())
	must(t, d.Publish(pod, true))
	must(t, unix.Unmount(d.Staging(), 0))
	must(t, unix.Mount(d.path(), d.Staging(), "ext4", 0, ""))
	if first := run(t, "grep", "-m1", d.path()+" ", "/proc/mounts"); !strings.Contains(first, " ro,") {
		t.Fatalf("the first mount is writable, so this shows nothing: %s", first)
	}
	d.resize(2 * gib)
	_, err := d.Expand(pod, 2*gib)
	must(t, err)
	d.WantSize(t, 2*gib)
	d.Down(t)
}

func TestFirstBootFrozenFilesystemIsReportedAndThawed(t *testing.T) {
	for _, fsType := range []string{"ext4", "xfs"} {
		d := newDisk(t, fsType)
		d.Up(t)
		must(t, os.Chtimes(d.Staging(), time.Now().Add(-time.Hour), time.Time{}))
		run(t, "fsfreeze", "--freeze", d.Target(pod))
		d.WantHealth(t, "DEGRADED FilesystemFrozen")
		d.Down(t)
	}
}

func TestFirstBootMountedFilesystemsGrowAfterARescan(t *testing.T) {
	for _, kind := range []string{"ext4", "ext3", "ext2", "xfs", "btrfs", "block"} {
		t.Run(kind, func(t *testing.T) {
			nextDisk++
			d := openDisk(t, kind, nextDisk)
			d.plugSilently()
			d.Up(t)
			d.Write(t)
			d.resize(2 * gib)
			if sectors := run(t, "cat", "/sys/block/"+d.kernelName()+"/size"); sectors != "2097152" {
				t.Fatalf("the kernel saw the new size unasked: %s sectors", sectors)
			}
			if got, err := d.Expand(pod, 2*gib); got != 2*gib || err != nil {
				t.Fatalf("got %d, %v", got, err)
			}
			d.WantSize(t, 2*gib)
			d.WantRecord(t)
			d.Down(t)
		})
	}
}

func TestFirstBootStageGrowsExt4Online(t *testing.T) {
	d := newDisk(t, "ext4")
	d.Up(t)
	d.Write(t)
	d.Down(t)
	d.resize(3 * gib) // before the unplug: QEMU 7.2 crashes if it resizes a disk that it is still letting go of
	d.unplug()
	d.plug()
	d.Up(t)
	d.WantSize(t, 3*gib)
	d.WantRecord(t)
	if !strings.Contains(run(t, "dmesg"), "EXT4-fs ("+d.kernelName()+"): resized filesystem to 786432") {
		t.Error("it grew offline, which a crash can interrupt")
	}
}

func TestFirstBootPartitions(t *testing.T) {
	d := newDisk(t, "ext4")
	cmd := exec.Command("/bin/sfdisk", "--quiet", d.path())
	cmd.Stdin = strings.NewReader("label: gpt\n,100M\n,500M\n")
	must(t, cmd.Run())
	kubelet.WantError(t, d.Stage(), codes.FailedPrecondition, "gpt partition table")
	d.Context = map[string]string{"partition": "2"}
	d.Options = []string{"read_ahead_kb=1024"}
	d.Up(t)
	d.Write(t)
	d.WantHealth(t)
	if got := d.TotalBytes(t, pod); got < 400<<20 || got > 500<<20 {
		t.Errorf("the pod sees %d bytes", got)
	}
	if got := run(t, "cat", "/sys/block/"+d.kernelName()+"/queue/read_ahead_kb"); got != "1024" {
		t.Errorf("the read-ahead is %s", got)
	}
	d.Down(t)
}

// This process stands where the kubelet does, outside the plugin's mount namespace.
func TestFirstBootReadOnlyHoldsOutsideThePluginsContainer(t *testing.T) {
	for kind, file := range map[string]string{"ext4": "file", "block": ""} {
		d := newDisk(t, kind)
		must(t, d.Stage())
		must(t, d.Publish(pod, true))
		err := os.WriteFile(d.Target(pod, file), []byte("x"), 0o600)
		if !errors.Is(err, unix.EROFS) && !errors.Is(err, unix.EPERM) {
			t.Errorf("%s: a write gave %v", kind, err)
		}
		d.Down(t)
		d.Up(t)
		d.Write(t)
		d.Down(t)
	}
}

func TestFirstBootErrorsMakeAVolumeUnhealthy(t *testing.T) {
	d := newDisk(t, "ext4")
	d.Options = []string{"errors=remount-ro"}
	d.Up(t)
	must(t, os.WriteFile("/sys/fs/ext4/"+d.kernelName()+"/trigger_fs_error", []byte("test"), 0))
	d.WantHealth(t, "DEGRADED FilesystemReadOnly")
	kubelet.WantError(t, d.Publish("next", false), codes.FailedPrecondition, "gone read-only")
	d.Down(t)
	d.Up(t)
	d.WantHealth(t)

	must(t, os.WriteFile("/sys/block/"+d.kernelName()+"/device/state", []byte("offline\n"), 0))
	d.WantHealth(t, "INACCESSIBLE DeviceUnreadable")
	d.Down(t)
	kubelet.WantError(t, d.Stage(), codes.Unavailable)
}

func TestFirstBootDiskPulledWhileMounted(t *testing.T) {
	for _, kind := range []string{"ext4", "xfs", "block"} {
		t.Run(kind, func(t *testing.T) {
			d := newDisk(t, kind)
			d.Up(t)
			d.Write(t)
			d.unplug()
			d.WantHealth(t, "INACCESSIBLE DeviceMissing")
			d.plug()
			d.Up(t)
			d.WantRecord(t)
			d.Down(t)
		})
	}
}

func TestFirstBootBtrfsCopyIsNeverTakenForItsSource(t *testing.T) {
	source, clone := newDisk(t, "btrfs"), newDisk(t, "btrfs")
	source.Up(t)
	source.Write(t)
	source.Down(t)
	run(t, "dd", "if="+source.path(), "of="+clone.path(), "bs=1M", "count=150", "conv=fsync")
	source.Up(t)
	if err := clone.Stage(); err != nil {
		kubelet.WantError(t, err, codes.Internal, "Linux 6.7")
	} else {
		clone.Up(t)
		must(t, os.Remove(clone.Target(pod, "record")))
	}
	source.WantRecord(t)
}

func TestSecondBootSELinuxContextLabelsTheVolume(t *testing.T) {
	const label = "system_u:object_r:container_file_t:s0:c0,c2"
	must(t, unix.Mount("selinuxfs", "/sys/fs/selinux", "selinuxfs", 0, ""))
	policy, err := os.ReadFile("/etc/selinux.policy")
	must(t, err)
	must(t, os.WriteFile("/sys/fs/selinux/load", policy, 0))
	nextDisk = 37 // past those of the first boot
	for _, fsType := range []string{"ext4", "xfs"} {
		d := newDisk(t, fsType)
		d.Options = []string{"noatime", `context="` + label + `"`}
		d.Up(t)
		d.Write(t)
		got := make([]byte, 128)
		n, err := unix.Getxattr(d.Target(pod, "record"), "security.selinux", got)
		if err != nil || strings.TrimRight(string(got[:n]), "\x00") != label {
			t.Errorf("%s: the file's label is %q (%v)", fsType, got, err)
		}
	}
}
