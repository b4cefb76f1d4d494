//go:build linux

package host

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/platter-csi/platter/internal/filesystem"
)

// Volume is a device and the filesystem that it should have.
type Volume struct {
	Device Device
	// FSType may be empty: then any supported filesystem will do, and a blank disk gets the default.
	FSType  filesystem.Type
	Format  filesystem.Options
	Options MountOptions
	// HasContent forbids formatting.
	HasContent bool
	// Shared says that other nodes may be reading the disk, so that not even its journal may be replayed.
	Shared bool
}

func (v Volume) fsType() filesystem.Type { return cmp.Or(v.FSType, filesystem.Default) }

// ReadOnly reports whether the volume is mounted read-only, by request or because it is attached that way.
func (v Volume) ReadOnly() bool { return v.Options.ReadOnly || v.Shared || v.Device.ReadOnly() }

// ServedBy reports whether the mount has the kind of filesystem that was asked for.
func (v Volume) ServedBy(m Mount) bool {
	return m.Family != "" && (v.FSType == "" || v.FSType == m.Family || (v.FSType.Ext() && m.Family.Ext()))
}

// accepts is ServedBy for a signature on the disk. ext4 also mounts its forerunners, but not the other way round.
func (v Volume) accepts(signature string) bool {
	return v.FSType == "" || string(v.FSType) == signature || v.FSType == familyByName[signature]
}

// Mount formats a blank disk or checks its filesystem, and mounts it at path.
// After a crash at any point it can be called again. Call Settle next.
func (h *Host) Mount(ctx context.Context, v Volume, path string) error {
	found, err := h.probe(ctx, v.Device)
	if err != nil {
		return err
	}
	needsFormat, err := judge(v, found)
	if err != nil {
		return err
	}
	if needsFormat {
		err = h.format(ctx, v, found)
	} else {
		v.FSType = cmp.Or(v.FSType, found.super.family)
		err = h.adopt(ctx, v, found)
	}
	if err != nil {
		return err
	}
	if err := os.MkdirAll(path, 0o750); err != nil {
		return err
	}
	return h.mount(ctx, v, found.super, path)
}

// adopt readies a filesystem that was there already.
func (h *Host) adopt(ctx context.Context, v Volume, found contents) error {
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

// judge decides between formatting, mounting and refusing.
func judge(v Volume, found contents) (needsFormat bool, err error) {
	refuse := func(reason Reason, format string, args ...any) (bool, error) {
		return false, errorf(reason, "%s was left untouched: %s", v.Device, fmt.Sprintf(format, args...))
	}
	unrecognised := found.signature == "" && found.partitionTable == ""
	// A finished filesystem is kept even with the marker on it: another driver may have filled it since.
	interrupted := found.formatMarked && !found.super.complete() && (unrecognised || found.super.unfinished)
	empty := interrupted || (found.blank && unrecognised)
	switch {
	case empty && v.HasContent:
		return refuse(Unformatted, "it was restored or cloned, yet holds no filesystem; check its source, or make a new claim without one")
	case empty && v.ReadOnly():
		return refuse(Unformatted, "it holds no filesystem and is read-only; fill it through a writable claim first")
	case empty:
		if err := v.Format.Validate(v.fsType()); err != nil {
			return refuse(FormatFailed, "%v", err)
		}
		return true, nil
	case found.partitionTable != "" && familyByName[found.signature] != "":
		return refuse(UnexpectedContent, "it holds both %s and a %s partition table; if the data is in a partition, set the volume attribute `partition`; "+
			"if not, take a snapshot, then erase the table with `wipefs --all --types %[2]s %s`", found.signature, found.partitionTable, v.Device)
	case found.partitionTable != "":
		return refuse(UnexpectedContent, "it holds a %s partition table; set the volume attribute `partition`, or use volumeMode: Block", found.partitionTable)
	case found.signature == "LVM2_member":
		return refuse(UnexpectedContent, "it belongs to LVM, as disks with GKE's data cache do; copy its data to a plain volume, or use volumeMode: Block")
	case found.signature != "" && familyByName[found.signature] == "":
		return refuse(UnexpectedContent, "it holds %s, which Platter does not mount; use volumeMode: Block", found.signature)
	case found.signature != "" && !v.accepts(found.signature):
		return refuse(UnexpectedContent, "it holds %s, not %s; set the volume's fsType to match", found.signature, v.FSType)
	case found.signature == "" || !found.super.complete():
		return refuse(FilesystemErrors, "it holds data but no usable superblock; take a snapshot, then repair it from a backup superblock "+
			"(e2fsck -b 32768, xfs_repair or btrfs rescue super-recover), or erase it with blkdiscard if nothing on it matters")
	}
	return false, nil
}

// mount falls back on leaving a dirty journal as it is where the disk may not be written.
func (h *Host) mount(ctx context.Context, v Volume, super superblock, path string) error {
	v.Options.ReadOnly = v.ReadOnly()
	var extra []string
	if v.FSType == filesystem.XFS {
		// A restored or cloned disk carries its source's UUID, and XFS will not
		// mount one twice. The device was identified, so that check protects nothing.
		extra = append(extra, "nouuid")
	}
	writeProtected := v.Device.ReadOnly()
	if writeProtected || !v.Shared {
		err := mountFilesystem(v.Device, v.fsType(), v.Options, extra, path)
		if err == nil || !writeProtected {
			return err
		}
	}
	noReplay := "norecovery"
	if v.FSType == filesystem.Btrfs {
		noReplay = "rescue=nologreplay"
	}
	err := mountFilesystem(v.Device, v.fsType(), v.Options, append(extra, noReplay), path)
	if err == nil && (super.needsReplay || writeProtected || !v.FSType.Ext()) {
		h.log.WarnContext(ctx, "mounted read-only without replaying the journal; the last writes before the disk was copied or detached may be missing",
			"device", v.Device.Path())
	}
	return err
}

// Settle finishes a mounted volume: it applies the options that are not the
// kernel's mount options, and grows the filesystem to its device.
func (h *Host) Settle(ctx context.Context, v Volume, path string) error {
	super, size, err := readSuperblock(v.Device)
	if err != nil {
		return err
	}
	if err := v.Options.tune(v.Device, super, v.ReadOnly()); err != nil {
		return err
	}
	if v.ReadOnly() {
		return nil
	}
	return h.growMounted(ctx, v.Device, super, size, path)
}
