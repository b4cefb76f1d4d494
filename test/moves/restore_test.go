package moves_test

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/move"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/operator/recyclebin"
	fake "github.com/platter-csi/platter/test/fakecluster"
)

// span is the commits that a backup can hold.
type span struct{ first, last fake.Commit }

// backUp takes the backup "nightly", and lets the pods go on for a while.
func (w *world) backUp() (s span) {
	w.t.Helper()
	newest := func() (commit fake.Commit) {
		for _, disk := range w.Cloud.Disks() {
			commit = max(commit, w.CommitOn(disk.Path()))
		}
		return commit
	}
	s.first = newest() + 1
	time.Sleep(fake.CommitPeriod)
	w.platter("snapshot statefulset/db --name nightly", 0)
	s.last = newest()
	time.Sleep(5 * time.Minute)
	return s
}

// wantRestored checks the last starts of n pods.
func (w *world) wantRestored(n int, s span) {
	w.t.Helper()
	starts := w.Starts()
	for _, start := range starts[len(starts)-n:] {
		if start.Torn() || start.Found[0] < s.first || start.Found[0] > s.last {
			w.t.Errorf("want a commit from %d to %d, but %s", s.first, s.last, start)
		}
	}
}

func TestARestoreStopsThePodOnlyForARestartAndCanBeAborted(t *testing.T) {
	run(t, func(w *world) {
		backup := w.backUp()
		var stopped time.Time
		w.when(entering(v1alpha1.Stopping), func() { stopped = time.Now() })
		// One PVC stands for its replica.
		w.platter("restore pvc/wal-db-0 --from Nightly", 0, "db-0 gets the data that shop/db-0 had", "only for a restart")
		w.wantRestored(1, backup)
		if down := w.lastStart().At.Sub(stopped); down > time.Minute {
			w.t.Errorf("the pod was down for %s", down)
		}
		before := w.lastStart().Acknowledged
		w.platter("move abort pod/db-0 --discard-writes", 0)
		w.wantClean(zoneA, 2)
		if start := w.lastStart(); !slices.Equal(start.Found, before) {
			w.t.Errorf("want the commits %v of before the restore, but %s", before, start)
		}
	})
}

func TestAStatefulSetIsRestoredAsAWhole(t *testing.T) {
	run(t, func(w *world) {
		backup := w.backUp()
		w.closeBudget()
		// One pod is slow to stop.
		slow := fake.Pod("db-2")
		w.Update(slow, func() { slow.Finalizers = []string{"example.com/slow"} })
		w.platterFor(5*time.Minute, "restore statefulset/db --from nightly")
		if starts := w.Starts(); len(starts) != 3 {
			w.t.Fatalf("a replica has started while a newer one was there: %v", starts)
		}
		w.Update(slow, func() { slow.Finalizers = nil })
		w.platter("restore statefulset/db --from nightly", 0, "begun already")
		w.wantStarts(6)
		w.wantRestored(3, backup)
		w.platter("move finish statefulset/db", 0, "kept for 3d")
		w.wantClean(zoneA, 6)
	}, replicas(3))
}

func TestARestoreIsRefusedIfAReplicaWouldKeepNewerData(t *testing.T) {
	run(t, func(w *world) {
		w.backUp()
		w.scale(2)
		w.platter("restore statefulset/db --from nightly", 2, "nothing for db-1")
		w.platter("restore pod/db-1 --from nightly", 2, "has nothing for pod/db-1; it has db-0")
		w.platter("restore pod/db-0 --from weekly", 2, "none named weekly")
		w.platter("restore pod/db-0", 2, "name the backup with --from")

		w.platter("restore pod/db-0 --from nightly --wait=false", 0)
		source := w.move().Spec.Sources[0]
		w.platter("move abort pod/db-0", 0)
		time.Sleep(time.Minute)
		w.apply(v1alpha1.VolumeMoveSpec{Claims: []string{source.Claim}, Sources: []v1alpha1.Source{source}})
		w.await(v1alpha1.Refused, "restored only together")
		w.wantStarts(2)
	})
}

func TestARestoreBringsBackDeletedPVCsWithoutAStartOnEmptyDisks(t *testing.T) {
	for name, damage := range map[string]func(*world){
		"terminating": (*world).deletePVCs,
		"gone":        func(w *world) { w.scale(0); w.deletePVCs(); time.Sleep(time.Minute) },
		"one is gone": func(w *world) { w.scale(0); w.Delete(w.pvc(wal)); time.Sleep(time.Minute) },
		"disk is gone": func(w *world) {
			w.scale(0)
			w.must(w.Cloud.DeleteDisk(w.diskOf(data)))
			w.scale(1)
		},
		"grown": func(w *world) {
			pvc := w.pvc(data)
			w.Update(pvc, func() { pvc.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("30Gi") })
			time.Sleep(time.Minute)
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(w *world) {
				backup := w.backUp()
				damage(w)
				w.platter("restore statefulset/db --from nightly", 0)
				w.platter("move finish statefulset/db", 0)
				w.scale(1)
				w.wantStarts(2)
				w.wantRestored(1, backup)
			})
		})
	}
}

func TestARestoreOfDeletedPVCsThatIsStuckWaitsButCanBeAborted(t *testing.T) {
	run(t, func(w *world) {
		w.backUp()
		w.scale(0)
		w.deletePVCs()
		time.Sleep(time.Minute)
		w.when(entering(v1alpha1.Switching), func() { w.deny("create", &corev1.PersistentVolumeClaim{}) })
		w.platter("restore statefulset/db --from nightly", 1, "company policy")
		time.Sleep(time.Hour)
		w.platter("move abort statefulset/db", 2, "may start on an empty one")
		w.platter("move abort statefulset/db --discard-writes", 0, "Aborted")
		time.Sleep(time.Minute)
		if disks, pvs := w.Cloud.Disks(), fake.List[*corev1.PersistentVolume](w.Cluster); len(disks)+len(pvs) > 0 {
			t.Errorf("%d disks and %d PVs are left", len(disks), len(pvs))
		}
	})
}

func TestARestoreBringsBackADeletedNamespace(t *testing.T) {
	run(t, func(w *world) {
		backup := w.backUp()
		w.Delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: fake.Namespace}})
		time.Sleep(10 * time.Minute)
		w.platter("restore statefulset/db --from nightly", 0, "Namespace shop is created", "Finished")
		w.Create(fake.StatefulSet("db", "balanced", 2, "data", "wal"))
		w.AwaitReady("db-0", "db-1")
		w.wantRestored(2, backup)
		w.wantClean(zoneA, 0)
	}, replicas(2))
}

func TestTheReplacedDisksExpireIfTheNamespaceIsDeletedBeforeTheFinish(t *testing.T) {
	run(t, func(w *world) {
		w.backUp()
		w.platter("restore pod/db-0 --from nightly", 0)
		w.Delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: fake.Namespace}})
		time.Sleep(recyclebin.KeepFor + time.Hour)
		if disks := w.Cloud.Disks(); len(disks) > 0 {
			t.Errorf("%d disks are left", len(disks))
		}
	})
}

func TestARestoreClonesToAnotherNamespaceAndName(t *testing.T) {
	run(t, func(w *world) {
		backup := w.backUp()
		w.platter("restore statefulset/copy -n staging --from nightly --from-namespace shop --to-class ssd", 0,
			"copy-1 gets the data that shop/db-1 had")
		set := fake.StatefulSet("copy", "ssd", 2, "data", "wal")
		set.Namespace = "staging"
		w.Create(set)
		time.Sleep(5 * time.Minute)
		w.wantStarts(4)
		w.wantRestored(2, backup)
	}, replicas(2))
}

func TestARestoreNeedsTheBackupsUID(t *testing.T) {
	run(t, func(w *world) {
		w.backUp()
		w.apply(v1alpha1.VolumeMoveSpec{
			Claims: []string{data}, Sources: []v1alpha1.Source{{Claim: data, BackupUID: "nightly"}},
		})
		w.await(v1alpha1.Refused, "no retained content has UID nightly")
	})
}

func TestARestoreLeavesAZoneThatIsDown(t *testing.T) {
	run(t, func(w *world) {
		backup := w.backUp()
		w.breakZoneA()
		w.platter(fmt.Sprint("restore pod/db-0 --from nightly --to-zone ", zoneB), 0, "deleted by force")
		w.wantRestored(1, backup)
		w.platter("move finish pod/db-0", 0, "kept until")
		w.wantClean(zoneB, 2)
	})
}

func TestABackupOfAPodWithAnEphemeralVolumeCanBeRestored(t *testing.T) {
	run(t, func(w *world) {
		// The test stands in for the controller of ephemeral volumes.
		class := fake.Class("immediate", map[string]string{"allowed-zones": zoneA})
		class.VolumeBindingMode = new(storagev1.VolumeBindingImmediate)
		w.Create(class)
		set, scratch := fake.StatefulSet("app", class.Name, 1, "data"), fake.PVC("app-0-scratch", class.Name)
		set.Spec.Template.Spec.Volumes = []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{
			Ephemeral: &corev1.EphemeralVolumeSource{
				VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{Spec: scratch.Spec},
			},
		}}}
		w.Create(set)
		time.Sleep(time.Minute)
		pod := fake.Get[*corev1.Pod](w.Cluster, "app-0")
		scratch.OwnerReferences = []metav1.OwnerReference{
			*metav1.NewControllerRef(pod, corev1.SchemeGroupVersion.WithKind("Pod")),
		}
		w.Create(scratch)
		time.Sleep(time.Minute)
		w.platter("snapshot statefulset/app --name nightly", 0)
		w.platter("restore statefulset/app --from nightly --dry-run", 0, "app-0 gets the data")
	})
}

func TestARestoreOfPartOfAReplicaIsRefusedUnlessTheRestIsNewer(t *testing.T) {
	run(t, func(w *world) {
		usePVCs := func(claims ...string) {
			w.Create(fake.Pod("web", claims...))
			time.Sleep(time.Minute)
		}
		stop := func() {
			w.Delete(fake.Pod("web"))
			time.Sleep(time.Minute)
		}
		w.Create(fake.PVC("files", "balanced"), fake.PVC("index", "balanced"))
		usePVCs("files", "index")
		// With no pod, nothing shows that the two belong together.
		stop()
		w.platter("snapshot pvc/files --name half", 0)
		usePVCs("files", "index")
		w.platter("restore pvc/files --from half", 2, "backup half lacks PVC index")
		uid := fake.List[*snapshotv1.VolumeSnapshot](w.Cluster)[0].UID
		w.apply(v1alpha1.VolumeMoveSpec{
			Claims: []string{"files"}, Sources: []v1alpha1.Source{{Claim: "files", BackupUID: string(uid)}},
		})
		w.await(v1alpha1.Refused, "backup half lacks PVC index")

		// A move makes the PVCs newer than the backup, but not their data.
		stop()
		w.platter("move pvc/index --to-class ssd", 0)
		w.platter("move finish pvc/index", 0)
		usePVCs("files", "index")
		w.platter("restore pvc/files --from half", 2, "backup half lacks PVC index")

		stop()
		w.Create(fake.PVC("cache", "balanced"))
		usePVCs("files", "cache")
		w.platter("restore pvc/files --from half --dry-run", 0, "PVC cache is left as it is")
	})
}

// The clock is simulated, so the times do not depend on the machine.
func TestARestoreAddsLittleToTheCloudsTimeAndARestart(t *testing.T) {
	run(t, func(w *world) {
		w.backUp()
		w.stopController()
		p := w.NewProcess()
		controller := move.New(p.Env(reconciler.Policy{}))
		// Any write has the move reconciled, as the manager's queue does when a call to the cloud has ended.
		controller.Wake = func(client.ObjectKey) {
			_ = p.Client.Create(p.Context, &corev1.ConfigMap{ObjectMeta: fake.Meta(strings.ToLower(rand.Text()))})
		}
		p.Reconcile(&v1alpha1.VolumeMove{}, controller)

		start := time.Now()
		w.Delete(fake.Pod("db-0"))
		w.Await(time.Hour, func() error { return fake.Unless(len(w.Starts()) == 2 && w.Ready("db-0"), "db-0 is down") })
		restart := time.Since(start) - w.Cloud.BusySince(start)

		start = time.Now()
		w.platter("restore statefulset/db --from nightly", 0)
		command, cloudTime := time.Since(start), w.Cloud.BusySince(start)
		added := command - cloudTime - restart
		t.Logf("the command takes %s: %s in the cloud, %s for a restart and %s more", command, cloudTime, restart, added)
		if added > 3*time.Second {
			t.Errorf("the restore adds %s", added)
		}
	})
}
