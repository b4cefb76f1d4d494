// Package operatortest builds clusters for tests of the recovery controller's decisions.
package operatortest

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

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/internal/state/statetest"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
)

const (
	ZoneA, ZoneB, ZoneC = "us-central1-a", "us-central1-b", "us-central1-c"
	project, Shop       = "prod", "shop"
	Data0               = "data-db-0"
)

// World is a healthy cluster for a test to damage.
// The StatefulSet db runs in zone a, on one node a replica, and zone b has a spare node.
type World struct {
	state.Objects
	Disks       []cloud.Disk
	Unreachable []string
	NoCloud     bool
}

func NewWorld(replicas int) *World {
	w := &World{Objects: state.Objects{
		Now:        time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC),
		Namespaces: []corev1.Namespace{{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem, UID: "this-cluster"}}},
		StatefulSets: []appsv1.StatefulSet{{
			ObjectMeta: metav1.ObjectMeta{Namespace: Shop, Name: "db", UID: "set"},
			Spec: appsv1.StatefulSetSpec{
				Replicas: new(int32(replicas)), PodManagementPolicy: appsv1.ParallelPodManagement,
			},
		}},
	}}
	w.AddClass("balanced", "type", "pd-balanced")
	w.addNode("spare", ZoneB)
	for i := range replicas {
		name := fmt.Sprint("db-", i)
		w.addNode("node-"+name, ZoneA)
		w.Pods = append(w.Pods, corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: Shop, Name: name, UID: types.UID(name), OwnerReferences: OwnedBy("apps/v1", "StatefulSet", "db", "set"),
			},
			Spec: corev1.PodSpec{NodeName: "node-" + name, Containers: []corev1.Container{{}}},
			Status: corev1.PodStatus{
				Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
			},
		})
	}
	w.AddTemplate("data")
	return w
}

func OwnedBy(apiVersion, kind, name string, uid types.UID) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: name, UID: uid, Controller: new(true)}}
}

func Size(text string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(text)}
}

func (w *World) AddClass(name string, parameters ...string) *storagev1.StorageClass {
	class := storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: cloud.DefaultDriverName, Parameters: map[string]string{},
	}
	for pair := range slices.Chunk(parameters, 2) {
		class.Parameters[pair[0]] = pair[1]
	}
	w.Classes = append(w.Classes, class)
	return &w.Classes[len(w.Classes)-1]
}

func (w *World) addNode(name, zone string) {
	w.Nodes = append(w.Nodes, corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Labels: map[string]string{
				driver.ZoneKey: zone, corev1.LabelHostname: name, corev1.LabelInstanceTypeStable: "n2-standard-4",
			},
		},
		Spec: corev1.NodeSpec{ProviderID: "gce://" + project + "/" + zone + "/" + name},
		Status: corev1.NodeStatus{
			Allocatable: corev1.ResourceList{
				corev1.ResourceCPU: resource.MustParse("4"), corev1.ResourcePods: resource.MustParse("110"),
			},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	})
}

// AddTemplate gives every pod another claim, with its volume and disk.
func (w *World) AddTemplate(name string) {
	spec := corev1.PersistentVolumeClaimSpec{
		StorageClassName: new("balanced"), AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources: corev1.VolumeResourceRequirements{Requests: Size("20Gi")},
	}
	set := &w.StatefulSets[0]
	set.Spec.VolumeClaimTemplates = append(set.Spec.VolumeClaimTemplates, corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: *spec.DeepCopy(),
	})
	for i := range w.Pods {
		pod := &w.Pods[i]
		claim := name + "-" + pod.Name
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{
			VolumeSource: corev1.VolumeSource{
				PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim},
			},
		})
		w.provision(claim, *spec.DeepCopy())
	}
}

// AddEphemeral gives every pod a generic ephemeral volume, whose claim is POD-scratch.
func (w *World) AddEphemeral() {
	w.Classes[0].VolumeBindingMode = new(storagev1.VolumeBindingWaitForFirstConsumer)
	for i := range w.Pods {
		pod := &w.Pods[i]
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "scratch",
			VolumeSource: corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{
				VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{Spec: *w.Template().DeepCopy()},
			}}})
		w.provision(pod.Name+"-scratch", *w.Template().DeepCopy())
		w.Claims[len(w.Claims)-1].OwnerReferences = OwnedBy("v1", "Pod", pod.Name, pod.UID)
	}
}

func (w *World) provision(claim string, spec corev1.PersistentVolumeClaimSpec) {
	spec.VolumeName = "pvc-" + claim
	w.Claims = append(w.Claims, corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: Shop, Name: claim, UID: types.UID(claim), Labels: map[string]string{},
			Annotations: map[string]string{
				volumehelper.AnnStorageProvisioner: cloud.DefaultDriverName, volumehelper.AnnBindCompleted: "yes",
			},
		},
		Spec: spec, Status: corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound, Capacity: Size("20Gi")},
	})
	id := cloud.DiskID{Project: project, Zone: ZoneA, Name: "k8s-dynamic-" + spec.VolumeName}
	w.Volumes = append(w.Volumes, corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: spec.VolumeName, Annotations: map[string]string{}},
		Spec: corev1.PersistentVolumeSpec{
			Capacity: Size("20Gi"), AccessModes: spec.AccessModes, StorageClassName: "balanced",
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
			ClaimRef:                      &corev1.ObjectReference{Namespace: Shop, Name: claim, UID: types.UID(claim)},
			PersistentVolumeSource: corev1.PersistentVolumeSource{
				CSI: &corev1.CSIPersistentVolumeSource{Driver: cloud.DefaultDriverName, VolumeHandle: id.String()},
			},
			NodeAffinity: statetest.AffinityTo(driver.ZoneKey, ZoneA),
		},
	})
	w.Disks = append(w.Disks, cloud.Disk{ID: id, UID: uint64(len(w.Disks) + 1), Status: cloud.StatusReady,
		LastAttached: w.Now, DiskSpec: cloud.DiskSpec{
			Zones: []string{ZoneA}, Type: "pd-balanced", SizeGiB: 20,
			Tags: cloud.Tags{ClaimNamespace: Shop, ClaimName: claim, VolumeName: spec.VolumeName, ClusterID: "this-cluster"},
		}})
}

func (w *World) State() *state.State {
	if w.NoCloud {
		return state.New(w.Objects, state.Cloud{})
	}
	return state.New(w.Objects, state.Cloud{
		Project: project, Listings: []state.Listing{{Project: project, Disks: w.Disks, Unreachable: w.Unreachable}},
	})
}

func (w *World) Template() *corev1.PersistentVolumeClaimSpec {
	return &w.StatefulSets[0].Spec.VolumeClaimTemplates[0].Spec
}

// Strand leaves the replica's pod without a node.
func (w *World) Strand(replica int) {
	w.Pods[replica].Spec.NodeName, w.Pods[replica].Status = "", corev1.PodStatus{Phase: corev1.PodPending}
}

func (w *World) RemoveDisk(claim string) {
	w.Disks = slices.DeleteFunc(w.Disks, func(d cloud.Disk) bool { return d.Tags.ClaimName == claim })
}

// RemoveVolume leaves the claim Lost.
func (w *World) RemoveVolume(claim string) {
	w.Volumes = slices.DeleteFunc(w.Volumes, func(v corev1.PersistentVolume) bool { return v.Name == "pvc-"+claim })
	w.State().Claim(Shop, claim).Status.Phase = corev1.ClaimLost
}

func (w *World) RemoveSecondClaim() {
	w.Claims = slices.Delete(w.Claims, 1, 2)
}

// ShareDisk adds a volume of another namespace that names the first disk, the in-tree way.
func (w *World) ShareDisk() {
	w.Volumes = append(w.Volumes, corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: "second"},
		Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource: corev1.PersistentVolumeSource{
				GCEPersistentDisk: &corev1.GCEPersistentDiskVolumeSource{PDName: w.Disks[0].ID.Name},
			},
		},
	})
}

// Damage is one change to a world in which the action is taken, and what must then be said instead.
// An empty want means that it still is.
type Damage = struct {
	Name, Want string
	Do         func(*World)
}

func RunDamages(t *testing.T, healthy func() *World, act func(*World) error, damages []Damage) {
	t.Helper()
	if err := act(healthy()); err != nil {
		t.Fatalf("without any damage: %v", err)
	}
	for _, d := range damages {
		t.Run(d.Name, func(t *testing.T) {
			w := healthy()
			d.Do(w)
			if err := act(w); (err == nil) != (d.Want == "") || (err != nil && !strings.Contains(err.Error(), d.Want)) {
				t.Errorf("got %v, want %q", err, d.Want)
			}
		})
	}
}

func AsError(d reconciler.Decision) error {
	if d.Verdict == reconciler.Act {
		return nil
	}
	return fmt.Errorf("%s: %s", d.Verdict, d.Message)
}

func (w *World) LoseDisk(replica int) {
	w.Strand(replica)
	w.RemoveDisk(fmt.Sprint("data-db-", replica))
}

func Request(claim, zone, class string) *v1alpha1.VolumeMove {
	return &v1alpha1.VolumeMove{
		ObjectMeta: metav1.ObjectMeta{Namespace: Shop, Name: "move", UID: "move-uid"},
		Spec:       v1alpha1.VolumeMoveSpec{Claims: []string{claim}, ToZone: zone, ToClass: class},
	}
}

// Policy allows every action on the world's PVCs.
func Policy() reconciler.Policy {
	return reconciler.Policy{
		Recreate: true, FailOver: true, Namespaces: []string{Shop}, Classes: []string{"balanced"},
		RecreateAfter: time.Minute, MaxFailures: 2,
	}
}
