//go:build linux

package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/errgroup"

	"github.com/platter-csi/platter/internal/sandbox"
	"github.com/platter-csi/platter/pkg/emulator"
)

// writesPerLife are the insert, attach, detach and delete that no driver can do without.
const writesPerLife = 4

// life takes one volume at a time from creation to a mount and back.
type life struct{ times int }

func (r *rig) timeLife(ctx context.Context) (cost, error) {
	machine := r.node.Machine
	var v *sandbox.Volume
	r.overrun.Store(0)
	c, err := r.time(
		func() (err error) { v, err = r.controller.Create(ctx, request(machine.Zone, 10, "ext4")); return err },
		func() error { return r.controller.Attach(ctx, v, machine) },
		func() error { return r.node.Mount(ctx, v) },
		func() error { return r.node.Unmount(ctx, v) },
		func() error { return r.controller.Detach(ctx, v, machine) },
		func() error { return r.controller.Delete(ctx, v) },
	)
	c.elapsed -= time.Duration(r.overrun.Load())
	return c, err
}

func (l life) run(ctx context.Context, r *rig) error {
	var last cost
	c, err := median(l.times, func() (_ cost, err error) {
		last, err = r.timeLife(ctx)
		return last, err
	})
	if err != nil {
		return err
	}
	which := "API calls for that life, a connection's first"
	if l.times > 1 {
		which = "API calls for one life, after a connection's first"
	}
	r.record(
		duration("Time added to one volume's life"+r.conditions(), c.elapsed-r.lifeFloor(), 0),
		figure{work: which, unit: calls, value: float64(last.calls), floor: writesPerLife},
		duration("The whole of that life", c.elapsed, r.lifeFloor()),
	)
	return nil
}

// lifeInOutage times the first life of an outage, when a driver has had no chance to learn of it.
func lifeInOutage(ctx context.Context, r *rig) error {
	if _, err := r.timeLife(ctx); err != nil {
		return err
	}
	r.Cloud.SetLocation(zones[len(zones)-1], emulator.Hanging)
	c, err := r.timeLife(ctx)
	if err == nil {
		r.record(duration("Time added to one life while another zone hangs", c.elapsed-r.lifeFloor(), 0))
	}
	return err
}

// burst creates, attaches, detaches and deletes many volumes.
type burst struct {
	volumes, atOnce, instances int
	// quota, if not zero, is how many API calls of any kind are served in each quotaWindow.
	quota   int
	oneZone bool
}

const quotaWindow = 5 * time.Second

// addMachines adds instances without guests, since nothing is mounted.
func (b burst) addMachines(r *rig) (machines []*sandbox.Machine, err error) {
	for i := range b.instances {
		m := &sandbox.Machine{Name: fmt.Sprint("worker-", i), Zone: nodeZone(i)}
		if b.oneZone {
			m.Zone = zones[0]
		}
		if m.ID, err = r.Cloud.AddInstance(emulator.InstanceSpec{Name: m.Name, Zone: m.Zone}); err != nil {
			return nil, err
		}
		machines = append(machines, m)
	}
	return machines, nil
}

func (b burst) run(ctx context.Context, r *rig) error {
	machines, err := b.addMachines(r)
	if err != nil {
		return err
	}
	disks := len(r.Cloud.Disks())
	if b.quota > 0 {
		r.Cloud.SetFaults(quotaOf(b.quota))
	}
	c, err := r.time(func() error { return b.work(ctx, r.controller, machines) })
	if err != nil {
		return err
	}
	if leaked := len(r.Cloud.Disks()) - disks; leaked != 0 {
		return fmt.Errorf("%d disks are left", leaked)
	}
	perVolume := figure{unit: calls, value: float64(c.calls) / float64(b.volumes), floor: writesPerLife}
	if b.quota > 0 {
		perVolume.work = "API calls per volume under that quota, refused ones included"
		work := fmt.Sprintf("%d volumes, %d at a time, under a quota of %d calls per 5 s", b.volumes, b.atOnce, b.quota)
		r.record(duration(work, c.elapsed, b.floor(r)), perVolume)
		return nil
	}
	perVolume.work = fmt.Sprintf("API calls per volume: %d volumes, %d at a time, on %d instances%s",
		b.volumes, b.atOnce, b.instances, r.conditions())
	r.record(perVolume, duration("Time for that burst", c.elapsed, b.floor(r)))
	return r.recordUse(r.controller.Process, "controller, in that burst")
}

// floor is set by the longest line of volumes: a worker's, or an instance's, which does one attach or detach at a time.
func (b burst) floor(r *rig) time.Duration {
	share := func(among int) time.Duration { return time.Duration((b.volumes + among - 1) / among) }
	queued := r.cloudTime(r.latency.Create, r.latency.Delete) + share(b.instances)*(r.latency.Attach+r.latency.Detach)
	return max(share(b.atOnce)*r.lifeFloor(), queued)
}

func (b burst) work(ctx context.Context, controller *sandbox.Controller, machines []*sandbox.Machine) error {
	group, ctx := errgroup.WithContext(ctx)
	for worker := range b.atOnce {
		group.Go(func() (err error) {
			for i := worker; i < b.volumes && err == nil; i += b.atOnce {
				m := machines[i%len(machines)]
				wanted := request(m.Zone, 10, "ext4")
				var v *sandbox.Volume
				err = inOrder(
					retried(ctx, func() (err error) { v, err = controller.Create(ctx, wanted); return err }),
					retried(ctx, func() error { return controller.Attach(ctx, v, m) }),
					retried(ctx, func() error { return controller.Detach(ctx, v, m) }),
					retried(ctx, func() error { return controller.Delete(ctx, v) }),
				)
			}
			return err
		})
	}
	return group.Wait()
}

// retried repeats a failed call as the sidecars do by default: after 1 s, then twice as long each time.
func retried(ctx context.Context, call func() error) func() error {
	return func() error {
		for pause := time.Second; ; pause *= 2 {
			err := call()
			if err == nil {
				return nil
			}
			select {
			case <-time.After(pause):
			case <-ctx.Done():
				return err
			}
		}
	}
}

// quotaOf refuses the calls past limit in each window. The first window begins
// now, so that every run meets the same ones.
func quotaOf(limit int) func(emulator.Call) emulator.Fault {
	var mu sync.Mutex
	began, spent := time.Now(), map[time.Duration]int{}
	return func(emulator.Call) emulator.Fault {
		mu.Lock()
		defer mu.Unlock()
		window := time.Since(began) / quotaWindow
		if spent[window]++; spent[window] > limit {
			return emulator.Fault{Refuse: emulator.ErrRateLimit}
		}
		return emulator.Fault{}
	}
}

// list reads every page of ListVolumes, as the attacher does each minute.
type list struct{ disks, times int }

// apiPage is the most that the Compute API returns at once.
const apiPage = 500

func (l list) run(ctx context.Context, r *rig) error {
	for i := range l.disks {
		spec := emulator.DiskSpec{Name: volumeName(i), Zone: nodeZone(i), Type: "pd-balanced", SizeGiB: 10}
		if _, err := r.Cloud.AddDisk(spec); err != nil {
			return err
		}
	}
	want := l.disks + 1 // and the boot disk
	c, err := median(l.times, func() (cost, error) {
		return r.time(func() error { return listAll(ctx, r.controller, want) })
	})
	if err != nil {
		return err
	}
	// Zones can be listed side by side, but each page needs the token of the one before.
	pages := (l.disks/len(zones) + apiPage) / apiPage
	r.record(duration(fmt.Sprintf("ListVolumes over %d disks", l.disks), c.elapsed, time.Duration(pages)*r.latency.Read))
	return r.recordUse(r.controller.Process, "controller, in those lists")
}

func listAll(ctx context.Context, controller *sandbox.Controller, want int) error {
	seen := map[string]bool{}
	for request := new(csi.ListVolumesRequest); ; {
		page, err := controller.ListVolumes(ctx, request)
		if err != nil {
			return err
		}
		for _, entry := range page.Entries {
			seen[entry.Volume.VolumeId] = true
		}
		if request.StartingToken = page.NextToken; page.NextToken == "" {
			break
		}
	}
	if len(seen) != want {
		return fmt.Errorf("listed %d volumes of %d", len(seen), want)
	}
	return nil
}
