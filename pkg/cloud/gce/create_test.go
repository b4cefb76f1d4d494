package gce

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/emulator"
)

const zoneA, zoneB = "us-central1-a", "us-central1-b"

func TestRetryElsewhereFindsTheDiskBegunBeforeARestart(t *testing.T) {
	for _, deadline := range []time.Duration{400 * time.Millisecond, time.Second, 10 * time.Second} {
		emulated(t, func(t *testing.T, r rig) {
			latency := emulator.RealisticLatency()
			latency.Create, latency.Unseen = 30*time.Second, 2*time.Second
			r.cloud.SetLatency(latency)
			if _, err := r.EnsureDisk(r.within(deadline), request("data", specIn(zoneA))); err == nil || final(err) {
				t.Fatalf("got %v, want an open outcome", err)
			}
			if disk := must(r.restarted().EnsureDisk(t.Context(), request("data", specIn(zoneB))))(t); disk.ID.Zone != zoneA {
				t.Errorf("the retry gave %s", disk.ID)
			}
			r.wantDisks(1)
		})
	}
}

func TestTwoLiveControllersAgreeOnOneDisk(t *testing.T) {
	for lag := time.Millisecond; lag < 5*time.Second; lag *= 3 {
		emulated(t, func(t *testing.T, r rig) {
			first := async(func() (cloud.Disk, error) { return r.EnsureDisk(t.Context(), request("data", specIn(zoneA))) })
			time.Sleep(lag)
			second := must(r.restarted().EnsureDisk(t.Context(), request("data", specIn(zoneA))))(t)
			if first := must(first())(t); first.ID != second.ID {
				t.Errorf("%s apart they gave %s and %s", lag, first.ID, second.ID)
			}
			r.wantDisks(1)
		})
	}
}

func TestLostReplyIsResentUnderItsID(t *testing.T) {
	emulated(t, func(t *testing.T, r rig) {
		r.cloud.FailNext("disks.insert", 2, emulator.Fault{LoseReply: true})
		r.zonalDisk()
		if ops := r.cloud.Operations(); len(ops) != 1 {
			t.Errorf("started %d operations", len(ops))
		}
	})
}

func TestNoFinalErrorWhileADiskMayExist(t *testing.T) {
	for _, method := range []string{"disks.aggregatedList", "zoneOperations.list", "zoneOperations.wait"} {
		emulated(t, func(t *testing.T, r rig) {
			r.cloud.FailNext(method, 1, emulator.Fault{Refuse: emulator.ErrForbidden})
			_, err := r.EnsureDisk(t.Context(), request("data", specIn(zoneA)))
			wantKind(t, err, cloud.Transient)
		})
	}
}

func TestFailedCreateLeavesNothingAndCanBeRepeated(t *testing.T) {
	for want, fault := range map[cloud.Kind]emulator.Fault{
		cloud.Exhausted: {FailOperation: emulator.ErrStockOut},
		cloud.Denied:    {Refuse: emulator.ErrForbidden},
		cloud.Transient: {LeaveFailed: true},
	} {
		emulated(t, func(t *testing.T, r rig) {
			r.cloud.FailNext("disks.insert", 1, fault)
			_, err := r.EnsureDisk(t.Context(), request("data", specIn(zoneA)))
			wantKind(t, err, want)
			r.wantDisks(0)
			must(r.EnsureDisk(t.Context(), request("data", specIn(zoneB))))(t)
			r.wantDisks(1)
		})
	}
}

func TestPlanThatFailsDoesNotHideAnEarlierDisk(t *testing.T) {
	emulated(t, func(t *testing.T, r rig) {
		r.cloud.SetLatency(emulator.Latency{Create: time.Minute, Unseen: 10 * time.Second})
		req := request("data", specIn(zoneA))
		if _, err := r.EnsureDisk(r.within(time.Second), req); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatal(err)
		}
		req.Plan = func(context.Context) (cloud.DiskSpec, error) {
			return cloud.DiskSpec{}, cloud.Errorf(cloud.NotFound, "the source is gone")
		}
		must(r.EnsureDisk(t.Context(), req))(t)
	})
}

func TestOnlyOurOwnDisksAreAdopted(t *testing.T) {
	for _, c := range []struct {
		name, description string
		adopted           bool
		want              cloud.Kind
	}{
		{"bare", "Disk created by GCE-PD CSI Driver", true, 0},
		{"bare", cloud.Tags{VolumeName: "data", CreatedBy: cloud.DefaultDriverName}.Description(), true, 0},
		{"bare", "someone's own", false, 0},
		{"data", cloud.Tags{VolumeName: "data"}.Description(), true, 0},
		{"data", "someone's own", false, cloud.Mismatch},
		{"data", cloud.Tags{VolumeName: "data", CreatedBy: cloud.DefaultDriverName, ClusterID: "theirs"}.Description(),
			false, cloud.Mismatch},
	} {
		emulated(t, func(t *testing.T, r rig) {
			existing := must(r.cloud.AddDisk(emulator.DiskSpec{Name: c.name, Description: c.description}))(t)
			req := request("data", specIn(zoneA))
			req.FormerName = "bare"
			disk, err := r.EnsureDisk(t.Context(), req)
			wantKind(t, err, c.want)
			if _, survives := r.cloud.Disk(existing); !survives || (disk.ID.String() == existing) != c.adopted {
				t.Errorf("%+v: got %s", c, disk.ID)
			}
		})
	}
}

func TestMultiWriterGoesThroughTheBetaAPI(t *testing.T) {
	emulated(t, func(t *testing.T, r rig) {
		shared := r.disk(cloud.DiskSpec{Zones: []string{zoneA}, Type: "pd-ssd", SizeGiB: 10, MultiWriter: true})
		if !must(r.MultiWriter(t.Context(), shared.ID))(t) || must(r.MultiWriter(t.Context(), r.zonalDisk().ID))(t) {
			t.Error("multiWriter was not stored, or not read")
		}
	})
}

func TestWorkGoesOnWhenFiltersAreOverBudget(t *testing.T) {
	emulated(t, func(t *testing.T, r rig) {
		spent := &emulator.Error{
			Status: 403, Reason: "rateLimitExceeded", Message: "Quota exceeded for quota metric 'Filtered list cost overhead'",
		}
		r.cloud.SetFaults(func(call emulator.Call) emulator.Fault {
			if strings.HasSuffix(call.Method, "aggregatedList") {
				return emulator.Fault{Refuse: spent}
			}
			return emulator.Fault{}
		})
		first := async(func() (cloud.Disk, error) { return r.EnsureDisk(t.Context(), request("data", specIn(zoneA))) })
		time.Sleep(time.Second)
		second := must(r.restarted().EnsureDisk(t.Context(), request("data", specIn(zoneB))))(t)
		if first := must(first())(t); first.ID != second.ID {
			t.Errorf("two controllers gave %s and %s", first.ID, second.ID)
		}
		r.wantDisks(1)
		migrated := cloud.DiskID{Project: cloud.Unspecified, Zone: cloud.Unspecified, Name: "data"}
		must(r.Attach(t.Context(), AttachRequest{Disk: migrated, Instance: r.vm}))(t)
		check(t, r.Detach(t.Context(), migrated, r.vm))
	})
}

func TestLateCleanUpSparesTheDiskThatTookTheName(t *testing.T) {
	emulated(t, func(t *testing.T, r rig) {
		req := request("data", specIn(zoneA))
		failed := must(r.cloud.AddDisk(emulator.DiskSpec{Name: req.Name, Description: req.Tags.Description()}))(t)
		check(t, r.cloud.SetDiskStatus(failed, "FAILED"))
		r.cloud.FailNext("disks.delete", 1, emulator.Fault{Delay: 20 * time.Second})
		late := async(func() (cloud.Disk, error) { return r.EnsureDisk(t.Context(), req) })
		time.Sleep(2 * time.Second)
		good := must(r.restarted().EnsureDisk(t.Context(), req))(t)
		if got := must(late())(t); got.UID != good.UID {
			t.Error("the late delete removed the disk that had been handed out")
		}
	})
}
