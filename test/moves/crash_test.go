package moves_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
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

func TestAMoveCanBeAbortedAfterAnyWrite(t *testing.T) {
	var last atomic.Bool
	for n := 1; !last.Load(); n += 2 {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			run(t, func(w *world) {
				var asked atomic.Bool
				defer w.killAfterEveryWrite(func(writes int) {
					moved := w.move().Status.Phase == v1alpha1.Moved
					if (writes == n || moved) && !asked.Swap(true) {
						last.Store(moved)
						w.ask(v1alpha1.Abort, true)
					}
				})()
				w.applyToB()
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
			if t.Failed() {
				last.Store(true)
			}
		})
	}
}

// test/e2e/upgrade does this with the real version 0.1.0.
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
