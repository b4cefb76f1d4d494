package doctor_test

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/doctor"
	"github.com/platter-csi/platter/internal/state/statetest"
	"github.com/platter-csi/platter/pkg/cloud"
)

// replaced adds a StatefulSet with a new PVC, and returns the PV of the earlier one.
func (w *world) replaced() *statetest.Stored {
	w.ReplicasIn(zoneA)
	old := w.Claim("old", zoneA).Released(corev1.PersistentVolumeReclaimRetain)
	old.Volume.Spec.ClaimRef.Name = "data-db-0"
	return old
}

var dataCases = []findingCase{
	{"healthy", func(w *world) { w.Replica("db-0", "a1", zoneA) }, "", "", ""},
	{"lost, disk exists", func(w *world) {
		w.WaitingFor(zoneA).Lost()
	}, doctor.ClaimLost, doctor.Safe, "kubectl platter adopt pvc/data-db-0 -n shop"},
	{"lost, in-tree", func(w *world) {
		w.WaitingFor(zoneA).InTree().Lost()
	}, doctor.ClaimLost, doctor.Safe, "exists in us-central1-a"},
	{"lost, disk without tags", func(w *world) {
		v := w.WaitingFor(zoneA).Lost()
		v.Disk.ID.Name, v.Disk.Tags = "pvc-data-db-0", cloud.Tags{CreatedBy: cloud.DefaultDriverName}
	}, doctor.ClaimLost, doctor.Safe, "disk pvc-data-db-0 exists"},
	{"lost after a move", func(w *world) {
		v := w.WaitingFor(zoneA).Lost()
		v.Disk.Tags, v.Claim.Annotations[v1alpha1.DiskAnnotation] = cloud.Tags{}, v.Disk.ID.String()
	}, doctor.ClaimLost, doctor.Safe, "adopt"},
	{"lost, disk gone", func(w *world) {
		w.WaitingFor(zoneA).Lost().Disk = nil
	}, doctor.ClaimLost, doctor.Lost, "gcloud compute snapshots list"},
	{"lost, only another cluster's disk", func(w *world) {
		w.WaitingFor(zoneA).Lost().Disk.Tags.ClusterID = "theirs"
	}, doctor.ClaimLost, doctor.Lost, ""},
	{"lost, two disks", func(w *world) {
		w.WaitingFor(zoneA).Lost()
		w.Strays = append(w.Strays, statetest.DiskFor("data-db-0", zoneB))
	}, doctor.ClaimLost, doctor.Unverified, "--disk DISK"},
	{"lost, zone unreachable", func(w *world) {
		w.WaitingFor(zoneA).Lost()
		w.Unreachable = []string{"zones/" + zoneA}
	}, doctor.ClaimLost, doctor.Unverified, ""},
	{"lost, no cloud", func(w *world) {
		w.WaitingFor(zoneA).Lost()
		w.Offline = true
	}, doctor.ClaimLost, doctor.Unverified, ""},
	{"lost, made by hand", func(w *world) {
		v := w.WaitingFor(zoneA).Lost()
		v.Claim.Spec.VolumeName, v.Disk.Tags = "by-hand", cloud.Tags{}
	}, doctor.ClaimLost, doctor.Unverified, ""},
	{"lost to another claim", func(w *world) {
		v := w.WaitingFor(zoneA)
		v.Claim.Status.Phase, v.Volume.Spec.ClaimRef.UID = corev1.ClaimLost, "other"
	}, doctor.ClaimLost, doctor.Safe, "does not name this PVC"},

	{"disk gone", func(w *world) { w.WaitingFor(zoneA).Disk = nil }, doctor.DiskGone, doctor.Lost, "--project sandbox"},
	{"in-tree disk gone", func(w *world) {
		w.WaitingFor(zoneA).InTree().Disk = nil
	}, doctor.DiskGone, doctor.Lost, "--project sandbox"},
	{"a namesake in another zone is not the disk", func(w *world) {
		w.WaitingFor(zoneA).Disk.ID.Zone = zoneB
	}, doctor.DiskGone, doctor.Lost, ""},
	{"zone unreachable", func(w *world) {
		w.WaitingFor(zoneA)
		w.Unreachable = []string{"zones/" + zoneA}
	}, "", "", ""},
	{"region unreachable", func(w *world) {
		w.Claim("data", zoneA, zoneB)
		w.Unreachable = []string{"regions/us-central1"}
	}, "", "", ""},
	{"in-tree volume of unknown zone, some zone unreachable", func(w *world) {
		w.Claim("data", zoneC).InTree().Volume.Labels, w.Unreachable = nil, []string{"zones/" + zoneC}
	}, "", "", ""},
	{"project not listed", func(w *world) {
		w.WaitingFor(zoneA).Volume.Spec.CSI.VolumeHandle = "projects/other/zones/us-central1-a/disks/d"
	}, "", "", ""},

	{"missing claim", func(w *world) {
		w.Pod("db-0", "", "1", "data-db-0")
	}, doctor.ClaimMissing, doctor.Unverified, "data-db-0"},
	{"missing claim, volume kept", func(w *world) {
		w.WaitingFor(zoneA).Released(corev1.PersistentVolumeReclaimRetain)
	}, doctor.ClaimMissing, doctor.Safe, "adopt pvc/data-db-0 -n shop"},
	{"missing claim, volume going", func(w *world) {
		w.WaitingFor(zoneA).Released(corev1.PersistentVolumeReclaimDelete).Volume.CreationTimestamp = justNow
	}, doctor.ClaimMissing, doctor.AtRisk, "Retain"},
	{"terminating claim", func(w *world) {
		w.WaitingFor(zoneA).Claim.DeletionTimestamp = &longAgo
	}, doctor.ClaimTerminating, doctor.AtRisk, "Retain"},
	{"terminating volume", func(w *world) {
		w.Claim("data", zoneA).Volume.DeletionTimestamp = &longAgo
	}, doctor.VolumeTerminating, doctor.Safe, "Retain"},
	{"claim on its way out", func(w *world) {
		w.Claim("data", zoneA).Claim.DeletionTimestamp = new(metav1.NewTime(now))
	}, "", "", ""},
	{"missing PVC, PV kept, no recovery controller", func(w *world) {
		w.WaitingFor(zoneA).Released(corev1.PersistentVolumeReclaimRetain)
		w.Leases = nil
	}, doctor.ClaimMissing, doctor.Safe, `"uid":null`},
	{"terminating PVC whose pod runs on", func(w *world) {
		_, v := w.Replica("db-0", "a1", zoneA)
		v.Claim.DeletionTimestamp = &longAgo
	}, doctor.ClaimTerminating, doctor.AtRisk, "adopt pvc/data-db-0 -n shop"},
	{"terminating PVC whose PV is retained", func(w *world) {
		_, v := w.Replica("db-0", "a1", zoneA)
		v.Claim.DeletionTimestamp = &longAgo
		v.Volume.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	}, doctor.ClaimTerminating, doctor.Safe, "adopt pvc/data-db-0 -n shop"},

	{"StatefulSet replaced a PVC by an empty one", func(w *world) {
		w.replaced()
	}, doctor.ClaimReplaced, doctor.Safe,
		"adopt pvc/data-db-0 -n shop --disk projects/sandbox/zones/us-central1-a/disks/kubernetes-dynamic-pvc-old"},
	{"the old PV is about to expire", func(w *world) {
		w.replaced().Volume.Annotations[v1alpha1.DeleteAfterAnnotation] = "2027-01-08T00:00:00Z"
	}, doctor.ClaimReplaced, doctor.AtRisk, "deleted after 2027-01-08"},
	{"the old PV was left by a move", func(w *world) {
		w.replaced().Volume.Annotations[v1alpha1.LeftByAnnotation] = "shop/undo"
	}, "", "", ""},
	{"the new PVC was restored from a snapshot", func(w *world) {
		w.replaced()
		w.Stored[0].Claim.Spec.DataSourceRef = &corev1.TypedObjectReference{Kind: "VolumeSnapshot"}
	}, "", "", ""},
	{"the new PVC was given an existing PV", func(w *world) {
		w.replaced()
		w.Stored[0].Claim.Spec.VolumeName, w.Stored[0].Volume.Name = "moved", "moved"
	}, "", "", ""},

	{"handle is a link", func(w *world) {
		csi := w.WaitingFor(zoneA).Volume.Spec.CSI
		csi.VolumeHandle = "https://www.googleapis.com/compute/v1/" + csi.VolumeHandle
	}, doctor.BadHandle, doctor.Unverified, `volumeHandle "https://www.googleapis.com/compute/v1/projects/`},
	{"handle is a bare name, and the attach fails", func(w *world) {
		w.Attaching(longAgo).Status.AttachError = &storagev1.VolumeError{Message: "invalid"}
		w.Stored[0].Volume.Spec.CSI.VolumeHandle = w.Stored[0].Disk.ID.Name
	}, doctor.BadHandle, doctor.Unverified, "again with projects/sandbox/regions/us-central1/disks/"},
	{"handle lacks its project", func(w *world) {
		w.Claim("data", zoneA).Volume.Spec.CSI.VolumeHandle = "zones/us-central1-a/disks/other"
	}, doctor.BadHandle, doctor.Unverified, "with the right one"},
	{"hand-written handle names the wrong zone", func(w *world) {
		v := w.WaitingFor(zoneA)
		v.Volume.Annotations, v.Disk.ID.Zone = nil, zoneB
	}, doctor.DiskGone, doctor.Unverified, "may be meant for projects/sandbox/zones/us-central1-b/"},
	{"disk failed", func(w *world) {
		w.Claim("data", zoneA).Disk.Status = cloud.StatusFailed
	}, doctor.DiskUnavailable, doctor.Unverified, "FAILED"},
	{"another PV would delete the disk", func(w *world) {
		mine, other := w.Claim("data", zoneA), w.Claim("other", zoneA)
		mine.Volume.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
		other.Volume.Spec.CSI = mine.Volume.Spec.CSI
	}, doctor.DiskHasTwoVolumes, doctor.AtRisk, "patch pv/pvc-other"},
	{"driver reports bad health", func(w *world) {
		pod, v := w.Replica("db-0", "a1", zoneA)
		pod.Status.VolumeHealth = []corev1.PodVolumeHealth{{
			Name: v.Claim.Name, HealthConditions: []corev1.VolumeHealthCondition{{Reason: "ReadOnly"}},
		}}
	}, doctor.VolumeUnhealthy, doctor.Unverified, "ReadOnly"},

	{"released PV is being deleted", func(w *world) {
		w.Claim("data", zoneA).Released(corev1.PersistentVolumeReclaimDelete).Volume.Status.LastPhaseTransitionTime = &justNow
	}, "", "", ""},
	{"released PV cannot be deleted", func(w *world) {
		w.warn(w.Claim("data", zoneA).Released(corev1.PersistentVolumeReclaimDelete).Volume, "VolumeFailedDelete", "in use")
	}, doctor.VolumeNotDeleted, doctor.Safe, "failed: in use."},
	{"released PV is retained", func(w *world) {
		w.Claim("data", zoneA).Released(corev1.PersistentVolumeReclaimRetain)
	}, "", "", ""},
	{"PV is Failed", func(w *world) {
		w.Claim("data", zoneA).Released(corev1.PersistentVolumeReclaimRecycle).Volume.Status.Phase = corev1.VolumeFailed
	}, doctor.VolumeNotDeleted, doctor.Safe, "Failed"},
	{"finalizer keeps a deleted PV", func(w *world) {
		volume := w.Claim("data", zoneA).Released(corev1.PersistentVolumeReclaimRetain).Volume
		volume.DeletionTimestamp, volume.Finalizers = &longAgo, []string{"external-attacher/x"}
	}, doctor.VolumeNotDeleted, doctor.Safe, "finalizer external-attacher/x"},

	{"PV binds, and its PVC stays Pending", func(w *world) {
		w.Claim("data", zoneA).Claim.Status.Phase = corev1.ClaimPending
	}, doctor.Stuck, doctor.Safe, "not been Bound"},
	{"PVC has a phase that is not known", func(w *world) {
		w.Claim("data", zoneA).Claim.Status.Phase = "Frozen"
	}, doctor.Stuck, doctor.Safe, ""},
	{"PVC has an error that is not known", func(w *world) {
		setCondition(w.Claim("data", zoneA).Claim, "EncryptError", longAgo, "no key")
	}, doctor.Stuck, doctor.Safe, "EncryptError: no key."},
	{"Bound PVC has no PV", func(w *world) {
		w.Claim("data", zoneA).Volume = nil
	}, doctor.Stuck, doctor.Unaffected, "is missing"},
	{"PV stays Pending", func(w *world) {
		w.Claim("data", zoneA).Volume.Status.Phase = corev1.VolumePending
	}, doctor.Stuck, doctor.Safe, "Pending"},
	{"PVC has a warning that is not known", func(w *world) {
		w.warn(w.Claim("data", zoneA).Claim, "Smoke", "it smokes")
	}, doctor.WarningEvent, doctor.Safe, "Smoke: it smokes."},
	{"PVC failed to provision once", func(w *world) {
		w.warn(w.Claim("data", zoneA).Claim, "ProvisioningFailed", "quota")
	}, "", "", ""},
}
