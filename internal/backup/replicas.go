package backup

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state"
)

// Unit is the PVCs that one backup holds.
type Unit struct {
	Replica string
	Sources []Source
	// Obstacle, unless nil, is why no backup can be taken now.
	Obstacle error
}

// Selection says which PVCs to back up.
type Selection struct {
	// State has the kinds of state.Workloads, and Deployments.
	State  *state.State
	Driver string
	// PV returns nil for a PV that cannot be read.
	PV func(name string) *corev1.PersistentVolume
}

// Units returns a unit for each replica. A PVC that several nodes can share is no replica's own: if it was named,
// it is a unit by itself. foreign lists the PVCs that are left out because they belong to another driver.
func (s Selection) Units(replicas []state.Replica) (units []Unit, foreign []string) {
	seen := map[string]bool{}
	for _, replica := range s.membersFirst(replicas) {
		unit := Unit{Replica: replica.Name}
		for _, name := range s.lastingClaims(replica) {
			pvc := s.State.Claim(replica.Namespace, name)
			if pvc == nil {
				// What is left might look like a whole backup, and push the good ones out.
				unit.Obstacle = fmt.Errorf("PVC %s does not exist", name)
				continue
			}
			if seen[name] {
				continue
			}
			source := Source{pvc, s.PV(pvc.Spec.VolumeName)}
			switch {
			case s.isForeign(source.PV):
				foreign = append(foreign, name)
			case !kube.Shared(pvc.Spec):
				unit.Sources = append(unit.Sources, source)
			case slices.Contains(replica.Named, name):
				units = append(units, s.checked(Unit{Replica: name, Sources: []Source{source}}))
			default:
				continue
			}
			seen[name] = true
		}
		// Only a StatefulSet's pod keeps its name.
		if replica.Member.Set == nil && len(unit.Sources) > 0 {
			unit.Replica = unit.Sources[0].PVC.Name
		}
		if len(unit.Sources) > 0 || unit.Obstacle != nil {
			units = append(units, s.checked(unit))
		}
	}
	return units, foreign
}

// membersFirst keeps a pod that mounts one PVC of a StatefulSet from taking it out of its replica's backup.
// It adds that replica if it is missing.
func (s Selection) membersFirst(replicas []state.Replica) []state.Replica {
	var members, others []state.Replica
	listed := map[string]bool{}
	for _, replica := range replicas {
		if replica.Member.Set != nil {
			members, listed[replica.Name] = append(members, replica), true
		} else {
			others = append(others, replica)
		}
	}
	for _, other := range others {
		for _, name := range s.lastingClaims(other) {
			owner := s.State.ReplicaOfClaim(other.Namespace, name)
			if owner.Member.Set != nil && !listed[owner.Name] && s.isOwn(other.Namespace, name) {
				members, listed[owner.Name] = append(members, owner), true
			}
		}
	}
	return append(members, others...)
}

// lastingClaims returns all of the replica's PVCs, unless only shared ones were named.
// It leaves out ephemeral volumes. They end with their pod, so a backup that held one could not be restored.
func (s Selection) lastingClaims(replica state.Replica) []string {
	pod, names := replica.Pod, replica.Named
	if slices.ContainsFunc(names, func(name string) bool { return s.isOwn(replica.Namespace, name) }) {
		names = replica.Claims
	}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return pod != nil && slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool {
			return volume.Ephemeral != nil && kube.ClaimName(pod, &volume) == name
		})
	})
}

// isOwn is false for a shared PVC.
func (s Selection) isOwn(namespace, name string) bool {
	pvc := s.State.Claim(namespace, name)
	return pvc == nil || !kube.Shared(pvc.Spec)
}

func (s Selection) checked(unit Unit) Unit {
	for _, source := range unit.Sources {
		move := s.State.Holder(source.PVC.Namespace, source.PVC.Name)
		if move != nil && move.Status.Phase.Disruptive() {
			unit.Obstacle = fmt.Errorf("VolumeMove %s is replacing PVC %s", move.Name, source.PVC.Name)
		}
	}
	return unit
}

func (s Selection) isForeign(pv *corev1.PersistentVolume) bool {
	if pv == nil {
		return false
	}
	csi := kube.AsCSI(pv).Spec.CSI
	return csi == nil || csi.Driver != s.Driver
}
