package plan_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/platter-csi/platter/internal/claims"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
)

const (
	zoneA, zoneB, zoneC = "us-central1-a", "us-central1-b", "us-central1-c"
	project, shop       = "prod", "shop"
	data0               = "data-db-0"
)

// world is a healthy cluster for a test to damage: the StatefulSet db runs in zone a, on one node a replica, and zone b has a spare node.
type world struct {
	claims.Objects
	disks       []cloud.Disk
	unreachable []string
	noCloud     bool
}

func newWorld(replicas int) *world {
	w := &world{Objects: claims.Objects{
		Now:        time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC),
		Namespaces: []corev1.Namespace{{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem, UID: "this-cluster"}}},
		StatefulSets: []appsv1.StatefulSet{{
			ObjectMeta: metav1.ObjectMeta{Namespace: shop, Name: "db", UID: "set"},
			Spec:       appsv1.StatefulSetSpec{Replicas: new(int32(replicas)), PodManagementPolicy: appsv1.ParallelPodManagement},
		}},
	}}
	w.addClass("balanced", "type", "pd-balanced")
	w.addNode("spare", zoneB)
	for i := range replicas {
		name := fmt.Sprint("db-", i)
		w.addNode("node-"+name, zoneA)
		w.Pods = append(w.Pods, corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: shop, Name: name, UID: types.UID(name), OwnerReferences: ownedBy("apps/v1", "StatefulSet", "db", "set")},
			Spec:       corev1.PodSpec{NodeName: "node-" + name, Containers: []corev1.Container{{}}},
			Status:     corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
		})
	}
	w.addTemplate("data")
	return w
}

func ownedBy(apiVersion, kind, name string, uid types.UID) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: name, UID: uid, Controller: new(true)}}
}

func size(text string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(text)}
}

func (w *world) addClass(name string, parameters ...string) *storagev1.StorageClass {
	class := storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: cloud.DefaultDriverName, Parameters: map[string]string{}}
	for pair := range slices.Chunk(parameters, 2) {
		class.Parameters[pair[0]] = pair[1]
	}
	w.Classes = append(w.Classes, class)
	return &w.Classes[len(w.Classes)-1]
}

func (w *world) addNode(name, zone string) {
	w.Nodes = append(w.Nodes, corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{driver.ZoneKey: zone, corev1.LabelHostname: name, corev1.LabelInstanceTypeStable: "n2-standard-4"}},
		Spec:       corev1.NodeSpec{ProviderID: "gce://" + project + "/" + zone + "/" + name},
		Status: corev1.NodeStatus{
			Allocatable: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("4"), corev1.ResourcePods: resource.MustParse("110")},
			Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	})
}

// addTemplate gives every pod another claim, with its volume and disk.
func (w *world) addTemplate(name string) {
	spec := corev1.PersistentVolumeClaimSpec{
		StorageClassName: new("balanced"), AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources: corev1.VolumeResourceRequirements{Requests: size("20Gi")},
	}
	set := &w.StatefulSets[0]
	set.Spec.VolumeClaimTemplates = append(set.Spec.VolumeClaimTemplates, corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: *spec.DeepCopy()})
	for i := range w.Pods {
		pod := &w.Pods[i]
		claim := name + "-" + pod.Name
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}})
		w.provision(claim, *spec.DeepCopy())
	}
}

// addEphemeral gives every pod a generic ephemeral volume, whose claim is POD-scratch.
func (w *world) addEphemeral() {
	w.Classes[0].VolumeBindingMode = new(storagev1.VolumeBindingWaitForFirstConsumer)
	for i := range w.Pods {
		pod := &w.Pods[i]
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "scratch", VolumeSource: corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{
			VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{Spec: *w.template().DeepCopy()},
		}}})
		w.provision(pod.Name+"-scratch", *w.template().DeepCopy())
		w.Claims[len(w.Claims)-1].OwnerReferences = ownedBy("v1", "Pod", pod.Name, pod.UID)
	}
}

func (w *world) provision(claim string, spec corev1.PersistentVolumeClaimSpec) {
	spec.VolumeName = "pvc-" + claim
	w.Claims = append(w.Claims, corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: shop, Name: claim, UID: types.UID(claim), Labels: map[string]string{},
			Annotations: map[string]string{volumehelper.AnnStorageProvisioner: cloud.DefaultDriverName, volumehelper.AnnBindCompleted: "yes"},
		},
		Spec: spec, Status: corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound, Capacity: size("20Gi")},
	})
	id := cloud.DiskID{Project: project, Zone: zoneA, Name: "k8s-dynamic-" + spec.VolumeName}
	w.Volumes = append(w.Volumes, corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: spec.VolumeName, Annotations: map[string]string{}},
		Spec: corev1.PersistentVolumeSpec{
			Capacity: size("20Gi"), AccessModes: spec.AccessModes, StorageClassName: "balanced", PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
			ClaimRef:               &corev1.ObjectReference{Namespace: shop, Name: claim, UID: types.UID(claim)},
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: cloud.DefaultDriverName, VolumeHandle: id.String()}},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: driver.ZoneKey, Operator: corev1.NodeSelectorOpIn, Values: []string{zoneA}}},
			}}}},
		},
	})
	w.disks = append(w.disks, cloud.Disk{ID: id, UID: uint64(len(w.disks) + 1), Status: cloud.StatusReady, LastAttached: w.Now, DiskSpec: cloud.DiskSpec{
		Zones: []string{zoneA}, Type: "pd-balanced", SizeGiB: 20,
		Tags: cloud.Tags{ClaimNamespace: shop, ClaimName: claim, VolumeName: spec.VolumeName, ClusterID: "this-cluster"},
	}})
}

func (w *world) state() *claims.State {
	if w.noCloud {
		return claims.NewState(w.Objects, claims.Cloud{})
	}
	return claims.NewState(w.Objects, claims.Cloud{Project: project, Listings: []claims.Listing{{Project: project, Disks: w.disks, Unreachable: w.unreachable}}})
}

func (w *world) template() *corev1.PersistentVolumeClaimSpec {
	return &w.StatefulSets[0].Spec.VolumeClaimTemplates[0].Spec
}

// strand leaves the replica's pod without a node.
func (w *world) strand(replica int) {
	w.Pods[replica].Spec.NodeName, w.Pods[replica].Status = "", corev1.PodStatus{Phase: corev1.PodPending}
}

func (w *world) removeDisk(claim string) {
	w.disks = slices.DeleteFunc(w.disks, func(d cloud.Disk) bool { return d.Tags.ClaimName == claim })
}

// removeVolume leaves the claim Lost.
func (w *world) removeVolume(claim string) {
	w.Volumes = slices.DeleteFunc(w.Volumes, func(v corev1.PersistentVolume) bool { return v.Name == "pvc-"+claim })
	w.state().Claim(shop, claim).Status.Phase = corev1.ClaimLost
}

func (w *world) removeSecondClaim() {
	w.Claims = slices.Delete(w.Claims, 1, 2)
}

// shareDisk adds a volume of another namespace that names the first disk, the in-tree way.
func (w *world) shareDisk() {
	w.Volumes = append(w.Volumes, corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: "second"},
		Spec:       corev1.PersistentVolumeSpec{PersistentVolumeSource: corev1.PersistentVolumeSource{GCEPersistentDisk: &corev1.GCEPersistentDiskVolumeSource{PDName: w.disks[0].ID.Name}}},
	})
}

// damage is one change to a world in which the action is taken, and what must then be said instead. An empty want means that it still is.
type damage struct {
	name, want string
	do         func(*world)
}

func runDamages(t *testing.T, healthy func() *world, act func(*world) error, damages []damage) {
	t.Helper()
	if err := act(healthy()); err != nil {
		t.Fatalf("without any damage: %v", err)
	}
	for _, d := range damages {
		t.Run(d.name, func(t *testing.T) {
			w := healthy()
			d.do(w)
			if err := act(w); (err == nil) != (d.want == "") || (err != nil && !strings.Contains(err.Error(), d.want)) {
				t.Errorf("got %v, want %q", err, d.want)
			}
		})
	}
}
