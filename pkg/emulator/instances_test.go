package emulator_test

import (
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/platter-csi/platter/pkg/emulator"
)

const held = "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE"

func TestAttachErrorsComeOnTheRealChannel(t *testing.T) {
	inCloud(t, emulator.Config{}, func(c cloud) {
		holder := c.addInstance(emulator.InstanceSpec{Name: "holder"})
		other := c.addInstance(emulator.InstanceSpec{Name: "other"})
		far := c.addInstance(emulator.InstanceSpec{Name: "far", Zone: zoneB})
		c4 := c.addInstance(emulator.InstanceSpec{Name: "c4", MachineType: "c4-standard-2"})
		taken := c.addDisk(emulator.DiskSpec{Name: "taken", AttachedTo: holder})
		free := c.addDisk(emulator.DiskSpec{Name: "free"})
		for _, test := range []struct{ usual, turned, request, body string }{
			{held, "400 resourceInUseByAnotherResource", other + "/attachDisk", source(taken, "d")},
			{held, "400 resourceInUseByAnotherResource", holder + "/attachDisk", source(taken, "d")},
			{"404 notFound", "RESOURCE_NOT_FOUND", holder + "/attachDisk", source(inA+"/disks/missing", "d")},
			{"400 invalid", "400 invalid", far + "/attachDisk", source(free, "d")},
			{"400 invalid", "400 invalid", other + "/attachDisk?forceAttach=true", source(taken, "d")},
			{"UNSUPPORTED_OPERATION", "400 badRequest", c4 + "/attachDisk", source(free, "d")},
			{"INVALID_USAGE", "400 invalid", holder + "/attachDisk", source(free, "taken")},
			{"INVALID_USAGE", "400 invalid", other + "/detachDisk?deviceName=taken", ""},
		} {
			c.expect(test.usual, "POST "+test.request, test.body)
			c.FailNext("", 1, emulator.Fault{OtherChannel: true})
			c.expect(test.turned, "POST "+test.request, test.body)
		}
	})
}

func TestAttachLimitsIncludeTheBootDisk(t *testing.T) {
	for _, test := range []struct {
		machine, diskType, refusal string
		room                       int
	}{
		{"e2-small", "pd-ssd", "LIMIT_EXCEEDED", 15},
		{"n2-standard-2", "pd-ssd", "LIMIT_EXCEEDED", 127},
		{"n4-standard-4", "hyperdisk-balanced", "UNSUPPORTED_OPERATION", 15},
		{"c4d-standard-2", "hyperdisk-balanced", "UNSUPPORTED_OPERATION", 3},
		{"c3-standard-8", "pd-ssd", "LIMIT_EXCEEDED", 127},
		{"c3-standard-8", "hyperdisk-balanced", "UNSUPPORTED_OPERATION", 16},
		{"c3-standard-4", "hyperdisk-ml", "UNSUPPORTED_OPERATION", 24},
		{"c3d-standard-60", "hyperdisk-extreme", "UNSUPPORTED_OPERATION", 8},
		{"z3-highmem-88", "hyperdisk-balanced", "UNSUPPORTED_OPERATION", 32},
		{"h3-standard-88", "hyperdisk-balanced", "UNSUPPORTED_OPERATION", 8},
		{"a3-highgpu-8g", "hyperdisk-balanced", "UNSUPPORTED_OPERATION", 32},
	} {
		inCloud(t, emulator.Config{}, func(c cloud) {
			vm := c.addInstance(emulator.InstanceSpec{Name: "vm", MachineType: test.machine})
			for i := range test.room {
				c.addDisk(emulator.DiskSpec{Name: fmt.Sprint("d", i), Type: test.diskType, AttachedTo: vm})
			}
			c.expect(test.refusal, "POST "+vm+"/attachDisk",
				source(c.addDisk(emulator.DiskSpec{Name: "extra", Type: test.diskType}), "extra"))
		})
	}
}

func TestOlderMachinesTakeHyperdiskBalancedOnlyByArrangement(t *testing.T) {
	const refused = "UNSUPPORTED_OPERATION"
	for _, test := range []struct {
		machine       string
		gpu, arranged bool
		want          string
	}{
		{"n2-standard-4", false, false, refused},
		{"n2-standard-4", false, true, "ok"},
		{"n1-standard-4", false, true, "ok"},
		{"n1-standard-4", true, true, refused},
		{"t2d-standard-4", false, true, refused},
	} {
		inCloud(t, emulator.Config{HyperdiskArranged: test.arranged}, func(c cloud) {
			vm := c.addInstance(emulator.InstanceSpec{Name: "vm", MachineType: test.machine, GPU: test.gpu})
			disk := c.addDisk(emulator.DiskSpec{Name: "data", Type: "hyperdisk-balanced"})
			c.expect(test.want, "POST "+vm+"/attachDisk", source(disk, "data"))
		})
	}
}

func TestReadersShareADiskButNotWithAWriter(t *testing.T) {
	inCloud(t, emulator.Config{}, func(c cloud) {
		vm := func(name string) string {
			return "POST " + c.addInstance(emulator.InstanceSpec{Name: name, MachineType: "a2-highgpu-1g"}) + "/attachDisk"
		}
		one, two, three := vm("one"), vm("two"), vm("three")
		reader := func(disk string) string { return `{"source":"` + disk + `","mode":"READ_ONLY"}` }

		pd := c.addDisk(emulator.DiskSpec{Name: "pd"})
		c.expect("ok", one, reader(pd))
		c.expect("ok", two, reader(pd))
		c.expect(held, three, source(pd, "pd"))

		ml := c.addDisk(emulator.DiskSpec{Name: "ml", Type: "hyperdisk-ml"})
		c.expect("ok", one, reader(ml))
		c.expect(held, two, reader(ml))
		c.expect("400 resourceInUseByAnotherResource", "PATCH "+ml+"?paths=accessMode", `{"accessMode":"READ_ONLY_MANY"}`)
		check(c.t, c.DetachDisk(ml))
		c.expect("ok", "PATCH "+ml+"?paths=accessMode", `{"accessMode":"READ_ONLY_MANY"}`)
		c.expect("ok", one, reader(ml))
		c.expect("ok", two, reader(ml))
		c.expect("400 invalid", three, source(ml, "ml"))
		c.expect("400 invalid", "PATCH "+ml+"?paths=accessMode", `{"accessMode":"READ_WRITE_SINGLE"}`)
	})
}

func TestAnInstanceRunsOneOperationAtATimeAndQueuesThirtyTwo(t *testing.T) {
	inCloud(t, emulator.Config{Latency: emulator.Latency{Attach: time.Second}}, func(c cloud) {
		vm, began := c.addInstance(emulator.InstanceSpec{Name: "vm"}), time.Now()
		var answers []reply
		for i := range 33 {
			name := fmt.Sprint("d", i)
			answers = append(answers, c.call("POST "+vm+"/attachDisk", source(c.addDisk(emulator.DiskSpec{Name: name}), name)))
		}
		c.equal("first answers",
			[]string{answers[0].Status, answers[1].Status, answers[1].StartTime}, []string{"RUNNING", "PENDING", ""})
		c.equal("the 33rd", c.await(answers[32]), "403 rateLimitExceeded")
		c.equal("the 32nd", c.await(answers[31]), "ok")
		c.equal("time on the fake clock", time.Since(began), 32*time.Second)
	})
}

func TestALateDetachRemovesADiskThatWasAttachedAgain(t *testing.T) {
	inCloud(t, emulator.Config{}, func(c cloud) {
		vm := c.addInstance(emulator.InstanceSpec{Name: "vm"})
		disk, detach := c.addDisk(emulator.DiskSpec{Name: "data", AttachedTo: vm}), "POST "+vm+"/detachDisk?deviceName=data"
		c.FailNext("instances.detachDisk", 1, emulator.Fault{Stall: time.Minute})
		late := c.call(detach, "")
		c.expect("ok", detach, "")
		c.expect("ok", "POST "+vm+"/attachDisk", source(disk, "data"))
		c.equal("late detach", c.await(late), "ok")
		c.equal("users", len(c.disk(disk).Users), 0)
	})
}

func TestOperationsDoNotFollowANameToARecreatedInstance(t *testing.T) {
	inCloud(t, emulator.Config{Latency: emulator.Latency{Attach: time.Second}}, func(c cloud) {
		vm := c.addInstance(emulator.InstanceSpec{Name: "vm"})
		old := c.addDisk(emulator.DiskSpec{Name: "old", AttachedTo: vm})
		attach := c.call("POST "+vm+"/attachDisk", source(c.addDisk(emulator.DiskSpec{Name: "new"}), "new"))
		before, _ := c.Instance(vm)
		check(c.t, c.RecreateInstance(vm))
		c.equal("attach", c.await(attach), "RESOURCE_NOT_FOUND")
		after, _ := c.Instance(vm)
		c.equal("new ID, disks, users",
			[]any{after.ID != before.ID, len(after.Disks), len(c.disk(old).Users)}, []any{true, 1, 0})
	})
}

// notingGuest writes down what happens to it.
type notingGuest struct{ notes []string }

func (g *notingGuest) note(event string, d emulator.Device) error {
	g.notes = append(g.notes, fmt.Sprintf("%s %s %d GiB nvme=%t", event, d.Name, d.SizeBytes>>30, d.NVMe))
	return nil
}

func (g *notingGuest) Attach(d emulator.Device) error { return g.note("attach", d) }
func (g *notingGuest) Detach(d emulator.Device) error { return g.note("detach", d) }
func (g *notingGuest) Resize(d emulator.Device) error { return g.note("resize", d) }

func TestAGuestSeesItsDisksComeAndGo(t *testing.T) {
	inCloud(t, emulator.Config{}, func(c cloud) {
		var guest notingGuest
		vm := c.addInstance(emulator.InstanceSpec{Name: "vm", MachineType: "c3-standard-4", Guest: &guest})
		disk := c.addDisk(emulator.DiskSpec{Name: "data", AttachedTo: vm})
		c.expect("ok", "POST "+disk+"/resize", `{"sizeGb":11}`)
		c.expect("ok", "POST "+vm+"/stop", "")
		c.equal("stopped", []any{c.call("GET "+vm, "").Status, len(c.disk(disk).Users)}, []any{"TERMINATED", 1})
		c.expect("ok", "POST "+vm+"/start", "")
		c.expect("ok", "DELETE "+vm, "")
		c.equal("events", guest.notes, []string{
			"attach data 10 GiB nvme=true", "resize data 11 GiB nvme=true",
			"detach data 11 GiB nvme=true", "attach data 11 GiB nvme=true", "detach data 11 GiB nvme=true",
		})
	})
}

func TestAForcedAttachNeedsNothingFromTheFormerZone(t *testing.T) {
	for leaves, users := range map[bool]int{false: 2, true: 1} {
		inCloud(t, emulator.Config{ForcedHolderLeaves: leaves}, func(c cloud) {
			var guest notingGuest
			former := c.addInstance(emulator.InstanceSpec{Name: "former", Guest: &guest})
			next := c.addInstance(emulator.InstanceSpec{Name: "next", Zone: zoneB})
			disk := c.addDisk(emulator.DiskSpec{Name: "data", ReplicaZones: []string{zoneA, zoneB}, AttachedTo: former})
			c.SetLocation(zoneA, emulator.Hanging)
			c.expect(held, "POST "+next+"/attachDisk", source(disk, "data"))
			c.expect("ok", "POST "+next+"/attachDisk?forceAttach=true", source(disk, "data"))
			c.equal("users", len(c.disk(disk).Users), users)
			c.equal("the former holder's last event", guest.notes[len(guest.notes)-1], "detach data_regional 10 GiB nvme=false")
		})
	}
}

func TestCopiesKeepTheDataAndTheHoles(t *testing.T) {
	dir := t.TempDir()
	inCloud(t, emulator.Config{Dir: dir}, func(c cloud) {
		const offset = 5 << 30
		open := func(disk string) *os.File {
			file := must(os.OpenFile(must(c.DiskFile(disk))(c.t), os.O_RDWR, 0))(c.t)
			c.t.Cleanup(func() { file.Close() })
			return file
		}
		disk := c.addDisk(emulator.DiskSpec{Name: "data"})
		must(open(disk).WriteAt([]byte("before"), offset))(c.t)
		c.expect("ok", "POST "+disk+"/createSnapshot", `{"name":"copy"}`)
		must(open(disk).WriteAt([]byte("after!"), offset))(c.t)
		c.expect("ok", "POST "+inA+"/disks", `{"name":"restored","sizeGb":20,"sourceSnapshot":"global/snapshots/copy"}`)
		c.expect("ok", "POST "+inA+"/disks", `{"name":"clone","sourceDisk":"`+disk+`"}`)
		files := map[string]*os.File{"before": open(inA + "/disks/restored"), "after!": open(inA + "/disks/clone")}
		c.expect("ok", "POST "+inA+"/disks/clone/resize", `{"sizeGb":20}`)

		for want, file := range files {
			got, info := make([]byte, len(want)), must(file.Stat())(c.t)
			must(file.ReadAt(got, offset))(c.t)
			c.equal("content, size, sparse",
				[]any{string(got), info.Size(), info.Sys().(*syscall.Stat_t).Blocks < 1<<16}, []any{want, int64(20 << 30), true})
		}
		for _, path := range []string{disk, inA + "/disks/restored", inA + "/disks/clone", inGlobal + "/snapshots/copy"} {
			c.expect("ok", "DELETE "+path, "")
		}
		c.equal("files left", len(must(os.ReadDir(dir))(c.t)), 0)
	})
}
