package emulator_test

import (
	"encoding/binary"
	"fmt"
	"os"
	"path"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/platter-csi/platter/pkg/emulator"
)

const (
	consistencyGroup = inRegion + "/resourcePolicies/together"
	newPolicy        = `{"name":"together","description":"d","diskConsistencyGroupPolicy":{}}`
	thePolicy        = `{"resourcePolicies":["` + consistencyGroup + `"]}`
	newGroup         = `{"name":"g","description":"d","sourceConsistencyGroup":"` + consistencyGroup + `"}`
)

func instantTourStops(disks ...string) [][2]string {
	stops := [][2]string{{"POST " + inRegion + "/resourcePolicies", newPolicy}}
	for _, disk := range disks {
		scope := path.Dir(path.Dir(disk))
		all, groups := scope+"/instantSnapshots", scope+"/instantSnapshotGroups"
		stops = append(stops, [][2]string{
			{"POST " + all, `{"name":"i","description":"d","sourceDisk":"` + disk + `"}`},
			{"POST " + all + "/i/setLabels", `{"labelFingerprint":"42WmSpB8rSM=","labels":{"a":"b"}}`},
			{"GET " + all + "/i"},
			{"POST " + inGlobal + "/snapshots", `{"name":"s","snapshotType":"ARCHIVE","sourceInstantSnapshot":"` + all + `/i"}`},
			{"GET " + inGlobal + "/snapshots/s"}, {"DELETE " + inGlobal + "/snapshots/s"}, {"DELETE " + all + "/i"},
			{"POST " + disk + "/addResourcePolicies", thePolicy}, {"POST " + groups, newGroup},
			{"GET " + groups + "/g"}, {"GET " + groups}, {"GET " + all},
			{"GET projects/sandbox/aggregated/instantSnapshots?returnPartialSuccess=true"},
			{"POST " + disk + "/removeResourcePolicies", thePolicy}, {"DELETE " + groups + "/g"},
		}...)
	}
	return append(stops, [][2]string{
		{"GET " + consistencyGroup}, {"GET " + inRegion + "/resourcePolicies"}, {"DELETE " + consistencyGroup},
		{"POST " + inA + "/instantSnapshots", `{"name":"i","sourceDisk":"` + inA + `/disks/images"}`},
		{insertInA, `{"name":"instant","sourceInstantSnapshot":"` + inA + `/instantSnapshots/i"}`},
		{"GET " + inA + "/disks/instant"},
	}...)
}

func (c cloud) cut(want, name, disk string) {
	c.t.Helper()
	c.expect(want, "POST "+inA+"/instantSnapshots", `{"name":"`+name+`","sourceDisk":"`+disk+`"}`)
}

func TestLimitsOfInstantSnapshots(t *testing.T) {
	inCloud(t, emulator.Config{}, func(c cloud) {
		disk := c.addDisk(emulator.DiskSpec{Name: "data"})
		c.cut("400 invalid", "i", c.addDisk(emulator.DiskSpec{Name: "far", Zone: zoneB}))
		c.cut("400 invalid", "i", c.addDisk(emulator.DiskSpec{Name: "slow", Type: "hyperdisk-throughput"}))
		for i := range 32 {
			c.cut("ok", fmt.Sprint("i", i), disk)
			if i == 0 {
				c.cut("RESOURCE_OPERATION_RATE_EXCEEDED", "soon", disk)
			}
			time.Sleep(30 * time.Second)
		}
		c.cut("400 limitExceeded", "more", disk)

		from := `"sourceInstantSnapshot":"` + inA + `/instantSnapshots/i0"`
		c.expect("400 invalid", "POST "+inB+"/disks", `{"name":"elsewhere",`+from+`}`)
		c.expect("400 invalid", insertInA, `{"name":"faster",`+typed(inA, "pd-ssd")+`,`+from+`}`)
		c.expect("ok", insertInA, `{"name":"larger","sizeGb":20,`+from+`}`)
		for i := range 6 {
			c.expect("ok", "POST "+inGlobal+"/snapshots", fmt.Sprintf(`{"name":"s%d",%s}`, i, from))
		}
		c.expect("RESOURCE_OPERATION_RATE_EXCEEDED", "POST "+inGlobal+"/snapshots", `{"name":"s","sourceDisk":"`+disk+`"}`)

		c.expect("ok", "DELETE "+disk, "")
		c.equal("instant snapshots without their disk", len(c.InstantSnapshots()), 0)
		c.equal("their copies", len(c.Snapshots()), 6)
	})
}

func TestUploadOfAnInstantSnapshotNeedsItsDiskAndZone(t *testing.T) {
	inCloud(t, emulator.Config{Latency: emulator.RealisticLatency()}, func(c cloud) {
		disk := c.addDisk(emulator.DiskSpec{Name: "data"})
		c.cut("ok", "i", disk)
		upload := c.call("POST "+inGlobal+"/snapshots", `{"name":"s","sourceInstantSnapshot":"`+inA+`/instantSnapshots/i"}`)
		time.Sleep(10 * time.Second)
		c.expect("400 resourceNotReady", "DELETE "+disk, "")
		c.expect("400 resourceNotReady", "DELETE "+inA+"/instantSnapshots/i", "")
		c.SetLocation(zoneA, emulator.Unreachable)
		c.equal("the upload", c.await(upload), "INTERNAL_ERROR")
	})
}

func TestOnlyRestoresOfInstantSnapshotsDoNotGrowWithTheData(t *testing.T) {
	latency := emulator.Latency{Restore: time.Minute, RestorePerGiB: time.Second, InstantRestore: 20 * time.Second}
	inCloud(t, emulator.Config{Latency: latency}, func(c cloud) {
		disk := c.addDisk(emulator.DiskSpec{Name: "data", SizeGiB: 100})
		check(c.t, c.SetDiskUsage(disk, 30<<30))
		c.cut("ok", "i", disk)
		c.expect("ok", "POST "+inGlobal+"/snapshots", `{"name":"s","sourceDisk":"`+disk+`"}`)
		c.expect("ok", "POST "+inGlobal+"/snapshots", `{"name":"a","snapshotType":"ARCHIVE","sourceDisk":"`+disk+`"}`)
		for source, want := range map[string]time.Duration{
			`"sourceInstantSnapshot":"` + inA + `/instantSnapshots/i"`: 20 * time.Second,
			`"sourceSnapshot":"` + inGlobal + `/snapshots/s"`:          90 * time.Second,
			`"sourceSnapshot":"` + inGlobal + `/snapshots/a"`:          180 * time.Second,
		} {
			start := time.Now()
			c.expect("ok", insertInA, fmt.Sprintf(`{"name":"d%d",%s}`, want, source))
			c.equal(source, time.Since(start), want)
		}
	})
}

func TestRulesOfConsistencyGroups(t *testing.T) {
	inCloud(t, emulator.Config{}, func(c cloud) {
		data, far := c.addDisk(emulator.DiskSpec{Name: "data"}), c.addDisk(emulator.DiskSpec{Name: "far", Zone: zoneB})
		c.expect("ok", "POST "+inRegion+"/resourcePolicies", newPolicy)
		c.expect("ok", "POST "+inRegion+"/resourcePolicies", `{"name":"other","diskConsistencyGroupPolicy":{}}`)
		c.expect("400 invalid", "POST "+inA+"/instantSnapshotGroups", newGroup)
		c.expect("ok", "POST "+data+"/addResourcePolicies", thePolicy)
		c.expect("400 invalid", "POST "+data+"/addResourcePolicies", thePolicy)
		c.expect("400 invalid", "POST "+data+"/addResourcePolicies",
			`{"resourcePolicies":["`+inRegion+`/resourcePolicies/other"]}`)
		c.expect("ok", "POST "+far+"/addResourcePolicies", thePolicy)
		c.expect("400 invalid", "POST "+inA+"/instantSnapshotGroups", newGroup)
		c.expect("ok", "POST "+far+"/removeResourcePolicies", thePolicy)
		for i := range 127 {
			c.expect("ok", "POST "+c.addDisk(emulator.DiskSpec{Name: fmt.Sprint("d", i)})+"/addResourcePolicies", thePolicy)
		}
		c.expect("400 invalid", "POST "+far+"/addResourcePolicies", thePolicy)
		c.expect("400 resourceInUseByAnotherResource", "DELETE "+consistencyGroup, "")

		c.expect("ok", "POST "+inA+"/instantSnapshotGroups", newGroup)
		c.equal("members", len(c.InstantSnapshots()), 128)
		c.expect("ok", "DELETE "+inA+"/instantSnapshotGroups/g", "")
		c.equal("members without their group", len(c.InstantSnapshots()), 0)
	})
}

// counter is a guest that writes 1, 2, 3... to each of its disks in turn: at the end, and then at the start.
type counter struct {
	emulator.Guest
	files   []*os.File
	writing sync.Mutex
	pauses  int
}

const counterOffset = 4 << 20

func (w *counter) Attach(device emulator.Device) error {
	file, err := os.OpenFile(device.File, os.O_RDWR, 0)
	if err == nil {
		_, err = file.Write(make([]byte, counterOffset))
	}
	w.files = append(w.files, file)
	return err
}

func (w *counter) Pause(emulator.Device) (func() error, error) {
	if w.pauses++; w.pauses == 1 {
		w.writing.Lock()
	}
	return func() error {
		if w.pauses--; w.pauses == 0 {
			w.writing.Unlock()
		}
		return nil
	}, nil
}

func (w *counter) count(t *testing.T, stop *atomic.Bool) {
	for n := uint64(1); !stop.Load(); n++ {
		for _, file := range w.files {
			for _, offset := range []int64{counterOffset, 0} {
				w.writing.Lock()
				if _, err := file.WriteAt(binary.BigEndian.AppendUint64(nil, n), offset); err != nil {
					t.Error(err)
				}
				w.writing.Unlock()
			}
		}
	}
}

func TestGroupOfBusyDisksIsCutAtOneInstant(t *testing.T) {
	c, writer := cloud{emulator.New(emulator.Config{Dir: t.TempDir(), Unthrottled: true}), t}, &counter{}
	defer c.Close()
	vm := c.addInstance(emulator.InstanceSpec{Name: "vm", Guest: writer})
	c.expect("ok", "POST "+inRegion+"/resourcePolicies", newPolicy)
	for _, name := range []string{"log", "data"} {
		c.expect("ok", "POST "+c.addDisk(emulator.DiskSpec{Name: name, AttachedTo: vm})+"/addResourcePolicies", thePolicy)
	}
	var stop atomic.Bool
	var writing sync.WaitGroup
	writing.Go(func() { writer.count(t, &stop) })
	defer writing.Wait()
	defer stop.Store(true)

	for round := range 5 {
		time.Sleep(time.Millisecond) // lets the writer go on
		c.expect("ok", "POST "+inA+"/instantSnapshotGroups", newGroup)
		var counts []uint64
		for i, member := range c.InstantSnapshots() {
			name := fmt.Sprintf("copy-%d-%d", round, i)
			c.expect("ok", insertInA, `{"name":"`+name+`","sourceInstantSnapshot":"`+member.SelfLink+`"}`)
			file := must(os.Open(must(c.DiskFile(inA + "/disks/" + name))(t)))(t)
			for _, offset := range []int64{counterOffset, 0} {
				var count [8]byte
				must(file.ReadAt(count[:], offset))(t)
				counts = append(counts, binary.BigEndian.Uint64(count[:]))
			}
			check(t, file.Close())
		}
		// In the order of writing, the counts may drop once, by one.
		if counts[0] < counts[1] || counts[1] < counts[2] || counts[2] < counts[3] || counts[0] > counts[3]+1 {
			t.Fatalf("the disks never held %v", counts)
		}
		c.expect("ok", "DELETE "+inA+"/instantSnapshotGroups/g", "")
	}
}
