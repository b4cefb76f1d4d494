//go:build linux

package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/platter-csi/platter/internal/filesystem"
)

// Volume is a device and the filesystem that it should have.
type Volume struct {
	Device Device
	// FSType may be empty: then any filesystem that Platter formats will do, and a blank disk gets the default.
	FSType  filesystem.Type
	Format  filesystem.Options
	Options filesystem.MountOptions
	// HasContent marks a restore or a clone.
	HasContent bool
	// Shared says that other nodes may be reading the disk, so that not even its journal may be replayed.
	Shared bool
}

func (v Volume) fsType() filesystem.Type { return cmp.Or(v.FSType, filesystem.Default) }

// ReadOnly reports whether the volume is mounted read-only: by request, by its format, or as it is attached.
func (v Volume) ReadOnly() bool {
	return v.Options.ReadOnly || v.Shared || v.FSType.ReadOnly() || v.Device.ReadOnly()
}

// ServedBy reports whether the mount has the kind of filesystem that was asked for.
func (v Volume) ServedBy(m Mount) bool {
	return m.Family != "" && (v.FSType == "" || v.FSType.Family() == m.Family)
}

// accepts is ServedBy for what is on the disk. The kernel mounts an older ext as ext4, and ext3 as ext2.
func (v Volume) accepts(found filesystem.Type) bool {
	return v.FSType == found || v.FSType == found.Family() || (v.FSType == "" && !found.MountOnly()) ||
		(v.FSType == filesystem.Ext2 && found == filesystem.Ext3)
}

// Mount formats a blank disk or checks its filesystem, and mounts it at path.
// After a crash at any point it can be called again. Call TuneAndGrow next.
func (h *Host) Mount(ctx context.Context, v Volume, path string) error {
	if err := v.Device.awaitIdle(ctx); ReasonOf(err) == DeviceBusy {
		return h.mountHeld(ctx, v, path, err)
	} else if err != nil {
		return err
	}
	found, err := h.probe(ctx, v)
	if err != nil {
		return err
	}
	format, err := needsFormat(v, found)
	if err != nil {
		return err
	}
	if format {
		err = h.format(ctx, v, found)
	} else {
		v.FSType = cmp.Or(v.FSType, found.super.family)
		err = h.prepareExisting(ctx, v, found)
	}
	if err != nil {
		return err
	}
	return v.mount(found.super, path)
}

// mountHeld mounts a filesystem that the kernel still has running, because a process kept one of its files open
// past the last unmount. It must not be checked, and need not be: the new mount shares the running filesystem.
// If anything else holds the disk, the kernel refuses.
func (h *Host) mountHeld(ctx context.Context, v Volume, path string, busy error) error {
	super, _, err := readSuperblock(v.Device)
	if err != nil {
		return err
	}
	v.FSType = cmp.Or(v.FSType, super.family)
	if (!super.complete() && !v.FSType.MountOnly()) || v.mount(super, path) != nil {
		return withHolders(busy, v.Device.number)
	}
	Thaw(path)
	m, _, err := MountAt(path)
	if err == nil {
		err = m.CheckUsable(!v.ReadOnly())
	}
	if err != nil {
		unmountErr := Unmount(ctx, path)
		busy = fmt.Errorf("%w, and its filesystem has failed, so it must be released first", busy)
		return errors.Join(withHolders(busy, v.Device.number, m.filesNumber), unmountErr)
	}
	h.log.WarnContext(ctx, "mounted a filesystem that a process had kept in use", "device", v.Device.Path())
	return nil
}

func (h *Host) prepareExisting(ctx context.Context, v Volume, found contents) error {
	if v.ReadOnly() {
		return nil
	}
	if found.formatMarked {
		if err := formatMarker(found.size).clear(v.Device); err != nil {
			return err
		}
	}
	if v.FSType.Ext() {
		return h.checkExt(ctx, v.Device, found)
	}
	return nil
}

// needsFormat decides between formatting, mounting and refusing.
func needsFormat(v Volume, found contents) (bool, error) {
	refuse := func(reason Reason, format string, args ...any) (bool, error) {
		return false, errorf(reason, "%s was left untouched: %s", v.Device, fmt.Sprintf(format, args...))
	}
	foundType := filesystem.Type(found.signature)
	unrecognised := found.signature == "" && found.partitionTable == ""
	// A finished filesystem is kept even with the marker on it: another driver may have filled it since.
	interrupted := found.formatMarked && !found.super.complete() && (unrecognised || found.super.unfinished)
	empty := interrupted || (found.blank && unrecognised)
	switch {
	case empty && v.FSType.MountOnly():
		return refuse(Unformatted, "it is blank, and Platter formats only %v, not %s", filesystem.Types, v.FSType)
	case empty && v.ReadOnly():
		return refuse(Unformatted, "it holds no filesystem and is read-only; fill it through a writable PVC first")
	case empty:
		if err := v.Format.Validate(v.fsType()); err != nil {
			return refuse(FormatFailed, "%v", err)
		}
		return true, nil
	case v.FSType.MountOnly() && v.FSType == foundType:
		return false, nil // an ISO image or FAT's boot sector can pass for a partition table too
	case found.partitionTable != "" && foundType.Family() != "":
		return refuse(UnexpectedContent, "it holds both %s and a %s partition table; "+
			"if the data is in a partition, set the volume attribute `partition`; "+
			"if not, take a snapshot, then erase the table with `wipefs --all --types %[2]s %s`",
			found.signature, found.partitionTable, v.Device)
	case found.partitionTable != "":
		return refuse(UnexpectedContent, "it holds a %s partition table; "+
			"set the volume attribute `partition`, or use volumeMode: Block", found.partitionTable)
	case found.signature == "LVM2_member":
		return refuse(UnexpectedContent, "it belongs to LVM, as disks with GKE's data cache do; "+
			"copy its data to a plain volume, or use volumeMode: Block")
	case found.signature != "" && foundType.Family() == "":
		return refuse(UnexpectedContent, "it holds %s, which Platter does not mount; use volumeMode: Block", foundType)
	case found.signature != "" && !v.accepts(foundType):
		return refuse(UnexpectedContent, "it holds %s, not %s. %s", foundType, v.fsType(), v.fsTypeAdvice(foundType))
	case found.signature == "" || !found.super.complete():
		return refuse(FilesystemErrors, "it holds data but no usable superblock; take a snapshot, then repair it "+
			"from a backup superblock (e2fsck -b 32768, xfs_repair or btrfs rescue super-recover), "+
			"or erase it with blkdiscard if nothing on it matters")
	}
	return false, nil
}

// fsTypeAdvice gives a way around the fact that a PV's fsType cannot be edited.
func (v Volume) fsTypeAdvice(found filesystem.Type) string {
	if v.HasContent {
		return fmt.Sprintf("Restore or clone its source again, into a PVC whose StorageClass has the parameter "+
			"csi.storage.k8s.io/fstype: %s", found)
	}
	return fmt.Sprintf("Set the PV's reclaim policy to Retain, delete the PVC and the PV, "+
		"and create both again with the same volumeHandle and fsType: %s", found)
}

// TuneAndGrow finishes a mounted volume: it applies the options that are
// settings in sysfs, and grows the filesystem to its device.
func (h *Host) TuneAndGrow(ctx context.Context, v Volume, path string) error {
	super, size, err := readSuperblock(v.Device)
	if err != nil {
		return err
	}
	if err := v.tune(super); err != nil {
		return err
	}
	if v.ReadOnly() || v.FSType.MountOnly() {
		return nil
	}
	return h.growMounted(ctx, v.Device, super, size, path)
}
