//go:build e2e

package backup_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/backup"
	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
	"github.com/platter-csi/platter/test/e2e/postgres"
)

// idleReplicas makes a StatefulSet db that is scaled to zero, with bound PVCs for some replicas.
func idleReplicas(t testing.TB, s *cluster.Scope, replicas int) {
	class := cluster.Class(s.Namespace, map[string]string{"type": "pd-balanced"})
	class.VolumeBindingMode = new(storagev1.VolumeBindingImmediate)
	set := postgres.New(t, s, postgres.Options{Class: class.Name}).Set
	set.Spec.Replicas = new(int32(0))
	s.Create(class, set)
	var claims []string
	for i := range replicas {
		claims = append(claims, fmt.Sprint("data-db-", i), fmt.Sprint("wal-db-", i))
	}
	for _, claim := range claims {
		s.Create(cluster.Claim(claim, class.Name, "1Gi"))
	}
	for _, claim := range claims {
		s.AwaitBound(claim)
	}
}

func scheduleOf(cron string) *v1alpha1.SnapshotSchedule {
	return &v1alpha1.SnapshotSchedule{
		ObjectMeta: metav1.ObjectMeta{Name: "auto"},
		Spec:       v1alpha1.SnapshotScheduleSpec{Schedule: cron, Keep: v1alpha1.Keep{Last: 1}},
	}
}

// runNow has a schedule fall due once, at the next full minute.
func runNow(t testing.TB, s *cluster.Scope, schedule *v1alpha1.SnapshotSchedule) time.Time {
	due := time.Now().UTC().Truncate(time.Minute).Add(time.Minute)
	s.Update(schedule, func() { schedule.Spec.Schedule = due.Format("4 15 * * *") })
	t.Logf("the schedule is due in %v", time.Until(due).Round(time.Second))
	return due
}

func TestScheduledBackupsExpireAndOutliveTheirNamespace(t *testing.T) {
	t.Parallel()
	s := c.Scope(t)
	idleReplicas(t, s, 1)
	s.Create(cluster.Claim("files", s.Namespace, "1Gi"))
	s.AwaitBound("files")

	// A user who has rights in this namespace only.
	for _, role := range []string{"edit", "platter-backup"} {
		c.Kubectl(t, "create", "rolebinding", role, "--clusterrole", role, "--user", "dev", "--namespace", s.Namespace)
	}
	platter(t, s.Namespace, "snapshot pod/db-0 --name by-hand --as dev")

	schedule := scheduleOf("* * * * *")
	s.Create(schedule)
	scheduled := func() []backup.Backup {
		return slices.DeleteFunc(backupsIn(t, s.Namespace), func(b backup.Backup) bool { return b.Schedule == "" })
	}
	s.Await(schedule, "to have run", func() bool { return !schedule.Status.LastSuccessfulTime.IsZero() })
	first := scheduled()[0].Name
	cluster.Await(t, "the first backups to expire", func() error {
		backups := scheduled()
		unfinished := func(b backup.Backup) bool { return b.Name == first || !b.Ready || b.Content == nil }
		return cluster.Unless(len(backups) == 2 && !slices.ContainsFunc(backups, unfinished), "there are %d", len(backups))
	})
	s.Update(schedule, func() { schedule.Spec.Suspend = true })
	t.Log(c.Kubectl(t, "get", "snapshotschedules", "--namespace", s.Namespace))

	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}}
	s.Delete(namespace)
	s.AwaitGone(namespace)
	cluster.Await(t, "the backups to be marked", func() error {
		backups := backupsIn(t, s.Namespace)
		unmarked := func(b backup.Backup) bool { return !b.Ready || b.Retention.Expires.IsZero() }
		return cluster.Unless(len(backups) == 3 && !slices.ContainsFunc(backups, unmarked), "they are %+v", backups)
	})
	if listed := platter(t, s.Namespace, "snapshots"); strings.Count(listed, "namespace deleted") != 3 {
		t.Errorf("the list is:\n%s", listed)
	}
	for _, name := range []string{"by-hand", scheduled()[0].Name} {
		platter(t, s.Namespace, "snapshots delete --yes "+name)
	}
	awaitNothingLeft(t, s.Namespace)
}

func TestAPIServerChecksASchedule(t *testing.T) {
	t.Parallel()
	s := c.Scope(t)
	plain := scheduleOf("@yearly")
	plain.Spec.Keep = v1alpha1.Keep{}
	if s.Create(plain); plain.Spec.Keep.Last != 7 {
		t.Errorf("by default it keeps %+v", plain.Spec.Keep)
	}
	for words, spoil := range map[string]func(*v1alpha1.SnapshotSchedule){
		"at most 49":   func(s *v1alpha1.SnapshotSchedule) { s.Name = strings.Repeat("a", 50) },
		"at least one": func(s *v1alpha1.SnapshotSchedule) { s.Spec.Keep = v1alpha1.Keep{Daily: -1} },
	} {
		bad := scheduleOf("@yearly")
		bad.Namespace = s.Namespace
		spoil(bad)
		if err := c.Client.Create(t.Context(), bad); !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
}

// BenchmarkBackup gives the time from the command, or from the schedule's time, until every replica's backup is ready.
func BenchmarkBackup(b *testing.B) {
	latency := emulator.RealisticLatency()
	var cloudTime time.Duration
	for _, step := range []time.Duration{
		latency.Policy, latency.Policy, latency.InstantSnapshot, latency.SnapshotCut + latency.SnapshotUpload,
	} {
		cloudTime += latency.Write/2 + step + latency.Read/2
	}
	for _, replicas := range []int{1, 100} {
		b.Run(fmt.Sprint("replicas=", replicas), func(b *testing.B) {
			s := c.Scope(b)
			idleReplicas(b, s, replicas)
			c.Cloud.SetLatency(latency)
			c.Cloud.SetRateQuota(emulator.RateQuota{Reads: 1500, Writes: 1500, HeavyReads: 750})
			defer c.Cloud.SetLatency(emulator.Latency{})
			defer c.Cloud.SetRateQuota(emulator.RateQuota{})

			schedule := scheduleOf("@yearly")
			s.Create(schedule)
			due := runNow(b, s, schedule)
			s.Await(schedule, "to have run", func() bool { return !schedule.Status.LastSuccessfulTime.IsZero() })
			b.ReportMetric(time.Since(due).Seconds(), "schedule-s")
			if replicas == 1 {
				start := time.Now()
				platter(b, s.Namespace, "snapshot statefulset/db")
				b.ReportMetric(time.Since(start).Seconds(), "command-s")
			}
			b.ReportMetric(cloudTime.Seconds(), "cloud-s")
			b.ReportMetric(0, "ns/op")
		})
	}
}

// It is not parallel, since the other tests need the controller.
func TestBackupWithoutTheRecoveryControllerOutlivesItsNamespace(t *testing.T) {
	if !*full {
		t.Skip("needs -full")
	}
	s := c.Scope(t)
	idleReplicas(t, s, 1)
	pods := c.ChartPods(t, "recovery")
	scale := func(replicas int) {
		c.Kubectl(t, "scale", "deployment/platter-recovery", "-n", pods[0].Namespace, fmt.Sprint("--replicas=", replicas))
	}
	scale(0)
	defer scale(len(pods))
	for i := range pods {
		c.Kubectl(t, "wait", "--for=delete", "pod/"+pods[i].Name, "-n", pods[i].Namespace)
	}
	platter(t, s.Namespace, "snapshot pod/db-0 --name last")
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}}
	s.Delete(namespace)
	s.AwaitGone(namespace)
	for _, claim := range backupsIn(t, s.Namespace)[0].Claims {
		isBackup := func(s emulator.Snapshot) bool { return s.Path() == claim.SnapshotHandle }
		if !slices.ContainsFunc(c.Cloud.Snapshots(), isBackup) {
			t.Errorf("the snapshot of PVC %s is gone", claim.Name)
		}
	}
	platter(t, s.Namespace, "snapshots delete last --yes")
	awaitNothingLeft(t, s.Namespace)
}
