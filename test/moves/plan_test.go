package moves_test

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
	"github.com/platter-csi/platter/pkg/emulator"
	fake "github.com/platter-csi/platter/test/fakecluster"
)

// These tests are of the fourth rule, that the plan shows all that will differ, and of the commands.

func hyperdisks(w *world) {
	ofClass("hyperdisk", map[string]string{"type": "hyperdisk-balanced", "labels": "team=db"})(w)
	w.Create(&storagev1.VolumeAttributesClass{
		ObjectMeta: metav1.ObjectMeta{Name: "gold"}, DriverName: cloud.DefaultDriverName,
		Parameters: map[string]string{"iops": "4500"},
	})
	for _, node := range fake.List[*corev1.Node](w.Cluster) {
		w.Update(node, func() { node.Labels["disk-type.gke.io/hyperdisk-balanced"] = "true" })
	}
}

func (w *world) makeGold() {
	pvc := w.pvc(data)
	w.Update(pvc, func() { pvc.Spec.VolumeAttributesClassName = new("gold") })
}

func TestThePlanShowsEveryDifferenceAndThePVCTellsTheTruth(t *testing.T) {
	run(t, func(w *world) {
		w.makeGold()
		time.Sleep(time.Minute)
		class := fake.Class("regional", map[string]string{
			"type": "pd-ssd", "replication-type": "regional-pd", "labels": "tier=cold",
		})
		class.AllowVolumeExpansion = nil
		w.Create(class)
		out := w.platter("move pvc/data-db-0 --to-class regional", 0, "likely to be down for 2m, or up to 5m")
		out = regexp.MustCompile(` +`).ReplaceAllString(out, " ")
		for _, row := range []string{
			"zone us-central1-a us-central1-a+us-central1-b", "type hyperdisk-balanced pd-ssd",
			"IOPS 4500 by size", "attributes class gold none", "disk labels team=db team=db,tier=cold",
			"can be expanded true false",
		} {
			if !strings.Contains(out, data+" "+row+"\n") {
				t.Errorf("the plan lacks %q", row)
			}
		}
		if pvc := w.pvc(data); pvc.Spec.VolumeAttributesClassName != nil ||
			pvc.Status.CurrentVolumeAttributesClassName != nil {
			t.Errorf("the PVC reports rates that its disk lacks: %v", pvc)
		}
		w.platter("move abort pod/db-0 --discard-writes", 0)
		if got := w.pvc(data).Spec.VolumeAttributesClassName; got == nil || *got != "gold" {
			t.Errorf("after the abort the attributes class is %v", got)
		}
	}, hyperdisks)
}

func TestThePlanShowsALargerSizeAndBackupsThatStop(t *testing.T) {
	run(t, func(w *world) {
		w.Create(fake.Class("regional", map[string]string{"type": "pd-ssd", "replication-type": "regional-pd"}))
		out := strings.Join(strings.Fields(w.platter("move pvc/data-db-0 --to-class regional --dry-run", 0)), " ")
		if !strings.Contains(out, "size 1Gi 10Gi") || !strings.Contains(out, "snapshot schedules daily none") {
			w.t.Errorf("got the plan %s", out)
		}
	}, func(w *world) {
		w.Cloud.AddReference("projects/sandbox/regions/us-central1/resourcePolicies/daily")
		w.set.Spec.VolumeClaimTemplates[0].Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("1Gi")
	}, ofClass("scheduled", map[string]string{"snapshot-schedules": "daily"}))
}

func TestChangesToThePVCDuringTheCopyAreCarriedOver(t *testing.T) {
	for _, moment := range []func(v1alpha1.VolumeMoveStatus) bool{
		entering(v1alpha1.Copying), at(v1alpha1.CreatingDisk), entering(v1alpha1.Switching),
	} {
		run(t, func(w *world) {
			w.when(moment, func() {
				w.makeGold()
				pvc := w.pvc(data)
				w.Update(pvc, func() { pvc.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("20Gi") })
			})
			w.applyToB()
			w.finish(zoneB)
			time.Sleep(time.Minute)
			disk, _ := w.Cloud.Disk(w.diskOf(data))
			if pvc := w.pvc(data); disk.SizeGiB != 20 || disk.IOPS != 4500 || pvc.Status.Capacity.Storage().String() != "20Gi" {
				t.Errorf("the disk has %d GiB and %d IOPS, and the PVC is %v", disk.SizeGiB, disk.IOPS, pvc)
			}
		}, hyperdisks)
	}
}

func TestAMovedDiskIsWhatTheDriverWouldHaveMade(t *testing.T) {
	run(t, func(w *world) {
		w.defaults.Extras = params.Extras{
			Labels:       params.LabelTemplates{"cost": "shop"},
			ResourceTags: []cloud.ResourceTag{{Parent: "123", Key: "env", Value: "prod"}},
		}
		w.defaults.DisableRegional = true
		w.startController()
		w.Create(fake.Class("regional", map[string]string{"type": "pd-ssd", "replication-type": "regional-pd"}))
		w.platter("move pvc/data-db-0 --to-class regional", 1, "Refused", "new regional disks are turned off")
		// The cloud refuses a tag that does not exist, which shows that it is asked for.
		w.platter("move pvc/data-db-0 --to-class ssd", 1, "Aborted", "env")
		w.Cloud.AddTag("123", "env", "prod")
		w.platter("move pvc/data-db-0 --to-class ssd", 0)
		if disk, _ := w.Cloud.Disk(w.diskOf(data)); disk.Labels["cost"] != "shop" {
			t.Errorf("the disk has the labels %v", disk.Labels)
		}
	})
}

func TestMoveChangesNothingWithoutAGoodRequest(t *testing.T) {
	run(t, func(w *world) {
		w.platter("move pod/db-0", 2, "say where to")
		w.platter("move pod/db-0 --to-zone "+zoneA, 2, "nothing to move")
		w.platter("move pod/db-9 --to-zone "+zoneB, 2, `there is no pod "db-9"`)
		w.platter("move sts/db --claim logs --to-class ssd", 2, `no disk of template "logs"`)
		w.platter("move finish pvc/data-db-0", 2, "matches no open move")
		if _, all, _ := w.platterFor(time.Hour, "move pod/db-0 --to-zone us-central1-z"); strings.Contains(all, "add") ||
			!strings.Contains(all, "there are such nodes in us-central1-a and us-central1-b") {
			t.Errorf("for a zone that does not exist: %s", all)
		}
		var plan struct {
			Moves []struct {
				VolumeMove  v1alpha1.VolumeMove
				Differences []struct{ Claim, What, From, To string }
			}
		}
		out := w.platter("move PVC/data-db-0 pvc/wal-db-0 --to-zone US-Central1-B --dry-run -o json", 0)
		w.must(json.Unmarshal([]byte(out), &plan))
		if len(plan.Moves) != 1 || len(plan.Moves[0].VolumeMove.Spec.Claims) != 2 ||
			plan.Moves[0].Differences[0].To != zoneB {
			t.Errorf("got the plan %+v", plan)
		}
		if w.move() != nil {
			t.Errorf("a move was created: %v", w.move())
		}
	})
}

func TestAStatefulSetMovesUpToTheFirstReplicaThatDoesNotComeBack(t *testing.T) {
	run(t, func(w *world) {
		const command = "move statefulset/db --claim data --to-class ssd --update-template"
		w.when(func(s v1alpha1.VolumeMoveStatus) bool { return s.Replica.Pod == "db-1" && s.Phase == v1alpha1.Stopping },
			func() { w.Cloud.SetLocation(zoneA, emulator.StockedOut) })
		w.platter(command, 1, "Aborted: no progress", "Stopped before 1 other replica")
		w.Cloud.SetLocation(zoneA, emulator.Up)
		w.AwaitReady("db-1")
		w.platterFor(10*time.Second, command) // as if interrupted
		w.platter(command, 0, "begun already", "has its new volumeClaimTemplates")
		w.platter("move finish sts/db", 0)
		templates := fake.Get[*appsv1.StatefulSet](w.Cluster, "db").Spec.VolumeClaimTemplates
		got := *templates[0].Spec.StorageClassName + " " + *templates[1].Spec.StorageClassName + " " +
			*w.pvc("data-db-2").Spec.StorageClassName + " " + *w.pvc("wal-db-2").Spec.StorageClassName
		if got != "ssd balanced ssd balanced" {
			t.Errorf("the classes of the templates and of db-2 are %s", got)
		}
		w.wantClean(zoneA, 0)
		w.WantNoLoss()
	}, replicas(3))
}

func TestListAndStatusShowTheStepUnderWay(t *testing.T) {
	run(t, func(w *world) {
		w.platter("move list", 0, "There are no moves")
		w.renewLease()
		w.applyToB()
		w.await(v1alpha1.Copying, "CreatingDisk")
		w.platter("move list", 0, "data-db-0,wal-db-0", "Copying", "CreatingDisk")
		w.renewLease()
		w.platter("move status pod/db-0", 0, "restoring 10 GiB for PVC", "Pod db-0 is down")
		var list v1alpha1.VolumeMoveList
		w.must(yaml.UnmarshalStrict([]byte(w.platter("move list -A -o yaml", 0)), &list))
		if len(list.Items) != 1 || list.Items[0].Kind != "VolumeMove" {
			t.Errorf("got %v", list)
		}
	})
}

func (w *world) renewLease() {
	lease := &coordinationv1.Lease{ObjectMeta: fake.Meta(state.RecoveryLease)}
	_ = w.Client.Delete(w.t.Context(), lease) // there may be none yet
	lease.Spec.RenewTime = new(metav1.NowMicro())
	w.Create(lease)
}

func TestNothingIsLeftWaitingForAControllerThatDoesNotRun(t *testing.T) {
	run(t, func(w *world) {
		w.stopController()
		w.platter("move pod/db-0 --to-zone "+zoneB, 2, "platter-recovery is not running")
		if w.move() != nil {
			w.t.Fatal("the move would stop the pod whenever the controller comes back")
		}
		w.startController()
		w.applyToB()
		w.await(v1alpha1.Moved, "")
		w.stopController()
		w.platter("move status move", 1, "platter-recovery is not running")
		w.platter("move abort move --discard-writes", 2, "platter-recovery is not running")
		w.startController()
		time.Sleep(time.Hour)
		w.wantStarts(2)
	})
}

func TestConditionsTimesAndTimeToLive(t *testing.T) {
	run(t, func(w *world) {
		want := func(m *v1alpha1.VolumeMove, conditions string) {
			t.Helper()
			var met []string
			for _, name := range []string{"Ready", "Moved", "Stalled", "Complete"} {
				if meta.IsStatusConditionTrue(m.Status.Conditions, name) {
					met = append(met, name)
				}
			}
			if got := strings.Join(met, " "); got != conditions {
				t.Errorf("in %s the conditions are %q, want %q", m.Status.Phase, got, conditions)
			}
		}
		allow := w.deny("create", &corev1.PersistentVolumeClaim{})
		w.apply(v1alpha1.VolumeMoveSpec{Claims: []string{data}, ToZone: zoneB, TTLSecondsAfterFinished: new(int32(3600))})
		want(w.await(v1alpha1.Preparing, "AdmissionDenied"), "Stalled")
		allow()
		want(w.await(v1alpha1.Copying, ""), "")
		want(w.await(v1alpha1.Moved, ""), "Ready Moved")
		w.ask(v1alpha1.Finish, false)
		m := w.await(v1alpha1.Finished, "")
		want(m, "Ready Moved Complete")
		if !m.Status.StartTime.Before(&m.Status.CompletionTime) || m.Status.StartTime.IsZero() {
			t.Errorf("it began at %v and ended at %v", m.Status.StartTime, m.Status.CompletionTime)
		}
		if time.Sleep(59 * time.Minute); w.move() == nil {
			t.Error("the move was deleted early")
		}
		if time.Sleep(2 * time.Minute); w.move() != nil {
			t.Error("the move has outlived its time")
		}
	})
}

func TestAPlanListsTheProjectOnlyIfItMayNotReadItsOwnDisks(t *testing.T) {
	run(t, func(w *world) {
		w.stopController()
		for _, lists := range []int{0, 1} {
			w.Cloud.ResetCalls()
			out := w.platter("move pod/db-0 --dry-run --to-class ssd", 0)
			if calls := w.Cloud.Calls(); calls["disks.aggregatedList"] != lists || strings.Contains(out, "Not checked") {
				t.Errorf("want %d lists and every disk checked, got the calls %v and:\n%s", lists, calls, out)
			}
			w.Cloud.FailNext("disks.get", 2, emulator.Fault{Refuse: emulator.ErrForbidden})
		}
	})
}
