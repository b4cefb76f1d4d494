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
		c.AwaitEvent("db-0", "no other zone that it may go to")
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
		full := fake.Pod("full")
		full.Spec.NodeName, full.Spec.Containers[0].Resources.Requests = fake.NodeB1, cpu("4")
		c.Create(full)
		c.start()
		c.strand()
		inWaiting := func() []*corev1.Pod {
			return slices.DeleteFunc(fake.List[*corev1.Pod](c.Cluster), func(pod *corev1.Pod) bool {
				return pod.Namespace != placeholders
			})
		}
		c.awaitPhase(v1alpha1.Copying)
		pods := inWaiting()
		if len(pods) != 1 || pods[0].Spec.NodeSelector[corev1.LabelTopologyZone] != fake.ZoneB ||
			pods[0].Spec.Containers[0].Resources.Requests.Cpu().Value() != 1 {
			t.Errorf("want one placeholder of 1 CPU in zone b, but there are %v", pods)
		}
		c.awaitPhase(v1alpha1.Moved)
		c.Await(time.Minute, func() error { return fake.Unless(len(inWaiting()) == 0, "the placeholder is left") })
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
