//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	"github.com/platter-csi/platter/test/e2e/cluster"
	"github.com/platter-csi/platter/test/e2e/postgres"
)

func TestDatabaseCheckFindsEachKindOfDamage(t *testing.T) {
	s := parallel(t)
	s.Create(s.class(nil))
	db := postgres.New(t, s.Scope, postgres.Options{Class: s.Namespace, Checkpoints: true})
	db.Start()
	db.Verify()
	if db.SQL("db-0", "SELECT count(*) FROM pgbench_history") == "0" {
		t.Error("pgbench has committed nothing")
	}
	checkFinds := func(complaint string) {
		t.Helper()
		checkContains(t, "the check's result", fmt.Sprint(db.Check("db-0")), complaint)
	}

	db.SQL("db-0", "UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = 1")
	checkFinds("the balances differ")
	db.SQL("db-0", "UPDATE pgbench_accounts SET abalance = abalance - 1 WHERE aid = 1")

	kept, lost := db.AwaitCommit("db-0"), db.AwaitCommit("db-0")
	db.SQL("db-0", fmt.Sprintf("DELETE FROM commits WHERE time > %d AND time <= %d", kept.UnixMicro(), lost.UnixMicro()))
	checkFinds("acknowledged commits are lost")
	db.VerifyRolledBack("db-0", kept, lost)

	// The new pod has to read the damaged page from the disk.
	file := db.SQL("db-0", "CREATE TABLE victim AS SELECT 1; CHECKPOINT; SELECT pg_relation_filepath('victim')")
	s.Exec("db-0", "echo damage | dd of=/data/pgdata/"+file+" bs=1 seek=4000 conv=notrunc")
	s.Delete(cluster.Pod("db-0"))
	checkFinds("pg_amcheck found damage")
	db.SQL("db-0", "DROP TABLE victim")
	db.Verify()
}
