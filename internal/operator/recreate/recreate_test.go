package recreate_test

import (
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/operatortest"
	"github.com/platter-csi/platter/internal/operator/recreate"
	"github.com/platter-csi/platter/pkg/emulator"
	fake "github.com/platter-csi/platter/test/fakecluster"
)

// cluster has the StatefulSet db, of two replicas that start side by side.
type cluster struct {
	*fake.Cluster
	t   *testing.T
	set *appsv1.StatefulSet
}

func withCluster(t *testing.T, templates []string, test func(c *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{fake.New(t, fake.Config{}), t, fake.StatefulSet("db", "balanced", 2, templates...)}
		c.set.Spec.PodManagementPolicy = appsv1.ParallelPodManagement
		c.Create(fake.Class("balanced", nil), c.set)
		c.AwaitReady("db-0", "db-1")
		test(c)
	})
}

func (c *cluster) start(afterWrite func(*fake.Process)) *fake.Process {
	p := c.NewProcess()
	if afterWrite != nil {
		p.AfterWrite = func() error { afterWrite(p); return nil }
	}
	p.ReconcileKey(client.ObjectKey{}, recreate.New(p.Env(operatortest.Policy())))
	return p
}

func (c *cluster) whileStopped(damage func()) {
	c.Update(c.set, func() { c.set.Spec.Replicas = new(int32(0)) })
	time.Sleep(2 * time.Minute)
	damage()
	c.Update(c.set, func() { c.set.Spec.Replicas = new(int32(2)) })
}

func (c *cluster) loseDisks(claims ...string) {
	c.whileStopped(func() {
		for _, claim := range claims {
			if err := c.Cloud.DeleteDisk(c.PV(claim).Spec.CSI.VolumeHandle); err != nil {
				c.t.Fatal(err)
			}
		}
	})
}

// wantKept fails if one of the PVCs is deleted within ten minutes.
func (c *cluster) wantKept(claims ...string) {
	c.t.Helper()
	began := time.Now().Truncate(time.Second)
	time.Sleep(10 * time.Minute)
	for _, name := range claims {
		claim := fake.Get[*corev1.PersistentVolumeClaim](c.Cluster, name)
		if claim == nil || claim.DeletionTimestamp != nil || !claim.CreationTimestamp.Time.Before(began) {
			c.t.Errorf("PVC %s was deleted", name)
		}
	}
}

func TestReplicasAreRecreatedOneAtATime(t *testing.T) {
	withCluster(t, []string{"data"}, func(c *cluster) {
		c.Update(c.set, func() { c.set.Spec.Template.Annotations = map[string]string{fake.NeverReady: "true"} })
		c.loseDisks("data-db-0", "data-db-1")
		c.start(nil)
		c.AwaitEvent("db-1", "once pod db-0 is ready")
		c.wantKept("data-db-1")
		c.Update(c.set, func() { c.set.Spec.Template.Annotations = nil })
		c.Delete(fake.Pod("db-0"))
		c.AwaitReady("db-0", "db-1")
		c.Await(time.Minute, func() error {
			marks := fake.Get[*appsv1.StatefulSet](c.Cluster, "db").Annotations
			return fake.Unless(len(marks) == 0, "marks are left: %v", marks)
		})
	})
}

func TestWholeReplicaIsRecreatedDespiteACrashAfterEachWrite(t *testing.T) {
	for crashAt, crashed := 1, true; crashed; crashAt++ {
		withCluster(t, []string{"data", "wal"}, func(c *cluster) {
			c.loseDisks("data-db-1", "wal-db-1")
			writes := 0
			p := c.start(func(p *fake.Process) {
				if writes++; writes == crashAt {
					p.Kill()
				}
			})
			c.wantKept("data-db-0", "wal-db-0")
			crashed = p.Context.Err() != nil
			p.Kill()
			c.start(nil)
			c.AwaitReady("db-0", "db-1")
		})
	}
}

func TestReplicaThatStillHasOneOfItsDisksIsNotRecreated(t *testing.T) {
	withCluster(t, []string{"data", "wal"}, func(c *cluster) {
		c.loseDisks("wal-db-1")
		c.start(nil)
		c.wantKept("data-db-1", "wal-db-1")
		c.AwaitEvent("db-1", "PVC data-db-1 still has its data")
	})
}

func TestStaticVolumeWithAWrongHandleIsNotRecreated(t *testing.T) {
	for handle, want := range map[string]string{
		"zones/" + fake.ZoneA + "/disks/by-hand": "/zones/" + fake.ZoneB + "/disks/by-hand still exists",
		"regions/us-central1/disks/by-hand":      "/zones/" + fake.ZoneB + "/disks/by-hand still exists",
		"zones/" + fake.ZoneB + "/disks/by-hnad": "nothing confirms that its data is gone",
	} {
		withCluster(t, []string{"data"}, func(c *cluster) {
			if _, err := c.Cloud.AddDisk(emulator.DiskSpec{Name: "by-hand", Zone: fake.ZoneB}); err != nil {
				c.t.Fatal(err)
			}
			c.whileStopped(func() {
				claim := fake.PVC("data-db-1", "balanced")
				volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "static"}, Spec: c.PV(claim.Name).Spec}
				volume.Spec.ClaimRef, claim.Spec.VolumeName = nil, volume.Name
				volume.Spec.CSI.VolumeHandle = "projects/" + c.Cloud.Project() + "/" + handle
				c.Delete(claim)
				time.Sleep(time.Minute)
				c.Create(volume, claim)
				time.Sleep(time.Minute)
			})
			c.start(nil)
			c.wantKept("data-db-1")
			c.AwaitEvent("db-1", want)
		})
	}
}

func TestNothingIsRecreatedWhileAZoneDoesNotAnswer(t *testing.T) {
	withCluster(t, []string{"data"}, func(c *cluster) {
		c.loseDisks("data-db-1")
		c.Cloud.SetLocation(fake.ZoneB, emulator.Unreachable)
		c.start(nil)
		c.wantKept("data-db-1")
		c.Cloud.SetLocation(fake.ZoneB, emulator.Up)
		c.AwaitReady("db-1")
	})
}

func TestReplicaDoesNotStartEmptyWhileAnotherIsBeingMoved(t *testing.T) {
	withCluster(t, []string{"data"}, func(c *cluster) {
		move := &v1alpha1.VolumeMove{ObjectMeta: fake.Meta("first")}
		c.Create(move)
		enter := func(phase v1alpha1.Phase) {
			move.Status.Phase, move.Status.Replica = phase, v1alpha1.Replica{Pod: "db-0", Workload: "StatefulSet/db"}
			if err := c.Client.Status().Update(c.t.Context(), move); err != nil {
				c.t.Fatal(err)
			}
		}
		enter(v1alpha1.Copying)
		c.loseDisks("data-db-1")
		c.start(nil)
		c.wantKept("data-db-1")
		c.AwaitEvent("db-1", "once pod db-0 has started again")
		// The moved pod may need this one to become ready, so its start is enough.
		enter(v1alpha1.Starting)
		c.AwaitReady("db-1")
	})
}
