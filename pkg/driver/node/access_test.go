//go:build linux

package node_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
)

func (d *disk) scribblePath(user string) string {
	if d.Block {
		return d.Target(user)
	}
	return d.Target(user, "scribble")
}

func (d *disk) tryWrite(user string) error {
	return os.WriteFile(d.scribblePath(user), []byte("scribble"), 0o600)
}

func TestReadOnlyPublishStopsWrites(t *testing.T) {
	each(t, []string{"ext4", "block"}, func(t *testing.T, kind string) {
		d := filledDisk(t, kind)
		must(t, d.Stage())
		for _, user := range []string{pod, pod, "second"} {
			must(t, d.Publish(user, true))
		}
		must(t, d.Unpublish("second"))
		if err := d.tryWrite(pod); !errors.Is(err, unix.EROFS) && !errors.Is(err, unix.EPERM) {
			t.Fatalf("a write gave %v", err)
		}
		d.WantRecord(t)
		wantError(t, d.Publish(pod, false), codes.AlreadyExists, "read-only")

		must(t, d.Unpublish(pod))
		wantText(t, run(t, "blockdev", "--getro", d.path), "0")
		must(t, d.Publish(pod, false))
		must(t, d.tryWrite(pod))
		wantError(t, d.Publish(pod, true), codes.AlreadyExists, "writable")
		must(t, d.tryWrite(pod))
	})
}

func TestReaderAndWriterShareANode(t *testing.T) {
	each(t, []string{"ext4", "block"}, func(t *testing.T, kind string) {
		d := newDisk(t, kind)
		must(t, d.Stage())
		must(t, d.Publish("early", true))
		for range 2 { // as the kubelet repeats them after its restart
			must(t, d.Publish("writer", false))
			must(t, d.Publish("early", true))
			must(t, d.Publish("late", true))
			must(t, d.tryWrite("writer"))
		}
		for _, reader := range []string{"early", "late"} {
			wantText(t, run(t, "head", "-c", "8", d.scribblePath(reader)), "scribble")
			must(t, d.Unpublish(reader))
			must(t, d.tryWrite("writer"))
		}
	})
}

// The first reader keeps the device open, so the kernel flushes nothing when the writer closes it.
func TestBlockDeviceIsFlushedBeforeItTurnsReadOnly(t *testing.T) {
	t.Parallel()
	d := newDisk(t, "block")
	d.Up(t)
	must(t, d.Publish("first", true))
	held, err := os.Open(d.Target("first"))
	must(t, err)
	defer held.Close()
	must(t, d.tryWrite(pod))
	must(t, d.Unpublish(pod))

	must(t, d.Publish("second", true))
	wantText(t, run(t, "head", "-c", "8", d.device.File), "scribble")
	if d.tryWrite("second") == nil {
		t.Error("a reader can write, with no writer on the node")
	}
}

// The kubelet binds each pod's device once more, and an older one leaves that mount writable.
func TestKubeletsOwnMountLeavesAReadersDeviceReadOnly(t *testing.T) {
	t.Parallel()
	d := newDisk(t, "block")
	must(t, d.Stage())
	must(t, d.Publish(pod, true))
	mapped := filepath.Join(d.Dir, "mapped")
	must(t, os.WriteFile(mapped, nil, 0o600))
	run(t, "mount", "--bind", d.path, mapped)
	must(t, d.Publish(pod, true))
	must(t, d.Publish("second", true))
	if d.tryWrite("second") == nil {
		t.Error("a reader can write, with no writer on the node")
	}
}

func TestReadWriteOncePodAdmitsOnePod(t *testing.T) {
	each(t, []string{"ext4", "btrfs", "block"}, func(t *testing.T, kind string) {
		d := newDisk(t, kind)
		d.Mode = csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER
		d.Up(t)
		d.restartPlugin()
		d.Up(t)
		wantError(t, d.Publish("second", false), codes.FailedPrecondition, "ReadWriteOncePod", d.Target(pod))
		must(t, d.Unpublish(pod))
		must(t, d.Publish("second", false))

		d.Mode = csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER
		must(t, d.Publish("third", false))
	})
}

const readOnlyMany = csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY

// wantReadOnlyLife mounts and unmounts a copy without writing to it.
func (d *disk) wantReadOnlyLife(t *testing.T) {
	t.Helper()
	d.resize(2 * gib)
	d.untouched(func() {
		d.Up(t)
		d.Up(t)
		d.WantRecord(t)
		d.WantHealth(t)
		_, err := d.Expand(pod, 2*gib)
		must(t, err)
		if err := d.tryWrite(pod); !errors.Is(err, unix.EROFS) {
			t.Errorf("a write gave %v", err)
		}
		d.Down(t)
	})
}

func TestReadOnlyManyNeverSilentlyShowsLessThanWasSynced(t *testing.T) {
	each(t, []string{"ext4", "xfs", "btrfs"}, func(t *testing.T, fsType string) {
		live := filledDisk(t, fsType)
		live.Options = map[string][]string{"ext4": {"commit=60", "data=ordered"}, "btrfs": {"commit=300"}}[fsType]
		live.Up(t)
		run(t, "sync", "-f", live.Target(pod))
		must(t, os.WriteFile(live.Target(pod, "late"), []byte("synced"), 0o600))
		run(t, "sync", live.Target(pod, "late"))
		copies := []*disk{live.copyOf(true), live.copyOf(false)}
		live.Down(t)
		for _, d := range copies {
			d.Mode, d.Options = readOnlyMany, live.Options
			d.untouched(func() { wantError(t, d.Stage(), codes.FailedPrecondition, "writable PVC", "norecovery") })
			d.WantHealth(t, "INACCESSIBLE JournalNotReplayed")
			d.Options = append([]string{"norecovery"}, live.Options...)
			d.wantReadOnlyLife(t)
		}

		writable := copies[1] // the other way out
		writable.Mode, writable.Options = 0, nil
		writable.Up(t)
		writable.Down(t)
		clean := writable.copyOf(true)
		clean.Mode, clean.Options, clean.Source = readOnlyMany, live.Options, live.Name
		clean.wantReadOnlyLife(t)
		clean.Up(t)
		wantText(t, run(t, "cat", clean.Target(pod, "late")), "synced")
	})
}

// A PersistentVolume with readOnly: true is attached read-only, and staged with a writer's access mode.
func TestDiskAttachedReadOnlyMountsReadOnly(t *testing.T) {
	t.Parallel()
	d := filledDisk(t, "ext4").copyOf(true)
	d.Up(t)
	d.Up(t)
	d.WantHealth(t)
	if err := d.tryWrite(pod); !errors.Is(err, unix.EROFS) {
		t.Errorf("a write gave %v", err)
	}
}

func TestRepeatWithOtherArgumentsIsRefused(t *testing.T) {
	t.Parallel()
	d, other := newDisk(t, "ext4"), newDisk(t, "ext4")
	d.Up(t)
	for _, change := range []func(*disk){
		func(d *disk) { d.FSType = "xfs" },
		func(d *disk) { d.Block = true },
		func(d *disk) { d.Options = []string{"ro"} },
		func(d *disk) { d.PublishContext = map[string]string{"device-name": other.Name} },
	} {
		changed := *d
		change(&changed)
		wantError(t, changed.Stage(), codes.AlreadyExists)
	}
	d.Block = true
	wantError(t, d.Publish(pod, false), codes.AlreadyExists)
	onlyMount(t, d.Staging())
	onlyMount(t, d.Target(pod))
}

func TestPublishNeverBindsAnUnmountedFolder(t *testing.T) {
	t.Parallel()
	d := newDisk(t, "ext4")
	must(t, os.MkdirAll(d.Staging(), 0o750))
	wantError(t, d.Publish(pod, false), codes.FailedPrecondition, "staged first")
	run(t, "mount", "-t", "tmpfs", "tmpfs", d.Staging())
	wantError(t, d.Publish(pod, false), codes.FailedPrecondition, "staged first")
	wantError(t, d.Stage(), codes.AlreadyExists)
}

func TestUnpublishDeletesNoData(t *testing.T) {
	t.Parallel()
	d := newDisk(t, "ext4")
	for user, stray := range map[string]string{"folder": d.Target("folder", "stray"), "file": d.Target("file")} {
		must(t, os.MkdirAll(filepath.Dir(stray), 0o750))
		must(t, os.WriteFile(stray, []byte("data"), 0o600))
		wantError(t, d.Unpublish(user), codes.Internal, d.Target(user))
		wantText(t, run(t, "cat", stray), "data")
	}
}

// holdFile keeps the record open from another mount namespace, as a log shipper does.
func holdFile(t *testing.T, d *disk) (holder string, release func()) {
	t.Helper()
	shipper := exec.Command("sh", "-c", `exec sleep 600 <"$0"`, d.Target(pod, "record"))
	shipper.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	must(t, shipper.Start())
	release = func() { _, _ = shipper.Process.Kill(), shipper.Wait() }
	t.Cleanup(release)
	eventually(t, "the file to be open", func() bool {
		return run(t, "cat", fmt.Sprintf("/proc/%d/comm", shipper.Process.Pid)) == "sleep"
	})
	return fmt.Sprintf("process %d (sleep)", shipper.Process.Pid), release
}

// This runs alone, since the holder's namespace copies other tests' mounts too.
func TestPodCanReturnWhileAnotherContainerKeepsAFileOpen(t *testing.T) {
	for _, fsType := range []string{"ext4", "xfs", "btrfs"} {
		t.Run(fsType, func(t *testing.T) {
			d := filledDisk(t, fsType)
			d.Up(t)
			holder, release := holdFile(t, d)
			must(t, d.Unpublish(pod))
			wantError(t, d.Unstage(), codes.Unavailable, "still in use", holder, "record")
			if fsType == "btrfs" { // the retry has no mount to learn its files' device number from
				wantError(t, d.Unstage(), codes.Unavailable, holder)
			}

			d.restartPlugin()
			d.Up(t)
			d.WantRecord(t)
			d.Write(t)
			d.WantHealth(t)
			release()
			d.Down(t)
		})
	}
}

func TestFailedFilesystemThatIsStillHeldIsNotGivenToAPod(t *testing.T) {
	t.Parallel()
	d := filledDisk(t, "ext4")
	run(t, "mount", "--mkdir", d.path, d.Dir+"/by-hand")
	shutDown(t, d.Dir+"/by-hand")
	wantError(t, d.Stage(), codes.Unavailable, "has failed", "has it mounted at", "by-hand")
	if len(mountsAt(t, d.Staging())) > 0 {
		t.Error("it is mounted")
	}
}

func TestUnpublishIsNeverLazy(t *testing.T) {
	t.Parallel()
	d := filledDisk(t, "ext4")
	d.Up(t)
	open, err := os.Open(d.Target(pod, "record"))
	must(t, err)
	defer open.Close()
	wantError(t, d.Unpublish(pod), codes.Unavailable, "busy", "process 1 ", "record")
	d.WantRecord(t)
}

func TestDiskThatAToolHoldsIsLeftUntouched(t *testing.T) {
	t.Parallel()
	d := filledDisk(t, "ext4")
	tool, err := os.OpenFile(d.path, os.O_RDONLY|os.O_EXCL, 0)
	must(t, err)
	defer tool.Close()
	d.untouched(func() { wantError(t, d.Stage(), codes.Unavailable, "still in use", "process 1 ") })
}

// A monitoring agent that mounts the node's root keeps a copy of every mount.
// This runs alone, since it copies other tests' too.
func TestAnotherContainersCopyOfAMountDoesNotBlockUnstage(t *testing.T) {
	d := filledDisk(t, "ext4")
	d.Up(t)
	agent := exec.Command("sleep", "600")
	agent.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	must(t, agent.Start())
	defer func() { _, _ = agent.Process.Kill(), agent.Wait() }()
	wantText(t, run(t, "cat", fmt.Sprintf("/proc/%d/mountinfo", agent.Process.Pid)), d.Staging())
	d.Down(t)
}
