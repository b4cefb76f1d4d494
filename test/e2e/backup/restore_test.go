//go:build e2e

package backup_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
