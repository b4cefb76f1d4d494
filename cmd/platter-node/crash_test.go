//go:build linux

package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/platter-csi/platter/internal/host"
	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/kubelet"
	"github.com/platter-csi/platter/test/need"
)

const (
	gib = 1 << 30
	pod = kubelet.Pod
)

type volume struct {
	kubelet.Volume
	device emulator.Device
}

func needMachine(t *testing.T) {
	t.Helper()
	need.That(t, noMachine == nil, fmt.Sprint("an emulated guest: ", noMachine))
	need.That(t, len(host.MissingTools()) == 0, fmt.Sprint("filesystem tools: ", host.MissingTools()))
}

func newVolume(t *testing.T, kind string) *volume {
	t.Helper()
	needMachine(t)
	name, dir := fmt.Sprint("disk-", names.Add(1)), t.TempDir()
	v := &volume{
		Volume: kubelet.Volume{Name: name, Dir: dir, FSType: kind, Block: kind == "block"},
		device: emulator.Device{Name: name, File: filepath.Join(dir, "image")},
	}
	must(t, errors.Join(os.WriteFile(v.device.File, nil, 0o600), os.Truncate(v.device.File, gib),
		machine.Attach(v.device)))
	t.Cleanup(func() {
		for _, m := range slices.Backward(v.mounts(t)) {
			_ = unix.Unmount(m.Mountpoint, unix.MNT_DETACH)
		}
		must(t, machine.Detach(v.device))
	})
	return v
}

func (v *volume) mounts(t *testing.T) []*mountinfo.Info {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(v.Dir))
	must(t, err)
	return mounts
}

func (v *volume) fill(t *testing.T) { v.Up(t); v.Write(t) }

func (v *volume) enlarge(t *testing.T) {
	must(t, errors.Join(os.Truncate(v.device.File, 2*gib), machine.Resize(v.device)))
}

func (v *volume) wantEnlarged(t *testing.T) {
	v.Up(t)
	v.WantRecord(t)
	v.WantSize(t, 2*gib)
}

// wantSound takes the volume down, and checks that nothing is left and that the filesystem is whole.
func (v *volume) wantSound(t *testing.T) {
	v.Down(t)
	if _, err := os.Lstat(v.Target(pod)); !errors.Is(err, fs.ErrNotExist) || len(v.mounts(t)) > 0 {
		t.Errorf("left behind: the target (%v) or %d mounts", err, len(v.mounts(t)))
	}
	path := "/dev/disk/by-id/google-" + v.Name
	switch v.FSType {
	case "ext4", "ext3":
		kubelet.Run(t, "e2fsck", "-fn", path)
	case "xfs":
		kubelet.Run(t, "xfs_repair", "-n", path)
	case "btrfs":
		kubelet.Run(t, "btrfs", "check", path)
	}
}

// crash is one call that is cut short at each of its steps in turn.
type crash struct {
	name    string
	kinds   []string
	prepare func(*testing.T, *volume)
	call    func(*volume) error
	// check runs after the retry.
	check func(*testing.T, *volume)
	// passes is a step that the call must be seen to have.
	passes string
}

var crashes = []crash{
	{
		name: "stage new", kinds: []string{"ext4", "xfs", "btrfs"}, passes: "fsync",
		prepare: func(*testing.T, *volume) {},
		call:    (*volume).Stage,
		check:   func(t *testing.T, v *volume) { v.fill(t); v.Down(t); v.Up(t); v.WantRecord(t) },
	},
	{
		name: "stage enlarged", kinds: []string{"ext4", "xfs"}, passes: "mount",
		prepare: func(t *testing.T, v *volume) { v.fill(t); v.Down(t); v.enlarge(t) },
		call:    (*volume).Stage,
		check:   func(t *testing.T, v *volume) { v.wantEnlarged(t) },
	},
	{
		name: "publish read-only", kinds: []string{"ext4", "block"}, passes: "mount_setattr",
		prepare: func(t *testing.T, v *volume) { v.fill(t); must(t, v.Unpublish(pod)) },
		call:    func(v *volume) error { return v.Publish(pod, true) },
		check: func(t *testing.T, v *volume) {
			v.WantRecord(t)
			if os.WriteFile(v.Target(pod, map[bool]string{false: "record"}[v.Block]), []byte("x"), 0o600) == nil {
				t.Error("the reader can write")
			}
		},
	},
	{
		name: "expand", kinds: []string{"xfs", "btrfs"}, passes: "exit",
		prepare: func(t *testing.T, v *volume) { v.fill(t); v.enlarge(t) },
		call:    func(v *volume) error { _, err := v.Expand(pod, 2*gib); return err },
		check:   func(t *testing.T, v *volume) { v.wantEnlarged(t) },
	},
	{
		name: "unpublish and unstage", kinds: []string{"ext4", "block"}, passes: "unlink",
		prepare: func(t *testing.T, v *volume) { v.fill(t); must(t, v.Unpublish(pod)); must(t, v.Publish(pod, true)) },
		call: func(v *volume) error {
			if err := v.Unpublish(pod); err != nil {
				return err
			}
			return v.Unstage()
		},
		check: func(t *testing.T, v *volume) {
			if n := len(v.mounts(t)); n > 0 {
				t.Errorf("%d mounts are left", n)
			}
			v.Up(t)
			v.WantRecord(t)
			v.Write(t)
		},
	},
}

func TestKillAtEveryStep(t *testing.T) {
	for _, c := range crashes {
		for _, kind := range c.kinds {
			t.Run(c.name+"/"+kind, func(t *testing.T) {
				t.Parallel()
				needMachine(t)
				survivor := start(t, 0, nil).node(t) // it never sees the call that is cut short
				var passed []string
				for step, finished := 1, false; !finished && !t.Failed(); step++ {
					t.Run(fmt.Sprint(step), func(t *testing.T) {
						before := c.run(t, kind, step, survivor)
						passed, finished = append(passed, before), before == ""
					})
				}
				t.Logf("killed %d times, before %v", len(passed)-1, passed)
				if !slices.Contains(passed, c.passes) {
					t.Errorf("never killed before %s", c.passes)
				}
			})
		}
	}
}

// run returns the step before which the program died, or nothing if the call has fewer steps.
func (c crash) run(t *testing.T, kind string, step int, survivor csi.NodeClient) string {
	v, victim := newVolume(t, kind), start(t, step, nil)
	v.Node = survivor
	c.prepare(t, v)

	v.Node = victim.node(t)
	err := c.call(v)
	victim.kill()
	_, before, died := strings.Cut(victim.output.String(), deathNotice)
	if (died && status.Code(err) != codes.Unavailable) || (!died && err != nil) {
		t.Fatalf("the call gave %v; the program printed:\n%s", err, &victim.output)
	}
	before, _, _ = strings.Cut(before, "\n")
	t.Log(deathNotice, before)

	v.Node = survivor
	must(t, c.call(v))
	if n := len(v.mounts(t)); n > 2 {
		t.Errorf("the retry stacked mounts: there are %d", n)
	}
	c.check(t, v)
	v.wantSound(t)
	return before
}
