package recreate_test

import (
	"errors"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/disruption"
	"github.com/platter-csi/platter/internal/operator/operatortest"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/operator/recreate"
	"github.com/platter-csi/platter/pkg/cloud"
)

// recreates returns nil if db-1 gets a new PVC.
func (c *controller) recreates(w *operatortest.World) error {
	since := map[types.UID]time.Time{}
	for _, pod := range w.Pods {
		since[pod.UID] = w.Now.Add(-c.seen)
	}
	for _, p := range recreate.Decide(w.State(), c.policy, since) {
		if p.Pod.Name == "db-1" {
			return operatortest.AsError(p.Decision)
		}
	}
	return errors.New("not stuck")
}

const data1 = "data-db-1"

func TestEachSafetyAlonePreventsARecreation(t *testing.T) {
	var c controller
	healthy := func() *operatortest.World {
		c = permissive()
		w := operatortest.NewWorld(4)
		w.LoseDisk(1)
		return w
	}
	diskIsBack := func(w *operatortest.World) { w.Disks = operatortest.NewWorld(4).Disks }
	operatortest.RunDamages(t, healthy, c.recreates, []operatortest.Damage{
		{"switch is off", "disabled", func(*operatortest.World) { c.policy.Recreate = false }},
		{"namespace is not listed", "not_listed", func(*operatortest.World) { c.policy.Namespaces = []string{"other"} }},
		{"class is not listed", "not_listed", func(*operatortest.World) { c.policy.Classes = []string{"other"} }},
		{"grace period has not passed", "queued", func(*operatortest.World) { c.seen = 59 * time.Second }},
		{"pod runs", "not stuck", func(w *operatortest.World) { w.Pods[1].Status.Phase = corev1.PodRunning }},
		{"pod only lacks CPU", "not stuck", diskIsBack},
		{"cloud fails", "not stuck", func(w *operatortest.World) { w.NoCloud = true }},
		{"disk's zone does not answer", "not stuck", func(w *operatortest.World) {
			w.Unreachable = []string{"zones/" + operatortest.ZoneA}
		}},
		{"another zone does not answer", "unconfirmed", func(w *operatortest.World) {
			w.Unreachable = []string{"zones/" + operatortest.ZoneC}
		}},
		{"disk was moved by hand", "alive", func(w *operatortest.World) {
			diskIsBack(w)
			w.Disks[1].ID.Zone = operatortest.ZoneB
		}},
		{"claim is terminating with its disk", "alive", func(w *operatortest.World) {
			diskIsBack(w)
			w.Claims[1].DeletionTimestamp = &metav1.Time{}
		}},
		{"claim is removed and its volume retained", "alive", func(w *operatortest.World) {
			diskIsBack(w)
			w.Disks[1].Tags.ClaimName = ""
			w.RemoveSecondClaim()
		}},
		{"claim and volume are removed but not the disk", "alive", func(w *operatortest.World) {
			diskIsBack(w)
			w.RemoveVolume(data1)
			w.RemoveSecondClaim()
		}},
		{"Lost claim's disk has only its name", "alive", func(w *operatortest.World) {
			diskIsBack(w)
			w.RemoveVolume(data1)
			w.Disks[1].Tags, w.Disks[1].ID.Name = cloud.Tags{}, "pvc-"+data1
		}},
		{"Lost claim's volume was made by hand", "unconfirmed", func(w *operatortest.World) {
			w.RemoveVolume(data1)
			w.Claims[1].Spec.VolumeName = "by-hand"
		}},
		{"Lost claim is another driver's", "unconfirmed", func(w *operatortest.World) {
			w.RemoveVolume(data1)
			w.Classes[0].Provisioner, w.Claims[1].Annotations = "filestore.csi.storage.gke.io", nil
		}},
		{"local volume still exists", "alive", func(w *operatortest.World) {
			w.Volumes[1].Spec.CSI = nil
			w.RemoveSecondClaim()
		}},
		{"a move holds the claim", "not stuck", func(w *operatortest.World) {
			w.Moves = []v1alpha1.VolumeMove{{
				ObjectMeta: metav1.ObjectMeta{Namespace: operatortest.Shop},
				Status: v1alpha1.VolumeMoveStatus{
					Phase: v1alpha1.Moved, Volumes: []v1alpha1.MovedVolume{{Claim: v1alpha1.SavedClaim{Name: data1}}},
				},
			}}
		}},
		{"pod has no owner", "no_owner", func(w *operatortest.World) { w.Pods[1].OwnerReferences = nil }},
		{"owner is a Deployment", "no_owner", func(w *operatortest.World) {
			w.Pods[1].OwnerReferences = operatortest.OwnedBy("apps/v1", "ReplicaSet", "db", "replicas")
		}},
		{"owner has no template for it", "no_owner", func(w *operatortest.World) {
			w.StatefulSets[0].Spec.VolumeClaimTemplates = nil
		}},
		{"owner is being deleted", "no_owner", func(w *operatortest.World) {
			w.StatefulSets[0].DeletionTimestamp = &metav1.Time{}
		}},
		{"owner is scaled below it", "no_owner", func(w *operatortest.World) {
			w.StatefulSets[0].Spec.Replicas = new(int32(1))
		}},
		{"template's class is gone", "no_owner", func(w *operatortest.World) {
			w.Template().StorageClassName = new("absent")
		}},
		{"another pod uses the claim", "no_owner", func(w *operatortest.World) {
			w.Pods[0].Spec.Volumes = w.Pods[1].Spec.Volumes
		}},
		{"owner waits for a lower replica", "once pod db-0", func(w *operatortest.World) {
			w.Strand(0)
			w.StatefulSets[0].Spec.PodManagementPolicy = appsv1.OrderedReadyPodManagement
		}},
		{"another replica is taken now", "once pod db-0", func(w *operatortest.World) { w.LoseDisk(0) }},
		{"another replica is not back yet", "once pod db-2", func(w *operatortest.World) {
			w.Strand(2)
			w.StatefulSets[0].Annotations = map[string]string{disruption.Recreating.Annotation: "db-2"}
		}},
		{"many disks are gone", "too_many", func(w *operatortest.World) { w.LoseDisk(2); w.LoseDisk(3) }},
		{"many running pods have Lost claims", "too_many", func(w *operatortest.World) {
			w.RemoveVolume(operatortest.Data0)
			w.RemoveVolume("data-db-2")
		}},

		{"Lost claim has no disk", "", func(w *operatortest.World) { w.RemoveVolume(data1) }},
		{"claim is removed", "", func(w *operatortest.World) { w.RemoveVolume(data1); w.RemoveSecondClaim() }},
		{"a crash came between the two deletes", "", func(w *operatortest.World) {
			w.Claims[1].DeletionTimestamp, w.StatefulSets[0].Annotations = &metav1.Time{}, map[string]string{
				disruption.Recreating.Annotation: "db-1",
			}
		}},
		{"another replica is back", "", func(w *operatortest.World) {
			w.StatefulSets[0].Annotations = map[string]string{disruption.Recreating.Annotation: "db-2"}
		}},
		{"the disk of that name is another cluster's", "", func(w *operatortest.World) {
			diskIsBack(w)
			w.RemoveVolume(data1)
			w.Disks[1].Tags.ClusterID = "other"
		}},
	})
}

func TestARemovedClaimsClassComesFromTheTemplate(t *testing.T) {
	var c controller
	healthy := func() *operatortest.World {
		c = permissive()
		c.policy.Classes = []string{"local"}
		w := operatortest.NewWorld(2)
		w.AddClass("local").Provisioner, w.Template().StorageClassName = volumehelper.NotSupportedProvisioner, new("local")
		w.LoseDisk(1)
		w.RemoveVolume(data1)
		w.RemoveSecondClaim()
		return w
	}
	operatortest.RunDamages(t, healthy, c.recreates, []operatortest.Damage{
		{"template has another class", "not_listed", func(w *operatortest.World) {
			w.Template().StorageClassName = new("balanced")
		}},
		{"cloud fails", "unconfirmed", func(w *operatortest.World) { w.NoCloud = true }},
		{"template takes the default", "", func(w *operatortest.World) {
			w.Template().StorageClassName, w.Classes[1].Annotations = nil, map[string]string{
				"storageclass.kubernetes.io/is-default-class": "true",
			}
		}},
	})
}

func TestAPodWithADeadEphemeralClaimIsReplacedOnlyByAnOwner(t *testing.T) {
	var c controller
	const scratch = "db-1-scratch"
	own := func(w *operatortest.World, apiVersion, kind string) {
		for i := range w.Pods {
			w.Pods[i].OwnerReferences = operatortest.OwnedBy(apiVersion, kind, "web", "web")
		}
	}
	healthy := func() *operatortest.World {
		c = permissive()
		w := operatortest.NewWorld(2)
		w.AddEphemeral()
		own(w, "apps/v1", "ReplicaSet")
		w.Strand(1)
		w.RemoveDisk(scratch)
		return w
	}
	operatortest.RunDamages(t, healthy, c.recreates, []operatortest.Damage{
		{"pod has no owner", "no_owner", func(w *operatortest.World) { w.Pods[1].OwnerReferences = nil }},
		{"a Job would count it as a failure", "no_owner", func(w *operatortest.World) { own(w, "batch/v1", "Job") }},
		{"a lasting claim is dead too", "no_owner", func(w *operatortest.World) { w.RemoveDisk(data1) }},
		{"claim has yet to be made", "not stuck", func(w *operatortest.World) { w.Claims = w.Claims[:3] }},
		{"claim is an earlier pod's", "not stuck", func(w *operatortest.World) {
			w.Claims[3].OwnerReferences[0].UID = "earlier"
		}},
		{"class is not listed", "not_listed", func(*operatortest.World) { c.policy.Classes = nil }},
		{"grace period has not passed", "queued", func(*operatortest.World) { c.seen = 0 }},
		{"another replica is taken now", "once pod db-0", func(w *operatortest.World) {
			w.Strand(0)
			w.RemoveDisk("db-0-scratch")
		}},
		{"another replica is not ready", "once pod db-0", func(w *operatortest.World) { w.Strand(0) }},

		{"claim is Lost", "", func(w *operatortest.World) { w.RemoveVolume(scratch) }},
		{"another replica has ended", "", func(w *operatortest.World) {
			w.Pods[0].Status = corev1.PodStatus{Phase: corev1.PodFailed}
		}},
		{"owner is a DaemonSet", "", func(w *operatortest.World) { own(w, "apps/v1", "DaemonSet") }},
		{"owner is a StatefulSet", "", func(w *operatortest.World) {
			w.Pods[1].OwnerReferences = operatortest.OwnedBy("apps/v1", "StatefulSet", "db", "set")
		}},
	})
}

// controller holds the flags, and how long a pod has been stuck.
type controller struct {
	policy reconciler.Policy
	seen   time.Duration
}

func permissive() controller { return controller{policy: operatortest.Policy(), seen: time.Minute} }
