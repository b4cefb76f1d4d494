package state

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/slice"
)

// Replica is a pod with all its PVCs, or the PVCs of a StatefulSet's ordinal or a Deployment that has no pod,
// or a single PVC. Its disks belong together, so commands act on it as a whole.
type Replica struct {
	Namespace string
	// Name is the pod's, or the first PVC's if there is neither a pod nor an ordinal.
	Name string
	// Pod is nil if there is none now.
	Pod *corev1.Pod
	// Member is zero unless the replica is a StatefulSet's.
	Member kube.Member
	// Claims are sorted, and need not exist. Named are those of them that the targets meant.
	Claims, Named []string
}

// Replicas resolves pvc, pod and statefulset targets. Each replica is there once, in the order of the targets.
func (s *State) Replicas(targets ...kube.Ref) ([]Replica, error) {
	var replicas []Replica
	position := map[kube.Ref]int{}
	for _, target := range targets {
		found, err := s.resolve(target)
		if err != nil {
			return nil, err
		}
		for _, r := range found {
			if i, seen := position[r.Ref()]; seen {
				replicas[i].Named = slice.SortedSet(slices.Concat(replicas[i].Named, r.Named))
				continue
			}
			position[r.Ref()] = len(replicas)
			replicas = append(replicas, r)
		}
	}
	return replicas, nil
}

// Ref is the target that names the replica.
func (r Replica) Ref() kube.Ref {
	if r.Pod == nil && r.Member.Set == nil {
		return kube.Ref{Kind: kube.KindClaim, Namespace: r.Namespace, Name: r.Name}
	}
	return kube.Ref{Kind: kube.KindPod, Namespace: r.Namespace, Name: r.Name}
}

func (s *State) resolve(target kube.Ref) ([]Replica, error) {
	var replicas []Replica
	switch target.Kind {
	case kube.KindClaim:
		r := s.ReplicaOfClaim(target.Namespace, target.Name)
		if r.Ref().Kind == kube.KindPod || s.Claim(target.Namespace, target.Name) != nil {
			replicas = append(replicas, r)
		}
	case kube.KindPod:
		if r, ok := s.replicaNamed(target.Namespace, target.Name); ok {
			replicas = append(replicas, r)
		}
	case kube.KindStatefulSet:
		if set := s.StatefulSet(target.Namespace, target.Name); set != nil {
			for _, m := range s.Members(set) {
				replicas = append(replicas, s.replicaOfMember(m))
			}
			if len(replicas) == 0 {
				return nil, fmt.Errorf("%s has neither pods nor PVCs", target)
			}
		}
	}
	switch {
	case len(replicas) == 0:
		return nil, fmt.Errorf("there is no %s %.253q in namespace %q", target.Kind, target.Name, target.Namespace)
	case len(replicas[0].Claims) == 0:
		return nil, fmt.Errorf("%s has no PVC", target)
	}
	return replicas, nil
}

// ReplicaOfClaim returns the replica that a PVC is part of.
func (s *State) ReplicaOfClaim(namespace, claim string) Replica {
	r := Replica{Namespace: namespace, Name: claim, Claims: []string{claim}}
	if users := s.PodsUsing(namespace, claim); len(users) > 0 {
		r = s.ReplicaOfPod(s.mainUser(claim, users))
	}
	if makers := s.Makers(namespace, claim); len(makers) > 0 && r.Member.Set == nil {
		m := s.replicaOfMember(makers[0])
		// A pod that has only some of a stopped replica's PVCs, such as a debug pod, does not take its place.
		replaced := r.Pod != nil && sets.New(r.Claims...).HasAll(m.Claims...)
		// A pod that is older than its StatefulSet's template may do without the PVC.
		if !replaced && s.hasParts(makers[0]) && slices.Contains(m.Claims, claim) {
			r = m
		}
	}
	stopped := s.stoppedClaims()[types.NamespacedName{Namespace: namespace, Name: claim}]
	if len(stopped) > 1 && !sets.New(r.Claims...).HasAll(stopped...) {
		r = Replica{Namespace: namespace, Name: stopped[0], Claims: stopped}
	}
	r.Named = []string{claim}
	return r
}

// mainUser tells the pod whose PVC it is from one that only visits, such as a Job that dumps a database.
// That is the pod for which a StatefulSet made the PVC, or else the one with the most PVCs, or the first by name.
func (s *State) mainUser(claim string, users []*corev1.Pod) *corev1.Pod {
	if len(users) == 1 {
		return users[0]
	}
	for _, pod := range users {
		if m, ok := s.MemberOf(pod); ok && m.Template(claim) != nil {
			return pod
		}
	}
	return slices.MinFunc(users, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(len(kube.ClaimNames(b)), len(kube.ClaimNames(a))), cmp.Compare(a.Name, b.Name))
	})
}

// ReplicaOfPod returns the pod with all its PVCs.
func (s *State) ReplicaOfPod(pod *corev1.Pod) Replica {
	member, _ := s.MemberOf(pod)
	claims := slice.SortedSet(kube.ClaimNames(pod))
	return Replica{Namespace: pod.Namespace, Name: pod.Name, Pod: pod, Member: member, Claims: claims, Named: claims}
}

func (s *State) replicaNamed(namespace, name string) (Replica, bool) {
	if pod := s.Pod(namespace, name); pod != nil {
		return s.ReplicaOfPod(pod), true
	}
	if m, ok := s.MemberNamed(namespace, name); ok && s.hasParts(m) {
		return s.replicaOfMember(m), true
	}
	return Replica{}, false
}

func (s *State) replicaOfMember(m kube.Member) Replica {
	if pod := s.Pod(m.Set.Namespace, m.Pod()); pod != nil {
		return s.ReplicaOfPod(pod)
	}
	claims := slice.SortedSet(m.ClaimNames())
	return Replica{Namespace: m.Set.Namespace, Name: m.Pod(), Member: m, Claims: claims, Named: claims}
}
