package guest

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/platter-csi/platter/pkg/emulator"
)

// The ioctls FIFREEZE and FITHAW, from linux/fs.h.
const (
	freezeFilesystem = 0xc0045877
	thawFilesystem   = 0xc0045878
)

// Pause freezes the filesystem on a disk, wherever it is mounted. A loop device has no way to hold back
// writes itself, so a disk that is used without a filesystem is not paused.
func (g *Guest) Pause(device emulator.Device) (resume func() error, err error) {
	resume = func() error { return nil }
	err = g.with(device.Name, func(d *disk) error {
		root := openMountedFilesystem(d.loop.device.Name())
		if root == nil {
			return nil
		}
		err := unix.IoctlSetInt(int(root.Fd()), freezeFilesystem, 0)
		if errors.Is(err, unix.EBUSY) {
			return root.Close() // the guest has frozen it, and will thaw it
		}
		if err != nil {
			return errors.Join(os.NewSyscallError("freeze "+d.name, err), root.Close())
		}
		resume = func() error { return errors.Join(unix.IoctlSetInt(int(root.Fd()), thawFilesystem, 0), root.Close()) }
		return nil
	})
	return resume, err
}

// openMountedFilesystem returns the root of the filesystem that is mounted from a device for writing, or nil.
// That mount may be in any namespace, so this makes another, which is in none and ends when the file is closed.
func openMountedFilesystem(device string) *os.File {
	// Only a mounted device refuses an exclusive open. Mounting any other would replay its journal.
	if unused, err := os.OpenFile(device, os.O_RDONLY|os.O_EXCL, 0); err == nil {
		unused.Close()
		return nil
	}
	// Every type but the one that holds the device is refused.
	for _, kind := range []string{"ext4", "xfs", "ext3", "ext2", "btrfs"} {
		if root, err := mountDetached(kind, device); err == nil {
			return root
		}
	}
	return nil
}

func mountDetached(kind, device string) (*os.File, error) {
	config, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, err
	}
	defer unix.Close(config)
	if err := unix.FsconfigSetString(config, "source", device); err != nil {
		return nil, err
	}
	if err := unix.FsconfigCreate(config); err != nil {
		return nil, err
	}
	mount, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(mount)
	root, err := unix.Openat(mount, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(root), device), nil
}
