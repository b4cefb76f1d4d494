//go:build e2e

package controlplane_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/operator/disruption"
	"github.com/platter-csi/platter/internal/operator/failover"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

// Each scenario has a namespace and a class of one name. Package plan tests the rest of the safeties, one by one.
const listed = "replicas,successor,local,ephemeral,adopted,node"

func TestAutomaticRecovery(t *testing.T) {
	together(t, map[string]func(*testing.T){
		"recreates one replica at a time":                          recreatesOneAtATime,
		"spares a claim that was replaced as it was being deleted": sparesSuccessor,
		"recreates a local claim that a clean-up job removed":      recreatesLocalClaim,
		"replaces a Deployment's pod whose ephemeral disk is gone": recreatesEphemeralClaim,
		"leaves a Lost claim with a disk to adopt":                 leavesLostClaimToAdopt,
		"fails over only what the cloud confirms, and undoes it":   failsOver,
		"completes an update of a template that was cut short":     completesTemplateUpdate,
	}, "--recreate", "--fail-over", "--recreate-after=1s", "--max-failures=10", "--namespaces="+
		listed, "--storage-classes="+listed)
}

func TestByDefaultItOnlyReports(t *testing.T) {
	newController(t, func(w write) {
		if strings.Contains(w.text, "reported") {
			t.Errorf("the controller wrote: %.200s", w.text)
		}
		w.send()
	}, "--recreate-after=1s", "--namespaces=reported,reported-node", "--storage-classes=reported,reported-node",
		"--http-endpoint=127.0.0.1:9814").start()
	w := define(t, c.NamedScope(t, "reported"), 1).run()
	w.loseDisks(1)
	w.AwaitEvent("db-0", "--recreate is off")
	_, node := onDownNode(t, "reported-node")
	cluster.Must(t, gce.StopInstance(instanceOf(node.Name, cluster.ZoneA)))
	awaitNodeEvent(t, node, "--fail-over is off")
	cluster.Await(t, "the metrics", func() error {
		response, err := http.Get("http://127.0.0.1:9814/metrics")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		return cluster.Unless(bytes.Contains(text, []byte(`platter_recovery_stuck_pods{verdict="disabled"} 1`)) &&
			bytes.Contains(text, []byte(`platter_recovery_down_nodes{verdict="disabled"} 1`)), "they lack the pod or the node")
	})
}

// loseDisks leaves the pods Pending, on claims whose disks are gone.
func (w *workload) loseDisks(replicas int32) {
	w.scale(0)
	for _, disk := range w.disks() {
		cluster.Must(w.t, gce.DeleteDisk(disk.Path()))
	}
	w.scale(replicas)
}

// loseVolume removes a volume from under its claim, and leaves the disk.
func (w *workload) loseVolume(volume *corev1.PersistentVolume) {
	claim := w.claim(volume.Spec.ClaimRef.Name)
	cluster.Must(w.t, c.Client.Delete(w.t.Context(), volume))
	w.Update(volume, func() { volume.Finalizers = nil })
	w.Await(claim, "to be Lost", func() bool { return claim.Status.Phase == corev1.ClaimLost })
}

// awaitNewClaim returns the claim once it is not the first of its name.
func (w *workload) awaitNewClaim(name string) *corev1.PersistentVolumeClaim {
	w.t.Helper()
	claim := cluster.Claim(name, "", "1Gi")
	w.Await(claim, "to be made again", func() bool {
		return "pvc-"+string(claim.UID) != w.volumes[name].Name && claim.DeletionTimestamp == nil
	})
	return claim
}

func recreatesOneAtATime(t *testing.T) {
	w := define(t, c.NamedScope(t, "replicas"), 2).run()
	w.loseDisks(2)
	first := w.awaitNewClaim(dataClaim)
	w.AwaitEvent("db-1", "once pod db-0 is ready")
	if second := w.claim("data-db-1"); second.Spec.VolumeName != w.volumes["data-db-1"].Name ||
		second.DeletionTimestamp != nil {
		t.Fatal("the second replica was taken before the first was ready")
	}
	w.provide(first)
	w.provide(w.awaitNewClaim("data-db-1"))
	w.AwaitRunning("db-1")
	w.Await(w.set, "to lose its mark", func() bool {
		marked := w.set.Annotations[disruption.Recreating.Annotation] != ""
		w.set.Annotations = nil
		return !marked
	})
}

func (w *workload) firstPod() *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "db-0"}}
	w.Get(pod)
	return pod
}

func sparesSuccessor(t *testing.T) {
	w := define(t, c.NamedScope(t, "successor"), 1).run()
	paused := w.pauseAt("DELETE", "/persistentvolumeclaims/")
	w.loseDisks(1)
	paused(func() {
		w.scale(0)
		w.Delete(w.claim(dataClaim))
		w.provision(dataClaim)
	})
	w.scale(1)
	w.wantUntouched(w.AwaitRunning("db-0"))
}

func recreatesLocalClaim(t *testing.T) {
	w := define(t, c.NamedScope(t, "local"), 1)
	w.class.Provisioner, w.class.Parameters = volumehelper.NotSupportedProvisioner, nil
	w.Create(w.class)
	// With no volume to bind, the pod stays unscheduled, as it does on a local volume whose node is gone.
	w.Create(w.set)
	pod := cluster.Pod("db-0")
	w.Await(pod, "to be refused", func() bool { return len(pod.Status.Conditions) > 0 })
	w.Await(w.set, "to come to rest", func() bool { return w.set.Status.Replicas == 1 })
	w.volumes[dataClaim] = &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: "pvc-" + string(w.claim(dataClaim).UID)},
	}
	// Any update of the pod would wake the StatefulSet, which then makes the claim itself. A quota keeps it from that.
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "none"}, Spec: corev1.ResourceQuotaSpec{
		Hard: corev1.ResourceList{corev1.ResourcePersistentVolumeClaims: resource.MustParse("0")},
	}}
	w.Create(quota)
	w.Await(quota, "to be counted", func() bool { return len(quota.Status.Hard) > 0 })
	paused := w.pauseAt("DELETE", "/pods/db-0")
	w.Delete(w.claim(dataClaim))
	paused(func() { w.Delete(quota) })
	w.awaitNewClaim(dataClaim)
}

func recreatesEphemeralClaim(t *testing.T) {
	w := define(t, c.NamedScope(t, "ephemeral"), 1)
	w.frozen.Store(true)
	template := w.set.Spec.Template
	template.Spec.Volumes = []corev1.Volume{{Name: "data",
		VolumeSource: corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{
			VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{Spec: w.set.Spec.VolumeClaimTemplates[0].Spec},
		}}}}
	w.Create(w.class, &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: "web"},
		Spec:       appsv1.DeploymentSpec{Selector: w.set.Spec.Selector, Template: template},
	})
	awaitClaim := func(other string) *corev1.PersistentVolumeClaim {
		var list corev1.PersistentVolumeClaimList
		cluster.Await(t, "one claim, of a new pod", func() error {
			err := c.Client.List(t.Context(), &list, client.InNamespace(w.Namespace))
			return cluster.Unless(err == nil && len(list.Items) == 1 &&
				list.Items[0].Name != other, "there are %v (%v)", list.Items, err)
		})
		return &list.Items[0]
	}
	first := awaitClaim("")
	cluster.Must(t, gce.DeleteDisk(w.provide(first).Spec.CSI.VolumeHandle))
	second := awaitClaim(first.Name)
	w.provide(second)
	w.frozen.Store(false)
	w.AwaitRunning(second.OwnerReferences[0].Name)
}

func leavesLostClaimToAdopt(t *testing.T) {
	w := define(t, c.NamedScope(t, "adopted"), 1).run()
	volume := w.volumes[dataClaim]
	w.scale(0)
	w.loseVolume(volume)
	w.scale(1)
	w.AwaitEvent("db-0", "still exists")
	pod := w.firstPod()

	twin := cloud.Tags{ClaimName: dataClaim, ClaimNamespace: w.Namespace, VolumeName: volume.Name}
	_, err := gce.AddDisk(emulator.DiskSpec{Name: "twin", Zone: cluster.ZoneB, Description: twin.Description()})
	cluster.Must(t, err)
	w.wantPlatter(false, "name the right one with --disk", "adopt", "pvc/"+dataClaim)
	w.wantPlatter(true, "gets disk", "adopt", "pvc/"+dataClaim, "--disk", w.oldDisk(), "--dry-run")
	if phase := w.claim(dataClaim).Status.Phase; phase != corev1.ClaimLost {
		t.Fatalf("the claim is %s after a dry run", phase)
	}
	w.wantPlatter(true, "Bound again", "adopt", "pvc/"+dataClaim, "--disk", path.Base(w.oldDisk()))
	w.AwaitRunning("db-0")
	w.wantUntouched(pod)
	w.wantNoProblems()
}

// onDownNode returns a workload whose pod is on a node of its own, which is not ready while its instance runs.
func onDownNode(t *testing.T, name string) (*workload, *corev1.Node) {
	w := define(t, c.NamedScope(t, name), 1)
	node, err := newNode(name, cluster.ZoneA)
	cluster.Must(t, err)
	node.Spec.Unschedulable, node.Status.Conditions[0].Status = true, corev1.ConditionUnknown
	w.set.Spec.Template.Spec.NodeName = name
	w.Create(node)
	w.create().AwaitBound(dataClaim)
	// Without the node lifecycle controller, nothing else would tell of the node again.
	w.Await(cluster.Pod("db-0"), "to exist", func() bool { return true })
	w.Update(node, func() { node.Labels["touched"] = "true" })
	return w, node
}

func awaitNodeEvent(t *testing.T, node *corev1.Node, text string) {
	t.Helper()
	cluster.Await(t, fmt.Sprintf("an event that says %q", text), func() error {
		var events corev1.EventList
		err := c.Client.List(t.Context(), &events, client.MatchingFields{"involvedObject.name": node.Name})
		return cluster.Unless(slices.ContainsFunc(events.Items, func(e corev1.Event) bool {
			return strings.Contains(e.Message, text)
		}), "there are %v (%v)", events.Items, err)
	})
}

func failsOver(t *testing.T) {
	w, node := onDownNode(t, "node")
	instance, pod := instanceOf(node.Name, cluster.ZoneA), w.firstPod()
	wantInService := func(why string) {
		t.Helper()
		awaitNodeEvent(t, node, why)
		if w.Get(node); failover.TaintOf(node) != nil {
			t.Fatalf("the node was marked, though %s", why)
		}
	}
	wantInService("its instance may still write")
	heal := inject(t, `instances\.get .*/instances/node/`, emulator.Fault{Refuse: emulator.ErrForbidden})
	cluster.Must(t, gce.StopInstance(instance))
	wantInService("the cloud does not say")
	heal()
	w.Await(node, "to be out of service", func() bool { return failover.TaintOf(node) != nil })
	first := pod.UID
	w.Await(pod, "to be replaced", func() bool { return pod.UID != first })
	cluster.Must(t, gce.StartInstance(instance))
	w.Await(node, "to be back in service", func() bool {
		marked := failover.TaintOf(node) != nil
		node.Spec.Taints = nil
		return !marked
	})
}
