package controller_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"

	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/controller"
	"github.com/platter-csi/platter/pkg/emulator"
)

func TestPublishAndUnpublishCanBeRepeated(t *testing.T) {
	scenario(t, func(r *rig) {
		volume, node := r.create("data"), r.node("n1", "a", "")
		for range 2 {
			r.equal(must(r.ControllerPublishVolume(r.ctx(), publishRequest(volume, node)))(r).GetPublishContext(), values{})
			r.equal(r.attachments(node), values{"data": "READ_WRITE"})
		}
		readOnly := publishRequest(volume, node)
		readOnly.Readonly = true
		r.fails(errorOf(r.ControllerPublishVolume(r.ctx(), readOnly)), codes.AlreadyExists)
		r.fails(r.remove(volume.GetVolumeId()), codes.FailedPrecondition, "n1")
		for range 2 {
			r.ok(r.unpublish(volume, node))
			r.equal(r.attachments(node), values{})
		}
		r.ok(errorOf(r.ControllerPublishVolume(r.ctx(), readOnly)))
		r.equal(r.attachments(node), values{"data": "READ_ONLY"})
	})
}

func TestPublishNamesADeviceThatSomeoneElseChose(t *testing.T) {
	scenario(t, func(r *rig) {
		// The in-tree plugin attached regional disks under their bare names.
		volume, node := r.create("data", regional, offered("a b")), r.node("n1", "a", "")
		r.ok(r.cloud.AttachDisk(volume.GetVolumeId(), node, "data"))
		r.equal(must(r.ControllerPublishVolume(r.ctx(), publishRequest(volume, node)))(r).GetPublishContext(),
			values{driver.DeviceNameKey: "data"})
		r.ok(r.unpublish(r.create("namesake"), node))
		r.ok(r.unpublish(&csi.Volume{VolumeId: "projects/sandbox/zones/us-central1-a/disks/data"}, node))
		r.equal(r.holders(volume), []string{"n1"})
		r.ok(r.unpublish(volume, node))
		r.equal(r.holders(volume), []string{})
	})
}

func TestPublishFailuresHaveTheirOwnCodes(t *testing.T) {
	scenario(t, func(r *rig) {
		volume, holder, small := r.create("data"), r.node("holder", "a", ""), r.node("small", "a", "e2-micro")
		for i := range 15 {
			r.seed(emulator.DiskSpec{Name: fmt.Sprint("filler-", i), AttachedTo: small})
		}
		r.fails(r.publish(volume, small), codes.ResourceExhausted)
		r.fails(r.publish(volume, r.node("c4", "a", "c4-standard-16")), codes.FailedPrecondition,
			"pd-balanced", "c4-standard-16", "another machine type")
		r.fails(r.publish(volume, "projects/sandbox/zones/us-central1-a/instances/gone"), codes.NotFound)
		r.fails(r.publish(volume, "not a node"), codes.NotFound)
		r.fails(r.publish(volume, ""), codes.InvalidArgument)
		r.fails(r.publish(&csi.Volume{VolumeId: volume.GetVolumeId() + "-gone"}, holder), codes.NotFound)
		r.fails(r.publish(&csi.Volume{VolumeId: volume.GetVolumeId(), VolumeContext: values{"data-cache-size": "10"}},
			holder), codes.InvalidArgument, "data cache")
		r.fails(r.publish(&csi.Volume{VolumeId: volume.GetVolumeId(), VolumeContext: values{"force-attach": "true"}}, holder),
			codes.InvalidArgument, "regional")
		r.ok(r.publish(volume, holder))
		r.fails(r.publish(volume, r.node("second", "a", "")), codes.FailedPrecondition, "holder")
	})
}

func TestSimultaneousPublishesOfOneVolumeAgree(t *testing.T) {
	scenario(t, func(r *rig) {
		volume, node := r.create("data"), r.node("n1", "a", "")
		var calls errgroup.Group
		for range 3 {
			calls.Go(func() error { return r.publish(volume, node) })
		}
		r.ok(calls.Wait())
		r.equal(r.holders(volume), []string{"n1"})
	})
}

func TestPublishReturnsSoonAfterTheAttach(t *testing.T) {
	scenario(t, func(r *rig) {
		volume, node := r.seed(emulator.DiskSpec{Name: "data"}), r.node("n1", "a", "")
		r.cloud.SetLatency(emulator.Latency{Attach: 800 * time.Millisecond})
		r.ok(errorOf(r.ControllerPublishVolume(r.within(900*time.Millisecond), publishRequest(volume, node))))
		if r.calls() > 3 {
			r.Errorf("made the calls %v, want at most 3", r.cloud.Calls())
		}
	})
}

func TestLateDetachCannotUndoAPublish(t *testing.T) {
	scenario(t, func(r *rig) {
		volume, node := r.create("data"), r.node("n1", "a", "")
		r.ok(r.publish(volume, node))
		r.cloud.FailNext("instances.detachDisk", 1, emulator.Fault{Stall: 2 * time.Minute})
		unpublish := &csi.ControllerUnpublishVolumeRequest{VolumeId: volume.GetVolumeId(), NodeId: node}
		for range 2 {
			r.undecided(errorOf(r.ControllerUnpublishVolume(r.within(15*time.Second), unpublish)))
			r.restart(controller.Config{})
		}
		r.equal(r.cloud.Calls()["instances.detachDisk"], 1)
		if err := r.publish(volume, node); err != nil {
			r.undecided(err)
			r.ok(r.publish(volume, node))
		}
		r.wait(10 * time.Minute)
		r.equal(r.holders(volume), []string{"n1"})
	})
}

func TestVolumeLeavesAVanishedNodeAtOnce(t *testing.T) {
	scenarios(t, map[string]func(*emulator.Emulator, string) error{
		"deleted": (*emulator.Emulator).DeleteInstance, "recreated": (*emulator.Emulator).RecreateInstance,
	}, func(r *rig, vanish func(*emulator.Emulator, string) error) {
		volume, first, second := r.create("data"), r.node("n1", "a", ""), r.node("n2", "a", "")
		r.ok(r.publish(volume, first))
		r.ok(vanish(r.cloud, first))
		r.ok(r.unpublish(volume, first))
		r.ok(errorOf(r.ControllerPublishVolume(r.within(6*time.Second), publishRequest(volume, second))))
	})
}

func TestOldAttachmentsClearWithoutHandEdits(t *testing.T) {
	scenario(t, func(r *rig) {
		volume := r.create("data")
		for range 2 {
			for _, node := range []string{"a/instances/n1", "a/instances/n2", "b/instances/n3", "c/instances/n4", "malformed"} {
				r.ok(r.unpublish(volume, "projects/sandbox/zones/us-central1-"+node))
			}
			r.ok(r.unpublish(volume, ""))
			r.ok(r.remove(volume.GetVolumeId()))
		}
		r.ok(r.unpublish(&csi.Volume{VolumeId: "malformed"}, ""))
		r.ok(r.remove("malformed"))
		r.fails(r.remove(""), codes.InvalidArgument)
		r.ok(r.remove("projects/sandbox/zones/multi-zone/disks/data"))
	})
}

func TestRefusalIsNeverReadAsGone(t *testing.T) {
	scenarios(t, map[string]*emulator.Error{"403": emulator.ErrForbidden, "503": emulator.ErrBackend},
		func(r *rig, refusal *emulator.Error) {
			volume, node := r.create("data"), r.node("n1", "a", "")
			r.ok(r.publish(volume, node))
			snapshot := r.snapshot("backup", volume)
			r.cloud.SetFaults(func(emulator.Call) emulator.Fault { return emulator.Fault{Refuse: refusal} })
			for call, err := range map[string]error{
				"unpublish":          r.unpublish(volume, node),
				"unpublish from all": r.unpublish(volume, ""),
				"delete":             r.remove(volume.GetVolumeId()),
				"delete migrated":    r.remove("projects/UNSPECIFIED/zones/UNSPECIFIED/disks/data"),
				"delete snapshot":    r.removeSnapshot(snapshot),
				"list one snapshot":  errorOf(r.ListSnapshots(r.ctx(), &csi.ListSnapshotsRequest{SnapshotId: snapshot})),
				"health": errorOf(r.ControllerGetVolumeHealth(r.ctx(),
					&csi.ControllerGetVolumeHealthRequest{VolumeId: volume.GetVolumeId()})),
				"capacity": errorOf(r.GetCapacity(r.ctx(), &csi.GetCapacityRequest{})),
			} {
				if code := driver.StatusOf(err).Code(); code == codes.OK || code == codes.NotFound {
					r.Errorf("%s answered %s", call, code)
				}
			}
		})
}

func TestBurstOnOneNodeStarvesNobody(t *testing.T) {
	scenario(t, func(r *rig) {
		busy, quiet := r.node("busy", "a", ""), r.node("quiet", "a", "")
		leaving := r.seed(emulator.DiskSpec{Name: "leaving", AttachedTo: busy})
		var burst errgroup.Group
		for i := range 40 {
			volume := r.seed(emulator.DiskSpec{Name: fmt.Sprint("data-", i)})
			burst.Go(func() error { return r.publish(volume, busy) })
		}
		r.wait(time.Second)
		r.ok(errorOf(r.ControllerPublishVolume(r.within(10*time.Second),
			publishRequest(r.seed(emulator.DiskSpec{Name: "other"}), quiet))))
		r.ok(r.unpublish(leaving, busy))
		if len(r.attachments(busy)) == 40 {
			r.Error("the detach waited for the whole burst")
		}
		r.ok(burst.Wait())
		r.equal(len(r.attachments(busy)), 40)
	})
}

func TestHardFailoverNeedsNothingFromTheDeadZone(t *testing.T) {
	scenarios(t, map[string]string{"asked for": "Regional-Hard-Failover", "not asked for": "none"},
		func(r *rig, availability string) {
			volume := r.create("data", regional, class("availability-class", availability), offered("a b"))
			dead, alive := r.node("n1", "a", ""), r.node("n2", "b", "")
			r.ok(r.publish(volume, dead))
			r.cloud.SetLocation(zone("a"), emulator.Hanging)
			var hung errgroup.Group
			hung.Go(func() error { return r.unpublish(volume, dead) })
			r.wait(time.Second)
			err := errorOf(r.ControllerPublishVolume(r.within(10*time.Second), publishRequest(volume, alive)))
			if availability == "none" {
				r.fails(err, codes.FailedPrecondition, "n1")
			} else {
				r.ok(err)
				r.equal(volume.GetVolumeContext(), values{"force-attach": "true"})
				r.equal(r.attachments(alive), values{"data_regional": "READ_WRITE"})
			}
			r.undecided(hung.Wait())
		})
}

func TestSharedDisksServeSeveralNodes(t *testing.T) {
	type shared struct {
		diskType, machine, mode string
		capability              *csi.VolumeCapability
	}
	scenarios(t, map[string]shared{
		"pd readers":        {"pd-balanced", "", "READ_ONLY", mount(manyReaders)},
		"hyperdisk readers": {"hyperdisk-ml", "c3-standard-8", "READ_ONLY", mount(manyReaders)},
		"pd writers":        {"pd-ssd", "", "READ_WRITE", block(manyWriters)},
		"hyperdisk writers": {"hyperdisk-balanced", "c3-standard-8", "READ_WRITE", block(manyWriters)},
		"never by force":    {"hyperdisk-balanced-high-availability", "c3-standard-8", "READ_WRITE", block(manyWriters)},
	}, func(r *rig, c shared) {
		options := []option{
			class("type", c.diskType), using(c.capability), offered("a b"), restoring(r.snapshot("backup", r.create("source"))),
		}
		device := "data"
		if c.diskType == "hyperdisk-balanced-high-availability" {
			options, device = append(options, class("availability-class", "regional-hard-failover")), "data_regional"
		}
		volume := r.create("data", options...)
		for _, name := range []string{"n1", "n2"} {
			node := r.node(name, "a", c.machine)
			r.ok(r.publishAs(volume, node, c.capability))
			r.equal(r.attachments(node), values{device: c.mode})
		}
		r.equal(r.holders(volume), []string{"n1", "n2"})
		r.ok(r.unpublish(volume, ""))
		r.equal(r.holders(volume), []string{})
	})
}

func TestEmptyHyperdiskMLIsFilledAndThenShared(t *testing.T) {
	scenario(t, func(r *rig) {
		options := []option{class("type", "hyperdisk-ml"), using(mount(manyReaders))}
		volume := r.create("model", options...)
		r.equal(r.disk(volume).AccessMode, "READ_WRITE_SINGLE")
		var readers errgroup.Group
		for _, name := range []string{"n1", "n2", "n3"} {
			node := r.node(name, "a", "c3-standard-8")
			readers.Go(func() error { return r.publishAs(volume, node, mount(manyReaders)) })
		}
		r.ok(readers.Wait())
		r.equal(r.disk(volume).AccessMode, "READ_ONLY_MANY")
		r.ok(r.tryCreate("model", options...))
	})
}

func TestMigratedHandlesWorkInEveryCall(t *testing.T) {
	type migrated struct {
		handle string
		disk   emulator.DiskSpec
	}
	scenarios(t, map[string]migrated{
		"zone known":   {"zones/us-central1-b", emulator.DiskSpec{Name: "old", Zone: zone("b")}},
		"zone unknown": {"zones/UNSPECIFIED", emulator.DiskSpec{Name: "old", Zone: zone("b")}},
		"regional":     {"regions/UNSPECIFIED", emulator.DiskSpec{Name: "old", ReplicaZones: []string{zone("b"), zone("c")}}},
	}, func(r *rig, c migrated) {
		actual, node := r.seed(c.disk), r.node("n1", "b", "")
		id := "projects/UNSPECIFIED/" + c.handle + "/disks/old"
		volume := &csi.Volume{VolumeId: id}
		r.equal(must(r.ControllerGetVolume(r.ctx(),
			&csi.ControllerGetVolumeRequest{VolumeId: id}))(r).GetVolume().GetVolumeId(), id)
		if r.calls() > 2 {
			r.Errorf("one read made the calls %v", r.cloud.Calls())
		}
		r.equal(must(r.ControllerPublishVolume(r.ctx(), publishRequest(volume, node)))(r).GetPublishContext(), values{})
		r.ok(errorOf(r.expand(id, 20*gib, 0)))
		r.ok(r.modify(id, values{"labels": "team=db"}))
		r.equal(r.disk(actual).SizeGiB, int64(20))
		r.equal(r.disk(actual).Labels, values{"team": "db"})
		r.equal(r.validate(id, nil, mount(writer)), "")
		r.equal(r.health(id), []string{})
		snapshot := r.snapshot("backup", volume)
		r.equal(r.snapshot("backup", volume), "projects/sandbox/global/snapshots/backup")
		r.equal(r.listSnapshots(&csi.ListSnapshotsRequest{SourceVolumeId: id}), []string{snapshot})
		for range 2 {
			r.create("copy", cloning(id), regional, sized(20*gib, 0), offered("b c"))
		}
		r.ok(r.unpublish(volume, node))
		r.ok(r.remove(id))
		r.ok(r.remove(id))
		r.equal(len(r.cloud.Disks()), 1)
	})
}
