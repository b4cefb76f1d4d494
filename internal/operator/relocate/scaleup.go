package relocate

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/kube"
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

// scaleUps has each pod's latest event from an autoscaler.
type scaleUps map[types.UID]*corev1.Event

// scaleUpToCome names the sign that the pod will soon have a node in the zone of its disks, or "".
func (p *pass) scaleUpToCome(ctx context.Context, pod *corev1.Pod) (_ string, err error) {
	if pod.Status.NominatedNodeName != "" {
		return "the scheduler is making room for it on " + pod.Status.NominatedNodeName, nil
	}
	for _, zone := range zonesOfDisks(p.cached.State, pod) {
		if node := p.startingNodes[zone]; node != "" {
			return "node " + node + " is starting in its zone", nil
		}
	}
	if p.scaleUps[pod.Namespace] == nil {
		if p.scaleUps[pod.Namespace], err = p.readScaleUps(ctx, pod.Namespace); err != nil {
			return "", err
		}
	}
	last := p.scaleUps[pod.Namespace][pod.UID]
	if last != nil && scaleUpEvents[last.Reason] && time.Since(kube.LastSeen(last)) < provisionTime {
		return "an autoscaler is adding a node for it", nil
	}
	return "", nil
}

func (p *pass) readScaleUps(ctx context.Context, namespace string) (scaleUps, error) {
	var events corev1.EventList
	aboutPods := client.MatchingFieldsSelector{Selector: fields.AndSelectors(
		fields.OneTermEqualSelector("involvedObject.kind", "Pod"),
		fields.OneTermNotEqualSelector("reason", "FailedScheduling"),
	)}
	if err := p.Kube.List(ctx, &events, client.InNamespace(namespace), aboutPods); err != nil {
		return nil, err
	}
	latest := scaleUps{}
	for i := range events.Items {
		event := &events.Items[i]
		last := latest[event.InvolvedObject.UID]
		_, known := scaleUpEvents[event.Reason]
		if known && (last == nil || !kube.LastSeen(event).Before(kube.LastSeen(last))) {
			latest[event.InvolvedObject.UID] = event
		}
	}
	return latest, nil
}

func zonesOfDisks(s *state.State, pod *corev1.Pod) (zones []string) {
	for _, name := range kube.ClaimNames(pod) {
		if claim := s.Claim(pod.Namespace, name); claim != nil && s.BoundVolume(claim) != nil {
			zones = append(zones, kube.VolumeZones(s.BoundVolume(claim))...)
		}
	}
	return zones
}

// startingNodes names, by zone, a new node that is not ready yet.
func startingNodes(s *state.State) map[string]string {
	byZone := map[string]string{}
	for i := range s.Nodes {
		node := &s.Nodes[i]
		if zone := kube.NodeZone(node); s.Now.Sub(node.CreationTimestamp.Time) < provisionTime && !kube.NodeReady(node) {
			byZone[zone] = max(byZone[zone], node.Name) // lists come in no fixed order, and the message should not flicker
		}
	}
	return byZone
}
