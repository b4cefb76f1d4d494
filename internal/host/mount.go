//go:build linux

package host

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/mount-utils"

	"github.com/platter-csi/platter/internal/filesystem"
)

// mounter runs mount(8) and umount(8), so that an option means what it means everywhere else.
var mounter = new(mount.Mounter)

// mount never shows less than was synced, unless the options ask for that.
func (v Volume) mount(super superblock, path string) (err error) {
	if err := os.MkdirAll(path, 0o750); err != nil {
		return err
	}
	if v.Options.HasSELinuxLabel() && mountWouldDropLabels() {
		return errorf(MountFailed, "mount would ignore the volume's SELinux label, "+
			"because the node image lacks /etc/selinux/config; add that file, which may be empty")
	}
	if v.Shared {
		// The kernel replays a journal even for a read-only mount, unless the device itself is read-only.
		if err := v.Device.SetReadOnly(true); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, v.Device.SetReadOnly(false)) }()
	}
	if super.needsReplay && v.Device.ReadOnly() && !v.Options.NoRecovery {
		return journalNotReplayed(v.Device)
	}
	v.Options.ReadOnly = v.ReadOnly()
	arguments := []string{"--no-mtab", "--no-canonicalize", "--internal-only"}
	if !v.Options.ReadOnly {
		arguments = append(arguments, "--rw") // or mount falls back on read-only, and reports success
	}
	// The CSI spec says that any mount option may be a secret.
	err = mounter.MountSensitiveWithoutSystemdWithMountFlags(
		v.Device.Path(), path, string(v.fsType()), nil, v.Options.For(v.fsType()), arguments)
	if err != nil {
		return v.explainMountError(err)
	}
	if knownUnmounted(path) { // as with X-mount.subdir, if path is not on a shared mount
		return errorf(MountFailed, "mount reported success, but nothing is mounted at %s", path)
	}
	return nil
}

// mountWouldDropLabels reports whether the kernel has SELinux, and libselinux would say that it has not.
func mountWouldDropLabels() bool {
	_, kernelErr := os.Stat("/sys/fs/selinux/enforce")
	_, configErr := os.Stat("/etc/selinux/config")
	return kernelErr == nil && errors.Is(configErr, fs.ErrNotExist)
}

func journalNotReplayed(d Device) error {
	return errorf(JournalNotReplayed, "%s was left untouched: it was copied or detached while mounted, so synced "+
		"data is still in its journal, which cannot be replayed on a read-only disk. Mount the data once through a "+
		"writable PVC, stop that pod, and make the read-only volume from it. Or, to accept missing files, add "+
		"norecovery to the PV's mountOptions", d)
}

// explainMountError has only mount's text to go by. Text that it does not know is passed on.
func (v Volume) explainMountError(err error) error {
	d, t := v.Device, v.fsType()
	output := commandOutput(err)
	says := func(text string) bool { return strings.Contains(strings.ToLower(output), text) }
	switch {
	case says(unix.EUCLEAN.Error()) || says(unix.EBADMSG.Error()) || says("corrupted"):
		return errorf(FilesystemErrors, "the kernel finds %s on %s damaged; take a snapshot, "+
			"then repair it with e2fsck, xfs_repair or btrfs check. %s", t, d, output)
	case says(unix.EEXIST.Error()):
		return errorf(MountFailed, "%s is a copy of a %s filesystem that is mounted on this node, "+
			"which needs Linux 6.7; run its pod on another node", d, t)
	case says("read-only") && t == filesystem.XFS && d.ReadOnly():
		return journalNotReplayed(d)
	}
	if key := rejectedOption(t, v.Options.Flags); key != "" {
		return errorf(MountFailed, "%s does not take the mount option %.40q; correct the PV's mountOptions", t, key)
	}
	return errorf(MountFailed, "mounting %s as %s failed; the node's kernel log says more. %s", d, t, output)
}

// commandOutput cuts what mount-utils adds from what the command printed.
func commandOutput(err error) string {
	summary, _, _ := strings.Cut(err.Error(), "\n")
	_, output, _ := strings.Cut(err.Error(), "Output: ")
	if strings.TrimSpace(output) == "" {
		return summary
	}
	return strings.Join(strings.Fields(output), " ")
}

// mountCommandOptions never reach the filesystem, nor do the bindFlags.
var mountCommandOptions = []string{
	"shared", "rshared", "private", "rprivate", "slave", "rslave", "nouser", "nousers", "noowner", "nogroup",
	"relatime", "norelatime", "nostrictatime", "iversion", "noiversion", "silent", "loud",
	"context", "fscontext", "defcontext", "rootcontext",
}

// rejectedOption offers the options to the kernel one by one, since mount does not say which one is bad.
func rejectedOption(t filesystem.Type, flags []string) string {
	config, err := unix.Fsopen(string(t), unix.FSOPEN_CLOEXEC)
	if err != nil {
		return ""
	}
	defer unix.Close(config)
	for _, flag := range flags {
		key, value, hasValue := strings.Cut(flag, "=")
		_, isBindFlag := bindFlags[key]
		switch {
		case isBindFlag || slices.Contains(mountCommandOptions, key) || strings.HasPrefix(strings.ToLower(key), "x-"):
		case hasValue:
			err = unix.FsconfigSetString(config, key, value)
		default:
			err = unix.FsconfigSetFlag(config, key)
		}
		if err != nil {
			return key
		}
	}
	return ""
}
