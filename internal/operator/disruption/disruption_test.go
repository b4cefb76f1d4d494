package disruption_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/disruption"
	"github.com/platter-csi/platter/internal/operator/operatortest"
)

type world = operatortest.World

func moving(phase v1alpha1.Phase, workload string) func(*world) {
	return func(w *world) {
		move := operatortest.Request(operatortest.Data0, operatortest.ZoneB, "")
		move.Status = v1alpha1.VolumeMoveStatus{
			Phase: phase, Replica: v1alpha1.Replica{Pod: "db-0", Workload: workload},
			Volumes: []v1alpha1.MovedVolume{{Claim: v1alpha1.SavedClaim{Name: operatortest.Data0}}},
		}
		w.Moves = append(w.Moves, *move)
	}
}

func marked(mark disruption.Mark) func(*world) {
	return func(w *world) { w.StatefulSets[0].Annotations = map[string]string{mark.Annotation: "db-0"} }
}

func stranded(w *world) { w.Strand(0) }

func budgeted(w *world) {
	w.Budgets = []policyv1.PodDisruptionBudget{{
		ObjectMeta: metav1.ObjectMeta{Namespace: operatortest.Shop},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}},
	}}
}

func all(changes ...func(*world)) func(*world) {
	return func(w *world) {
		for _, change := range changes {
			change(w)
		}
	}
}

func TestOneReplicaStopsAtATimeAcrossActions(t *testing.T) {
	const db = "StatefulSet/db"
	healthy := func() *world { return operatortest.NewWorld(2) }
	mayStop := func(w *world) error { return disruption.MayStop(w.State(), &w.Pods[len(w.Pods)-1], "own") }
	ordered := func(w *world) { w.StatefulSets[0].Spec.PodManagementPolicy = appsv1.OrderedReadyPodManagement }
	deployed := func(w *world) {
		for i := range w.Pods {
			w.Pods[i].OwnerReferences = operatortest.OwnedBy("apps/v1", "ReplicaSet", "web", "web")
		}
	}
	operatortest.RunDamages(t, healthy, mayStop, []operatortest.Damage{
		{"another is being moved", "not back from move", all(budgeted, moving(v1alpha1.Stopping, db))},
		{"a moved one has yet to start", "not back from move", all(budgeted, stranded, moving(v1alpha1.Moved, db))},
		{"another is being recreated", "db-0 is being recreated", all(budgeted, stranded, marked(disruption.Recreating))},
		{"another is failing over", "db-0 is being failed over", all(budgeted, stranded, marked(disruption.FailingOver))},
		{"the set would not start it again", "until db-0 is ready", all(budgeted, stranded, ordered)},
		{"another is down, without a budget", "db-0 is not ready", stranded},
		{"another is missing, without a budget", "db-0 is not ready", func(w *world) { w.Pods = w.Pods[1:] }},
		{"its relocation is no longer needed", "needs no relocation", all(moving(v1alpha1.Preparing, db), func(w *world) {
			w.Moves[0].UID, w.Moves[0].Labels = "own", map[string]string{v1alpha1.CreatedByLabel: v1alpha1.ByRelocate}
		})},
		{"another of a Deployment is down", "db-0 is not ready", all(deployed, stranded)},

		{"another is down, and a budget decides", "", all(budgeted, stranded)},
		{"another is back from its move", "", moving(v1alpha1.Moved, db)},
		{"another is back from its fail-over", "", marked(disruption.FailingOver)},
		{"another workload is being moved", "", moving(v1alpha1.Copying, "StatefulSet/queue")},
		{"the move is its own", "", all(moving(v1alpha1.Stopping, db), func(w *world) { w.Moves[0].UID = "own" })},
		{"it is down already", "", all(moving(v1alpha1.Copying, db), func(w *world) { w.Strand(1) })},
	})
}

func TestWorkloadsAreLockedOneByOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var locks disruption.Locks
		w := operatortest.NewWorld(3)
		w.Pods[2].OwnerReferences[0].Name = "queue"
		unlock, _ := locks.Lock(t.Context(), &w.Pods[0], &w.Pods[1])
		free := func(pod *corev1.Pod) bool {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			_, err := locks.Lock(ctx, pod)
			return err == nil
		}
		if free(&w.Pods[1]) || !free(&w.Pods[2]) {
			t.Error("a lock must hold back its own workload, and no other")
		}
		unlock()
		if !free(&w.Pods[1]) {
			t.Error("the lock was not released")
		}
	})
}
