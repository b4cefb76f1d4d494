package failover_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/failover"
	"github.com/platter-csi/platter/internal/operator/operatortest"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/pkg/emulator"
	fake "github.com/platter-csi/platter/test/fakecluster"
)

const forced = "forced"

// cluster has a class of zonal disks, one of regional disks and one that attaches those by force.
type cluster struct {
	*fake.Cluster
	t       *testing.T
	process *fake.Process
}

func withCluster(t *testing.T, test func(c *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{Cluster: fake.New(t, fake.Config{}), t: t}
		c.Create(
			fake.Class("zonal", nil),
			fake.Class("regional", map[string]string{"type": "pd-ssd", "replication-type": "regional-pd"}),
			fake.Class(forced, map[string]string{
				"type": "pd-ssd", "replication-type": "regional-pd", "availability-class": "regional-hard-failover",
			}))
		test(c)
		c.WantNoLoss()
	})
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// start runs both reconcilers. prepare may set the process's hooks.
func (c *cluster) start(prepare ...func(*fake.Process)) {
	c.process = c.NewProcess()
	for _, hook := range prepare {
		hook(c.process)
	}
	policy := operatortest.Policy()
	policy.Classes = []string{"zonal", "regional", forced}
	env := c.process.Env(policy)
	c.process.ReconcileKey(client.ObjectKey{}, failover.New(env))
	c.process.ReconcileKey(client.ObjectKey{}, failover.NewRegional(env))
}

// database starts a StatefulSet with a data and a WAL disk. Its pods go to the first node that takes them.
func (c *cluster) database(name, class string, replicas int32) {
	set := fake.StatefulSet(name, class, replicas, "data", "wal")
	set.Spec.PodManagementPolicy = appsv1.ParallelPodManagement
	c.Create(set)
	for i := range replicas {
		c.AwaitReady(fmt.Sprint(name, "-", i))
	}
}

func (c *cluster) pod(name string) *corev1.Pod { return fake.Get[*corev1.Pod](c.Cluster, name) }

func (c *cluster) a1Tainted() bool {
	return failover.TaintOf(fake.Get[*corev1.Node](c.Cluster, fake.NodeA1)) != nil
}

func (c *cluster) awaitOn(node, name string, limit time.Duration) {
	c.t.Helper()
	c.Await(limit, func() error {
		return fake.Unless(c.Ready(name) && c.pod(name).Spec.NodeName == node, "%s is not ready on %s", name, node)
	})
}

func (c *cluster) setZoneA(state emulator.LocationState) {
	c.Cloud.SetLocation(fake.ZoneA, state)
	for _, node := range fake.List[*corev1.Node](c.Cluster) {
		if kube.NodeZone(node) == fake.ZoneA {
			c.SetNodeReachable(node.Name, state == emulator.Up)
		}
	}
}

func (c *cluster) wantUntouched(pods ...*corev1.Pod) {
	c.t.Helper()
	for _, pod := range pods {
		if now := c.pod(pod.Name); now == nil || now.UID != pod.UID || now.DeletionTimestamp != nil {
			c.t.Errorf("pod %s was deleted", pod.Name)
		}
	}
}

func TestStoppedNodeIsTaintedUntilItRuns(t *testing.T) {
	withCluster(t, func(c *cluster) {
		c.database("db", "zonal", 1)
		c.start()
		c.SetNodeReachable(fake.NodeA1, false)
		c.AwaitEvent(fake.NodeA1, "may still write")
		c.must(c.Cloud.StopInstance(c.Instance(fake.NodeA1)))
		c.awaitOn(fake.NodeA2, "db-0", time.Minute)
		c.must(c.Cloud.StartInstance(c.Instance(fake.NodeA1)))
		c.Await(time.Minute, func() error {
			marks := fake.Get[*appsv1.StatefulSet](c.Cluster, "db").Annotations
			return fake.Unless(!c.a1Tainted() && len(marks) == 0, "the taint or a mark is left: %v", marks)
		})
	})
}

func TestTaintIsRemovedAlsoAfterFailOverWasSwitchedOff(t *testing.T) {
	withCluster(t, func(c *cluster) {
		c.database("db", "zonal", 2)
		c.start()
		c.must(c.Cloud.StopInstance(c.Instance(fake.NodeA1)))
		c.SetNodeReachable(fake.NodeA1, false)
		c.Await(time.Second, func() error { return fake.Unless(c.a1Tainted(), "the node has no taint") })
		c.process.Kill()
		p := c.NewProcess()
		p.ReconcileKey(client.ObjectKey{}, failover.New(p.Env(reconciler.Policy{})))
		c.must(c.Cloud.StartInstance(c.Instance(fake.NodeA1)))
		c.SetNodeReachable(fake.NodeA1, true)
		c.Await(5*time.Minute, func() error {
			marks := fake.Get[*appsv1.StatefulSet](c.Cluster, "db").Annotations
			return fake.Unless(!c.a1Tainted() && len(marks) == 0, "the taint or a mark is left: %v", marks)
		})
	})
}

// withHungZone has db-0 on a node whose instance is stopped, and 96 nodes with disks in a zone that never answers.
func withHungZone(t *testing.T, test func(c *cluster)) {
	withCluster(t, func(c *cluster) {
		c.database("db", "zonal", 1)
		c.Create(fake.Class("unlisted", nil), fake.PVC("shared", "unlisted"), fake.Pod("first", "shared"))
		c.AwaitReady("first")
		c.Cloud.SetLocation(fake.ZoneC, emulator.Hanging)
		for i := range 96 {
			pod := fake.Pod(fmt.Sprint("hung-", i), "shared")
			pod.Spec.NodeName = pod.Name
			c.AddNode(emulator.InstanceSpec{Name: pod.Name, Zone: fake.ZoneC})
			c.SetNodeReachable(pod.Name, false)
			c.Create(pod)
		}
		c.must(c.Cloud.StopInstance(c.Instance(fake.NodeA1)))
		c.SetNodeReachable(fake.NodeA1, false)
		c.start()
		test(c)
	})
}

func TestInstanceThatRestartsWhileAnotherZoneHangsIsNotTainted(t *testing.T) {
	withHungZone(t, func(c *cluster) {
		pod := c.pod("db-0")
		time.Sleep(2 * time.Second) // the first answer is in, and the pass waits for the hung zone
		c.must(c.Cloud.StartInstance(c.Instance(fake.NodeA1)))
		c.AwaitEvent(fake.NodeA1, "may still write")
		if slices.ContainsFunc(c.Events(), func(e fake.Event) bool { return strings.Contains(e.Note, "out of service") }) {
			c.t.Errorf("a node was tainted while its instance ran: %v", c.Events())
		}
		c.wantUntouched(pod)
	})
}

func TestHungZoneDoesNotHoldUpTheFailOverOfAnother(t *testing.T) {
	withHungZone(t, func(c *cluster) {
		c.Await(7*time.Second, func() error { return fake.Unless(c.a1Tainted(), "the node has no taint") })
	})
}

func TestManyDownNodesLeaveTheReadQuotaToTheDriver(t *testing.T) {
	withHungZone(t, func(c *cluster) {
		c.Cloud.SetLocation(fake.ZoneC, emulator.Up)
		time.Sleep(time.Minute)
		if reads := c.Cloud.Calls()["instances.get"]; reads > 1000 {
			c.t.Errorf("%d instances were read in a minute", reads)
		}
	})
}

func TestRegionalDisksLeaveAZoneThatDoesNotAnswer(t *testing.T) {
	for name, outage := range map[string]emulator.LocationState{"503": emulator.Unreachable, "hang": emulator.Hanging} {
		t.Run(name, func(t *testing.T) {
			withCluster(t, func(c *cluster) {
				c.database("db", forced, 1)
				c.database("zonal", "zonal", 1)
				c.database("unforced", "regional", 1)
				c.Create(fake.Pod("web"), fake.PVC("own", forced), fake.Pod("bare", "own"))
				c.AwaitReady("web", "bare")
				others := []*corev1.Pod{c.pod("zonal-0"), c.pod("unforced-0"), c.pod("web"), c.pod("bare")}
				c.start()

				c.setZoneA(outage)
				c.awaitOn(fake.NodeB1, "db-0", 30*time.Second)
				time.Sleep(10 * time.Minute)
				c.wantUntouched(others...)
				successor := c.pod("db-0")

				c.setZoneA(emulator.Up)
				time.Sleep(10 * time.Minute)
				c.wantUntouched(append(others, successor)...)
				disk, _ := c.Cloud.Disk(c.PV("wal-db-0").Spec.CSI.VolumeHandle)
				if len(disk.Users) != 1 || !strings.HasSuffix(disk.Users[0], fake.NodeB1) {
					c.t.Errorf("after the zone's return the disk is attached to %v", disk.Users)
				}
				// One more start shows that the successor's commits were kept, and the old pod added none.
				c.Delete(successor)
				c.awaitOn(fake.NodeA1, "db-0", 5*time.Minute)
			})
		})
	}
}

func TestFiftyPodsOnManyNodesLeaveAZoneWithinThirtySeconds(t *testing.T) {
	withCluster(t, func(c *cluster) {
		const pods, nodes = 50, 17
		for i := range nodes {
			for _, zone := range []string{fake.ZoneA, fake.ZoneB} {
				name := fmt.Sprint(zone, "-", i)
				c.AddNode(emulator.InstanceSpec{Name: name, Zone: zone})
				node := fake.Get[*corev1.Node](c.Cluster, name)
				c.Update(node, func() { node.Labels["pair"] = fmt.Sprint(i) })
			}
		}
		for i := range pods {
			set := fake.StatefulSet(fmt.Sprint("db", i), forced, 1, "data")
			set.Spec.Template.Spec.NodeSelector = map[string]string{"pair": fmt.Sprint(i % nodes)}
			c.Create(set)
		}
		for i := range pods {
			c.AwaitReady(fmt.Sprint("db", i, "-0"))
		}
		c.start()
		began := time.Now()
		c.setZoneA(emulator.Hanging)
		for i := range pods {
			c.awaitOn(fmt.Sprint(fake.ZoneB, "-", i%nodes), fmt.Sprint("db", i, "-0"), 30*time.Second-time.Since(began))
		}
		c.t.Logf("all ran again after %s", time.Since(began))
	})
}

func TestReplicasLeaveOneAtATime(t *testing.T) {
	withCluster(t, func(c *cluster) {
		c.database("db", forced, 2)
		second := c.pod("db-1")
		c.start()
		c.setZoneA(emulator.Unreachable)
		c.Await(time.Minute, func() error {
			pod := c.pod("db-0")
			if pod != nil && pod.Spec.NodeName == fake.NodeB1 && pod.Status.Phase == corev1.PodRunning {
				return nil
			}
			c.wantUntouched(second)
			return errors.New("db-0 has not started again")
		})
		c.awaitOn(fake.NodeB1, "db-1", time.Minute)
	})
}

func TestControlPlaneThatLosesSightOfEveryNodeDeletesNothing(t *testing.T) {
	withCluster(t, func(c *cluster) {
		c.database("db", forced, 1)
		pod := c.pod("db-0")
		c.start()
		c.setZoneA(emulator.Unreachable)
		time.Sleep(10 * time.Second) // the last lease runs out this much later than the first
		c.SetNodeReachable(fake.NodeB1, false)
		c.AwaitEvent("db-0", "the control plane may be what is cut off")
		time.Sleep(time.Hour)
		c.wantUntouched(pod)
	})
}

func TestOldPodKeepsItsDisksUntilItsSuccessorHasANode(t *testing.T) {
	withCluster(t, func(c *cluster) {
		c.database("db", forced, 1)
		spare := fake.Get[*corev1.Node](c.Cluster, fake.NodeB1)
		c.Update(spare, func() { spare.Spec.Unschedulable = true })
		c.start()
		c.SetNodeReachable(fake.NodeA1, false)
		c.SetNodeReachable(fake.NodeA2, false)
		time.Sleep(2 * time.Minute)
		claim := client.ObjectKey{Namespace: fake.Namespace, Name: "data-db-0"}
		before := c.Acknowledged(claim)
		time.Sleep(time.Minute)
		if c.Acknowledged(claim) == before {
			c.t.Error("the old pod was cut off from its disks while no other could have them")
		}
		c.Update(spare, func() { spare.Spec.Unschedulable = false })
		c.awaitOn(fake.NodeB1, "db-0", 30*time.Second)
	})
}

func TestRegionalFailOverSurvivesACrashAfterEachWrite(t *testing.T) {
	for crashAt, crashed := int32(1), true; crashed; crashAt++ {
		withCluster(t, func(c *cluster) {
			c.database("db", forced, 1)
			var writes atomic.Int32
			c.start(func(p *fake.Process) {
				p.AfterWrite = func() error {
					if writes.Add(1) == crashAt {
						p.Kill()
					}
					return nil
				}
			})
			c.setZoneA(emulator.Hanging)
			time.Sleep(time.Minute)
			crashed = c.process.Context.Err() != nil
			c.process.Kill()
			c.start()
			c.awaitOn(fake.NodeB1, "db-0", 30*time.Second)
		})
	}
}
