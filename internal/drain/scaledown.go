package drain

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/scheduling"
	"github.com/platter-csi/platter/internal/state"
)

// Both of these are Cluster Autoscaler's.
const (
	// DefaultUtilization is the share of a node's CPU and memory below which the node may be removed.
	DefaultUtilization = 0.5
	safeToEvict        = "cluster-autoscaler.kubernetes.io/safe-to-evict"
)

// PinnedNode is one that an autoscaler could remove if the disks of some of its pods were in other zones.
type PinnedNode struct {
	Node string `json:"node"`
	Zone string `json:"zone"`
	// Utilization is the larger of the shares of its CPU and its memory that pods request.
	Utilization float64 `json:"utilization"`
	// Pods are those that have to move, each with its moves.
	Pods []Outcome `json:"pods"`
}

// ScaleDown takes each node below the utilization by itself, as an autoscaler does.
// The moves that free one node may therefore use the room that those of another count on.
func ScaleDown(s *state.State, utilization float64) []PinnedNode {
	d := newSimulation(s, Scenario{MovableClasses: diskClasses(s)})
	blocked := d.blockedByBudgets()
	for _, pod := range d.PodInfos {
		forgetEphemeralVolumes(pod)
	}
	pinned := []PinnedNode{}
	for _, node := range d.NodeInfos {
		pods := slices.DeleteFunc(slices.Clone(node.Pods), func(pod *scheduling.PodInfo) bool {
			return kube.PartOfNode(pod.Pod)
		})
		keeps := func(pod *scheduling.PodInfo) bool { return blocked.Has(pod) || d.keepsNode(pod) }
		if node.Utilization() >= utilization || !mayBeRemoved(node.Node) || slices.ContainsFunc(pods, keeps) {
			continue
		}
		if moves := d.movesToEmpty(node, pods); len(moves) > 0 {
			pinned = append(pinned, PinnedNode{Node: node.Name, Zone: node.Zone, Utilization: node.Utilization(), Pods: moves})
		}
	}
	slices.SortFunc(pinned, func(a, b PinnedNode) int { return cmp.Compare(a.Node, b.Node) })
	return pinned
}

func mayBeRemoved(node *corev1.Node) bool {
	return kube.NodeReady(node) && node.Annotations[doNotDisrupt] != "true" &&
		node.Annotations["cluster-autoscaler.kubernetes.io/scale-down-disabled"] != "true"
}

// doNotDisrupt is Karpenter's, on a node or a pod.
const doNotDisrupt = "karpenter.sh/do-not-disrupt"

// keepsNode reports whether the pod would keep its node wherever its disks were.
func (d *simulation) keepsNode(pod *scheduling.PodInfo) bool {
	switch {
	case pod.Annotations[safeToEvict] == "false" || pod.Annotations[doNotDisrupt] == "true":
		return true
	case pod.Annotations[safeToEvict] != "true" && kube.Workload(pod.Pod) == "":
		return true
	}
	return slices.ContainsFunc(pod.Volumes, func(v *scheduling.VolumeInfo) bool {
		problem, _ := d.ClaimProblem(v)
		return problem != ""
	})
}

func (d *simulation) blockedByBudgets() sets.Set[*scheduling.PodInfo] {
	blocked := sets.Set[*scheduling.PodInfo]{}
	for i := range d.Budgets {
		budget := &d.Budgets[i]
		for _, pod := range d.SelectPods(budget.Namespace, budget.Spec.Selector) {
			if refusal(budget, pod.Pod, 0) != "" {
				blocked.Insert(pod)
			}
		}
	}
	return blocked
}

// movesToEmpty returns nothing if the pods fit elsewhere as they are, or do not even with moves.
// It leaves the cluster as it was.
func (d *simulation) movesToEmpty(node *scheduling.NodeInfo, pods []*scheduling.PodInfo) (outcomes []Outcome) {
	if !slices.ContainsFunc(pods, func(pod *scheduling.PodInfo) bool { return len(pod.Volumes) > 0 }) {
		return nil
	}
	d.leaving = node
	defer func() {
		d.leaving = nil
		for _, pod := range pods {
			pod.Evict()
			pod.Bind(node)
		}
	}()
	for _, pod := range pods {
		pod.Evict()
		d.Prepare(pod)
	}
	// A pod with a volume has the least choice, and must not be moved because another took its room.
	slices.SortFunc(pods, func(a, b *scheduling.PodInfo) int {
		return cmp.Or(cmp.Compare(len(b.Volumes), len(a.Volumes)), cmp.Compare(a.Name, b.Name))
	})
	d.allowMoves(pods)
	d.placeAll(pods, d.placeAsItIs)
	d.placeAll(pods, d.placeByMoving)
	for _, pod := range pods {
		if pod.Node == nil {
			return nil
		}
		moves := movesTo(pod, pod.Node)
		if slices.ContainsFunc(moves, func(m Move) bool { return m.LeavesData }) {
			return nil
		}
		if len(moves) > 0 {
			outcomes = append(outcomes, Outcome{
				Namespace: pod.Namespace, Pod: pod.Name, Verdict: Fits, Node: pod.Node.Name, Zone: pod.Node.Zone, Moves: moves,
			})
		}
	}
	return outcomes
}

// movesTo lists the volumes that have to follow the pod to the node.
func movesTo(pod *scheduling.PodInfo, node *scheduling.NodeInfo) (moves []Move) {
	for _, v := range pod.Volumes {
		if !v.UsableFrom(node) {
			moves = append(moves, Move{Claim: v.Name, From: v.Location(), ToZone: node.Zone, LeavesData: !v.IsDisk})
		}
	}
	slices.SortFunc(moves, func(a, b Move) int { return cmp.Compare(a.Claim, b.Claim) })
	return moves
}
