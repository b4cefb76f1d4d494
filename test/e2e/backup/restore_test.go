//go:build e2e

package backup_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
	"github.com/platter-csi/platter/test/e2e/postgres"
)

func TestOneCommandBringsBackADroppedTableDeletedPVCsAndADeletedNamespace(t *testing.T) {
	t.Parallel()
	s := c.Scope(t)
	db := busyDatabase(t, s)
	db.SQL("db-0", "CREATE TABLE orders AS SELECT generate_series(1, 1000) AS id")
	good := take(t, s, db, "good")
	restore := func() { platter(t, s.Namespace, "restore statefulset/db --from good --yes") }
	verify := func() {
		db.VerifyRolledBack("db-0", good.earliest, good.latest)
		if rows := db.SQL("db-0", "SELECT count(*) FROM orders"); rows != "1000" {
			t.Fatalf("the table has %s rows", rows)
		}
		platter(t, s.Namespace, "move finish statefulset/db --yes")
	}

	db.AwaitCommit("db-0")
	db.SQL("db-0", "DROP TABLE orders")
	restore()
	verify()

	s.Update(db.Set, func() { db.Set.Spec.Replicas = new(int32(0)) })
	for _, name := range []string{"data-db-0", "wal-db-0"} {
		claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name}}
		s.Delete(claim)
		s.AwaitGone(claim)
	}
	// The StatefulSet now starts an empty database, as it would after such an accident.
	s.Update(db.Set, func() { db.Set.Spec.Replicas = new(int32(1)) })
	db.AwaitCommit("db-0")
	restore()
	verify()

	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}}
	s.Delete(namespace)
	s.AwaitGone(namespace)
	restore()
	db = postgres.New(t, s, postgres.Options{Class: "balanced"})
	db.Start()
	verify()
}

// BenchmarkRestore times the command until PostgreSQL is ready again. It splits that into the cloud's operations,
// what an ordinary restart of the pod takes apart from the cloud, and the rest, which the restore adds.
func BenchmarkRestore(b *testing.B) {
	s := c.Scope(b)
	db := postgres.New(b, s, postgres.Options{Class: "balanced", Light: true})
	db.Start()
	platter(b, s.Namespace, "snapshot statefulset/db --name good")
	c.Cloud.SetLatency(emulator.RealisticLatency())
	defer c.Cloud.SetLatency(emulator.Latency{})

	old, start := s.AwaitRunning("db-0"), time.Now()
	cluster.Must(b, c.Client.Delete(b.Context(), old))
	cluster.Await(b, "db-0 to be ready again", func() error {
		var pod corev1.Pod
		if err := c.Client.Get(b.Context(), client.ObjectKeyFromObject(old), &pod); err != nil {
			return err
		}
		return cluster.Unless(pod.UID != old.UID && kube.PodReady(&pod), "it is not")
	})
	restart := time.Since(start) - c.Cloud.BusySince(start)

	start = time.Now()
	platter(b, s.Namespace, "restore statefulset/db --from good --yes")
	command, cloudTime := time.Since(start), c.Cloud.BusySince(start)
	b.ReportMetric(command.Seconds(), "command-s")
	b.ReportMetric(cloudTime.Seconds(), "cloud-s")
	b.ReportMetric(restart.Seconds(), "restart-s")
	b.ReportMetric((command - cloudTime - restart).Seconds(), "added-s")
	b.ReportMetric(0, "ns/op")

	c.Cloud.SetLatency(emulator.Latency{})
	platter(b, s.Namespace, "move finish statefulset/db --yes")
	platter(b, s.Namespace, "snapshots delete --yes good")
	awaitNothingLeft(b, s.Namespace)
}
