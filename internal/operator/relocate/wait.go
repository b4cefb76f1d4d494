package relocate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/disruption"
	"github.com/platter-csi/platter/internal/state"
)

// provisionTime is how long Cluster Autoscaler waits for a node that it has asked for.
const provisionTime = 15 * time.Minute

// scaleUpEvents has the reasons of the autoscalers' events on a pod, and whether each says that a node is coming.
var scaleUpEvents = map[string]bool{
	"TriggeredScaleUp":  true,
	"Nominated":         true,
	"NotTriggerScaleUp": false,
	"FailedScaleUp":     false,
}

// whyWait names what the pod's own earlier moves, or those of the other replicas, make it wait for, or "".
func whyWait(s *state.State, pod *corev1.Pod) string {
	if other := disruption.Away(s, pod); other != "" {
		return "pod " + other + " has yet to start again, and replicas go one at a time"
	}
	for i := range s.Moves {
		move := &s.Moves[i]
		if move.Namespace != pod.Namespace {
			continue
		}
		switch phase := move.Status.Phase; {
		case namesClaimOf(move, pod) && !phase.Final():
			return "move " + move.Name + " has not ended"
		case namesClaimOf(move, pod) && phase != v1alpha1.Finished && s.Now.Sub(move.Status.PhaseSince.Time) < retryAfter:
			return fmt.Sprintf("move %s was %s less than %s ago", move.Name, phase, retryAfter)
		case isOurs(move) && (phase == "" || phase == v1alpha1.Preparing) && sameWorkload(s, move, pod):
			return "move " + move.Name + " relocates another replica, and replicas go one at a time"
		}
	}
	return ""
}

func namesClaimOf(move *v1alpha1.VolumeMove, pod *corev1.Pod) bool {
	return move.Namespace == pod.Namespace && slices.ContainsFunc(kube.ClaimNames(pod), func(name string) bool {
		return slices.Contains(move.Spec.Claims, name)
	})
}

// sameWorkload goes by the spec, since a move that has not been planned yet has no status.
func sameWorkload(s *state.State, move *v1alpha1.VolumeMove, pod *corev1.Pod) bool {
	other := s.ReplicaOfClaim(move.Namespace, move.Spec.Claims[0]).Pod
	return other != nil && kube.Workload(pod) != "" && kube.Workload(other) == kube.Workload(pod)
}

// zonesLeft lists the zones from which the pod was relocated, as long as those moves are remembered.
func zonesLeft(s *state.State, pod *corev1.Pod) (zones []string) {
	for i := range s.Moves {
		if move := &s.Moves[i]; isOurs(move) && move.Status.Phase == v1alpha1.Finished && namesClaimOf(move, pod) {
			for _, v := range move.Status.Volumes {
				zones = append(zones, v.Source.Zones...)
			}
		}
	}
	return zones
}

// scaleUpToCome names the sign that the pod will soon have a node in its own zone, or "".
func (r *Reconciler) scaleUpToCome(ctx context.Context, s *state.State, pod *corev1.Pod) (string, error) {
	if pod.Status.NominatedNodeName != "" {
		return "the scheduler is making room for it on " + pod.Status.NominatedNodeName, nil
	}
	if node := startingNode(s, pod); node != "" {
		return "node " + node + " is starting in its zone", nil
	}
	var events corev1.EventList
	aboutPod := client.MatchingFields{"involvedObject.uid": string(pod.UID)}
	if err := r.Kube.List(ctx, &events, client.InNamespace(pod.Namespace), aboutPod); err != nil {
		return "", err
	}
	var last time.Time
	coming := false
	for _, event := range events.Items {
		if says, known := scaleUpEvents[event.Reason]; known && !timeOf(event).Before(last) {
			last, coming = timeOf(event), says
		}
	}
	if coming && s.Now.Sub(last) < provisionTime {
		return "an autoscaler is adding a node for it", nil
	}
	return "", nil
}

// timeOf returns when the event last occurred, in whichever of the two APIs it was recorded.
func timeOf(event corev1.Event) time.Time {
	if event.Series != nil {
		return event.Series.LastObservedTime.Time
	}
	return cmp.Or(event.LastTimestamp.Time, event.EventTime.Time)
}

// startingNode names a new node in a zone of the pod's disks that is not ready yet, or "".
func startingNode(s *state.State, pod *corev1.Pod) (name string) {
	var zones []string
	for _, name := range kube.ClaimNames(pod) {
		if claim := s.Claim(pod.Namespace, name); claim != nil && s.BoundVolume(claim) != nil {
			zones = append(zones, kube.VolumeZones(s.BoundVolume(claim))...)
		}
	}
	for i := range s.Nodes {
		node := &s.Nodes[i]
		isNew := s.Now.Sub(node.CreationTimestamp.Time) < provisionTime
		if isNew && !kube.NodeReady(node) && slices.Contains(zones, kube.NodeZone(node)) {
			name = max(name, node.Name) // lists come in no fixed order, and the message should not flicker
		}
	}
	return name
}
