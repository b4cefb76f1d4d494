//go:build e2e

package controlplane_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

// These are the scenarios of TestMove in which a move is aborted, finished or deleted.

func yieldsToNamespaceDeletion(t *testing.T) {
	w := running(t)
	move, _ := w.moveWithFault(`disks\.insert`, emulator.Fault{FailOperation: emulator.ErrStockOut})
	w.await(move, v1alpha1.Copying, "make disk")
	w.Delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: w.Namespace}})
	volumes := w.ownVolumes()
	if len(volumes) != 1 || volumes[0].Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete || len(w.snapshots()) > 0 {
		t.Errorf("want the old volume left to its policy and no snapshot, got %v and %v", volumes, w.snapshots())
	}
}

func keepsLaterPolicy(t *testing.T) {
	w := running(t)
	w.frozen.Store(true)
	move := w.moveToB()
	w.await(move, v1alpha1.Starting, "not ready yet")
	volume := w.AwaitBound(dataClaim)
	w.Update(volume, func() { volume.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain })
	wantRetained := func(by string) {
		if w.Get(volume); volume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain {
			t.Errorf("the new volume lost its Retain policy as %s", by)
		}
	}
	w.frozen.Store(false)
	w.await(move, v1alpha1.Moved, "")
	wantRetained("the pod started")
	w.Delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: w.Namespace}})
	wantRetained("its namespace was deleted")
}

func outlivesNewVolume(t *testing.T) {
	w := running(t)
	move := w.moveToB()
	w.await(move, v1alpha1.Moved, "")
	pod := w.AwaitRunning("db-0")
	w.loseVolume(w.AwaitBound(dataClaim))
	w.wantPlatter(false, "abort with --discard-writes", "move", "abort", "move")
	if now := w.pod("db-0"); now.UID != pod.UID || now.DeletionTimestamp != nil {
		t.Fatal("the pod was taken off the disk that has its latest writes")
	}
	w.wantPlatter(false, "kubectl platter adopt", "move", "finish", "move")
	w.wantPlatter(true, "Bound again", "adopt", "pvc/"+dataClaim)
	volume := w.AwaitBound(dataClaim)
	w.Update(volume, func() { volume.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete })
	w.finish(move)
	w.wantClean(cluster.ZoneB)
}

func abortDemandsDiscard(t *testing.T) {
	w := running(t)
	move := w.moveToB()
	w.await(move, v1alpha1.Moved, "")
	pod := w.AwaitRunning("db-0")
	w.wantPlatter(false, "abort with --discard-writes", "move", "abort", "move")
	if w.await(move, v1alpha1.Moved, ""); move.Spec.Outcome != "" || w.AwaitRunning("db-0").UID != pod.UID {
		t.Fatalf("the declined abort stopped the pod, or is still asked for: %+v", move.Spec)
	}
	w.allowRollBack()
	w.wantPlatter(true, "Aborted", "move", "abort", "move", "--discard-writes")
	w.wantClean(cluster.ZoneA)
}

// raceAbort asks for an abort before the pod has started on the new disk, and starts
// it just before the controller's write that has the words. The abort is then declined.
func (w *workload) raceAbort(meanwhile func(), words ...string) *v1alpha1.VolumeMove {
	w.frozen.Store(true)
	move := w.moveToB()
	w.await(move, v1alpha1.Starting, "not ready yet")
	pod := cluster.Pod("db-0")
	w.Await(pod, "to be scheduled", func() bool { return pod.Spec.NodeName != "" })
	paused := w.pauseAt(words...)
	w.Update(move, func() { move.Spec.Outcome = v1alpha1.Abort })
	paused(func() {
		w.frozen.Store(false)
		w.AwaitRunning("db-0")
		meanwhile()
	})
	w.await(move, v1alpha1.Moved, "has been attached")
	return move
}

func abortYieldsToLateAttach(t *testing.T) {
	w := running(t)
	w.finish(w.raceAbort(func() {}, "DELETE", "/persistentvolumeclaims/"))
	w.wantClean(cluster.ZoneB)
}

// The budget holds the abort between putting its finalizer on the claim and deleting it.
func finishFreesClaim(t *testing.T) {
	w := running(t)
	w.finish(w.raceAbort(func() { w.closeBudget() }, "PATCH", "/persistentvolumeclaims/", v1alpha1.MoveFinalizer))
	w.wantClean(cluster.ZoneB)
}

func abortsDuringStockOut(t *testing.T) {
	w := running(t)
	move, _ := w.moveWithFault(`disks\.insert`, emulator.Fault{FailOperation: emulator.ErrStockOut})
	w.await(move, v1alpha1.Copying, "make disk")
	w.Delete(move)
	w.wantClean(cluster.ZoneA)
}

func abortSweepsLateDisk(t *testing.T) {
	w := running(t)
	move, _ := w.moveWithFault(`disks\.insert`, emulator.Fault{Stall: 10 * time.Second})
	inserts := func(status string) error {
		return cluster.Unless(slices.ContainsFunc(gce.Operations(), func(op emulator.Operation) bool {
			return op.Call.Method == "disks.insert" && strings.HasSuffix(op.TargetLink, move.Status.Volumes[0].Target.Volume) && (status == "" || op.Status == status)
		}), "there is none")
	}
	cluster.Await(t, "the insert", func() error { return inserts("") })
	w.allowRollBack() // on a slow machine the disk comes first
	w.Update(move, func() { move.Spec.Outcome, move.Spec.DiscardWrites = v1alpha1.Abort, true })
	w.await(move, v1alpha1.Aborted, "")
	cluster.Await(t, "the insert to end", func() error { return inserts("DONE") })
	w.wantClean(cluster.ZoneA)
}

// changeAttributesClass gives the claim a class that its template lacks, so a volume that kept it would be passed over.
func (w *workload) changeAttributesClass() {
	w.AwaitBound(dataClaim)
	w.Create(&storagev1.VolumeAttributesClass{ObjectMeta: metav1.ObjectMeta{Name: w.Namespace}, DriverName: cluster.DriverName, Parameters: map[string]string{"labels": "a=b"}})
	claim, volume := w.claim(dataClaim), w.volumes[dataClaim]
	w.Update(claim, func() { claim.Spec.VolumeAttributesClassName = &w.Namespace })
	w.Update(volume, func() { volume.Spec.VolumeAttributesClassName = &w.Namespace })
}

func abortsWithAttributesClass(t *testing.T) {
	w := running(t)
	w.changeAttributesClass()
	move := w.moveToB()
	w.await(move, v1alpha1.Moved, "")
	w.allowRollBack()
	w.wantPlatter(true, "Aborted", "move", "abort", "move", "--discard-writes")
	w.wantClean(cluster.ZoneA)
	if got := w.claim(dataClaim).Spec.VolumeAttributesClassName; got == nil || *got != w.Namespace {
		t.Errorf("the claim's attributes class is %v", got)
	}
}

func finishNeedsNewDisk(t *testing.T) {
	w := running(t)
	move := w.moveToB()
	w.await(move, v1alpha1.Moved, "")
	cluster.Must(t, gce.DeleteDisk(move.Status.Volumes[0].Target.Disk))
	w.wantPlatter(false, "no longer on its new disk", "move", "finish", "move")
	w.allowRollBack()
	w.wantPlatter(true, "Aborted", "move", "abort", "move", "--discard-writes")
	w.wantClean(cluster.ZoneA)
}

func finishSparesSharedDisk(t *testing.T) {
	w := running(t)
	move := w.moveToB()
	w.await(move, v1alpha1.Moved, "")
	second := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: w.Namespace}, Spec: *w.volumes[dataClaim].Spec.DeepCopy()}
	second.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "elsewhere", Name: "inspect"}
	w.Create(second)
	w.Update(move, func() { move.Spec.Outcome = v1alpha1.Finish })
	w.await(move, v1alpha1.Finishing, "while volume "+second.Name)
	if _, kept := gce.Disk(w.oldDisk()); !kept {
		t.Fatal("the disk was deleted")
	}
	w.Delete(second)
	w.await(move, v1alpha1.Finished, "")
	w.wantClean(cluster.ZoneB)
}

func finishKeepsRetained(t *testing.T) {
	w := define(t, c.Scope(t), 1)
	w.tweak = func(v *corev1.PersistentVolume) {
		v.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	}
	w.run().finish(w.moveToB())
	for _, volume := range w.ownVolumes() {
		if volume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain || volume.Annotations[v1alpha1.HeldByAnnotation] != "" {
			t.Errorf("got %v", volume)
		}
	}
	if disks, volumes := len(w.disks()), len(w.ownVolumes()); disks != 2 || volumes != 2 {
		t.Errorf("there are %d disks and %d volumes, want both of each", disks, volumes)
	}
}

func deletionAwaitsOutcome(t *testing.T) {
	w := running(t)
	move := w.moveToB()
	w.await(move, v1alpha1.Moved, "")
	w.wantPlatter(false, "STAYS: claim data-db-0 is held by move", "evacuate", "--zone", cluster.ZoneB, "--dry-run")
	cluster.Must(t, c.Client.Delete(t.Context(), move))
	w.await(move, v1alpha1.Moved, "still holds the old disks")
	if n := len(w.disks()); n != 2 {
		t.Fatalf("%d disks are left, want both", n)
	}
	w.wantPlatter(true, "", "move", "finish", "move")
	w.wantClean(cluster.ZoneB)
}
