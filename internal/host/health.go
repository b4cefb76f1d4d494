//go:build linux

package host

import (
	"errors"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	restartAdvice = "see the node's kernel log, then restart all its pods together, so that it is checked and mounted afresh"
	// absentAttribute is an extended attribute that no file has.
	absentAttribute = "user.platter-never-sets-this"
)

// CheckUsable is CheckHealth, but for errors that the filesystem has noted and lives with.
func (m Mount) CheckUsable(wantWritable bool) error {
	if err := m.CheckHealth(wantWritable); ReasonOf(err) != FilesystemErrors {
		return err
	}
	return nil
}

// CheckHealth returns the mount's worst trouble, if any. A filesystem that is
// read-only counts if it should be writable, or was mounted so.
func (m Mount) CheckHealth(wantWritable bool) error {
	d, err := m.Device()
	if err != nil {
		return err
	}
	if state, _ := d.wholeDisk().attribute("device/state"); strings.HasSuffix(state, "offline") || state == "dead" {
		return errorf(DeviceUnreadable, "the kernel has taken %s offline; %s", d, restartAdvice)
	}
	if m.Block {
		return nil
	}
	var super superblock
	if m.Family.Ext() {
		if super, _, err = readSuperblock(d); err != nil {
			return err
		}
	}
	if m.goneReadOnly(super) || (wantWritable && m.ReadOnly) {
		return errorf(FilesystemReadOnly, "the filesystem on %s has gone read-only; %s", d, restartAdvice)
	}
	// Of the calls that need no disk access, this one fails on both ext4 and XFS once they have given up.
	if _, err := unix.Getxattr(m.Path, absentAttribute, nil); errors.Is(err, unix.EIO) {
		return errorf(FilesystemShutDown, "the filesystem on %s has shut down; %s", d, restartAdvice)
	}
	if super.hasErrors {
		return errorf(FilesystemErrors, "the filesystem on %s has recorded errors; %s", d, restartAdvice)
	}
	return nil
}

// On recent kernels ext4 stops its journal after an error and sets no flag.
// There a change has to be tried, and removing what does not exist changes nothing.
func (m Mount) goneReadOnly(super superblock) bool {
	return !m.ReadOnly && (m.sealed || (super.hasErrors && errors.Is(unix.Removexattr(m.Path, absentAttribute), unix.EROFS)))
}
