package schedule_test

import (
	"fmt"
	"testing"
	"time"

	groupv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumegroupsnapshot/v1"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/backup"
	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/fakecluster"
)

func TestScheduleTakesAndExpiresTheBackupsOfEachReplica(t *testing.T) {
	scenario(t, func(r *fixture) {
		r.Create(fakecluster.PVC("files", "balanced"), fakecluster.Pod("web-x7k2", "files"))
		r.Create(fakecluster.PVC("never-used", "balanced"))
		r.plugin(0, "snapshot pod/db-0 --name by-hand")
		r.schedule("*/20 * * * *", v1alpha1.Keep{Last: 2, Hourly: 2})
		sleepUntil(2*time.Hour + 25*time.Minute)
		r.wantReady("db-0", "0101-0220", "0101-0200", "0101-0140", "by-hand")
		r.wantReady("db-1", "0101-0220", "0101-0200", "0101-0140")
		r.wantReady("files", "0101-0220", "0101-0200", "0101-0140")
		r.wantNoLeak()
		r.wantProblem()
		status := r.status().Status
		r.equal([]any{status.Replicas, status.LastSuccessfulTime.UTC().Format("15:04")}, []any{int32(3), "02:20"})

		r.Delete(r.status())
		time.Sleep(time.Hour)
		r.wantReady("db-1", "0101-0220", "0101-0200", "0101-0140")
	})
}

func TestFailingBackupsRaiseTheAlertAndNeverPushOutTheLastGoodOne(t *testing.T) {
	scenario(t, func(r *fixture) {
		r.schedule("@hourly", v1alpha1.Keep{Last: 1})
		sleepUntil(90 * time.Minute)
		r.Cloud.SetFaults(func(call emulator.Call) (fault emulator.Fault) {
			if call.Method == "resourcePolicies.get" {
				fault.Refuse = emulator.ErrForbidden
			}
			return fault
		})
		sleepUntil(2*time.Hour + 5*time.Minute)
		r.wantProblem("db-0 cannot be backed up", "permission")
		sleepUntil(5*time.Hour + 20*time.Minute)
		r.wantProblem("2 replicas", "db-0 has no backup for 2000-01-01T05:00:00Z", "permission")
		r.wantReady("db-0", "0101-0100")
		r.equal(len(r.backups()), 4)
		r.equal(r.Events()[len(r.Events())-1].Reason, v1alpha1.ScheduleMissed)

		r.Cloud.SetFaults(nil)
		sleepUntil(6*time.Hour + 30*time.Minute)
		r.wantProblem()
		r.wantReady("db-0", "0101-0600")
		r.wantNoLeak()
	})
}

func TestBackupThatWasMissedDuringAnOutageIsNoticedAndThenTakenOnce(t *testing.T) {
	scenario(t, func(r *fixture) {
		r.schedule("@hourly", v1alpha1.Keep{Last: 5})
		sleepUntil(90 * time.Minute)
		r.controller.Kill()
		sleepUntil(4*time.Hour + 30*time.Minute)
		r.contains(r.status().Problem(time.Now()), "02:00:00Z was missed", "controller")
		r.restart(0)
		time.Sleep(5 * time.Minute)
		r.wantProblem()
		r.wantReady("db-0", "0101-0400", "0101-0100")
	})
}

func TestScheduleThatCannotWorkSaysSoAtOnce(t *testing.T) {
	for words, spoil := range map[string]func(*v1alpha1.SnapshotScheduleSpec){
		"cron format":      func(s *v1alpha1.SnapshotScheduleSpec) { s.Schedule = "nightly" },
		"matches no bound": func(s *v1alpha1.SnapshotScheduleSpec) { s.Selector.MatchLabels = map[string]string{"a": "b"} },
		"only backup":      func(s *v1alpha1.SnapshotScheduleSpec) { s.ClassName = "bakup" },
	} {
		scenario(t, func(r *fixture) {
			s := r.schedule("@daily", v1alpha1.Keep{Last: 1})
			r.Update(s, func() { spoil(&s.Spec) })
			time.Sleep(time.Second)
			r.wantProblem(words)
			r.Update(s, func() { s.Spec.Suspend = true })
			time.Sleep(time.Second)
			r.equal(r.status().Problem(time.Now()), "")
		})
	}
}

func TestHalfOfAReplicaIsNeverBackedUp(t *testing.T) {
	scenario(t, func(r *fixture) {
		set := fakecluster.StatefulSet("db", "balanced", 2, "data", "wal")
		r.Update(set, func() { set.Spec.Replicas = new(int32(1)) })
		r.Delete(fakecluster.PVC("data-db-1", ""))
		time.Sleep(2 * time.Minute)
		r.schedule("@hourly", v1alpha1.Keep{Last: 1})
		sleepUntil(2*time.Hour + 5*time.Minute)
		r.wantProblem("db-1", "PVC data-db-1 does not exist")
		r.wantReady("db-0", "0101-0200")
		r.wantReady("db-1")
	})
}

func TestAnotherPodThatMountsItsPVCsDoesNotSplitAReplica(t *testing.T) {
	scenario(t, func(r *fixture) {
		r.Create(fakecluster.Pod("a-dump", "data-db-0"), fakecluster.Pod("a-check", "data-db-1", "wal-db-1"))
		r.Create(fakecluster.PVC("files", "balanced"), fakecluster.PVC("index", "balanced"))
		r.Create(fakecluster.Pod("web", "files", "index"))
		r.AwaitReady("web")
		r.Create(fakecluster.Pod("a-copy", "files"))
		r.schedule("@hourly", v1alpha1.Keep{Last: 1})
		sleepUntil(90 * time.Minute)
		wantWhole := func() {
			got := map[string][]string{}
			for _, b := range r.backups() {
				got[b.Replica] = b.ClaimNames()
			}
			r.equal(got, map[string][]string{
				"db-0": {"data-db-0", "wal-db-0"}, "db-1": {"data-db-1", "wal-db-1"}, "files": {"files", "index"},
			})
		}
		wantWhole()

		// The database is stopped for repairs, and only the visitor is left.
		set := fakecluster.StatefulSet("db", "balanced", 2, "data", "wal")
		r.Delete(fakecluster.Pod("a-check"))
		r.Update(set, func() { set.Spec.Replicas = new(int32(0)) })
		sleepUntil(150 * time.Minute)
		wantWhole()
		r.wantReady("db-0", "0101-0200")
	})
}

func TestADeploymentWithoutAPodIsBackedUpAsAUnit(t *testing.T) {
	scenario(t, func(r *fixture) {
		pod := fakecluster.Pod("web", "index", "files")
		web := &appsv1.Deployment{ObjectMeta: fakecluster.Meta("web")}
		web.Spec.Template.Spec = pod.Spec
		r.Create(fakecluster.PVC("files", "balanced"), fakecluster.PVC("index", "balanced"), web, pod)
		r.AwaitReady("web")
		r.Delete(pod)
		r.schedule("@hourly", v1alpha1.Keep{Last: 2})
		sleepUntil(90 * time.Minute)
		r.plugin(0, "snapshot pvc/index --name by-hand")
		r.Create(fakecluster.Pod("debug", "index"))
		sleepUntil(150 * time.Minute)
		r.wantReady("files", "0101-0200", "by-hand", "0101-0100")
		for _, b := range r.backups() {
			if len(b.Claims) != 2 {
				r.t.Errorf("backup %s has only %v", b.Name, b.ClaimNames())
			}
		}
	})
}

func TestASelectedPVCBringsTheRestOfItsReplica(t *testing.T) {
	scenario(t, func(r *fixture) {
		data := fakecluster.PVC("data-db-0", "")
		r.Update(data, func() { data.Labels["backup"] = "yes" })
		s := r.schedule("@hourly", v1alpha1.Keep{Last: 1})
		r.Update(s, func() { s.Spec.Selector.MatchLabels = map[string]string{"backup": "yes"} })
		sleepUntil(90 * time.Minute)
		r.plugin(0, "snapshot pvc/wal-db-0 --name of-pvc")
		r.Create(fakecluster.Pod("debug", "data-db-0"))
		r.plugin(0, "snapshot pod/debug --name of-visitor")
		r.wantReady("db-0", "of-visitor", "of-pvc", "0101-0100")
		for _, b := range r.backups() {
			r.equal(b.ClaimNames(), []string{"data-db-0", "wal-db-0"})
		}
	})
}

func TestBackupsThatLackAPVCNeverPushOutItsLastOne(t *testing.T) {
	scenario(t, func(r *fixture) {
		r.Create(fakecluster.PVC("files", "balanced"), fakecluster.PVC("index", "balanced"))
		r.Create(fakecluster.Pod("web", "files", "index"))
		r.schedule("@hourly", v1alpha1.Keep{Last: 1})
		sleepUntil(90 * time.Minute)
		r.Delete(fakecluster.Pod("web"))
		sleepUntil(210 * time.Minute)
		r.wantReady("files", "0101-0300", "0101-0100")

		r.Create(fakecluster.Pod("web", "files", "index"))
		sleepUntil(270 * time.Minute)
		r.wantReady("files", "0101-0400")
	})
}

func TestBackupInUseDoesNotExpire(t *testing.T) {
	scenario(t, func(r *fixture) {
		r.schedule("@hourly", v1alpha1.Keep{Last: 1})
		sleepUntil(90 * time.Minute)
		move, used := &v1alpha1.VolumeMove{ObjectMeta: fakecluster.Meta("restore")}, r.backups()[0]
		r.Create(move)
		r.check(backup.Hold(r.t.Context(), r.Client, used, client.ObjectKeyFromObject(move)))
		sleepUntil(210 * time.Minute)
		r.wantReady("db-0", "0101-0300", "0101-0100")
		r.wantReady("db-1", "0101-0300")
		r.contains(r.plugin(2, "snapshots delete --yes "+used.Name), "shop/restore is restoring")

		r.Delete(used.Object)
		time.Sleep(time.Minute)
		r.wantReady("db-0", "0101-0300", "0101-0100")
		r.Delete(move)
		time.Sleep(time.Minute)
		r.wantReady("db-0", "0101-0300")
		r.wantNoLeak()
	})
}

func (r *fixture) deleteNamespace() {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: shop}}
	r.Delete(namespace)
	r.Await(time.Hour, func() error {
		err := r.Client.Get(r.t.Context(), client.ObjectKeyFromObject(namespace), namespace)
		return fakecluster.Unless(err != nil, "the namespace is still there")
	})
}

func TestBackupsOutliveTheirNamespaceUntilTheyExpire(t *testing.T) {
	scenario(t, func(r *fixture) {
		r.plugin(0, "snapshot pod/db-0 --name by-hand")
		r.schedule("@hourly", v1alpha1.Keep{Hourly: 2, Monthly: 2})
		sleepUntil(150 * time.Minute)
		r.deleteNamespace()
		sleepUntil(29 * day)
		r.equal(len(r.Cloud.Disks()), 0)
		r.wantReady("db-0", "0101-0200", "0101-0100", "by-hand")
		r.contains(r.plugin(0, "snapshots sts/db"), "expires 2000-01-31", "expires 2000-03-03", "kept as the newest")
		claim, _ := r.backups()[0].Claim("wal-db-0")
		pvc := claim.PVC("staging")
		r.equal([]any{*pvc.Spec.StorageClassName, pvc.Spec.VolumeName, len(pvc.Annotations)}, []any{"balanced", "", 0})

		sleepUntil(31 * day)
		r.wantReady("db-0", "0101-0200", "0101-0100")
		sleepUntil(63 * day)
		r.wantReady("db-0", "0101-0200")
		r.wantNoLeak()
		r.plugin(0, "snapshots delete auto-20000101-0200 --yes")
		time.Sleep(time.Minute)
		r.equal(len(r.backups())+len(r.Cloud.Snapshots())+len(r.Cloud.InstantSnapshotGroups()), 0)
	})
}

func TestNextOwnerOfANamespacesNameCannotExpireTheBackupsOfTheLast(t *testing.T) {
	scenario(t, func(r *fixture) {
		r.schedule("@hourly", v1alpha1.Keep{Last: 2})
		sleepUntil(150 * time.Minute)
		// The controller never sees the namespace gone.
		r.controller.Kill()
		r.deleteNamespace()
		r.Create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: shop}})
		r.Create(fakecluster.StatefulSet("db", "balanced", 1, "data", "wal"))
		s := r.schedule("@hourly", v1alpha1.Keep{Last: 1})
		r.restart(0)
		sleepUntil(270 * time.Minute)
		r.wantReady("db-0", "0101-0400", "0101-0200", "0101-0100")
		r.Delete(s)
		r.Delete(fakecluster.StatefulSet("db", "balanced", 1))
		sleepUntil(31 * day)
		r.wantReady("db-0", "0101-0400", "0101-0200")
	})
}

func TestObjectThatNamesAnothersContentGivesNoPowerOverIt(t *testing.T) {
	scenario(t, func(r *fixture) {
		// An administrator has bound a snapshot that several namespaces use.
		shared := &snapshotv1.VolumeSnapshotContent{ObjectMeta: metav1.ObjectMeta{Name: "shared"}}
		shared.Spec.Source.SnapshotHandle = new("projects/sandbox/global/snapshots/golden")
		shared.Spec.DeletionPolicy = snapshotv1.VolumeSnapshotContentRetain
		// Another namespace has an ordinary snapshot.
		others := &snapshotv1.VolumeSnapshotContent{ObjectMeta: metav1.ObjectMeta{Name: "others"}}
		others.Spec.Source.VolumeHandle = new("projects/sandbox/zones/us-central1-a/disks/secret")
		others.Spec.VolumeSnapshotRef = corev1.ObjectReference{Namespace: "bank", Name: "s", UID: "another"}

		r.plugin(0, "snapshot pod/db-0 --name real")
		genuine := r.backups()[0].Object
		for _, content := range []*snapshotv1.VolumeSnapshotContent{shared, others} {
			copied := &snapshotv1.VolumeSnapshot{ObjectMeta: fakecluster.Meta(content.Name)}
			copied.Labels, copied.Annotations = genuine.GetLabels(), genuine.GetAnnotations()
			r.Create(copied)
			if content == shared {
				content.Spec.VolumeSnapshotRef = corev1.ObjectReference{Namespace: shop, Name: copied.Name, UID: copied.UID}
			}
			r.Create(content)
			copied.Status = &snapshotv1.VolumeSnapshotStatus{BoundVolumeSnapshotContentName: &content.Name}
			r.check(r.Client.Status().Update(r.t.Context(), copied))
			time.Sleep(time.Minute)
			if _, err := backup.Resolve(r.t.Context(), r.Client, copied.UID); err == nil {
				r.t.Errorf("%s can be restored", content.Name)
			}
			r.Delete(copied)
			time.Sleep(time.Minute)
			version := content.ResourceVersion
			r.check(r.Client.Get(r.t.Context(), client.ObjectKeyFromObject(content), content))
			r.equal(content.ResourceVersion, version)
		}
	})
}

func TestBackupWhoseRecordIsOverwrittenAsItIsDeletedLeavesNoSnapshot(t *testing.T) {
	for _, withNamespace := range []bool{false, true} {
		scenario(t, func(r *fixture) {
			r.plugin(0, "snapshot pod/db-0 --name brief")
			r.controller.Kill()
			b := r.backups()[0]
			r.Update(b.Content, func() { b.Content.SetAnnotations(nil) })
			if withNamespace {
				r.deleteNamespace()
			} else {
				r.Delete(b.Object)
			}
			r.restart(0)
			time.Sleep(time.Hour)
			if withNamespace {
				r.contains(r.plugin(0, "snapshots"), "brief", "db-0", "list of PVCs is lost", "expires 2000-01-31")
				r.equal(len(r.Cloud.Snapshots()), 2)
				sleepUntil(31 * day)
			}
			r.equal(len(r.backups())+len(r.Cloud.Snapshots()), 0)
		})
	}
}

func TestSnapshotsOfAClassThatSaysRetainAreNeverDeleted(t *testing.T) {
	scenario(t, func(r *fixture) {
		class := fakecluster.SnapshotClasses()[1].(*groupv1.VolumeGroupSnapshotClass)
		r.Update(class, func() { class.DeletionPolicy = snapshotv1.VolumeSnapshotContentRetain })
		r.plugin(0, "snapshot pod/db-0 --name kept")
		r.plugin(0, "snapshots delete kept --yes")
		time.Sleep(time.Hour)
		r.contains(r.plugin(2, "snapshots delete kept --yes"), "Retain", "yours to delete")
		r.equal(len(r.Cloud.Snapshots()), 2)
	})
}

// The snapshotter marks a content by replacing all its annotations, with a copy that may lack Platter's.
func TestBackupExpiresAlthoughTheSnapshotterOverwroteItsRecord(t *testing.T) {
	scenario(t, func(r *fixture) {
		r.schedule("@hourly", v1alpha1.Keep{Last: 1})
		sleepUntil(time.Hour + 10*time.Minute)
		for _, b := range r.backups() {
			r.Update(b.Content, func() { b.Content.SetAnnotations(nil) })
		}
		sleepUntil(2*time.Hour + 10*time.Minute)
		r.wantReady("db-0", "0101-0200")
		r.wantNoLeak()
	})
}

func TestControllerThatDiesAfterAnyWriteLosesAndLeaksNothing(t *testing.T) {
	for writes := range int32(3) {
		t.Run(fmt.Sprint("after every ", writes+1), func(t *testing.T) {
			scenario(t, func(r *fixture) {
				r.schedule("*/20 * * * *", v1alpha1.Keep{Last: 1})
				for end := time.Now().Add(time.Hour + 10*time.Minute); time.Now().Before(end); {
					r.restart(writes + 1)
					select {
					case <-r.controller.Context.Done():
					case <-time.After(time.Until(end)):
					}
				}
				r.wantReady("db-0", "0101-0100")
				r.wantReady("db-1", "0101-0100")
				r.wantNoLeak()
			})
		})
	}
}
