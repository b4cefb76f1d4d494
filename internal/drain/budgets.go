package drain

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/scheduling"
)

// checkBudgets marks the pods that the eviction API would refuse: now, or
// once replicas that cannot come back have used up the budget.
func (d *simulation) checkBudgets() {
	removed := sets.Set[string]{}
	for _, node := range d.RemovedNodes {
		removed.Insert(node.Name)
	}
	coveredBy := map[*scheduling.PodInfo]string{}
	for i := range d.Budgets {
		budget := &d.Budgets[i]
		covered := d.SelectPods(budget.Namespace, budget.Spec.Selector)
		evicted := slices.DeleteFunc(covered, func(pod *scheduling.PodInfo) bool {
			// The API lets a pod go that is not running, whatever its budgets.
			return !removed.Has(pod.Spec.NodeName) || kube.PartOfNode(pod.Pod) || pod.Status.Phase == corev1.PodPending ||
				pod.DeletionTimestamp != nil
		})
		lost := 0
		for _, pod := range evicted {
			lost += staysDown(pod)
		}
		for _, pod := range evicted {
			outcome := d.outcomes[pod]
			switch {
			case outcome == nil:
			case coveredBy[pod] != "":
				outcome.Blocked = fmt.Sprintf("PodDisruptionBudgets %s and %s both cover it, which the eviction API refuses",
					coveredBy[pod], budget.Name)
			default:
				coveredBy[pod] = budget.Name
				outcome.Blocked = refusal(budget, pod.Pod, lost-staysDown(pod))
			}
		}
	}
}

// staysDown is 1 for a pod that counts as healthy now and gets no place, and otherwise 0.
func staysDown(pod *scheduling.PodInfo) int {
	if pod.Node == nil && kube.PodReady(pod.Pod) {
		return 1
	}
	return 0
}

// refusal says why the budget holds the pod back while othersLost replicas stay down, or "".
func refusal(budget *policyv1.PodDisruptionBudget, pod *corev1.Pod, othersLost int) string {
	status := budget.Status
	if !kube.PodReady(pod) {
		always := ptr.Deref(budget.Spec.UnhealthyPodEvictionPolicy, "") == policyv1.AlwaysAllow
		if always || (status.DesiredHealthy > 0 && status.CurrentHealthy >= status.DesiredHealthy) {
			return ""
		}
	}
	switch {
	case status.DisruptionsAllowed <= 0:
		return "PodDisruptionBudget " + budget.Name + " allows no disruption"
	case othersLost >= int(status.DisruptionsAllowed):
		return "PodDisruptionBudget " + budget.Name + " runs out if replicas that cannot come back are evicted first"
	}
	return ""
}
