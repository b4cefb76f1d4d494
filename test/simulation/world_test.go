package simulation

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/cloud/gce"
	"github.com/platter-csi/platter/pkg/emulator"
)

const (
	clusterName = "sim"
	clusterID   = "sim-id"
	namespace   = "shop"
	// emptyZone has no nodes, so only foreign disks are there.
	emptyZone = "us-central1-f"
	// allowance is for finishing after the storm. A disk may be snapshotted only six times an hour, and failures count.
	allowance = 8 * time.Hour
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
	kubernetes *kubernetes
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
	// outagesEnd is when every zone will be up again.
	outagesEnd time.Time
	// mayLeaveDisks is set once something has happened after which a claim may get a disk that it does not need.
	mayLeaveDisks bool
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
	// inPV is set for a bystander that a PV names, and that the sweep therefore labels.
	inPV bool
}

// simulate must run in a synctest bubble.
func simulate(s scenario, seed uint64) *world {
	w := &world{
		scenario: s, calm: time.Now().Add(s.Storm), trace: &trace{began: time.Now()},
		random: rand.New(rand.NewPCG(seed, 1)), seen: map[string]int{},
	}
	w.kubernetes = newKubernetes(w.apiServerFails)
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
	w.background.Go(w.hurrySweeps)
	w.users.Wait()
	w.awaitSweeps()
	w.shutDown()
	return w
}

func (w *world) apiServerFails() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.stormy() && w.random.IntN(100) < w.Percent
}

func (w *world) hurrySweeps() {
	for w.EagerSweep && w.stormy() && sleep(w.ctx, 20*time.Second) {
		w.mu.Lock()
		for _, p := range w.controllers {
			p.sweeper.Soon()
		}
		w.mu.Unlock()
	}
}

// awaitSweeps gives whatever is still running its chance to do harm, and the sweep its chance to tidy up or to err.
func (w *world) awaitSweeps() {
	sleep(w.ctx, time.Until(w.calm)+3*time.Second)
	w.mu.Lock()
	quiet := later(time.Now(), w.outagesEnd)
	w.mu.Unlock()
	sleep(w.ctx, time.Until(quiet)+3*time.Minute)

	w.mu.Lock()
	w.auditLeaks(beforeSweep)
	retained := slices.ContainsFunc(w.claims, func(c *claim) bool { return c.Retained && c.Deleted })
	wait := retained || w.Bystander != "" || len(w.leftovers(afterSweep)) > 0
	w.mu.Unlock()
	if wait {
		sleep(w.ctx, longWait)
	}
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
	if w.Bystander != "" {
		w.addBystander(w.Bystander)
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
	name, ours := c.diskName(), cloud.Tags{CreatedBy: cloud.DefaultDriverName, VolumeName: c.name}
	switch c.Neighbour {
	case inherited:
		c.addOwn(c.name, zones[1], ours)
	case wreck:
		id := c.addOwn(name, zones[0], ownTags(c.name))
		must(id, c.cloud.SetDiskStatus(id, "FAILED"))
	case namesake:
		ours.VolumeName = "another"
		zone := emptyZone
		if c.Regional {
			zone = zones[0] // a create looks there, and yet does not need the name
		}
		c.addForeign(emulator.DiskSpec{Name: name, Zone: zone, Description: ours.Description()}, nil, "")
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
	c.foreign = append(c.foreign, foreignDisk{Disk: disk, claim: c.name, holder: holder})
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
	w.auditLeaks(afterSweep)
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
