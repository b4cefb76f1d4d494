package claims

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	volumehelper "k8s.io/component-helpers/storage/volume"
)

// knownSchedulers differ only in which of the nodes that fit they prefer.
var knownSchedulers = []string{"", corev1.DefaultSchedulerName, "gke.io/default-scheduler", "gke.io/optimize-utilization-scheduler"}

// claimVerdict returns the verdict that a volume forces on its pod wherever the nodes are, or "".
func (s *State) claimVerdict(v *mount) (Verdict, string) {
	switch {
	case v.claim == nil && v.volume == nil && v.ephemeral:
		return Unknown, "claim " + v.name + " has not been created yet"
	case v.claim == nil && v.volume == nil:
		return Stranded, "claim " + v.name + " does not exist"
	case v.claim != nil && v.claim.DeletionTimestamp != nil && !v.ephemeral:
		return Stranded, "claim " + v.name + " is being deleted"
	case v.claim != nil && v.claim.Status.Phase == corev1.ClaimLost:
		return Stranded, "claim " + v.name + " is Lost"
	case v.volume != nil && s.diskGone(v.volume):
		return Stranded, "the disk of " + v.name + " is gone"
	case v.volume != nil:
		return "", ""
	}
	class := s.classOf(v.claim)
	if class == nil || !waitsForPod(class) || class.Provisioner == volumehelper.NotSupportedProvisioner || (v.claim.Spec.VolumeName != "" && !v.ephemeral) {
		return Unknown, "claim " + v.name + " has yet to be bound, and where its volume will be is open"
	}
	return "", ""
}

func (s *State) diskGone(volume *corev1.PersistentVolume) bool {
	id, ok := DiskID(volume)
	if !ok {
		return false
	}
	_, presence := s.Disk(id)
	return presence == Gone
}

// doubt says why a place in the model would not prove that the pod runs, or "".
func (m *model) doubt(t *tenant) string {
	switch {
	case !slices.Contains(knownSchedulers, t.Spec.SchedulerName):
		return "it is placed by the scheduler " + t.Spec.SchedulerName + ", whose rules are not known"
	case len(t.Spec.ResourceClaims) > 0:
		return "it claims devices, which are not simulated"
	case len(t.Spec.SchedulingGates) > 0:
		return "it waits for the scheduling gate " + t.Spec.SchedulingGates[0].Name
	}
	for _, v := range t.mounts {
		if v.claim != nil && v.volume != nil && singleNode(v.volume) {
			if other := m.otherUser(t.Pod, v.claim); other != nil {
				return fmt.Sprintf("it shares claim %s with pod %s, and only one node can use that at a time", v.name, other.Name)
			}
		}
	}
	a := m.attempt(t)
	for _, h := range m.shortlist(a).traps {
		if a.podObstacle(h) == noObstacle {
			return "the scheduler may choose " + h.Name + ", which " + a.explain(h)
		}
	}
	return ""
}

func singleNode(volume *corev1.PersistentVolume) bool {
	modes := AsCSI(volume).Spec.AccessModes
	return !slices.Contains(modes, corev1.ReadWriteMany) && !slices.Contains(modes, corev1.ReadOnlyMany)
}

// otherUser returns another pod that uses the claim and means to go on, or nil.
func (s *State) otherUser(pod *corev1.Pod, claim *corev1.PersistentVolumeClaim) *corev1.Pod {
	for _, other := range s.PodsUsing(claim.Namespace, claim.Name) {
		if other != pod && other.DeletionTimestamp == nil {
			return other
		}
	}
	return nil
}

// preemptible returns a node on which the pod would fit without those of lower priority, or nil.
func (m *model) preemptible(t *tenant) *host {
	if policy := t.Spec.PreemptionPolicy; policy != nil && *policy == corev1.PreemptNever {
		return nil
	}
	a := m.attempt(t)
	outranks := func(other *tenant) bool {
		return schedulinghelper.PodPriority(other.Pod) >= schedulinghelper.PodPriority(t.Pod)
	}
	for _, h := range m.shortlist(a).open {
		if a.passingObstacle(h) < repelled || !slices.ContainsFunc(h.tenants, func(other *tenant) bool { return !outranks(other) }) {
			continue
		}
		victims := slices.DeleteFunc(slices.Clone(h.tenants), outranks)
		for _, victim := range victims {
			victim.evict()
		}
		fits := m.attempt(t).obstacle(h) == noObstacle
		for _, victim := range victims {
			victim.place(h)
		}
		if fits {
			return h
		}
	}
	return nil
}
