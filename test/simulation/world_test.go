package simulation

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/cloud/gce"
	"github.com/platter-csi/platter/pkg/emulator"
)

const (
	clusterName = "sim"
	// emptyZone has no nodes, so only foreign disks are there.
	emptyZone = "us-central1-f"
	// allowance is for finishing after the storm. A disk may be snapshotted only six times an hour, and failures count.
	allowance = 3 * time.Hour
)

var (
	zones   = []string{"us-central1-a", "us-central1-b", "us-central1-c"}
	latency = emulator.RealisticLatency()
)

// world is one run: a cloud, two controllers, and the claims.
type world struct {
	scenario
	// ctx ends at the first violation, or when the time is up.
	ctx        context.Context
	stop       context.CancelFunc
	cloud      *emulator.Emulator
	calm       time.Time
	nodes      []*node
	trace      *trace
	users      sync.WaitGroup
	background sync.WaitGroup

	firstFailure sync.Once
	violation    *violation

	mu          sync.Mutex
	random      *rand.Rand
	controllers [2]*process
	terms       [sidecars]*term
	claims      []*claim
	foreign     []foreignDisk
	requests    int
	// writesLand is when every write sent so far will have reached the cloud.
	writesLand time.Time
	// seen counts the faults and disruptions by name.
	seen map[string]int
}

type node struct {
	id   string
	spec emulator.InstanceSpec
	// generation counts its deletions.
	generation int
}

type foreignDisk struct {
	emulator.Disk
	claim  string
	holder *node
}

// simulate must run in a synctest bubble.
func simulate(s scenario, seed uint64) *world {
	w := &world{scenario: s, calm: time.Now().Add(s.Storm), trace: &trace{began: time.Now()}, random: rand.New(rand.NewPCG(seed, 1)), seen: map[string]int{}}
	w.ctx, w.stop = context.WithTimeout(context.Background(), s.Storm+allowance)
	operationEnded := make(chan struct{}, 1)
	w.cloud = emulator.New(emulator.Config{
		Zones: append([]string{emptyZone}, zones...), Latency: latency, PageSize: s.PageSize, Permissions: gce.Permissions,
		OnDone: func(op emulator.Operation) {
			w.trace.add("  done: %s %s %s %v", op.Call.Method, op.Call.Path, op.Call.Subject, op.Error)
			select {
			case operationEnded <- struct{}{}:
			default:
			}
		},
	})
	w.populate()
	w.background.Go(func() { w.auditAt(operationEnded) })
	for _, c := range w.claims {
		w.users.Go(c.live)
	}
	w.users.Wait()
	sleep(w.ctx, time.Until(w.calm)+10*time.Minute) // whatever is still running gets its chance to do harm
	w.shutDown()
	return w
}

func (w *world) populate() {
	for i := range 2 * len(zones) {
		spec := emulator.InstanceSpec{Zone: zones[i%len(zones)], Name: fmt.Sprint("node-", i)}
		w.nodes = append(w.nodes, &node{id: must(w.cloud.AddInstance(spec)), spec: spec})
	}
	for i, plan := range w.Claims {
		if len(w.Claims) == crowd {
			plan.Start, plan.Pinned, plan.Regional, plan.Steps = 0, true, false, plan.Steps[:min(len(plan.Steps), 1)]
		}
		w.newClaim(fmt.Sprintf("pvc-%02d", i), plan, w.random.Uint64()).addNeighbour()
	}
	w.cloud.SetFaults(w.intercept)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.controllers = [2]*process{w.startProcess(), w.startProcess()}
	for s := range sidecars {
		w.elect(s, w.random.IntN(len(w.controllers)), 0)
	}
}

func (c *claim) addNeighbour() {
	name, ours := clusterName+"-dynamic-"+c.name, cloud.Tags{CreatedBy: cloud.DefaultDriverName, VolumeName: c.name}
	switch c.Neighbour {
	case inherited:
		c.addOwn(c.name, zones[1], ours)
	case wreck:
		id := c.addOwn(name, zones[0], ours)
		must(id, c.cloud.SetDiskStatus(id, "FAILED"))
	case namesake:
		ours.VolumeName = "another"
		c.addForeign(emulator.DiskSpec{Name: name, Zone: emptyZone, Description: ours.Description()}, nil, "")
	case bareNamesake:
		c.addForeign(emulator.DiskSpec{Name: c.name, Zone: zones[0], Description: "Do not delete"}, nil, "")
	case squatter:
		for _, n := range c.nodes[:len(zones)] {
			c.addForeign(emulator.DiskSpec{Name: "not-" + name, Zone: n.spec.Zone}, n, name)
		}
	}
}

func (c *claim) addOwn(name, zone string, tags cloud.Tags) string {
	spec := emulator.DiskSpec{Name: name, Zone: zone, Description: tags.Description()}
	if c.Regional {
		spec.ReplicaZones = zones[:2]
	}
	return must(c.cloud.AddDisk(spec))
}

func (c *claim) addForeign(spec emulator.DiskSpec, holder *node, deviceName string) {
	id := must(c.cloud.AddDisk(spec))
	if holder != nil {
		must(id, c.cloud.AttachDisk(id, holder.id, deviceName))
	}
	disk, _ := c.cloud.Disk(id)
	c.foreign = append(c.foreign, foreignDisk{disk, c.name, holder})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (w *world) auditAt(events <-chan struct{}) {
	for {
		select {
		case <-events:
			w.mu.Lock()
			w.audit()
			w.mu.Unlock()
		case <-w.ctx.Done():
			return
		}
	}
}

func (w *world) shutDown() {
	w.mu.Lock()
	w.audit()
	w.auditLeaks()
	w.mu.Unlock()
	w.stop()
	w.cloud.Close()
	w.background.Wait()
	for _, p := range w.controllers {
		p.kill()
	}
	time.Sleep(time.Hour) // the bubble reports any goroutine that the driver leaves blocked after this
}

func (w *world) stormy() bool { return time.Now().Before(w.calm) }

func (w *world) count(name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seen[name]++
}
