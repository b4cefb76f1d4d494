//go:build linux

package host

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const (
	// nodeProc is where the chart mounts the node's /proc. A container's own shows only the plugin.
	nodeProc   = "/host/proc"
	maxHolders = 3
)

var podUID = regexp.MustCompile(`pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})`)

// withHolders adds to a DeviceBusy error the processes that use a device, or files with one of these device numbers.
func withHolders(busy error, numbers ...uint64) error {
	numbers = slices.DeleteFunc(numbers, func(number uint64) bool { return number == 0 })
	processes, _ := filepath.Glob(nodeProc + "/[0-9]*") // only a bad pattern fails
	if len(processes) == 0 {
		processes, _ = filepath.Glob("/proc/[0-9]*")
	}
	// The most telling answer comes first: many processes share each mount, and an open device node may be harmless.
	for _, uses := range []finder{openFile, mappedFile, newMountFinder(), openDevice} {
		var holders []string
		for _, process := range processes {
			if use := uses(process, numbers); use != "" {
				holders = append(holders, describeProcess(process)+" "+use)
			}
			if len(holders) == maxHolders {
				break
			}
		}
		if len(holders) > 0 {
			return errorf(DeviceBusy, "%v: %s", busy, strings.Join(holders, "; "))
		}
	}
	return errorf(DeviceBusy, "%v, though no process was found to use it; look for LVM, dm-crypt or a loop device", busy)
}

func describeProcess(process string) string {
	command, _ := os.ReadFile(process + "/comm") // it may just have ended
	description := fmt.Sprintf("process %s (%s)", filepath.Base(process), strings.TrimSpace(string(command)))
	cgroups, _ := os.ReadFile(process + "/cgroup")
	if match := podUID.FindSubmatch(cgroups); match != nil {
		description += " of the pod with UID " + strings.ReplaceAll(string(match[1]), "_", "-")
	}
	return description
}

// A finder says how a process, given by its directory in /proc, uses one of the devices. It is empty for no use.
type finder func(process string, numbers []uint64) string

func openFile(process string, numbers []uint64) string {
	return findOpen(process, func(stat unix.Statx_t) bool {
		return slices.Contains(numbers, unix.Mkdev(stat.Dev_major, stat.Dev_minor))
	})
}

func openDevice(process string, numbers []uint64) string {
	return findOpen(process, func(stat unix.Statx_t) bool {
		isBlock := stat.Mode&unix.S_IFMT == unix.S_IFBLK
		return isBlock && slices.Contains(numbers, unix.Mkdev(stat.Rdev_major, stat.Rdev_minor))
	})
}

func findOpen(process string, matches func(unix.Statx_t) bool) string {
	links, _ := filepath.Glob(process + "/fd/*")
	for _, link := range append(links, process+"/cwd", process+"/root") {
		var stat unix.Statx_t
		// Without DONT_SYNC, a file on a dead NFS server would hang the search.
		if unix.Statx(unix.AT_FDCWD, link, unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE, &stat) == nil && matches(stat) {
			name, _ := os.Readlink(link)
			return fmt.Sprintf("has %.200q open", name)
		}
	}
	return ""
}

func mappedFile(process string, numbers []uint64) string {
	mappings, _ := os.ReadFile(process + "/maps")
	for _, number := range numbers {
		if strings.Contains(string(mappings), fmt.Sprintf(" %02x:%02x ", unix.Major(number), unix.Minor(number))) {
			return "has one of its files mapped into memory"
		}
	}
	return ""
}

// newMountFinder returns a search of mount tables that reads each mount namespace once.
func newMountFinder() finder {
	seen := map[string]bool{}
	return func(process string, numbers []uint64) string {
		namespace, err := os.Readlink(process + "/ns/mnt")
		if err != nil || seen[namespace] {
			return ""
		}
		seen[namespace] = true
		table, err := os.Open(process + "/mountinfo")
		if err != nil {
			return ""
		}
		defer table.Close()
		mounts, _ := mountinfo.GetMountsFromReader(table, func(info *mountinfo.Info) (skip, stop bool) {
			found := slices.Contains(numbers, deviceNumberOf(info))
			return !found, found
		})
		if len(mounts) == 0 {
			return ""
		}
		return fmt.Sprintf("has it mounted at %.200q", mounts[0].Mountpoint)
	}
}
