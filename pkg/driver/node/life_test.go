//go:build linux

package node_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/test/need"
)

func TestDataSurvivesAMoveAndEveryCallRepeats(t *testing.T) {
	each(t, append([]string{"block"}, filesystems...), func(t *testing.T, kind string) {
		d := newDisk(t, kind)
		d.Up(t)
		d.Up(t)
		if got := onlyMount(t, d.Target(pod)).FSType; !d.Block && got != kind {
			t.Errorf("mounted as %s", got)
		}
		d.Write(t)
		d.WantHealth(t)
		d.Down(t)
		d.Down(t)
		for _, path := range []string{d.Target(pod), d.Staging()} {
			if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("%s is left: %v", path, err)
			}
		}
		d.detach()
		d.attach()
		d.restartPlugin()
		d.Up(t)
		d.WantRecord(t)
		d.Down(t)
	})
}

func TestFilesystemTypeComesFromCapabilityThenContextThenDisk(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ capability, context, want string }{
		{"", "", "ext4"}, {"", "xfs", "xfs"}, {" XFS ", "btrfs", "xfs"},
	} {
		d := newDisk(t, c.capability)
		d.Context = map[string]string{"fstype": c.context}
		must(t, d.Stage())
		must(t, d.Unstage())
		d.FSType, d.Context = "", nil
		must(t, d.Stage())
		if got := onlyMount(t, d.Staging()).FSType; got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestOlderExtServesAnExt4Volume(t *testing.T) {
	each(t, []string{"ext2", "ext3"}, func(t *testing.T, older string) {
		d := newDisk(t, "ext4")
		run(t, "mke2fs", "-q", "-t", older, "-L", "kept", d.path)
		d.Up(t)
		d.Up(t)
		wantText(t, run(t, "e2label", d.path), "kept")
	})
}

func TestFormatOptionsReachTheFilesystem(t *testing.T) {
	t.Parallel()
	ext := newDisk(t, "ext4")
	ext.Context = map[string]string{"block-size": "2048", "inode-size": "512", "bytes-per-inode": "1048576"}
	ext.Up(t)
	wantText(t, strings.Join(strings.Fields(run(t, "dumpe2fs", "-h", ext.path)), " "),
		"Block size: 2048 ", "Inode size: 512 ", "Inode count: 1024 ", "Reserved block count: 0 ")

	xfs := newDisk(t, "xfs")
	xfs.Context = map[string]string{"block-size": "2048", "inode-size": "1024"}
	xfs.Up(t)
	wantText(t, run(t, "xfs_info", xfs.Staging()), "isize=1024", "bsize=2048")

	bad := newDisk(t, "xfs")
	bad.Context = map[string]string{"bytes-per-inode": "4096"}
	bad.untouched(func() { wantError(t, bad.Stage(), codes.Internal, "bytes-per-inode does not apply to xfs") })
}

func TestMountOptions(t *testing.T) {
	t.Parallel()
	d := newDisk(t, "ext4")
	d.Options = []string{
		"defaults, NoAtime ", "nodev,noexec,exec,discard", "commit=17", "read_ahead_kb=2048", "x-note",
		"btrfs-bdi-read_ahead_kb=1",
	}
	d.Up(t)
	for _, path := range []string{d.Staging(), d.Target(pod)} {
		m := onlyMount(t, path)
		wantText(t, m.VFSOptions, "discard", "commit=17")
		if m.Options != "rw,nodev,noatime" {
			t.Errorf("%s has options %s", path, m.Options)
		}
	}
	wantText(t, run(t, "cat", "/sys/block/"+filepath.Base(d.path)+"/queue/read_ahead_kb"), "2048")
	d.Down(t)

	d.Options = []string{"no-such-option=secret"}
	err := d.Stage()
	wantError(t, err, codes.Internal, "no-such-option", "mountOptions")
	if strings.Contains(err.Error()+d.plugin.log.String(), "secret") {
		t.Errorf("an option's value was given away: %v", err)
	}
}

func TestOptionsOfTheMountCommandWork(t *testing.T) {
	t.Parallel()
	d := newDisk(t, "ext4")
	d.Options = []string{"shared", "owner", "nofail", "lazytime"}
	d.Up(t)
	staged := onlyMount(t, d.Staging())
	wantText(t, staged.Optional+" "+staged.VFSOptions, "shared:", "lazytime")
	wantText(t, onlyMount(t, d.Target(pod)).Options, "nosuid,nodev")
	d.Down(t)
}

// This runs alone, since it covers /run/mount, where mount prepares a subdirectory, as the chart's emptyDir does.
func TestSubdirOptionIsHonoured(t *testing.T) {
	d := newDisk(t, "xfs")
	need.That(t, unix.Mount("tmpfs", "/run/mount", "tmpfs", 0, "") == nil, "the directory /run/mount")
	defer func() { must(t, unix.Unmount("/run/mount", unix.MNT_DETACH)) }()
	d.Up(t)
	d.Write(t)
	must(t, os.Mkdir(d.Target(pod, "Data"), 0o750))
	must(t, os.Rename(d.Target(pod, "record"), d.Target(pod, "Data", "record")))
	d.Down(t)

	d.Options = []string{"X-mount.subdir=Data"}
	d.resize(2 * gib)
	wantError(t, d.Stage(), codes.Internal, "nothing is mounted")
	run(t, "mount", "--bind", "--make-shared", d.Dir+"/plugins", d.Dir+"/plugins") // as the chart has it
	d.Up(t)
	d.Up(t)
	d.WantRecord(t)
	d.WantSize(t, 2*gib)
	d.Down(t)
}

func TestReadOnlyImagesMount(t *testing.T) {
	each(t, []string{"squashfs", "erofs"}, func(t *testing.T, fsType string) {
		content := filledDisk(t, "ext4")
		content.Up(t)
		image := filepath.Join(t.TempDir(), "image")
		command := map[string][]string{
			"squashfs": {"mksquashfs", content.Target(pod), image},
			"erofs":    {"mkfs.erofs", image, content.Target(pod)},
		}[fsType]
		need.Programs(t, command[0])
		config, err := unix.Fsopen(fsType, unix.FSOPEN_CLOEXEC)
		if err != nil {
			t.Skipf("this kernel lacks %s", fsType)
		}
		must(t, unix.Close(config))
		run(t, command[0], command[1:]...)

		d := newDisk(t, fsType)
		d.Source = content.Name
		run(t, "dd", "if="+image, "of="+d.path, "conv=fsync")
		for _, mode := range []csi.VolumeCapability_AccessMode_Mode{0, readOnlyMany} {
			d.Mode = mode
			d.untouched(func() {
				d.Up(t)
				d.Up(t)
				d.WantRecord(t)
				d.WantHealth(t)
				d.TotalBytes(t, pod)
				d.Down(t)
			})
		}
	})
}

func TestSELinuxContextIsOneOption(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat("/sys/fs/selinux"); err == nil {
		t.Skip("on a kernel with SELinux the outcome depends on its policy")
	}
	d := newDisk(t, "xfs")
	d.Options = []string{`context="system_u:object_r:container_file_t:s0:c1,c2",noatime`}
	d.Up(t)
	wantText(t, onlyMount(t, d.Target(pod)).Options, "noatime")
}

func TestBtrfsOptionsGoToSysfs(t *testing.T) {
	t.Parallel()
	d := newDisk(t, "btrfs")
	d.Options = []string{
		"btrfs-allocation-data-bg_reclaim_threshold=42", "btrfs-allocation-metadata-bg_reclaim_threshold=07",
		"btrfs-bdi-read_ahead_kb=512",
	}
	must(t, d.Stage())
	folder := "/sys/fs/btrfs/" + run(t, "blkid", "-p", "-o", "value", "-s", "UUID", d.path)
	got := run(t, "cat", folder+"/allocation/data/bg_reclaim_threshold",
		folder+"/allocation/metadata/bg_reclaim_threshold", folder+"/bdi/read_ahead_kb")
	if got != "42\n7\n512" {
		t.Errorf("got %q", got)
	}
}

func TestCloneMountsOnItsSourcesNode(t *testing.T) {
	each(t, []string{"ext4", "xfs"}, func(t *testing.T, fsType string) {
		source := filledDisk(t, fsType)
		clone := source.copyOf(false)
		source.Up(t)
		clone.Up(t)
		must(t, os.Remove(clone.Target(pod, "record")))
		source.WantRecord(t)
	})
}

func TestStats(t *testing.T) {
	t.Parallel()
	d := newDisk(t, "ext4")
	d.Up(t)
	before, err := d.Stats(pod)
	must(t, err)
	must(t, os.WriteFile(d.Target(pod, "file"), make([]byte, 8*mib), 0o600))
	after, err := d.Stats(pod)
	must(t, err)
	bytes, inodes := after[0], after[1]
	if bytes.GetUnit() != csi.VolumeUsage_BYTES || bytes.GetUsed()-before[0].GetUsed() != 8*mib ||
		before[0].GetAvailable()-bytes.GetAvailable() != 8*mib ||
		inodes.GetUnit() != csi.VolumeUsage_INODES || inodes.GetUsed()-before[1].GetUsed() != 1 ||
		inodes.GetTotal() != inodes.GetUsed()+inodes.GetAvailable() {
		t.Errorf("one file of 8 MiB turned %v into %v", before, after)
	}

	block := d.plugin.newDisk(t, "block")
	block.Up(t)
	if got := block.TotalBytes(t, pod); got != gib {
		t.Errorf("the block volume has %d bytes", got)
	}
	_, err = d.Stats("other-pod")
	wantError(t, err, codes.NotFound)
	_, err = d.Node.NodeGetVolumeStats(t.Context(), &csi.NodeGetVolumeStatsRequest{
		VolumeId: block.ID(), VolumePath: d.Target(pod),
	})
	wantError(t, err, codes.NotFound)
}

func TestFullFilesystemMountsAgain(t *testing.T) {
	each(t, []string{"ext4", "xfs"}, func(t *testing.T, fsType string) {
		d := filledDisk(t, fsType)
		d.Up(t)
		file, err := os.Create(d.Target(pod, "ballast"))
		must(t, err)
		for offset, step := int64(0), int64(64*mib); step >= 4096; {
			if unix.Fallocate(int(file.Fd()), 0, offset, step) == nil {
				offset += step
			} else {
				step /= 2
			}
		}
		must(t, file.Close())
		d.Down(t)
		d.Up(t)
		d.WantRecord(t)
		if usage, err := d.Stats(pod); err != nil || usage[0].GetAvailable() > mib {
			t.Errorf("got %v, %v; want a full filesystem", usage, err)
		}
	})
}

func TestDozensOfVolumesAtOnce(t *testing.T) {
	needMachine(t)
	p := newPlugin(t, "")
	var calls errgroup.Group
	var disks []*disk
	for i := range 36 {
		disks = append(disks, p.newDisk(t, []string{"ext4", "ext4", "ext4", "xfs", "btrfs", "block"}[i%6]))
	}
	for _, d := range disks {
		calls.Go(func() error { return errors.Join(d.Stage(), d.Publish(pod, false)) })
	}
	must(t, calls.Wait())
	for _, d := range disks {
		d.Write(t)
	}
	for _, d := range disks {
		calls.Go(func() error { return errors.Join(d.Unpublish(pod), d.Unstage(), d.Stage(), d.Publish(pod, false)) })
	}
	must(t, calls.Wait())
	for _, d := range disks {
		d.WantRecord(t)
	}
}

func TestSimultaneousStagesFormatOnce(t *testing.T) {
	t.Parallel()
	d := newDisk(t, "ext4")
	var calls errgroup.Group
	for range 8 {
		calls.Go(d.Stage)
	}
	must(t, calls.Wait())
	onlyMount(t, d.Staging())
	if n := strings.Count(d.plugin.log.String(), "msg=formatted"); n != 1 {
		t.Errorf("formatted %d times", n)
	}
}

// The other driver's mounts are made as it makes them: with mount(8), through the link.
func TestTakesOverAnotherDriversMounts(t *testing.T) {
	each(t, []string{"ext4", "xfs", "btrfs", "block"}, func(t *testing.T, kind string) {
		d := filledDisk(t, kind)
		source := "/dev/disk/by-id/google-" + d.Name
		if !d.Block {
			run(t, "mount", "--mkdir", "-t", kind, "-o", "defaults", source, d.Staging())
			source = d.Staging()
		}
		for _, user := range []string{pod, "reader"} {
			must(t, os.MkdirAll(filepath.Dir(d.Target(user)), 0o750))
			run(t, map[bool]string{true: "touch", false: "mkdir"}[d.Block], d.Target(user))
			run(t, "mount", "--bind", source, d.Target(user))
		}
		d.restartPlugin()
		d.Up(t)
		must(t, d.Publish("reader", true)) // its remount was not seen outside its container
		if !strings.HasPrefix(onlyMount(t, d.Target("reader")).Options, "ro") {
			t.Error("the reader's mount is writable")
		}
		onlyMount(t, d.Target(pod))
		d.WantRecord(t)
		d.Write(t)
		must(t, d.Unpublish("reader"))
		d.Down(t)
	})
}

func TestKubeletFolderMayBeALink(t *testing.T) {
	t.Parallel()
	d := newDisk(t, "ext4")
	link := filepath.Join(t.TempDir(), "a link")
	must(t, os.Symlink(d.Dir, link))
	d.Dir, d.Mode = link, csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER
	d.Up(t)
	d.Up(t)
	d.Write(t)
	d.Down(t)
}

func TestDeviceNames(t *testing.T) {
	t.Parallel()
	d := filledDisk(t, "ext4")
	d.detach()
	d.device.Name = d.Name + "_regional"
	d.attach()
	regional := strings.Replace(d.ID(), "zones/us-central1-a", "regions/us-central1", 1)
	_, err := d.Node.NodeStageVolume(t.Context(), &csi.NodeStageVolumeRequest{
		VolumeId: regional, StagingTargetPath: d.Staging(), VolumeCapability: d.Capability(),
	})
	must(t, err)
	must(t, d.Unstage())

	d.PublishContext = map[string]string{driver.DeviceNameKey: d.device.Name}
	d.Up(t)
	d.WantRecord(t)
	d.WantHealth(t)
	d.TotalBytes(t, pod)
	d.Down(t)
}

// BenchmarkLife times stage, publish, unpublish and unstage.
func BenchmarkLife(b *testing.B) {
	for _, fsType := range []string{"ext4", "xfs"} {
		for _, state := range []string{"new", "existing"} {
			b.Run(state+"-"+fsType, func(b *testing.B) {
				d := filledDisk(b, fsType)
				for b.Loop() {
					if state == "new" {
						b.StopTimer()
						run(b, "blkdiscard", "-f", d.path)
						b.StartTimer()
					}
					d.Up(b)
					d.Down(b)
				}
			})
		}
	}
}
