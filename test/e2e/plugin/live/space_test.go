//go:build e2e

package live_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/platter-csi/platter/test/e2e/cluster"
	"github.com/platter-csi/platter/test/e2e/postgres"
)

var advisedResize = regexp.MustCompile(`kubectl platter (resize pvc/\S+) -n \S+ (--to \S+)`)

// Growing a mounted ext4 takes CAP_SYS_RESOURCE, which the machine that runs the tests may lack.
var xfs = map[string]string{"type": "pd-balanced", "csi.storage.k8s.io/fstype": "xfs"}

func TestAdviceRevivesADatabaseWithAFullDisk(t *testing.T) {
	t.Parallel()
	s := c.Scope(t)
	s.Create(cluster.Class(s.Namespace, xfs))
	db := postgres.New(t, s, postgres.Options{Class: s.Namespace, Light: true})
	db.Set.Spec.Template.Spec.NodeSelector = map[string]string{"kubernetes.io/hostname": cluster.NodeA1}
	db.Start()
	awaitOutput(t, s, "doctor", "No storage problems in")

	s.Exec("db-0", `fallocate -l $(($(df --output=avail -B1 /wal | tail -1) - 1000000)) /wal/filler`)
	cluster.Await(t, "PostgreSQL to run out of space", func() error {
		_, _ = s.TryExec("db-0", "echo 'create table if not exists t(); drop table t; select pg_switch_wal()' | "+
			"postgres-workload sql")
		pod := cluster.Pod("db-0")
		s.Get(pod)
		return cluster.Unless(pod.Status.ContainerStatuses[0].RestartCount > 1, "it has not crashed twice")
	})
	out := awaitOutput(t, s, "doctor pvc/wal-db-0", "PROBLEM pvc/wal-db-0", "(VolumeFull)")
	advice := advisedResize.FindStringSubmatch(out[strings.Index(out, "PROBLEM pvc/wal-db-0"):])
	awaitOutput(t, s, advice[1]+" "+advice[2]+" --yes", "wal-db-0: done")
	db.AwaitCommit("db-0")
	db.Verify()
	awaitOutput(t, s, "doctor", "(TemplateDiffers)", "No storage problems")
}

func TestFullVolumeOfAPodWhoseContainerIsDown(t *testing.T) {
	t.Parallel()
	s := c.Scope(t)
	pod := cluster.OnNode(cluster.NodeA1, cluster.Pod("writer", "data"))
	pod.Spec.Containers[0].Command = []string{"fallocate", "-l", "2G", "/data/file"}
	s.Create(cluster.Class(s.Namespace, xfs),
		cluster.Claim("data", s.Namespace, "1Gi"), pod)
	awaitOutput(t, s, "doctor", "PROBLEM pvc/data", "(VolumeFull)")
	s.Delete(pod)
}

func TestResizeOfAStatefulSetRestartsNothing(t *testing.T) {
	t.Parallel()
	s := c.Scope(t)
	set := cluster.StatefulSet("db", s.Namespace, 2)
	set.Spec.Template.Spec.NodeSelector = map[string]string{"kubernetes.io/hostname": cluster.NodeA1}
	s.Create(cluster.Class(s.Namespace, xfs), set)
	first := s.AwaitRunning("db-0")
	s.AwaitRunning("db-1")
	awaitOutput(t, s, "resize statefulset/db --to 2Gi --update-template --yes",
		"data-db-0: done", "data-db-1: done", "has its new volumeClaimTemplates")
	if size := s.Exec("db-1", "df --output=size -BG /data | tail -1"); size != "2G" {
		t.Errorf("the filesystem has %s", size)
	}
	if now := s.AwaitRunning("db-0"); now.UID != first.UID || now.Status.ContainerStatuses[0].RestartCount > 0 {
		t.Error("the pod was restarted")
	}
	awaitOutput(t, s, "disks -o wide", "2Gi", "%")
}
