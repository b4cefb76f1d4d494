//go:build linux

package host

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	restartAdvice = "see the node's kernel log, then restart all its pods together, " +
		"so that it is checked and mounted afresh"
	// absentAttribute is an extended attribute that no file has.
	absentAttribute = "user.platter-never-sets-this"
)

// CheckUsable fails if the mount must not be given to a pod. A filesystem that
// is read-only counts if it should be writable, or was mounted so.
func (m Mount) CheckUsable(wantWritable bool) error {
	_, _, err := m.checkUsable(wantWritable)
	return err
}

// CheckHealth returns the mount's worst problem, if any. It reads from the disk, so it blocks while the disk hangs.
func (m Mount) CheckHealth(wantWritable bool) error {
	d, super, err := m.checkUsable(wantWritable)
	if err != nil {
		return err
	}
	if err := d.readDirect(); err != nil {
		return errorf(DeviceUnreadable, "%s cannot be read (%v); %s", d, err, restartAdvice)
	}
	switch {
	case m.Block:
	case super.hasErrors:
		return errorf(FilesystemErrors, "the filesystem on %s has recorded errors; %s", d, restartAdvice)
	case m.frozen(super, freezeCheckInterval):
		return errorf(FilesystemFrozen, "the filesystem on %s is frozen, so every write to it waits; "+
			"unless a backup is running, run `fsfreeze --unfreeze %s` on the node", d, m.Path)
	}
	return nil
}

func (m Mount) checkUsable(wantWritable bool) (d Device, super superblock, err error) {
	if d, err = m.Device(); err != nil {
		return d, super, err
	}
	if state, _ := d.wholeDisk().attribute("device/state"); strings.HasSuffix(state, "offline") || state == "dead" {
		return d, super, errorf(DeviceUnreadable, "the kernel has taken %s offline; %s", d, restartAdvice)
	}
	if m.Block {
		return d, super, nil
	}
	if m.Family.Ext() {
		if super, _, err = readSuperblock(d); err != nil {
			return d, super, err
		}
	}
	if m.goneReadOnly(super) || (wantWritable && m.ReadOnly) {
		return d, super, errorf(FilesystemReadOnly, "the filesystem on %s has gone read-only; %s", d, restartAdvice)
	}
	// Of the calls that need no disk access, this one fails on both ext4 and XFS once they have shut down.
	if _, err := unix.Getxattr(m.Path, absentAttribute, nil); errors.Is(err, unix.EIO) {
		return d, super, errorf(FilesystemShutDown, "the filesystem on %s has shut down; %s", d, restartAdvice)
	}
	return d, super, nil
}

// On recent kernels ext4 stops its journal after an error and sets no flag.
// There a change has to be tried, and removing what does not exist changes nothing.
func (m Mount) goneReadOnly(super superblock) bool {
	if m.ReadOnly {
		return false
	}
	return m.filesystemReadOnly || (super.hasErrors && errors.Is(unix.Removexattr(m.Path, absentAttribute), unix.EROFS))
}

// readDirect reads one page past the page cache, which goes on answering for a disk that has stopped.
func (d Device) readDirect() error {
	file, err := os.OpenFile(d.Path(), os.O_RDONLY|unix.O_DIRECT, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	// O_DIRECT needs aligned memory.
	page, err := unix.Mmap(-1, 0, pageLength, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return err
	}
	_, err = file.ReadAt(page, 0)
	return errors.Join(err, unix.Munmap(page))
}
