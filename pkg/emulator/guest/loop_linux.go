package guest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	loopControl = "/dev/loop-control"
	// realDevices is where sysfs keeps loop devices. No guest covers it.
	realDevices = "devices/virtual/block"
	// Each failed claim means that another program won a device, so few are ever needed.
	maxClaims = 1000
)

// loop is a loop device that clears itself when its last user closes it.
type loop struct {
	name      string // such as loop3
	device    *os.File
	readAhead int
}

// newLoop puts its device node in dir, since /dev may be a guest's.
func newLoop(dir, file string, readOnly bool) (*loop, error) {
	config := unix.LoopConfig{Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR | unix.LO_FLAGS_PARTSCAN}}
	// mkfs.btrfs tells loop devices apart by this name, which holds only the end of a long path.
	copy(config.Info.File_name[:], file[max(0, len(file)-(unix.LO_NAME_SIZE-1)):])
	mode := os.O_RDWR
	if readOnly {
		mode = os.O_RDONLY
		config.Info.Flags |= unix.LO_FLAGS_READ_ONLY
	}
	backing, err := os.OpenFile(file, mode, 0)
	if err != nil {
		return nil, err
	}
	defer backing.Close()
	config.Fd = uint32(backing.Fd())
	control, err := os.Open(loopControl)
	if err != nil {
		return nil, err
	}
	defer control.Close()
	for range maxClaims {
		var l *loop
		if l, err = claim(control, dir, &config); err == nil {
			return l, nil
		}
		// Another program took or removed the device between the two steps.
		if !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) && !errors.Is(err, unix.ENOENT) {
			break
		}
	}
	return nil, fmt.Errorf("make a loop device for %s: %w", file, err)
}

func claim(control *os.File, dir string, config *unix.LoopConfig) (*loop, error) {
	index, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return nil, err
	}
	l := &loop{name: fmt.Sprintf("loop%d", index)}
	node := filepath.Join(dir, l.name)
	_ = os.Remove(node) // an earlier disk may have had this device
	if _, err := makeNode(node, l.name); err != nil {
		return nil, err
	}
	if l.device, err = os.OpenFile(node, os.O_RDWR, 0); err != nil {
		return nil, err
	}
	if err = unix.IoctlLoopConfigure(l.fd(), config); err == nil {
		l.readAhead, err = unix.IoctlGetInt(l.fd(), unix.BLKRAGET)
	}
	if err == nil {
		err = l.resetSettings()
	}
	if err != nil {
		return nil, errors.Join(err, l.device.Close())
	}
	return l, nil
}

// makeNode makes a node for the real device loopN or loopN/loopNpM, and returns its major:minor.
func makeNode(path, device string) (numbers string, err error) {
	text, err := os.ReadFile(filepath.Join("/sys", realDevices, device, "dev"))
	if err != nil {
		return "", err
	}
	var major, minor uint32
	if _, err := fmt.Sscanf(string(text), "%d:%d", &major, &minor); err != nil {
		return "", err
	}
	err = unix.Mknod(path, unix.S_IFBLK|0o600, int(unix.Mkdev(major, minor)))
	return fmt.Sprintf("%d:%d", major, minor), os.NewSyscallError("mknod "+path, err)
}

func (l *loop) fd() int { return int(l.device.Fd()) }

// resetSettings undoes what would otherwise outlive this use of the device.
func (l *loop) resetSettings() error {
	return errors.Join(unix.IoctlSetPointerInt(l.fd(), unix.BLKROSET, 0),
		unix.IoctlSetInt(l.fd(), unix.BLKRASET, l.readAhead))
}

func (l *loop) resize() error {
	return os.NewSyscallError("resize "+l.name, unix.IoctlSetInt(l.fd(), unix.LOOP_SET_CAPACITY, 0))
}

// readPartitions makes the kernel's partitions match the table on the disk.
// Not every kernel reads tables itself, and none does so while one is in use.
func (l *loop) readPartitions() error {
	var signature [2]byte // ends the first sector under both MBR and GPT
	if _, err := l.device.ReadAt(signature[:], 510); err != nil || signature != [2]byte{0x55, 0xaa} {
		return err
	}
	err := exec.Command("partx", "--update", l.device.Name()).Run()
	if _, ran := errors.AsType[*exec.ExitError](err); ran {
		return nil // the disk works without partitions, as a real one with a damaged table does
	}
	return err
}

// close pulls the disk out. Whoever still has it mounted or open gets I/O
// errors from now on; only a write that was already on its way may still land.
func (l *loop) close() error {
	status, err := unix.IoctlLoopGetStatus64(l.fd())
	if err == nil {
		status.Sizelimit = 1 // less than a sector; zero would mean no limit
		err = unix.IoctlLoopSetStatus64(l.fd(), status)
	}
	return errors.Join(err, l.resetSettings(), l.device.Close())
}
