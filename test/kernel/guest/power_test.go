//go:build kernel

package guest

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"
)

// Each filesystem has one disk that is being written and one that is being formatted when the power goes.
var (
	filesystems = []string{"ext4", "xfs", "btrfs"}
	// stallAfter is how many bytes each mkfs gets to write: well past the marker, and short of its last.
	stallAfter = map[string]int{"ext4": 128 << 10, "xfs": 1 << 20, "btrfs": 3 << 20}
)

func record(n int) []byte { return bytes.Repeat(fmt.Appendf(nil, "%09d\n", n), 300) }

func (d *disk) bytesWritten() int {
	stat, err := os.ReadFile("/sys/block/" + d.kernelName() + "/stat")
	must(d.t, err)
	sectors, err := strconv.Atoi(strings.Fields(string(stat))[6])
	must(d.t, err)
	return sectors * 512
}

// stallFormat begins a format that the disk lets get only so far.
func stallFormat(d *disk) {
	d.plug()
	qemu(d.t, "block_set_io_throttle", arguments{
		"id": "hd-" + d.Name, "bps_wr": 1, "bps_wr_max": stallAfter[d.FSType],
		"bps": 0, "bps_rd": 0, "iops": 0, "iops_rd": 0, "iops_wr": 0,
	})
	go func() { d.t.Errorf("the %s format was not held up: %v", d.FSType, d.Stage()) }()
	eventually(d.t, "mkfs to get under way", func() bool { return d.bytesWritten() >= stallAfter[d.FSType]/2 })
}

// This one comes last, and does not return.
func TestFirstBootWorksUntilThePowerIsCut(t *testing.T) {
	var logs []*os.File
	for i, fsType := range filesystems {
		d := openDisk(t, fsType, i)
		d.plug()
		d.Up(t)
		log, err := os.Create(d.Target(pod, "log"))
		must(t, err)
		run(t, "sync", "-f", d.Target(pod))
		logs = append(logs, log)
		go func() { // keeps unsynced data and metadata in flight
			for n := 0; t.Context().Err() == nil; n++ {
				if os.WriteFile(d.Target(pod, fmt.Sprint("scratch-", n%50)), record(n), 0o600) != nil {
					return
				}
				_ = os.Remove(d.Target(pod, fmt.Sprint("scratch-", (n+25)%50)))
				time.Sleep(10 * time.Millisecond)
			}
		}()
	}
	for i, fsType := range filesystems {
		stallFormat(openDisk(t, fsType, len(filesystems)+i))
	}
	for n := 1; !t.Failed(); n++ {
		for _, log := range logs {
			_, err := log.Write(record(n))
			must(t, err)
			must(t, log.Sync())
		}
		fmt.Println("synced", n, ".")
		if n == 50 {
			fmt.Println("cut the power")
		}
	}
}

func TestSecondBootFindsEverySyncedRecord(t *testing.T) {
	synced, err := strconv.Atoi(os.Getenv("PLATTER_SYNCED"))
	must(t, err)
	var want []byte
	for n := range synced {
		want = append(want, record(n+1)...)
	}
	for i, fsType := range filesystems {
		d := openDisk(t, fsType, i)
		d.plug()
		d.Up(t)
		got, err := os.ReadFile(d.Target(pod, "log"))
		if err != nil || !bytes.HasPrefix(got, want) {
			t.Errorf("%s: %d bytes (%v) do not start with the %d synced records", fsType, len(got), err, synced)
		}
		d.Write(t)
		d.WantHealth(t)
	}
	t.Logf("%d records on each of %v", synced, filesystems)
}

func TestSecondBootFinishesTheFormatsThatWereCut(t *testing.T) {
	for i, fsType := range filesystems {
		d := openDisk(t, fsType, len(filesystems)+i)
		d.plug()
		d.Up(t)
		d.Write(t)
		want := fmt.Sprintf(`"device":%q,"filesystem":%q,"again":true`, d.path(), fsType)
		if !strings.Contains(run(t, "cat", pluginLog), want) {
			t.Errorf("the cut did not fall within the %s format", fsType)
		}
	}
}
