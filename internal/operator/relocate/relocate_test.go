package relocate_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/move"
	"github.com/platter-csi/platter/internal/operator/operatortest"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/operator/relocate"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/emulator"
	fake "github.com/platter-csi/platter/test/fakecluster"
)

const (
	after        = 5 * time.Minute
	placeholders = "placeholders"
)

// cluster has the StatefulSet db, whose disks are in zone a.
type cluster struct {
	*fake.Cluster
	t      *testing.T
	set    *appsv1.StatefulSet
	policy reconciler.Policy
}

func withCluster(t *testing.T, replicas int32, test func(c *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{
			fake.New(t, fake.Config{}), t, fake.StatefulSet("db", "balanced", replicas, "data", "wal"), operatortest.Policy(),
		}
		c.policy.Relocate, c.policy.RelocateAfter = true, after
		c.set.Spec.PodManagementPolicy = appsv1.ParallelPodManagement
		c.set.Spec.Template.Spec.Containers[0].Resources.Requests = cpu("1")
		c.Create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: placeholders}}, fake.Class("balanced", nil), c.set)
		time.Sleep(time.Hour) // the nodes are no longer new
		test(c)
		c.WantNoLoss()
	})
}

func cpu(amount string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(amount)}
}

func (c *cluster) start() {
	p := c.NewProcess()
	env := p.Env(c.policy)
	p.Reconcile(&v1alpha1.VolumeMove{}, move.New(env))
	p.ReconcileKey(client.ObjectKey{}, relocate.New(env, relocate.Placeholders{Namespace: placeholders, Image: "pause"}))
}

func (c *cluster) cordon(cordoned bool, nodes ...string) {
	for _, name := range nodes {
		node := fake.Get[*corev1.Node](c.Cluster, name)
		c.Update(node, func() { node.Spec.Unschedulable = cordoned })
	}
}

// strand leaves the pods Pending, in a zone that has no node for them.
func (c *cluster) strand() {
	c.cordon(true, fake.NodeA1, fake.NodeA2)
	for i := range *c.set.Spec.Replicas {
		c.Delete(fake.Pod(fmt.Sprint("db-", i)))
	}
	time.Sleep(10 * time.Second)
}

func (c *cluster) moves() []*v1alpha1.VolumeMove { return fake.List[*v1alpha1.VolumeMove](c.Cluster) }

func (c *cluster) awaitPhase(phase v1alpha1.Phase) {
	c.t.Helper()
	c.Await(2*time.Hour, func() error {
		moves := c.moves()
		return fake.Unless(len(moves) == 1 && moves[0].Status.Phase == phase, "no move is %s: %v", phase, c.Events())
	})
}

func (c *cluster) wantNoMoveFor(period time.Duration) {
	c.t.Helper()
	before := len(c.moves())
	time.Sleep(period)
	if len(c.moves()) > before {
		c.t.Errorf("a move was created: %v", c.Events())
	}
}

func (c *cluster) wantRunningOn(node string) {
	c.t.Helper()
	c.AwaitReady("db-0")
	if got := fake.Get[*corev1.Pod](c.Cluster, "db-0").Spec.NodeName; got != node {
		c.t.Errorf("the pod runs on %s, want %s", got, node)
	}
}

func (c *cluster) event(reason string) {
	pod := fake.Get[*corev1.Pod](c.Cluster, "db-0")
	c.Create(&corev1.Event{
		ObjectMeta: fake.Meta(strings.ToLower(reason)), Reason: reason, LastTimestamp: metav1.Now(),
		InvolvedObject: corev1.ObjectReference{Kind: "Pod", Name: pod.Name, UID: pod.UID},
	})
}

func TestStrandedPodIsRelocatedWithItsDataAndNotSentBack(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		c.start()
		c.strand()
		c.wantNoMoveFor(after - time.Minute)
		c.wantRunningOn(fake.NodeB1)
		time.Sleep(50 * time.Minute)
		c.awaitPhase(v1alpha1.Moved)
		c.awaitPhase(v1alpha1.Finished)

		c.cordon(true, fake.NodeB1)
		c.cordon(false, fake.NodeA1)
		c.Delete(fake.Pod("db-0"))
		c.wantNoMoveFor(time.Hour)
		c.awaitPlaceholder(fake.ZoneC)
	})
}

func TestEachSafetyAlonePreventsARelocation(t *testing.T) {
	template := func(c *cluster, change func(*corev1.PodSpec)) {
		c.Update(c.set, func() { change(&c.set.Spec.Template.Spec) })
	}
	for name, change := range map[string]func(*cluster){
		"switch is off":           func(c *cluster) { c.policy.Relocate = false },
		"namespace is not listed": func(c *cluster) { c.policy.Namespaces = []string{"other"} },
		"class is not listed":     func(c *cluster) { c.policy.Classes = []string{"other"} },
		"no other zone works":     func(c *cluster) { c.SetNodeReachable(fake.NodeB1, false) },
		"pod fits on no node": func(c *cluster) {
			template(c, func(pod *corev1.PodSpec) { pod.Containers[0].Resources.Requests = cpu("64") })
		},
		"pod asks for its zone": func(c *cluster) {
			template(c, func(pod *corev1.PodSpec) { pod.NodeSelector = map[string]string{driver.ZoneKey: fake.ZoneA} })
		},
		"class keeps to the zone": func(c *cluster) {
			class := fake.Class("balanced", nil)
			c.Update(class, func() {
				class.AllowedTopologies = []corev1.TopologySelectorTerm{{
					MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{
						{Key: driver.ZoneKey, Values: []string{fake.ZoneA}},
					},
				}}
			})
		},
		"spread forbids the other zone": func(c *cluster) {
			peer := fake.Pod("peer")
			peer.Labels, peer.Spec.NodeName = c.set.Spec.Template.Labels, fake.NodeB1
			c.Create(peer)
			template(c, func(pod *corev1.PodSpec) {
				pod.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
					MaxSkew: 1, TopologyKey: driver.ZoneKey, WhenUnsatisfiable: corev1.DoNotSchedule,
					LabelSelector: c.set.Spec.Selector,
				}}
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			withCluster(t, 1, func(c *cluster) {
				change(c)
				c.start()
				c.strand()
				c.wantNoMoveFor(3 * after)
				if !strings.Contains(name, "other zone") {
					c.awaitPlaceholder()
				}
			})
		})
	}
}

func TestRelocationWaitsForAScaleUpUntilItFails(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		c.start()
		c.strand()
		c.event("TriggeredScaleUp")
		c.wantNoMoveFor(2 * after)
		c.event("FailedScaleUp")
		c.Await(time.Minute, func() error { return fake.Unless(len(c.moves()) == 1, "there is no move") })
	})
}

func TestRelocationIsAbortedIfItsOwnZoneFindsRoom(t *testing.T) {
	for _, phase := range []v1alpha1.Phase{v1alpha1.Preparing, v1alpha1.Copying} {
		t.Run(string(phase), func(t *testing.T) {
			withCluster(t, 1, func(c *cluster) {
				c.start()
				c.strand()
				c.awaitPhase(phase)
				starts := len(c.Starts())
				c.cordon(false, fake.NodeA2)
				c.awaitPhase(v1alpha1.Aborted)
				c.wantRunningOn(fake.NodeA2)
				if got := len(c.Starts()) - starts; got != 1 {
					t.Errorf("the pod was started %d times", got)
				}
			})
		})
	}
}

func TestPlaceholderAsksForANodeWhileTheDisksAreCopied(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		c.fill(fake.NodeB1)
		c.start()
		c.strand()
		c.awaitPhase(v1alpha1.Copying)
		c.awaitPlaceholder(fake.ZoneB)
		c.awaitPhase(v1alpha1.Moved)
		c.awaitPlaceholder()
	})
}

func (c *cluster) fill(node string) {
	full := fake.Pod("full")
	full.Spec.NodeName, full.Spec.Containers[0].Resources.Requests = node, cpu("4")
	c.Create(full)
}

// awaitPlaceholder waits for one that asks for a CPU in the zones or, without zones, for there to be none.
func (c *cluster) awaitPlaceholder(zones ...string) {
	c.t.Helper()
	c.Await(time.Hour, func() error {
		var got []string
		for _, pod := range fake.List[*corev1.Pod](c.Cluster) {
			if pod.Namespace == placeholders && pod.Spec.Containers[0].Resources.Requests.Cpu().Value() == 1 {
				terms := pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
				got = append(got, terms[0].MatchExpressions[0].Values...)
			}
		}
		return fake.Unless(slices.Equal(got, zones), "placeholders ask for %v, want %v: %v", got, zones, c.Events())
	})
}

func TestZoneWithoutNodesGetsOneBeforeTheDisksGoThere(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		c.Delete(fake.Get[*corev1.Node](c.Cluster, fake.NodeB1))
		c.start()
		c.strand()
		c.wantNoMoveFor(time.Hour)
		c.awaitPlaceholder(fake.ZoneB, fake.ZoneC)
		c.AddNode(emulator.InstanceSpec{Name: "node-c1", Zone: fake.ZoneC})
		c.awaitPhase(v1alpha1.Copying)
		if !slices.ContainsFunc(fake.List[*corev1.Pod](c.Cluster), func(pod *corev1.Pod) bool {
			return pod.Spec.NodeName == "node-c1"
		}) {
			t.Error("the new node is empty while the disks are copied, so an autoscaler would remove it")
		}
		c.wantRunningOn("node-c1")
		c.awaitPlaceholder()
	})
}

func TestPodThatGetsNoNodeInItsNewZoneGoesBackOnce(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		c.fill(fake.NodeB1)
		c.start()
		c.strand()
		c.awaitPhase(v1alpha1.Copying)
		c.cordon(true, fake.NodeB1) // the scheduler in memory knows no resources
		c.awaitPhase(v1alpha1.Moved)
		c.awaitPhase(v1alpha1.Aborted)
		c.cordon(false, fake.NodeB1)
		c.wantNoMoveFor(2 * time.Hour)
		c.awaitPlaceholder(fake.ZoneB, fake.ZoneC)
		c.cordon(false, fake.NodeA2)
		c.wantRunningOn(fake.NodeA2)
		c.awaitPlaceholder()
	})
}

func TestPodThatIsStrandedAgainSoonGoesOnWithItsWrites(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		c.start()
		c.strand()
		c.wantRunningOn(fake.NodeB1)
		move := c.moves()[0]
		c.Update(move, func() { move.Spec.DiscardWrites = true }) // it must not count for the controller's abort
		time.Sleep(10 * time.Minute)
		c.AddNode(emulator.InstanceSpec{Name: "node-c1", Zone: fake.ZoneC})
		c.cordon(true, fake.NodeB1)
		c.Delete(fake.Pod("db-0"))
		time.Sleep(time.Minute)
		c.wantRunningOn("node-c1")
	})
}

func TestMoveWhoseAbortCameTooLateIsFinished(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		c.start()
		c.strand()
		c.wantRunningOn(fake.NodeB1)
		move := c.moves()[0]
		c.Update(move, func() { move.Spec.Outcome = v1alpha1.Abort })
		c.awaitPhase(v1alpha1.Finished)
	})
}

func TestPodOfAnOperatorGetsAdviceAndNoMove(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		owner := &corev1.ConfigMap{ObjectMeta: fake.Meta("main")}
		c.Create(owner)
		c.Update(c.set, func() { c.set.OwnerReferences = operatortest.OwnedBy("v1", "ConfigMap", "main", owner.UID) })
		c.start()
		c.strand()
		c.wantNoMoveFor(3 * after)
		c.AwaitEvent("db-0", "kubectl platter move pod/db-0 -n shop --to-zone "+fake.ZoneB+" --owners-paused")
	})
}

func TestRelocationThatIsStuckMakesWayForTheNextReplica(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		pvc := fake.Get[*corev1.PersistentVolumeClaim](c.Cluster, "data-db-0")
		c.Update(pvc, func() { pvc.Finalizers = append(pvc.Finalizers, "example.com/backup") })
		c.start()
		c.strand()
		c.Await(time.Hour, func() error { return fake.Unless(c.Ready("db-1"), "db-1 waits: %v", c.Events()) })
	})
}

func TestReplicasAreRelocatedOneAtATime(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		c.start()
		c.strand()
		c.Await(time.Hour, func() error {
			open := slices.DeleteFunc(c.moves(), func(m *v1alpha1.VolumeMove) bool { return m.Status.Phase.Switched() })
			if len(open) > 1 {
				t.Fatal("two replicas are being relocated together")
			}
			return fake.Unless(c.Ready("db-0") && c.Ready("db-1"), "a replica is not ready: %v", c.Events())
		})
	})
}
