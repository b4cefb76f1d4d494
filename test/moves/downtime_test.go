package moves_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/move"
	"github.com/platter-csi/platter/internal/operator/swap"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/emulator"
	fake "github.com/platter-csi/platter/test/fakecluster"
)

// These tests are of the third rule: no pod stops before all has been checked, and none stays down.

func (w *world) deny(verb string, kind any) (allow func()) {
	w.SetAdmission(func(r fake.Request) error {
		if r.Verb == verb && fmt.Sprintf("%T", r.Object) == fmt.Sprintf("%T", kind) {
			return errors.New("company policy")
		}
		return nil
	})
	return func() { w.SetAdmission(nil) }
}

func (w *world) takeSnapshots(n int) (ids []cloud.SnapshotID) {
	client := w.NewProcess().Cloud
	disk, err := cloud.ParseDiskID(w.diskOf(data))
	w.must(err)
	for i := range n {
		id := cloud.SnapshotID{Project: disk.Project, Kind: cloud.Snapshots, Name: fmt.Sprint("hourly-", i)}
		_, err := client.EnsureSnapshot(w.t.Context(), id, cloud.SnapshotSpec{Disk: disk})
		w.must(err)
		_, err = client.AwaitSnapshot(w.t.Context(), id)
		w.must(err)
		ids = append(ids, id)
	}
	return ids
}

func TestThePodRunsUntilAnObstacleIsGone(t *testing.T) {
	obstacles := map[string]func(*world) (remove func()){
		"DisruptionBudget": func(w *world) func() {
			budget := w.closeBudget()
			return func() { w.Delete(budget) }
		},
		"AdmissionDenied: the move has to create PVC": func(w *world) func() {
			return w.deny("create", &corev1.PersistentVolumeClaim{})
		},
		"AdmissionDenied: the move has to delete PVC": func(w *world) func() {
			return w.deny("delete", &corev1.PersistentVolumeClaim{})
		},
		"AdmissionDenied: the move has to create PV ": func(w *world) func() {
			return w.deny("create", &corev1.PersistentVolume{})
		},
		"ForeignFinalizer": func(w *world) func() {
			pvc := w.pvc(wal)
			w.Update(pvc, func() { pvc.Finalizers = append(pvc.Finalizers, "example.com/purge") })
			return func() { w.Update(pvc, func() { pvc.Finalizers = pvc.Finalizers[:1] }) }
		},
		"PauseOwners: pause Argo CD": func(w *world) func() {
			pvc := w.pvc(wal)
			w.Update(pvc, func() { pvc.Annotations["argocd.argoproj.io/tracking-id"] = "shop" })
			return func() { w.platter("move continue move", 0, "Resume what you paused") }
		},
		"CloudExhausted: create a pd-balanced disk of 10 GiB in us-central1-b": func(w *world) func() {
			w.Cloud.SetLocation(zoneB, emulator.StockedOut)
			return func() { w.Cloud.SetLocation(zoneB, emulator.Up) }
		},
		// The nodes and the PVCs have 50 GiB, so either new disk alone would fit.
		"SSD_TOTAL_GB": func(w *world) func() {
			w.Cloud.SetQuota(emulator.DefaultRegion, "SSD_TOTAL_GB", 65)
			return func() { w.Cloud.SetQuota(emulator.DefaultRegion, "SSD_TOTAL_GB", 70) }
		},
		"snapshot disk": func(w *world) func() {
			w.fault("snapshots.insert", emulator.Fault{LeaveFailed: true})
			return func() { w.Cloud.SetFaults(nil) }
		},
		"SnapshotRateLimit": func(w *world) func() {
			w.takeSnapshots(6)
			return func() {}
		},
	}
	for text, obstruct := range obstacles {
		t.Run(text, func(t *testing.T) {
			run(t, func(w *world) {
				remove := obstruct(w)
				w.applyToB()
				w.await(v1alpha1.Preparing, text)
				time.Sleep(2 * swap.Patience)
				w.wantStarts(1)
				remove()
				w.finish(zoneB)
			})
		})
	}
}

func TestEveryOwnerThatMightReplaceThePVCIsNamed(t *testing.T) {
	operator := []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: "postgres"}}
	for text, own := range map[string]func(*world){
		"owns StatefulSet db": func(w *world) { w.Update(w.set, func() { w.set.OwnerReferences = operator }) },
		"owns PVC wal-db-0": func(w *world) {
			pvc := w.pvc(wal)
			w.Update(pvc, func() { pvc.OwnerReferences = operator })
		},
	} {
		run(t, func(w *world) {
			owner := &corev1.ConfigMap{ObjectMeta: fake.Meta("postgres")}
			w.Create(owner)
			operator[0].UID = owner.UID
			own(w)
			w.platter("move pod/db-0 --to-zone "+zoneB, 1, "Before anything stops", text, "move continue")
			w.wantStarts(1)
			w.platter("move pod/db-0 --to-zone "+zoneB+" --owners-paused", 0, "begun already", "Resume what you paused")
			w.platter("move abort pod/db-0 --dry-run", 0, "pause once more")
		})
	}
}

func TestAResourceQuotaBelowUseIsFoundWhileThePodRuns(t *testing.T) {
	for hard, phase := range map[string]v1alpha1.Phase{"15Gi": v1alpha1.Refused, "20Gi": v1alpha1.Moved} {
		run(t, func(w *world) {
			w.Create(&corev1.ResourceQuota{ObjectMeta: fake.Meta("storage"), Spec: corev1.ResourceQuotaSpec{
				Hard: corev1.ResourceList{corev1.ResourceRequestsStorage: resource.MustParse(hard)},
			}})
			time.Sleep(time.Minute)
			w.applyToB()
			if w.await(phase, ""); phase == v1alpha1.Refused {
				w.await(phase, "ResourceQuota storage allows 15Gi")
				w.wantStarts(1)
			}
		})
	}
}

func TestAResourceQuotaOfTheNewClassMustHaveRoom(t *testing.T) {
	for hard, phase := range map[string]v1alpha1.Phase{"9Gi": v1alpha1.Refused, "10Gi": v1alpha1.Moved} {
		run(t, func(w *world) {
			w.Create(&corev1.ResourceQuota{ObjectMeta: fake.Meta("ssd"), Spec: corev1.ResourceQuotaSpec{
				Hard: corev1.ResourceList{"ssd.storageclass.storage.k8s.io/requests.storage": resource.MustParse(hard)},
			}})
			w.apply(v1alpha1.VolumeMoveSpec{Claims: []string{data}, ToClass: "ssd"})
			w.await(phase, "")
		})
	}
}

func TestAResourceQuotaWithScopesIsHeldAgainstWhatItCovers(t *testing.T) {
	type spec = corev1.ResourceQuotaSpec
	selecting := func(scope corev1.ResourceQuotaScope, op corev1.ScopeSelectorOperator, value string) spec {
		return spec{ScopeSelector: &corev1.ScopeSelector{MatchExpressions: []corev1.ScopedResourceSelectorRequirement{
			{ScopeName: scope, Operator: op, Values: []string{value}},
		}}}
	}
	for _, c := range []struct {
		resource corev1.ResourceName
		spec     spec
		want     v1alpha1.Phase
	}{
		{"pods", selecting("PriorityClass", "In", "high"), v1alpha1.Refused},
		{"pods", selecting("PriorityClass", "NotIn", "high"), v1alpha1.Moved},
		{"pods", spec{Scopes: []corev1.ResourceQuotaScope{"NotTerminating"}}, v1alpha1.Refused},
		{"pods", spec{Scopes: []corev1.ResourceQuotaScope{"Terminating"}}, v1alpha1.Moved},
		{"requests.cpu", spec{}, v1alpha1.Refused},
		{"requests.nvidia.com/gpu", spec{}, v1alpha1.Moved},
		{"requests.storage", selecting("VolumeAttributesClass", "In", "gold"), v1alpha1.Preparing},
		{"requests.storage", selecting("VolumeAttributesClass", "NotIn", "gold"), v1alpha1.Refused},
	} {
		run(t, func(w *world) {
			c.spec.Hard = corev1.ResourceList{c.resource: resource.MustParse("0")}
			w.Create(&corev1.ResourceQuota{ObjectMeta: fake.Meta("lowered"), Spec: c.spec})
			time.Sleep(time.Minute)
			w.applyToB()
			if w.await(c.want, ""); c.want == v1alpha1.Refused {
				w.await(c.want, "ResourceQuota lowered")
			}
		}, func(w *world) {
			pod := &w.set.Spec.Template.Spec
			pod.PriorityClassName = "high"
			pod.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m")}
		})
	}
}

func TestAPolicyAgainstTheNextPodIsFoundWhileThePodRuns(t *testing.T) {
	run(t, func(w *world) {
		w.backUp()
		w.SetAdmission(func(r fake.Request) error {
			pod, isPod := r.Object.(*corev1.Pod)
			return fake.Unless(!isPod || r.Verb != "create" || pod.Labels["team"] != "", "a pod needs the label team")
		})
		for _, command := range []string{"move pod/db-0 --to-class ssd", "restore pod/db-0 --from nightly"} {
			w.platter(command, 2, "pod db-0 would stay down", "a pod needs the label team")
			w.platter(command+" --dry-run --skip-pod-check", 0)
		}
		w.Delete(w.pvc(data))
		w.platter("adopt pod/db-0", 2, "safe under the Retain policy", "a pod needs the label team")
		w.wantStarts(1)
		w.Update(w.set, func() { w.set.Spec.Template.Labels["team"] = "shop" })
		w.platter("adopt pod/db-0", 0)
		w.wantStarts(2)
	})
}

func TestAKeyThatCannotBeUsedEndsTheMoveWhileThePodRuns(t *testing.T) {
	const key = "projects/sandbox/locations/us-central1/keyRings/r/cryptoKeys/k"
	run(t, func(w *world) {
		w.Create(fake.Class("encrypted", map[string]string{"disk-encryption-kms-key": key}))
		w.Cloud.DisableKey(key)
		w.platter("move pvc/data-db-0 --to-class encrypted", 1, "Aborted", key)
		w.wantStarts(1)
		w.wantClean(zoneA, 0)
	})
}

func TestTheLastSnapshotOfTheHourIsKeptForTheFinalCopy(t *testing.T) {
	run(t, func(w *world) {
		w.takeSnapshots(5)
		began := time.Now()
		w.applyToB()
		w.finish(zoneB)
		if took := w.lastStart().At.Sub(began); took > 5*time.Minute {
			t.Errorf("the pod was back after %s", took)
		}
	})
}

func TestAMoveThatCannotGoOnGoesBackByItself(t *testing.T) {
	for _, c := range []struct {
		name   string
		reason v1alpha1.Reason
		within time.Duration
		fault  func(*world)
	}{
		{"stock-out", v1alpha1.NoProgress, swap.Patience + 3*time.Minute, func(w *world) {
			w.Cloud.SetLocation(zoneB, emulator.StockedOut)
		}},
		{"the new zone hangs", v1alpha1.NoProgress, swap.Patience + 3*time.Minute, func(w *world) {
			w.Cloud.SetLocation(zoneB, emulator.Hanging)
		}},
		{"the insert never starts", v1alpha1.NoProgress, swap.Patience + 3*time.Minute, func(w *world) {
			w.fault("disks.insert", emulator.Fault{Stall: 15 * time.Minute})
		}},
		{"a refusal for good", v1alpha1.CloudRefused, 2 * time.Minute, func(w *world) {
			w.fault("disks.insert", emulator.Fault{Refuse: &emulator.Error{Status: 400, Reason: "invalid", Message: "no"}})
		}},
		{"one disk cannot be attached", v1alpha1.NoProgress, swap.Patience + 5*time.Minute, func(w *world) {
			disk := w.move().Status.Volumes[0].Target.Disk
			w.Cloud.SetFaults(func(call emulator.Call) (fault emulator.Fault) {
				if call.Method == "instances.attachDisk" && call.Subject[len(call.Subject)-36:] == disk[len(disk)-36:] {
					fault.Refuse = &emulator.Error{Status: 400, Reason: "badRequest", Message: "not on this machine"}
				}
				return fault
			})
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			run(t, func(w *world) {
				var stopped time.Time
				w.when(entering(v1alpha1.Stopping), func() {
					stopped = time.Now()
					w.Cloud.ResetCalls()
					c.fault(w)
				})
				w.applyToB()
				w.Await(time.Hour, func() error { return fake.Unless(len(w.Starts()) == 2, "%+v", w.move().Status) })
				if down := time.Since(stopped); down > c.within {
					t.Errorf("the pod was down for %s", down)
				}
				if restores := w.Cloud.Calls()["disks.insert"]; restores > 2*5 && c.name == "stock-out" {
					t.Errorf("%d restores of two snapshots leave none for the hour", restores)
				}
				w.Cloud.SetLocation(zoneB, emulator.Up)
				m := w.await(v1alpha1.Aborted, string(c.reason))
				if !meta.IsStatusConditionTrue(m.Status.Conditions, v1alpha1.ConditionStalled) {
					t.Errorf("the conditions do not show the failure: %v", m.Status.Conditions)
				}
				time.Sleep(20 * time.Minute)
				w.WantNoLoss()
				inBin := 0
				if c.name == "one disk cannot be attached" {
					inBin = 1
				}
				w.wantClean(zoneA, inBin)
			})
		})
	}
}

func TestALimitThatDeletedSnapshotsHideStopsThePodOnlyBriefly(t *testing.T) {
	run(t, func(w *world) {
		for _, id := range w.takeSnapshots(5) {
			w.must(w.NewProcess().Cloud.DeleteSnapshot(w.t.Context(), id))
		}
		w.applyToB()
		stopped := w.await(v1alpha1.Copying, "").Status.PhaseSince
		w.await(v1alpha1.Aborted, "SnapshotRateLimit")
		w.wantClean(zoneA, 0)
		if down := w.lastStart().At.Sub(stopped.Time); down > time.Minute {
			t.Errorf("the pod was down for %s", down)
		}
	})
}

func TestALongRestoreIsProgressEvenAcrossARestart(t *testing.T) {
	run(t, func(w *world) {
		w.when(entering(v1alpha1.Stopping), func() { w.fault("disks.insert", emulator.Fault{Slow: 2 * time.Hour}) })
		w.applyToB()
		w.await(v1alpha1.Copying, "CreatingDisk")
		time.Sleep(30 * time.Minute)
		w.stopController()
		time.Sleep(30 * time.Minute)
		w.startController()
		w.finish(zoneB)
	})
}

func TestAMoveGoesOnIfTheOldZoneDiesAfterTheFinalSnapshot(t *testing.T) {
	for _, moment := range []func(v1alpha1.VolumeMoveStatus) bool{
		at(v1alpha1.CreatingDisk), entering(v1alpha1.Switching),
	} {
		run(t, func(w *world) {
			w.when(func(s v1alpha1.VolumeMoveStatus) bool {
				return moment(s) && s.Volumes[0].FinalSnapshot != "" && s.Volumes[1].FinalSnapshot != ""
			}, w.breakZoneA)
			w.applyToB()
			w.await(v1alpha1.Moved, "")
			w.wantStarts(2)
			w.WantNoLoss()
		})
	}
}

func TestAnOlderSnapshotIsUsedOnlyWithConsent(t *testing.T) {
	for _, phase := range []v1alpha1.Phase{v1alpha1.Stopping, v1alpha1.Copying} {
		run(t, func(w *world) {
			old := w.diskOf(data)
			w.when(entering(phase), w.breakZoneA)
			// Consent that is given beforehand does not count.
			w.apply(v1alpha1.VolumeMoveSpec{Claims: []string{data}, ToZone: zoneB, AcceptStaleCopy: true})
			w.await(phase, "StaleCopyOffered: us-central1-a does not answer")
			time.Sleep(time.Hour)
			w.platter("move continue move", 2, "--accept-stale-copy")
			w.platter("move continue move --accept-stale-copy", 0, "Moved")
			w.wantNeverTornOrEmpty()
			w.platter("move finish move", 0, "kept until")
			w.Cloud.SetLocation(zoneA, emulator.Up)
			if time.Sleep(time.Hour); w.CommitOn(old) == 0 {
				t.Error("the disk with the later writes is gone")
			}
		}, oneDisk)
	}
}

func TestOlderSnapshotsOfSeveralDisksAreNotOffered(t *testing.T) {
	run(t, func(w *world) {
		w.when(entering(v1alpha1.Copying), w.breakZoneA)
		w.applyToB()
		w.await(v1alpha1.Aborted, "us-central1-a does not answer")
		w.wantNeverTornOrEmpty()
	})
}

func TestAMoveWhosePodNeverGetsReadySaysSoAndCanBeEnded(t *testing.T) {
	for _, end := range []string{"finish move", "abort move --discard-writes"} {
		run(t, func(w *world) {
			w.Update(w.set, func() { w.set.Spec.Template.Annotations = map[string]string{fake.NeverReady: "true"} })
			w.applyToB()
			w.await(v1alpha1.Starting, "PodNotReady")
			w.platter("move status move", 1, "has not become ready")
			w.platter("move "+end, 0, "kept until")
		})
	}
}

func TestAMoveThatIsNeverFinishedShowsInTheMetricsAndNamesEveryPVC(t *testing.T) {
	run(t, func(w *world) {
		w.applyToB()
		if claims := w.await(v1alpha1.Moved, "").Status.Claims; claims != data+","+wal {
			w.t.Errorf("kubectl get volumemoves would show the PVCs %q", claims)
		}
		time.Sleep(10 * time.Minute)
		registry := prometheus.NewRegistry()
		registry.MustRegister(move.Metrics{Cache: w.Client})
		families, err := registry.Gather()
		w.must(err)
		got := map[string]float64{}
		for _, family := range families {
			got[family.GetName()] = family.GetMetric()[0].GetGauge().GetValue()
		}
		if got["platter_recovery_moves"] != 1 || got["platter_recovery_oldest_unfinished_move_seconds"] < 600 {
			w.t.Errorf("want one move that has waited for ten minutes, got %v", got)
		}
	})
}

func TestReplicasMoveOneAtATime(t *testing.T) {
	run(t, func(w *world) {
		w.platter("move statefulset/db --to-zone "+zoneB+" --wait=false", 0)
		w.Await(time.Hour, func() error {
			down, moved := 0, 0
			for i, m := range fake.List[*v1alpha1.VolumeMove](w.Cluster) {
				if !w.Ready(fmt.Sprint("db-", i)) {
					down++
				}
				if m.Status.Phase == v1alpha1.Moved {
					moved++
				}
			}
			if down > 1 {
				w.t.Fatal("two replicas are down")
			}
			return fake.Unless(moved == 3, "%d have moved", moved)
		})
		w.platter("move finish statefulset/db", 0)
		w.wantClean(zoneB, 0)
		w.WantNoLoss()
	}, replicas(3), func(w *world) { w.set.Spec.PodManagementPolicy = "Parallel" })
}

func TestAnAbortAwaitsItsTurn(t *testing.T) {
	run(t, func(w *world) {
		w.platter("move pod/db-0 --to-zone "+zoneB, 0)
		w.platter("move pod/db-1 --to-zone "+zoneB+" --wait=false", 0)
		w.await(v1alpha1.Copying, "")
		w.platter("move abort pod/db-0 --discard-writes", 0, "pod db-1 is not back", "Aborted")
		w.AwaitReady("db-0")
		if last := w.lastStart(); last.Pod.Name != "db-0" || !w.Ready("db-1") {
			w.t.Errorf("db-0 did not wait for db-1: %v", w.Starts())
		}
	}, replicas(2))
}

func TestARefusalReadsNothingFromTheCloud(t *testing.T) {
	run(t, func(w *world) {
		w.Cloud.ResetCalls()
		w.apply(v1alpha1.VolumeMoveSpec{Claims: []string{"missing"}, ToZone: zoneB})
		w.await(v1alpha1.Refused, "has no PVC missing")
		if calls := w.Cloud.Calls(); len(calls) > 0 {
			t.Errorf("got the calls %v", calls)
		}
	})
}

func TestAMoveToADiskTypeThatNoNodeCanAttachStopsNoPod(t *testing.T) {
	run(t, func(w *world) {
		for _, node := range fake.List[*corev1.Node](w.Cluster) {
			w.Update(node, func() { node.Labels[corev1.LabelInstanceTypeStable] = "e2-standard-4" })
		}
		w.Create(fake.Class("hyperdisk", map[string]string{"type": "hyperdisk-balanced"}))
		w.platter("move pod/db-0 --to-class hyperdisk", 2, "can attach")
		w.apply(v1alpha1.VolumeMoveSpec{Claims: []string{data}, ToClass: "hyperdisk"})
		w.await(v1alpha1.Refused, "can attach")
		w.wantStarts(1)
		w.wantClean(zoneA, 0)
	})
}
