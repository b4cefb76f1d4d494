package fakecluster

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/platter-csi/platter/pkg/cloud/gce"
)

// roundTrip is the time of one request, in which the built-in controllers can get ahead of the caller.
const roundTrip = 5 * time.Millisecond

// Process is one run of a controller: its connections, which all break when it is killed.
type Process struct {
	// Context ends when the process is killed.
	Context context.Context
	Client  client.Client
	// Cache lags behind Client by Config.CacheLag.
	Cache  client.Reader
	Cloud  *gce.Client
	Events events.EventRecorder

	// BeforeRequest can fail a request of Client. AfterWrite can fail one that took effect, or kill the process.
	// Set them before the first request.
	BeforeRequest, AfterWrite func() error

	cluster *Cluster
	stop    context.CancelFunc
}

// NewProcess connects a controller. It is killed when the test ends.
func (c *Cluster) NewProcess() *Process {
	p := &Process{cluster: c, Cloud: c.connectCloud(), Events: &c.events}
	p.Context, p.stop = context.WithCancel(c.ctx)
	p.Client = apiClient{reader: reader{cluster: c, send: p.send}}
	p.Cache = reader{cluster: c, cache: &cache{objects: objects{}}, send: c.serve}
	context.AfterFunc(p.Context, p.Cloud.Close)
	sleep(c.ctx, c.config.CacheLag) // as a manager waits for its cache to sync
	return p
}

// Kill stops the process at once. Nothing that it sends afterwards arrives.
func (p *Process) Kill() {
	p.stop()
	p.Cloud.Close()
}

func (p *Process) send(ctx context.Context, isWrite bool, serve func() error) error {
	sleep(ctx, roundTrip)
	if err := cmp.Or(p.Context.Err(), ctx.Err()); err != nil {
		return err
	}
	if p.BeforeRequest != nil {
		if err := p.BeforeRequest(); err != nil {
			return err
		}
	}
	if err := p.cluster.serve(ctx, isWrite, serve); err != nil || !isWrite || p.AfterWrite == nil {
		return err
	}
	return p.AfterWrite()
}

// Reconcile runs a reconciler for each object of a kind, until the process is killed. It stands in for the
// controller's watches by reconciling again after any change in the cluster, as well as when asked to.
func (p *Process) Reconcile(kind client.Object, r reconcile.Reconciler) {
	c := p.cluster
	var running sync.Map
	c.running.Go(func() {
		for p.Context.Err() == nil {
			c.mu.Lock()
			changed := c.changed
			for key := range c.objects[kindOf(kind)] {
				if _, started := running.LoadOrStore(key, true); !started {
					p.ReconcileKey(key, r)
				}
			}
			c.mu.Unlock()
			awaitChange(p.Context, changed, 0)
		}
	})
}

// ReconcileKey is Reconcile for one request, whether or not an object has that name.
func (p *Process) ReconcileKey(key client.ObjectKey, r reconcile.Reconciler) {
	p.cluster.running.Go(func() {
		for p.Context.Err() == nil {
			changed := p.cluster.Changed()
			sleep(p.Context, p.cluster.config.CacheLag) // a watch fires once the cache has the change
			result, err := r.Reconcile(p.Context, reconcile.Request{NamespacedName: key})
			if err != nil {
				result.RequeueAfter = time.Second
			}
			awaitChange(p.Context, changed, result.RequeueAfter)
		}
	})
}

// Event is one that a process recorded.
type Event struct {
	Object             client.ObjectKey
	Type, Reason, Note string
}

type eventLog struct {
	mu     sync.Mutex
	events []Event
}

func (l *eventLog) Eventf(regarding, _ runtime.Object, eventType, reason, _, note string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	key := client.ObjectKeyFromObject(regarding.(client.Object))
	l.events = append(l.events, Event{key, eventType, reason, fmt.Sprintf(note, args...)})
}

// Events returns what every process has recorded, oldest first.
func (c *Cluster) Events() []Event {
	c.events.mu.Lock()
	defer c.events.mu.Unlock()
	return append([]Event(nil), c.events.events...)
}
