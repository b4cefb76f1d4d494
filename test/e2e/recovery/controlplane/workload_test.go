//go:build e2e

package controlplane_test

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

const dataClaim = "data-db-0"

// workload is the StatefulSet db, with disks in ZoneA and a class that is named after its namespace.
type workload struct {
	*cluster.Scope
	t     *testing.T
	set   *appsv1.StatefulSet
	class *storagev1.StorageClass
	// volumes are the first ones, by claim.
	volumes map[string]*corev1.PersistentVolume
	// tweak may change each volume before it is created.
	tweak func(*corev1.PersistentVolume)
	// frozen keeps the kubelets from starting pods.
	frozen atomic.Bool

	mu       sync.Mutex
	counters map[string]uint64
	// mayRollBack allows a claim to return to an earlier write.
	mayRollBack bool
	problems    []string
}

func define(t *testing.T, s *cluster.Scope, replicas int32) *workload {
	w := &workload{
		Scope: s, t: t, set: cluster.StatefulSet("db", s.Namespace, replicas),
		class:   cluster.Class(s.Namespace, map[string]string{"type": "pd-balanced"}),
		volumes: map[string]*corev1.PersistentVolume{}, counters: map[string]uint64{},
		tweak: func(*corev1.PersistentVolume) {},
	}
	// With this mode, Kubernetes asks for an empty disk the moment that a claim finds no volume.
	w.class.VolumeBindingMode = new(storagev1.VolumeBindingImmediate)
	workloads.Store(s.Namespace, w)
	return w
}

// running returns a workload of one replica whose pod runs.
func running(t *testing.T) *workload { return define(t, c.Scope(t), 1).run() }

func (w *workload) addClaimTemplate(name string) {
	w.set.Spec.VolumeClaimTemplates = append(w.set.Spec.VolumeClaimTemplates, *cluster.Claim(name, w.class.Name, "1Gi"))
}

func (w *workload) create() *workload {
	w.Create(w.class)
	for i := range *w.set.Spec.Replicas {
		for _, template := range w.set.Spec.VolumeClaimTemplates {
			w.provision(fmt.Sprintf("%s-db-%d", template.Name, i))
		}
	}
	w.Create(w.set)
	return w
}

func (w *workload) run() *workload {
	w.create()
	for i := range *w.set.Spec.Replicas {
		w.AwaitRunning(fmt.Sprint("db-", i))
	}
	return w
}

// provision makes a claim, and does for it what the driver and its provisioner would.
func (w *workload) provision(name string) {
	claim := cluster.Claim(name, w.class.Name, "1Gi")
	claim.Labels, claim.Annotations = map[string]string{"app": "db", "tier": "gold"},
		map[string]string{"backup": "nightly"}
	w.Create(claim)
	w.volumes[name] = w.provide(claim)
}

func (w *workload) provide(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	name := "pvc-" + string(claim.UID)
	tags := cloud.Tags{ClaimName: claim.Name, ClaimNamespace: w.Namespace, VolumeName: name, CreatedBy: cluster.DriverName}
	disk, err := gce.AddDisk(emulator.DiskSpec{
		Name: "kubernetes-dynamic-" + name, Zone: cluster.ZoneA, SizeGiB: 1, Description: tags.Description(),
	})
	cluster.Must(w.t, err)
	inZoneA := []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
		{Key: cluster.ZoneKey, Operator: corev1.NodeSelectorOpIn, Values: []string{cluster.ZoneA}},
	}}}
	volume := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Annotations: map[string]string{volumehelper.AnnDynamicallyProvisioned: cluster.DriverName},
		},
		Spec: corev1.PersistentVolumeSpec{
			Capacity: claim.Spec.Resources.Requests, AccessModes: claim.Spec.AccessModes, StorageClassName: w.class.Name,
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
			ClaimRef:                      &corev1.ObjectReference{Namespace: w.Namespace, Name: claim.Name, UID: claim.UID},
			PersistentVolumeSource: corev1.PersistentVolumeSource{
				CSI: &corev1.CSIPersistentVolumeSource{Driver: cluster.DriverName, VolumeHandle: disk},
			},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: inZoneA}},
		},
	}
	w.tweak(volume)
	w.Create(volume)
	return volume
}

// write is one write of the claim's pod, which must find the one before.
func (w *workload) write(claim, disk string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	was, err := bump(disk)
	if err == nil && was != w.counters[claim] && (!w.mayRollBack || was == 0) {
		w.problems = append(w.problems, fmt.Sprintf("claim %s had %d writes, and disk %s has %d", claim,
			w.counters[claim], disk, was))
	}
	w.counters[claim] = was + 1
}

func (w *workload) allowRollBack() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.mayRollBack = true
}

func (w *workload) oldDisk() string {
	return fmt.Sprintf("projects/%s/zones/%s/disks/kubernetes-dynamic-%s", emulator.DefaultProject, cluster.ZoneA,
		w.volumes[dataClaim].Name)
}

func (w *workload) claim(name string) *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name}}
	w.Get(claim)
	return claim
}

func (w *workload) scale(replicas int32) {
	w.Update(w.set, func() { w.set.Spec.Replicas = &replicas })
	cluster.Await(w.t, "the pods to follow", func() error {
		var pods corev1.PodList
		err := c.Client.List(w.t.Context(), &pods, client.InNamespace(w.Namespace))
		return cluster.Unless(err == nil && len(pods.Items) == int(replicas), "there are %d (%v)", len(pods.Items), err)
	})
}

func (w *workload) moveToB() *v1alpha1.VolumeMove {
	move := &v1alpha1.VolumeMove{
		ObjectMeta: metav1.ObjectMeta{Name: "move"}, Spec: v1alpha1.VolumeMoveSpec{
			Claims: []string{dataClaim}, ToZone: cluster.ZoneB,
		},
	}
	w.Create(move)
	return move
}

// await returns once the controller has answered the move's latest spec with this phase, and a message that holds text.
func (w *workload) await(move *v1alpha1.VolumeMove, phase v1alpha1.Phase, text string) {
	w.t.Helper()
	cluster.Await(w.t, fmt.Sprintf("phase %s with %q", phase, text), func() error {
		*move = v1alpha1.VolumeMove{ObjectMeta: metav1.ObjectMeta{Name: move.Name}}
		w.Get(move)
		s := move.Status
		return cluster.Unless(s.Phase == phase && strings.Contains(s.Message, text) &&
			(phase.Final() || s.ObservedGeneration == move.Generation), "it is %s: %s", s.Phase, s.Message)
	})
}

// platter runs the plugin, with input as the answer to its question.
func (w *workload) platter(input string, args ...string) (string, error) {
	cmd := exec.CommandContext(w.t.Context(), "kubectl-platter",
		append(args, "-n", w.Namespace, "--compute-endpoint", cloudURL)...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// wantPlatter checks the plugin's outcome, and that it prints text.
func (w *workload) wantPlatter(succeeds bool, text string, args ...string) {
	w.t.Helper()
	if out, err := w.platter("y\n", args...); (err == nil) != succeeds || !strings.Contains(out, text) {
		w.t.Fatalf("%v: want success %t and %q, got %v:\n%s", args, succeeds, text, err, out)
	}
}

func (w *workload) disks() []emulator.Disk {
	return slices.DeleteFunc(gce.Disks(), func(d emulator.Disk) bool {
		return cloud.ParseTags(d.Description).ClaimNamespace != w.Namespace
	})
}

func (w *workload) snapshots() []emulator.Snapshot {
	return slices.DeleteFunc(gce.Snapshots(), func(s emulator.Snapshot) bool {
		return cloud.ParseTags(s.Description).ClaimNamespace != w.Namespace
	})
}

func (w *workload) ownVolumes() []corev1.PersistentVolume {
	var volumes corev1.PersistentVolumeList
	cluster.Must(w.t, c.Client.List(w.t.Context(), &volumes))
	return slices.DeleteFunc(volumes.Items, func(v corev1.PersistentVolume) bool {
		return v.Spec.ClaimRef == nil || v.Spec.ClaimRef.Namespace != w.Namespace
	})
}

// wantUntouched checks that the claim and its pod are still the first ones.
func (w *workload) wantUntouched(pod *corev1.Pod) {
	w.t.Helper()
	claim, now := w.claim(dataClaim), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}}
	w.Get(now)
	if "pvc-"+string(claim.UID) != w.volumes[dataClaim].Name || claim.DeletionTimestamp != nil ||
		now.UID != pod.UID || now.DeletionTimestamp != nil {
		w.t.Fatalf("the claim or its pod was deleted:\n%v\n%v", claim.ObjectMeta, now.ObjectMeta)
	}
}

// wantClean checks the end of a move: the pod runs in the zone with its data,
// each claim is as it was, and nothing else is left.
func (w *workload) wantClean(zone string) {
	w.t.Helper()
	w.AwaitRunning("db-0")
	for name := range w.volumes {
		claim, volume := w.claim(name), w.AwaitBound(name)
		if claim.Labels["tier"] != "gold" || claim.Annotations["backup"] != "nightly" ||
			slices.Contains(claim.Finalizers, v1alpha1.MoveFinalizer) {
			w.t.Errorf("%s: claim %s is not as it was: %v", w.Namespace, name, claim.ObjectMeta)
		}
		if volume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete ||
			volume.Annotations[v1alpha1.HeldByAnnotation] != "" ||
			slices.Contains(volume.Finalizers, v1alpha1.MoveFinalizer) || !strings.Contains(volume.Spec.CSI.VolumeHandle, zone) {
			w.t.Errorf("%s: claim %s should have a plain volume in %s: %v", w.Namespace, name, zone, volume)
		}
	}
	cluster.Await(w.t, w.Namespace+" to have one disk and one volume for each claim, and no snapshot", func() error {
		disks, volumes, snapshots := len(w.disks()), len(w.ownVolumes()), len(w.snapshots())
		want := len(w.volumes)
		for _, volume := range w.ownVolumes() {
			if w.mayRollBack && volume.Annotations[v1alpha1.DeleteAfterAnnotation] != "" {
				want++ // it is in the recycle bin
			}
		}
		return cluster.Unless(disks == want && volumes == want && snapshots == 0,
			"there are %d, %d and %d", disks, volumes, snapshots)
	})
	w.wantNoProblems()
}

func (w *workload) wantNoProblems() {
	w.t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, problem := range w.problems {
		w.t.Errorf("%s: %s", w.Namespace, problem)
	}
}
