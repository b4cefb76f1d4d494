package groups

import (
	"context"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/cloud/gce"
	"github.com/platter-csi/platter/pkg/driver/controller"
	"github.com/platter-csi/platter/pkg/emulator"
)

// lateRequests is longer than any fault keeps a request or an operation back.
const lateRequests = 2 * time.Minute

type controllerService = *controller.Service

// world is the cloud and the one controller that leads.
type world struct {
	t     *testing.T
	cloud *emulator.Emulator

	mu     sync.Mutex
	random *rand.Rand
	leader process
}

type process struct {
	ctx     context.Context
	kill    func()
	client  *gce.Client
	service controllerService
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{t: t, random: rand.New(rand.NewPCG(seed, 0)), cloud: emulator.New(emulator.Config{
		Dir: t.TempDir(), Latency: emulator.RealisticLatency(), Permissions: gce.Permissions, PageSize: 3,
	})}
	w.leader = w.start()
	t.Cleanup(func() {
		w.current().kill()
		w.cloud.Close()
	})
	return w
}

func (w *world) start() process {
	ctx, cancel := context.WithCancel(context.Background())
	config := gce.Config{Project: w.cloud.Project(), Zone: emulator.DefaultZone, HTTPClient: w.cloud.Client()}
	client := must(gce.New(ctx, config))
	kill := func() {
		cancel()
		client.Close()
	}
	return process{ctx, kill, client, controller.New(client, controller.Config{})}
}

func (w *world) current() process {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.leader
}

func (w *world) crash() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.leader.kill()
	w.leader = w.start()
}

func (w *world) intN(n int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.random.IntN(n)
}

func (w *world) upTo(limit time.Duration) time.Duration {
	return time.Duration(1+w.intN(int(limit.Milliseconds()))) * time.Millisecond
}

func (w *world) check(ok bool, format string, args ...any) {
	w.t.Helper()
	if !ok {
		w.t.Errorf(format, args...)
	}
}

// misbehave has the cloud fail, the zone go down and the controller crash for a while.
func (w *world) misbehave(duration time.Duration) {
	w.cloud.SetFaults(w.fault)
	defer w.cloud.SetFaults(nil)
	for end := time.Now().Add(duration); time.Now().Before(end); {
		time.Sleep(w.upTo(12 * time.Second))
		if w.intN(10) > 0 {
			w.crash()
			continue
		}
		w.cloud.SetLocation(emulator.DefaultZone, emulator.Unreachable)
		time.Sleep(w.upTo(40 * time.Second))
		w.cloud.SetLocation(emulator.DefaultZone, emulator.Up)
	}
}

func (w *world) fault(call emulator.Call) emulator.Fault {
	faults := []emulator.Fault{
		{Refuse: emulator.ErrBackend}, {Refuse: emulator.ErrRateLimit}, {LoseReply: true}, {ReplyError: emulator.ErrInternal},
		{ReplyDelay: w.upTo(5 * time.Second)}, {EarlyWait: true}, {OtherChannel: true},
		{Stall: w.upTo(30 * time.Second)}, {Slow: w.upTo(30 * time.Second)}, {Linger: w.upTo(10 * time.Second)},
		{FailOperation: emulator.ErrBackend},
	}
	if strings.HasSuffix(call.Method, ".insert") {
		faults = append(faults, emulator.Fault{LeaveFailed: true})
	}
	if i := w.intN(5 * len(faults)); i < len(faults) {
		return faults[i]
	}
	return emulator.Fault{}
}

// repeat makes a call until it is done, with the snapshotter's time limit and pauses.
func (w *world) repeat(call func(context.Context, controllerService) (done bool, err error)) {
	var err error
	for pause, start := time.Second, time.Now(); time.Since(start) < 3*time.Hour; pause = min(2*pause, time.Minute) {
		leader := w.current()
		ctx, cancel := context.WithTimeout(leader.ctx, 5*time.Minute)
		var done bool
		done, err = call(ctx, leader.service)
		cancel()
		if done {
			return
		}
		time.Sleep(pause)
	}
	w.t.Errorf("a call never succeeded; its last error was %v", err)
}

// restore makes a disk from a snapshot in another zone, and returns its file.
func (w *world) restore(id cloud.SnapshotID) string {
	spec := cloud.DiskSpec{Zones: []string{"us-central1-b"}, Type: "pd-balanced", SizeGiB: 10}
	spec.Source.Snapshot = id
	request := gce.DiskRequest{Name: id.Name, Plan: func(context.Context) (cloud.DiskSpec, error) { return spec, nil }}
	var disk cloud.Disk
	w.repeat(func(ctx context.Context, _ controllerService) (_ bool, err error) {
		disk, err = w.current().client.EnsureDisk(ctx, request)
		return err == nil, err
	})
	if w.t.Failed() {
		w.t.FailNow()
	}
	return must(w.cloud.DiskFile(disk.ID.String()))
}
