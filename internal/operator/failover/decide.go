package failover

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/state"
)

// OutOfService tells Kubernetes that a node cannot write to its disks. The value tells it from a taint that a person set.
var OutOfService = corev1.Taint{Key: corev1.TaintNodeOutOfService, Value: "platter-recovery", Effect: corev1.TaintEffectNoExecute}

const (
	// sameAccident is how long a node that was failed over still counts towards MaxFailures.
	sameAccident = 10 * time.Minute
	// handOver bounds the wait for one replica's successor, which may never start, before the next replica goes.
	handOver = 2 * time.Minute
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
	if i := slices.IndexFunc(node.Spec.Taints, IsOurs); i >= 0 {
		return &node.Spec.Taints[i]
	}
	return nil
}

// IsOurs reports whether recovery set the taint.
func IsOurs(taint corev1.Taint) bool {
	return taint.MatchTaint(&OutOfService) && taint.Value == OutOfService.Value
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
			covered = covered || policy.Covers(pod.Namespace, volumehelper.GetPersistentVolumeClaimClass(s.Claim(pod.Namespace, name)))
		}
	}
	if hasDisk {
		d.Pods = append(d.Pods, pod)
	}
	if covered {
		d.Covered = append(d.Covered, pod)
	}
}

// FailOvers decides about the DownNodes that are not out of service yet. power goes by node name.
func FailOvers(s *state.State, policy reconciler.Policy, down []DownNode, power map[string]Power) []DownNode {
	failures := 0
	for _, d := range down {
		if len(d.Covered) > 0 || taintedWithin(s, d.Node, sameAccident) {
			failures++
		}
	}
	busy := handingOver(s, down)
	var decided []DownNode
	for _, d := range down {
		if slices.ContainsFunc(d.Node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == OutOfService.Key }) {
			continue
		}
		if d.Decision = d.decide(policy, power[d.Node.Name], failures, busy); d.Verdict == reconciler.Act {
			markBusy(busy, d.Covered...)
		}
		decided = append(decided, d)
	}
	return decided
}

func (d DownNode) decide(policy reconciler.Policy, power Power, failures int, busy map[types.UID]string) reconciler.Decision {
	const off = "the instance is stopped or deleted"
	byHand := fmt.Sprintf("to free its pods, run kubectl taint node %s %s=nodeshutdown:NoExecute", d.Node.Name, OutOfService.Key)
	switch {
	case power == PowerUnknown:
		return reconciler.Decision{Verdict: reconciler.Unconfirmed, Message: "the node is not ready, and the cloud does not say whether its instance runs; the controller's log has the error"}
	case power == PowerOn:
		return reconciler.Decision{Verdict: reconciler.Alive, Message: "the node is not ready, but its instance may still write to its disks; stop the instance to let them go"}
	case len(d.Covered) == 0:
		return reconciler.Decision{Verdict: reconciler.NotListed, Message: off + ", and recovery is allowed for none of its pods; " + byHand}
	case !policy.FailOver:
		return reconciler.Decision{Verdict: reconciler.Disabled, Message: off + ", and --fail-over is off; " + byHand}
	case failures > policy.MaxFailures:
		return reconciler.Decision{Verdict: reconciler.TooMany, Message: fmt.Sprintf("%s, but %d nodes have failed together, more than --max-failures; %s", off, failures, byHand)}
	}
	for _, pod := range d.Covered {
		if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && busy[owner.UID] != "" {
			return reconciler.Decision{Verdict: reconciler.Queued, Message: fmt.Sprintf("%s; pod %s follows once %s has been failed over", off, pod.Name, busy[owner.UID])}
		}
	}
	return reconciler.Decision{Verdict: reconciler.Act, Message: off + ", so the node is marked out of service"}
}

// handingOver returns the workloads that are in the middle of a fail-over, each with the pod concerned.
func handingOver(s *state.State, down []DownNode) map[types.UID]string {
	busy := map[types.UID]string{}
	for _, d := range down {
		if !taintedWithin(s, d.Node, handOver) {
			continue
		}
		markBusy(busy, d.Covered...)
		for i := range s.Pods {
			if pod := &s.Pods[i]; kube.Pending(pod) && !pod.CreationTimestamp.Before(TaintOf(d.Node).TimeAdded) {
				markBusy(busy, pod)
			}
		}
	}
	return busy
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
