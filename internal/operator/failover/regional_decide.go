package failover

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/driver"
)

// unreachableGrace lets every node that was cut off at the same moment turn NotReady, since kubelets renew their
// leases ten seconds apart. Without it, a control plane that has lost sight of all nodes could pass for a lost
// zone, and a successor could be scheduled to a node that is just as dead.
const unreachableGrace = 11 * time.Second

// unreachablePod is a listed pod on an unreachable node, all of whose disks can be attached by force.
type unreachablePod struct {
	Pod *corev1.Pod
	reconciler.Decision
}

func readyCondition(node *corev1.Node) corev1.NodeCondition {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition
		}
	}
	return corev1.NodeCondition{}
}

// unreachable is false for a kubelet that reports trouble, since that one can still stop its own pods.
func unreachable(node *corev1.Node) bool {
	return node != nil && readyCondition(node).Status == corev1.ConditionUnknown
}

func graceLeft(s *state.State, node *corev1.Node) time.Duration {
	return readyCondition(node).LastTransitionTime.Add(unreachableGrace).Sub(s.Now)
}

// unreachablePods decides about each such pod.
func unreachablePods(s *state.State, policy reconciler.Policy) []unreachablePod {
	var pods []unreachablePod
	for i := range s.Pods {
		pod := &s.Pods[i]
		node := s.Node(pod.Spec.NodeName)
		if unreachable(node) && !kube.Finished(pod) && !outOfService(node) && allForceAttach(s, policy, pod) {
			pods = append(pods, unreachablePod{Pod: pod})
		}
	}
	if len(pods) == 0 {
		return nil
	}
	// Low ordinals go first, since a StatefulSet may not make the higher ones before those are ready.
	slices.SortFunc(pods, func(a, b unreachablePod) int { return kube.ByOrdinal(a.Pod, b.Pod) })
	guard, busy := massFailure(s, policy), startingSuccessors(s)
	for i := range pods {
		p := &pods[i]
		p.Decision = cmp.Or(p.checkOwner(s), guard)
		if p.Verdict == "" {
			p.Decision = p.checkTurn(s, busy)
		}
		if p.Verdict == reconciler.Act {
			markBusy(busy, p.Pod)
		}
	}
	return pods
}

func allForceAttach(s *state.State, policy reconciler.Policy, pod *corev1.Pod) bool {
	names := kube.ClaimNames(pod)
	return len(names) > 0 && len(kube.InlineVolumes(pod)) == 0 && !slices.ContainsFunc(names, func(name string) bool {
		return !forceAttach(s, policy, s.Claim(pod.Namespace, name))
	})
}

// forceAttach reports whether the PVC, which may be nil, is listed, and the driver would attach its disk by force.
func forceAttach(s *state.State, policy reconciler.Policy, claim *corev1.PersistentVolumeClaim) bool {
	if claim == nil || !policy.CoversClaim(claim) {
		return false
	}
	volume := s.BoundVolume(claim)
	if volume == nil || volume.Spec.CSI == nil || volume.Spec.CSI.Driver != s.DriverName || !kube.SingleNode(volume) {
		return false
	}
	id, isDisk := kube.DiskID(volume)
	attributes, err := driver.ParseVolumeContext(volume.Spec.CSI.VolumeAttributes)
	return isDisk && id.Regional() && err == nil && attributes.ForceAttach
}

// massFailure withholds every fail-over unless the trouble is confined to one zone and a few other nodes.
func massFailure(s *state.State, policy reconciler.Policy) reconciler.Decision {
	lostIn := map[string]int{}
	for i := range s.Nodes {
		if unreachable(&s.Nodes[i]) {
			lostIn[kube.NodeZone(&s.Nodes[i])]++
		}
	}
	zone := slices.MaxFunc(slices.Sorted(maps.Keys(lostIn)), func(a, b string) int { return lostIn[a] - lostIn[b] })
	var ready, lost, failures int
	for i := range s.Nodes {
		switch node := &s.Nodes[i]; {
		case kube.NodeZone(node) == zone:
		case kube.NodeReady(node):
			ready++
		case unreachable(node):
			lost++
		}
	}
	for _, d := range DownNodes(s, policy) {
		if kube.NodeZone(d.Node) != zone && len(d.Covered) > 0 {
			failures++
		}
	}
	// A cluster with nodes in one zone only has no others to compare with.
	allLost := lostIn[zone]+lost == len(s.Nodes)
	if allLost || lost > ready || failures > policy.MaxFailures {
		return reconciler.TooMany.Because("nodes are unreachable in every zone, or in more than one beyond " +
			"--max-failures, so the control plane may be what is cut off; the pod is left where it is")
	}
	return reconciler.Decision{}
}

func (p unreachablePod) checkOwner(s *state.State) reconciler.Decision {
	member, inSet := s.MemberOf(p.Pod)
	if !kube.OwnedBy(p.Pod, "ReplicaSet") && (!inSet || !member.Wanted()) {
		return reconciler.NoOwner.Because("the node is unreachable, " +
			"but no StatefulSet or ReplicaSet would replace the pod; delete it with --force and create it again")
	}
	for _, name := range kube.ClaimNames(p.Pod) {
		for _, other := range s.PodsUsing(p.Pod.Namespace, name) {
			if other.UID != p.Pod.UID && other.Spec.NodeName == p.Pod.Spec.NodeName {
				return reconciler.NoOwner.Because("the node is unreachable, "+
					"but pod %s there uses PVC %s too; delete both pods with --force", other.Name, name)
			}
		}
	}
	return reconciler.Decision{}
}

func (p unreachablePod) checkTurn(s *state.State, busy map[types.UID]string) reconciler.Decision {
	const queued = "the node is unreachable; the pod is replaced "
	if member, ok := s.MemberOf(p.Pod); ok && s.HeldUpBy(member) != "" {
		return reconciler.Queued.Because(queued+"once %s is ready, which its StatefulSet waits for", s.HeldUpBy(member))
	}
	if other := busy[metav1.GetControllerOfNoCopy(p.Pod).UID]; other != "" && other != p.Pod.Name {
		return reconciler.Queued.Because(queued+"once %s has been failed over", other)
	}
	if graceLeft(s, s.Node(p.Pod.Spec.NodeName)) > 0 {
		return reconciler.Queued.Because(queued+"if that lasts for %s", unreachableGrace)
	}
	return reconciler.Act.Because("node %s is unreachable, so the pod is replaced and its disks are attached by force",
		p.Pod.Spec.NodeName)
}

// abandonedAttachments are those on unreachable nodes that no pod there wants, and that Kubernetes still waits for.
func abandonedAttachments(s *state.State, policy reconciler.Policy) []*storagev1.VolumeAttachment {
	var abandoned []*storagev1.VolumeAttachment
	for i := range s.Attachments {
		a := &s.Attachments[i]
		if !unreachable(s.Node(a.Spec.NodeName)) || a.Status.DetachError != nil || !forceAttach(s, policy, claimOf(s, a)) {
			continue
		}
		if !slices.ContainsFunc(usersOf(s, a), func(pod *corev1.Pod) bool { return pod.Spec.NodeName == a.Spec.NodeName }) {
			abandoned = append(abandoned, a)
		}
	}
	return abandoned
}

// wantedElsewhere holds the detach back until a successor has a node. Until then the old pod may as well run on.
func wantedElsewhere(s *state.State, a *storagev1.VolumeAttachment) bool {
	return slices.ContainsFunc(usersOf(s, a), func(pod *corev1.Pod) bool {
		node := s.Node(pod.Spec.NodeName)
		return node != nil && kube.NodeReady(node)
	})
}

func volumeOf(s *state.State, a *storagev1.VolumeAttachment) *corev1.PersistentVolume {
	return s.Volume(ptr.Deref(a.Spec.Source.PersistentVolumeName, ""))
}

// claimOf returns the PVC that is bound to the attachment's PV, or nil.
func claimOf(s *state.State, a *storagev1.VolumeAttachment) *corev1.PersistentVolumeClaim {
	volume := volumeOf(s, a)
	if volume == nil || volume.Spec.ClaimRef == nil {
		return nil
	}
	claim := s.Claim(volume.Spec.ClaimRef.Namespace, volume.Spec.ClaimRef.Name)
	if claim == nil || s.BoundVolume(claim) != volume {
		return nil
	}
	return claim
}

func usersOf(s *state.State, a *storagev1.VolumeAttachment) []*corev1.Pod {
	claim := claimOf(s, a)
	return s.PodsUsing(claim.Namespace, claim.Name)
}
