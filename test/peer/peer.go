//go:build linux

// Package peer runs the binary of the GCE PD CSI driver, which Platter replaces, in the sandbox.
package peer

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/platter-csi/platter/internal/sandbox"
)

// scsiID prints what udev's scsi_id does for a persistent disk, from the page that the guest shows in sysfs.
const scsiID = `#!/bin/sh
for argument; do case $argument in --device=*) disk=${argument##*/} ;; esac; done
printf '0Google  PersistentDisk  '
exec tail -c +9 "/sys/block/$disk/device/vpd_pg83"
`

// nvmeID only has to exist, since guests have no NVMe disks.
const nvmeID = "#!/bin/sh\nexit 1\n"

// Incumbent returns that driver, with the flags of its own manifests that
// matter here. Run it only after guest.Isolate(guest.Loopback): some of its
// clients cannot be pointed at the emulator.
func Incumbent(binary string) sandbox.Driver {
	return sandbox.Driver{
		Controller: []string{
			binary, "--run-node-service=false",
			"--supports-dynamic-iops-provisioning=hyperdisk-balanced",
			"--supports-dynamic-throughput-provisioning=hyperdisk-balanced",
		},
		Node:        []string{binary, "--run-controller-service=false"},
		PrepareNode: addUdevTools,
	}
}

// addUdevTools lays the two programs of that driver's image over the guest's /lib.
func addUdevTools() error {
	layer, err := os.MkdirTemp("", "udev")
	if err != nil {
		return err
	}
	tools := filepath.Join(layer, "udev_containerized")
	if err := errors.Join(
		os.Mkdir(tools, 0o755),
		os.WriteFile(filepath.Join(tools, "scsi_id"), []byte(scsiID), 0o755),
		os.WriteFile(filepath.Join(tools, "google_nvme_id"), []byte(nvmeID), 0o755),
	); err != nil {
		return err
	}
	if err := unix.Mount("overlay", "/lib", "overlay", unix.MS_RDONLY, "lowerdir="+layer+":/lib"); err != nil {
		return fmt.Errorf("lay udev's tools over /lib: %w", err)
	}
	return nil
}
