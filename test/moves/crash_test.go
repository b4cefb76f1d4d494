package moves_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	groupv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumegroupsnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/recyclebin"
	"github.com/platter-csi/platter/pkg/emulator"
	fake "github.com/platter-csi/platter/test/fakecluster"
)

// killAfterEveryWrite gives each life of the controller one write to the cluster, until stop is called.
// between runs while no controller does, and gets the number of writes so far.
func (w *world) killAfterEveryWrite(between func(writes int)) (stop func()) {
	killed, stopped, done := make(chan struct{}, 1), make(chan struct{}), make(chan struct{})
	w.onWrite(func() {
		w.stopController()
		select {
		case killed <- struct{}{}:
		default:
		}
	})
	go func() {
		defer close(done)
		for writes := 1; ; writes++ {
			select {
			case <-killed:
				between(writes)
				w.startController()
			case <-stopped:
				return
			case <-w.t.Context().Done():
				return
			}
		}
	}()
	return func() {
		w.onWrite(nil)
		close(stopped)
		<-done
		w.startController()
	}
}

func TestEveryKindOfMoveSurvivesAKillAfterEveryWrite(t *testing.T) {
	t.Run("move", func(t *testing.T) {
		run(t, func(w *world) {
			defer w.killAfterEveryWrite(func(int) {})()
			w.applyToB()
			w.finish(zoneB)
		})
	})
	t.Run("restore", func(t *testing.T) {
		run(t, func(w *world) {
			backup := w.backUp()
			defer w.killAfterEveryWrite(func(int) {})()
			w.platter("restore statefulset/db --from nightly", 0)
			w.platter("move finish statefulset/db", 0)
			w.wantRestored(2, backup)
			w.wantClean(zoneA, 4)
			w.wantNeverTornOrEmpty()
		}, replicas(2))
	})
	t.Run("adopt", func(t *testing.T) {
		run(t, func(w *world) {
			defer w.killAfterEveryWrite(func(int) {})()
			w.deletePVCs()
			w.platter("adopt pod/db-0", 0)
			w.wantClean(zoneA, 0)
			w.WantNoLoss()
		})
	})
}

// afterAnyWrite interrupts a move and a restore after every step-th write, up to the phase Moved.
func afterAnyWrite(t *testing.T, step int, interrupt, check func(*world)) {
	for kind, plan := range map[string]func(*world) v1alpha1.VolumeMoveSpec{
		"move": func(*world) v1alpha1.VolumeMoveSpec {
			return v1alpha1.VolumeMoveSpec{Claims: []string{data}, ToZone: zoneB}
		},
		"restore": func(w *world) v1alpha1.VolumeMoveSpec {
			w.backUp()
			uid := string(fake.List[*groupv1.VolumeGroupSnapshot](w.Cluster)[0].UID)
			sources := []v1alpha1.Source{{Claim: data, BackupUID: uid}, {Claim: wal, BackupUID: uid}}
			return v1alpha1.VolumeMoveSpec{Claims: []string{data, wal}, Sources: sources}
		},
	} {
		var last atomic.Bool
		for n := 1; !last.Load() && !t.Failed(); n += step {
			t.Run(fmt.Sprint(kind, " ", n), func(t *testing.T) {
				run(t, func(w *world) {
					spec, interrupted := plan(w), make(chan struct{})
					once := sync.OnceFunc(func() {
						last.Store(w.move().Status.Phase == v1alpha1.Moved)
						interrupt(w)
						close(interrupted)
					})
					defer w.killAfterEveryWrite(func(writes int) {
						if m := w.move(); m != nil && (writes == n || m.Status.Phase == v1alpha1.Moved) {
							once()
						}
					})()
					w.apply(spec)
					<-interrupted
					check(w)
				})
			})
		}
	}
}

func TestAMoveCanBeAbortedAfterAnyWrite(t *testing.T) {
	afterAnyWrite(t, 2, func(w *world) { w.ask(v1alpha1.Abort, true) }, func(w *world) {
		w.await(v1alpha1.Aborted, "")
		kept := 0
		for _, pv := range fake.List[*corev1.PersistentVolume](w.Cluster) {
			if pv.Annotations[v1alpha1.LeftByAnnotation] != "" {
				kept++
			}
		}
		w.wantClean(zoneA, kept)
		w.wantNeverTornOrEmpty()
	})
}

func TestANamespaceThatIsDeletedAfterAnyWriteLeavesNoDisk(t *testing.T) {
	deleteNamespace := func(w *world) { w.Delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: fake.Namespace}}) }
	afterAnyWrite(t, 3, deleteNamespace, func(w *world) {
		time.Sleep(recyclebin.KeepFor + time.Hour)
		if m := w.move(); m != nil {
			w.t.Fatalf("the move is still %s: %s", m.Status.Phase, m.Status.Message)
		}
		own := slices.DeleteFunc(w.Cloud.Snapshots(), func(s emulator.Snapshot) bool {
			return !strings.HasPrefix(s.Name, "pvc-")
		})
		if disks, pvs := w.Cloud.Disks(), fake.List[*corev1.PersistentVolume](w.Cluster); len(disks)+len(pvs)+len(own) > 0 {
			w.t.Errorf("%d disks, %d snapshots and these PVs are left: %v", len(disks), len(own), pvs)
		}
	})
}

// test/upgrade does this with the real version 0.1.0.
func TestAMoveOfTheFirstReleaseEndsWithItsDataFromEveryPhase(t *testing.T) {
	for _, phase := range []v1alpha1.Phase{
		v1alpha1.Preparing, v1alpha1.Stopping, v1alpha1.Copying, v1alpha1.Switching, v1alpha1.Starting, v1alpha1.Moved,
	} {
		run(t, func(w *world) {
			w.when(entering(phase), w.stopController)
			w.applyToB()
			m := w.await(phase, "")
			old := v1alpha1.VolumeMoveStatus{
				ObservedGeneration: m.Generation, Phase: phase, PhaseSince: m.Status.PhaseSince, Replica: m.Status.Replica,
			}
			for _, v := range m.Status.Volumes {
				v.Pod, v.NewReclaimPolicy, v.Checked, v.FinalSnapshot = "", "", false, ""
				old.Volumes = append(old.Volumes, v)
			}
			m.Status = old
			w.must(w.Client.Status().Update(w.t.Context(), m))
			time.Sleep(time.Hour)
			w.startController()
			w.finish(zoneB)
		})
	}
}

func TestAPVCThatTheStatefulSetCreatesFirstStillGetsItsClass(t *testing.T) {
	run(t, func(w *world) {
		w.onWrite(func() {
			if w.pvc(data) == nil {
				w.onWrite(nil)
				pvc := fake.PVC(data, "balanced")
				pvc.Labels = map[string]string{"app": "db"}
				w.Create(pvc)
			}
		})
		w.apply(v1alpha1.VolumeMoveSpec{Claims: []string{data}, ToClass: "ssd"})
		w.finish(zoneA)
		if class := *w.pvc(data).Spec.StorageClassName; class != "ssd" {
			w.t.Errorf("the PVC has the class %s", class)
		}
	})
}
