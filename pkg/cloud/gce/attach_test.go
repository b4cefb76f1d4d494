package gce

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/emulator"
)

func TestLateDetachCannotUndoAnAttach(t *testing.T) {
	emulated(t, func(t *testing.T, r rig) {
		disk := r.zonalDisk()
		req := AttachRequest{Disk: disk.ID, Instance: r.vm}
		must(r.Attach(t.Context(), req))(t)
		r.cloud.FailNext("instances.detachDisk", 1, emulator.Fault{Stall: time.Minute})
		if r.Detach(r.within(time.Second), disk.ID, r.vm) == nil {
			t.Fatal("a stalled detach succeeded")
		}
		check(t, r.cloud.DetachDisk(disk.ID.String()))
		r = r.restarted()
		must(r.Attach(t.Context(), req))(t)
		if time.Sleep(time.Hour); !r.attached(disk) {
			t.Error("the old detach removed the disk after the attach had succeeded")
		}
	})
}

func TestLateAttachCannotUndoADetach(t *testing.T) {
	emulated(t, func(t *testing.T, r rig) {
		disk := r.zonalDisk()
		r.cloud.FailNext("instances.attachDisk", 1, emulator.Fault{Stall: time.Minute})
		if _, err := r.Attach(r.within(time.Second), AttachRequest{Disk: disk.ID, Instance: r.vm}); err == nil {
			t.Fatal("a stalled attach succeeded")
		}
		check(t, r.restarted().Detach(t.Context(), disk.ID, r.vm))
		if time.Sleep(time.Hour); r.attached(disk) {
			t.Error("the old attach ran after the detach had succeeded")
		}
	})
}

func TestRetriesJoinTheRunningOperation(t *testing.T) {
	emulated(t, func(_ *testing.T, r rig) {
		disk := r.zonalDisk()
		r.cloud.SetLatency(emulator.Latency{
			Read: 100 * time.Millisecond, Attach: time.Minute, Detach: time.Minute, Resize: time.Minute,
		})
		for method, try := range map[string]func() error{
			"instances.attachDisk": func() error {
				_, err := r.Attach(r.within(10*time.Second), AttachRequest{Disk: disk.ID, Instance: r.vm})
				return err
			},
			"disks.resize": func() error {
				_, err := r.restarted().ResizeDisk(r.within(10*time.Second), disk.ID, 20)
				return err
			},
		} {
			r.retryOnce(method, try)
		}
		r.retryOnce("instances.detachDisk", func() error {
			return r.restarted().Detach(r.within(10*time.Second), disk.ID, r.vm)
		})
	})
}

// retryOnce repeats try until it succeeds, and wants one write in all.
func (r rig) retryOnce(method string, try func() error) {
	r.t.Helper()
	for err := try(); err != nil; err = try() {
		if final(err) {
			r.t.Fatal(err)
		}
	}
	if n := r.cloud.Calls()[method]; n != 1 {
		r.t.Errorf("%d calls of %s", n, method)
	}
}

func TestDetachUsesTheDeviceNameThatTheInstanceHas(t *testing.T) {
	emulated(t, func(t *testing.T, r rig) {
		disk, other := r.zonalDisk(), r.zonalDisk()
		check(t, r.cloud.AttachDisk(disk.ID.String(), r.vm.String(), "custom"))
		check(t, r.cloud.AttachDisk(other.ID.String(), r.vm.String(), disk.ID.Name))
		if got := must(r.Attach(t.Context(), AttachRequest{Disk: disk.ID, Instance: r.vm}))(t); got.DeviceName != "custom" {
			t.Errorf("got %+v", got)
		}
		for range 2 {
			check(t, r.Detach(t.Context(), disk.ID, r.vm))
		}
		if r.attached(disk) || !r.attached(other) {
			t.Error("the wrong disk was detached")
		}
	})
}

func TestFailedReadIsNeverTakenForDetached(t *testing.T) {
	for _, refusal := range []*emulator.Error{emulator.ErrForbidden,
		emulator.ErrBackend, {Status: 404, Reason: "fromAProxy"}} {
		emulated(t, func(t *testing.T, r rig) {
			r.cloud.FailNext("instances.get", 1000, emulator.Fault{Refuse: refusal})
			if r.Detach(t.Context(), r.zonalDisk().ID, r.vm) == nil {
				t.Errorf("%+v was read as success", refusal)
			}
		})
	}
}

func TestAttachFailuresAreToldApart(t *testing.T) {
	emulated(t, func(t *testing.T, r rig) {
		attach := func(spec emulator.DiskSpec, vm cloud.InstanceID) error {
			spec.Name = scratchName()
			_, err := r.Attach(t.Context(), AttachRequest{
				Disk: must(cloud.ParseDiskID(must(r.cloud.AddDisk(spec))(t)))(t), Instance: vm,
			})
			return err
		}
		small := r.addInstance("small", "c4-standard-2")
		wantKind(t, attach(emulator.DiskSpec{AttachedTo: r.addInstance("holder", "").String()}, r.vm), cloud.InUse)
		wantKind(t, attach(emulator.DiskSpec{Type: "pd-balanced"}, small), cloud.Incompatible)
		for range 7 {
			check(t, attach(emulator.DiskSpec{Type: "hyperdisk-balanced"}, small))
		}
		wantKind(t, attach(emulator.DiskSpec{Type: "hyperdisk-balanced"}, small), cloud.Exhausted)
	})
}

// The limit for one Hyperdisk type can be far below the machine's limit for all disks.
func TestMachineThatIsFullOfOneTypeIsExhausted(t *testing.T) {
	emulated(t, func(t *testing.T, r rig) {
		r.cloud.FailNext("instances.attachDisk", 1, emulator.Fault{FailOperation: &emulator.Error{
			Status: 400, Code: "UNSUPPORTED_OPERATION",
			Message: "Maximum hyperdisk-balanced disks count should be less than or equal to [16], Requested : [17]",
		}})
		disk := r.disk(cloud.DiskSpec{Zones: []string{r.vm.Zone}, Type: "hyperdisk-balanced", SizeGiB: 10})
		_, err := r.Attach(t.Context(), AttachRequest{Disk: disk.ID, Instance: r.addInstance("c3", "c3-standard-4")})
		wantKind(t, err, cloud.Exhausted)
	})
}

// Within one term, nothing but its own record tells the client that it has left an operation running.
func TestOperationThatWasGivenUpIsAwaitedWithinTheTerm(t *testing.T) {
	for _, fault := range []emulator.Fault{{Stall: time.Minute}, {Stall: time.Minute, LoseReply: true}} {
		emulated(t, func(t *testing.T, r rig) {
			disk := r.zonalDisk()
			req := AttachRequest{Disk: disk.ID, Instance: r.vm}
			must(r.Attach(r.term, req))(t)
			r.cloud.FailNext("instances.detachDisk", 1, fault)
			if r.Detach(r.within(300*time.Millisecond), disk.ID, r.vm) == nil {
				t.Fatal("a stalled detach succeeded")
			}
			check(t, r.cloud.DetachDisk(disk.ID.String()))
			must(r.Attach(r.term, req))(t)
			if time.Sleep(time.Hour); !r.attached(disk) {
				t.Error("the old detach removed the disk after the attach had succeeded")
			}
		})
	}
}

func TestRequestThatChangesNothingWaitsForAnotherControllersOperation(t *testing.T) {
	emulated(t, func(t *testing.T, r rig) {
		disk := r.zonalDisk()
		r.cloud.FailNext("instances.attachDisk", 1, emulator.Fault{Stall: time.Minute})
		if _, err := r.restarted().Attach(r.within(time.Second), AttachRequest{Disk: disk.ID, Instance: r.vm}); err == nil {
			t.Fatal("a stalled attach succeeded")
		}
		check(t, r.Detach(r.term, disk.ID, r.vm))
		if time.Sleep(time.Hour); r.attached(disk) {
			t.Error("the other controller's attach ran after the detach had succeeded")
		}
	})
}

func TestAlreadyAttachedIsNoAnswerWhileAnotherControllersDetachIsQueued(t *testing.T) {
	emulated(t, func(t *testing.T, r rig) {
		disk := r.zonalDisk()
		req := AttachRequest{Disk: disk.ID, Instance: r.vm}
		must(r.Attach(r.term, req))(t)
		r.cloud.FailNext("instances.detachDisk", 1, emulator.Fault{Stall: time.Minute})
		if r.restarted().Detach(r.within(time.Second), disk.ID, r.vm) == nil {
			t.Fatal("a stalled detach succeeded")
		}
		_, err := r.Attach(r.term, req)
		wantKind(t, err, cloud.Transient)
	})
}

func (r rig) life(vm cloud.InstanceID, name string) error {
	ctx := r.term
	disk, err := r.EnsureDisk(ctx, request(name, specIn(vm.Zone)))
	if err != nil {
		return err
	}
	if _, err := r.Attach(ctx, AttachRequest{Disk: disk.ID, Instance: vm}); err != nil {
		return err
	}
	if err := r.Detach(ctx, disk.ID, vm); err != nil {
		return err
	}
	return r.DeleteDisk(ctx, disk.ID)
}

func (r rig) lives(n, instances int) {
	var vms []cloud.InstanceID
	for i := range instances {
		vms = append(vms, r.addInstance(fmt.Sprint("vm-", i), ""))
	}
	var group errgroup.Group
	for i := range n {
		group.Go(func() error { return r.life(vms[i%instances], fmt.Sprint("data-", i)) })
	}
	check(r.t, group.Wait())
}

func TestCallsForAVolumesLife(t *testing.T) {
	for volumes, limit := range map[int]int{1: 10, 100: 6} {
		emulated(t, func(t *testing.T, r rig) {
			check(t, r.life(r.vm, "first"))
			r.cloud.ResetCalls()
			r.lives(volumes, volumes)
			if r.totalCalls() > limit*volumes {
				t.Errorf("%d volumes took %d calls: %v", volumes, r.totalCalls(), r.cloud.Calls())
			}
		})
	}
}

func TestFinishedOperationsCostNothing(t *testing.T) {
	for period, wantFilters := range map[time.Duration]int64{13 * 24 * time.Hour: 0, time.Minute: 1} {
		emulated(t, func(t *testing.T, r rig) {
			r.cloud.AddFinishedOperations(zoneA, 50_000, period)
			var filters atomic.Int64
			r.cloud.SetFaults(func(call emulator.Call) emulator.Fault {
				if call.Filter != "" && strings.Contains(call.Method, "Operations") {
					filters.Add(1)
				}
				return emulator.Fault{}
			})
			check(t, r.life(r.vm, "first"))
			r.lives(50, 50)
			if r.totalCalls() > 7*51 || filters.Load() != wantFilters {
				t.Errorf("history of %s: %d filters on operations among %v", period, filters.Load(), r.cloud.Calls())
			}
		})
	}
}

func TestRunningOperationIsFoundBehindManyNewerOnes(t *testing.T) {
	for name, budget := range map[string]emulator.Fault{"filtered": {}, "no budget": {Refuse: emulator.ErrFilterBudget}} {
		emulated(t, func(t *testing.T, r rig) {
			disk := r.zonalDisk()
			r.cloud.FailNext("instances.attachDisk", 1, emulator.Fault{Stall: 30 * time.Minute})
			if _, err := r.Attach(r.within(time.Second), AttachRequest{Disk: disk.ID, Instance: r.vm}); err == nil {
				t.Fatal("a stalled attach succeeded")
			}
			time.Sleep(10 * time.Minute)
			r.cloud.AddFinishedOperations(zoneA, 1200, time.Minute)
			r.cloud.SetFaults(func(call emulator.Call) emulator.Fault {
				if call.Filter == "" {
					return emulator.Fault{}
				}
				return budget
			})
			check(t, r.restarted().Detach(t.Context(), disk.ID, r.vm))
			if time.Sleep(time.Hour); r.attached(disk) {
				t.Errorf("%s: the old attach ran after the detach had succeeded", name)
			}
		})
	}
}

func TestBurstOnOneInstanceStaysWithinItsQueue(t *testing.T) {
	emulated(t, func(t *testing.T, r rig) {
		r.lives(60, 1)
		if calls := r.cloud.Calls(); calls["instances.attachDisk"] != 60 || calls["instances.detachDisk"] != 60 {
			t.Errorf("some writes were refused or repeated: %v", calls)
		}
	})
}

func TestBurstOutlastsARateQuota(t *testing.T) {
	emulated(t, func(_ *testing.T, r rig) {
		r.cloud.SetRateQuota(emulator.RateQuota{Reads: 100, Writes: 100})
		r.lives(40, 40)
		r.wantDisks(0)
	})
}

func TestSlowLabelWriteOfAnotherControllerCannotUndoALaterOne(t *testing.T) {
	emulated(t, func(t *testing.T, r rig) {
		disk := r.zonalDisk()
		r.cloud.FailNext("disks.setLabels", 1, emulator.Fault{Stall: time.Minute})
		slow := async(func() (struct{}, error) {
			return struct{}{}, r.restarted().ModifyDisk(t.Context(), disk.ID, cloud.Performance{}, cloud.Labels{"a": "1"})
		})
		time.Sleep(time.Second)
		check(t, r.ModifyDisk(r.term, disk.ID, cloud.Performance{}, cloud.Labels{"b": "2"}))
		must(slow())(t)
		if labels := must(r.Disk(r.term, disk.ID))(t).Labels; len(labels) != 2 {
			t.Errorf("the labels are %v", labels)
		}
	})
}
