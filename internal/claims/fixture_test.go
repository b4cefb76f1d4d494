package claims_test

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/platter-csi/platter/internal/claims"
	"github.com/platter-csi/platter/pkg/cloud"
)

const (
	zoneA, zoneB, zoneC = "us-central1-a", "us-central1-b", "us-central1-c"
	zoneKey             = "topology.gke.io/zone"
	project             = "sandbox"
	clusterID           = "our-cluster"
	namespace           = "shop"
)

var (
	now     = time.Date(2027, 1, 1, 12, 0, 0, 0, time.UTC)
	justNow = metav1.NewTime(now.Add(-time.Second))
	longAgo = metav1.NewTime(now.Add(-48 * time.Hour))
)

// world builds a state. What its methods return may be changed until state is called.
type world struct {
	claims.Objects
	nodes   []*corev1.Node
	pods    []*corev1.Pod
	classes []*storagev1.StorageClass
	stored  []*stored
	// strays are disks without a volume.
	strays      []cloud.Disk
	unreachable []string
	offline     bool
}

// stored is a claim, its volume and its disk. A test removes one by setting it to nil.
type stored struct {
	claim  *corev1.PersistentVolumeClaim
	volume *corev1.PersistentVolume
	disk   *cloud.Disk
}

// newWorld has the class balanced, and a node of 4 CPUs for each name, in the zone of its first letter.
func newWorld(nodes ...string) *world {
	w := &world{Objects: claims.Objects{Now: now, Namespaces: []corev1.Namespace{
		{ObjectMeta: metav1.ObjectMeta{Name: "kube-system", UID: clusterID}},
		{ObjectMeta: metav1.ObjectMeta{Name: namespace}},
	}}}
	w.class("balanced", map[string]string{"type": "pd-balanced"})
	for _, name := range nodes {
		zone := "us-central1-" + name[:1]
		w.nodes = append(w.nodes, &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
				corev1.LabelHostname: name, zoneKey: zone, corev1.LabelTopologyZone: zone, corev1.LabelInstanceTypeStable: "n2-standard-4",
			}},
			Spec: corev1.NodeSpec{ProviderID: "gce://" + project + "/" + zone + "/" + name},
			Status: corev1.NodeStatus{
				Allocatable: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("4"), corev1.ResourcePods: resource.MustParse("110")},
				Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			},
		})
	}
	return w
}

func (w *world) node(name string) *corev1.Node {
	return w.nodes[slices.IndexFunc(w.nodes, func(n *corev1.Node) bool { return n.Name == name })]
}

func (w *world) limitAttachments(node string, limit int32) {
	w.CSINodes = append(w.CSINodes, storagev1.CSINode{
		ObjectMeta: metav1.ObjectMeta{Name: node},
		Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{
			{Name: cloud.DefaultDriverName, Allocatable: &storagev1.VolumeNodeResources{Count: &limit}},
		}},
	})
}

func (w *world) attach(v *stored, node string) {
	w.Attachments = append(w.Attachments, storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: "csi-" + v.volume.Name},
		Spec:       storagev1.VolumeAttachmentSpec{NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &v.volume.Name}},
		Status:     storagev1.VolumeAttachmentStatus{Attached: true},
	})
}

func (w *world) class(name string, parameters map[string]string) *storagev1.StorageClass {
	class := &storagev1.StorageClass{
		ObjectMeta:  metav1.ObjectMeta{Name: name, CreationTimestamp: longAgo},
		Provisioner: cloud.DefaultDriverName, Parameters: parameters, VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}
	w.classes = append(w.classes, class)
	return class
}

func affinityTo(key string, values ...string) *corev1.VolumeNodeAffinity {
	selector := &corev1.NodeSelector{}
	for _, value := range values {
		selector.NodeSelectorTerms = append(selector.NodeSelectorTerms, corev1.NodeSelectorTerm{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}},
		})
	}
	return &corev1.VolumeNodeAffinity{Required: selector}
}

func diskFor(claim string, zones ...string) cloud.Disk {
	id := cloud.DiskID{Project: project, Zone: zones[0], Name: "kubernetes-dynamic-pvc-" + claim}
	if len(zones) > 1 {
		id.Zone, id.Region = "", "us-central1"
	}
	tags := cloud.Tags{VolumeName: "pvc-" + claim, ClaimName: claim, ClaimNamespace: namespace, CreatedBy: cloud.DefaultDriverName, ClusterID: clusterID}
	return cloud.Disk{ID: id, Status: cloud.StatusReady, Created: longAgo.Time, DiskSpec: cloud.DiskSpec{Zones: zones, Type: "pd-balanced", SizeGiB: 10, Tags: tags}}
}

// claim adds a bound claim as the driver provisions it. Its UID is its name.
func (w *world) claim(name string, zones ...string) *stored {
	v := &stored{disk: new(diskFor(name, zones...))}
	v.claim = &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Namespace: namespace, UID: types.UID(name), CreationTimestamp: longAgo,
			Annotations: map[string]string{"volume.kubernetes.io/storage-provisioner": cloud.DefaultDriverName},
		},
		Spec:   corev1.PersistentVolumeClaimSpec{StorageClassName: new("balanced"), VolumeName: "pvc-" + name},
		Status: corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound},
	}
	v.volume = &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{
			Name: "pvc-" + name, CreationTimestamp: longAgo, Annotations: map[string]string{"pv.kubernetes.io/provisioned-by": cloud.DefaultDriverName},
		},
		Spec: corev1.PersistentVolumeSpec{
			StorageClassName: "balanced", PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
			Capacity:     corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("10Gi")},
			AccessModes:  []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			ClaimRef:     &corev1.ObjectReference{Namespace: namespace, Name: name, UID: v.claim.UID},
			NodeAffinity: affinityTo(zoneKey, zones...),
			PersistentVolumeSource: corev1.PersistentVolumeSource{
				CSI: &corev1.CSIPersistentVolumeSource{Driver: cloud.DefaultDriverName, VolumeHandle: v.disk.ID.String()},
			},
		},
		Status: corev1.PersistentVolumeStatus{Phase: corev1.VolumeBound},
	}
	w.stored = append(w.stored, v)
	return v
}

// inTree rewrites the volume as the oldest in-tree provisioner made it: with a label and no affinity.
func (v *stored) inTree() *stored {
	v.volume.Labels = map[string]string{corev1.LabelFailureDomainBetaZone: strings.Join(v.disk.Zones, "__")}
	v.volume.Spec.NodeAffinity = nil
	v.volume.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{GCEPersistentDisk: &corev1.GCEPersistentDiskVolumeSource{PDName: v.disk.ID.Name}}
	v.disk.Tags.ClusterID, v.disk.Tags.CreatedBy = "", ""
	return v
}

func (v *stored) local(node string) {
	v.disk, v.volume.Spec.StorageClassName, v.volume.Spec.NodeAffinity = nil, "local", affinityTo(corev1.LabelHostname, node)
	v.volume.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/mnt/data"}}
}

func (v *stored) lost() *stored {
	v.volume, v.claim.Status.Phase = nil, corev1.ClaimLost
	return v
}

// unbound leaves a Pending claim and nothing else.
func (v *stored) unbound() *stored {
	v.volume, v.disk, v.claim.Spec.VolumeName, v.claim.Status.Phase = nil, nil, "", corev1.ClaimPending
	return v
}

func (v *stored) released(policy corev1.PersistentVolumeReclaimPolicy) *stored {
	v.claim, v.volume.Status.Phase, v.volume.Spec.PersistentVolumeReclaimPolicy = nil, corev1.VolumeReleased, policy
	return v
}

// pod adds a replica of the StatefulSet that its name implies. It runs, or is Pending if node is "".
func (w *world) pod(name, node, cpu string, claimNames ...string) *corev1.Pod {
	app, _, _ := strings.Cut(name, "-")
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Namespace: namespace, Labels: map[string]string{"app": app}, CreationTimestamp: longAgo,
			OwnerReferences: []metav1.OwnerReference{{Kind: "StatefulSet", Name: app, UID: types.UID(app), Controller: new(true)}},
		},
		Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{
			Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}},
		}}},
		Status: corev1.PodStatus{Phase: corev1.PodPending},
	}
	if node != "" {
		pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
	}
	for _, claim := range claimNames {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claim, VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim},
		}})
	}
	w.pods = append(w.pods, pod)
	return pod
}

// replica adds a pod of one CPU with a claim data-NAME in the given zones.
func (w *world) replica(name, node string, zones ...string) (*corev1.Pod, *stored) {
	return w.pod(name, node, "1", "data-"+name), w.claim("data-"+name, zones...)
}

func app(name string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}
}

func repelDB(pod *corev1.Pod, key string) {
	pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{LabelSelector: app("db"), TopologyKey: key}},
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

func (w *world) state() *claims.State {
	objects, listing := w.Objects, claims.Listing{Project: project, Disks: slices.Clone(w.strays), Unreachable: w.unreachable}
	objects.Nodes, objects.Pods, objects.Classes = copies(w.nodes...), copies(w.pods...), copies(w.classes...)
	for _, v := range w.stored {
		objects.Claims = append(objects.Claims, copies(v.claim)...)
		objects.Volumes = append(objects.Volumes, copies(v.volume)...)
		if v.disk != nil && !slices.Contains(w.unreachable, v.disk.ID.Scope()) {
			listing.Disks = append(listing.Disks, *v.disk)
		}
	}
	if w.offline {
		return claims.NewState(objects, claims.Cloud{})
	}
	return claims.NewState(objects, claims.Cloud{Project: project, Listings: []claims.Listing{listing}})
}
