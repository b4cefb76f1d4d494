//go:build linux

package host

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/platter-csi/platter/internal/filesystem"
)

// tune applies the mount options that are settings in sysfs.
func (v Volume) tune(super superblock) error {
	for setting, value := range v.Options.Tunings {
		dir := filepath.Join(sysBlock, v.Device.disk)
		if setting.Btrfs {
			if super.family != filesystem.Btrfs || (setting.NeedsWritable && v.ReadOnly()) {
				continue
			}
			dir = btrfsDir(v.Device)
		}
		if err := writeAttribute(filepath.Join(dir, setting.File), strconv.FormatUint(value, 10)); err != nil {
			return errorf(MountFailed,
				"a mount option cannot be applied; remove it if this kernel lacks the setting: %v", err)
		}
	}
	return nil
}

// btrfsDir goes by the device's number: a clone that is mounted on its source's node gets a temporary UUID.
func btrfsDir(d Device) string {
	members, _ := filepath.Glob("/sys/fs/btrfs/*/devices/*/dev") // only a bad pattern fails
	for _, member := range members {
		numbers, err := os.ReadFile(member)
		if err == nil && strings.TrimSpace(string(numbers)) == formatNumber(d.number) {
			return filepath.Join(member, "../../..")
		}
	}
	return "/sys/fs/btrfs" // where no setting is, so that writing one fails
}
