// Package state holds what was read from a cluster and its cloud, indexed.
package state

import (
	"cmp"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/pkg/cloud"
)

// Objects are what was read from a cluster, from every namespace.
type Objects struct {
	// Now is when they were read.
	Now time.Time
	// DriverName is the provisioner of Platter's classes; empty is the default.
	DriverName string

	Namespaces   []corev1.Namespace
	Nodes        []corev1.Node
	Pods         []corev1.Pod
	Claims       []corev1.PersistentVolumeClaim
	Volumes      []corev1.PersistentVolume
	CSINodes     []storagev1.CSINode
	Classes      []storagev1.StorageClass
	Attachments  []storagev1.VolumeAttachment
	StatefulSets []appsv1.StatefulSet
	Budgets      []policyv1.PodDisruptionBudget

	// A cluster need not serve these kinds.
	AttributesClasses []DriverClass
	SnapshotClasses   []DriverClass
	Moves             []v1alpha1.VolumeMove
	// MovesUnread is set if there may be moves that could not be listed.
	MovesUnread bool
}

// State is a cluster's objects and its cloud's disks, indexed. It is read-only.
type State struct {
	Objects
	Cloud Cloud

	nodes       map[string]*corev1.Node
	csiNodes    map[string]*storagev1.CSINode
	classes     map[string]*storagev1.StorageClass
	volumes     map[string]*corev1.PersistentVolume
	claims      map[types.NamespacedName]*corev1.PersistentVolumeClaim
	pods        map[types.NamespacedName]*corev1.Pod
	sets        map[types.NamespacedName]*appsv1.StatefulSet
	users       map[types.NamespacedName][]*corev1.Pod
	attachments map[string][]*storagev1.VolumeAttachment
	disks       diskIndex
	ClassKinds  map[string]cloud.DiskKind
	clusterID   string
}

// New indexes what was read. The zero Cloud leaves every disk unchecked.
func New(objects Objects, disks Cloud) *State {
	objects.DriverName = cmp.Or(objects.DriverName, cloud.DefaultDriverName)
	s := &State{
		Objects:     objects,
		Cloud:       disks,
		nodes:       index(objects.Nodes, (*corev1.Node).GetName),
		csiNodes:    index(objects.CSINodes, (*storagev1.CSINode).GetName),
		classes:     index(objects.Classes, (*storagev1.StorageClass).GetName),
		volumes:     index(objects.Volumes, (*corev1.PersistentVolume).GetName),
		claims:      index(objects.Claims, keyOf[*corev1.PersistentVolumeClaim]),
		pods:        index(objects.Pods, keyOf[*corev1.Pod]),
		sets:        index(objects.StatefulSets, keyOf[*appsv1.StatefulSet]),
		users:       map[types.NamespacedName][]*corev1.Pod{},
		attachments: map[string][]*storagev1.VolumeAttachment{},
		disks:       indexDisks(disks),
	}
	for i := range s.Pods {
		if pod := &s.Pods[i]; !kube.Finished(pod) {
			for _, name := range kube.ClaimNames(pod) {
				key := types.NamespacedName{Namespace: pod.Namespace, Name: name}
				s.users[key] = append(s.users[key], pod)
			}
		}
	}
	if system := index(s.Namespaces, (*corev1.Namespace).GetName)[metav1.NamespaceSystem]; system != nil {
		s.clusterID = string(system.UID)
	}
	for i := range s.Attachments {
		if name := s.Attachments[i].Spec.Source.PersistentVolumeName; name != nil {
			s.attachments[*name] = append(s.attachments[*name], &s.Attachments[i])
		}
	}
	s.indexClassKinds()
	return s
}

func index[T any, K comparable](items []T, key func(*T) K) map[K]*T {
	byKey := make(map[K]*T, len(items))
	for i := range items {
		byKey[key(&items[i])] = &items[i]
	}
	return byKey
}

func keyOf[T metav1.Object](object T) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

// ClusterID is the UID of kube-system, which the driver writes into a disk's tags.
func (s *State) ClusterID() string { return s.clusterID }

// Node returns the node, or nil.
func (s *State) Node(name string) *corev1.Node { return s.nodes[name] }

// CSINode returns the node's CSINode, or nil.
func (s *State) CSINode(node string) *storagev1.CSINode { return s.csiNodes[node] }

// AttachmentsOf returns the VolumeAttachments of a PV.
func (s *State) AttachmentsOf(volume string) []*storagev1.VolumeAttachment {
	return s.attachments[volume]
}

// Class returns the storage class, or nil.
func (s *State) Class(name string) *storagev1.StorageClass { return s.classes[name] }

// Volume returns the PersistentVolume, or nil.
func (s *State) Volume(name string) *corev1.PersistentVolume { return s.volumes[name] }

// Claim returns the claim, or nil.
func (s *State) Claim(namespace, name string) *corev1.PersistentVolumeClaim {
	return s.claims[types.NamespacedName{Namespace: namespace, Name: name}]
}

// Pod returns the pod, or nil.
func (s *State) Pod(namespace, name string) *corev1.Pod {
	return s.pods[types.NamespacedName{Namespace: namespace, Name: name}]
}

// StatefulSet returns the set, or nil.
func (s *State) StatefulSet(namespace, name string) *appsv1.StatefulSet {
	return s.sets[types.NamespacedName{Namespace: namespace, Name: name}]
}

// PodsUsing returns the pods that name the claim and have not finished.
func (s *State) PodsUsing(namespace, claim string) []*corev1.Pod {
	return s.users[types.NamespacedName{Namespace: namespace, Name: claim}]
}

// BoundVolume returns the claim's volume if the two name each other, or nil.
func (s *State) BoundVolume(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	volume := s.volumes[claim.Spec.VolumeName]
	if volume == nil || volume.Spec.ClaimRef == nil || volume.Spec.ClaimRef.UID != claim.UID {
		return nil
	}
	return volume
}

// MoveOf returns the move that may have a claim terminating, missing or unbound, or nil.
func (s *State) MoveOf(namespace, claim string) *v1alpha1.VolumeMove {
	for i := range s.Moves {
		if move := &s.Moves[i]; move.Namespace == namespace && move.Holds(claim) && move.Status.Phase.Disruptive() {
			return move
		}
	}
	return nil
}

// OtherUser returns another pod that uses the claim and means to go on, or nil.
func (s *State) OtherUser(pod *corev1.Pod, claim *corev1.PersistentVolumeClaim) *corev1.Pod {
	for _, other := range s.PodsUsing(claim.Namespace, claim.Name) {
		if other != pod && other.DeletionTimestamp == nil {
			return other
		}
	}
	return nil
}
