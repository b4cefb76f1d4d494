package guest_test

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/pkg/emulator/guest"
	"github.com/platter-csi/platter/test/need"
)

const (
	diskBytes = 32 << 20
	// holdVariable makes the test binary mount a disk of that name until it is killed.
	holdVariable = "GUEST_TEST_HOLD"
)

var isolation error

func TestMain(m *testing.M) {
	if os.Getenv(holdVariable) != "" {
		panic(hold())
	}
	isolation = guest.Isolate(guest.Loopback)
	os.Exit(m.Run())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newGuest(t *testing.T) *guest.Guest {
	t.Helper()
	need.That(t, isolation == nil, fmt.Sprintf("guests (%v)", isolation))
	g, err := guest.New("")
	must(t, err)
	t.Cleanup(func() { must(t, g.Close()) })
	return g
}

func newDevice(t *testing.T, name string) emulator.Device {
	t.Helper()
	file := filepath.Join(t.TempDir(), name)
	must(t, errors.Join(os.WriteFile(file, nil, 0o600), os.Truncate(file, diskBytes)))
	return emulator.Device{Name: name, File: file, SizeBytes: diskBytes}
}

func attach(t *testing.T, g *guest.Guest, name string) emulator.Device {
	t.Helper()
	device := newDevice(t, name)
	must(t, g.Attach(device))
	return device
}

func shell(g *guest.Guest, script string) (string, error) {
	var out []byte
	err := g.Do(func() (err error) {
		out, err = exec.Command("sh", "-ec", script).CombinedOutput()
		return err
	})
	return strings.Join(strings.Fields(string(out)), " "), err
}

func expect(t *testing.T, g *guest.Guest, script, want string) {
	t.Helper()
	if got, err := shell(g, script); err != nil || got != want {
		t.Fatalf("%s: got %q, %v; want %q", script, got, err, want)
	}
}

func TestEachGuestSeesOnlyItsOwnDisks(t *testing.T) {
	one, two := newGuest(t), newGuest(t)
	a := attach(t, one, "a")
	attach(t, two, "b")
	const list = "ls /sys/block; ls /sys/class/block; ls /sys/dev/block | wc -l; " +
		"find /dev/ -maxdepth 1 -type b; ls /dev/disk/by-id"
	expect(t, one, list, "sdb sdb 1 /dev/sdb google-a scsi-0Google_PersistentDisk_a")
	expect(t, two, list, "sdb sdb 1 /dev/sdb google-b scsi-0Google_PersistentDisk_b")
	expect(t, one, "cd /sys/dev/block/*/device; cat vendor model; od -An -tx1 vpd_pg83",
		"Google PersistentDisk 00 83 00 05 02 00 00 01 61")
	must(t, one.Detach(a))
	expect(t, one, list, "0")
}

func TestDataMovesWithTheDiskAndMountsStayInTheGuest(t *testing.T) {
	need.Programs(t, "mkfs.ext4")
	one, two, dir := newGuest(t), newGuest(t), t.TempDir()
	device := attach(t, one, "a")
	expect(t, one, "mkfs.ext4 -q /dev/sdb; mount /dev/sdb "+dir+"; echo kept >"+dir+"/f", "")
	expect(t, two, "ls "+dir, "")
	expect(t, one, "umount "+dir, "")
	must(t, errors.Join(one.Detach(device), two.Attach(device)))
	expect(t, two, "mount /dev/disk/by-id/google-a "+dir+"; cat "+dir+"/f", "kept")
}

func TestDetachCutsOffAWriter(t *testing.T) {
	g := newGuest(t)
	device := attach(t, g, "a")
	open, err := os.OpenFile(filepath.Join(g.Dev(), "sdb"), os.O_RDWR|os.O_SYNC, 0)
	must(t, err)
	defer open.Close()
	_, err = open.WriteAt([]byte("before"), 0)
	must(t, errors.Join(err, g.Detach(device)))
	if _, err := open.WriteAt([]byte("after!"), 0); err == nil {
		t.Error("a write to a detached disk succeeded")
	}
	expect(t, g, "head -c6 "+device.File, "before")
}

func TestDetachUnderWritesKeepsTheDiskSize(t *testing.T) {
	g := newGuest(t)
	device := newDevice(t, "a")
	for range 10 {
		must(t, g.Attach(device))
		open, err := os.OpenFile(filepath.Join(g.Dev(), "sdb"), os.O_RDWR|os.O_SYNC, 0)
		must(t, err)
		var writers errgroup.Group
		for i := range int64(8) {
			writers.Go(func() error {
				for block := make([]byte, 4096); ; {
					if _, err := open.WriteAt(block, i<<20); err != nil {
						return nil
					}
				}
			})
		}
		must(t, errors.Join(g.Detach(device), writers.Wait(), open.Close()))
		expect(t, g, "stat -c %s "+device.File, fmt.Sprint(diskBytes))
	}
}

func TestReadOnlyAttachmentRefusesWrites(t *testing.T) {
	g := newGuest(t)
	device := newDevice(t, "a")
	device.ReadOnly = true
	must(t, g.Attach(device))
	expect(t, g, "cat /sys/block/sdb/ro; (echo x >/dev/sdb) 2>/dev/null || echo refused", "1 refused")
}

func TestResize(t *testing.T) {
	g := newGuest(t)
	device := attach(t, g, "a")
	must(t, errors.Join(os.Truncate(device.File, 2*diskBytes), g.Resize(device)))
	expect(t, g, "cat /sys/block/sdb/size", fmt.Sprint(2*diskBytes/512))
}

func TestPartitions(t *testing.T) {
	need.Programs(t, "sfdisk", "partx")
	g := newGuest(t)
	device := attach(t, g, "a")
	expect(t, g, `printf ',4M\n,8M\n' | sfdisk -q --no-tell-kernel /dev/sdb`, "")
	const look = "readlink -f /dev/disk/by-id/google-a-part2; blockdev --getsz /dev/sdb2; " +
		"cd /sys/class/block/sdb2; cat partition size"
	must(t, g.Rescan("a"))
	expect(t, g, look, "/dev/sdb2 16384 2 16384")
	must(t, g.Detach(device))
	expect(t, g, "ls /sys/class/block; ls /dev/disk/by-id", "")
	must(t, errors.Join(g.Enter(), g.Attach(device)))
	expect(t, g, look, "/dev/sdb2 16384 2 16384")
}

func TestLinksCanBeMissingOrStale(t *testing.T) {
	g := newGuest(t)
	attach(t, g, "a")
	attach(t, g, "b")
	must(t, errors.Join(g.RemoveLinks("b"), g.Mislink("a", "b")))
	expect(t, g, "readlink -f /dev/disk/by-id/*", "/dev/sdc /dev/sdc")
}

func TestEnterShowsTheGuestToTheWholeProcess(t *testing.T) {
	g := newGuest(t)
	must(t, g.Enter())
	attach(t, g, "a")
	_, err := os.Stat("/dev/disk/by-id/google-a")
	must(t, err)
}

func TestGuestsRaceForLoopDevices(t *testing.T) {
	var group errgroup.Group
	for i := range 8 {
		g, device := newGuest(t), newDevice(t, fmt.Sprint("d", i))
		group.Go(func() error {
			if err := g.Attach(device); err != nil {
				return err
			}
			_, err := shell(g, "echo "+device.Name+" >/dev/sdb; sync /dev/sdb; head -c2 "+device.File+" | grep -x "+device.Name)
			return err
		})
	}
	must(t, group.Wait())
}

func hold() error {
	file := os.Getenv(holdVariable)
	if err := guest.Isolate(guest.Loopback); err != nil {
		return err
	}
	g, err := guest.New("")
	if err != nil {
		return err
	}
	own := filepath.Join(os.TempDir(), file)
	device := emulator.Device{Name: "a", File: own}
	if err := errors.Join(os.WriteFile(own, nil, 0o600), os.Truncate(own, diskBytes), g.Attach(device)); err != nil {
		return err
	}
	cmd := exec.Command("sh", "-ec",
		"mkfs.ext4 -q /dev/sdb; m=$(mktemp -d); mount /dev/sdb $m; cd $m; echo mounted; sleep 1000")
	cmd.Stdout = os.Stdout
	return g.Do(cmd.Run)
}

func TestNothingOutlivesSIGKILL(t *testing.T) {
	need.Programs(t, "mkfs.ext4")
	newGuest(t)
	name := fmt.Sprint("held-", time.Now().UnixNano())
	held := func() bool {
		return exec.Command("sh", "-c", "cat /sys/block/loop*/loop/backing_file | grep -q "+name).Run() == nil
	}
	cmd := exec.Command("/proc/self/exe")
	cmd.Env = append(os.Environ(), holdVariable+"="+name)
	out, err := cmd.StdoutPipe()
	must(t, errors.Join(err, cmd.Start()))
	if line, _ := bufio.NewReader(out).ReadString('\n'); line != "mounted\n" || !held() {
		t.Fatalf("the child printed %q and has no loop device", line)
	}
	must(t, cmd.Process.Kill())
	_ = cmd.Wait()
	for deadline := time.Now().Add(time.Minute); held(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the loop device is still there")
		}
	}
}
