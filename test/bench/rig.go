//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/google/uuid"

	"github.com/platter-csi/platter/internal/sandbox"
	"github.com/platter-csi/platter/pkg/emulator"
)

// runLimit ends a run that hangs.
const runLimit = 3 * time.Minute

var zones = []string{emulator.DefaultZone, "us-central1-b", "us-central1-c"}

// rig is one driver in a fresh cloud, and what has been measured of it.
type rig struct {
	*sandbox.Sandbox
	latency    emulator.Latency
	project    project
	controller *sandbox.Controller
	node       *sandbox.Node
	figures    []figure
	// overrun sums up how much longer than the model the emulator has taken to attach and detach.
	overrun atomic.Int64
}

// countOverrun is for the loop device that the emulator plugs in or takes out once the modelled time has passed.
// Taking one out costs the kernel up to 50 ms, which is no driver's doing.
func (r *rig) countOverrun(op emulator.Operation) {
	modelled, ok := map[string]time.Duration{"attachDisk": r.latency.Attach, "detachDisk": r.latency.Detach}[op.Type]
	start, startErr := time.Parse(time.RFC3339, op.StartTime)
	end, endErr := time.Parse(time.RFC3339, op.EndTime)
	if ok && startErr == nil && endErr == nil {
		r.overrun.Add(int64(end.Sub(start) - modelled))
	}
}

func (s scenario) measure(ctx context.Context, c contender, store string) (_ []figure, err error) {
	dir, err := os.MkdirTemp(store, "disks")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	ctx, cancel := context.WithTimeout(ctx, runLimit)
	defer cancel()
	config := sandbox.Config{
		Cloud: emulator.Config{Zones: zones, Latency: s.latency, Unthrottled: true, Dir: dir}, Guests: true,
	}
	if *verbose {
		config.Log = os.Stderr
	}
	r := &rig{latency: s.latency, project: s.project}
	config.Cloud.OnDone = r.countOverrun
	if r.Sandbox, err = sandbox.Start(config); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, r.Close()) }()
	if err := r.fillProject(); err != nil {
		return nil, err
	}
	if s.project.cluster.nodes > 0 {
		flags, stop, err := s.project.cluster.start(r, dir)
		if err != nil {
			return nil, err
		}
		defer stop()
		if c.readsKubernetes {
			c.driver.Controller = slices.Concat(c.driver.Controller, flags)
		}
	}
	if r.controller, r.node, err = r.StartDriver(ctx, c.driver, ""); err != nil {
		return nil, err
	}
	err = s.work(ctx, r)
	if *verbose {
		log.Printf("%s: API calls: %v", s.name, r.Cloud.Calls())
	}
	for i := range min(len(s.targets), len(r.figures)) {
		r.figures[i].target = s.targets[i]
	}
	return r.figures, err
}

func (r *rig) fillProject() error {
	// The service keeps operations for up to 14 days.
	const period = 14*24*time.Hour - time.Hour
	for _, zone := range zones {
		r.Cloud.AddFinishedOperations(zone, r.project.operations, period)
	}
	for i := range r.project.foreignDisks {
		if _, err := r.Cloud.AddDisk(emulator.DiskSpec{Name: fmt.Sprintf("batch-%06d", i), Zone: nodeZone(i)}); err != nil {
			return err
		}
	}
	return nil
}

func (r *rig) record(figures ...figure) { r.figures = append(r.figures, figures...) }

// cloudTime is the least that these operations can take one after another: each needs a request and an answer.
func (r *rig) cloudTime(operations ...time.Duration) (total time.Duration) {
	for _, operation := range operations {
		total += operation + r.latency.Write
	}
	return total
}

func (r *rig) lifeFloor() time.Duration {
	return r.cloudTime(r.latency.Create, r.latency.Attach, r.latency.Detach, r.latency.Delete)
}

// conditions names the project and the latencies, unless they are the standard ones.
func (r *rig) conditions() string {
	switch {
	case r.project.foreignDisks > 0:
		return ", in a busy project"
	case r.project.operations > 0:
		return fmt.Sprintf(", after %d finished operations", r.project.operations)
	case r.latency == standard || r.latency == instant:
		return ""
	}
	return fmt.Sprintf(" (round trip %d ms, attach %d ms)", r.latency.Read.Milliseconds(), r.latency.Attach.Milliseconds())
}

func (r *rig) apiCalls() (total int) {
	for _, n := range r.Cloud.Calls() {
		total += n
	}
	return total
}

// cost is what some work took.
type cost struct {
	elapsed time.Duration
	calls   int
}

// time runs the steps in order, up to the first that fails.
func (r *rig) time(steps ...func() error) (cost, error) {
	calls, began := r.apiCalls(), time.Now()
	err := inOrder(steps...)
	return cost{time.Since(began), r.apiCalls() - calls}, err
}

func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// median measures several times, and returns the run that took the middle time.
func median(times int, measure func() (cost, error)) (cost, error) {
	costs := make([]cost, times)
	for i := range costs {
		var err error
		if costs[i], err = measure(); err != nil {
			return cost{}, err
		}
	}
	slices.SortFunc(costs, func(a, b cost) int { return int(a.elapsed - b.elapsed) })
	return costs[times/2], nil
}

func zoneIndex(zone string) int { return slices.Index(zones, zone) }

// request is the provisioner's for a pod on a node in zone: every zone is allowed, and that one comes first.
func request(zone string, sizeGiB int64, fsType string) *csi.CreateVolumeRequest {
	name, first := "pvc-"+uuid.NewString(), zoneIndex(zone)
	r := sandbox.Request(name, sizeGiB, fsType, slices.Concat(zones[first:], zones[:first])...)
	r.Parameters["csi.storage.k8s.io/pv/name"] = name
	r.Parameters["csi.storage.k8s.io/pvc/name"] = "data-" + zone
	r.Parameters["csi.storage.k8s.io/pvc/namespace"] = "bench"
	return r
}

// peakMiB is the most memory that the process has had resident.
func peakMiB(p *sandbox.Process) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kib float64
	_, err = fmt.Sscan(rest, &kib)
	return kib / 1024, err
}

// cpuTime is what the process has used itself, without the programs that it ran.
func cpuTime(p *sandbox.Process) (time.Duration, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.PID))
	if err != nil {
		return 0, err
	}
	const tick, userField = 10 * ms, 11 // counted from the end of the program's name
	_, rest, _ := strings.Cut(string(stat), ") ")
	var user, system time.Duration
	_, err = fmt.Sscan(strings.Join(strings.Fields(rest)[userField:], " "), &user, &system)
	return (user + system) * tick, err
}

// recordUse records the memory and processor time that a service has used so far.
func (r *rig) recordUse(p *sandbox.Process, what string) error {
	peak, err := peakMiB(p)
	cpu, cpuErr := cpuTime(p)
	r.record(figure{work: "Peak resident memory, " + what, unit: mebibytes, value: peak},
		duration("Processor time, "+what, cpu, 0))
	return errors.Join(err, cpuErr)
}
