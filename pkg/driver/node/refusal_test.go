//go:build linux

package node_test

import (
	"encoding/binary"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/platter-csi/platter/test/need"
)

func noise(length int) []byte {
	data := make([]byte, length)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func (d *disk) fillAs(fsType string) {
	asked := d.FSType
	d.FSType = fsType
	d.Up(d.t)
	d.Write(d.t)
	d.Down(d.t)
	d.FSType = asked
}

func (d *disk) partition(script string) {
	d.t.Helper()
	need.Programs(d.t, "sfdisk", "partx")
	cmd := exec.Command("sfdisk", "--quiet", "--no-reread", "--no-tell-kernel", d.path)
	cmd.Stdin = strings.NewReader(script)
	must(d.t, cmd.Run())
	must(d.t, machine.Rescan(d.Name))
}

// lvmLabel is the second sector of an LVM physical volume.
func lvmLabel() []byte {
	label := make([]byte, 512)
	copy(label, "LABELONE\x01")
	copy(label[20:], "\x20\x00\x00\x00LVM2 001"+strings.Repeat("u", 32))
	binary.LittleEndian.PutUint32(label[16:], ^crc32.Update(^uint32(0xf597a6cf), crc32.IEEETable, label[20:]))
	return label
}

func TestUnexpectedDiskIsRefusedUntouched(t *testing.T) {
	wiped := func(fsType string, length int) func(*disk) {
		return func(d *disk) { d.fillAs(fsType); d.overwrite(0, make([]byte, length)) }
	}
	const noSuperblock = "no usable superblock"
	cases := map[string]struct {
		prepare func(*disk)
		says    string
	}{
		"another filesystem":       {func(d *disk) { d.fillAs("xfs") }, "holds xfs, not ext4"},
		"ext4 asked for as ext3":   {func(d *disk) { d.fillAs("ext4"); d.FSType = "ext3" }, "holds ext4, not ext3"},
		"swap":                     {func(d *disk) { run(d.t, "mkswap", d.path) }, "holds swap"},
		"data cache":               {func(d *disk) { d.overwrite(512, lvmLabel()) }, "LVM"},
		"encrypted":                {func(d *disk) { d.overwrite(0, []byte("LUKS\xba\xbe\x00\x01")) }, "holds crypto_LUKS"},
		"partition table":          {func(d *disk) { d.partition("label: gpt\n,\n") }, "gpt partition table"},
		"raw data at the start":    {func(d *disk) { d.overwrite(0, noise(8192)) }, noSuperblock},
		"one byte near the start":  {func(d *disk) { d.overwrite(mib-1, []byte{1}) }, noSuperblock},
		"one byte at the end":      {func(d *disk) { d.overwrite(gib-1, []byte{1}) }, noSuperblock},
		"ext4 without superblock":  {wiped("ext4", 4096), noSuperblock},
		"ext4 with a wiped start":  {wiped("ext4", 40*mib), noSuperblock},
		"xfs with a wiped start":   {wiped("xfs", 40*mib), noSuperblock},
		"btrfs with a wiped start": {wiped("btrfs", 40*mib), noSuperblock},
		"another's unfinished xfs": {func(d *disk) {
			d.FSType = "xfs"
			d.fillAs("xfs")
			d.overwrite(126, []byte{1})
		}, noSuperblock},
		"restore of raw data": {func(d *disk) {
			d.overwrite(300*mib+8192, []byte{1})
			d.Context = map[string]string{"has-content": "true"}
		}, noSuperblock},
		"blank and squashfs":    {func(d *disk) { d.FSType = "squashfs" }, "formats only"},
		"blank and mounted ro":  {func(d *disk) { d.Options = []string{"ro"} }, "read-only"},
		"blank and for readers": {func(d *disk) { d.Mode = readOnlyMany }, "read-only"},
	}
	each(t, slices.Sorted(maps.Keys(cases)), func(t *testing.T, name string) {
		d := newDisk(t, "ext4")
		cases[name].prepare(d)
		d.untouched(func() { wantError(t, d.Stage(), codes.FailedPrecondition, "untouched", cases[name].says) })
		if len(mountsAt(t, d.Staging())) > 0 {
			t.Error("it is mounted")
		}
	})
}

func TestGrownXFSThatLostItsStartIsRefused(t *testing.T) {
	// The last pair has allocation groups of the largest size.
	sizes := map[string][2]int64{"10 to 11": {10, 11}, "7 to 100": {7, 100}, "5000 to 5003": {5000, 5003}}
	each(t, slices.Sorted(maps.Keys(sizes)), func(t *testing.T, name string) {
		d := newDisk(t, "xfs")
		d.resize(sizes[name][0] * gib)
		run(t, "mkfs.xfs", "-q", "-K", "-l", "size=64m", d.path)
		d.resize(sizes[name][1] * gib)
		d.Up(t)
		d.Down(t)
		d.overwrite(0, make([]byte, mib))
		d.untouched(func() { wantError(t, d.Stage(), codes.FailedPrecondition, "no usable superblock") })
	})
}

func TestCopyOfAVolumeThatWasNeverMountedIsFormatted(t *testing.T) {
	t.Parallel()
	d := newDisk(t, "ext4").copyOf(false)
	d.Up(t)
	d.Write(t)
}

func TestRestoreThroughAClassOfAnotherFilesystemWorksAsAdvised(t *testing.T) {
	t.Parallel()
	source := filledDisk(t, "xfs")
	wrong := source.copyOf(false)
	wrong.FSType = "ext4"
	wantError(t, wrong.Stage(), codes.FailedPrecondition, "Restore or clone its source again", "fstype: xfs")
	wrong.Context = nil
	wantError(t, wrong.Stage(), codes.FailedPrecondition, "Retain", "same volumeHandle and fsType: xfs")
	again := source.copyOf(false)
	again.Up(t)
	again.WantRecord(t)
}

func TestRefusedDiskCanBeRepairedAsAdvised(t *testing.T) {
	t.Parallel()
	d := filledDisk(t, "ext4")
	d.overwrite(0, make([]byte, 4096))
	wantError(t, d.Stage(), codes.FailedPrecondition, "e2fsck -b 32768")
	d.WantHealth(t, "INACCESSIBLE FilesystemErrors")
	wantText(t, d.plugin.scrape(),
		`node_mount_errors{driver_name="pd.csi.storage.gke.io",error_type="HasFilesystemErrors",file_system_format="ext4"} 1`,
		`node_mount_errors{driver_name="pd.csi.storage.gke.io",error_type="OK",file_system_format="ext4"} 1`,
		d.unhealthy("FilesystemErrors"))

	_ = exec.Command("e2fsck", "-y", "-b", "32768", d.path).Run() // its status says that it repaired
	d.Up(t)
	d.WantRecord(t)
	d.WantHealth(t)
}

// An old fdisk writes its empty table into the sector that ext leaves free.
func TestFilesystemUnderAStrayPartitionTableCanBeFreedAsAdvised(t *testing.T) {
	t.Parallel()
	need.Programs(t, "wipefs")
	d := filledDisk(t, "ext4")
	d.overwrite(510, []byte{0x55, 0xaa})
	advice := "wipefs --all --types dos " + d.path
	d.untouched(func() {
		wantError(t, d.Stage(), codes.FailedPrecondition, "both ext4 and a dos partition table", advice)
	})
	run(t, "sh", "-c", advice)
	d.Up(t)
	d.WantRecord(t)
}

// The disk's file is on a filesystem that has shut down, so the disk opens and every read fails.
func TestUnreadableDiskIsNotTakenForBlank(t *testing.T) {
	t.Parallel()
	d := filledDisk(t, "ext4")
	d.detach()
	holder := filledDisk(t, "xfs")
	holder.Up(t)
	image := d.device.File
	d.device.File = holder.Target(pod, "image")
	run(t, "cp", "--sparse=always", image, d.device.File)
	run(t, "sync", "-f", d.device.File)
	d.attach()
	shutDown(t, holder.Staging())

	wantError(t, d.Stage(), codes.Unavailable, "cannot be read", "untouched")
	d.WantHealth(t, "INACCESSIBLE DeviceUnreadable")

	_ = machine.Detach(d.device) // it cannot flush, but it detaches
	holder.Down(t)
	holder.Up(t)
	d.attach()
	d.Up(t)
	d.WantRecord(t)
	d.Down(t)
}

func TestDamageIsRepairedOnlyWhereThatIsSafe(t *testing.T) {
	t.Parallel()
	debugfs := func(d *disk, command string) { run(t, "debugfs", "-w", "-R", command, d.path) }

	slight := filledDisk(t, "ext4")
	debugfs(slight, "set_inode_field record links_count 7")
	debugfs(slight, "set_super_value state 2")
	slight.Up(t)
	slight.WantRecord(t)
	wantText(t, slight.plugin.log.String(), "e2fsck repaired")

	grave := filledDisk(t, "ext4")
	debugfs(grave, "clri <2>")
	debugfs(grave, "set_super_value state 2")
	wantError(t, grave.Stage(), codes.FailedPrecondition, "Root inode is not a directory", "take a snapshot")
	wantText(t, run(t, "debugfs", "-R", "cat <12>", grave.path), "the only copy of "+grave.Name)

	xfs := filledDisk(t, "xfs")
	xfs.overwrite(400, noise(16))
	xfs.untouched(func() { wantError(t, xfs.Stage(), codes.FailedPrecondition, "xfs_repair") })
}

func TestStaleOrMissingLinkNeverGivesAnotherDisk(t *testing.T) {
	t.Parallel()
	d, other := filledDisk(t, "ext4"), newDisk(t, "ext4")
	other.untouched(func() {
		must(t, machine.Mislink(d.Name, other.Name))
		d.Up(t)
		d.WantRecord(t)
		d.Down(t)

		must(t, machine.RemoveLinks(d.Name))
		d.Up(t)
		d.WantRecord(t)
		d.Down(t)

		d.detach()
		must(t, machine.Mislink(d.Name, other.Name))
		wantError(t, d.Stage(), codes.Unavailable, "calls itself "+d.Name, "("+other.Name+")")
	})
	d.WantHealth(t, "INACCESSIBLE DeviceMissing")
}

func TestDiskThatCannotSayItsNameSpoilsNothing(t *testing.T) {
	t.Parallel()
	mute, d := newDisk(t, "ext4"), newDisk(t, "ext4")
	must(t, os.WriteFile("/sys/block/"+strings.TrimPrefix(mute.path, "/dev/")+"/device/vpd_pg83", []byte{0, 0x83, 9},
		0o444))
	must(t, machine.RemoveLinks(d.Name))
	d.Up(t)
	mute.untouched(func() { wantError(t, mute.Stage(), codes.Unavailable, "malformed") })
}

func TestStageWaitsForALateDisk(t *testing.T) {
	t.Parallel()
	d := filledDisk(t, "ext4")
	d.detach()
	staged := make(chan error)
	go func() { staged <- d.Stage() }()
	eventually(t, "the call to start", func() bool { _, err := os.Stat(d.Staging()); return err == nil })
	d.attach()
	must(t, <-staged)
}

func TestPartitions(t *testing.T) {
	t.Parallel()
	d := newDisk(t, "ext4")
	d.partition("label: gpt\n,100M\n,\n")
	run(t, "mke2fs", "-q", "-t", "ext4", "-L", "first", d.path+"1")
	d.Context = map[string]string{"partition": "2"}
	d.Up(t)
	d.Up(t)
	if got := onlyMount(t, d.Target(pod)).Source; got != d.path+"2" {
		t.Errorf("mounted %s", got)
	}
	wantText(t, run(t, "e2label", d.path+"1"), "first")

	d.resize(2 * gib)
	_, err := d.Expand(pod, 2*gib)
	wantError(t, err, codes.Internal, "growpart")
	d.Down(t)

	d.Block, d.Context["partition"] = true, "1"
	d.Up(t)
	if got := d.TotalBytes(t, pod); got != 100*mib {
		t.Errorf("the first partition has %d bytes", got)
	}
	d.Down(t)
	d.Context["partition"] = "3"
	wantError(t, d.Stage(), codes.Unavailable, "has no partition 3")
}
