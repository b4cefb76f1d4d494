package failover

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/disruption"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/state"
)

// OutOfService tells Kubernetes that a node cannot write to its disks.
// The value tells it from a taint that a person set.
var OutOfService = corev1.Taint{
	Key: corev1.TaintNodeOutOfService, Value: "platter-recovery", Effect: corev1.TaintEffectNoExecute,
}

const (
	// sameIncident is how long a node that was failed over still counts towards MaxFailures.
	sameIncident = 10 * time.Minute
	// successorTimeout bounds the wait for one replica's successor, which may never start, before the next replica goes.
	successorTimeout = 2 * time.Minute
)

// Power is what the cloud says of a node's instance.
type Power int

// Any answer but a status, or a confirmed absence, is PowerUnknown.
const (
	PowerUnknown Power = iota
	PowerOn
	PowerOff
)

// DownNode is a node that is not ready and has pods with disks.
type DownNode struct {
	Node *corev1.Node
	Pods []*corev1.Pod
	// Covered are those of Pods that the policy lists.
	Covered []*corev1.Pod
	reconciler.Decision
}

// TaintOf returns the taint that recovery put on the node, or nil.
func TaintOf(node *corev1.Node) *corev1.Taint {
	if i := slices.IndexFunc(node.Spec.Taints, isOurs); i >= 0 {
		return &node.Spec.Taints[i]
	}
	return nil
}

func isOurs(taint corev1.Taint) bool {
	return taint.MatchTaint(&OutOfService) && taint.Value == OutOfService.Value
}

// outOfService reports whether the node has the taint, whoever set it.
func outOfService(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == OutOfService.Key })
}

// Returned reports whether a node that recovery failed over is back.
func Returned(node *corev1.Node, power Power) bool {
	return TaintOf(node) != nil && (kube.NodeReady(node) || power == PowerOn)
}

// DownNodes lists the nodes whose instances are worth asking about, without a Decision.
func DownNodes(s *state.State, policy reconciler.Policy) []DownNode {
	var down []DownNode
	at := map[string]int{}
	for i := range s.Nodes {
		if node := &s.Nodes[i]; !kube.NodeReady(node) {
			at[node.Name] = len(down)
			down = append(down, DownNode{Node: node})
		}
	}
	for i := range s.Pods {
		if n, ok := at[s.Pods[i].Spec.NodeName]; ok && !kube.Finished(&s.Pods[i]) {
			down[n].add(s, policy, &s.Pods[i])
		}
	}
	return slices.DeleteFunc(down, func(d DownNode) bool { return len(d.Pods) == 0 && TaintOf(d.Node) == nil })
}

func (d *DownNode) add(s *state.State, policy reconciler.Policy, pod *corev1.Pod) {
	var hasDisk, covered bool
	for _, name := range kube.ClaimNames(pod) {
		if _, isDisk := s.DiskOfClaim(pod.Namespace, name); isDisk {
			hasDisk = true
			covered = covered || policy.CoversClaim(s.Claim(pod.Namespace, name))
		}
	}
	if hasDisk {
		d.Pods = append(d.Pods, pod)
	}
	if covered {
		d.Covered = append(d.Covered, pod)
	}
}

// Decide decides about the DownNodes that are not out of service yet. power goes by node name.
func Decide(s *state.State, policy reconciler.Policy, down []DownNode, power map[string]Power) []DownNode {
	failures := 0
	for _, d := range down {
		if len(d.Covered) > 0 || taintedWithin(s, d.Node, sameIncident) {
			failures++
		}
	}
	busy := startingSuccessors(s)
	for _, d := range down {
		if taintedWithin(s, d.Node, successorTimeout) {
			markBusy(busy, d.Covered...)
		}
	}
	var decided []DownNode
	for _, d := range down {
		if outOfService(d.Node) {
			continue
		}
		d.Decision = d.decide(policy, power[d.Node.Name], failures, busy)
		if d.Verdict == reconciler.Act {
			markBusy(busy, d.Covered...)
		}
		decided = append(decided, d)
	}
	return decided
}

func (d DownNode) decide(
	policy reconciler.Policy, power Power, failures int, busy map[types.UID]string,
) reconciler.Decision {
	const off = "the instance is stopped or deleted"
	byHand := fmt.Sprintf("to free its pods, run kubectl taint node %s %s=nodeshutdown:NoExecute",
		d.Node.Name, OutOfService.Key)
	switch {
	case power == PowerUnknown:
		return reconciler.Unconfirmed.Because("the node is not ready, " +
			"and the cloud does not say whether its instance runs; the controller's log has the error")
	case power == PowerOn:
		return reconciler.Alive.Because("the node is not ready, but its instance may still write to its disks; " +
			"stop the instance to let them go")
	case len(d.Covered) == 0:
		return reconciler.NotListed.Because(off+", and recovery is allowed for none of its pods; %s", byHand)
	case !policy.FailOver:
		return reconciler.Disabled.Because(off+", and --fail-over is off; %s", byHand)
	case failures > policy.MaxFailures:
		return reconciler.TooMany.Because("%s, but %d nodes have failed together, more than --max-failures; %s",
			off, failures, byHand)
	}
	for _, pod := range d.Covered {
		owner := metav1.GetControllerOfNoCopy(pod)
		if owner != nil && busy[owner.UID] != "" {
			return reconciler.Queued.Because("%s; pod %s follows once %s has been failed over", off, pod.Name, busy[owner.UID])
		}
	}
	return reconciler.Act.Because(off + ", so the node is marked out of service")
}

// startingSuccessors returns the workloads that wait for a pod that was failed over to start again, each with that pod.
func startingSuccessors(s *state.State) map[types.UID]string {
	busy := map[types.UID]string{}
	for i := range s.Pods {
		pod := &s.Pods[i]
		member, inSet := s.MemberOf(pod)
		// A ReplicaSet's pods have no lasting names to mark, so any new one may be a successor.
		successor := !inSet || disruption.FailingOver.Pod(s, member.Set) == pod.Name
		recent := s.Now.Sub(pod.CreationTimestamp.Time) < successorTimeout
		if successor && recent && kube.Pending(pod) && !s.OnDownNode(pod) {
			markBusy(busy, pod)
		}
	}
	for i := range s.StatefulSets {
		set := &s.StatefulSets[i]
		member, marked := kube.MemberNamed(set, disruption.FailingOver.Pod(s, set))
		if marked && s.Pod(set.Namespace, member.Pod()) == nil && s.HeldUpBy(member) == "" && !beingMoved(s, member) {
			busy[set.UID] = member.Pod()
		}
	}
	return busy
}

// beingMoved reports whether a move keeps the member's pod from being made, which can take long.
func beingMoved(s *state.State, member kube.Member) bool {
	return slices.ContainsFunc(member.ClaimNames(), func(claim string) bool {
		return s.MoveOf(member.Set.Namespace, claim) != nil
	})
}

func markBusy(busy map[types.UID]string, pods ...*corev1.Pod) {
	for _, pod := range pods {
		if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
			busy[owner.UID] = pod.Name
		}
	}
}

func taintedWithin(s *state.State, node *corev1.Node, period time.Duration) bool {
	taint := TaintOf(node)
	return taint != nil && taint.TimeAdded != nil && s.Now.Sub(taint.TimeAdded.Time) < period
}
