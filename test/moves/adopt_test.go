package moves_test

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/recyclebin"
	fake "github.com/platter-csi/platter/test/fakecluster"
)

func (w *world) deletePVCs() {
	w.Delete(w.pvc(data))
	w.Delete(w.pvc(wal))
}

// replacePVCs lets the StatefulSet start an empty database, and returns the commit that the old one had.
func (w *world) replacePVCs() fake.Commit {
	old := w.diskOf(data)
	w.deletePVCs()
	w.Delete(fake.Pod("db-0"))
	time.Sleep(5 * time.Minute)
	if start := w.lastStart(); !start.Empty() {
		w.t.Fatalf("want an empty database, but %s", start)
	}
	return w.CommitOn(old)
}

func (w *world) wantCommit(commit fake.Commit) {
	w.t.Helper()
	if start := w.lastStart(); start.Torn() || start.Found[0] != commit || !w.Ready("db-0") {
		w.t.Errorf("want a ready pod that began with commit %d, but %s", commit, start)
	}
}

func TestAdoptUndoesTheDeletionOfPVCsThatAreStillInUse(t *testing.T) {
	run(t, func(w *world) {
		w.deletePVCs()
		w.platter("adopt pvc/data-db-0", 0, "PVC wal-db-0 gets disk", "Finished")
		w.wantStarts(2)
		w.wantClean(zoneA, 0)
		w.WantNoLoss()
	})
}

func TestAdoptDoesNotWarnOfTwoInstantsIfThePVCKeepsItsDisk(t *testing.T) {
	run(t, func(w *world) {
		w.Delete(w.pvc(data))
		if out := w.platter("adopt pvc/data-db-0", 0, "Finished"); strings.Contains(out, "another instant") {
			t.Errorf("no data changes, yet the plan says:\n%s", out)
		}
		w.WantNoLoss()
	})
}

func TestAdoptSavesTheDiskEvenIfTheControllerDoesNotRun(t *testing.T) {
	run(t, func(w *world) {
		w.stopController()
		old := w.diskOf(data)
		w.deletePVCs()
		w.platter("adopt pod/db-0", 2, "not running")
		w.Delete(fake.Pod("db-0"))
		time.Sleep(5 * time.Minute)
		commit := w.CommitOn(old)
		w.startController()
		w.platter("adopt pod/db-0", 0)
		w.wantCommit(commit)
	})
}

func TestAdoptPutsBackPVCsThatAreGone(t *testing.T) {
	for _, withPVs := range []bool{true, false} {
		run(t, func(w *world) {
			pvs := []*corev1.PersistentVolume{w.PV(data), w.PV(wal)}
			w.scale(0)
			w.deletePVCs()
			for _, pv := range pvs {
				if !withPVs {
					w.Delete(pv)
				}
			}
			time.Sleep(time.Minute)
			w.platter("adopt pvc/data-db-0 pvc/wal-db-0", 0, "Finished")
			w.scale(1)
			w.wantClean(zoneA, 0)
			w.WantNoLoss()
		}, retained)
	}
}

func TestAdoptReplacesEmptyPVCsAndKeepsTheirDisks(t *testing.T) {
	run(t, func(w *world) {
		commit := w.replacePVCs()
		w.platter("adopt pvc/data-db-0", 0, "PVC wal-db-0 gets disk", "move finish")
		w.wantCommit(commit)
		w.platter("move finish pod/db-0", 0)
		w.wantClean(zoneA, 2)
		w.platter("adopt pod/db-0", 2, "there is nothing to adopt")
	}, retained)
}

func TestAVolumeMoveCannotAdoptAPVThatWasNotOfferedToIt(t *testing.T) {
	run(t, func(w *world) {
		old := w.PV(data).Name
		w.replacePVCs()
		w.apply(v1alpha1.VolumeMoveSpec{
			Claims: []string{data}, Sources: []v1alpha1.Source{{Claim: data, PersistentVolume: old}},
		})
		w.await(v1alpha1.Refused, "kubectl platter adopt sets those")
	}, retained)
}

func (w *world) keepAfterDelete(text string) {
	class := fake.Get[*storagev1.StorageClass](w.Cluster, "retained")
	w.Update(class, func() { class.Annotations = map[string]string{recyclebin.KeepAfterDeleteAnnotation: text} })
}

func TestKeepAfterDeleteMakesARetainClassARecycleBin(t *testing.T) {
	run(t, func(w *world) {
		w.keepAfterDelete(" 1D ")
		commit := w.replacePVCs()
		time.Sleep(23 * time.Hour)
		w.platter("adopt pod/db-0", 0)
		w.wantCommit(commit)
		w.platter("move finish pod/db-0", 0)
		w.scale(0)
		time.Sleep(25 * time.Hour)
		w.scale(1)
		w.wantClean(zoneA, 0)
	}, retained)
}

func TestTheRecycleBinKeepsDisksWhenInDoubt(t *testing.T) {
	run(t, func(w *world) {
		pv := w.PV(data)
		w.scale(0)
		w.deletePVCs()
		wantDisks := func(n int, why string) {
			t.Helper()
			if got := len(w.Cloud.Disks()); got != n {
				w.t.Fatalf("there are %d disks %s, want %d", got, why, n)
			}
		}
		for _, text := range []string{"7", "7m", "-1d", "soon"} {
			w.keepAfterDelete(text)
			w.AwaitEvent("retained", `is "`+text+`"`)
			time.Sleep(8 * time.Hour)
			wantDisks(2, "with the annotation "+text)
		}
		w.keepAfterDelete("2h")
		time.Sleep(time.Hour)
		wantDisks(2, "an hour after the class was annotated")
		w.Update(pv, func() { pv.Annotations[v1alpha1.DeleteAfterAnnotation] = "never" })
		time.Sleep(2 * time.Hour)
		wantDisks(1, "after one has expired")
	}, retained)
}
