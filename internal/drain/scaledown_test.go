package drain_test

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/internal/drain"
	"github.com/platter-csi/platter/internal/state/statetest"
)

func TestScaleDownListsOnlyNodesThatADiskKeeps(t *testing.T) {
	type world = statetest.World
	for name, c := range map[string]struct {
		change func(*world, *corev1.Pod, *statetest.Stored)
		pinned bool
	}{
		"the zone has no other room": {func(*world, *corev1.Pod, *statetest.Stored) {}, true},
		"a pod without a disk fits elsewhere": {func(w *world, _ *corev1.Pod, _ *statetest.Stored) {
			w.Pod("web-0", "a1", "100m")
		}, true},
		"the zone has other room": {func(w *world, _ *corev1.Pod, _ *statetest.Stored) {
			w.PodList = slices.DeleteFunc(w.PodList, func(pod *corev1.Pod) bool { return pod.Name == "full-0" })
		}, false},
		"the node is busy":     {func(w *world, _ *corev1.Pod, _ *statetest.Stored) { w.Pod("web-0", "a1", "1") }, false},
		"no zone has room":     {func(w *world, _ *corev1.Pod, _ *statetest.Stored) { w.Pod("web-0", "b1", "4") }, false},
		"the volume is local":  {func(_ *world, _ *corev1.Pod, v *statetest.Stored) { v.Local("a1") }, false},
		"the pod has no owner": {func(_ *world, pod *corev1.Pod, _ *statetest.Stored) { pod.OwnerReferences = nil }, false},
		"the pod forbids it": {func(_ *world, pod *corev1.Pod, _ *statetest.Stored) {
			pod.Annotations = map[string]string{"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
		}, false},
		"the class forbids the other zone": {func(w *world, _ *corev1.Pod, _ *statetest.Stored) {
			w.ClassList[0].Parameters["zones"] = statetest.ZoneA
		}, false},
		"a budget allows no disruption": {func(w *world, pod *corev1.Pod, _ *statetest.Stored) {
			w.Budgets = []policyv1.PodDisruptionBudget{{
				ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace},
				Spec:       policyv1.PodDisruptionBudgetSpec{Selector: statetest.App("db")},
			}}
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			w := statetest.NewWorld("a1", "a2", "b1")
			w.Pod("full-0", "a2", "4")
			pod, stored := w.Replica("db-0", "a1", statetest.ZoneA)
			c.change(w, pod, stored)
			got := drain.ScaleDown(w.State(), drain.DefaultUtilization)
			pinned := len(got) == 1 && got[0].Node == "a1" && len(got[0].Pods) == 1 && got[0].Pods[0].Zone == statetest.ZoneB
			if pinned != c.pinned || (!pinned && len(got) > 0) {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func TestEvacuationTakesStrandedPodsFirstAndLeavesOtherZonesAlone(t *testing.T) {
	w := statetest.NewWorld("a1", "b1")
	w.Replica("db-0", "a1", statetest.ZoneA)
	w.Replica("db-1", "", statetest.ZoneA)
	w.Replica("db-2", "", statetest.ZoneC)
	w.Replica("db-3", "b1", statetest.ZoneB)
	var got []string
	for _, d := range drain.Evacuate(w.State(), drain.Scenario{Zone: statetest.ZoneA}, "") {
		got = append(got, d.Name+" "+d.ToZone)
	}
	if want := []string{"db-1 " + statetest.ZoneB, "db-0 " + statetest.ZoneB}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
