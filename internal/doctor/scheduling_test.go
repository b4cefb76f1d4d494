package doctor_test

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/internal/doctor"
	"github.com/platter-csi/platter/internal/state/statetest"
	"github.com/platter-csi/platter/pkg/cloud"
)

func (w *world) allowZones(zones ...string) {
	w.ClassList[0].AllowedTopologies = []corev1.TopologySelectorTerm{
		{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: statetest.ZoneKey, Values: zones}}},
	}
}

var placeCases = []findingCase{
	{"about to be scheduled", func(w *world) { w.WaitingFor(zoneA) }, "", "", ""},
	{"empty zone", func(w *world) {
		w.WaitingFor(zoneC)
	}, doctor.NoNodeFits, doctor.Safe, "move pvc/data-db-0 -n shop --to-zone us-central1-a"},
	{"empty zone, no cloud", func(w *world) {
		w.WaitingFor(zoneC).InTree()
		w.Offline = true
	}, doctor.NoNodeFits, doctor.Unverified, "is in us-central1-c"},
	{"cordoned zone", func(w *world) {
		w.WaitingFor(zoneA)
		w.Node("a1").Spec.Unschedulable = true
	}, doctor.NoNodeFits, doctor.Safe, "--to-zone us-central1-b"},
	{"cordoned node", func(w *world) {
		w.WaitingFor(zoneA)
		w.Node("a1").Spec.Unschedulable = true
	}, doctor.NoNodeFits, doctor.Safe, "Uncordon a1 if it is to stay. Add a node"},
	{"driver not registered", func(w *world) {
		w.WaitingFor(zoneA)
		delete(w.Node("a1").Labels, statetest.ZoneKey)
	}, doctor.NoNodeFits, doctor.Safe, "has not registered"},
	{"local volume of a node that is gone", func(w *world) {
		w.WaitingFor(zoneA).Local("a9")
	}, doctor.NoNodeFits, doctor.Unverified, "is on a9"},
	{"idle claim in an empty zone", func(w *world) {
		w.Claim("data", zoneC)
	}, doctor.NoNodeFits, doctor.Safe, "No pod uses"},
	{"too large for any node", func(w *world) {
		w.Claim("data", zoneA)
		w.Pod("db-0", "", "64", "data")
	}, doctor.NotStorage, doctor.Unaffected, "cpu"},
	{"no CPU in its zone", func(w *world) {
		w.WaitingFor(zoneA)
		w.Pod("big-0", "a1", "4")
	}, doctor.NotStorage, doctor.Unaffected, "cpu"},
	{"selector that matches nothing", func(w *world) {
		w.WaitingFor(zoneA)
		w.PodList[0].Spec.NodeSelector = map[string]string{"pool": "gpu"}
	}, doctor.NotStorage, doctor.Unaffected, "selector"},
	{"no CPU and no volume", func(w *world) { w.Pod("web-0", "", "64") }, "", "", ""},
	{"attach limit", func(w *world) {
		w.WaitingFor(zoneA)
		w.LimitAttachments("a1", 1)
		w.Replica("other-0", "a1", zoneA)
	}, doctor.AttachLimit, doctor.Safe, "a1"},
	{"near the limit of Hyperdisks", func(w *world) { w.hyperdisksOnH3(6, 127) }, doctor.HyperdiskLimit, doctor.Unaffected,
		"override=8"},
	{"far from the limit of Hyperdisks", func(w *world) { w.hyperdisksOnH3(5, 127) }, "", "", ""},
	{"limit of Hyperdisks known to the scheduler", func(w *world) { w.hyperdisksOnH3(6, 8) }, "", "", ""},
	{"split zones", func(w *world) {
		w.Claim("data", zoneC)
		w.Claim("logs", zoneB)
		w.Pod("db-0", "", "1", "data", "logs")
	}, doctor.SplitZones, doctor.Safe, "move pvc/data -n shop --to-zone us-central1-b"},
	{"regional and zonal disk that overlap", func(w *world) {
		w.Claim("data", zoneA, zoneB)
		w.Claim("logs", zoneB)
		w.Pod("db-0", "", "1", "data", "logs")
	}, "", "", ""},
	{"refused type", func(w *world) {
		w.WaitingFor(zoneA)
		w.Class("fast", map[string]string{"type": "hyperdisk-balanced"})
		w.PodList[0].Spec.NodeName, w.Node("a1").Labels[corev1.LabelInstanceTypeStable] = "a1", "c4-standard-4"
	}, doctor.DiskTypeRefused, doctor.Safe, "--to-class fast"},
	{"class replaced by one of another type", func(w *world) {
		w.WaitingFor(zoneA)
		w.Offline, w.ClassList[0].CreationTimestamp = true, metav1.NewTime(now)
		w.Node("a1").Labels[corev1.LabelInstanceTypeStable] = "c4-standard-4"
	}, "", "", ""},
	{"scheduled into the wrong zone", func(w *world) {
		w.WaitingFor(zoneA).Volume.Spec.NodeAffinity = nil
		w.PodList[0].Spec.NodeName = "b1"
	}, doctor.WrongZone, doctor.Safe, "b1"},
	{"dead node", func(w *world) {
		_, v := w.Replica("db-0", "a1", zoneA)
		w.Attach(v, "a1")
		w.Node("a1").Status.Conditions[0].Status = corev1.ConditionUnknown
	}, doctor.HeldByDeadNode, doctor.Safe, "kubectl taint node a1 node.kubernetes.io/out-of-service"},
	{"regional disk that has failed over from a dead node", func(w *world) {
		_, v := w.Replica("db-0", "b1", zoneA, zoneB)
		w.Attach(v, "a1")
		old := &w.Attachments[len(w.Attachments)-1]
		old.Name, old.DeletionTimestamp = "old", &v.Volume.CreationTimestamp
		old.Status.DetachError = &storagev1.VolumeError{Message: "the zone does not answer"}
		w.Attach(v, "b1")
		w.Node("a1").Status.Conditions[0].Status = corev1.ConditionUnknown
	}, doctor.AttachStuck, doctor.Safe, "failed over from a1 to b1"},
	{"deleted node", func(w *world) {
		w.Attach(w.WaitingFor(zoneA), "a9")
	}, doctor.HeldByDeadNode, doctor.Safe, "describe volumeattachment/"},
	{"machine outside the cluster", func(w *world) {
		w.WaitingFor(zoneA).Disk.Users = []cloud.InstanceID{{Project: project, Zone: zoneA, Name: "debug"}}
	}, doctor.HeldByStranger, doctor.Safe, "detach-disk debug"},
	{"attaching to a live node", func(w *world) {
		w.WaitingFor(zoneA).Disk.Users = []cloud.InstanceID{{Project: project, Zone: zoneA, Name: "a1"}}
	}, "", "", ""},
	{"replicas in one zone", func(w *world) {
		w.ReplicasIn(zoneA, zoneA, zoneA)
	}, doctor.ReplicasShareZone, doctor.Unaffected, "pvc/data-db-2 -n shop --to-zone us-central1-b"},
	{"replicas as even as two zones allow", func(w *world) { w.ReplicasIn(zoneA, zoneB, zoneA) }, "", "", ""},
	{"one replica and an old claim", func(w *world) { w.ReplicasIn(zoneA); w.Claim("data-db-1", zoneA) }, "", "", ""},
	{"empty zone, and the class forbids the first other", func(w *world) {
		w.WaitingFor(zoneC)
		w.allowZones(zoneB, zoneC)
	}, doctor.NoNodeFits, doctor.Safe, "--to-zone us-central1-b"},
	{"empty zone, and the class forbids every other", func(w *world) {
		w.WaitingFor(zoneC)
		w.allowZones(zoneC)
	}, doctor.NoNodeFits, doctor.Safe, "A move would be refused"},
	{"empty zone, no recovery controller", func(w *world) {
		w.WaitingFor(zoneC)
		w.Leases = nil
	}, doctor.NoNodeFits, doctor.Safe, "--dry-run"},
	{"node is down with its whole zone", func(w *world) {
		_, v := w.Replica("db-0", "a1", zoneA)
		w.Attach(v, "a1")
		w.Node("a1").Status.Conditions[0].Status, w.Unreachable = corev1.ConditionUnknown, []string{"zones/" + zoneA}
	}, doctor.HeldByDeadNode, doctor.Unverified, "evacuate --zone us-central1-a -n shop --from-backup --dry-run"},
	{"idle PVC, and the first zone is cordoned", func(w *world) {
		w.Claim("data", zoneC)
		w.Node("a1").Spec.Unschedulable = true
	}, doctor.NoNodeFits, doctor.Safe, "--to-zone us-central1-b"},
	{"replicas in one zone, since the other was evacuated", func(w *world) {
		w.ReplicasIn(zoneA, zoneA, zoneA)
		w.Node("b1").Spec.Unschedulable = true
	}, "", "", ""},
	{"replicas in the one zone that their class allows", func(w *world) {
		w.ReplicasIn(zoneA, zoneA, zoneA)
		w.allowZones(zoneA)
	}, "", "", ""},
	{"scheduler refuses for a reason that is not known", func(w *world) {
		w.WaitingFor(zoneA)
		w.PodList[0].Status.Conditions = []corev1.PodCondition{
			{Type: corev1.PodScheduled, LastTransitionTime: longAgo, Message: "did not have enough free storage"},
		}
	}, doctor.Stuck, doctor.Safe, "says: did not have enough free storage."},
}

func (w *world) hyperdisksOnH3(disks int, attachLimit int32) {
	w.Node("a1").Labels[corev1.LabelInstanceTypeStable] = "h3-standard-88"
	w.LimitAttachments("a1", attachLimit)
	var claims []string
	for i := range disks {
		claims = append(claims, fmt.Sprint("data-", i))
		w.Claim(claims[i], zoneA).Disk.Type = "hyperdisk-balanced"
	}
	w.Pod("db-0", "a1", "1", claims...)
}
