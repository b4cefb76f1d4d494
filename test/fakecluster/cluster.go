// Package fakecluster is a Kubernetes cluster in memory, for tests that need no root and run on
// testing/synctest's clock. The cloud is the emulator, and the CSI controller is the real one. The API server,
// Kubernetes's controllers, the sidecars and the kubelets are models of the rules that matter to stateful
// workloads. RBAC, the schemas of CRDs and watches are not modelled: test/e2e covers those.
package fakecluster

import (
	"cmp"
	"context"
	"math/rand/v2"
	"reflect"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/pkg/cloud/gce"
	"github.com/platter-csi/platter/pkg/driver/controller"
	"github.com/platter-csi/platter/pkg/emulator"
)

// A new cluster has these nodes and this namespace. ZoneC has no node.
const (
	ZoneA     = "us-central1-a"
	ZoneB     = "us-central1-b"
	ZoneC     = "us-central1-c"
	NodeA1    = "node-a1"
	NodeA2    = "node-a2"
	NodeB1    = "node-b1"
	Namespace = "shop"
)

// Scheme has the kinds that the cluster serves.
var Scheme, kindByType = newScheme()

func newScheme() (*runtime.Scheme, map[reflect.Type]schema.GroupVersionKind) {
	served := kube.Scheme
	kinds := map[reflect.Type]schema.GroupVersionKind{}
	for kind, goType := range served.AllKnownTypes() {
		kinds[goType] = kind
	}
	return served, kinds
}

// Config describes a cluster. The zero value has a cloud with realistic latency.
type Config struct {
	// Cloud gets a folder for its disks' data, and the zones and the latency unless it has them.
	Cloud  emulator.Config
	Driver controller.Config
	// Seed decides how long each of the built-in controllers takes to react.
	Seed uint64
	// CacheLag is how far a process's cache is behind. The default is 20 ms.
	CacheLag time.Duration
}

// Cluster is safe for concurrent use.
type Cluster struct {
	Cloud *emulator.Emulator
	// Client is the test's own. Its requests take no time.
	Client client.Client

	t       testing.TB
	config  Config
	ctx     context.Context
	running sync.WaitGroup
	driver  *controller.Service
	events  eventLog

	mu      sync.Mutex
	objects objects
	history []write
	serial  int
	indexes map[indexKey]client.IndexerFunc
	policy  func(Request) error
	// changed is closed, and replaced, at every write.
	changed chan struct{}
	// calls has the sidecars' calls that are running or waiting to be repeated.
	calls map[callKey]bool
	// unreachable has the nodes whose kubelets cannot reach the API server.
	unreachable map[string]bool
	containers  map[types.UID]*container
	ledger      ledger
}

// New starts a cluster, which runs until the test ends. It must be called inside a synctest bubble.
func New(t testing.TB, config Config) *Cluster {
	config.CacheLag = cmp.Or(config.CacheLag, 20*time.Millisecond)
	config.Cloud.Dir = t.TempDir()
	config.Cloud.Latency = cmp.Or(config.Cloud.Latency, emulator.RealisticLatency())
	if config.Cloud.Zones == nil {
		config.Cloud.Zones = []string{ZoneA, ZoneB, ZoneC}
	}
	c := &Cluster{
		Cloud: emulator.New(config.Cloud), t: t, config: config,
		objects: objects{}, indexes: map[indexKey]client.IndexerFunc{}, changed: make(chan struct{}),
		calls: map[callKey]bool{}, unreachable: map[string]bool{}, containers: map[types.UID]*container{},
		ledger: ledger{acknowledged: map[client.ObjectKey]Commit{}},
	}
	c.Client = apiClient{reader: reader{cluster: c, send: c.serve}}
	ctx, stop := context.WithCancel(context.Background())
	c.ctx = ctx
	driverCloud := c.connectCloud()
	c.driver = controller.New(driverCloud, config.Driver)
	t.Cleanup(func() {
		stop()
		driverCloud.Close()
		c.Cloud.Close()
		c.running.Wait()
	})

	for _, name := range []string{metav1.NamespaceSystem, Namespace} {
		c.Create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
	c.AddNode(emulator.InstanceSpec{Name: NodeA1, Zone: ZoneA})
	c.AddNode(emulator.InstanceSpec{Name: NodeA2, Zone: ZoneA})
	c.AddNode(emulator.InstanceSpec{Name: NodeB1, Zone: ZoneB})
	for i, sync := range []func(){
		c.syncStatefulSets, c.syncScheduler, c.syncBinder, c.syncAttachments, c.syncSidecars, c.syncKubelets,
		c.syncProtection, c.syncQuotas, c.syncBudgets, c.syncGarbage, c.syncSnapshots,
	} {
		c.running.Go(func() { c.runController(sync, rand.New(rand.NewPCG(config.Seed, uint64(i)))) })
	}
	return c
}

func (c *Cluster) connectCloud() *gce.Client {
	config := gce.Config{Project: c.Cloud.Project(), Zone: c.config.Cloud.Zones[0], HTTPClient: c.Cloud.Client()}
	return must(gce.New(c.ctx, config))
}

// runController runs sync under the lock after each change. The delay varies, so that races end both ways.
func (c *Cluster) runController(sync func(), random *rand.Rand) {
	for c.ctx.Err() == nil {
		c.mu.Lock()
		changed := c.changed
		sync()
		c.mu.Unlock()
		awaitChange(c.ctx, changed, 0)
		sleep(c.ctx, time.Millisecond<<random.IntN(10))
	}
}

func (c *Cluster) serve(_ context.Context, _ bool, request func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return request()
}

func (c *Cluster) notify() {
	close(c.changed)
	c.changed = make(chan struct{})
}

// Changed returns a channel that is closed at the next write to any object.
func (c *Cluster) Changed() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.changed
}

// awaitChange has no time limit if limit is zero.
func awaitChange(ctx context.Context, changed <-chan struct{}, limit time.Duration) {
	var timeout <-chan time.Time
	if limit > 0 {
		timeout = time.After(limit)
	}
	select {
	case <-ctx.Done():
	case <-changed:
	case <-timeout:
	}
}

func sleep(ctx context.Context, d time.Duration) { awaitChange(ctx, nil, d) }
