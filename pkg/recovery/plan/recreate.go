package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/platter-csi/platter/pkg/api/v1alpha1"
	"github.com/platter-csi/platter/pkg/claims"
	"github.com/platter-csi/platter/pkg/cloud"
)

// RecreatingAnnotation names the pod of a StatefulSet that has had its claims
// released and is not ready yet. It is written before the first delete.
const RecreatingAnnotation = v1alpha1.Group + "/recreating"

// StuckPod is a Pending pod with claims that cannot serve it.
type StuckPod struct {
	Pod *corev1.Pod
	// Claims are the names of those claims.
	Claims []string
	// Member is zero unless a StatefulSet controls the pod.
	Member Member
	Decision
}

// Recreations decides about every stuck pod. stuckSince tells when each was first seen so.
func Recreations(s *claims.State, policy Policy, stuckSince map[types.UID]time.Time) []StuckPod {
	var stuck []StuckPod
	for i := range s.Pods {
		pod := &s.Pods[i]
		if dead := deadClaims(s, pod); len(dead) > 0 {
			member, _ := memberOf(s, pod)
			stuck = append(stuck, StuckPod{Pod: pod, Claims: dead, Member: member})
		}
	}
	// Low ordinals go first, since the higher ones may wait for them.
	slices.SortStableFunc(stuck, func(a, b StuckPod) int { return cmp.Compare(a.Member.Ordinal, b.Member.Ordinal) })
	failures := failedClaims(s, policy, stuck)
	taken := map[types.UID]string{}
	for i := range stuck {
		p := &stuck[i]
		since, seen := stuckSince[p.Pod.UID]
		p.Decision = cmp.Or(p.data(s), p.owner(s), p.permission(s, policy, failures),
			p.turn(s, taken, seen && s.Now.Sub(since) >= policy.RecreateAfter))
		if p.Verdict == Act {
			taken[p.Member.Set.UID] = p.Pod.Name
		}
	}
	return stuck
}

// Pending reports whether the pod has yet to start, and is still meant to.
func Pending(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodPending && pod.DeletionTimestamp == nil
}

func deadClaims(s *claims.State, pod *corev1.Pod) (dead []string) {
	for _, volume := range pod.Spec.Volumes {
		if source := volume.PersistentVolumeClaim; source != nil && Pending(pod) && fault(s, pod.Namespace, source.ClaimName) != "" {
			dead = append(dead, source.ClaimName)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(dead)))
}

// fault says what is wrong with a claim, or "". A claim that a move holds is the move's affair.
func fault(s *claims.State, namespace, name string) string {
	if slices.ContainsFunc(s.Moves, func(m v1alpha1.VolumeMove) bool { return m.Namespace == namespace && m.Holds(name) }) {
		return ""
	}
	claim := s.Claim(namespace, name)
	switch {
	case claim == nil:
		return "has been removed"
	case claim.DeletionTimestamp != nil:
		return "is being deleted"
	case claim.Status.Phase == corev1.ClaimLost:
		return "has lost its volume"
	case s.BoundVolume(claim) != nil && presenceOf(s, s.BoundVolume(claim)) == claims.Gone:
		return "has lost its disk"
	}
	return ""
}

// presenceOf takes a volume that is no Compute Engine disk to have its data for as long as it exists.
func presenceOf(s *claims.State, volume *corev1.PersistentVolume) claims.Presence {
	id, ok := claims.DiskID(volume)
	if !ok {
		return claims.Present
	}
	_, presence := s.Disk(id)
	return presence
}

// classOf is the claim's class, or for a removed claim that of its template.
func (p StuckPod) classOf(s *claims.State, name string) string {
	if claim := s.Claim(p.Pod.Namespace, name); claim != nil {
		return volumehelper.GetPersistentVolumeClaimClass(claim)
	}
	return p.nextClass(s, name)
}

// nextClass is the class that the claim would be made again with, or "".
func (p StuckPod) nextClass(s *claims.State, name string) string {
	if p.Member.Set == nil || p.Member.template(name) == nil {
		return ""
	}
	template := p.Member.template(name)
	if class := s.DefaultClass(); class != nil && !volumehelper.PersistentVolumeClaimHasClass(template) {
		return class.Name
	}
	return volumehelper.GetPersistentVolumeClaimClass(template)
}

// failedClaims also counts Lost claims whose pods still run: they are the rest of the same accident.
func failedClaims(s *claims.State, policy Policy, stuck []StuckPod) int {
	failed := map[types.NamespacedName]bool{}
	for _, p := range stuck {
		for _, name := range p.Claims {
			if policy.covers(p.Pod.Namespace, p.classOf(s, name)) {
				failed[types.NamespacedName{Namespace: p.Pod.Namespace, Name: name}] = true
			}
		}
	}
	for i := range s.Claims {
		claim := &s.Claims[i]
		if policy.covers(claim.Namespace, volumehelper.GetPersistentVolumeClaimClass(claim)) && claim.DeletionTimestamp == nil &&
			len(s.PodsUsing(claim.Namespace, claim.Name)) > 0 && fault(s, claim.Namespace, claim.Name) != "" {
			failed[types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}] = true
		}
	}
	return len(failed)
}

func (p StuckPod) decide(s *claims.State, verdict Verdict, claim, format string, args ...any) Decision {
	return Decision{verdict, fmt.Sprintf("claim %s %s; ", claim, fault(s, p.Pod.Namespace, claim)) + fmt.Sprintf(format, args...)}
}

// data withholds the action unless the data of every dead claim is known to be gone.
func (p StuckPod) data(s *claims.State) Decision {
	for _, name := range p.Claims {
		switch where, presence := p.remains(s, name); presence {
		case claims.Present:
			return p.decide(s, Alive, name, "%s still exists, so kubectl platter doctor pod/%s says how to get the data back", where, p.Pod.Name)
		case claims.Unchecked:
			return p.decide(s, Unconfirmed, name, "nothing confirms that its data is gone, so see kubectl platter doctor pod/%s", p.Pod.Name)
		}
	}
	return Decision{}
}

// remains looks for a claim's data in every volume and disk that bears its name.
func (p StuckPod) remains(s *claims.State, name string) (where string, presence claims.Presence) {
	claim := s.Claim(p.Pod.Namespace, name)
	for i := range s.Volumes {
		volume := &s.Volumes[i]
		ref := volume.Spec.ClaimRef
		if (ref != nil && ref.Namespace == p.Pod.Namespace && ref.Name == name) || (claim != nil && claim.Spec.VolumeName == volume.Name) {
			if presence := presenceOf(s, volume); presence != claims.Gone {
				return "volume " + volume.Name, presence
			}
		}
	}
	if disk := diskTaggedFor(s, p.Pod.Namespace, name); disk != nil {
		return "disk " + disk.ID.String(), claims.Present
	}
	return unbound(s, claim, s.Class(p.classOf(s, name)))
}

func diskTaggedFor(s *claims.State, namespace, claim string) *cloud.Disk {
	clusterID := s.ClusterID()
	for _, listing := range s.Cloud.Listings {
		for i := range listing.Disks {
			if tags := &listing.Disks[i].Tags; tags.ClaimNamespace == namespace && tags.ClaimName == claim && !tags.OtherCluster(clusterID) {
				return &listing.Disks[i]
			}
		}
	}
	return nil
}

// unbound looks for the disk of a claim, which may be nil, that no volume leads to. Finding
// none proves something only if the driver made the disk, or the class is one of local volumes.
func unbound(s *claims.State, claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) (string, claims.Presence) {
	disks, complete := s.DisksMadeFor("")
	certain := class != nil && s.Serves(class)
	if claim != nil {
		disks, certain = s.DisksOfLost(claim)
		certain = certain || s.BoundVolume(claim) != nil
	}
	local := class != nil && class.Provisioner == volumehelper.NotSupportedProvisioner
	switch {
	case len(disks) > 0:
		return "disk " + disks[0].ID.String(), claims.Present
	case complete && (certain || local):
		return "", claims.Gone
	}
	return "", claims.Unchecked
}

func (p StuckPod) owner(s *claims.State) Decision {
	for _, name := range p.Claims {
		if p.Member.Set == nil || !p.Member.Wanted() || s.Class(p.nextClass(s, name)) == nil {
			return p.decide(s, NoOwner, name, "no StatefulSet would make it again from a class that exists, so create it yourself")
		}
		for _, other := range s.PodsUsing(p.Pod.Namespace, name) {
			if other.UID != p.Pod.UID {
				return p.decide(s, NoOwner, name, "pod %s uses it too, so it is left to you", other.Name)
			}
		}
	}
	return Decision{}
}

func (p StuckPod) permission(s *claims.State, policy Policy, failures int) Decision {
	for _, name := range p.Claims {
		if class := p.classOf(s, name); !policy.covers(p.Pod.Namespace, class) {
			return p.decide(s, NotListed, name, "its data is gone, and recovery is not allowed for class %q in this namespace; delete the claim and the pod to start empty", class)
		}
	}
	switch {
	case !policy.Recreate:
		return p.decide(s, Disabled, p.Claims[0], "its data is gone, and --recreate is off; delete the claim and the pod to start empty")
	case failures > policy.MaxFailures:
		return p.decide(s, TooMany, p.Claims[0], "%d claims have failed together, more than --max-failures, so none is recreated; look for a common cause", failures)
	}
	return Decision{}
}

func (p StuckPod) turn(s *claims.State, taken map[types.UID]string, ripe bool) Decision {
	if p.Member.Set == nil {
		return Decision{} // owner has withheld the action
	}
	switch before := cmp.Or(taken[p.Member.Set.UID], Recreating(s, p.Member.Set), p.Member.heldUpBy(s)); {
	case before != "" && before != p.Pod.Name:
		return p.decide(s, Queued, p.Claims[0], "it is recreated once pod %s is ready", before)
	case !ripe:
		return p.decide(s, Queued, p.Claims[0], "it is recreated, empty, unless that changes within --recreate-after")
	}
	return p.decide(s, Act, p.Claims[0], "its data is gone, so the claim and the pod are made again")
}

// Recreating names the set's pod that was given new claims and has not become ready since, or "".
func Recreating(s *claims.State, set *appsv1.StatefulSet) string {
	m, ok := MemberNamed(set, set.Annotations[RecreatingAnnotation])
	if !ok || !m.Wanted() || Serving(s.Pod(set.Namespace, m.Pod())) {
		return ""
	}
	return m.Pod()
}
