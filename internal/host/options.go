//go:build linux

package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/platter-csi/platter/internal/filesystem"
)

// maxOptionBytes is the CSI spec's limit, and the kernel's.
const maxOptionBytes = 4096

// MountOptions are a volume's mount options, sorted by who acts on them.
type MountOptions struct {
	ReadOnly bool
	// set and clear are attributes of one mount, such as noexec.
	set, clear uint64
	// filesystem options are shared by every mount of the filesystem.
	filesystem []string
	// tunings are written to sysfs.
	tunings map[tuning]uint64
}

// attributeChange clears before it sets.
type attributeChange struct{ clear, set uint64 }

var mountAttributes = map[string]attributeChange{
	"nosuid": {set: unix.MOUNT_ATTR_NOSUID}, "suid": {clear: unix.MOUNT_ATTR_NOSUID},
	"nodev": {set: unix.MOUNT_ATTR_NODEV}, "dev": {clear: unix.MOUNT_ATTR_NODEV},
	"noexec": {set: unix.MOUNT_ATTR_NOEXEC}, "exec": {clear: unix.MOUNT_ATTR_NOEXEC},
	"nodiratime": {set: unix.MOUNT_ATTR_NODIRATIME}, "diratime": {clear: unix.MOUNT_ATTR_NODIRATIME},
	"nosymfollow": {set: unix.MOUNT_ATTR_NOSYMFOLLOW}, "symfollow": {clear: unix.MOUNT_ATTR_NOSYMFOLLOW},
	"noatime":     {unix.MOUNT_ATTR__ATIME, unix.MOUNT_ATTR_NOATIME},
	"strictatime": {unix.MOUNT_ATTR__ATIME, unix.MOUNT_ATTR_STRICTATIME},
	"atime":       {unix.MOUNT_ATTR__ATIME, unix.MOUNT_ATTR_RELATIME},
	"user":        {set: unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOEXEC},
	"users":       {set: unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOEXEC},
}

var (
	// mount(8) accepts these, and they change nothing here. As there, noatime outranks relatime.
	idleOptions = []string{
		"", "defaults", "auto", "noauto", "nofail", "_netdev", "nouser", "comment",
		"relatime", "norelatime", "nostrictatime", "iversion", "noiversion", "silent", "loud",
	}
	// These would bring in a device or path whose identity nobody checked.
	refusedOptions = []string{"source", "device", "logdev", "rtdev", "journal_dev", "journal_path", "bind", "rbind", "move", "remount"}
	selinuxOptions = []string{"context", "fscontext", "defcontext", "rootcontext"}
)

// tuning is a setting in sysfs that is asked for as a mount option.
type tuning struct {
	file string
	max  uint64
	// btrfs settings are the filesystem's, the other is the disk's.
	btrfs, needsWritable bool
}

const maxReadAheadKiB = 1 << 30

var tunings = map[string]tuning{
	"read_ahead_kb":                                  {file: "queue/read_ahead_kb", max: maxReadAheadKiB},
	"btrfs-bdi-read_ahead_kb":                        {"bdi/read_ahead_kb", maxReadAheadKiB, true, false},
	"btrfs-allocation-data-bg_reclaim_threshold":     {"allocation/data/bg_reclaim_threshold", 99, true, true},
	"btrfs-allocation-metadata-bg_reclaim_threshold": {"allocation/metadata/bg_reclaim_threshold", 99, true, true},
	"btrfs-allocation-data-dynamic_reclaim":          {"allocation/data/dynamic_reclaim", 1, true, true},
	"btrfs-allocation-metadata-dynamic_reclaim":      {"allocation/metadata/dynamic_reclaim", 1, true, true},
}

// ParseMountOptions reads options as mount(8) does: each entry may hold
// several, between commas that are not in double quotes, and the last one wins.
func ParseMountOptions(entries []string) (MountOptions, error) {
	o := MountOptions{tunings: map[tuning]uint64{}}
	if length := len(strings.Join(entries, "")); length > maxOptionBytes {
		return o, fmt.Errorf("the mount options have %d bytes; the limit is %d", length, maxOptionBytes)
	}
	for _, entry := range entries {
		quoted := false
		options := strings.FieldsFunc(entry, func(r rune) bool {
			quoted = quoted != (r == '"')
			return r == ',' && !quoted
		})
		if quoted || strings.ContainsRune(entry, 0) {
			return o, errors.New("a mount option has an unclosed quote or a NUL byte")
		}
		for _, option := range options {
			if err := o.add(option); err != nil {
				return o, err
			}
		}
	}
	return o, nil
}

func (o *MountOptions) add(option string) error {
	key, value, hasValue := strings.Cut(option, "=")
	key, value = strings.ToLower(strings.TrimSpace(key)), strings.Trim(strings.TrimSpace(value), `"`)
	change, isAttribute := mountAttributes[key]
	setting, isTuning := tunings[key]
	switch {
	case slices.Contains(refusedOptions, key):
		return fmt.Errorf("mount option %s is not allowed: a volume is one disk, mounted by itself", key)
	case hasValue && (isAttribute || key == "ro" || key == "rw"):
		return fmt.Errorf("mount option %s takes no value", key)
	case key == "ro" || key == "rw":
		o.ReadOnly = key == "ro"
	case isAttribute:
		o.clear |= change.clear
		o.set = o.set&^change.clear | change.set
	case isTuning:
		number, err := strconv.ParseUint(value, 10, 64)
		if err != nil || number > setting.max {
			return fmt.Errorf("mount option %s is %.40q; it must be a whole number from 0 to %d", key, value, setting.max)
		}
		o.tunings[setting] = number
	case slices.Contains(idleOptions, key) || strings.HasPrefix(key, "x-"):
	case slices.Contains(selinuxOptions, key) && !hasSELinux():
		// The kernel would refuse it; mount(8) drops it too.
	case hasValue:
		o.filesystem = append(o.filesystem, key+"="+value)
	default:
		o.filesystem = append(o.filesystem, key)
	}
	return nil
}

func hasSELinux() bool {
	_, err := os.Stat("/sys/fs/selinux")
	return err == nil
}

func (o MountOptions) attributes() unix.MountAttr {
	attributes := unix.MountAttr{Attr_set: o.set, Attr_clr: o.clear}
	if o.ReadOnly {
		attributes.Attr_set |= unix.MOUNT_ATTR_RDONLY
	}
	return attributes
}

func (o MountOptions) tune(d Device, super superblock, readOnly bool) error {
	for setting, value := range o.tunings {
		folder := filepath.Join(sysBlock, d.disk)
		if setting.btrfs {
			if super.family != filesystem.Btrfs || (setting.needsWritable && readOnly) {
				continue
			}
			folder = btrfsFolder(d)
		}
		if err := writeAttribute(filepath.Join(folder, setting.file), strconv.FormatUint(value, 10)); err != nil {
			return errorf(MountFailed, "a mount option cannot be applied; remove it if this kernel lacks the setting: %v", err)
		}
	}
	return nil
}

// btrfsFolder goes by the device's number: a clone that is mounted beside its source gets a passing UUID.
func btrfsFolder(d Device) string {
	members, _ := filepath.Glob("/sys/fs/btrfs/*/devices/*/dev") // only a bad pattern fails
	for _, member := range members {
		if numbers, err := os.ReadFile(member); err == nil && strings.TrimSpace(string(numbers)) == formatNumber(d.number) {
			return filepath.Join(member, "../../..")
		}
	}
	return "/sys/fs/btrfs" // where no setting is, so that writing one fails
}
