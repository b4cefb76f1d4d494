//go:build e2e

package backup_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
	"github.com/platter-csi/platter/test/e2e/postgres"
)

// snapshots maps the name of a claim template to the VolumeSnapshot of db-0's PVC.
type snapshots map[string]string

// members waits until the VolumeSnapshots of a group are ready.
func members(t *testing.T, s *cluster.Scope, group string) snapshots {
	t.Helper()
	found := snapshots{}
	cluster.Await(t, "the members of "+group+" to be ready", func() error {
		var all snapshotv1.VolumeSnapshotList
		cluster.Must(t, c.Client.List(t.Context(), &all, client.InNamespace(s.Namespace)))
		for _, member := range all.Items {
			status := ptr.Deref(member.Status, snapshotv1.VolumeSnapshotStatus{})
			if ptr.Deref(status.VolumeGroupSnapshotName, "") == group && ptr.Deref(status.ReadyToUse, false) {
				found[strings.TrimSuffix(*member.Spec.Source.PersistentVolumeClaimName, "-db-0")] = member.Name
			}
		}
		return cluster.Unless(len(found) == 2, "ready are %v", found)
	})
	return found
}

// startCopy makes a second database from snapshots with nothing but Kubernetes's own API.
func startCopy(t *testing.T, s *cluster.Scope, name string, from snapshots) *postgres.Workload {
	db := postgres.New(t, s, postgres.Options{Name: name, Class: "balanced", Light: true})
	for i := range db.Set.Spec.VolumeClaimTemplates {
		template := &db.Set.Spec.VolumeClaimTemplates[i]
		template.Spec.DataSource = &corev1.TypedLocalObjectReference{
			APIGroup: new(snapshotv1.GroupName), Kind: "VolumeSnapshot", Name: from[template.Name],
		}
	}
	s.Create(db.Set)
	return db
}

// taken is a backup of db-0, whose instant lies between two times.
type taken struct {
	name             string
	earliest, latest time.Time
}

func take(t *testing.T, s *cluster.Scope, db *postgres.Workload, name string) taken {
	earliest := db.AwaitCommit("db-0")
	platter(t, s.Namespace, "snapshot statefulset/db --name "+name)
	return taken{name, earliest, time.Now()}
}

// verifyCopy restores a backup next to its database, and checks that it is sound and holds the backup's instant.
func verifyCopy(t *testing.T, s *cluster.Scope, db *postgres.Workload, b taken) {
	db.AwaitCommit("db-0")
	restored := startCopy(t, s, b.name, members(t, s, b.name+".db-0"))
	restored.Inherit(b.name+"-0", db, "db-0")
	restored.VerifyRolledBack(b.name+"-0", b.earliest, b.latest)
	s.Delete(restored.Set)
}

func TestEveryGroupBackupOfABusyDatabaseRestoresAndSeparateSnapshotsDoNot(t *testing.T) {
	t.Parallel()
	s := c.Scope(t)
	db, count := busyDatabase(t, s), 2
	if *full {
		count = 20
	}
	var backups []taken
	for i := range count {
		backups = append(backups, take(t, s, db, fmt.Sprint("backup", i)))
	}

	// The log is cut first, so the data holds a checkpoint that the log lacks.
	for _, template := range []string{"wal", "data"} {
		snapshot := &snapshotv1.VolumeSnapshot{ObjectMeta: metav1.ObjectMeta{Name: template}}
		snapshot.Spec.VolumeSnapshotClassName = new("platter-backup")
		snapshot.Spec.Source.PersistentVolumeClaimName = new(template + "-db-0")
		s.Create(snapshot)
		s.Await(snapshot, "to be ready", func() bool {
			return snapshot.Status != nil && ptr.Deref(snapshot.Status.ReadyToUse, false)
		})
		db.AwaitCommit("db-0")
		db.SQL("db-0", "CHECKPOINT")
	}
	torn := startCopy(t, s, "torn", snapshots{"data": "data", "wal": "wal"})
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "torn-0"}}
	s.Await(pod, "to fail its recovery", func() bool {
		return slices.ContainsFunc(pod.Status.ContainerStatuses, func(status corev1.ContainerStatus) bool {
			ended := status.LastTerminationState.Terminated
			return ended != nil && strings.Contains(ended.Message, "could not locate a valid checkpoint record")
		})
	})
	s.Delete(torn.Set)

	for _, b := range backups {
		verifyCopy(t, s, db, b)
	}
	db.Verify()
}

// The in-process simulation kills the controller far more often. This adds the real sidecar and its restart.
func TestBackupSurvivesTheDeathOfTheControllers(t *testing.T) {
	steps := []string{"instantSnapshotGroups.insert"}
	if *full {
		steps = []string{
			"resourcePolicies.insert", "disks.addResourcePolicies", "instantSnapshotGroups.insert", "snapshots.insert",
			"disks.removeResourcePolicies", "resourcePolicies.delete",
		}
	}
	s := c.Scope(t)
	db := busyDatabase(t, s)
	defer c.Cloud.SetFaults(nil)
	for i, step := range steps {
		reached, name := make(chan struct{}), fmt.Sprint("step", i)
		var once sync.Once
		// The request takes effect, and its sender dies before the answer comes.
		c.Cloud.SetFaults(func(call emulator.Call) (fault emulator.Fault) {
			if call.Method == step {
				once.Do(func() {
					fault.ReplyDelay = time.Hour
					close(reached)
				})
			}
			return fault
		})
		var killing sync.WaitGroup
		killing.Go(func() {
			select {
			case <-reached:
				kill(t, "controller")
				kill(t, "recovery")
			case <-t.Context().Done():
			}
		})
		b := take(t, s, db, name)
		killing.Wait()
		if policies := c.Cloud.ResourcePolicies(); len(policies) > 0 {
			t.Errorf("after a death at %s, these are left: %+v", step, policies)
		}
		verifyCopy(t, s, db, b)
		platter(t, s.Namespace, "snapshots delete --yes "+name)
	}
	awaitNothingLeft(t, s.Namespace)
}

// kill also deletes the pod, since the kubelet waits longer and longer before it restarts a container.
func kill(t *testing.T, component string) {
	for _, pod := range c.ChartPods(t, component) {
		c.KillContainer(t, pod, "platter-"+component)
		cluster.Must(t, c.Client.Delete(t.Context(), &pod, client.GracePeriodSeconds(1)))
	}
}
