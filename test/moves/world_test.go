// Package moves_test tests moves, restores and adoptions as an operator meets them: through the plugin or a
// VolumeMove, with the real recovery controller and driver, on a cluster in memory. It needs no root.
package moves_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/cli"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/move"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/operator/recyclebin"
	"github.com/platter-csi/platter/internal/operator/schedule"
	"github.com/platter-csi/platter/internal/provision"
	"github.com/platter-csi/platter/pkg/emulator"
	fake "github.com/platter-csi/platter/test/fakecluster"
)

const (
	data, wal    = "data-db-0", "wal-db-0"
	zoneA, zoneB = fake.ZoneA, fake.ZoneB
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	os.Exit(m.Run())
}

// world has the StatefulSet db in zone a, and the classes balanced and ssd.
type world struct {
	*fake.Cluster
	t        *testing.T
	set      *appsv1.StatefulSet
	defaults provision.Defaults

	mu      sync.Mutex
	process *fake.Process
	// afterWrite runs in the controller, after each of its writes to the cluster.
	afterWrite func()
}

// setup changes the world before anything is created in it.
type setup func(*world)

func replicas(n int32) setup { return func(w *world) { w.set.Spec.Replicas = &n } }

func oneDisk(w *world) { w.set.Spec.VolumeClaimTemplates = w.set.Spec.VolumeClaimTemplates[:1] }

func ofClass(name string, parameters map[string]string) setup {
	return func(w *world) {
		w.Create(fake.Class(name, parameters))
		for i := range w.set.Spec.VolumeClaimTemplates {
			w.set.Spec.VolumeClaimTemplates[i].Spec.StorageClassName = &name
		}
	}
}

func retained(w *world) {
	class := fake.Class("retained", nil)
	class.ReclaimPolicy = new(corev1.PersistentVolumeReclaimRetain)
	w.Create(class)
	for i := range w.set.Spec.VolumeClaimTemplates {
		w.set.Spec.VolumeClaimTemplates[i].Spec.StorageClassName = &class.Name
	}
}

// run gives the test a database of one replica with two PVCs, which has run for a minute.
func run(t *testing.T, test func(*world), setups ...setup) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{Cluster: fake.New(t, fake.Config{Cloud: emulator.Config{HyperdiskArranged: true}}), t: t}
		w.set = fake.StatefulSet("db", "balanced", 1, "data", "wal")
		w.Create(fake.Class("balanced", map[string]string{"type": "pd-balanced"}),
			fake.Class("ssd", map[string]string{"type": "pd-ssd"}))
		w.Create(fake.SnapshotClasses()...)
		for _, change := range setups {
			change(w)
		}
		w.Create(w.set)
		for i := range *w.set.Spec.Replicas {
			w.AwaitReady(fmt.Sprint("db-", i))
		}
		time.Sleep(time.Minute)
		w.startController()
		test(w)
	})
}

// startController kills the one that runs.
func (w *world) startController() {
	w.stopController()
	p := w.NewProcess()
	p.AfterWrite = func() error {
		w.mu.Lock()
		hook := w.afterWrite
		w.mu.Unlock()
		if hook != nil {
			hook()
		}
		return nil
	}
	w.mu.Lock()
	w.process = p
	w.mu.Unlock()
	env := p.Env(reconciler.Policy{})
	env.Defaults = w.defaults
	p.Reconcile(&v1alpha1.VolumeMove{}, move.New(env))
	p.Reconcile(&corev1.PersistentVolume{}, recyclebin.New(env))
	p.ReconcileKey(client.ObjectKey{Name: fake.Namespace}, schedule.NewKeeper(env))
}

func (w *world) stopController() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.process != nil {
		w.process.Kill()
	}
}

func (w *world) onWrite(hook func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.afterWrite = hook
}

// when holds the controller right after the first write that makes met true of the move, and calls do.
func (w *world) when(met func(v1alpha1.VolumeMoveStatus) bool, do func()) {
	w.onWrite(func() {
		if m := w.move(); m != nil && met(m.Status) {
			w.onWrite(nil)
			do()
		}
	})
}

func entering(phase v1alpha1.Phase) func(v1alpha1.VolumeMoveStatus) bool {
	return func(s v1alpha1.VolumeMoveStatus) bool { return s.Phase == phase }
}

func at(reason v1alpha1.Reason) func(v1alpha1.VolumeMoveStatus) bool {
	return func(s v1alpha1.VolumeMoveStatus) bool { return s.Reason == reason }
}

// platter runs a command line for three hours at most, and returns its standard output.
func (w *world) platter(line string, code int, texts ...string) string {
	w.t.Helper()
	out, all, got := w.platterFor(3*time.Hour, line)
	if got != code || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(all, text) }) {
		w.t.Fatalf("%s exited with %d, want %d and %q:\n%s", line, got, code, texts, all)
	}
	w.t.Logf("$ kubectl platter %s\n%s", line, all)
	return out
}

func (w *world) platterFor(limit time.Duration, line string) (stdout, all string, code int) {
	ctx, cancel := context.WithTimeout(w.t.Context(), limit)
	defer cancel()
	var out, errOut bytes.Buffer
	p := w.NewProcess()
	defer p.Kill()
	streams := genericiooptions.IOStreams{In: strings.NewReader("y\n"), Out: &out, ErrOut: &errOut}
	code = cli.Run(ctx, strings.Fields("platter -n "+fake.Namespace+" "+line), streams,
		cli.WithClient(p.Client), cli.WithCloud(p.Cloud))
	return out.String(), out.String() + errOut.String(), code
}

// move returns the newest move, or nil.
func (w *world) move() *v1alpha1.VolumeMove {
	moves := fake.List[*v1alpha1.VolumeMove](w.Cluster)
	if len(moves) == 0 {
		return nil
	}
	return slices.MaxFunc(moves, func(a, b *v1alpha1.VolumeMove) int {
		return a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
	})
}

func (w *world) apply(spec v1alpha1.VolumeMoveSpec) {
	w.Create(&v1alpha1.VolumeMove{ObjectMeta: fake.Meta("move"), Spec: spec})
}

func (w *world) applyToB() { w.apply(v1alpha1.VolumeMoveSpec{Claims: []string{data}, ToZone: zoneB}) }

func (w *world) ask(outcome v1alpha1.Outcome, discardWrites bool) {
	m := w.move()
	w.Update(m, func() { m.Spec.Outcome, m.Spec.DiscardWrites = outcome, discardWrites })
}

// await returns the move once it has the phase, and a reason or message with the text.
func (w *world) await(phase v1alpha1.Phase, text string) (m *v1alpha1.VolumeMove) {
	w.t.Helper()
	w.Await(3*time.Hour, func() error {
		m = w.move()
		s := m.Status
		says := string(s.Reason) + ": " + s.Message
		return fake.Unless(s.Phase == phase && strings.Contains(says, text) && s.ObservedGeneration == m.Generation,
			"want %s with %q, and the move is %s, %s", phase, text, s.Phase, says)
	})
	return m
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) pvc(name string) *corev1.PersistentVolumeClaim {
	return fake.Get[*corev1.PersistentVolumeClaim](w.Cluster, name)
}

func (w *world) diskOf(claim string) string { return w.PV(claim).Spec.CSI.VolumeHandle }

func (w *world) scale(n int32) {
	w.Update(w.set, func() { w.set.Spec.Replicas = &n })
	time.Sleep(2 * time.Minute)
}

func (w *world) closeBudget() *policyv1.PodDisruptionBudget {
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: fake.Meta("db"), Spec: policyv1.PodDisruptionBudgetSpec{
		Selector: w.set.Spec.Selector, MaxUnavailable: new(intstr.FromInt32(0)),
	}}
	w.Create(budget)
	time.Sleep(5 * time.Second)
	return budget
}

func (w *world) lastStart() fake.Start {
	starts := w.Starts()
	return starts[len(starts)-1]
}

// wantStarts checks that the pods have started this often in all, and run now.
func (w *world) wantStarts(n int) {
	w.t.Helper()
	if starts := w.Starts(); len(starts) != n || !w.Ready("db-0") {
		w.t.Fatalf("want %d starts and a ready pod, got %v and %t", n, starts, w.Ready("db-0"))
	}
}

func (w *world) wantNeverTornOrEmpty() {
	w.t.Helper()
	for _, start := range w.Starts() {
		if start.Torn() || start.Empty() {
			w.t.Errorf("a database was destroyed: %s", start)
		}
	}
}

// wantClean checks that the pod runs in the zone, and that nothing is left but this many PVs in the recycle bin.
func (w *world) wantClean(zone string, inBin int) {
	w.t.Helper()
	w.AwaitReady("db-0")
	pvcs := fake.List[*corev1.PersistentVolumeClaim](w.Cluster)
	w.Await(20*time.Minute, func() error {
		disks, pvs, want := len(w.Cloud.Disks()), len(fake.List[*corev1.PersistentVolume](w.Cluster)), len(pvcs)+inBin
		snapshots := slices.DeleteFunc(w.Cloud.Snapshots(), func(s emulator.Snapshot) bool {
			return !strings.HasPrefix(s.Name, "pvc-")
		})
		return fake.Unless(disks == want && pvs == want && len(snapshots) == 0,
			"there are %d disks and %d PVs, want %d, and %d snapshots", disks, pvs, want, len(snapshots))
	})
	for _, pv := range fake.List[*corev1.PersistentVolume](w.Cluster) {
		if pv.Annotations[v1alpha1.HeldByAnnotation] != "" || slices.Contains(pv.Finalizers, v1alpha1.MoveFinalizer) {
			w.t.Errorf("PV %s is still held", pv.Name)
		}
	}
	for _, pvc := range pvcs {
		if slices.Contains(pvc.Finalizers, v1alpha1.MoveFinalizer) || pvc.Labels["app"] != "db" {
			w.t.Errorf("PVC %s is not as it was: %v", pvc.Name, pvc.ObjectMeta)
		}
	}
	if zones := kube.VolumeZones(w.PV(data)); !slices.Equal(zones, []string{zone}) {
		w.t.Errorf("PVC %s is in %v, want %s", data, zones, zone)
	}
}

// finish ends the move, and checks that it has lost nothing and left nothing.
func (w *world) finish(zone string) {
	w.t.Helper()
	w.await(v1alpha1.Moved, "")
	w.ask(v1alpha1.Finish, false)
	w.await(v1alpha1.Finished, "")
	w.wantClean(zone, 0)
	w.WantNoLoss()
}

// fault applies to the calls of one method.
func (w *world) fault(method string, fault emulator.Fault) {
	w.Cloud.SetFaults(func(call emulator.Call) emulator.Fault {
		if call.Method == method {
			return fault
		}
		return emulator.Fault{}
	})
}

func (w *world) breakZoneA() {
	w.Cloud.SetLocation(zoneA, emulator.Unreachable)
	w.SetNodeReachable(fake.NodeA1, false)
	w.SetNodeReachable(fake.NodeA2, false)
}
