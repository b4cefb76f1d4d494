package guest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	isolatedVariable = "PLATTER_ISOLATED"
	// scratch is a standard directory that holds nothing of the user's, so no
	// mount point has to be made and removed.
	scratch = "/run/lock"
)

// Isolate runs this program again, with the same arguments, in private mount
// and process namespaces, and exits with its status. In that second run it
// returns nil. There TMPDIR is in private memory, and when the program ends,
// however it ends, so do its children, mounts, loop devices and temporary files.
//
// An error says why this machine or user cannot have guests.
func Isolate(network Network) error {
	if os.Getenv(isolatedVariable) != "" && os.Getpid() == 1 {
		return furnish(network)
	}
	if os.Geteuid() != 0 {
		return errors.New("only root can make block devices")
	}
	for _, path := range []string{loopControl, scratch} {
		if _, err := os.Stat(path); err != nil {
			return fmt.Errorf("block devices need %s: %w", path, err)
		}
	}
	status, err := rerun(network)
	if err != nil {
		return fmt.Errorf("root may not make private namespaces here (%w)", err)
	}
	os.Exit(status)
	return nil
}

func rerun(network Network) (status int, err error) {
	// The kernel sends Pdeathsig when the thread that started the child ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd := exec.Command("/proc/self/exe")
	cmd.Args = os.Args
	cmd.Env = append(os.Environ(), isolatedVariable+"=1")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	// Go makes every mount private when it unshares the mount namespace.
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWPID, Unshareflags: unix.CLONE_NEWNS, Pdeathsig: unix.SIGKILL,
	}
	if network == Loopback {
		cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWNET
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM, unix.SIGQUIT)
	defer signal.Stop(signals)
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	go func() {
		for s := range signals {
			_ = cmd.Process.Signal(s) // fails only once the child has ended
		}
	}()
	_ = cmd.Wait() // the status tells the rest
	return cmd.ProcessState.ExitCode(), nil
}

func furnish(network Network) error {
	err := errors.Join(os.Unsetenv(isolatedVariable),
		mountAll(mount{source: "proc", target: "/proc", fsType: "proc"}, tmpfs(scratch)))
	if network == Loopback {
		err = errors.Join(err, raiseLoopback())
	}
	if err != nil {
		return err
	}
	// The root of a user namespace gets this far, but may not make devices.
	const probe = scratch + "/probe"
	if err := unix.Mknod(probe, unix.S_IFBLK, 0); err != nil {
		return fmt.Errorf("root may not make block devices here (%w)", err)
	}
	return errors.Join(os.Remove(probe), os.Setenv("TMPDIR", scratch),
		// Otherwise mount and mkfs leave notes about the guests' devices in the machine's /run.
		os.Setenv("LIBMOUNT_UTAB", scratch+"/utab"), os.Setenv("BLKID_FILE", os.DevNull))
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(socket) }()
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return os.NewSyscallError("raise the loopback interface", unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request))
}
