package doctor_test

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/internal/doctor"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/internal/state/statetest"
	"github.com/platter-csi/platter/pkg/cloud"
)

var classCases = []findingCase{
	{"waiting for its pod", func(w *world) { w.Claim("data", zoneA).Unbound() }, "", "", ""},
	{"no default", func(w *world) {
		w.WaitingFor(zoneA).Unbound().Claim.Spec.StorageClassName = nil
	}, doctor.NoDefaultClass, doctor.Unaffected, "annotate storageclass balanced"},
	{"empty class", func(w *world) {
		w.WaitingFor(zoneA).Unbound().Claim.Spec.StorageClassName, w.ClassList[0].Annotations = new(""), defaultMark
	}, doctor.EmptyClass, doctor.Unaffected, ""},
	{"missing class", func(w *world) {
		w.WaitingFor(zoneA).Unbound().Claim.Spec.StorageClassName = new("fast")
	}, doctor.ClassMissing, doctor.Unaffected, "fast"},
	{"missing volume", func(w *world) {
		w.WaitingFor(zoneA).Unbound().Claim.Spec.VolumeName = "old"
	}, doctor.VolumeUnavailable, doctor.Unaffected, "does not exist"},
	{"provisioner is silent", func(w *world) {
		w.Claim("data", zoneA).Unbound().Claim.Annotations["volume.kubernetes.io/selected-node"] = "a1"
	}, doctor.NotProvisioned, doctor.Unaffected, ""},
	{"provisioner sends the pod back to the scheduler", func(w *world) {
		w.SentBack("1")
	}, doctor.NotProvisioned, doctor.Unaffected, ""},
	{"old claim of a new pod", func(w *world) { w.SentBack("1").CreationTimestamp = justNow }, "", "", ""},
	{"claim of a pod that no scheduler has tried", func(w *world) {
		w.SentBack("1").Status.Conditions = nil
	}, "", "", ""},
	{"claim of a gated pod", func(w *world) {
		w.SentBack("1").Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "queue"}}
	}, "", "", ""},
	{"claim of a pod that no node has room for", func(w *world) {
		w.SentBack("64")
	}, doctor.NotStorage, doctor.Unaffected, "cpu"},
	{"provisioner has just been asked", func(w *world) {
		claim := w.Claim("data", zoneA).Unbound().Claim
		claim.Annotations["volume.kubernetes.io/selected-node"], claim.CreationTimestamp = "a1", justNow
	}, "", "", ""},
	{"the newest default wins", func(w *world) {
		newer := w.Class("newer", nil)
		w.ClassList[0].Annotations, newer.Annotations, newer.CreationTimestamp = defaultMark, defaultMark, metav1.NewTime(now)
	}, doctor.SeveralDefaults, doctor.Unaffected, "newer wins over balanced"},
	{"of equally old defaults the first by name wins", func(w *world) {
		w.ClassList[0].Annotations, w.Class("another", nil).Annotations = defaultMark, defaultMark
	}, doctor.SeveralDefaults, doctor.Unaffected, "another wins over balanced"},
	{"mistyped parameter", func(w *world) {
		w.Class("fast", map[string]string{"typ": "pd-ssd"})
	}, doctor.BadParameters, doctor.Unaffected, `typ`},
	{"another driver's parameters", func(w *world) {
		w.Class("nfs", map[string]string{"server": "x"}).Provisioner = "nfs.csi.k8s.io"
	}, "", "", ""},
	{"in-tree class", func(w *world) {
		w.Class("old", map[string]string{"zones": zoneA + "," + zoneB, "fsType": "xfs"}).Provisioner = "kubernetes.io/gce-pd"
	}, "", "", ""},
	{"bad in-tree class", func(w *world) {
		w.Class("old", map[string]string{"replication-type": "both"}).Provisioner = "kubernetes.io/gce-pd"
	}, doctor.BadParameters, doctor.Unaffected, "replication-type"},
	{"bad attributes class", func(w *world) {
		w.AttributesClasses = []state.DriverClass{
			{Name: "turbo", Driver: cloud.DefaultDriverName, Parameters: map[string]string{"iops": "many"}},
		}
	}, doctor.BadParameters, doctor.Unaffected, "volumeattributesclass/turbo"},
	{"bad snapshot class", func(w *world) {
		w.SnapshotClasses = []state.DriverClass{
			{Name: "daily", Driver: cloud.DefaultDriverName, Parameters: map[string]string{"snapshot-type": "tape"}},
		}
	}, doctor.BadParameters, doctor.Unaffected, "volumesnapshotclass/daily"},
	{"mistyped disk type", func(w *world) {
		w.Class("a", map[string]string{"type": "pd-sdd"})
	}, doctor.UnknownDiskType, doctor.Unaffected, `"pd-sdd" is none of`},
	{"newer disk type that has a volume", func(w *world) {
		w.Claim("data", zoneA)
		w.ClassList[0].Parameters = map[string]string{"type": "pd-future"}
	}, "", "", ""},
	{"zones that the scheduler cannot see", func(w *world) {
		w.Class("a", map[string]string{"zone": zoneA})
	}, doctor.ZonesHidden, doctor.Unaffected, `"values":["us-central1-a"]`},
	{"zones that it can", func(w *world) {
		w.Class("a", map[string]string{"zone": zoneA}).AllowedTopologies = []corev1.TopologySelectorTerm{
			{
				MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: statetest.ZoneKey, Values: []string{zoneA}}},
			},
		}
	}, "", "", ""},
	{"immediate binding", func(w *world) {
		w.ClassList[0].VolumeBindingMode = nil
	}, doctor.ImmediateBinding, doctor.Unaffected, ""},
	{"zones that capacity tracking shows", func(w *world) {
		w.Class("a", map[string]string{"zone": zoneA})
		w.CSIDrivers = []storagev1.CSIDriver{{
			ObjectMeta: metav1.ObjectMeta{Name: cloud.DefaultDriverName},
			Spec:       storagev1.CSIDriverSpec{StorageCapacity: new(true)},
		}}
	}, "", "", ""},
	{"mistyped keep-after-delete", func(w *world) {
		w.ClassList[0].Annotations = map[string]string{"platter-csi.github.io/keep-after-delete": "a week"}
	}, doctor.BadParameters, doctor.Unaffected, "never expire"},
	{"class allows no zone", func(w *world) {
		w.allowZones(zoneB)
		w.ClassList[0].Parameters["zone"] = zoneA
	}, doctor.BadParameters, doctor.Unaffected, "no zone"},
	{"new PVC has failed to provision", func(w *world) {
		claim := w.Claim("data", zoneA).Unbound().Claim
		claim.CreationTimestamp = justNow
		w.warn(claim, "ProvisioningFailed", "quota SSD_TOTAL_GB exceeded")
	}, doctor.NotProvisioned, doctor.Unaffected, "SSD_TOTAL_GB exceeded."},
	{"restore is under way", func(w *world) {
		w.SentBack("1")
		w.Strays = append(w.Strays, statetest.DiskFor("data", zoneA))
		w.Strays[0].Status = cloud.StatusRestoring
	}, doctor.NotProvisioned, doctor.Unaffected, "being restored"},
	{"class has a mount option that Platter refuses", func(w *world) {
		w.ClassList[0].MountOptions = []string{"loop"}
	}, doctor.DiffersUnderPlatter, doctor.Unaffected, "loop"},
	{"PV is mounted otherwise after a switch", func(w *world) {
		w.Claim("data", zoneA).Volume.Spec.CSI.ReadOnly = true
	}, doctor.DiffersUnderPlatter, doctor.Safe, "norecovery"},
	{"the same PV once Platter runs", func(w *world) {
		w.Claim("data", zoneA).Volume.Spec.CSI.ReadOnly = true
		w.Pod("platter-node", "a1", "0").Labels = map[string]string{
			"app.kubernetes.io/name": "platter", "app.kubernetes.io/component": "node",
		}
	}, "", "", ""},
	{"kernels are too old", func(w *world) {
		w.Node("a1").Status.NodeInfo.KernelVersion, w.Node("b1").Status.NodeInfo.KernelVersion = "5.4.0", "5.4.0"
	}, doctor.DiffersUnderPlatter, doctor.Unaffected, "for 2 nodes"},
}
