package doctor_test

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/platter-csi/platter/internal/doctor"
	"github.com/platter-csi/platter/internal/usage"
)

func storage(size string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(size)}
}

// sized adds a running pod with a PVC of 10Gi that asks for request.
func (w *world) sized(request string) *corev1.PersistentVolumeClaim {
	_, v := w.Replica("db-0", "a1", zoneA)
	v.Claim.Spec.Resources.Requests, v.Claim.Status.Capacity = storage(request), storage("10Gi")
	w.ClassList[0].AllowVolumeExpansion = new(true)
	return v.Claim
}

func (w *world) filled(bytesPercent, inodesPercent int64) {
	w.usage.PVCs = map[types.NamespacedName]usage.Usage{{Namespace: namespace, Name: w.sized("10Gi").Name}: {
		UsedBytes: bytesPercent, AvailableBytes: 100 - bytesPercent,
		InodesUsed: inodesPercent, InodesFree: 100 - inodesPercent,
	}}
}

func (w *world) growTo(ceiling string) {
	w.ClassList[0].Annotations = map[string]string{"platter-csi.github.io/grow-to": ceiling}
}

func (w *world) crashed() {
	w.usage.OutOfSpace = map[types.NamespacedName]bool{{Namespace: namespace, Name: "db-0"}: true}
}

func (w *world) resizing(status corev1.ClaimResourceStatus, since metav1.Time) *corev1.PersistentVolumeClaim {
	claim := w.sized("20Gi")
	claim.Status.AllocatedResourceStatuses = map[corev1.ResourceName]corev1.ClaimResourceStatus{"storage": status}
	setCondition(claim, corev1.PersistentVolumeClaimResizing, since, "")
	return claim
}

func (w *world) modifying(status corev1.PersistentVolumeClaimModifyVolumeStatus) *corev1.PersistentVolumeClaim {
	claim := w.sized("10Gi")
	claim.Spec.VolumeAttributesClassName = new("fast")
	claim.Status.ModifyVolumeStatus = &corev1.ModifyVolumeStatus{TargetVolumeAttributesClassName: "fast", Status: status}
	return claim
}

// template adds a StatefulSet whose one PVC has 10Gi of the class balanced.
func (w *world) template(size, class string) *appsv1.StatefulSet {
	w.sized("10Gi")
	w.StatefulSet("db", 1)
	set := &w.StatefulSets[0]
	spec := &set.Spec.VolumeClaimTemplates[0].Spec
	spec.Resources.Requests, spec.StorageClassName, set.Status.Replicas = storage(size), &class, 1
	return set
}

var spaceCases = []findingCase{
	{"half full", func(w *world) { w.filled(50, 50) }, "", "", ""},
	{"nearly full", func(w *world) { w.filled(85, 1) }, doctor.VolumeNearlyFull, doctor.Safe, "85% full"},
	{"full", func(w *world) {
		w.filled(99, 1)
	}, doctor.VolumeFull, doctor.Safe, "resize pvc/data-db-0 -n shop --to 15Gi"},
	{"nearly out of inodes", func(w *world) {
		w.filled(1, 90)
	}, doctor.VolumeNearlyFull, doctor.Safe, "90% of its inodes"},
	{"out of inodes", func(w *world) { w.filled(1, 100) }, doctor.VolumeFull, doctor.Safe, "inodes"},
	{"full, and mounted read-only", func(w *world) {
		w.filled(100, 1)
		w.PodList[0].Spec.Volumes[0].PersistentVolumeClaim.ReadOnly = true
	}, "", "", ""},
	{"full, and the class cannot expand", func(w *world) {
		w.filled(100, 1)
		w.ClassList[0].AllowVolumeExpansion = nil
	}, doctor.VolumeFull, doctor.Safe, "allowVolumeExpansion"},
	{"database crashed with ENOSPC, and is not measured", func(w *world) {
		w.sized("10Gi")
		w.crashed()
	}, doctor.VolumeFull, doctor.Safe, "No space left"},
	{"ENOSPC came from somewhere else", func(w *world) { w.filled(10, 1); w.crashed() }, "", "", ""},

	{"growth has reached its ceiling", func(w *world) {
		w.filled(80, 1)
		w.growTo("10Gi")
	}, doctor.GrowthBlocked, doctor.Unaffected, "ceiling"},
	{"volume is at its ceiling, and has room", func(w *world) { w.filled(10, 1); w.growTo("10Gi") }, "", "", ""},
	{"ceiling is mistyped", func(w *world) {
		w.sized("10Gi")
		w.growTo("lots")
	}, doctor.GrowthBlocked, doctor.Unaffected, "lots"},
	{"quota stops growth", func(w *world) {
		w.warn(w.sized("10Gi"), "GrowthBlocked", "exceeded quota")
		w.Events[0].Action = "Grow-refused-1"
		w.growTo("1Ti")
	}, doctor.GrowthBlocked, doctor.Unaffected, "exceeded quota."},
	{"mistyped ceiling has been corrected", func(w *world) {
		w.warn(w.sized("10Gi"), "GrowthBlocked", `the annotation is "lots"`)
		w.Events[0].Action = "Grow-invalid_annotation-1"
		w.growTo("1Ti")
	}, "", "", ""},
	{"growth without the recovery controller", func(w *world) {
		w.sized("10Gi")
		w.growTo("1Ti")
		w.Leases = nil
	}, doctor.GrowthBlocked, doctor.Unaffected, "not running"},
	{"template is small, and growth raises new PVCs", func(w *world) {
		w.template("1Gi", "balanced")
		w.growTo("1Ti")
	}, "", "", ""},

	{"resize was just asked for", func(w *world) {
		w.sized("20Gi").ManagedFields = []metav1.ManagedFieldsEntry{
			{Time: &justNow, FieldsV1: metav1.NewFieldsV1(`{"f:spec":{}}`)},
		}
	}, "", "", ""},
	{"no resizer", func(w *world) { w.sized("20Gi") }, doctor.ResizeStuck, doctor.Safe, "No resizer"},
	{"disk is growing", func(w *world) {
		w.resizing(corev1.PersistentVolumeClaimControllerResizeInProgress, justNow)
	}, "", "", ""},
	{"disk grows for ever", func(w *world) {
		w.resizing(corev1.PersistentVolumeClaimControllerResizeInProgress, longAgo)
	}, doctor.ResizeStuck, doctor.Safe, "disk has not grown"},
	{"resize is rate limited", func(w *world) {
		w.warn(w.resizing(corev1.PersistentVolumeClaimControllerResizeInProgress, justNow), "VolumeResizeFailed", "wait 4 h")
	}, doctor.ResizeStuck, doctor.Safe, "wait 4 h."},
	{"resize is infeasible", func(w *world) {
		claim := w.resizing(corev1.PersistentVolumeClaimControllerResizeInfeasible, justNow)
		setCondition(claim, corev1.PersistentVolumeClaimControllerResizeError, justNow, "too large")
	}, doctor.ResizeStuck, doctor.Safe, `"storage":"SIZE"`},
	{"filesystem waits for a pod", func(w *world) {
		w.resizing(corev1.PersistentVolumeClaimNodeResizePending, longAgo)
		w.PodList = nil
	}, doctor.ResizeAwaitsPod, doctor.Safe, "next mounts it"},
	{"kubelet does not grow the filesystem", func(w *world) {
		w.resizing(corev1.PersistentVolumeClaimNodeResizePending, longAgo)
	}, doctor.ResizeStuck, doctor.Safe, "describe pod/db-0"},
	{"filesystem cannot grow", func(w *world) {
		claim := w.resizing(corev1.PersistentVolumeClaimNodeResizeInProgress, justNow)
		setCondition(claim, corev1.PersistentVolumeClaimNodeResizeError, justNow, "resize2fs failed")
	}, doctor.ResizeStuck, doctor.Safe, "filesystem failed: resize2fs"},
	{"resize has a status that is not known", func(w *world) {
		w.resizing("Pondering", longAgo)
	}, doctor.ResizeStuck, doctor.Safe, ""},

	{"attributes class is missing", func(w *world) {
		w.modifying(corev1.PersistentVolumeClaimModifyVolumePending)
	}, doctor.ModifyStuck, doctor.Safe, `"volumeAttributesClassName":null`},
	{"attributes class is refused", func(w *world) {
		w.modifying(corev1.PersistentVolumeClaimModifyVolumeInfeasible).Status.CurrentVolumeAttributesClassName = new("slow")
	}, doctor.ModifyStuck, doctor.Safe, `"volumeAttributesClassName":"slow"`},
	{"modification fails", func(w *world) {
		claim := w.modifying(corev1.PersistentVolumeClaimModifyVolumeInProgress)
		setCondition(claim, corev1.PersistentVolumeClaimVolumeModifyVolumeError, justNow, "once in 4 h")
	}, doctor.ModifyStuck, doctor.Safe, "once in 4 h."},
	{"nothing modifies", func(w *world) {
		w.modifying("").Status.ModifyVolumeStatus = nil
	}, doctor.ModifyStuck, doctor.Safe, "its resizer"},
	{"refused modification was taken back", func(w *world) {
		w.modifying(corev1.PersistentVolumeClaimModifyVolumeInfeasible).Spec.VolumeAttributesClassName = nil
	}, "", "", ""},

	{"template has the old size and class", func(w *world) {
		w.template("1Gi", "old")
	}, doctor.TemplateDiffers, doctor.Unaffected,
		"storage 1Gi, and its PVCs have 10Gi; volumeClaimTemplate data has storageClassName old"},
	{"template agrees", func(w *world) { w.template("10Gi", "balanced") }, "", "", ""},
	{"template differs, and an operator owns it", func(w *world) {
		w.template("1Gi", "balanced").OwnerReferences = []metav1.OwnerReference{{Kind: "Postgres", Name: "db"}}
	}, doctor.TemplateDiffers, doctor.Unaffected, "in Postgres db"},
	{"template differs during a rolling update", func(w *world) {
		w.template("1Gi", "balanced").Status.UpdateRevision = "2"
	}, doctor.TemplateDiffers, doctor.Unaffected, "cannot be updated now"},
	{"template's class was deleted", func(w *world) {
		w.template("10Gi", "balanced")
		w.ClassList = nil
	}, doctor.ClassMissing, doctor.Unaffected, "no longer exists"},
	{"template update was cut short", func(w *world) {
		w.TemplateBackups = []corev1.ConfigMap{{ObjectMeta: meta("platter-statefulset-db")}}
	}, doctor.TemplateUpdateUnfinished, doctor.Unaffected, "resize statefulset/db -n shop --update-template"},
	{"quota refuses a replica's PVC", func(w *world) {
		w.StatefulSet("db", 1)
		w.warn(&w.StatefulSets[0], "FailedCreate", "create Claim data-db-0 for Pod db-0 failed error: exceeded quota")
	}, doctor.ClaimMissing, doctor.Unaffected, "exceeded quota"},
}
