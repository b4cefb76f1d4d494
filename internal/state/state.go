// Package state holds what was read from a cluster and its cloud, indexed.
package state

import (
	"cmp"
	"sync"
	"time"

	groupv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumegroupsnapshot/v1"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/pkg/cloud"
)

// Objects are what was read from a cluster. Those that are put together by hand count as complete.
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
	CSIDrivers   []storagev1.CSIDriver
	Events       []corev1.Event
	Leases       []coordinationv1.Lease
	// Deployments, if they were read, tell which PVCs belong together while no pod shows it.
	Deployments []appsv1.Deployment
	// TemplateBackups are the ConfigMaps with TemplateBackupLabel.
	TemplateBackups []corev1.ConfigMap

	// A cluster need not serve these kinds.
	AttributesClasses []DriverClass
	SnapshotClasses   []DriverClass
	Moves             []v1alpha1.VolumeMove
	Snapshots         []snapshotv1.VolumeSnapshot
	SnapshotContents  []snapshotv1.VolumeSnapshotContent
	Schedules         []v1alpha1.SnapshotSchedule
	GroupSnapshots    []groupv1.VolumeGroupSnapshot

	// Unread has the error of each optional kind that could not be listed.
	Unread map[Kind]error
	// skipped kinds were not asked for, and neither was any other namespace, if one is set.
	skipped, notServed Kind
	namespace          string
}

// State is a cluster's objects and its cloud's disks, indexed. It is read-only.
// Its look-ups return nil for an object that does not exist, and panic for one that the query left out.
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
	holders     map[types.NamespacedName][]*v1alpha1.VolumeMove
	usableNodes func() map[string][]*corev1.Node
	// volumesByDisk goes by the name of the disk.
	volumesByDisk func() map[string][]*corev1.PersistentVolume
	// stoppedClaims has, for a PVC of a Deployment that has no pod, all of that Deployment's PVCs.
	stoppedClaims func() map[types.NamespacedName][]string
	// ordinals has those of each StatefulSet that have a pod or a PVC.
	ordinals   func() map[*appsv1.StatefulSet][]int
	disks      diskIndex
	ClassKinds map[string]cloud.DiskKind
	clusterID  string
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
	s.indexHolders()
	s.usableNodes = sync.OnceValue(s.indexUsableNodes)
	s.stoppedClaims = sync.OnceValue(s.indexStoppedClaims)
	s.volumesByDisk, s.ordinals = sync.OnceValue(s.indexVolumesByDisk), sync.OnceValue(s.indexOrdinals)
	return s
}

// WithCloud returns the same objects with what has since been read of the cloud.
func (s *State) WithCloud(disks Cloud) *State {
	with := *s
	with.Cloud, with.disks = disks, indexDisks(disks)
	return &with
}

func (s *State) indexHolders() {
	s.holders = map[types.NamespacedName][]*v1alpha1.VolumeMove{}
	for i := range s.Moves {
		move := &s.Moves[i]
		for _, v := range move.Status.Volumes {
			if move.Holds(v.Claim.Name) {
				key := types.NamespacedName{Namespace: move.Namespace, Name: v.Claim.Name}
				s.holders[key] = append(s.holders[key], move)
			}
		}
	}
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
func (s *State) ClusterID() string {
	s.mustHave(Namespaces, "")
	return s.clusterID
}

// Node returns the node, or nil.
func (s *State) Node(name string) *corev1.Node {
	s.mustHave(Nodes, "")
	return s.nodes[name]
}

// UsableNodes returns the nodes that are ready and schedulable, by zone.
func (s *State) UsableNodes() map[string][]*corev1.Node {
	s.mustHave(Nodes, "")
	return s.usableNodes()
}

func (s *State) indexUsableNodes() map[string][]*corev1.Node {
	byZone := map[string][]*corev1.Node{}
	for i := range s.Nodes {
		if node := &s.Nodes[i]; kube.NodeReady(node) && !node.Spec.Unschedulable {
			byZone[kube.NodeZone(node)] = append(byZone[kube.NodeZone(node)], node)
		}
	}
	return byZone
}

// CSINode returns the node's CSINode, or nil.
func (s *State) CSINode(node string) *storagev1.CSINode {
	s.mustHave(CSINodes, "")
	return s.csiNodes[node]
}

// AttachmentsOf returns the VolumeAttachments of a PV.
func (s *State) AttachmentsOf(volume string) []*storagev1.VolumeAttachment {
	s.mustHave(Attachments, "")
	return s.attachments[volume]
}

// Class returns the StorageClass, or nil.
func (s *State) Class(name string) *storagev1.StorageClass {
	s.mustHave(Classes, "")
	return s.classes[name]
}

// Volume returns the PersistentVolume, or nil.
func (s *State) Volume(name string) *corev1.PersistentVolume {
	s.mustHave(Volumes, "")
	return s.volumes[name]
}

// Claim returns the PVC, or nil.
func (s *State) Claim(namespace, name string) *corev1.PersistentVolumeClaim {
	s.mustHave(Claims, namespace)
	return s.claims[types.NamespacedName{Namespace: namespace, Name: name}]
}

// Pod returns the pod, or nil.
func (s *State) Pod(namespace, name string) *corev1.Pod {
	s.mustHave(Pods, namespace)
	return s.pods[types.NamespacedName{Namespace: namespace, Name: name}]
}

// StatefulSet returns the set, or nil.
func (s *State) StatefulSet(namespace, name string) *appsv1.StatefulSet {
	s.mustHave(StatefulSets, namespace)
	return s.sets[types.NamespacedName{Namespace: namespace, Name: name}]
}

// PodsUsing returns the pods that name the PVC and have not finished.
func (s *State) PodsUsing(namespace, claim string) []*corev1.Pod {
	s.mustHave(Pods, namespace)
	return s.users[types.NamespacedName{Namespace: namespace, Name: claim}]
}

// BoundVolume returns the PVC's volume if the two name each other, or nil.
func (s *State) BoundVolume(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	volume := s.Volume(claim.Spec.VolumeName)
	if volume == nil || volume.Spec.ClaimRef == nil || volume.Spec.ClaimRef.UID != claim.UID {
		return nil
	}
	return volume
}

// OtherUser returns another pod that uses the PVC and means to go on, or nil.
func (s *State) OtherUser(pod *corev1.Pod, claim *corev1.PersistentVolumeClaim) *corev1.Pod {
	for _, other := range s.PodsUsing(claim.Namespace, claim.Name) {
		if other != pod && other.DeletionTimestamp == nil {
			return other
		}
	}
	return nil
}

// Holder returns the VolumeMove that is not over and has the PVC, or nil.
func (s *State) Holder(namespace, claim string) *v1alpha1.VolumeMove {
	s.mustHave(Moves, namespace)
	return cmp.Or(s.holders[types.NamespacedName{Namespace: namespace, Name: claim}]...)
}

// MoveOf returns the VolumeMove that may have the PVC terminating, missing or unbound now, or nil.
func (s *State) MoveOf(namespace, claim string) *v1alpha1.VolumeMove {
	s.mustHave(Moves, namespace)
	for _, move := range s.holders[types.NamespacedName{Namespace: namespace, Name: claim}] {
		if move.Status.Phase.Disruptive() {
			return move
		}
	}
	return nil
}

// OnDownNode reports whether the pod, which may be nil, is on a node that is not ready.
func (s *State) OnDownNode(pod *corev1.Pod) bool {
	return pod != nil && s.Node(pod.Spec.NodeName) != nil && !kube.NodeReady(s.Node(pod.Spec.NodeName))
}
