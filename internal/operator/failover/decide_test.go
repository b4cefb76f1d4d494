package failover_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/internal/operator/disruption"
	"github.com/platter-csi/platter/internal/operator/failover"
	"github.com/platter-csi/platter/internal/operator/operatortest"
	"github.com/platter-csi/platter/internal/operator/reconciler"
)

func (c *controller) stop(w *operatortest.World, replica int) *corev1.Node {
	node := &w.Nodes[1+replica]
	node.Status.Conditions[0].Status, c.power[node.Name] = corev1.ConditionUnknown, failover.PowerOff
	return node
}

// failsOver returns nil if the node of db-1 is marked.
func (c *controller) failsOver(w *operatortest.World) error {
	decided := failover.Decide(w.State(), c.policy, failover.DownNodes(w.State(), c.policy), c.power)
	if i := slices.IndexFunc(decided, func(d failover.DownNode) bool { return d.Node.Name == "node-db-1" }); i >= 0 {
		return operatortest.AsError(decided[i].Decision)
	}
	return errors.New("left alone")
}

func mark(w *operatortest.World, node *corev1.Node, ago time.Duration) {
	taint := failover.OutOfService
	taint.TimeAdded = &metav1.Time{Time: w.Now.Add(-ago)}
	node.Spec.Taints = []corev1.Taint{taint}
}

func TestEachSafetyAlonePreventsAFailOver(t *testing.T) {
	var c controller
	healthy := func() *operatortest.World {
		c = permissive()
		w := operatortest.NewWorld(4)
		c.stop(w, 1)
		return w
	}
	failedOver := func(w *operatortest.World, replica int, ago time.Duration) {
		mark(w, c.stop(w, replica), ago)
		w.Pods[replica].Spec.NodeName, w.Pods[replica].CreationTimestamp = "spare", metav1.NewTime(w.Now.Add(-ago))
		w.StatefulSets[0].Annotations = map[string]string{disruption.FailingOver.Annotation: w.Pods[replica].Name}
	}
	operatortest.RunDamages(t, healthy, c.failsOver, []operatortest.Damage{
		{"switch is off", "disabled", func(*operatortest.World) { c.policy.FailOver = false }},
		{"namespace is not listed", "not_listed", func(*operatortest.World) { c.policy.Namespaces = []string{"other"} }},
		{"class is not listed", "not_listed", func(*operatortest.World) { c.policy.Classes = []string{"other"} }},
		{"node is ready", "left alone", func(w *operatortest.World) {
			w.Nodes[2].Status.Conditions[0].Status = corev1.ConditionTrue
		}},
		{"node has no disks", "left alone", func(w *operatortest.World) { w.Pods[1].Spec.Volumes = nil }},
		{"a person has marked it", "left alone", func(w *operatortest.World) {
			w.Nodes[2].Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService}}
		}},
		{"instance runs", "alive", func(*operatortest.World) { c.power["node-db-1"] = failover.PowerOn }},
		{"cloud fails", "unconfirmed", func(*operatortest.World) { delete(c.power, "node-db-1") }},
		{"many nodes are down", "too_many", func(w *operatortest.World) { c.stop(w, 2); c.stop(w, 3) }},
		{"many nodes have just been failed over", "too_many", func(w *operatortest.World) {
			failedOver(w, 2, 5*time.Minute)
			failedOver(w, 3, 5*time.Minute)
		}},
		{"another replica is taken now", "once db-0", func(w *operatortest.World) { c.stop(w, 0) }},
		{"another replica has not left its node", "once db-2", func(w *operatortest.World) {
			mark(w, c.stop(w, 2), time.Second)
		}},
		{"another replica has not started again", "once db-2", func(w *operatortest.World) {
			failedOver(w, 2, time.Second)
			w.Pods[2].Status = corev1.PodStatus{Phase: corev1.PodPending}
		}},

		{"another replica runs again", "", func(w *operatortest.World) { failedOver(w, 2, time.Second) }},
		{"another replica will never start", "", func(w *operatortest.World) {
			failedOver(w, 2, 3*time.Minute)
			w.Pods[2].Status = corev1.PodStatus{Phase: corev1.PodPending}
		}},
		{"many nodes failed long ago", "", func(w *operatortest.World) {
			failedOver(w, 2, time.Hour)
			failedOver(w, 3, time.Hour)
		}},
	})
}

func TestOnlyItsOwnMarkIsUndoneAndOnlyWhenTheNodeIsBack(t *testing.T) {
	c, w := permissive(), operatortest.NewWorld(1)
	node := c.stop(w, 0)
	mark(w, node, 0)
	if failover.Returned(node, failover.PowerOff) || failover.Returned(node, failover.PowerUnknown) ||
		!failover.Returned(node, failover.PowerOn) {
		t.Error("a node that is not ready is back exactly if its instance runs")
	}
	if node.Status.Conditions[0].Status = corev1.ConditionTrue; !failover.Returned(node, failover.PowerUnknown) {
		t.Error("a ready node stays marked")
	}
	if node.Spec.Taints[0].Value = "nodeshutdown"; failover.Returned(node, failover.PowerOn) {
		t.Error("a person's mark is removed")
	}
}

type controller struct {
	policy reconciler.Policy
	power  map[string]failover.Power
}

func permissive() controller {
	return controller{policy: operatortest.Policy(), power: map[string]failover.Power{}}
}
