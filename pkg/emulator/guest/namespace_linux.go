package guest

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

type mount struct {
	source, target, fsType string
	flags                  uintptr
}

func tmpfs(target string) mount { return mount{source: "tmpfs", target: target, fsType: "tmpfs"} }

func bind(source, target string) mount {
	return mount{source: source, target: target, flags: unix.MS_BIND | unix.MS_REC}
}

// private keeps later mounts and unmounts below target from reaching the tree that it was bound from.
func private(target string) mount { return mount{target: target, flags: unix.MS_PRIVATE | unix.MS_REC} }

func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		if err := unix.Mount(m.source, m.target, m.fsType, m.flags, ""); err != nil {
			return fmt.Errorf("mount %s on %s: %w", m.source, m.target, err)
		}
	}
	return nil
}

// Enter covers this process's /dev and /sys with the guest's, for a node
// service that runs in the process. Call it only after [Isolate], and in one
// guest at a time. Close undoes it.
func (g *Guest) Enter() error {
	if os.Getpid() != 1 {
		return errors.New("only a process that called Isolate can enter a guest: it would cover the machine's /dev")
	}
	g.entered = true
	return g.cover()
}

func (g *Guest) cover() error {
	return mountAll(bind(g.Sys(), "/sys"), bind(g.Dev(), "/dev"))
}

// Do calls f in the guest's own mount namespace, to use files there or start
// programs. All that runs there shares the mounts made there, and nothing else
// sees them. It does not extend to goroutines that f starts, and f finds the
// guest's mounts under /proc/thread-self rather than /proc/self.
func (g *Guest) Do(f func() error) error {
	namespace, err := g.namespace()
	if err != nil {
		return err
	}
	dir, err := os.Getwd()
	if err != nil {
		return err
	}
	return onSpareThread(func() error {
		if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS); err != nil {
			return fmt.Errorf("enter the guest: %w", err)
		}
		_ = os.Chdir(dir) // stays at the root if the guest covers that directory
		return f()
	})
}

// namespace makes the guest's mount namespace on first use. The open file keeps it alive.
func (g *Guest) namespace() (*os.File, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.mounts != nil {
		return g.mounts, nil
	}
	err := onSpareThread(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return fmt.Errorf("make the guest's mount namespace: %w", err)
		}
		if err := mountAll(private("/")); err != nil {
			return err
		}
		if err := g.cover(); err != nil {
			return err
		}
		g.mounts, err = os.Open("/proc/thread-self/ns/mnt")
		return err
	})
	return g.mounts, err
}

// onSpareThread calls f on a thread that ends with it, so f may change the thread's namespace.
func onSpareThread(f func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() {
			// The main thread never ends, and /proc/self shows its namespace.
			defer runtime.UnlockOSThread()
			result <- onSpareThread(f)
			return
		}
		defer close(result) // f may be a test that calls Fatal
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			result <- os.NewSyscallError("unshare", err)
			return
		}
		result <- f()
	}()
	return <-result
}
