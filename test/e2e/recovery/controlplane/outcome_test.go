//go:build e2e

package controlplane_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

// These are the scenarios of TestMove in which a move is aborted, finished or deleted.

func yieldsToNamespaceDeletion(t *testing.T) {
	w := running(t)
	w.closeBudget()
	w.await(w.moveToB(), v1alpha1.Preparing, "PodDisruptionBudget")
	w.Delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: w.Namespace}})
	volumes := w.ownVolumes()
	if len(volumes) != 1 || len(w.snapshots()) > 0 ||
		volumes[0].Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
		t.Errorf("want the old PV left to its policy and no snapshot, got %v and %v", volumes, w.snapshots())
	}
}

func outlivesNewVolume(t *testing.T) {
	w := running(t)
	move := w.moveToB()
	w.await(move, v1alpha1.Moved, "")
	pod := w.AwaitRunning("db-0")
	w.loseVolume(w.AwaitBound(dataClaim))
	w.wantPlatter(false, "abort with --discard-writes", "move", "abort", "move")
	if now := w.firstPod(); now.UID != pod.UID || now.DeletionTimestamp != nil {
		t.Fatal("the pod was taken off the disk that has its latest writes")
	}
	w.wantPlatter(false, "kubectl platter adopt", "move", "finish", "move")
	w.wantPlatter(true, "Bound again", "adopt", "pvc/"+dataClaim)
	volume := w.AwaitBound(dataClaim)
	w.Update(volume, func() { volume.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete })
	w.finish(move)
	w.wantClean(cluster.ZoneB)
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

// changeAttributesClass gives the claim a class that its template lacks, so a volume that kept it would be passed over.
func (w *workload) changeAttributesClass() {
	w.AwaitBound(dataClaim)
	w.Create(&storagev1.VolumeAttributesClass{
		ObjectMeta: metav1.ObjectMeta{Name: w.Namespace}, DriverName: cluster.DriverName,
		Parameters: map[string]string{"labels": "a=b"},
	})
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
	w.wantPlatter(false, "is gone", "move", "finish", "move")
	w.allowRollBack()
	w.wantPlatter(true, "Aborted", "move", "abort", "move", "--discard-writes")
	w.wantClean(cluster.ZoneA)
}
