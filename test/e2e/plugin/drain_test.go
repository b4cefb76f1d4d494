//go:build e2e

package plugin_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/drain"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

func TestBlockedAgreesWithEvictionAPI(t *testing.T) {
	p := newScene(t)
	p.data(cluster.ZoneA, cluster.ZoneB)
	pod := cluster.Pod("db", "data")
	pod.Labels, pod.Spec.NodeName = map[string]string{"app": "db"}, "a"
	p.Create(pod)
	pod.Status = corev1.PodStatus{
		Phase:      corev1.PodRunning,
		Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
	}
	cluster.Must(t, c.Client.Status().Update(t.Context(), pod))
	budget := &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: "db"},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: pod.Labels}},
	}
	p.Create(budget)
	for _, minimum := range []int32{1, 0} {
		p.Update(budget, func() { budget.Spec.MinAvailable = new(intstr.FromInt32(minimum)) })
		p.Await(budget, "to be counted", func() bool {
			return budget.Status.ObservedGeneration == budget.Generation && budget.Status.CurrentHealthy == 1
		})
		r := report(t, "drain-check", "--node", "a")
		refused := apierrors.IsTooManyRequests(c.Clientset.CoreV1().Pods(p.Namespace).EvictV1(t.Context(), &policyv1.Eviction{
			ObjectMeta:    metav1.ObjectMeta{Name: pod.Name, Namespace: p.Namespace},
			DeleteOptions: &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}},
		}))
		if refused != (minimum == 1) || len(r.Pods) != 1 || (r.Pods[0].Blocked != "") != refused || (r.code == 1) != refused {
			t.Errorf("with minAvailable %d the API refuses: %t; drain-check exited with %d and said:\n%s",
				minimum, refused, r.code, r.stdout)
		}
	}
}

func TestSpreadWaitsForDeletionOfDrainedNode(t *testing.T) {
	p := newScene(t)
	p.data(cluster.ZoneA, cluster.ZoneB)
	peer, pod := cluster.Pod("peer"), cluster.Pod("db", "data")
	peer.Labels, pod.Labels = map[string]string{"app": "db"}, map[string]string{"app": "db"}
	pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
		{
			MaxSkew: 1, TopologyKey: corev1.LabelHostname, WhenUnsatisfiable: corev1.DoNotSchedule,
			LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels},
		},
	}
	successor := pod.DeepCopy()
	peer.Spec.NodeName, pod.Spec.NodeName = "b", "a"
	p.Create(peer, pod)
	if r := report(t, "drain-check", "--node", "a"); r.Pods[0].Verdict != drain.Fits ||
		!strings.Contains(r.Pods[0].Reason, "deleted") {
		t.Fatalf("want the pod to fit once the node is deleted:\n%s", r.stdout)
	}
	p.Update(p.a, func() { p.a.Spec.Unschedulable = true })
	cluster.Must(t, c.Client.Delete(t.Context(), pod, client.GracePeriodSeconds(0)))
	p.stuck(successor, "topology spread")
	p.Delete(p.a)
	p.scheduled(successor)
}

func TestListedMovesLetThePodRun(t *testing.T) {
	p := newScene(t)
	bind(t, p.Scope, storage(p.Namespace, "data", cluster.ZoneA).inTree(),
		storage(p.Namespace, "cache", cluster.ZoneA).local("a"))
	pod := cluster.Pod("db", "data", "cache")
	p.Create(pod)
	p.scheduled(pod)
	onlyDisks := []string{"--zone", cluster.ZoneA, "--movable-class", "disks"}
	if r := report(t, "drain-check", onlyDisks...); r.Pods[0].Verdict != drain.Stranded {
		t.Errorf("the local volume should still strand the pod:\n%s", r.stdout)
	}
	r := report(t, "drain-check", "--zone", cluster.ZoneA, "--movable-class", "disks,local")
	o := r.Pods[0]
	if o.Verdict != drain.Fits || len(o.Moves) != 2 || !o.Moves[0].LeavesData || o.Moves[1].LeavesData || r.code != 1 {
		t.Fatalf("want the disk to move and the cache to stay behind; drain-check exited with %d and said:\n%s",
			r.code, r.stdout)
	}
	bind(t, p.Scope, storage(p.Namespace, "moved", o.Moves[1].ToZone),
		storage(p.Namespace, "empty", o.Moves[0].ToZone).local(o.Node))
	successor := cluster.Pod("successor", "moved", "empty")
	p.Create(successor)
	p.Await(successor, "to be placed on "+o.Node, func() bool { return successor.Spec.NodeName == o.Node })
}
