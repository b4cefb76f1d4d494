package gce

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/emulator"
)

// inEachOutage runs a test with a zone that refuses, and with one that hangs.
func inEachOutage(t *testing.T, test func(t *testing.T, r rig, outage emulator.LocationState)) {
	for name, outage := range map[string]emulator.LocationState{"503": emulator.Unreachable, "hang": emulator.Hanging} {
		t.Run(name, func(t *testing.T) { emulated(t, func(t *testing.T, r rig) { test(t, r, outage) }) })
	}
}

func timed(work func()) time.Duration {
	start := time.Now()
	work()
	return time.Since(start)
}

func TestUnreachableZoneIsNeverReadAsEmpty(t *testing.T) {
	signals := []emulator.UnreachableSignal{emulator.BothSignals, emulator.OnlyUnreachables, emulator.OnlyScopeWarning}
	for _, signal := range signals {
		emulated(t, func(t *testing.T, r rig) {
			hidden := r.disk(specIn(zoneB)).ID
			r.cloud.SetUnreachableSignal(signal)
			r.cloud.SetLocation(zoneB, emulator.Unreachable)
			hidden.Zone = cloud.Unspecified
			wantKind(t, r.DeleteDisk(t.Context(), hidden), cloud.Transient)
			want := []string{"zones/" + zoneB}
			if page := must(r.ListDisks(t.Context(), 0, ""))(t); !slices.Equal(page.Down, want) || len(page.Disks) != 1 {
				t.Errorf("signal %d: the list is %+v", signal, page)
			}
			if _, unreachable, _ := r.ProjectDisks(t.Context(), r.project); !slices.Equal(unreachable, want) {
				t.Errorf("signal %d: unreachable are %v", signal, unreachable)
			}
		})
	}
}

func TestLifeTakesNoLongerWhileAnotherZoneIsDown(t *testing.T) {
	inEachOutage(t, func(t *testing.T, r rig, outage emulator.LocationState) {
		usual := timed(func() { check(t, r.life(r.vm, "before")) })
		r.cloud.SetLocation(zoneB, outage)
		r = r.restarted()
		for _, name := range []string{"first", "second"} {
			if took := timed(func() { check(t, r.life(r.vm, name)) }); took > usual {
				t.Errorf("the %s life took %s, not %s", name, took, usual)
			}
		}
	})
}

func TestCreateGoesOnWhenTheListAcrossZonesHangsToo(t *testing.T) {
	emulated(t, func(t *testing.T, r rig) {
		r.cloud.SetLocation(zoneB, emulator.Hanging)
		r.cloud.FailNext("disks.aggregatedList", 100, emulator.Fault{Delay: time.Hour})
		for _, limit := range []time.Duration{15 * time.Second, 6 * time.Second} {
			must(r.EnsureDisk(r.within(limit), request(scratchName(), specIn(zoneA))))(t)
		}
	})
}

func TestZoneThatTimedOutFailsFastUntilItAnswersAgain(t *testing.T) {
	inEachOutage(t, func(t *testing.T, r rig, outage emulator.LocationState) {
		disk := r.zonalDisk()
		must(r.Attach(r.term, AttachRequest{Disk: disk.ID, Instance: r.vm}))(t)
		r.cloud.SetLocation(zoneA, outage)
		for _, limit := range []time.Duration{6 * time.Second, 2 * time.Second, 2 * time.Second} {
			if err := r.Detach(r.within(limit), disk.ID, r.vm); !IsOutage(err) || final(err) {
				t.Fatalf("got %v within %s, want an outage", err, limit)
			}
		}
		r.cloud.SetLocation(zoneA, emulator.Up)
		check(t, r.Detach(r.term, disk.ID, r.vm))
	})
}

func TestServiceThatIsSlowEverywhereIsNotTakenForDown(t *testing.T) {
	emulated(t, func(t *testing.T, r rig) {
		disk := r.zonalDisk()
		r.cloud.SetLatency(emulator.Latency{Read: 12 * time.Second, Write: 12 * time.Second})
		_, _ = r.Disk(r.term, disk.ID) // the first read may fail
		time.Sleep(time.Minute)
		must(r.Attach(r.term, AttachRequest{Disk: disk.ID, Instance: r.vm}))(t)
		check(t, r.Detach(r.term, disk.ID, r.vm))
	})
}

func TestHandleWithoutAZoneWorksWhileAnotherZoneIsDown(t *testing.T) {
	inEachOutage(t, func(t *testing.T, r rig, outage emulator.LocationState) {
		migrated := cloud.DiskID{Project: cloud.Unspecified, Zone: cloud.Unspecified, Name: r.zonalDisk().ID.Name}
		r.cloud.SetLocation(zoneB, outage)
		_, err := r.ResizeDisk(r.term, migrated, 20)
		wantKind(t, err, cloud.Transient) // nothing says yet that the disk which shows is the right one
		must(r.Attach(r.within(6*time.Second), AttachRequest{Disk: migrated, Instance: r.vm}))(t)
		must(r.ResizeDisk(r.term, migrated, 20))(t)
		check(t, r.Detach(r.term, migrated, r.vm))
	})
}

func TestDiskBegunInAZoneThatWentDownIsGivenUpOnlyIfItWillBeSwept(t *testing.T) {
	inEachOutage(t, func(t *testing.T, r rig, outage emulator.LocationState) {
		req := request("data", specIn(zoneB))
		req.PlanWithout = func(context.Context, []string) (cloud.DiskSpec, error) { return specIn(zoneA), nil }
		if _, err := r.EnsureDisk(r.within(time.Second), req); final(err) {
			t.Fatal(err)
		}
		r.cloud.SetLocation(zoneB, outage)
		_, err := r.EnsureDisk(r.term, req)
		wantKind(t, err, cloud.Transient)
		r.wantDisks(1)

		req.Sweep = func() {}
		second := must(r.EnsureDisk(r.term, req))(t)
		r.cloud.SetLocation(zoneB, emulator.Up)
		if again := must(r.restarted().EnsureDisk(r.term, req))(t); second.ID.Zone != zoneA || again.ID != second.ID {
			t.Errorf("got %s, and then %s", second.ID, again.ID)
		}
		r.wantDisks(2)
	})
}
