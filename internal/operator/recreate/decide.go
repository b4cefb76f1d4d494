package recreate

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/storage/ephemeral"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/state"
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
	Member kube.Member
	reconciler.Decision
}

// Recreations decides about every stuck pod. stuckSince tells when each was first seen so.
func Recreations(s *state.State, policy reconciler.Policy, stuckSince map[types.UID]time.Time) []StuckPod {
	var stuck []StuckPod
	for i := range s.Pods {
		pod := &s.Pods[i]
		if names := deadClaims(s, pod); len(names) > 0 {
			member, _ := s.MemberOf(pod)
			stuck = append(stuck, StuckPod{Pod: pod, Claims: names, Member: member})
		}
	}
	if len(stuck) == 0 {
		return nil
	}
	// Low ordinals go first, since the higher ones may wait for them.
	slices.SortStableFunc(stuck, func(a, b StuckPod) int { return cmp.Compare(a.Member.Ordinal, b.Member.Ordinal) })
	failures, taken, remains := failedClaims(s, policy, stuck), unreadyReplicas(s, stuck), indexRemains(s)
	for i := range stuck {
		p := &stuck[i]
		since, seen := stuckSince[p.Pod.UID]
		p.Decision = cmp.Or(p.data(s, remains), p.owner(s), p.permission(s, policy, failures),
			p.turn(s, taken, seen && s.Now.Sub(since) >= policy.RecreateAfter))
		if p.Verdict == reconciler.Act {
			taken[metav1.GetControllerOfNoCopy(p.Pod).UID] = p.Pod.Name
		}
	}
	return stuck
}

func deadClaims(s *state.State, pod *corev1.Pod) []string {
	if !kube.Pending(pod) {
		return nil
	}
	return slices.DeleteFunc(slices.Sorted(slices.Values(kube.ClaimNames(pod))), func(name string) bool {
		// Kubernetes itself makes an ephemeral claim that is missing, once that of an earlier pod has gone.
		claim := s.Claim(pod.Namespace, name)
		toBeMade := ephemeralTemplate(pod, name) != nil && (claim == nil || !metav1.IsControlledBy(claim, pod))
		return toBeMade || !dead(s, pod.Namespace, name)
	})
}

// ephemeralTemplate returns what Kubernetes makes the claim from, or nil if it is none of the pod's ephemeral volumes.
func ephemeralTemplate(pod *corev1.Pod, claim string) *corev1.PersistentVolumeClaim {
	for i := range pod.Spec.Volumes {
		if volume := &pod.Spec.Volumes[i]; volume.Ephemeral != nil && ephemeral.VolumeClaimName(pod, volume) == claim {
			template := volume.Ephemeral.VolumeClaimTemplate
			return &corev1.PersistentVolumeClaim{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
		}
	}
	return nil
}

// replacer returns the pod's ReplicaSet or DaemonSet, or nil. A Job would count a deleted pod as a failure.
func replacer(pod *corev1.Pod) *metav1.OwnerReference {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.APIVersion == "apps/v1" && (owner.Kind == "ReplicaSet" || owner.Kind == "DaemonSet") {
		return owner
	}
	return nil
}

// unreadyReplicas names, for each replacer, a pod that is neither ready nor stuck.
// Their pods have no lasting names to mark, so any such pod may be the one that was replaced last.
func unreadyReplicas(s *state.State, stuck []StuckPod) map[types.UID]string {
	isStuck, unready := map[*corev1.Pod]bool{}, map[types.UID]string{}
	for _, p := range stuck {
		isStuck[p.Pod] = true
	}
	for i := range s.Pods {
		if pod := &s.Pods[i]; replacer(pod) != nil && !kube.Serving(pod) && !kube.Finished(pod) && !isStuck[pod] {
			// The cache lists in no fixed order, and each change of the name would be told anew.
			unready[replacer(pod).UID] = max(unready[replacer(pod).UID], pod.Name)
		}
	}
	return unready
}

// dead leaves out a claim that a move holds, which is the move's affair.
func dead(s *state.State, namespace, name string) bool {
	if fault(s, namespace, name) == "" {
		return false
	}
	for i := range s.Moves {
		if move := &s.Moves[i]; move.Namespace == namespace && move.Holds(name) {
			return false
		}
	}
	return true
}

// fault says what is wrong with a claim, or "".
func fault(s *state.State, namespace, name string) string {
	claim := s.Claim(namespace, name)
	switch {
	case claim == nil:
		return "has been removed"
	case claim.DeletionTimestamp != nil:
		return "is being deleted"
	case claim.Status.Phase == corev1.ClaimLost:
		return "has lost its volume"
	case s.BoundVolume(claim) != nil && presenceOf(s, s.BoundVolume(claim)) == state.Gone:
		return "has lost its disk"
	}
	return ""
}

// classOf is the claim's class, or for a removed claim that of its template.
func (p StuckPod) classOf(s *state.State, name string) string {
	if claim := s.Claim(p.Pod.Namespace, name); claim != nil {
		return volumehelper.GetPersistentVolumeClaimClass(claim)
	}
	return p.nextClass(s, name)
}

// nextClass is the class that the claim would be made again with, or "".
func (p StuckPod) nextClass(s *state.State, name string) string {
	template := ephemeralTemplate(p.Pod, name)
	if template == nil && p.Member.Set != nil {
		template = p.Member.Template(name)
	}
	if template == nil {
		return ""
	}
	if class := s.DefaultClass(); class != nil && !volumehelper.PersistentVolumeClaimHasClass(template) {
		return class.Name
	}
	return volumehelper.GetPersistentVolumeClaimClass(template)
}

// failedClaims also counts Lost claims whose pods still run: they are the rest of the same accident.
func failedClaims(s *state.State, policy reconciler.Policy, stuck []StuckPod) int {
	failed := map[types.NamespacedName]bool{}
	for _, p := range stuck {
		for _, name := range p.Claims {
			if policy.Covers(p.Pod.Namespace, p.classOf(s, name)) {
				failed[types.NamespacedName{Namespace: p.Pod.Namespace, Name: name}] = true
			}
		}
	}
	for i := range s.Claims {
		claim := &s.Claims[i]
		if policy.Covers(claim.Namespace, volumehelper.GetPersistentVolumeClaimClass(claim)) && claim.DeletionTimestamp == nil &&
			len(s.PodsUsing(claim.Namespace, claim.Name)) > 0 && dead(s, claim.Namespace, claim.Name) {
			failed[types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}] = true
		}
	}
	return len(failed)
}

func (p StuckPod) decide(s *state.State, verdict reconciler.Verdict, claim, format string, args ...any) reconciler.Decision {
	return reconciler.Decision{Verdict: verdict, Message: fmt.Sprintf("claim %s %s; ", claim, fault(s, p.Pod.Namespace, claim)) + fmt.Sprintf(format, args...)}
}

// data withholds the action unless the data of every dead claim is known to be gone.
func (p StuckPod) data(s *state.State, remains remains) reconciler.Decision {
	for _, name := range p.Claims {
		switch where, presence := remains.of(s, types.NamespacedName{Namespace: p.Pod.Namespace, Name: name}, s.Class(p.classOf(s, name))); presence {
		case state.Present:
			return p.decide(s, reconciler.Alive, name, "%s still exists, so kubectl platter doctor pod/%s says how to get the data back", where, p.Pod.Name)
		case state.Unchecked:
			return p.decide(s, reconciler.Unconfirmed, name, "nothing confirms that its data is gone, so see kubectl platter doctor pod/%s", p.Pod.Name)
		}
	}
	return reconciler.Decision{}
}

func (p StuckPod) owner(s *state.State) reconciler.Decision {
	replaced := replacer(p.Pod) != nil || (p.Member.Set != nil && p.Member.Wanted())
	for _, name := range p.Claims {
		if !replaced || s.Class(p.nextClass(s, name)) == nil {
			return p.decide(s, reconciler.NoOwner, name, "no owner would make it and the pod again, from a class that exists, so replace it yourself")
		}
		for _, other := range s.PodsUsing(p.Pod.Namespace, name) {
			if other.UID != p.Pod.UID {
				return p.decide(s, reconciler.NoOwner, name, "pod %s uses it too, so it is left to you", other.Name)
			}
		}
	}
	return reconciler.Decision{}
}

func (p StuckPod) permission(s *state.State, policy reconciler.Policy, failures int) reconciler.Decision {
	for _, name := range p.Claims {
		if class := p.classOf(s, name); !policy.Covers(p.Pod.Namespace, class) {
			return p.decide(s, reconciler.NotListed, name, "its data is gone, and recovery is not allowed for class %q in this namespace; delete the claim and the pod to start empty", class)
		}
	}
	switch {
	case !policy.Recreate:
		return p.decide(s, reconciler.Disabled, p.Claims[0], "its data is gone, and --recreate is off; delete the claim and the pod to start empty")
	case failures > policy.MaxFailures:
		return p.decide(s, reconciler.TooMany, p.Claims[0], "%d claims have failed together, more than --max-failures, so none is recreated; look for a common cause", failures)
	}
	return reconciler.Decision{}
}

func (p StuckPod) turn(s *state.State, taken map[types.UID]string, ripe bool) reconciler.Decision {
	owner := metav1.GetControllerOfNoCopy(p.Pod)
	if owner == nil {
		return reconciler.Decision{} // the action has been withheld
	}
	before := taken[owner.UID]
	if p.Member.Set != nil {
		before = cmp.Or(before, Recreating(s, p.Member.Set), s.HeldUpBy(p.Member))
	}
	switch {
	case before != "" && before != p.Pod.Name:
		return p.decide(s, reconciler.Queued, p.Claims[0], "it is recreated once pod %s is ready", before)
	case !ripe:
		return p.decide(s, reconciler.Queued, p.Claims[0], "it is recreated, empty, unless that changes within --recreate-after")
	}
	return p.decide(s, reconciler.Act, p.Claims[0], "its data is gone, so the claim and the pod are made again")
}

// Recreating names the set's pod that was given new claims and has not become ready since, or "".
func Recreating(s *state.State, set *appsv1.StatefulSet) string {
	m, ok := kube.MemberNamed(set, set.Annotations[RecreatingAnnotation])
	if !ok || !m.Wanted() || kube.Serving(s.Pod(set.Namespace, m.Pod())) {
		return ""
	}
	return m.Pod()
}
