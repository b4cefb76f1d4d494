//go:build linux

package node_test

import (
	"encoding/json"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
)

// sample returns the value of one of the volume's series, which must carry the name of its PVC.
func (d *disk) sample(page, name, direction string) float64 {
	d.t.Helper()
	if direction != "" {
		direction = fmt.Sprintf("direction=%q,", direction)
	}
	series := fmt.Sprintf(`%s{%snamespace="shop",persistentvolumeclaim="data-%s",volume_id=%q}`,
		name, direction, d.Name, d.ID())
	match := regexp.MustCompile(regexp.QuoteMeta(series) + ` (\S+)`).FindStringSubmatch(page)
	if match == nil {
		d.t.Fatalf("%s is missing from:\n%s", series, page)
	}
	value, err := strconv.ParseFloat(match[1], 64)
	must(d.t, err)
	return value
}

func TestMetricsNameThePVCAndFollowItsUseAndIO(t *testing.T) {
	api := runInPod(t, nil)
	p := newPlugin(t, "worker")
	d, block := p.newDisk(t, "xfs"), p.newDisk(t, "block")
	d.Up(t)
	block.Up(t)
	before := p.scrape()
	run(t, "dd", "if=/dev/zero", "of="+d.Target(pod, "file"), "bs=1M", "count=64", "oflag=direct")
	run(t, "dd", "if="+block.Target(pod), "of=/dev/null", "bs=4k", "count=2000", "iflag=direct")
	after := p.scrape()

	for _, c := range []struct {
		disk            *disk
		name, direction string
		least, most     float64
	}{
		{d, "platter_volume_used_bytes", "", 64 * mib, 65 * mib},
		{d, "platter_volume_available_bytes", "", -65 * mib, -64 * mib},
		{d, "platter_volume_inodes_used", "", 1, 1},
		{d, "platter_volume_io_bytes_total", "write", 64 * mib, 66 * mib},
		{d, "platter_volume_io_bytes_total", "read", 0, mib},
		{d, "platter_volume_io_seconds_total", "write", 0.001, 600},
		{block, "platter_volume_io_operations_total", "read", 2000, 2010},
		{block, "platter_volume_io_operations_total", "write", 0, 0},
	} {
		change := c.disk.sample(after, c.name, c.direction) - c.disk.sample(before, c.name, c.direction)
		if change < c.least || change > c.most {
			t.Errorf("%s %s changed by %v, want %v to %v", c.name, c.direction, change, c.least, c.most)
		}
	}
	if size := block.sample(after, "platter_volume_capacity_bytes", ""); size != gib {
		t.Errorf("the block volume has %v bytes", size)
	}
	if n := api.pvRequests.Load(); n != 2 {
		t.Errorf("two volumes took %d requests", n)
	}
	d.Down(t)
	block.Down(t)
	if page := p.scrape(); strings.Contains(page, "platter_volume_") {
		t.Errorf("unstaged volumes are still reported:\n%s", page)
	}
}

// usage is what the recovery controller would read.
func (d *disk) usage() (found driver.VolumeUsage) {
	d.t.Helper()
	reply := httptest.NewRecorder()
	d.plugin.service.ServeUsage(reply, nil)
	var volumes []driver.VolumeUsage
	must(d.t, json.Unmarshal(reply.Body.Bytes(), &volumes))
	for _, volume := range volumes {
		if volume.DeviceName == d.Name {
			found = volume
		}
	}
	return found
}

func TestFilesystemFollowsItsDiskUnaskedAlsoAfterARestart(t *testing.T) {
	each(t, []string{"xfs", "btrfs"}, func(t *testing.T, fsType string) {
		d := filledDisk(t, fsType)
		d.Up(t)
		data := fmt.Sprintf(`{"driverName": %q, "volumeHandle": %q}`, cloud.DefaultDriverName, d.ID())
		must(t, os.WriteFile(filepath.Join(filepath.Dir(d.Staging()), "vol_data.json"), []byte(data), 0o600))
		d.restartPlugin()
		go d.plugin.service.Watch(t.Context())

		for _, size := range []int64{2 * gib, 4 * gib} {
			d.resize(size)
			eventually(t, "the filesystem to grow", func() bool { return d.usage().Bytes.Available > size*3/4 })
			if got := d.usage(); got.DiskBytes != size || got.CannotGrow != "" {
				t.Errorf("got %+v", got)
			}
		}
		d.WantRecord(t)
		d.Down(t)
		if got := d.usage(); got != (driver.VolumeUsage{}) {
			t.Errorf("an unstaged volume has %+v", got)
		}
	})
}

func TestUsageSaysWhenALargerDiskWouldNotHelp(t *testing.T) {
	t.Parallel()
	d := filledDisk(t, "ext4")
	d.Options = []string{"ro"}
	d.Up(t)
	wantText(t, d.usage().CannotGrow, "read-only")
}

func TestGrowingAFrozenFilesystemDoesNotKeepItFromBeingThawed(t *testing.T) {
	t.Parallel()
	d := filledDisk(t, "xfs")
	d.Up(t)
	freeze(t, d.Staging())
	d.resize(2 * gib)
	_, err := d.Expand(pod, 2*gib)
	wantError(t, err, codes.Unavailable, "frozen")
	d.Down(t)
}

func TestPartitionThatLeavesRoomOnItsDiskStaysHealthy(t *testing.T) {
	t.Parallel()
	d := newDisk(t, "ext4")
	d.partition("label: gpt\n,100M\n")
	d.Context = map[string]string{"partition": "1"}
	d.Up(t)
	wantText(t, d.usage().CannotGrow, "partition")

	// Once another volume has followed its disk twice, a whole pass has seen this one.
	other := d.plugin.newDisk(t, "xfs")
	other.Up(t)
	go d.plugin.service.Watch(t.Context())
	for _, size := range []int64{2 * gib, 4 * gib} {
		other.resize(size)
		eventually(t, "the filesystem to grow", func() bool { return other.usage().Bytes.Available > size*3/4 })
	}
	d.WantHealth(t)
}
