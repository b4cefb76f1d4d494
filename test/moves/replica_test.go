package moves_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/recyclebin"
	"github.com/platter-csi/platter/pkg/emulator"
	fake "github.com/platter-csi/platter/test/fakecluster"
)

// These tests are of the first two rules: a replica's disks stay together, and the last good copy stays.

func TestAnAbortPutsAllOfAPodsDisksBackToOneInstant(t *testing.T) {
	run(t, func(w *world) {
		w.platter("move pvc/data-db-0 --to-class ssd", 0, "PVC wal-db-0 is copied as it is")
		time.Sleep(time.Minute)
		name := w.move().Name
		w.platter("move abort pod/db-0 --discard-writes", 0, "kubectl platter move undo "+name)
		w.wantClean(zoneA, 2)
		if start := w.lastStart(); !start.LostCommits() {
			t.Errorf("the pod has not gone back: %s", start)
		}
		discarded := w.lastStart().Acknowledged

		w.platter("move undo "+name, 0, "Moved")
		if start := w.lastStart(); !slices.Equal(start.Found, discarded) {
			t.Errorf("want the discarded commits %v back, but %s", discarded, start)
		}
		w.platter("move finish pod/db-0", 0, "kept until")
		time.Sleep(recyclebin.KeepFor - time.Hour)
		w.wantClean(zoneA, 2)
		time.Sleep(time.Hour)
		w.wantClean(zoneA, 0)
		w.wantNeverTornOrEmpty()
	})
}

func TestAnAbortThatWouldSplitAReplicaIsDeclined(t *testing.T) {
	run(t, func(w *world) {
		w.apply(v1alpha1.VolumeMoveSpec{Claims: []string{data}, ToClass: "ssd"})
		m := w.await(v1alpha1.Moved, "")
		// Version 0.1.0 left the other disks out of a change of class.
		m.Status.Volumes = m.Status.Volumes[:1]
		w.must(w.Client.Status().Update(w.t.Context(), m))
		w.platter("move abort move --discard-writes", 2, "PVC wal-db-0 of the same pod is not part of this move")
		w.wantStarts(2)
		w.platter("move finish move", 0, "Finished")
	})
}

func TestFinishIsRefusedUnlessTheNewDiskIsGood(t *testing.T) {
	for text, damage := range map[string]func(w *world){
		"is FAILED": func(w *world) { w.must(w.Cloud.SetDiskStatus(w.diskOf(wal), "FAILED")) },
		"is gone":   func(w *world) { w.must(w.Cloud.DeleteDisk(w.diskOf(wal))) },
	} {
		run(t, func(w *world) {
			w.applyToB()
			w.await(v1alpha1.Moved, "")
			damage(w)
			w.platter("move finish move", 2, "the new disk of PVC wal-db-0 "+text)
			w.platter("move abort move --discard-writes", 0, "Aborted")
			w.AwaitReady("db-0")
			w.wantNeverTornOrEmpty()
		})
	}
}

func TestFinishKeepsOldDisksThatMayBeTheOnlyGoodOnes(t *testing.T) {
	for name, damage := range map[string]func(w *world, old string){
		"the pod is not ready": func(w *world, _ string) {
			pod := fake.Pod("db-0")
			w.Update(pod, func() { metav1.SetMetaDataAnnotation(&pod.ObjectMeta, fake.NeverReady, "true") })
		},
		"an old disk has been attached since": func(w *world, old string) {
			w.must(w.Cloud.AttachDisk(old, w.Instance(fake.NodeA2), "by-hand"))
			w.must(w.Cloud.DetachDisk(old))
		},
		"the old zone is down": func(w *world, _ string) { w.breakZoneA() },
	} {
		run(t, func(w *world) {
			old := w.diskOf(data)
			w.applyToB()
			w.await(v1alpha1.Moved, "")
			damage(w, old)
			time.Sleep(5 * time.Second)
			w.platter("move finish move", 0, "move undo move")
			if disks := len(w.Cloud.Disks()); disks != 4 {
				t.Errorf("%s: %d disks are left, want both of each PVC", name, disks)
			}
		})
	}
}

func TestTheNewPVGetsTheSaferReclaimPolicy(t *testing.T) {
	wantRetain := func(w *world) {
		if policy := w.PV(data).Spec.PersistentVolumeReclaimPolicy; policy != corev1.PersistentVolumeReclaimRetain {
			t.Errorf("the new PV has the policy %s", policy)
		}
	}
	run(t, func(w *world) {
		class := fake.Class("kept", nil)
		class.ReclaimPolicy = new(corev1.PersistentVolumeReclaimRetain)
		w.Create(class)
		w.platter("move pvc/data-db-0 --to-class kept", 0, "reclaim policy   Delete")
		w.finish(zoneA)
		wantRetain(w)
	})
	run(t, func(w *world) {
		w.platter("move pvc/data-db-0 --to-class ssd", 0)
		w.platter("move finish pvc/data-db-0", 0, "has the Retain policy")
		wantRetain(w)
		w.scale(0)
		time.Sleep(2 * recyclebin.KeepFor)
		if disks := len(w.Cloud.Disks()); disks != 4 {
			t.Errorf("%d disks are left, want the retained ones too", disks)
		}
	}, retained)
}

func TestAPolicyThatIsSetOnTheNewPVStays(t *testing.T) {
	run(t, func(w *world) {
		w.applyToB()
		w.await(v1alpha1.Moved, "")
		pv := w.PV(data)
		w.Update(pv, func() { pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain })
		w.Delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: fake.Namespace}})
		time.Sleep(5 * time.Minute)
		disks := w.Cloud.Disks()
		if len(disks) != 1 || disks[0].Path() != pv.Spec.CSI.VolumeHandle || len(w.Cloud.Snapshots()) > 0 || w.move() != nil {
			t.Errorf("want only the retained disk after the namespace has gone, got %v and move %v", disks, w.move())
		}
	})
}

func TestFinishSparesADiskThatAnotherPVNames(t *testing.T) {
	run(t, func(w *world) {
		second := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "second"}, Spec: w.PV(data).Spec}
		second.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "elsewhere", Name: "inspect"}
		w.applyToB()
		w.await(v1alpha1.Moved, "")
		w.Create(second)
		w.platter("move finish move", 0, "while PV second refers to it", "Finished")
		time.Sleep(time.Hour)
		if _, kept := w.Cloud.Disk(second.Spec.CSI.VolumeHandle); !kept {
			w.t.Fatal("the disk was deleted")
		}
		w.Delete(second)
		w.wantClean(zoneB, 0)
	})
}

func TestAnOldDiskThatWasAttachedMeanwhileIsCopiedAgain(t *testing.T) {
	run(t, func(w *world) {
		old := w.diskOf(data)
		w.when(entering(v1alpha1.Switching), func() { _ = w.Cloud.AttachDisk(old, w.Instance(fake.NodeA2), "by-hand") })
		w.applyToB()
		w.await(v1alpha1.Copying, "still attached to "+fake.NodeA2)
		w.must(w.Cloud.DetachDisk(old))
		m := w.await(v1alpha1.Moved, "")
		disk, _ := w.Cloud.Disk(w.diskOf(data))
		if v := m.Status.Volumes[0]; len(v.Snapshots) != 3 || !strings.HasSuffix(disk.SourceSnapshot, v.Snapshots[2]) {
			t.Errorf("the new disk is from %s, and the snapshots are %v", disk.SourceSnapshot, v.Snapshots)
		}
		w.finish(zoneB)
	})
}

func TestADeclinedAbortStopsNothingAndStaysDeclined(t *testing.T) {
	run(t, func(w *world) {
		// The binder may not have marked the old PV as Released yet, and the new one may be lost.
		w.applyToB()
		w.await(v1alpha1.Moved, "")
		w.stopController()
		pv := w.PV(data)
		w.Delete(pv)
		w.Update(pv, func() { pv.Finalizers = nil })
		w.startController()
		w.platter("move abort move", 2, "abort with --discard-writes")
		w.platter("move finish move", 2, "kubectl platter adopt pvc/data-db-0")
		w.platter("adopt pvc/data-db-0", 0, "Bound again")

		w.Cloud.SetLocation(zoneA, emulator.Unreachable)
		w.ask(v1alpha1.Abort, true)
		w.await(v1alpha1.Moved, "OldDiskUnusable")
		w.Cloud.SetLocation(zoneA, emulator.Up)
		time.Sleep(time.Hour)
		m := w.move()
		w.Update(m, func() { m.Spec.OwnersPaused = true })
		w.Delete(m)
		w.startController()
		time.Sleep(time.Hour)
		w.wantStarts(2)

		w.platter("move abort move --discard-writes", 0)
		w.wantClean(zoneA, 2)
	})
}

func TestAnAbortThatIsHeldUpLapses(t *testing.T) {
	run(t, func(w *world) {
		w.applyToB()
		w.await(v1alpha1.Moved, "")
		budget := w.closeBudget()
		w.ask(v1alpha1.Abort, true)
		w.await(v1alpha1.Moved, "the abort could not begin")
		w.Delete(budget)
		time.Sleep(time.Hour)
		w.wantStarts(2)
		w.platter("move finish move", 0)
		w.wantClean(zoneB, 0)
	})
}

func TestAnAbortYieldsToAPodThatStartsFirst(t *testing.T) {
	run(t, func(w *world) {
		w.applyToB()
		w.await(v1alpha1.Starting, "")
		w.when(entering(v1alpha1.Reverting), func() { time.Sleep(time.Minute) })
		w.ask(v1alpha1.Abort, false)
		w.await(v1alpha1.Moved, "WouldLoseWrites")
		w.wantStarts(2)
		w.finish(zoneB)
	})
}

func TestAMoveEndsAfterItsStatefulSetHasDeletedThePVCs(t *testing.T) {
	deletesPVCs := func(w *world) {
		w.set.Spec.PersistentVolumeClaimRetentionPolicy = &appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{
			WhenScaled: appsv1.DeletePersistentVolumeClaimRetentionPolicyType,
		}
	}
	for name, end := range map[string]func(w *world){
		"finish": func(w *world) { w.platter("move finish move", 0, "kept until") },
		"delete": func(w *world) { w.Delete(w.move()) },
		"abort": func(w *world) {
			w.platter("move abort move", 2, "created again on another disk")
			w.platter("move abort move --discard-writes", 0)
			w.AwaitReady("db-0")
			if start := w.lastStart(); start.Torn() || start.Empty() {
				t.Errorf("want the old data, but %s", start)
			}
		},
	} {
		run(t, func(w *world) {
			old := w.diskOf(data)
			w.applyToB()
			w.await(v1alpha1.Moved, "")
			w.scale(0)
			w.scale(1)
			end(w)
			time.Sleep(5 * time.Minute)
			if m := w.move(); (m != nil && !m.Status.Phase.Final()) || w.CommitOn(old) == 0 {
				t.Errorf("%s: the move has not ended, or the old data is gone: %v", name, m)
			}
			w.wantClean(zoneA, 2)
		}, deletesPVCs)
	}
}

func TestDeletingAMoveAbortsItOnlyBeforeTheSwitch(t *testing.T) {
	run(t, func(w *world) {
		w.applyToB()
		w.Delete(w.await(v1alpha1.Copying, "CreatingDisk"))
		w.wantClean(zoneA, 0)
		w.WantNoLoss()
	})
	run(t, func(w *world) {
		w.applyToB()
		w.Delete(w.await(v1alpha1.Moved, ""))
		w.await(v1alpha1.Moved, "still holds the old disks")
		w.platter("move finish move", 0)
		w.wantClean(zoneB, 0)
	})
}

func TestADeletedMoveLeavesNothingThatWasStillQueuedInTheCloud(t *testing.T) {
	for method, step := range map[string]string{"disks.insert": "CreatingDisk", "snapshots.insert": "Snapshotting"} {
		run(t, func(w *world) {
			w.when(entering(v1alpha1.Stopping), func() { w.fault(method, emulator.Fault{Stall: 5 * time.Minute}) })
			w.applyToB()
			m := w.await(v1alpha1.Copying, step)
			time.Sleep(10 * time.Second)
			w.Delete(m)
			time.Sleep(10 * time.Minute)
			w.wantClean(zoneA, 0)
		})
	}
}

func TestAPVCThatSomeoneElseCreatesIsLeftAlone(t *testing.T) {
	run(t, func(w *world) {
		w.scale(0)
		w.when(entering(v1alpha1.Switching), func() {
			pvc, stranger := w.pvc(data), fake.PVC(data, "balanced")
			w.Update(pvc, func() { pvc.Finalizers = nil })
			stranger.Spec.VolumeName = "elsewhere"
			w.Create(stranger)
		})
		w.applyToB()
		w.await(v1alpha1.Switching, "ClaimReplaced")
		time.Sleep(time.Hour)
		w.Delete(w.pvc(data))
		w.await(v1alpha1.Moved, "")
		w.scale(1)
		w.finish(zoneB)
	})
}

func TestAPVCThatItsOwnerDeletesIsNotBroughtBack(t *testing.T) {
	run(t, func(w *world) {
		w.closeBudget()
		w.applyToB()
		w.await(v1alpha1.Preparing, "DisruptionBudget")
		w.Delete(w.set)
		w.Delete(w.pvc(data))
		w.await(v1alpha1.Aborted, "someone else has deleted PVC data-db-0")
		time.Sleep(time.Minute)
		if disks := w.Cloud.Disks(); len(disks) != 1 {
			t.Errorf("want only the disk of %s, got %v", wal, disks)
		}
	})
}

func TestAJournalReachesOnlyItsOwnData(t *testing.T) {
	for name, edit := range map[string]func(*v1alpha1.MovedVolume, *corev1.PersistentVolume){
		"another's old PV": func(v *v1alpha1.MovedVolume, pv *corev1.PersistentVolume) { v.Source.Volume = pv.Name },
		"another's new PV": func(v *v1alpha1.MovedVolume, pv *corev1.PersistentVolume) { v.Target.Volume = pv.Name },
		"another's disk": func(v *v1alpha1.MovedVolume, pv *corev1.PersistentVolume) {
			v.Target.Disk = pv.Spec.CSI.VolumeHandle
		},
		"another's snapshot": func(v *v1alpha1.MovedVolume, _ *corev1.PersistentVolume) { v.Snapshots = []string{"backup"} },
		"another's final snapshot": func(v *v1alpha1.MovedVolume, _ *corev1.PersistentVolume) {
			v.FinalSnapshot = "backup"
		},
		"a snapshot by a path": func(v *v1alpha1.MovedVolume, _ *corev1.PersistentVolume) {
			v.Snapshots = append(v.Snapshots, v.Target.Volume+"-/../backup")
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(w *world) {
				w.applyToB()
				m := w.await(v1alpha1.Moved, "")
				edit(&m.Status.Volumes[0], w.PV("data-db-1"))
				w.must(w.Client.Status().Update(w.t.Context(), m))
				w.ask(v1alpha1.Abort, true)
				w.await(v1alpha1.Moved, "InvalidJournal")
				w.wantStarts(3)
			}, replicas(2))
		})
	}
}

func TestAJournalDoesNotReachAnEarlierPVOfTheSamePVCName(t *testing.T) {
	for _, phase := range []v1alpha1.Phase{v1alpha1.Preparing, v1alpha1.Moved} {
		run(t, func(w *world) {
			earlier := w.PV(data)
			w.replacePVCs()
			w.when(entering(phase), w.stopController)
			w.applyToB()
			m := w.await(phase, "")
			m.Status.Volumes[0].Source.Volume, m.Status.Volumes[0].SourceDiskUID = earlier.Name, ""
			w.must(w.Client.Status().Update(w.t.Context(), m))
			if phase == v1alpha1.Moved {
				w.ask(v1alpha1.Abort, true)
			}
			before := fake.Get[*corev1.PersistentVolume](w.Cluster, earlier.Name)
			w.startController()
			time.Sleep(time.Hour)
			after := fake.Get[*corev1.PersistentVolume](w.Cluster, earlier.Name)
			if after.ResourceVersion != before.ResourceVersion {
				t.Errorf("in %s the move has changed the earlier PV: %v", phase, after)
			}
		}, retained)
	}
}

func TestAMoveTakesAllOfAStoppedReplicaWhileADebugPodMountsOnePVC(t *testing.T) {
	for _, target := range []string{"pvc/" + data, "pod/debug", "statefulset/db"} {
		run(t, func(w *world) {
			w.scale(0)
			w.Create(fake.Pod("debug", data))
			w.AwaitReady("debug")
			w.platterFor(10*time.Minute, "move "+target+" --to-zone "+zoneB)
			if m := w.move(); m == nil || len(m.ClaimNames()) != 2 {
				t.Fatalf("a move of %s does not take both PVCs: %+v", target, m)
			}
			if debug := fake.Get[*corev1.Pod](w.Cluster, "debug"); debug != nil {
				w.Delete(debug)
			}
			w.await(v1alpha1.Moved, "")
			w.Create(fake.Pod("debug", data))
			w.AwaitReady("debug")
			w.platter("move abort pvc/"+data, 2, "loses what was written")
			if disk := w.diskOf(wal); !strings.Contains(disk, zoneB) {
				t.Errorf("PVC %s is on %s", wal, disk)
			}
		})
	}
}

func TestAMoveTakesAllDisksOfADeploymentWithoutAPod(t *testing.T) {
	run(t, func(w *world) {
		pod, web := fake.Pod("web", "files", "index"), &appsv1.Deployment{ObjectMeta: fake.Meta("web")}
		web.Spec.Template.Spec = pod.Spec
		w.Create(fake.PVC("files", "balanced"), fake.PVC("index", "balanced"), web, pod)
		w.AwaitReady("web")
		w.Delete(pod)
		time.Sleep(time.Minute)
		w.platter("move pvc/index --to-zone "+zoneB, 0, "files")
		if disk := w.diskOf("files"); !strings.Contains(disk, zoneB) {
			t.Errorf("PVC files is on %s", disk)
		}
	})
}
