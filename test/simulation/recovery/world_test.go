package recovery

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/failover"
	"github.com/platter-csi/platter/internal/operator/move"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/operator/recreate"
	"github.com/platter-csi/platter/internal/operator/recyclebin"
	"github.com/platter-csi/platter/pkg/emulator"
	fake "github.com/platter-csi/platter/test/fakecluster"
)

const (
	setName     = "db"
	maxReplicas = 3
)

var classes = []string{"balanced", "ssd", "retained", "regional"}

// scenario is the workload of one run.
type scenario struct {
	Replicas  int32
	Templates []string
	Class     string
	Parallel  bool
	Budget    bool
	// DeleteWhenScaled is the StatefulSet's policy for the PVCs of a replica that is scaled away.
	DeleteWhenScaled bool
	// Lasting lets a stock-out, a quota or an admission policy last until the pods have been checked.
	// Such a run does not scale, since a new replica would stay down without Platter too.
	Lasting  bool
	CacheLag time.Duration
}

type world struct {
	*fake.Cluster
	scenario
	// ctx ends at the first violation.
	ctx    context.Context
	stop   context.CancelFunc
	random *rand.Rand
	began  time.Time
	// faults are those that end by themselves, and mends end the lasting ones.
	faults  sync.WaitGroup
	mends   []func()
	process *fake.Process
	serial  int

	mu    sync.Mutex
	story strings.Builder
	seen  map[string]bool
	audit
	violation *violation
	// apiFailures is the share of the controller's requests that fail, or lose their answer.
	apiFailures float64
	// writesUntilCrash counts down to the write after which the controller is killed.
	writesUntilCrash int
	chance           *rand.Rand
}

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

// simulate must run in a synctest bubble.
func simulate(t *testing.T, seed uint64) *world {
	w := &world{
		random: rand.New(rand.NewPCG(seed, 0)), chance: rand.New(rand.NewPCG(seed, 1)),
		began: time.Now(), seen: map[string]bool{}, audit: newAudit(),
	}
	w.ctx, w.stop = context.WithCancel(t.Context())
	w.scenario = scenario{
		Replicas: pick[int32](w, 1, 1, 2, maxReplicas), Templates: []string{"data", "wal"}[:pick(w, 1, 2, 2)],
		Class: pick(w, "balanced", "balanced", "retained", "regional"), Parallel: pick(w, false, true),
		Budget: pick(w, false, false, true), DeleteWhenScaled: pick(w, false, false, true),
		Lasting: pick(w, false, false, true), CacheLag: pick(w, 20*time.Millisecond, 20*time.Millisecond, 2*time.Second),
	}
	w.Cluster = fake.New(t, fake.Config{Seed: seed, CacheLag: w.CacheLag})
	w.populate()
	var background sync.WaitGroup
	background.Go(w.keepControllerRunning)
	background.Go(w.auditAtEveryChange)

	if w.Lasting && w.random.IntN(4) == 0 {
		pick(w, w.lowerResourceQuota, w.forbidNewPVCs)()
	}
	w.startMove()
	if w.Lasting && w.random.IntN(2) == 0 {
		// This comes too late to be found while the pod runs.
		w.sleep(45 * time.Second)
		w.exhaustDiskQuota()
	}
	for range 3 + w.random.IntN(12) {
		w.pause()
		w.act()
	}
	w.faults.Wait()
	w.note("from here on, no person acts")
	w.await(leftDown, unattendedLimit, w.allReplicasRun)
	for _, mend := range w.mends {
		mend()
	}
	w.endEveryMove()
	w.await(leftDown, unattendedLimit, w.allReplicasRun)
	w.await(leak, time.Hour, w.nothingIsLeft)
	w.auditTheEnd()
	w.stop()
	background.Wait()
	return w
}

// pause often ends just as a move enters a phase, since most phases are too short to be hit by chance.
func (w *world) pause() {
	if w.random.IntN(2) == 0 {
		w.sleep(pick(w, 100*time.Millisecond, 3*time.Second, 15*time.Second, time.Minute, 5*time.Minute))
		return
	}
	phase := pick(w, v1alpha1.Stopping, v1alpha1.Copying, v1alpha1.Copying, v1alpha1.Switching, v1alpha1.Starting,
		v1alpha1.Moved, v1alpha1.Reverting, v1alpha1.Restoring, v1alpha1.Finishing)
	reached := func(m *v1alpha1.VolumeMove) bool { return m.Status.Phase == phase }
	for limit := time.After(4 * time.Minute); ; {
		changed := w.Changed()
		if slices.ContainsFunc(w.openMoves(), reached) {
			return
		}
		select {
		case <-changed:
		case <-limit:
			return
		}
	}
}

func (w *world) populate() {
	w.AddNode(emulator.InstanceSpec{Name: "node-b2", Zone: fake.ZoneB})
	retained := fake.Class("retained", map[string]string{"type": "pd-balanced"})
	retained.ReclaimPolicy = new(corev1.PersistentVolumeReclaimRetain)
	w.Create(retained,
		fake.Class("balanced", map[string]string{"type": "pd-balanced"}),
		fake.Class("ssd", map[string]string{"type": "pd-ssd"}),
		fake.Class("regional", map[string]string{
			"type": "pd-ssd", "replication-type": "regional-pd", "availability-class": "regional-hard-failover",
		}))
	set := fake.StatefulSet(setName, w.Class, w.Replicas, w.Templates...)
	if w.Parallel {
		set.Spec.PodManagementPolicy = appsv1.ParallelPodManagement
	}
	if w.DeleteWhenScaled {
		set.Spec.PersistentVolumeClaimRetentionPolicy = &appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{
			WhenScaled: appsv1.DeletePersistentVolumeClaimRetentionPolicyType,
		}
	}
	w.Create(set)
	if w.Budget {
		w.Create(&policyv1.PodDisruptionBudget{ObjectMeta: fake.Meta(setName), Spec: policyv1.PodDisruptionBudgetSpec{
			Selector: set.Spec.Selector, MaxUnavailable: new(intstr.FromInt(1)),
		}})
	}
	w.Await(time.Hour, w.allReplicasRun)
}

// keepControllerRunning starts the controller, with automatic recovery switched on, again after each crash.
func (w *world) keepControllerRunning() {
	for w.ctx.Err() == nil {
		p := w.NewProcess()
		p.BeforeRequest = w.maybeFailRequest
		p.AfterWrite = func() error { return w.afterWrite(p) }
		env := p.Env(reconciler.Policy{
			Recreate: true, FailOver: true, Namespaces: []string{fake.Namespace}, Classes: classes,
			RecreateAfter: time.Minute, MaxFailures: 2,
		})
		p.Reconcile(&v1alpha1.VolumeMove{}, move.New(env))
		p.Reconcile(&corev1.PersistentVolume{}, recyclebin.New(env))
		p.ReconcileKey(client.ObjectKey{}, recreate.New(env))
		p.ReconcileKey(client.ObjectKey{}, failover.New(env))
		p.ReconcileKey(client.ObjectKey{}, failover.NewRegional(env))
		w.locked(func() { w.process = p })
		select {
		case <-p.Context.Done():
			w.note("the controller is killed")
			w.sleep(15 * time.Second) // until its lease has run out
		case <-w.ctx.Done():
			p.Kill()
		}
	}
}

func (w *world) maybeFailRequest() (err error) {
	w.locked(func() {
		if w.chance.Float64() < w.apiFailures {
			err = apierrors.NewInternalError(errors.New("etcdserver: request timed out"))
		}
	})
	return err
}

func (w *world) afterWrite(p *fake.Process) error {
	crash := false
	w.locked(func() {
		w.writesUntilCrash--
		crash = w.writesUntilCrash == 0
	})
	if crash {
		p.Kill()
		return context.Canceled
	}
	return w.maybeFailRequest()
}

func (w *world) locked(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

func (w *world) sleep(d time.Duration) {
	select {
	case <-w.ctx.Done():
	case <-time.After(d):
	}
}

func (w *world) note(format string, args ...any) {
	w.locked(func() {
		fmt.Fprintf(&w.story, "%10s %s\n", time.Since(w.began).Round(10*time.Millisecond), fmt.Sprintf(format, args...))
	})
}

func (w *world) saw(event string) { w.locked(func() { w.seen[event] = true }) }

// await reports a violation of the rule unless unmet returns nil within the limit.
func (w *world) await(r rule, limit time.Duration, unmet func() error) {
	for deadline := time.Now().Add(limit); w.ctx.Err() == nil; w.sleep(20 * time.Second) {
		err := unmet()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			w.violate(r, "after %s: %v", limit, err)
		}
	}
}

func (w *world) replicas() int {
	return int(*fake.Get[*appsv1.StatefulSet](w.Cluster, setName).Spec.Replicas)
}

func podName(ordinal int) string { return fmt.Sprint(setName, "-", ordinal) }

func (w *world) claimsOf(pod string) (names []string) {
	for _, template := range w.Templates {
		names = append(names, template+"-"+pod)
	}
	return names
}

func (w *world) openMoves() (open []*v1alpha1.VolumeMove) {
	for _, m := range fake.List[*v1alpha1.VolumeMove](w.Cluster) {
		if !m.Status.Phase.Final() {
			open = append(open, m)
		}
	}
	return open
}
