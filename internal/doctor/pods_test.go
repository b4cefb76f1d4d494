package doctor_test

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/platter-csi/platter/internal/doctor"
	"github.com/platter-csi/platter/pkg/cloud"
)

var nodeCases = []findingCase{
	{"driver uninstalled", func(w *world) {
		w.Starting()
		w.Replica("db-1", "b1", zoneB)
		w.WithoutDriver("a1", "b1")
	}, doctor.DriverMissing, doctor.Unaffected, "No node"},
	{"driver never installed", func(w *world) {
		w.Claim("data", zoneA).Unbound()
		w.WithoutDriver("a1", "b1")
	}, doctor.DriverMissing, doctor.Unaffected, "No node"},
	{"driver only on a node that is gone", func(w *world) {
		w.Claim("data", zoneA).InTree()
		w.WithoutDriver("a1")
		w.LimitAttachments("a9", 9)
	}, doctor.DriverMissing, doctor.Unaffected, "No node"},
	{"driver not needed", func(w *world) { w.Claim("data", zoneA).Local("a1"); w.WithoutDriver("a1", "b1") }, "", "", ""},
	{"driver not on the pod's node", func(w *world) {
		w.Starting()
		w.WithoutDriver("a1")
		w.LimitAttachments("b1", 9)
	}, doctor.DriverMissing, doctor.Safe, "spec.nodeName=a1"},
	{"driver not on another node", func(w *world) {
		w.Starting()
		w.WithoutDriver("b1")
		w.LimitAttachments("a1", 9)
	}, "", "", ""},

	{"attach fails because the driver is not on the node", func(w *world) {
		w.Attaching(justNow).Status.AttachError = &storagev1.VolumeError{Message: "CSINode a1 does not contain driver"}
		w.WithoutDriver("a1")
		w.LimitAttachments("b1", 9)
	}, doctor.DriverMissing, doctor.Safe, "spec.nodeName=a1"},
	{"attach under way", func(w *world) { w.Attaching(justNow) }, "", "", ""},
	{"attach never tried", func(w *world) { w.Attaching(longAgo) }, doctor.AttachStuck, doctor.Safe, "its attacher"},
	{"attach fails", func(w *world) {
		w.Attaching(justNow).Status.AttachError = &storagev1.VolumeError{Message: "key\nis disabled"}
	}, doctor.AttachStuck, doctor.Safe, "attached to a1. The last try failed: key is disabled"},
	{"attach fails because a stranger has the disk", func(w *world) {
		w.Attaching(longAgo).Status.AttachError = &storagev1.VolumeError{Message: "in use"}
		w.Stored[0].Disk.Users = []cloud.InstanceID{{Project: project, Zone: zoneA, Name: "debug"}}
	}, doctor.HeldByStranger, doctor.Safe, ""},
	{"detach fails", func(w *world) {
		a := w.Attaching(longAgo)
		a.Spec.NodeName, a.DeletionTimestamp = "b1", &justNow
		a.Status = storagev1.VolumeAttachmentStatus{Attached: true, DetachError: &storagev1.VolumeError{}}
	}, doctor.AttachStuck, doctor.Safe, "detached from b1"},

	{"mount under way", func(w *world) { w.Mounting(justNow) }, "", "", ""},
	{"mount takes long", func(w *world) { w.Mounting(longAgo) }, doctor.NotMounted, doctor.Safe, "describe pod/db-0"},
	{"image pull takes long", func(w *world) { w.Mounting(longAgo).Status = corev1.ConditionTrue }, "", "", ""},

	{"claim in use on another node", func(w *world) {
		w.Rival("b1")
	}, doctor.HeldByOtherPod, doctor.Safe, "one node can use the PVC data-db-0, and pod old-0 has it on b1"},
	{"claim in use on the same node", func(w *world) { w.Rival("a1") }, "", "", ""},
	{"claim about to be free", func(w *world) { w.Rival("b1").DeletionTimestamp = &justNow }, "", "", ""},
	{"claim of a pod that does not stop", func(w *world) {
		old := w.Rival("b1")
		old.DeletionTimestamp, old.DeletionGracePeriodSeconds = &longAgo, new(int64(0))
	}, doctor.HeldByOtherPod, doctor.Safe, "pod/old-0"},
	{"claim for many nodes", func(w *world) {
		w.Rival("b1")
		w.Stored[0].Volume.Spec.AccessModes[0] = corev1.ReadWriteMany
	}, "", "", ""},
	{"claim for one pod", func(w *world) {
		w.Rival("a1")
		w.PodList[0].Spec.NodeName = ""
		w.Stored[0].Claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOncePod}
	}, doctor.HeldByOtherPod, doctor.Safe, "Only one pod"},

	{"mount is refused", func(w *world) {
		w.Mounting(justNow)
		w.warn(w.PodList[0], "FailedMount", `MountVolume.MountDevice failed for volume "pvc-data-db-0" : damaged`)
	}, doctor.NotMounted, doctor.Safe, ": damaged."},
	{"a Secret is missing", func(w *world) {
		w.Mounting(longAgo)
		w.warn(w.PodList[0], "FailedMount", `MountVolume.SetUp failed for volume "tls" : secret "tls" not found`)
	}, doctor.NotStorage, doctor.Unaffected, "secret"},
	{"attach was never asked for", func(w *world) {
		w.Mounting(longAgo)
		w.Attachments = nil
	}, doctor.AttachStuck, doctor.Safe, "has not been attached"},
	{"detach fails, and no pod waits", func(w *world) {
		w.Attach(w.Claim("data", zoneA), "a1")
		a := &w.Attachments[0]
		a.DeletionTimestamp, a.Status.DetachError = &justNow, &storagev1.VolumeError{Message: "denied"}
	}, doctor.AttachStuck, doctor.Safe, "denied"},
	{"attachment outlives its PV", func(w *world) {
		w.Attach(w.Claim("data", zoneA), "a1")
		w.Stored, w.Attachments[0].DeletionTimestamp = nil, &longAgo
	}, doctor.AttachStuck, doctor.Unaffected, "detached from a1"},
	{"disk detached under a running pod", func(w *world) {
		_, v := w.Replica("db-0", "a1", zoneA)
		w.Attach(v, "a1")
		v.Disk.LastDetached = justNow.Time
	}, doctor.DiskDetached, doctor.Safe, "delete pod/db-0 -n shop"},
	{"pod does not stop", func(w *world) {
		pod, _ := w.Replica("db-0", "a1", zoneA)
		pod.DeletionTimestamp = &longAgo
	}, doctor.NotUnmounted, doctor.Safe, "spec.nodeName=a1"},
	{"pod has stopped, and a finalizer keeps it", func(w *world) {
		pod, _ := w.Replica("db-0", "a1", zoneA)
		pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = &longAgo, new(int64(0))
	}, "", "", ""},
	{"attacher has stopped", func(w *world) {
		w.Claim("data", zoneA)
		w.lease("external-attacher-leader-pd-csi-storage-gke-io", longAgo)
	}, doctor.ControllerNotRunning, doctor.Unaffected, "attacher"},
	{"an earlier driver left its Lease", func(w *world) {
		w.Claim("data", zoneA)
		w.lease("pd-csi-storage-gke-io", longAgo)
		w.lease("pd-csi-storage-gke-io", justNow)
	}, "", "", ""},
}
