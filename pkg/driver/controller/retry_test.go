package controller_test

import (
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"

	"github.com/platter-csi/platter/internal/provision"
	"github.com/platter-csi/platter/pkg/driver/controller"
	"github.com/platter-csi/platter/pkg/emulator"
)

// cloneInterval is how long the cloud makes a disk wait between clones.
const cloneInterval = 30 * time.Second

// wait moves the fake clock.
func (r *rig) wait(d time.Duration) { time.Sleep(d) }

func TestCreateThatOutlivesItsDeadlineLeavesOneDisk(t *testing.T) {
	type retry struct {
		first, second []option
		want          string
	}
	scenarios(t, map[string]retry{
		"preference reversed":      {[]option{offered("a b")}, []option{offered("b a")}, "a"},
		"regional":                 {[]option{regional, offered("a b")}, []option{regional, offered("c a b")}, "a b"},
		"second zone's nodes gone": {[]option{regional, offered("a b")}, []option{regional, offered("a")}, "a b"},
	}, func(r *rig, c retry) {
		r.cloud.SetLatency(emulator.Latency{Create: 30 * time.Second, Unseen: 20 * time.Second})
		r.undecided(errorOf(r.CreateVolume(r.within(10*time.Second), request("pvc-a", c.first...))))
		r.restart(controller.Config{})
		r.equal(zonesOf(r.create("pvc-a", c.second...)), c.want)
		r.equal(len(r.cloud.Disks()), 1)
	})
}

func TestNoFinalErrorWhileAnEarlierInsertRuns(t *testing.T) {
	scenario(t, func(r *rig) {
		r.cloud.SetLatency(emulator.Latency{Create: 60 * time.Second, Unseen: 50 * time.Second})
		r.undecided(errorOf(r.CreateVolume(r.within(10*time.Second), request("data", regional, offered("a b")))))
		r.restart(controller.Config{Defaults: provision.Defaults{DisableRegional: true}})
		r.undecided(errorOf(r.CreateVolume(r.within(10*time.Second), request("data", regional, offered("a")))))
		r.equal(zonesOf(r.create("data", regional, offered("a"))), "a b")
	})
}

func TestRetryFindsItsDiskAfterTheSourceHasGone(t *testing.T) {
	scenario(t, func(r *rig) {
		source := r.create("source")
		snapshot := r.snapshot("backup", source)
		restored, cloned := r.create("restored", restoring(snapshot)), r.create("cloned", cloning(source.GetVolumeId()))
		r.ok(r.removeSnapshot(snapshot))
		r.ok(r.remove(source.GetVolumeId()))
		r.equal(r.create("restored", restoring(snapshot)).GetVolumeId(), restored.GetVolumeId())
		r.equal(r.create("cloned", cloning(source.GetVolumeId())).GetVolumeId(), cloned.GetVolumeId())
		r.fails(r.tryCreate("late", restoring(snapshot)), codes.NotFound, "backup")
		r.fails(r.tryCreate("late", cloning(source.GetVolumeId())), codes.NotFound, "source")
	})
}

func TestDiskBegunByTheIncumbentIsFinished(t *testing.T) {
	scenario(t, func(r *rig) {
		r.restart(controller.Config{Defaults: provision.Defaults{ClusterName: "kubernetes"}})
		begun := r.seed(emulator.DiskSpec{
			Name: pvName, Zone: zone("b"),
			Description: `{"kubernetes.io/created-for/pv/name":"` + pvName + `",` +
				`"storage.gke.io/created-by":"pd.csi.storage.gke.io"}`,
		})
		r.equal(r.create(pvName, offered("a b")).GetVolumeId(), begun.GetVolumeId())
		r.equal(len(r.cloud.Disks()), 1)
	})
}

func TestSimultaneousCreatesShareOneInsert(t *testing.T) {
	scenario(t, func(r *rig) {
		var calls errgroup.Group
		for _, zones := range []string{"a b c", "b c a", "c a b"} {
			calls.Go(func() error { return r.tryCreate("data", offered(zones)) })
		}
		r.ok(calls.Wait())
		r.equal(r.cloud.Calls()["disks.insert"], 1)
	})
}

func TestWaitForABusyVolumeEndsWithTheDeadline(t *testing.T) {
	scenario(t, func(r *rig) {
		r.cloud.FailNext("disks.insert", 1, emulator.Fault{Slow: time.Minute})
		var first errgroup.Group
		first.Go(func() error { return r.tryCreate("data") })
		r.wait(time.Second)
		r.undecided(errorOf(r.CreateVolume(r.within(time.Second), request("data"))))
		r.ok(first.Wait())
	})
}

func TestRestoreSucceedsOnlyOnceReady(t *testing.T) {
	scenarios(t, map[string]emulator.Fault{
		"slow operation":            {Slow: 180 * time.Second},
		"ready after its operation": {ReadyLate: 180 * time.Second},
	}, func(r *rig, fault emulator.Fault) {
		snapshot := r.snapshot("backup", r.create("source"))
		r.cloud.FailNext("disks.insert", 1, fault)
		for range 3 {
			r.undecided(errorOf(r.CreateVolume(r.within(time.Minute), request("data", restoring(snapshot)))))
		}
		volume := r.create("data", restoring(snapshot))
		r.equal(r.disk(volume).Status, "READY")
		r.ok(r.publish(volume, r.node("n1", "a", "")))
	})
}

func TestFailedDiskIsNeverReturned(t *testing.T) {
	scenario(t, func(r *rig) {
		r.cloud.FailNext("disks.insert", 1, emulator.Fault{LeaveFailed: true})
		if r.tryCreate("data") == nil {
			r.Fatal("a failed disk was returned")
		}
		r.equal(r.disk(r.create("data")).Status, "READY")
		r.equal(len(r.cloud.Disks()), 1)
	})
}

func TestUnfinishedCreateIsRememberedWhenItsZoneIsNoLongerOffered(t *testing.T) {
	scenario(t, func(r *rig) {
		r.undecided(errorOf(r.CreateVolume(r.within(2*time.Second), request("data", offered("a b")))))
		r.cloud.SetLocation(zone("a"), emulator.Unreachable)
		r.undecided(r.tryCreate("data", offered("b")))
		r.equal(len(r.cloud.Disks()), 1)
	})
}

func TestOutageOfAZoneThatIsNoCandidateHoldsNothingUp(t *testing.T) {
	scenario(t, func(r *rig) {
		r.cloud.SetLocation(zone("a"), emulator.Unreachable)
		r.equal(zonesOf(r.create("by-request", offered("b c"))), "b")
		r.equal(zonesOf(r.create("by-class", class("allowed-zones", zone("b")), offered("a b"))), "b")
		r.equal(zonesOf(r.create("regional", regional, offered("b c"))), "b c")
	})
}

func TestMultiWriterRetryIsNotFinalWhenTheDiskCannotBeRead(t *testing.T) {
	scenario(t, func(r *rig) {
		shared := []option{class("type", "pd-ssd"), using(block(manyWriters))}
		r.create("data", shared...)
		r.cloud.FailNext("disks.get", 1, emulator.Fault{Refuse: emulator.ErrForbidden})
		r.undecided(r.tryCreate("data", shared...))
		r.ok(r.tryCreate("data", shared...))
	})
}
