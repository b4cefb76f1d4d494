// Package statetest builds clusters for tests of what is derived from a state.
package statetest

import (
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
)

const (
	ZoneA, ZoneB, ZoneC = "us-central1-a", "us-central1-b", "us-central1-c"
	ZoneKey             = "topology.gke.io/zone"
	Project             = "sandbox"
	clusterID           = "our-cluster"
	Namespace           = "shop"
)

var (
	Now     = time.Date(2027, 1, 1, 12, 0, 0, 0, time.UTC)
	JustNow = metav1.NewTime(Now.Add(-time.Second))
	LongAgo = metav1.NewTime(Now.Add(-48 * time.Hour))
)

// World builds a state. What its methods return may be changed until state is called.
type World struct {
	state.Objects
	NodeList  []*corev1.Node
	PodList   []*corev1.Pod
	ClassList []*storagev1.StorageClass
	Stored    []*Stored
	// Strays are disks without a volume.
	Strays      []cloud.Disk
	Unreachable []string
	Offline     bool
}

// Stored is a claim, its volume and its disk. A test removes one by setting it to nil.
type Stored struct {
	Claim  *corev1.PersistentVolumeClaim
	Volume *corev1.PersistentVolume
	Disk   *cloud.Disk
}

// NewWorld has the class balanced, and a node of 4 CPUs for each name, in the zone of its first letter.
func NewWorld(nodes ...string) *World {
	w := &World{Objects: state.Objects{Now: Now, Namespaces: []corev1.Namespace{
		{ObjectMeta: metav1.ObjectMeta{Name: "kube-system", UID: clusterID}},
		{ObjectMeta: metav1.ObjectMeta{Name: Namespace}},
	}}}
	w.Class("balanced", map[string]string{"type": "pd-balanced"})
	for _, name := range nodes {
		zone := "us-central1-" + name[:1]
		w.NodeList = append(w.NodeList, &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
				corev1.LabelHostname: name, ZoneKey: zone, corev1.LabelTopologyZone: zone,
				corev1.LabelInstanceTypeStable: "n2-standard-4",
			}},
			Spec: corev1.NodeSpec{ProviderID: "gce://" + Project + "/" + zone + "/" + name},
			Status: corev1.NodeStatus{
				Allocatable: corev1.ResourceList{
					corev1.ResourceCPU: resource.MustParse("4"), corev1.ResourcePods: resource.MustParse("110"),
				},
				Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			},
		})
	}
	return w
}

func (w *World) Node(name string) *corev1.Node {
	return w.NodeList[slices.IndexFunc(w.NodeList, func(n *corev1.Node) bool { return n.Name == name })]
}

func (w *World) LimitAttachments(node string, limit int32) {
	w.CSINodes = append(w.CSINodes, storagev1.CSINode{
		ObjectMeta: metav1.ObjectMeta{Name: node},
		Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{
			{Name: cloud.DefaultDriverName, Allocatable: &storagev1.VolumeNodeResources{Count: &limit}},
		}},
	})
}

func (w *World) Attach(v *Stored, node string) {
	w.Attachments = append(w.Attachments, storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: "csi-" + v.Volume.Name},
		Spec: storagev1.VolumeAttachmentSpec{
			NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &v.Volume.Name},
		},
		Status: storagev1.VolumeAttachmentStatus{Attached: true},
	})
}

func (w *World) Class(name string, parameters map[string]string) *storagev1.StorageClass {
	class := &storagev1.StorageClass{
		ObjectMeta:  metav1.ObjectMeta{Name: name, CreationTimestamp: LongAgo},
		Provisioner: cloud.DefaultDriverName, Parameters: parameters,
		VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}
	w.ClassList = append(w.ClassList, class)
	return class
}

func AffinityTo(key string, values ...string) *corev1.VolumeNodeAffinity {
	selector := &corev1.NodeSelector{}
	for _, value := range values {
		selector.NodeSelectorTerms = append(selector.NodeSelectorTerms, corev1.NodeSelectorTerm{
			MatchExpressions: []corev1.NodeSelectorRequirement{
				{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}},
			},
		})
	}
	return &corev1.VolumeNodeAffinity{Required: selector}
}

func DiskFor(claim string, zones ...string) cloud.Disk {
	id := cloud.DiskID{Project: Project, Zone: zones[0], Name: "kubernetes-dynamic-pvc-" + claim}
	if len(zones) > 1 {
		id.Zone, id.Region = "", "us-central1"
	}
	tags := cloud.Tags{
		VolumeName: "pvc-" + claim, ClaimName: claim, ClaimNamespace: Namespace,
		CreatedBy: cloud.DefaultDriverName, ClusterID: clusterID,
	}
	return cloud.Disk{
		ID: id, Status: cloud.StatusReady, Created: LongAgo.Time,
		DiskSpec: cloud.DiskSpec{Zones: zones, Type: "pd-balanced", SizeGiB: 10, Tags: tags},
	}
}

// Claim adds a bound claim as the driver provisions it. Its UID is its name.
func (w *World) Claim(name string, zones ...string) *Stored {
	v := &Stored{Disk: new(DiskFor(name, zones...))}
	v.Claim = &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Namespace: Namespace, UID: types.UID(name), CreationTimestamp: LongAgo,
			Annotations: map[string]string{"volume.kubernetes.io/storage-provisioner": cloud.DefaultDriverName},
		},
		Spec:   corev1.PersistentVolumeClaimSpec{StorageClassName: new("balanced"), VolumeName: "pvc-" + name},
		Status: corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound},
	}
	v.Volume = &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{
			Name: "pvc-" + name, CreationTimestamp: LongAgo, Annotations: map[string]string{
				"pv.kubernetes.io/provisioned-by": cloud.DefaultDriverName,
			},
		},
		Spec: corev1.PersistentVolumeSpec{
			StorageClassName: "balanced", PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
			Capacity:     corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("10Gi")},
			AccessModes:  []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			ClaimRef:     &corev1.ObjectReference{Namespace: Namespace, Name: name, UID: v.Claim.UID},
			NodeAffinity: AffinityTo(ZoneKey, zones...),
			PersistentVolumeSource: corev1.PersistentVolumeSource{
				CSI: &corev1.CSIPersistentVolumeSource{Driver: cloud.DefaultDriverName, VolumeHandle: v.Disk.ID.String()},
			},
		},
		Status: corev1.PersistentVolumeStatus{Phase: corev1.VolumeBound},
	}
	w.Stored = append(w.Stored, v)
	return v
}

// InTree rewrites the volume as the oldest in-tree provisioner made it: with a label and no affinity.
func (v *Stored) InTree() *Stored {
	v.Volume.Labels = map[string]string{corev1.LabelFailureDomainBetaZone: strings.Join(v.Disk.Zones, "__")}
	v.Volume.Spec.NodeAffinity = nil
	v.Volume.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{
		GCEPersistentDisk: &corev1.GCEPersistentDiskVolumeSource{PDName: v.Disk.ID.Name},
	}
	v.Disk.Tags.ClusterID, v.Disk.Tags.CreatedBy = "", ""
	return v
}

func (v *Stored) Local(node string) {
	v.Disk, v.Volume.Spec.StorageClassName = nil, "local"
	v.Volume.Spec.NodeAffinity = AffinityTo(corev1.LabelHostname, node)
	v.Volume.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{
		Local: &corev1.LocalVolumeSource{Path: "/mnt/data"},
	}
}

func (v *Stored) Lost() *Stored {
	v.Volume, v.Claim.Status.Phase = nil, corev1.ClaimLost
	return v
}

// Unbound leaves a Pending claim and nothing else.
func (v *Stored) Unbound() *Stored {
	v.Volume, v.Disk, v.Claim.Spec.VolumeName, v.Claim.Status.Phase = nil, nil, "", corev1.ClaimPending
	return v
}

func (v *Stored) Released(policy corev1.PersistentVolumeReclaimPolicy) *Stored {
	v.Claim, v.Volume.Status.Phase, v.Volume.Spec.PersistentVolumeReclaimPolicy = nil, corev1.VolumeReleased, policy
	return v
}

// Pod adds a replica of the StatefulSet that its name implies. It runs, or is Pending if node is "".
func (w *World) Pod(name, node, cpu string, claimNames ...string) *corev1.Pod {
	app, _, _ := strings.Cut(name, "-")
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Namespace: Namespace, Labels: map[string]string{"app": app}, CreationTimestamp: LongAgo,
			OwnerReferences: []metav1.OwnerReference{
				{Kind: "StatefulSet", Name: app, UID: types.UID(app), Controller: new(true)},
			},
		},
		Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{
			Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}},
		}}},
		Status: corev1.PodStatus{Phase: corev1.PodPending},
	}
	if node != "" {
		pod.Status = corev1.PodStatus{
			Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
		}
	}
	for _, claim := range claimNames {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claim, VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim},
		}})
	}
	w.PodList = append(w.PodList, pod)
	return pod
}

// Replica adds a pod of one CPU with a claim data-NAME in the given zones.
func (w *World) Replica(name, node string, zones ...string) (*corev1.Pod, *Stored) {
	return w.Pod(name, node, "1", "data-"+name), w.Claim("data-"+name, zones...)
}

func App(name string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}
}

func RepelDB(pod *corev1.Pod, key string) {
	pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
			{LabelSelector: App("db"), TopologyKey: key},
		},
	}}
}

func copies[T any](pointers ...*T) []T {
	var values []T
	for _, p := range pointers {
		if p != nil {
			values = append(values, *p)
		}
	}
	return values
}

func (w *World) State() *state.State {
	objects := w.Objects
	listing := state.Listing{Project: Project, Disks: slices.Clone(w.Strays), Unreachable: w.Unreachable}
	objects.Nodes, objects.Pods, objects.Classes = copies(w.NodeList...), copies(w.PodList...), copies(w.ClassList...)
	for _, v := range w.Stored {
		objects.Claims = append(objects.Claims, copies(v.Claim)...)
		objects.Volumes = append(objects.Volumes, copies(v.Volume)...)
		if v.Disk != nil && !slices.Contains(w.Unreachable, v.Disk.ID.Scope()) {
			listing.Disks = append(listing.Disks, *v.Disk)
		}
	}
	if w.Offline {
		return state.New(objects, state.Cloud{})
	}
	return state.New(objects, state.Cloud{Project: Project, Listings: []state.Listing{listing}})
}

func (w *World) StatefulSet(name string, replicas int32) {
	w.StatefulSets = append(w.StatefulSets, appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: Namespace},
		Spec: appsv1.StatefulSetSpec{Replicas: &replicas, VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{
			ObjectMeta: metav1.ObjectMeta{Name: "data"}, Spec: corev1.PersistentVolumeClaimSpec{
				StorageClassName: new("balanced"),
			},
		}}},
	})
}

func (w *World) ReplicasIn(zones ...string) {
	w.StatefulSet("db", int32(len(zones)))
	for i, zone := range zones {
		w.Claim(fmt.Sprint("data-db-", i), zone)
	}
}

func (w *World) AddMove(phase v1alpha1.Phase, claim string, from, to cloud.DiskID) {
	w.Moves = append(w.Moves, v1alpha1.VolumeMove{
		ObjectMeta: metav1.ObjectMeta{Name: "to-b", Namespace: Namespace},
		Status: v1alpha1.VolumeMoveStatus{Phase: phase, Volumes: []v1alpha1.MovedVolume{{
			Claim:  v1alpha1.SavedClaim{Name: claim},
			Source: v1alpha1.Location{Disk: from.String()}, Target: v1alpha1.Location{Disk: to.String()},
		}}},
	})
}

// WaitingFor adds the Pending pod db-0, and returns its claim in zone.
func (w *World) WaitingFor(zone string) *Stored {
	_, v := w.Replica("db-0", "", zone)
	return v
}

// Starting adds the Pending pod db-0 on a1, and returns it with its claim.
func (w *World) Starting() (*corev1.Pod, *Stored) {
	pod, v := w.Replica("db-0", "", ZoneA, ZoneB)
	pod.Spec.NodeName, pod.CreationTimestamp = "a1", JustNow
	return pod, v
}

// Attaching adds a starting pod whose disk was asked for at that time.
func (w *World) Attaching(since metav1.Time) *storagev1.VolumeAttachment {
	_, v := w.Starting()
	w.Attach(v, "a1")
	w.Attachments[0].Status.Attached, w.Attachments[0].CreationTimestamp = false, since
	return &w.Attachments[0]
}

// Mounting adds a starting pod whose disk is attached, and which the kubelet took up at that time.
func (w *World) Mounting(since metav1.Time) *corev1.PodCondition {
	pod, v := w.Starting()
	w.Attach(v, "a1")
	pod.Status.Conditions = []corev1.PodCondition{
		{Type: corev1.PodReadyToStartContainers, Status: corev1.ConditionFalse, LastTransitionTime: since},
	}
	return &pod.Status.Conditions[0]
}

// Rival adds a starting pod, and returns another that runs with its claim on node.
func (w *World) Rival(node string) *corev1.Pod {
	_, v := w.Starting()
	w.Attach(v, node)
	return w.Pod("old-0", node, "1", v.Claim.Name)
}

func (w *World) WithoutDriver(nodes ...string) {
	for _, node := range nodes {
		w.CSINodes = append(w.CSINodes, storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: node}})
	}
}

// SentBack adds a pod that the scheduler has tried, and whose claim has no volume.
func (w *World) SentBack(cpu string) *corev1.Pod {
	w.Claim("data", ZoneA).Unbound()
	pod := w.Pod("db-0", "", cpu, "data")
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse}}
	return pod
}

// Orphan leaves the disk and nothing else.
func (v *Stored) Orphan() *cloud.Disk {
	v.Claim, v.Volume = nil, nil
	return v.Disk
}

// LargeWorld has ten replicas a node, in sets of three that keep apart by host and spread over the zones.
func LargeWorld(size int) *World {
	names := make([]string, size)
	for i := range names {
		names[i] = fmt.Sprintf("%c%d", 'a'+i%3, i)
	}
	w := NewWorld(names...)
	for i := range 10 * size {
		node, set := w.NodeList[i%(size-size%3)], fmt.Sprint("db", i/3)
		name := fmt.Sprint(set, "-", i%3)
		pod := w.Pod(name, node.Name, "250m", "data-"+name)
		pod.UID = types.UID(name)
		v := w.Claim("data-"+name, node.Labels[ZoneKey])
		v.Claim.Spec.Resources.Requests, v.Claim.Status.Capacity = v.Volume.Spec.Capacity, v.Volume.Spec.Capacity
		v.Claim.Spec.AccessModes, v.Claim.Labels = v.Volume.Spec.AccessModes, pod.Labels
		w.Attach(v, node.Name)
		if i%3 == 0 {
			w.StatefulSet(set, int32(min(3, 10*size-i)))
			w.StatefulSets[i/3].UID = types.UID(set)
			w.StatefulSets[i/3].Spec.PodManagementPolicy = appsv1.ParallelPodManagement
		}
		pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
				{LabelSelector: App(set), TopologyKey: corev1.LabelHostname},
			},
		}}
		pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
			{
				MaxSkew: 1, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule,
				LabelSelector: App(set),
			},
		}
	}
	return w
}

// LoseZone cordons a zone's nodes, and leaves their pods Pending.
func (w *World) LoseZone() *World {
	for _, node := range w.NodeList {
		node.Spec.Unschedulable = node.Name[0] == 'a'
	}
	for _, pod := range w.PodList {
		if pod.Spec.NodeName[0] == 'a' {
			pod.Spec.NodeName, pod.Status = "", corev1.PodStatus{Phase: corev1.PodPending}
		}
	}
	return w
}

func (w *World) MoveZone() *World {
	for _, v := range w.Stored {
		if v.Disk.ID.Zone == ZoneA {
			v.Claim.DeletionTimestamp = &LongAgo
			w.AddMove(v1alpha1.Copying, v.Claim.Name, v.Disk.ID, v.Disk.ID)
		}
	}
	return w
}
