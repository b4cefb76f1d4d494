package filesystem

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// maxOptionBytes is the CSI spec's limit, and the kernel's.
const maxOptionBytes = 4096

// MountOptions are a volume's mount options, sorted by who acts on them.
type MountOptions struct {
	ReadOnly bool
	// NoRecovery says that the user accepts a mount that ignores the journal.
	NoRecovery bool
	// Flags go to mount(8), in this order. Each is "key" or "key=value".
	Flags []string
	// Tunings are written to sysfs.
	Tunings map[Tuning]uint64
}

// Tuning is a setting in sysfs that is asked for as a mount option.
type Tuning struct {
	// File lies in the filesystem's directory if Btrfs is set, and otherwise in the disk's.
	File                 string
	Btrfs, NeedsWritable bool
	max                  uint64
}

const maxReadAheadKiB = 1 << 30

func btrfsAllocation(file string, limit uint64) Tuning {
	return Tuning{File: "allocation/" + file, Btrfs: true, NeedsWritable: true, max: limit}
}

var tunings = map[string]Tuning{
	"read_ahead_kb":           {File: "queue/read_ahead_kb", max: maxReadAheadKiB},
	"btrfs-bdi-read_ahead_kb": {File: "bdi/read_ahead_kb", Btrfs: true, max: maxReadAheadKiB},

	"btrfs-allocation-data-bg_reclaim_threshold":     btrfsAllocation("data/bg_reclaim_threshold", 99),
	"btrfs-allocation-metadata-bg_reclaim_threshold": btrfsAllocation("metadata/bg_reclaim_threshold", 99),
	"btrfs-allocation-data-dynamic_reclaim":          btrfsAllocation("data/dynamic_reclaim", 1),
	"btrfs-allocation-metadata-dynamic_reclaim":      btrfsAllocation("metadata/dynamic_reclaim", 1),
}

var (
	// otherDeviceOptions would mount a device or path whose identity nobody checked, and that no snapshot covers.
	otherDeviceOptions = []string{
		"source", "device", "logdev", "rtdev", "journal_dev", "journal_path",
		"loop", "offset", "sizelimit", "encryption", "bind", "rbind", "move", "remount",
	}
	// With nofail, mount(8) would report success for a disk that has gone. The others do nothing.
	droppedOptions    = []string{"", "nofail", "defaults", "auto", "noauto", "_netdev", "comment"}
	noRecoveryOptions = []string{"norecovery", "noload", "nologreplay"}
	selinuxOptions    = []string{"context", "fscontext", "defcontext", "rootcontext"}
	// ext4 refuses these when it does not load its journal.
	journalOptions = []string{"commit", "data", "data_err", "journal_checksum", "journal_async_commit"}
)

// ParseMountOptions reads options as mount(8) does: each entry may hold
// several, between commas that are not in double quotes, and the last one wins.
func ParseMountOptions(entries []string) (MountOptions, error) {
	o := MountOptions{Tunings: map[Tuning]uint64{}}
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
	typedKey, value, hasValue := strings.Cut(option, "=")
	typedKey, value = strings.TrimSpace(typedKey), strings.Trim(strings.TrimSpace(value), `"`)
	key := strings.ToLower(typedKey)
	if err := checkOption(typedKey, value, hasValue); err != nil {
		return err
	}
	switch tuning, isTuning := tunings[key]; {
	case isTuning:
		number, err := strconv.ParseUint(value, 10, 64)
		if err != nil || number > tuning.max {
			return fmt.Errorf("mount option %s is %.40q; it must be a whole number from 0 to %d", key, value, tuning.max)
		}
		o.Tunings[tuning] = number
	case key == "ro" || key == "rw":
		o.ReadOnly = key == "ro"
	case slices.Contains(noRecoveryOptions, key):
		o.NoRecovery = true
	case strings.HasPrefix(typedKey, "X-mount."):
		o.addFlag(typedKey, value, hasValue)
	case isComment(key):
	case slices.Contains(selinuxOptions, key):
		o.addFlag(key, `"`+value+`"`, hasValue)
	default:
		skipsLog := func(mode string) bool { return mode == "nologreplay" || mode == "all" }
		o.NoRecovery = o.NoRecovery || (key == "rescue" && slices.ContainsFunc(strings.Split(value, ":"), skipsLog))
		o.addFlag(key, value, hasValue)
	}
	return nil
}

func isComment(key string) bool {
	return slices.Contains(droppedOptions, key) || (strings.HasPrefix(key, "x-") && !strings.HasPrefix(key, "x-mount."))
}

func checkOption(typedKey, value string, hasValue bool) error {
	switch key := strings.ToLower(typedKey); {
	case isComment(key):
	case slices.Contains(otherDeviceOptions, key) || strings.HasPrefix(key, "verity."):
		return fmt.Errorf("mount option %.40s is not allowed: a volume is one disk, mounted by itself", key)
	case key == "unbindable" || key == "runbindable":
		return fmt.Errorf("mount option %s is not allowed: pods get the volume through a bind mount", key)
	case key == "x-mount.subdir" && typedKey != "X-mount.subdir":
		return fmt.Errorf("mount ignores the option %s; write X-mount.subdir to mount a subdirectory, or remove it",
			typedKey)
	case hasValue && (key == "ro" || key == "rw"):
		return fmt.Errorf("mount option %s takes no value", key)
	// The kernel splits all but SELinux labels at each comma, in quotes or not.
	case strings.ContainsAny(key, `",`) || strings.Contains(value, `"`) ||
		(strings.Contains(value, ",") && !slices.Contains(selinuxOptions, key)):
		return fmt.Errorf("mount option %.40q has a comma or a quote inside it", key)
	}
	return nil
}

func (o *MountOptions) addFlag(key, value string, hasValue bool) {
	if hasValue {
		key += "=" + value
	}
	o.Flags = append(o.Flags, key)
}

func flagKey(flag string) string {
	key, _, _ := strings.Cut(flag, "=")
	return key
}

// HasSELinuxLabel reports whether an option labels the volume's files.
func (o MountOptions) HasSELinuxLabel() bool {
	return slices.ContainsFunc(o.Flags, func(flag string) bool { return slices.Contains(selinuxOptions, flagKey(flag)) })
}

// For returns the options that mount(8) gets for a filesystem of type t.
func (o MountOptions) For(t Type) []string {
	flags := slices.Clone(o.Flags)
	switch {
	case o.NoRecovery && t == Btrfs:
		flags = append(flags, "rescue=nologreplay")
	case o.NoRecovery && t.Ext():
		flags = slices.DeleteFunc(flags, func(flag string) bool { return slices.Contains(journalOptions, flagKey(flag)) })
		flags = append(flags, "noload")
	case o.NoRecovery:
		flags = append(flags, "norecovery")
	}
	if t == XFS {
		// A restored or cloned disk carries its source's UUID, and XFS will not
		// mount one twice. The device was identified, so that check protects nothing.
		flags = append(flags, "nouuid")
	}
	if o.ReadOnly {
		flags = append(flags, "ro")
	}
	return flags
}
