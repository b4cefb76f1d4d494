//go:build kernel

// Package kernel boots the guest that test/kernel/run has built, and cuts its power.
// The checks themselves run inside it, and are in the folder guest.
package kernel

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/platter-csi/platter/test/kubelet"
	"github.com/platter-csi/platter/test/need"
)

// diskCount is how many images the guest may plug in.
const diskCount = 40

func TestOnARealKernel(t *testing.T) {
	built := os.Getenv("PLATTER_KERNEL_DIR")
	need.That(t, built != "", "to be started by test/kernel/run")
	dir := t.TempDir()
	// With qcow2, killing QEMU also loses first writes that were never flushed, as a disk's cache would.
	for i := range diskCount {
		kubelet.Run(t, "qemu-img", "create", "-q", "-f", "qcow2", fmt.Sprintf("%s/disk-%d", dir, i), "1G")
	}

	console := boot(t, built, dir, "PLATTER_GUEST_TESTS=^TestFirstBoot", "cut the power")
	if strings.Contains(console, "--- FAIL") || !strings.Contains(console, "cut the power") {
		t.Fatal("the first boot failed")
	}
	// What the guest said was synced travels outside the disks that have to prove it.
	reports := regexp.MustCompile(`(?m)^synced (\d+) \.$`).FindAllStringSubmatch(console, -1)
	console = boot(t, built, dir,
		"PLATTER_GUEST_TESTS=^TestSecondBoot lsm=selinux PLATTER_SYNCED="+reports[len(reports)-1][1], "")
	if !strings.Contains(console, "--- PASS") || !strings.Contains(console, "\nPASS\n") {
		t.Fatal("the second boot failed")
	}
}

// boot runs the guest until it powers off or prints fatalLine, and returns all that it printed.
func boot(t *testing.T, built, dir, settings, fatalLine string) string {
	cmd := exec.CommandContext(t.Context(), "qemu-system-x86_64",
		"-accel", "tcg", "-m", "1024", "-smp", "2", "-nodefaults", "-nic", "none", "-display", "none", "-no-reboot",
		"-serial", "stdio",
		"-kernel", filepath.Join(built, "vmlinuz"), "-initrd", filepath.Join(built, "initramfs"),
		"-append", "console=ttyS0 loglevel=1 panic=-1 mitigations=off no_timer_check cryptomgr.notests "+settings,
		// The second controller tells the guest of nothing, like one whose events get lost.
		"-device", "virtio-scsi-pci,id=scsi,addr=4",
		"-device", "virtio-scsi-pci,id=silent,addr=5,hotplug=off,param_change=off",
		"-device", "nvme,serial=nvme_card-pd",
		"-blockdev", "null-co,node-name=small-blocks,size=1073741824,read-zeroes=on",
		"-device", "nvme-ns,drive=small-blocks",
		"-blockdev", "null-co,node-name=large-blocks,size=107374182400,read-zeroes=on",
		"-device", "nvme-ns,drive=large-blocks,logical_block_size=4096,physical_block_size=4096",
		// The guest plugs its own disks, through a serial port that leads to QEMU's monitor.
		"-qmp", "unix:monitor,server=on,wait=off", "-chardev", "socket,id=port,path=monitor",
		"-device", "virtio-serial-pci", "-device", "virtserialport,chardev=port")
	cmd.Dir, cmd.Stderr = dir, os.Stderr
	output, err := cmd.StdoutPipe()
	kubelet.Must(t, err)
	kubelet.Must(t, cmd.Start())

	var console strings.Builder
	cut := false
	for lines := bufio.NewScanner(output); lines.Scan(); {
		line := strings.TrimRight(lines.Text(), "\r")
		fmt.Fprintln(&console, line)
		if !strings.HasPrefix(line, "synced ") && !strings.HasPrefix(line, "=== ") {
			t.Log(line)
		}
		if fatalLine != "" && line == fatalLine {
			cut = true
			kubelet.Must(t, cmd.Process.Kill())
		}
	}
	if err := cmd.Wait(); err != nil && !cut {
		t.Fatalf("QEMU: %v", err)
	}
	return console.String()
}
