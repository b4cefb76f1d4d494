package moves_test

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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

// wantDisksToGoWithThePVCs deletes the PVCs on purpose.
func (w *world) wantDisksToGoWithThePVCs(left int) {
	w.t.Helper()
	w.scale(0)
	w.deletePVCs()
	time.Sleep(recyclebin.KeepFor + time.Hour)
	if disks := w.Cloud.Disks(); len(disks) != left {
		w.t.Errorf("%d disks are left, want %d", len(disks), left)
	}
}

func TestAnAdoptedPVGetsItsReclaimPolicyBack(t *testing.T) {
	adopt := func(left int) func(*world) {
		return func(w *world) {
			w.deletePVCs()
			w.platter("adopt pod/db-0", 0)
			w.wantDisksToGoWithThePVCs(left)
		}
	}
	undo := func(left int) func(*world) {
		return func(w *world) {
			w.platter("move pod/db-0 --to-class ssd", 0)
			name := w.move().Name
			w.platter("move abort pod/db-0 --discard-writes", 0)
			w.scale(0)
			w.deletePVCs()
			time.Sleep(time.Minute)
			w.platter("move undo "+name, 0, "Finished")
			w.wantDisksToGoWithThePVCs(left)
		}
	}
	run(t, adopt(0))
	run(t, adopt(2), retained)
	run(t, undo(0))
	run(t, undo(4), retained)
}

func TestWhatDeletedAnAdoptedPVCCannotTakeItsDiskAfterAll(t *testing.T) {
	run(t, func(w *world) {
		owner, pvc := &corev1.ConfigMap{ObjectMeta: fake.Meta("postgres")}, w.pvc(data)
		w.Create(owner)
		w.Update(pvc, func() {
			pvc.OwnerReferences = []metav1.OwnerReference{
				{APIVersion: "v1", Kind: "ConfigMap", Name: owner.Name, UID: owner.UID},
			}
		})
		w.Delete(owner)
		time.Sleep(time.Minute)
		w.platter("adopt pvc/data-db-0 --owners-paused", 0, "reclaim policy   Delete   Retain", "Finished")
		time.Sleep(time.Minute)
		if pvc := w.pvc(data); pvc == nil || pvc.DeletionTimestamp != nil {
			t.Fatalf("the garbage collector has deleted the PVC again: %v", pvc)
		}
		w.wantDisksToGoWithThePVCs(1)
	})
}

func TestAnAdoptionThatIsStuckCanBeAbortedWithoutStoppingThePod(t *testing.T) {
	run(t, func(w *world) {
		w.deletePVCs()
		w.when(entering(v1alpha1.Switching), func() { w.closeBudget() })
		w.platterFor(time.Hour, "adopt pod/db-0")
		w.platter("move abort pod/db-0 --discard-writes", 0, "Aborted")
		w.wantStarts(1)
		w.Delete(fake.List[*policyv1.PodDisruptionBudget](w.Cluster)[0])
		w.platter("adopt pod/db-0", 0, "Finished")
		w.WantNoLoss()
		w.wantDisksToGoWithThePVCs(0)
	})
}

func TestAdoptStartsNoPodOnOnlySomeOfItsDisks(t *testing.T) {
	run(t, func(w *world) {
		oldWAL := w.diskOf(wal)
		commit := w.replacePVCs()
		w.Delete(w.pvc(wal))
		w.Delete(fake.Pod("db-0"))
		time.Sleep(time.Minute)
		w.platter("adopt pod/db-0", 2, "only some of its disks", "PVC wal-db-0 has had 2 disks")
		w.scale(0)
		w.platter("adopt pvc/data-db-0", 0)
		w.platter("adopt pvc/wal-db-0 --disk "+oldWAL, 0)
		w.scale(1)
		w.wantCommit(commit)
	}, retained)
}

func TestUndoIsRefusedIfOnlySomeOfTheReplicasDisksAreLeft(t *testing.T) {
	run(t, func(w *world) {
		pv := w.PV(data)
		w.Update(pv, func() { pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain })
		w.applyToB()
		w.await(v1alpha1.Moved, "")
		w.platter("move finish move", 0)
		w.platter("move undo move", 2, "has left no disk of PVC wal-db-0")
		w.wantStarts(2)
	})
}

func TestADiskThatIsUsedWhileInTheRecycleBinIsKept(t *testing.T) {
	run(t, func(w *world) {
		w.keepAfterDelete("1d")
		pv := w.PV(data)
		w.scale(0)
		w.deletePVCs()
		time.Sleep(time.Hour)
		w.must(w.Cloud.AttachDisk(pv.Spec.CSI.VolumeHandle, w.Instance(fake.NodeA2), "of-another-cluster"))
		time.Sleep(time.Hour)
		w.must(w.Cloud.DetachDisk(pv.Spec.CSI.VolumeHandle))
		time.Sleep(24 * time.Hour)
		w.AwaitEvent(pv.Name, "kept for good")
		if disks := w.Cloud.Disks(); len(disks) != 1 || disks[0].Path() != pv.Spec.CSI.VolumeHandle {
			t.Errorf("want only the disk that was used, got %v", disks)
		}
	}, retained)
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
		w.platter("move finish pod/db-0", 0)
		w.wantDisksToGoWithThePVCs(0)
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
