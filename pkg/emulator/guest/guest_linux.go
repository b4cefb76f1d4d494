package guest

import (
	"errors"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

// Guest is one instance's view of /dev and /sys. It implements emulator.Guest.
type Guest struct {
	root    string
	entered bool

	mu     sync.Mutex
	disks  map[string]*disk // by device name
	mounts *os.File         // the guest's own mount namespace
}

// blockDirs are the parts of sysfs that list a machine's disks.
var blockDirs = []string{"block", "class/block", "dev/block"}

// New makes a guest without disks in a new directory under parent, or under
// TMPDIR if that is empty. It mounts there, so the caller must be in a mount
// namespace of its own; namespaces made from that one later see the guest too.
func New(parent string) (*Guest, error) {
	root, err := os.MkdirTemp(parent, "guest")
	if err != nil {
		return nil, err
	}
	if err := mountAll(tmpfs(root)); err != nil {
		return nil, errors.Join(err, os.Remove(root))
	}
	g := &Guest{root: root, disks: map[string]*disk{}}
	if err := errors.Join(g.makeDev(), g.makeSys()); err != nil {
		return nil, errors.Join(err, g.Close())
	}
	return g, nil
}

// Dev is the directory to bind, with its submounts, on the guest's /dev.
func (g *Guest) Dev() string { return g.path("dev") }

// Sys is the directory to bind, with its submounts, on the guest's /sys.
func (g *Guest) Sys() string { return g.path("sys") }

func (g *Guest) path(parts ...string) string {
	return filepath.Join(g.root, filepath.Join(parts...))
}

// sysPath is the writable side of a path in one of the blockDirs.
func (g *Guest) sysPath(parts ...string) string { return g.path("covers", filepath.Join(parts...)) }

func (g *Guest) makeDev() error {
	var t tree
	t.mkdir(g.path("dev", byID))
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty", "ptmx", "kmsg", "loop-control"} {
		var stat unix.Stat_t
		if unix.Stat("/dev/"+name, &stat) == nil {
			t.check(unix.Mknod(g.path("dev", name), stat.Mode, int(stat.Rdev)))
			t.check(unix.Chmod(g.path("dev", name), stat.Mode&0o777))
		}
	}
	for name, target := range map[string]string{"fd": "fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"} {
		t.link(g.path("dev", name), "/proc/self/"+target)
	}
	t.mkdir(g.path("dev", "mqueue"))
	for _, name := range []string{"pts", "shm"} {
		t.mkdir(g.path("dev", name))
		t.check(mountAll(mount{source: "/dev/" + name, target: g.path("dev", name), flags: unix.MS_BIND}))
	}
	return t.err
}

func (g *Guest) makeSys() error {
	var t tree
	t.mkdir(g.Sys())
	mounts := []mount{bind("/sys", g.Sys()), private(g.Sys())}
	for _, dir := range blockDirs {
		t.mkdir(g.sysPath(dir))
		mounts = append(mounts, bind(g.sysPath(dir), g.path("sys", dir)))
	}
	if t.err != nil {
		return t.err
	}
	return mountAll(mounts...)
}

// Close detaches every disk and removes the guest. End the programs in it first.
func (g *Guest) Close() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	var t tree
	if g.mounts != nil {
		t.check(g.mounts.Close())
	}
	if g.entered {
		for _, dir := range []string{"/dev", "/sys"} {
			t.check(unix.Unmount(dir, unix.MNT_DETACH))
		}
	}
	for _, d := range g.disks {
		t.check(d.loop.close())
	}
	clear(g.disks)
	t.check(unix.Unmount(g.root, unix.MNT_DETACH))
	t.check(os.Remove(g.root))
	return t.err
}

// tree builds files and gathers the errors.
type tree struct{ err error }

func (t *tree) check(err error)          { t.err = errors.Join(t.err, err) }
func (t *tree) mkdir(path string)        { t.check(os.MkdirAll(path, 0o755)) }
func (t *tree) write(path, text string)  { t.check(os.WriteFile(path, []byte(text), 0o444)) }
func (t *tree) remove(path string)       { t.check(os.RemoveAll(path)) }
func (t *tree) link(path, target string) { t.remove(path); t.check(os.Symlink(target, path)) }
