package plan_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/plan"
	"github.com/platter-csi/platter/pkg/cloud"
)

// controller holds what decisions take beside the cluster: the flags, how long a pod has been stuck, and the instances.
type controller struct {
	policy plan.Policy
	seen   time.Duration
	power  map[string]plan.Power
}

func permissive() controller {
	return controller{
		policy: plan.Policy{Recreate: true, FailOver: true, Namespaces: []string{shop}, Classes: []string{"balanced"}, RecreateAfter: time.Minute, MaxFailures: 2},
		seen:   time.Minute, power: map[string]plan.Power{},
	}
}

func asError(d plan.Decision) error {
	if d.Verdict == plan.Act {
		return nil
	}
	return fmt.Errorf("%s: %s", d.Verdict, d.Message)
}

// recreates returns nil if db-1 gets a new claim.
func (c *controller) recreates(w *world) error {
	since := map[types.UID]time.Time{}
	for _, pod := range w.Pods {
		since[pod.UID] = w.Now.Add(-c.seen)
	}
	for _, p := range plan.Recreations(w.state(), c.policy, since) {
		if p.Pod.Name == "db-1" {
			return asError(p.Decision)
		}
	}
	return errors.New("not stuck")
}

const data1 = "data-db-1"

func (w *world) loseDisk(replica int) {
	w.strand(replica)
	w.removeDisk(fmt.Sprint("data-db-", replica))
}

func TestEachSafetyAlonePreventsARecreation(t *testing.T) {
	var c controller
	healthy := func() *world {
		c = permissive()
		w := newWorld(4)
		w.loseDisk(1)
		return w
	}
	diskIsBack := func(w *world) { w.disks = newWorld(4).disks }
	runDamages(t, healthy, c.recreates, []damage{
		{"switch is off", "disabled", func(*world) { c.policy.Recreate = false }},
		{"namespace is not listed", "not_listed", func(*world) { c.policy.Namespaces = []string{"other"} }},
		{"class is not listed", "not_listed", func(*world) { c.policy.Classes = []string{"other"} }},
		{"grace period has not passed", "queued", func(*world) { c.seen = 59 * time.Second }},
		{"pod runs", "not stuck", func(w *world) { w.Pods[1].Status.Phase = corev1.PodRunning }},
		{"pod only lacks CPU", "not stuck", diskIsBack},
		{"cloud fails", "not stuck", func(w *world) { w.noCloud = true }},
		{"disk's zone does not answer", "not stuck", func(w *world) { w.unreachable = []string{"zones/" + zoneA} }},
		{"another zone does not answer", "unconfirmed", func(w *world) { w.unreachable = []string{"zones/" + zoneC} }},
		{"disk was moved by hand", "alive", func(w *world) { diskIsBack(w); w.disks[1].ID.Zone = zoneB }},
		{"claim is terminating with its disk", "alive", func(w *world) { diskIsBack(w); w.Claims[1].DeletionTimestamp = &metav1.Time{} }},
		{"claim is removed and its volume retained", "alive", func(w *world) { diskIsBack(w); w.disks[1].Tags.ClaimName = ""; w.removeSecondClaim() }},
		{"claim and volume are removed but not the disk", "alive", func(w *world) { diskIsBack(w); w.removeVolume(data1); w.removeSecondClaim() }},
		{"Lost claim's disk has only its name", "alive", func(w *world) {
			diskIsBack(w)
			w.removeVolume(data1)
			w.disks[1].Tags, w.disks[1].ID.Name = cloud.Tags{}, "pvc-"+data1
		}},
		{"Lost claim's volume was made by hand", "unconfirmed", func(w *world) { w.removeVolume(data1); w.Claims[1].Spec.VolumeName = "by-hand" }},
		{"Lost claim is another driver's", "unconfirmed", func(w *world) {
			w.removeVolume(data1)
			w.Classes[0].Provisioner, w.Claims[1].Annotations = "filestore.csi.storage.gke.io", nil
		}},
		{"local volume still exists", "alive", func(w *world) { w.Volumes[1].Spec.CSI = nil; w.removeSecondClaim() }},
		{"a move holds the claim", "not stuck", func(w *world) {
			w.Moves = []v1alpha1.VolumeMove{{
				ObjectMeta: metav1.ObjectMeta{Namespace: shop},
				Status:     v1alpha1.VolumeMoveStatus{Phase: v1alpha1.Moved, Volumes: []v1alpha1.MovedVolume{{Claim: v1alpha1.SavedClaim{Name: data1}}}},
			}}
		}},
		{"pod has no owner", "no_owner", func(w *world) { w.Pods[1].OwnerReferences = nil }},
		{"owner is a Deployment", "no_owner", func(w *world) { w.Pods[1].OwnerReferences = ownedBy("apps/v1", "ReplicaSet", "db", "replicas") }},
		{"owner has no template for it", "no_owner", func(w *world) { w.StatefulSets[0].Spec.VolumeClaimTemplates = nil }},
		{"owner is being deleted", "no_owner", func(w *world) { w.StatefulSets[0].DeletionTimestamp = &metav1.Time{} }},
		{"owner is scaled below it", "no_owner", func(w *world) { w.StatefulSets[0].Spec.Replicas = new(int32(1)) }},
		{"template's class is gone", "no_owner", func(w *world) { w.template().StorageClassName = new("absent") }},
		{"another pod uses the claim", "no_owner", func(w *world) { w.Pods[0].Spec.Volumes = w.Pods[1].Spec.Volumes }},
		{"owner waits for a lower replica", "once pod db-0", func(w *world) {
			w.strand(0)
			w.StatefulSets[0].Spec.PodManagementPolicy = appsv1.OrderedReadyPodManagement
		}},
		{"another replica is taken now", "once pod db-0", func(w *world) { w.loseDisk(0) }},
		{"another replica is not back yet", "once pod db-2", func(w *world) {
			w.strand(2)
			w.StatefulSets[0].Annotations = map[string]string{plan.RecreatingAnnotation: "db-2"}
		}},
		{"many disks are gone", "too_many", func(w *world) { w.loseDisk(2); w.loseDisk(3) }},
		{"many running pods have Lost claims", "too_many", func(w *world) { w.removeVolume(data0); w.removeVolume("data-db-2") }},

		{"Lost claim has no disk", "", func(w *world) { w.removeVolume(data1) }},
		{"claim is removed", "", func(w *world) { w.removeVolume(data1); w.removeSecondClaim() }},
		{"a crash came between the two deletes", "", func(w *world) {
			w.Claims[1].DeletionTimestamp, w.StatefulSets[0].Annotations = &metav1.Time{}, map[string]string{plan.RecreatingAnnotation: "db-1"}
		}},
		{"another replica is back", "", func(w *world) { w.StatefulSets[0].Annotations = map[string]string{plan.RecreatingAnnotation: "db-2"} }},
		{"the disk of that name is another cluster's", "", func(w *world) { diskIsBack(w); w.removeVolume(data1); w.disks[1].Tags.ClusterID = "other" }},
	})
}

func TestARemovedClaimsClassComesFromTheTemplate(t *testing.T) {
	var c controller
	healthy := func() *world {
		c = permissive()
		c.policy.Classes = []string{"local"}
		w := newWorld(2)
		w.addClass("local").Provisioner, w.template().StorageClassName = volumehelper.NotSupportedProvisioner, new("local")
		w.loseDisk(1)
		w.removeVolume(data1)
		w.removeSecondClaim()
		return w
	}
	runDamages(t, healthy, c.recreates, []damage{
		{"template has another class", "not_listed", func(w *world) { w.template().StorageClassName = new("balanced") }},
		{"cloud fails", "unconfirmed", func(w *world) { w.noCloud = true }},
		{"template takes the default", "", func(w *world) {
			w.template().StorageClassName, w.Classes[1].Annotations = nil, map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}
		}},
	})
}

func TestAPodWithADeadEphemeralClaimIsReplacedOnlyByAnOwner(t *testing.T) {
	var c controller
	const scratch = "db-1-scratch"
	own := func(w *world, apiVersion, kind string) {
		for i := range w.Pods {
			w.Pods[i].OwnerReferences = ownedBy(apiVersion, kind, "web", "web")
		}
	}
	healthy := func() *world {
		c = permissive()
		w := newWorld(2)
		w.addEphemeral()
		own(w, "apps/v1", "ReplicaSet")
		w.strand(1)
		w.removeDisk(scratch)
		return w
	}
	runDamages(t, healthy, c.recreates, []damage{
		{"pod has no owner", "no_owner", func(w *world) { w.Pods[1].OwnerReferences = nil }},
		{"a Job would count it as a failure", "no_owner", func(w *world) { own(w, "batch/v1", "Job") }},
		{"a lasting claim is dead too", "no_owner", func(w *world) { w.removeDisk(data1) }},
		{"claim has yet to be made", "not stuck", func(w *world) { w.Claims = w.Claims[:3] }},
		{"claim is an earlier pod's", "not stuck", func(w *world) { w.Claims[3].OwnerReferences[0].UID = "earlier" }},
		{"class is not listed", "not_listed", func(*world) { c.policy.Classes = nil }},
		{"grace period has not passed", "queued", func(*world) { c.seen = 0 }},
		{"another replica is taken now", "once pod db-0", func(w *world) { w.strand(0); w.removeDisk("db-0-scratch") }},
		{"another replica is not ready", "once pod db-0", func(w *world) { w.strand(0) }},

		{"claim is Lost", "", func(w *world) { w.removeVolume(scratch) }},
		{"another replica has ended", "", func(w *world) { w.Pods[0].Status = corev1.PodStatus{Phase: corev1.PodFailed} }},
		{"owner is a DaemonSet", "", func(w *world) { own(w, "apps/v1", "DaemonSet") }},
		{"owner is a StatefulSet", "", func(w *world) { w.Pods[1].OwnerReferences = ownedBy("apps/v1", "StatefulSet", "db", "set") }},
	})
}

func (c *controller) stop(w *world, replica int) *corev1.Node {
	node := &w.Nodes[1+replica]
	node.Status.Conditions[0].Status, c.power[node.Name] = corev1.ConditionUnknown, plan.PowerOff
	return node
}

// failsOver returns nil if the node of db-1 is marked.
func (c *controller) failsOver(w *world) error {
	decided := plan.FailOvers(w.state(), c.policy, plan.DownNodes(w.state(), c.policy), c.power)
	if i := slices.IndexFunc(decided, func(d plan.DownNode) bool { return d.Node.Name == "node-db-1" }); i >= 0 {
		return asError(decided[i].Decision)
	}
	return errors.New("left alone")
}

func mark(w *world, node *corev1.Node, ago time.Duration) {
	taint := plan.OutOfService
	taint.TimeAdded = &metav1.Time{Time: w.Now.Add(-ago)}
	node.Spec.Taints = []corev1.Taint{taint}
}

func TestEachSafetyAlonePreventsAFailOver(t *testing.T) {
	var c controller
	healthy := func() *world {
		c = permissive()
		w := newWorld(4)
		c.stop(w, 1)
		return w
	}
	failedOver := func(w *world, replica int, ago time.Duration) {
		mark(w, c.stop(w, replica), ago)
		w.Pods[replica].Spec.NodeName, w.Pods[replica].CreationTimestamp = "spare", metav1.NewTime(w.Now)
	}
	runDamages(t, healthy, c.failsOver, []damage{
		{"switch is off", "disabled", func(*world) { c.policy.FailOver = false }},
		{"namespace is not listed", "not_listed", func(*world) { c.policy.Namespaces = []string{"other"} }},
		{"class is not listed", "not_listed", func(*world) { c.policy.Classes = []string{"other"} }},
		{"node is ready", "left alone", func(w *world) { w.Nodes[2].Status.Conditions[0].Status = corev1.ConditionTrue }},
		{"node has no disks", "left alone", func(w *world) { w.Pods[1].Spec.Volumes = nil }},
		{"a person has marked it", "left alone", func(w *world) { w.Nodes[2].Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService}} }},
		{"instance runs", "alive", func(*world) { c.power["node-db-1"] = plan.PowerOn }},
		{"cloud fails", "unconfirmed", func(*world) { delete(c.power, "node-db-1") }},
		{"many nodes are down", "too_many", func(w *world) { c.stop(w, 2); c.stop(w, 3) }},
		{"many nodes have just been failed over", "too_many", func(w *world) { failedOver(w, 2, 5*time.Minute); failedOver(w, 3, 5*time.Minute) }},
		{"another replica is taken now", "once db-0", func(w *world) { c.stop(w, 0) }},
		{"another replica has not left its node", "once db-2", func(w *world) { mark(w, c.stop(w, 2), time.Second) }},
		{"another replica has not started again", "once db-2", func(w *world) { failedOver(w, 2, time.Second); w.Pods[2].Status.Phase = corev1.PodPending }},

		{"another replica runs again", "", func(w *world) { failedOver(w, 2, time.Second) }},
		{"another replica will never start", "", func(w *world) { failedOver(w, 2, 3*time.Minute); w.Pods[2].Status.Phase = corev1.PodPending }},
		{"many nodes failed long ago", "", func(w *world) { failedOver(w, 2, time.Hour); failedOver(w, 3, time.Hour) }},
	})
}

func TestOnlyItsOwnMarkIsUndoneAndOnlyWhenTheNodeIsBack(t *testing.T) {
	c, w := permissive(), newWorld(1)
	node := c.stop(w, 0)
	mark(w, node, 0)
	if plan.Returned(node, plan.PowerOff) || plan.Returned(node, plan.PowerUnknown) || !plan.Returned(node, plan.PowerOn) {
		t.Error("a node that is not ready is back exactly if its instance runs")
	}
	if node.Status.Conditions[0].Status = corev1.ConditionTrue; !plan.Returned(node, plan.PowerUnknown) {
		t.Error("a ready node stays marked")
	}
	if node.Spec.Taints[0].Value = "nodeshutdown"; plan.Returned(node, plan.PowerOn) {
		t.Error("a person's mark is removed")
	}
}
