//go:build linux

package host

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Await is Find for a disk that was just attached, which the kernel may not show yet.
func Await(ctx context.Context, deviceName string, partition int64) (device Device, err error) {
	err = await(ctx, DeviceMissing, func() error {
		device, err = Find(deviceName, partition)
		return err
	})
	return device, err
}

// Find returns the disk that says it was attached under deviceName, or one of
// its partitions if partition is not zero.
func Find(deviceName string, partition int64) (Device, error) {
	disk, ok := followLink(deviceName)
	if !ok {
		var err error
		if disk, err = scan(deviceName); err != nil {
			return Device{}, err
		}
	}
	if partition == 0 {
		return disk, nil
	}
	name := fmt.Sprint(disk.name, partition)
	if disk.nvme() {
		name = fmt.Sprint(disk.name, "p", partition)
	}
	device, err := deviceNamed(name)
	if err != nil {
		return Device{}, errorf(DeviceMissing,
			"disk %s (%s) has no partition %d; check the volume's partition attribute", deviceName, disk, partition)
	}
	return device, nil
}

// followLink takes udev's link as a hint only: it can outlive the disk that it was made for.
func followLink(deviceName string) (Device, bool) {
	link, err := os.Readlink("/dev/disk/by-id/google-" + deviceName)
	if err != nil {
		return Device{}, false
	}
	disk, err := deviceNamed(filepath.Base(link))
	if err != nil || disk.IsPartition() {
		return Device{}, false
	}
	name, err := disk.identify(deviceName)
	return disk, err == nil && name == deviceName
}

// scan asks every disk. One that does not answer is skipped.
func scan(deviceName string) (Device, error) {
	entries, err := os.ReadDir("/sys/block")
	if err != nil {
		return Device{}, err
	}
	var found []Device
	var seen []string
	for _, entry := range entries {
		if !kernelName.MatchString(entry.Name()) {
			continue
		}
		var name string
		disk, err := deviceNamed(entry.Name())
		if err == nil {
			name, err = disk.identify(deviceName)
		}
		switch {
		case err != nil:
			seen = append(seen, fmt.Sprintf("%s (%v)", entry.Name(), err))
		case name == deviceName:
			found = append(found, disk)
		default:
			seen = append(seen, fmt.Sprintf("%s (%s)", entry.Name(), name))
		}
	}
	switch len(found) {
	case 1:
		return found[0], nil
	case 0:
		return Device{}, errorf(DeviceMissing, "no disk on this node calls itself %s; "+
			"check that it is attached to this instance under that device name. Seen: [%s]",
			deviceName, strings.Join(seen, ", "))
	}
	return Device{}, errorf(DeviceMissing,
		"several disks call themselves %s, so none is used: %v; detach and attach it again", deviceName, found)
}
