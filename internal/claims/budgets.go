package claims

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

// checkBudgets marks the pods that the eviction API would refuse: now, or
// once replicas that cannot come back have used up the budget.
func (d *drain) checkBudgets() {
	removed := sets.Set[string]{}
	for _, h := range d.removed {
		removed.Insert(h.Name)
	}
	coveredBy := map[*tenant]string{}
	for i := range d.Budgets {
		budget := &d.Budgets[i]
		evicted := slices.DeleteFunc(d.selectPods(budget.Namespace, budget.Spec.Selector), func(t *tenant) bool {
			// The API lets a pod go that is not running, whatever its budgets.
			return !removed.Has(t.Spec.NodeName) || partOfNode(t.Pod) || t.Status.Phase == corev1.PodPending || t.DeletionTimestamp != nil
		})
		lost := 0
		for _, t := range evicted {
			lost += staysDown(t)
		}
		for _, t := range evicted {
			outcome := d.outcomes[t]
			switch {
			case outcome == nil:
			case coveredBy[t] != "":
				outcome.Blocked = fmt.Sprintf("budgets %s and %s both cover it, which the eviction API refuses", coveredBy[t], budget.Name)
			default:
				coveredBy[t] = budget.Name
				outcome.Blocked = refusal(budget, t.Pod, lost-staysDown(t))
			}
		}
	}
}

// staysDown is 1 for a pod that counts as healthy now and gets no place, and otherwise 0.
func staysDown(t *tenant) int {
	if t.host == nil && PodReady(t.Pod) {
		return 1
	}
	return 0
}

// refusal says why the budget holds the pod back while othersLost replicas stay down, or "".
func refusal(budget *policyv1.PodDisruptionBudget, pod *corev1.Pod, othersLost int) string {
	status := budget.Status
	if !PodReady(pod) {
		always := ptr.Deref(budget.Spec.UnhealthyPodEvictionPolicy, "") == policyv1.AlwaysAllow
		if always || (status.DesiredHealthy > 0 && status.CurrentHealthy >= status.DesiredHealthy) {
			return ""
		}
	}
	switch {
	case status.DisruptionsAllowed <= 0:
		return "budget " + budget.Name + " allows no disruption"
	case othersLost >= int(status.DisruptionsAllowed):
		return "budget " + budget.Name + " runs out if replicas that cannot come back are evicted first"
	}
	return ""
}

// PodReady reports whether the pod's Ready condition is true.
func PodReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
