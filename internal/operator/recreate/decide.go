package recreate

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/storage/ephemeral"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/disruption"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/state"
)

// StuckPod is a Pending pod with PVCs that cannot serve it.
type StuckPod struct {
	Pod *corev1.Pod
	// Claims are the names of those PVCs.
	Claims []string
	// Member is zero unless a StatefulSet controls the pod.
	Member kube.Member
	reconciler.Decision
}

// Decide decides about every stuck pod. stuckSince tells when each was first seen so.
func Decide(s *state.State, policy reconciler.Policy, stuckSince map[types.UID]time.Time) []StuckPod {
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
		p.Decision = cmp.Or(
			p.checkData(s, remains), p.checkOtherClaims(s), p.checkOwner(s), p.checkPolicy(s, policy, failures))
		if p.Verdict == "" {
			p.Decision = p.checkTurn(s, taken, seen && s.Now.Sub(since) >= policy.RecreateAfter)
		}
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
		// Kubernetes itself makes an ephemeral PVC that is missing, once that of an earlier pod has gone.
		claim := s.Claim(pod.Namespace, name)
		toBeMade := ephemeralTemplate(pod, name) != nil && (claim == nil || !metav1.IsControlledBy(claim, pod))
		return toBeMade || !dead(s, pod.Namespace, name)
	})
}

// ephemeralTemplate returns what Kubernetes makes the PVC from, or nil if it is none of the pod's ephemeral volumes.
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
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner != nil && owner.APIVersion == "apps/v1" && (owner.Kind == "ReplicaSet" || owner.Kind == "DaemonSet") {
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
			// The cache lists in no fixed order, and each change of the name would be reported anew.
			unready[replacer(pod).UID] = max(unready[replacer(pod).UID], pod.Name)
		}
	}
	return unready
}

// dead leaves out a PVC that a move holds, which is the move's affair.
func dead(s *state.State, namespace, name string) bool {
	return fault(s, namespace, name) != "" && s.Holder(namespace, name) == nil
}

// fault says what is wrong with a PVC, or "".
func fault(s *state.State, namespace, name string) string {
	claim := s.Claim(namespace, name)
	switch {
	case claim == nil:
		return "has been removed"
	case claim.DeletionTimestamp != nil:
		return "is being deleted"
	case claim.Status.Phase == corev1.ClaimLost:
		return "has lost its PV"
	case s.BoundVolume(claim) != nil && presenceOf(s, s.BoundVolume(claim)) == state.Gone:
		return "has lost its disk"
	}
	return ""
}

// classOf is the PVC's class, or for a removed PVC that of its template.
func (p StuckPod) classOf(s *state.State, name string) string {
	if claim := s.Claim(p.Pod.Namespace, name); claim != nil {
		return volumehelper.GetPersistentVolumeClaimClass(claim)
	}
	return p.nextClass(s, name)
}

// nextClass is the class that the PVC would be made again with, or "".
func (p StuckPod) nextClass(s *state.State, name string) string {
	template := ephemeralTemplate(p.Pod, name)
	if template == nil && p.Member.Set != nil {
		template = p.Member.Template(name)
	}
	if template == nil {
		return ""
	}
	return s.ClassOfTemplate(template)
}

// failedClaims also counts Lost PVCs whose pods still run: they are the rest of the same incident.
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
		if policy.CoversClaim(claim) && claim.DeletionTimestamp == nil &&
			len(s.PodsUsing(claim.Namespace, claim.Name)) > 0 && dead(s, claim.Namespace, claim.Name) {
			failed[types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}] = true
		}
	}
	return len(failed)
}

// because begins the explanation with what is wrong with the PVC.
func (p StuckPod) because(s *state.State, v reconciler.Verdict, claim, format string, args ...any) reconciler.Decision {
	return v.Because("PVC %s %s; %s", claim, fault(s, p.Pod.Namespace, claim), fmt.Sprintf(format, args...))
}

// checkData withholds the action unless the data of every dead PVC is known to be gone.
func (p StuckPod) checkData(s *state.State, remains remains) reconciler.Decision {
	doctor := fmt.Sprintf("kubectl platter doctor pod/%s -n %s", p.Pod.Name, p.Pod.Namespace)
	for _, name := range p.Claims {
		key := types.NamespacedName{Namespace: p.Pod.Namespace, Name: name}
		switch where, presence := remains.of(s, key, s.Class(p.classOf(s, name))); presence {
		case state.Present:
			return p.because(s, reconciler.Alive, name, "%s still exists, so %s says how to get the data back", where, doctor)
		case state.Unchecked:
			return p.because(s, reconciler.Unconfirmed, name, "nothing confirms that its data is gone, so see %s", doctor)
		}
	}
	return reconciler.Decision{}
}

// checkOtherClaims keeps a replica from starting with one disk empty and another full, such as a database
// with a log but no data. It is passed over once the replica is marked, when its other PVCs may be new already.
func (p StuckPod) checkOtherClaims(s *state.State) reconciler.Decision {
	if p.Member.Set == nil || disruption.Recreating.Pod(s, p.Member.Set) == p.Pod.Name {
		return reconciler.Decision{}
	}
	own := p.Member.ClaimNames()
	dead := slices.IndexFunc(p.Claims, func(name string) bool { return slices.Contains(own, name) })
	for _, name := range own {
		claim := s.Claim(p.Pod.Namespace, name)
		if dead >= 0 && claim != nil && s.BoundVolume(claim) != nil && !slices.Contains(p.Claims, name) {
			return p.because(s, reconciler.Alive, p.Claims[dead], "the replica's PVC %s still has its data, so "+
				"restore a backup of the replica, or delete all its PVCs and the pod to start empty", name)
		}
	}
	return reconciler.Decision{}
}

func (p StuckPod) checkOwner(s *state.State) reconciler.Decision {
	replaced := replacer(p.Pod) != nil || (p.Member.Set != nil && p.Member.Wanted())
	for _, name := range p.Claims {
		if !replaced || s.Class(p.nextClass(s, name)) == nil {
			return p.because(s, reconciler.NoOwner, name,
				"no owner would make it and the pod again, from a class that exists, so replace it yourself")
		}
		for _, other := range s.PodsUsing(p.Pod.Namespace, name) {
			if other.UID != p.Pod.UID {
				return p.because(s, reconciler.NoOwner, name, "pod %s uses it too, so it is left to you", other.Name)
			}
		}
	}
	return reconciler.Decision{}
}

func (p StuckPod) checkPolicy(s *state.State, policy reconciler.Policy, failures int) reconciler.Decision {
	const byHand = "delete the PVC and the pod to start empty"
	for _, name := range p.Claims {
		if class := p.classOf(s, name); !policy.Covers(p.Pod.Namespace, class) {
			return p.because(s, reconciler.NotListed, name,
				"its data is gone, and recovery is not allowed for class %q in this namespace; "+byHand, class)
		}
	}
	switch {
	case !policy.Recreate:
		return p.because(s, reconciler.Disabled, p.Claims[0], "its data is gone, and --recreate is off; "+byHand)
	case failures > policy.MaxFailures:
		return p.because(s, reconciler.TooMany, p.Claims[0], "%d PVCs have failed together, "+
			"more than --max-failures, so none is recreated; look for a common cause", failures)
	}
	return reconciler.Decision{}
}

// checkTurn takes, by workload, the pod that comes first.
func (p StuckPod) checkTurn(s *state.State, taken map[types.UID]string, graceOver bool) reconciler.Decision {
	first := taken[metav1.GetControllerOfNoCopy(p.Pod).UID]
	if p.Member.Set != nil {
		first = cmp.Or(first, disruption.Recreating.Pod(s, p.Member.Set), s.HeldUpBy(p.Member))
	}
	switch away := disruption.Away(s, p.Pod); {
	case first != "" && first != p.Pod.Name:
		return p.because(s, reconciler.Queued, p.Claims[0], "it is recreated once pod %s is ready", first)
	case away != "":
		return p.because(s, reconciler.Queued, p.Claims[0], "it is recreated once pod %s has started again", away)
	case !graceOver:
		return p.because(s, reconciler.Queued, p.Claims[0],
			"it is recreated, empty, unless that changes within --recreate-after")
	}
	return p.because(s, reconciler.Act, p.Claims[0], "its data is gone, so the PVC and the pod are made again")
}
