//go:build e2e

// Package zone_test takes a zone away from PostgreSQL, on real kubelets.
package zone_test

import (
	"flag"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/sandbox/faults"
	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
	"github.com/platter-csi/platter/test/e2e/postgres"
)

var c *cluster.Cluster

func TestMain(m *testing.M) {
	flag.Parse()
	nodes := []cluster.NodeSpec{{Name: cluster.NodeB1, Zone: cluster.ZoneB}}
	for i := range *nodesInZoneA {
		nodes = append(nodes, cluster.NodeSpec{Name: fmt.Sprint("node-a", i+1), Zone: cluster.ZoneA})
	}
	cluster.Run(cluster.Options{Nodes: nodes, Recovery: true, Plugin: true, Values: []string{
		"controller.nodeSelector=null", "recovery.nodeSelector=null",
		"recovery.failOver=true", "recovery.relocate=true", "recovery.relocateAfter=2s",
		"recovery.placeholderImage=localhost/pause:e2e",
		"recovery.namespaces={outage,stockout}", "recovery.storageClasses={forced,zonal,stockout}",
	}}, func(up *cluster.Cluster) int { c = up; return m.Run() })
}

func platter(t *testing.T, s *cluster.Scope, args ...string) {
	t.Helper()
	args = append(args, "-n", s.Namespace, "--compute-endpoint", c.CloudURL, "--yes")
	t.Log(c.Kubectl(t, append([]string{"platter"}, args...)...))
}

func cordon(t testing.TB, cordoned bool, nodes ...string) {
	t.Helper()
	c.Kubectl(t, append([]string{map[bool]string{true: "cordon", false: "uncordon"}[cordoned]}, nodes...)...)
}

func forcedClass() *storagev1.StorageClass {
	return cluster.Class("forced", map[string]string{
		"type": "pd-ssd", "replication-type": "regional-pd", "availability-class": "regional-hard-failover",
	})
}

func scaleControllers(t testing.TB, replicas int) {
	t.Helper()
	c.Kubectl(t, "-n", cluster.Release, "scale", "deployments", "--all", fmt.Sprint("--replicas=", replicas))
	cluster.Await(t, "the controllers", func() error {
		pods := slices.Concat(c.ChartPods(t, "controller"), c.ChartPods(t, "recovery"))
		ready := slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool { return !cluster.PodReady(&pod) })
		return cluster.Unless(len(pods) == 2*replicas && len(ready) == len(pods), "%d of %d are ready", len(ready), len(pods))
	})
}

// inZoneB runs start while zone b has the only node that takes pods, and the only replica of each controller.
func inZoneB(t testing.TB, start func()) {
	zoneA := "--selector=" + corev1.LabelTopologyZone + "=" + cluster.ZoneA
	cordon(t, true, zoneA)
	scaleControllers(t, 0)
	c.Kubectl(t, "-n", cluster.Release, "wait", "--for=delete", "pods", "--timeout=4m",
		"--selector=app.kubernetes.io/component in (controller,recovery)")
	c.Kubectl(t, "-n", cluster.Release, "delete", "leases", "--all") // or the new leaders would wait for them to run out
	scaleControllers(t, 1)
	start()
	cordon(t, false, zoneA)
}

func awaitNode(s *cluster.Scope, name string, ready bool) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	s.Await(node, fmt.Sprint("to have the readiness ", ready), func() bool { return kube.NodeReady(node) == ready })
}

// The zone also has the leaders of the driver's sidecars and of the recovery controller.
func TestDatabasesOutliveTheirZone(t *testing.T) {
	s := c.NamedScope(t, "outage")
	s.Create(cluster.Class("zonal", nil), forcedClass())
	regional := postgres.New(t, s, postgres.Options{Name: "regional", Class: "forced", Checkpoints: true})
	for _, template := range regional.Set.Spec.VolumeClaimTemplates {
		template.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("10Gi")
	}
	zonal := postgres.New(t, s, postgres.Options{Name: "zonal", Class: "zonal", Light: true})
	inZoneB(t, func() {
		regional.Start()
		zonal.Start()
	})
	bystander := s.AwaitRunning("zonal-0")
	beforeBackup := zonal.AwaitCommit("zonal-0")
	platter(t, s, "snapshot", "statefulset/zonal", "--name", "nightly")
	afterBackup := time.Now()
	// This is the chart's default, whose spread has to put the second replicas in the other zone.
	scaleControllers(t, 2)
	for _, component := range []string{"controller", "recovery"} {
		pods := c.ChartPods(t, component)
		if (pods[0].Spec.NodeName == cluster.NodeB1) == (pods[1].Spec.NodeName == cluster.NodeB1) {
			t.Fatalf("both replicas of %s are in one zone", component)
		}
	}

	c.Cloud.SetLatency(emulator.RealisticLatency())
	c.Break(t, faults.Zone, cluster.ZoneB)
	awaitNode(s, cluster.NodeB1, false)
	notReady := time.Now()
	cluster.Await(t, "a commit in the other zone", func() error {
		commits := regional.Commits("regional-0")
		return cluster.Unless(commits[len(commits)-1].Node != cluster.NodeB1, "there is none")
	})
	t.Logf("the regional database wrote again %s after NotReady", time.Since(notReady).Round(time.Second/10))
	c.Cloud.SetLatency(emulator.Latency{})
	regional.Verify()
	successor := s.AwaitRunning("regional-0")
	pod := cluster.Pod("zonal-0")
	s.Get(pod)
	if pod.UID != bystander.UID || pod.DeletionTimestamp != nil {
		t.Error("the pod with zonal disks was touched")
	}
	// The old pod commits on while the restored one starts, so what is kept and lost is counted by time.
	commitsIn := func(from, to time.Time) string {
		return zonal.SQL("zonal-0", fmt.Sprintf("SELECT count(*) FROM commits WHERE time BETWEEN %d AND %d",
			from.UnixMicro(), to.UnixMicro()))
	}
	beforeRestore := time.Now()
	platter(t, s, "evacuate", "--zone", cluster.ZoneB, "--from-backup")
	s.AwaitRunning("zonal-0")
	backedUp := slices.DeleteFunc(zonal.Commits("zonal-0"), func(c postgres.Commit) bool {
		return c.Time.After(beforeBackup)
	})
	early, late := commitsIn(backedUp[0].Time, beforeBackup), commitsIn(afterBackup, beforeRestore)
	if early != strconv.Itoa(len(backedUp)) || late != "0" {
		t.Errorf("the restored database has %s of %d commits from before the backup, and %s from after it",
			early, len(backedUp), late)
	}

	c.Mend(t, faults.Zone, cluster.ZoneB)
	awaitNode(s, cluster.NodeB1, true)
	for _, claim := range []string{"data-regional-0", "wal-regional-0"} {
		handle := s.AwaitBound(claim).Spec.CSI.VolumeHandle
		cluster.Await(t, "the detach from the old node", func() error {
			disk, _ := c.Cloud.Disk(handle)
			return cluster.Unless(len(disk.Users) == 1, "%s is attached to %v", claim, disk.Users)
		})
	}
	regional.Verify()
	cluster.Await(t, "the old pod of the restored database to stop", func() error {
		left := slices.ContainsFunc(c.Cloud.Disks(), func(d emulator.Disk) bool {
			return path.Base(d.Zone) == cluster.ZoneB && len(d.Users) > 0 && strings.Contains(d.Description, "zonal-0")
		})
		return cluster.Unless(!left, "its disks are attached")
	})
	s.Exec("zonal-0", "postgres-workload forget")
	zonal.Verify()
	if s.AwaitRunning("regional-0").UID != successor.UID {
		t.Error("the zone's return restarted the database")
	}

	// The old node has let go of the fenced disks, so the database can come back to it.
	cordon(t, true, cluster.NodeA1, cluster.NodeA2)
	s.Delete(successor)
	regional.Verify()
	cordon(t, false, cluster.NodeA1, cluster.NodeA2)
	cluster.Must(t, c.CheckRefusals())
}

// The test stands in for the autoscaler: it answers the placeholder by uncordoning a node.
func TestPendingDatabaseIsRelocatedToANewNode(t *testing.T) {
	s := c.NamedScope(t, "stockout")
	s.Create(cluster.Class("stockout", nil))
	c.Kubectl(t, "label", "node", cluster.NodeA2, cluster.NodeB1, "pool=db")
	db := postgres.New(t, s, postgres.Options{Class: "stockout", Checkpoints: true})
	db.Set.Spec.Template.Spec.NodeSelector = map[string]string{"pool": "db"}
	cordon(t, true, cluster.NodeA2)
	db.Start()

	c.Break(t, faults.Stock, cluster.ZoneB)
	cordon(t, true, cluster.NodeA2, cluster.NodeB1)
	defer cordon(t, false, cluster.NodeB1)
	// The copy takes long enough for the placeholder to be seen.
	c.Cloud.SetLatency(emulator.Latency{Restore: 10 * time.Second})
	defer c.Cloud.SetLatency(emulator.Latency{})
	s.Delete(cluster.Pod("db-0"))
	cluster.Await(t, "a placeholder that is unschedulable", func() error {
		var pods corev1.PodList
		err := c.Client.List(t.Context(), &pods, client.MatchingLabels{v1alpha1.CreatedByLabel: v1alpha1.ByRelocate})
		return cluster.Unless(slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool {
			return kube.PodCondition(&pod, corev1.PodScheduled).Reason == corev1.PodReasonUnschedulable &&
				strings.Contains(pod.Spec.Affinity.String(), cluster.ZoneA)
		}), "there is none (%v)", err)
	})
	cordon(t, false, cluster.NodeA2)
	db.Verify()
	if node := s.AwaitRunning("db-0").Spec.NodeName; node != cluster.NodeA2 {
		t.Errorf("the database runs on %s", node)
	}
	cluster.Must(t, c.CheckRefusals())
}
