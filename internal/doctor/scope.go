package doctor

import (
	"fmt"
	"slices"

	groupv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumegroupsnapshot/v1"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/backup"
	"github.com/platter-csi/platter/internal/claimtemplate"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state"
)

// Scope is the objects that one run examines.
type Scope struct {
	// wholeCluster adds the objects that belong to no namespace, such as classes that nothing uses.
	wholeCluster bool

	pods        []*corev1.Pod
	pvcs        []*pvc
	pvs         []*pv
	attachments []*storagev1.VolumeAttachment
	sets        []*appsv1.StatefulSet
	backups     []*corev1.ConfigMap
	classes     []*storagev1.StorageClass
	snapshots   []*snapshotv1.VolumeSnapshot
	contents    []*snapshotv1.VolumeSnapshotContent
	groups      []*groupv1.VolumeGroupSnapshot
	schedules   []*v1alpha1.SnapshotSchedule
	moves       []*v1alpha1.VolumeMove
}

// Pods returns the pods in scope.
func (in *Scope) Pods() []*corev1.Pod { return in.pods }

// NewScope selects the targets with all that they depend on, and fails if one does not exist.
// Without targets it selects the namespace, or with "" the whole cluster.
func NewScope(s *state.State, namespace string, targets []kube.Ref) (*Scope, error) {
	names := sets.Set[kube.Ref]{}
	for _, target := range targets {
		if !addTarget(s, names, target) {
			return nil, fmt.Errorf("there is no %s %q in namespace %q", target.Kind, target.Name, target.Namespace)
		}
	}
	has := func(kind kube.Kind, objectNamespace, name string) bool {
		if len(targets) == 0 {
			return namespace == "" || namespace == objectNamespace
		}
		return names.Has(kube.Ref{Kind: kind, Namespace: objectNamespace, Name: name})
	}
	in := &Scope{wholeCluster: namespace == "" && len(targets) == 0}
	in.pods = pick(s.Pods, func(pod *corev1.Pod) bool { return has(kube.KindPod, pod.Namespace, pod.Name) })
	in.pvcs = pick(s.Claims, func(claim *pvc) bool { return has(kube.KindClaim, claim.Namespace, claim.Name) })
	in.sets = pick(s.StatefulSets, func(set *appsv1.StatefulSet) bool {
		return has(kube.KindStatefulSet, set.Namespace, set.Name)
	})
	in.backups = pick(s.TemplateBackups, func(saved *corev1.ConfigMap) bool {
		return has(kube.KindStatefulSet, saved.Namespace, claimtemplate.SetName(saved))
	})
	in.pvs = pick(s.Volumes, func(volume *pv) bool {
		ref := volume.Spec.ClaimRef
		return in.wholeCluster || (ref != nil && has(kube.KindClaim, ref.Namespace, ref.Name))
	})
	in.snapshots = pick(s.Snapshots, func(snapshot *snapshotv1.VolumeSnapshot) bool {
		return has(kube.KindClaim, snapshot.Namespace, ptr.Deref(snapshot.Spec.Source.PersistentVolumeClaimName, ""))
	})
	in.contents = pick(s.SnapshotContents, func(content *snapshotv1.VolumeSnapshotContent) bool {
		return has(kindContent, content.Spec.VolumeSnapshotRef.Namespace, content.Name)
	})
	in.groups = pick(s.GroupSnapshots, func(group *groupv1.VolumeGroupSnapshot) bool {
		b, _ := backup.FromSnapshot(group)
		return has(kindGroup, group.Namespace, group.Name) ||
			slices.ContainsFunc(b.ClaimNames(), func(name string) bool { return has(kube.KindClaim, group.Namespace, name) })
	})
	in.schedules = pick(s.Schedules, func(schedule *v1alpha1.SnapshotSchedule) bool {
		return has(kindSchedule, schedule.Namespace, schedule.Name) || in.hasPVCOf(schedule)
	})
	in.moves = pick(s.Moves, func(move *v1alpha1.VolumeMove) bool {
		return slices.ContainsFunc(claimsOfMove(move), func(name string) bool {
			return has(kube.KindClaim, move.Namespace, name)
		})
	})
	in.addDependencies(s)
	return in, nil
}

func (in *Scope) hasPVCOf(schedule *v1alpha1.SnapshotSchedule) bool {
	selector, err := metav1.LabelSelectorAsSelector(&schedule.Spec.Selector)
	return err == nil && slices.ContainsFunc(in.pvcs, func(claim *pvc) bool {
		return claim.Namespace == schedule.Namespace && selector.Matches(labels.Set(claim.Labels))
	})
}

func (in *Scope) addDependencies(s *state.State) {
	if in.wholeCluster {
		in.classes = pick(s.Classes, func(*storagev1.StorageClass) bool { return true })
		in.attachments = pick(s.Attachments, func(*storagev1.VolumeAttachment) bool { return true })
		return
	}
	used := sets.Set[*storagev1.StorageClass]{}
	for _, claim := range in.pvcs {
		used.Insert(s.ClassOf(claim))
	}
	for _, set := range in.sets {
		for i := range set.Spec.VolumeClaimTemplates {
			used.Insert(s.Class(s.ClassOfTemplate(&set.Spec.VolumeClaimTemplates[i])))
		}
	}
	in.classes = pick(s.Classes, used.Has)
	for _, volume := range in.pvs {
		in.attachments = append(in.attachments, s.AttachmentsOf(volume.Name)...)
	}
}

// addTarget adds the names of the target and of its pods and PVCs. An object that is
// missing can be a target if something wants it, or a move has taken it away.
func addTarget(s *state.State, names sets.Set[kube.Ref], target kube.Ref) (found bool) {
	add := func(kind kube.Kind, objects ...string) {
		for _, name := range objects {
			names.Insert(kube.Ref{Kind: kind, Namespace: target.Namespace, Name: name})
			found = true
		}
	}
	addPod := func(pod *corev1.Pod) {
		if pod != nil {
			add(kube.KindPod, pod.Name)
			add(kube.KindClaim, kube.ClaimNames(pod)...)
		}
	}
	switch target.Kind {
	case kube.KindPod:
		addPod(s.Pod(target.Namespace, target.Name))
		add(kube.KindClaim, claimsOfStoppedPod(s, target)...)
	case kube.KindClaim:
		if s.Claim(target.Namespace, target.Name) != nil || s.Holder(target.Namespace, target.Name) != nil ||
			slices.ContainsFunc(s.Volumes, func(v pv) bool { return v.Spec.ClaimRef != nil && claimRef(&v) == target }) {
			add(kube.KindClaim, target.Name)
		}
		for _, pod := range s.PodsUsing(target.Namespace, target.Name) {
			addPod(pod)
		}
	case kube.KindStatefulSet:
		if set := s.StatefulSet(target.Namespace, target.Name); set != nil {
			add(kube.KindStatefulSet, set.Name)
			for _, member := range members(s, set) {
				addPod(s.Pod(set.Namespace, member.Pod()))
				add(kube.KindClaim, member.ClaimNames()...)
			}
		} else if slices.ContainsFunc(s.TemplateBackups, func(c corev1.ConfigMap) bool { return setOfBackup(&c) == target }) {
			add(kube.KindStatefulSet, target.Name)
		}
	}
	return found
}

func claimsOfStoppedPod(s *state.State, pod kube.Ref) (names []string) {
	for i := range s.Moves {
		move := &s.Moves[i]
		if move.Namespace == pod.Namespace && move.Status.Replica.Pod == pod.Name && move.Status.Phase.Disruptive() {
			names = append(names, move.ClaimNames()...)
		}
	}
	return names
}

// members lists the ordinals that the StatefulSet wants.
func members(s *state.State, set *appsv1.StatefulSet) []kube.Member {
	// A StatefulSet can ask for billions of replicas, but cannot have more than the cluster holds.
	all := make([]kube.Member, min(int(ptr.Deref(set.Spec.Replicas, 1)), 1+len(s.Pods)+len(s.Claims)))
	for i := range all {
		all[i] = kube.Member{Set: set}
		all[i].Ordinal = all[i].First() + i
	}
	return all
}

func pick[T any](objects []T, wanted func(*T) bool) (picked []*T) {
	for i := range objects {
		if wanted(&objects[i]) {
			picked = append(picked, &objects[i])
		}
	}
	return picked
}
