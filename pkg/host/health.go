//go:build linux

package host

import (
	"errors"

	"golang.org/x/sys/unix"
)

// CheckUsable returns the trouble, if any, that keeps a mount from serving
// pods. A filesystem that is read-only counts if it should be writable, or
// was mounted so.
func (m Mount) CheckUsable(wantWritable bool) error {
	const next = "see the node's kernel log, then restart all its pods together, so that it is checked and mounted afresh"
	d, err := m.Device()
	if err != nil {
		return err
	}
	if state, err := d.wholeDisk().attribute("device/state"); err == nil && (state == "offline" || state == "transport-offline" || state == "dead") {
		return errorf(DeviceUnreadable, "the kernel has taken %s offline; %s", d, next)
	}
	if m.Block {
		return nil
	}
	// ext4 marks its emergency in the options from Linux 6.15, and sets the flag before.
	readOnly := hasOption(m.info.VFSOptions, "ro")
	if hasOption(m.info.VFSOptions, "emergency_ro") || (readOnly && !m.ReadOnly) || (wantWritable && (readOnly || m.ReadOnly)) {
		return errorf(FilesystemReadOnly, "the filesystem on %s has gone read-only; %s", d, next)
	}
	// Of the calls that need no disk access, this one fails on both ext4 and XFS once they have given up.
	if _, err := unix.Getxattr(m.Path, "user.platter", nil); errors.Is(err, unix.EIO) {
		return errorf(FilesystemShutDown, "the filesystem on %s has shut down; %s", d, next)
	}
	return nil
}

// CheckHealth is CheckUsable, and also reports errors that the filesystem has noted and lives with.
func (m Mount) CheckHealth(wantWritable bool) error {
	if err := m.CheckUsable(wantWritable); err != nil || m.Block {
		return err
	}
	d, err := m.Device()
	if err != nil {
		return err
	}
	super, _, err := readSuperblock(d)
	if err == nil && super.hasErrors {
		err = errorf(FilesystemErrors, "the filesystem on %s has recorded errors; restart all its pods together, so that it is checked", d)
	}
	return err
}
