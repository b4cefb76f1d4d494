//go:build e2e

package recovery_test

import (
	"strings"
	"testing"
	"time"

	"github.com/platter-csi/platter/test/e2e/cluster"
	"github.com/platter-csi/platter/test/e2e/postgres"
)

// It runs alone, since other tests drain and stop the nodes.
func TestPostgreSQLSurvivesAnAbortThatDiscardsWritesAndItsUndo(t *testing.T) {
	s := c.Scope(t)
	faster := cluster.Class(s.Namespace+"-ssd", map[string]string{"type": "pd-ssd"})
	s.Create(cluster.Class(s.Namespace, nil), faster)
	db := postgres.New(t, s, postgres.Options{Class: s.Namespace, Name: "db", Replicas: 1, Checkpoints: true})
	db.Start()

	before := db.AwaitCommit("db-0")
	platter(t, s, "move", "pvc/data-db-0", "--to-class", faster.Name)
	db.Verify("db-0")
	moved := time.Now()
	db.SQL("db-0", "create table after_the_move (); checkpoint")
	const hasTable = "select count(*) from pg_tables where tablename = 'after_the_move'"

	_, undo, _ := strings.Cut(platter(t, s, "move", "abort", "pod/db-0", "--discard-writes"), "on them: kubectl platter ")
	db.VerifyRolledBack("db-0", before, moved)
	if got := db.SQL("db-0", hasTable); got != "0" {
		t.Fatalf("the abort has not gone back: %s tables", got)
	}

	platter(t, s, strings.Fields(undo)...)
	db.AwaitCommit("db-0")
	if got := db.SQL("db-0", hasTable); got != "1" {
		t.Errorf("the discarded table has not come back: %s tables", got)
	}
	platter(t, s, "move", "finish", "pod/db-0")
	s.Delete(db.Set)
}
