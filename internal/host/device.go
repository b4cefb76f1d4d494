//go:build linux

package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	sysBlock   = "/sys/class/block"
	sectorSize = 512
)

var kernelName = regexp.MustCompile(`^(?:(sd[a-z]+)\d*|(nvme\d+n\d+)(?:p\d+)?)$`)

// Device is a SCSI or NVMe disk, or one of its partitions.
type Device struct {
	// name is the kernel's, such as sdb1; disk is that of the whole disk.
	name, disk string
	number     uint64
}

// Path is the device's node.
func (d Device) Path() string { return "/dev/" + d.name }

func (d Device) String() string { return d.Path() }

// wholeDisk serves to read the attributes of a partition's disk.
func (d Device) wholeDisk() Device { return Device{name: d.disk, disk: d.disk} }

// SameDisk reports whether both are, or are parts of, one disk.
func (d Device) SameDisk(other Device) bool { return d.disk == other.disk }

// IsPartition reports whether the device is only a part of its disk.
func (d Device) IsPartition() bool { return d.name != d.disk }

func (d Device) nvme() bool { return strings.HasPrefix(d.disk, "nvme") }

// deviceNamed checks that the node in /dev is the device that sysfs describes.
func deviceNamed(name string) (Device, error) {
	match := kernelName.FindStringSubmatch(name)
	if match == nil {
		return Device{}, fmt.Errorf("%s is neither a SCSI nor an NVMe disk", name)
	}
	d := Device{name: name, disk: cmp.Or(match[1], match[2])}
	numbers, err := d.attribute("dev")
	if err != nil {
		return Device{}, err
	}
	if d.number, err = blockNumber(d.Path()); err != nil {
		return Device{}, err
	}
	if numbers != formatNumber(d.number) {
		return Device{}, fmt.Errorf("%s is device %s, but the kernel's %s is %s", d, formatNumber(d.number), name, numbers)
	}
	return d, nil
}

func deviceNumbered(number uint64) (Device, error) {
	link, err := os.Readlink("/sys/dev/block/" + formatNumber(number))
	if err != nil {
		return Device{}, err
	}
	return deviceNamed(filepath.Base(link))
}

func formatNumber(number uint64) string {
	return fmt.Sprintf("%d:%d", unix.Major(number), unix.Minor(number))
}

func blockNumber(path string) (uint64, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return 0, fmt.Errorf("stat %s: %w", path, err)
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFBLK {
		return 0, fmt.Errorf("%s is not a block device", path)
	}
	return uint64(stat.Rdev), nil //nolint:unconvert // its width depends on the platform
}

func (d Device) attribute(name string) (string, error) {
	text, err := os.ReadFile(filepath.Join(sysBlock, d.name, name))
	return strings.TrimSpace(string(text)), err
}

func (d Device) sectors(attribute string) (bytes int64, err error) {
	text, err := d.attribute(attribute)
	if err != nil {
		return 0, errorf(DeviceMissing, "%s has gone: %v", d, err)
	}
	sectors, err := strconv.ParseInt(text, 10, 64)
	return sectors * sectorSize, err
}

// Size is the device's size in bytes.
func (d Device) Size() (int64, error) { return d.sectors("size") }

// ReadOnly reports whether the kernel refuses writes to the device.
func (d Device) ReadOnly() bool {
	text, _ := d.attribute("ro") // a device that has gone fails at its next use
	return text == "1"
}

// SetReadOnly makes the kernel refuse every write to the device, or stop doing
// so. A disk that is attached read-only stays read-only.
func (d Device) SetReadOnly(readOnly bool) error {
	if d.ReadOnly() == readOnly {
		return nil
	}
	file, err := os.Open(d.Path())
	if err != nil {
		return err
	}
	defer file.Close()
	value := 0
	if readOnly {
		// A writer that has left may have pages in the cache, if a reader kept the device open.
		if err := file.Sync(); err != nil {
			return err
		}
		value = 1
	}
	return os.NewSyscallError("BLKROSET", unix.IoctlSetPointerInt(int(file.Fd()), unix.BLKROSET, value))
}

// AwaitSize waits until the kernel has seen the disk grow to at least the given size, and returns its size.
func (d Device) AwaitSize(ctx context.Context, bytes int64) (size int64, err error) {
	if err := d.rescan(); err != nil {
		return 0, err
	}
	err = await(ctx, DeviceTooSmall, func() error {
		if size, err = d.wholeDisk().Size(); err != nil || size >= bytes {
			return err
		}
		return errorf(DeviceTooSmall,
			"%s has %d bytes, not yet the %d asked for; the disk must be resized in Compute Engine first", d, size, bytes)
	})
	return size, err
}

// RefreshSize makes sure that the kernel knows the size that the disk itself reports. When an NVMe namespace is
// reused, it can answer with the new disk's name while the kernel still has the previous disk's size. A format
// would then waste the rest of the disk, and a check would find a sound filesystem damaged.
func (d Device) RefreshSize(ctx context.Context) error {
	disk := d.wholeDisk()
	reported, err := disk.reportedSize()
	if err != nil {
		return nil // the kernel's size is all there is to go by
	}
	compare := func() error {
		size, err := disk.Size()
		if err != nil || size == reported {
			return err
		}
		return errorf(DeviceTooSmall, "%s reports %d bytes, but the kernel still sees %d; it was left untouched",
			disk, reported, size)
	}
	if compare() == nil {
		return nil
	}
	if err := disk.rescan(); err != nil {
		return err
	}
	return await(ctx, DeviceTooSmall, compare)
}

// rescan makes up for a size change whose notice the kernel missed.
func (d Device) rescan() error {
	trigger := "device/rescan"
	if d.nvme() {
		trigger = "device/rescan_controller"
	}
	if err := writeAttribute(filepath.Join(sysBlock, d.disk, trigger), "1"); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func writeAttribute(path, value string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}

// Stacked reports whether LVM, dm-crypt or RAID is built on the device or its partitions.
func (d Device) Stacked() bool {
	own, _ := filepath.Glob(filepath.Join(sysBlock, d.name, "holders/*")) // only a bad pattern fails
	partitions, _ := filepath.Glob(filepath.Join(sysBlock, d.name, d.name+"*/holders/*"))
	return len(own)+len(partitions) > 0
}

// AwaitReleased waits until nothing holds the device, and otherwise names the processes that do.
// last is a mount that the device's filesystem had, or the zero Mount.
func (d Device) AwaitReleased(ctx context.Context, last Mount) error {
	err := d.awaitIdle(ctx)
	if ReasonOf(err) == DeviceBusy {
		return withHolders(err, d.number, last.filesNumber)
	}
	return err
}

// awaitIdle waits until no filesystem, in any mount namespace, and no tool holds the device.
func (d Device) awaitIdle(ctx context.Context) error {
	return await(ctx, DeviceBusy, func() error {
		// A child that another call forks meanwhile would inherit the exclusive open and hold it until its exec.
		syscall.ForkLock.RLock()
		defer syscall.ForkLock.RUnlock()
		fd, err := unix.Open(d.Path(), unix.O_RDONLY|unix.O_EXCL|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		switch {
		case errors.Is(err, unix.EBUSY):
			return errorf(DeviceBusy, "%s is still in use on this node", d)
		case err != nil:
			return errorf(DeviceUnreadable, "open %s: %v; nothing was written", d, err)
		}
		return unix.Close(fd)
	})
}
