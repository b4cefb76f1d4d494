package doctor_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/doctor"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/internal/state/statetest"
	"github.com/platter-csi/platter/pkg/cloud"
)

var defaultMark = map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}

// findingCase is a world with the nodes a1 and b1, and the only finding in it, if any.
type findingCase struct {
	name  string
	build func(*statetest.World)
	code  doctor.Code
	data  doctor.Safety
	// text is in the cause, the data's detail or the command.
	text string
}

var dataCases = []findingCase{
	{"healthy", func(w *statetest.World) { w.Replica("db-0", "a1", statetest.ZoneA) }, "", "", ""},
	{"lost, disk exists", func(w *statetest.World) { w.WaitingFor(statetest.ZoneA).Lost() }, doctor.ClaimLost, doctor.Safe, "kubectl platter adopt pvc/data-db-0 -n shop"},
	{"lost, in-tree", func(w *statetest.World) { w.WaitingFor(statetest.ZoneA).InTree().Lost() }, doctor.ClaimLost, doctor.Safe, "exists in us-central1-a"},
	{"lost, disk without tags", func(w *statetest.World) {
		v := w.WaitingFor(statetest.ZoneA).Lost()
		v.Disk.ID.Name, v.Disk.Tags = "pvc-data-db-0", cloud.Tags{CreatedBy: cloud.DefaultDriverName}
	}, doctor.ClaimLost, doctor.Safe, "disk pvc-data-db-0 exists"},
	{"lost after a move", func(w *statetest.World) {
		v := w.WaitingFor(statetest.ZoneA).Lost()
		v.Disk.Tags, v.Claim.Annotations[v1alpha1.DiskAnnotation] = cloud.Tags{}, v.Disk.ID.String()
	}, doctor.ClaimLost, doctor.Safe, "adopt"},
	{"lost, disk gone", func(w *statetest.World) { w.WaitingFor(statetest.ZoneA).Lost().Disk = nil }, doctor.ClaimLost, doctor.Lost, "gcloud compute snapshots list"},
	{"lost, only another cluster's disk", func(w *statetest.World) { w.WaitingFor(statetest.ZoneA).Lost().Disk.Tags.ClusterID = "theirs" }, doctor.ClaimLost, doctor.Lost, ""},
	{"lost, two disks", func(w *statetest.World) {
		w.WaitingFor(statetest.ZoneA).Lost()
		w.Strays = append(w.Strays, statetest.DiskFor("data-db-0", statetest.ZoneB))
	}, doctor.ClaimLost, doctor.Unverified, "--disk DISK"},
	{"lost, zone unreachable", func(w *statetest.World) {
		w.WaitingFor(statetest.ZoneA).Lost()
		w.Unreachable = []string{"zones/" + statetest.ZoneA}
	}, doctor.ClaimLost, doctor.Unverified, ""},
	{"lost, no cloud", func(w *statetest.World) { w.WaitingFor(statetest.ZoneA).Lost(); w.Offline = true }, doctor.ClaimLost, doctor.Unverified, ""},
	{"lost, made by hand", func(w *statetest.World) {
		v := w.WaitingFor(statetest.ZoneA).Lost()
		v.Claim.Spec.VolumeName, v.Disk.Tags = "by-hand", cloud.Tags{}
	}, doctor.ClaimLost, doctor.Unverified, ""},
	{"lost to another claim", func(w *statetest.World) {
		v := w.WaitingFor(statetest.ZoneA)
		v.Claim.Status.Phase, v.Volume.Spec.ClaimRef.UID = corev1.ClaimLost, "other"
	}, doctor.ClaimLost, doctor.Safe, "does not name this claim"},

	{"disk gone", func(w *statetest.World) { w.WaitingFor(statetest.ZoneA).Disk = nil }, doctor.DiskGone, doctor.Lost, "--project sandbox"},
	{"in-tree disk gone", func(w *statetest.World) { w.WaitingFor(statetest.ZoneA).InTree().Disk = nil }, doctor.DiskGone, doctor.Lost, "--project sandbox"},
	{"a namesake in another zone is not the disk", func(w *statetest.World) { w.WaitingFor(statetest.ZoneA).Disk.ID.Zone = statetest.ZoneB }, doctor.DiskGone, doctor.Lost, ""},
	{"zone unreachable", func(w *statetest.World) {
		w.WaitingFor(statetest.ZoneA)
		w.Unreachable = []string{"zones/" + statetest.ZoneA}
	}, "", "", ""},
	{"region unreachable", func(w *statetest.World) {
		w.Claim("data", statetest.ZoneA, statetest.ZoneB)
		w.Unreachable = []string{"regions/us-central1"}
	}, "", "", ""},
	{"in-tree volume of unknown zone, some zone unreachable", func(w *statetest.World) {
		w.Claim("data", statetest.ZoneC).InTree().Volume.Labels, w.Unreachable = nil, []string{"zones/" + statetest.ZoneC}
	}, "", "", ""},
	{"project not listed", func(w *statetest.World) {
		w.WaitingFor(statetest.ZoneA).Volume.Spec.CSI.VolumeHandle = "projects/other/zones/us-central1-a/disks/d"
	}, "", "", ""},

	{"missing claim", func(w *statetest.World) { w.Pod("db-0", "", "1", "data-db-0") }, doctor.ClaimMissing, doctor.Unverified, "data-db-0"},
	{"missing claim, volume kept", func(w *statetest.World) { w.WaitingFor(statetest.ZoneA).Released(corev1.PersistentVolumeReclaimRetain) }, doctor.ClaimMissing, doctor.Safe, `"uid":null`},
	{"missing claim, volume going", func(w *statetest.World) { w.WaitingFor(statetest.ZoneA).Released(corev1.PersistentVolumeReclaimDelete) }, doctor.ClaimMissing, doctor.AtRisk, "Retain"},
	{"terminating claim", func(w *statetest.World) { w.WaitingFor(statetest.ZoneA).Claim.DeletionTimestamp = &statetest.LongAgo }, doctor.ClaimTerminating, doctor.AtRisk, "Retain"},
	{"terminating volume", func(w *statetest.World) {
		w.Claim("data", statetest.ZoneA).Volume.DeletionTimestamp = &statetest.LongAgo
	}, doctor.VolumeTerminating, doctor.Safe, "Retain"},
	{"claim on its way out", func(w *statetest.World) {
		w.Claim("data", statetest.ZoneA).Claim.DeletionTimestamp = new(metav1.NewTime(statetest.Now))
	}, "", "", ""},
	{"claim fenced by a move", func(w *statetest.World) {
		v := w.WaitingFor(statetest.ZoneA)
		v.Claim.DeletionTimestamp = &statetest.LongAgo
		w.AddMove(v1alpha1.Copying, "data-db-0", v.Disk.ID, cloud.DiskID{})
	}, doctor.BeingMoved, doctor.Unaffected, "volumemove to-b"},
	{"claim deleted after its move", func(w *statetest.World) {
		v := w.WaitingFor(statetest.ZoneA)
		v.Claim.DeletionTimestamp = &statetest.LongAgo
		w.AddMove(v1alpha1.Moved, "data-db-0", v.Disk.ID, cloud.DiskID{})
	}, doctor.ClaimTerminating, doctor.AtRisk, ""},
}

var placeCases = []findingCase{
	{"about to be scheduled", func(w *statetest.World) { w.WaitingFor(statetest.ZoneA) }, "", "", ""},
	{"empty zone", func(w *statetest.World) { w.WaitingFor(statetest.ZoneC) }, doctor.NoNodeFits, doctor.Safe, "move pvc/data-db-0 -n shop --to-zone us-central1-a"},
	{"empty zone, no cloud", func(w *statetest.World) { w.WaitingFor(statetest.ZoneC).InTree(); w.Offline = true }, doctor.NoNodeFits, doctor.Unverified, "is in us-central1-c"},
	{"cordoned zone", func(w *statetest.World) { w.WaitingFor(statetest.ZoneA); w.Node("a1").Spec.Unschedulable = true }, doctor.NoNodeFits, doctor.Safe, "--to-zone us-central1-b"},
	{"cordoned node", func(w *statetest.World) { w.WaitingFor(statetest.ZoneA); w.Node("a1").Spec.Unschedulable = true }, doctor.NoNodeFits, doctor.Safe, "Uncordon a1 if it is to stay. Otherwise add"},
	{"driver not registered", func(w *statetest.World) {
		w.WaitingFor(statetest.ZoneA)
		delete(w.Node("a1").Labels, statetest.ZoneKey)
	}, doctor.NoNodeFits, doctor.Safe, "has not registered"},
	{"local volume of a node that is gone", func(w *statetest.World) { w.WaitingFor(statetest.ZoneA).Local("a9") }, doctor.NoNodeFits, doctor.Unverified, "is on a9"},
	{"idle claim in an empty zone", func(w *statetest.World) { w.Claim("data", statetest.ZoneC) }, doctor.NoNodeFits, doctor.Safe, "No pod uses"},
	{"too large for any node", func(w *statetest.World) { w.Claim("data", statetest.ZoneA); w.Pod("db-0", "", "64", "data") }, doctor.NotStorage, doctor.Unaffected, "cpu"},
	{"no CPU in its zone", func(w *statetest.World) { w.WaitingFor(statetest.ZoneA); w.Pod("big-0", "a1", "4") }, doctor.NotStorage, doctor.Unaffected, "cpu"},
	{"selector that matches nothing", func(w *statetest.World) {
		w.WaitingFor(statetest.ZoneA)
		w.PodList[0].Spec.NodeSelector = map[string]string{"pool": "gpu"}
	}, doctor.NotStorage, doctor.Unaffected, "selector"},
	{"no CPU and no volume", func(w *statetest.World) { w.Pod("web-0", "", "64") }, "", "", ""},
	{"attach limit", func(w *statetest.World) {
		w.WaitingFor(statetest.ZoneA)
		w.LimitAttachments("a1", 1)
		w.Replica("other-0", "a1", statetest.ZoneA)
	}, doctor.AttachLimit, doctor.Safe, "a1"},
	{"split zones", func(w *statetest.World) {
		w.Claim("data", statetest.ZoneC)
		w.Claim("logs", statetest.ZoneB)
		w.Pod("db-0", "", "1", "data", "logs")
	}, doctor.SplitZones, doctor.Safe, "move pvc/data -n shop --to-zone us-central1-b"},
	{"regional and zonal disk that overlap", func(w *statetest.World) {
		w.Claim("data", statetest.ZoneA, statetest.ZoneB)
		w.Claim("logs", statetest.ZoneB)
		w.Pod("db-0", "", "1", "data", "logs")
	}, "", "", ""},
	{"refused type", func(w *statetest.World) {
		w.WaitingFor(statetest.ZoneA)
		w.Class("fast", map[string]string{"type": "hyperdisk-balanced"})
		w.PodList[0].Spec.NodeName, w.Node("a1").Labels[corev1.LabelInstanceTypeStable] = "a1", "c4-standard-4"
	}, doctor.DiskTypeRefused, doctor.Safe, "--to-class fast"},
	{"class replaced by one of another type", func(w *statetest.World) {
		w.WaitingFor(statetest.ZoneA)
		w.Offline, w.ClassList[0].CreationTimestamp, w.Node("a1").Labels[corev1.LabelInstanceTypeStable] = true, metav1.NewTime(statetest.Now), "c4-standard-4"
	}, "", "", ""},
	{"scheduled into the wrong zone", func(w *statetest.World) {
		w.WaitingFor(statetest.ZoneA).Volume.Spec.NodeAffinity = nil
		w.PodList[0].Spec.NodeName = "b1"
	}, doctor.WrongZone, doctor.Safe, "b1"},
	{"dead node", func(w *statetest.World) {
		_, v := w.Replica("db-0", "a1", statetest.ZoneA)
		w.Attach(v, "a1")
		w.Node("a1").Status.Conditions[0].Status = corev1.ConditionUnknown
	}, doctor.HeldByDeadNode, doctor.Safe, "kubectl taint node a1 node.kubernetes.io/out-of-service"},
	{"deleted node", func(w *statetest.World) { w.Attach(w.WaitingFor(statetest.ZoneA), "a9") }, doctor.HeldByDeadNode, doctor.Safe, "describe volumeattachment"},
	{"machine outside the cluster", func(w *statetest.World) {
		w.WaitingFor(statetest.ZoneA).Disk.Users = []cloud.InstanceID{{Project: statetest.Project, Zone: statetest.ZoneA, Name: "debug"}}
	}, doctor.HeldByStranger, doctor.Safe, "detach-disk debug"},
	{"attaching to a live node", func(w *statetest.World) {
		w.WaitingFor(statetest.ZoneA).Disk.Users = []cloud.InstanceID{{Project: statetest.Project, Zone: statetest.ZoneA, Name: "a1"}}
	}, "", "", ""},
	{"replicas in one zone", func(w *statetest.World) { w.ReplicasIn(statetest.ZoneA, statetest.ZoneA, statetest.ZoneA) }, doctor.ReplicasShareZone, doctor.Unaffected, "pvc/data-db-2 -n shop --to-zone us-central1-b"},
	{"replicas as even as two zones allow", func(w *statetest.World) { w.ReplicasIn(statetest.ZoneA, statetest.ZoneB, statetest.ZoneA) }, "", "", ""},
	{"one replica and an old claim", func(w *statetest.World) { w.ReplicasIn(statetest.ZoneA); w.Claim("data-db-1", statetest.ZoneA) }, "", "", ""},
}

var nodeCases = []findingCase{
	{"driver uninstalled", func(w *statetest.World) {
		w.Starting()
		w.Replica("db-1", "b1", statetest.ZoneB)
		w.WithoutDriver("a1", "b1")
	}, doctor.DriverMissing, doctor.Unaffected, "No node"},
	{"driver never installed", func(w *statetest.World) { w.Claim("data", statetest.ZoneA).Unbound(); w.WithoutDriver("a1", "b1") }, doctor.DriverMissing, doctor.Unaffected, "No node"},
	{"driver only on a node that is gone", func(w *statetest.World) {
		w.Claim("data", statetest.ZoneA).InTree()
		w.WithoutDriver("a1")
		w.LimitAttachments("a9", 9)
	}, doctor.DriverMissing, doctor.Unaffected, "No node"},
	{"driver not needed", func(w *statetest.World) { w.Claim("data", statetest.ZoneA).Local("a1"); w.WithoutDriver("a1", "b1") }, "", "", ""},
	{"driver not on the pod's node", func(w *statetest.World) { w.Starting(); w.WithoutDriver("a1"); w.LimitAttachments("b1", 9) }, doctor.DriverMissing, doctor.Safe, "spec.nodeName=a1"},
	{"driver not on another node", func(w *statetest.World) { w.Starting(); w.WithoutDriver("b1"); w.LimitAttachments("a1", 9) }, "", "", ""},

	{"attach under way", func(w *statetest.World) { w.Attaching(statetest.JustNow) }, "", "", ""},
	{"attach never tried", func(w *statetest.World) { w.Attaching(statetest.LongAgo) }, doctor.AttachStuck, doctor.Safe, "controller is running"},
	{"attach fails", func(w *statetest.World) {
		w.Attaching(statetest.JustNow).Status.AttachError = &storagev1.VolumeError{Message: "key\nis disabled"}
	}, doctor.AttachStuck, doctor.Safe, "attached to a1. The last try failed: key is disabled"},
	{"attach fails because a stranger has the disk", func(w *statetest.World) {
		w.Attaching(statetest.LongAgo).Status.AttachError = &storagev1.VolumeError{Message: "in use"}
		w.Stored[0].Disk.Users = []cloud.InstanceID{{Project: statetest.Project, Zone: statetest.ZoneA, Name: "debug"}}
	}, doctor.HeldByStranger, doctor.Safe, ""},
	{"detach fails", func(w *statetest.World) {
		a := w.Attaching(statetest.LongAgo)
		a.Spec.NodeName, a.DeletionTimestamp, a.Status = "b1", &statetest.JustNow, storagev1.VolumeAttachmentStatus{Attached: true, DetachError: &storagev1.VolumeError{}}
	}, doctor.AttachStuck, doctor.Safe, "detached from b1"},

	{"mount under way", func(w *statetest.World) { w.Mounting(statetest.JustNow) }, "", "", ""},
	{"mount takes long", func(w *statetest.World) { w.Mounting(statetest.LongAgo) }, doctor.NotMounted, doctor.Safe, "describe pod/db-0"},
	{"image pull takes long", func(w *statetest.World) { w.Mounting(statetest.LongAgo).Status = corev1.ConditionTrue }, "", "", ""},

	{"claim in use on another node", func(w *statetest.World) { w.Rival("b1") }, doctor.HeldByOtherPod, doctor.Safe, "one node can use the claim data-db-0, and pod old-0 has it on b1"},
	{"claim in use on the same node", func(w *statetest.World) { w.Rival("a1") }, "", "", ""},
	{"claim about to be free", func(w *statetest.World) { w.Rival("b1").DeletionTimestamp = &statetest.JustNow }, "", "", ""},
	{"claim of a pod that does not stop", func(w *statetest.World) { w.Rival("b1").DeletionTimestamp = &statetest.LongAgo }, doctor.HeldByOtherPod, doctor.Safe, "pod/old-0"},
	{"claim for many nodes", func(w *statetest.World) {
		w.Rival("b1")
		w.Stored[0].Volume.Spec.AccessModes[0] = corev1.ReadOnlyMany
	}, "", "", ""},
	{"claim for one pod", func(w *statetest.World) {
		w.Rival("a1")
		w.PodList[0].Spec.NodeName, w.Stored[0].Claim.Spec.AccessModes = "", []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOncePod}
	}, doctor.HeldByOtherPod, doctor.Safe, "Only one pod"},
}

var classCases = []findingCase{
	{"waiting for its pod", func(w *statetest.World) { w.Claim("data", statetest.ZoneA).Unbound() }, "", "", ""},
	{"no default", func(w *statetest.World) { w.WaitingFor(statetest.ZoneA).Unbound().Claim.Spec.StorageClassName = nil }, doctor.NoDefaultClass, doctor.Unaffected, "annotate storageclass balanced"},
	{"empty class", func(w *statetest.World) {
		w.WaitingFor(statetest.ZoneA).Unbound().Claim.Spec.StorageClassName, w.ClassList[0].Annotations = new(""), defaultMark
	}, doctor.EmptyClass, doctor.Unaffected, ""},
	{"missing class", func(w *statetest.World) {
		w.WaitingFor(statetest.ZoneA).Unbound().Claim.Spec.StorageClassName = new("fast")
	}, doctor.ClassMissing, doctor.Unaffected, "fast"},
	{"missing volume", func(w *statetest.World) { w.WaitingFor(statetest.ZoneA).Unbound().Claim.Spec.VolumeName = "old" }, doctor.VolumeUnavailable, doctor.Unaffected, "does not exist"},
	{"provisioner is silent", func(w *statetest.World) {
		w.Claim("data", statetest.ZoneA).Unbound().Claim.Annotations["volume.kubernetes.io/selected-node"] = "a1"
	}, doctor.NotProvisioned, doctor.Unaffected, ""},
	{"provisioner sends the pod back to the scheduler", func(w *statetest.World) { w.SentBack("1") }, doctor.NotProvisioned, doctor.Unaffected, ""},
	{"old claim of a new pod", func(w *statetest.World) { w.SentBack("1").CreationTimestamp = statetest.JustNow }, "", "", ""},
	{"claim of a pod that no scheduler has tried", func(w *statetest.World) { w.SentBack("1").Status.Conditions = nil }, "", "", ""},
	{"claim of a gated pod", func(w *statetest.World) {
		w.SentBack("1").Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "queue"}}
	}, "", "", ""},
	{"claim of a pod that no node has room for", func(w *statetest.World) { w.SentBack("64") }, doctor.NotStorage, doctor.Unaffected, "cpu"},
	{"provisioner has just been asked", func(w *statetest.World) {
		claim := w.Claim("data", statetest.ZoneA).Unbound().Claim
		claim.Annotations["volume.kubernetes.io/selected-node"], claim.CreationTimestamp = "a1", statetest.JustNow
	}, "", "", ""},
	{"the newest default wins", func(w *statetest.World) {
		newer := w.Class("newer", nil)
		w.ClassList[0].Annotations, newer.Annotations, newer.CreationTimestamp = defaultMark, defaultMark, metav1.NewTime(statetest.Now)
	}, doctor.SeveralDefaults, doctor.Unaffected, "newer wins over balanced"},
	{"of equally old defaults the first by name wins", func(w *statetest.World) {
		w.ClassList[0].Annotations, w.Class("another", nil).Annotations = defaultMark, defaultMark
	}, doctor.SeveralDefaults, doctor.Unaffected, "another wins over balanced"},
	{"mistyped parameter", func(w *statetest.World) { w.Class("fast", map[string]string{"typ": "pd-ssd"}) }, doctor.BadParameters, doctor.Unaffected, `typ`},
	{"another driver's parameters", func(w *statetest.World) {
		w.Class("nfs", map[string]string{"server": "x"}).Provisioner = "nfs.csi.k8s.io"
	}, "", "", ""},
	{"in-tree class", func(w *statetest.World) {
		w.Class("old", map[string]string{"zones": statetest.ZoneA + "," + statetest.ZoneB, "fsType": "xfs"}).Provisioner = "kubernetes.io/gce-pd"
	}, "", "", ""},
	{"bad in-tree class", func(w *statetest.World) {
		w.Class("old", map[string]string{"replication-type": "both"}).Provisioner = "kubernetes.io/gce-pd"
	}, doctor.BadParameters, doctor.Unaffected, "replication-type"},
	{"bad attributes class", func(w *statetest.World) {
		w.AttributesClasses = []state.DriverClass{{Name: "turbo", Driver: cloud.DefaultDriverName, Parameters: map[string]string{"iops": "many"}}}
	}, doctor.BadParameters, doctor.Unaffected, "volumeattributesclass/turbo"},
	{"bad snapshot class", func(w *statetest.World) {
		w.SnapshotClasses = []state.DriverClass{{Name: "daily", Driver: cloud.DefaultDriverName, Parameters: map[string]string{"snapshot-type": "tape"}}}
	}, doctor.BadParameters, doctor.Unaffected, "volumesnapshotclass/daily"},
	{"mistyped disk type", func(w *statetest.World) { w.Class("a", map[string]string{"type": "pd-sdd"}) }, doctor.UnknownDiskType, doctor.Unaffected, `"pd-sdd" is none of`},
	{"newer disk type that has a volume", func(w *statetest.World) {
		w.Claim("data", statetest.ZoneA)
		w.ClassList[0].Parameters = map[string]string{"type": "pd-future"}
	}, "", "", ""},
	{"zones that the scheduler cannot see", func(w *statetest.World) { w.Class("a", map[string]string{"zone": statetest.ZoneA}) }, doctor.ZonesHidden, doctor.Unaffected, "sends to us-central1-b"},
	{"zones that it can", func(w *statetest.World) {
		w.Class("a", map[string]string{"zone": statetest.ZoneA}).AllowedTopologies = []corev1.TopologySelectorTerm{
			{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: statetest.ZoneKey, Values: []string{statetest.ZoneA}}}},
		}
	}, "", "", ""},
	{"immediate binding", func(w *statetest.World) { w.ClassList[0].VolumeBindingMode = nil }, doctor.ImmediateBinding, doctor.Unaffected, ""},
}

var findingCases = slices.Concat(dataCases, placeCases, nodeCases, classCases)

func TestFindings(t *testing.T) {
	for _, c := range findingCases {
		t.Run(c.name, func(t *testing.T) {
			w := statetest.NewWorld("a1", "b1")
			c.build(w)
			findings, err := doctor.Diagnose(w.State(), kube.Ref{})
			if err != nil || len(findings) != min(len(c.code), 1) {
				t.Fatalf("got %+v and error %v, want only %q", findings, err, c.code)
			}
			for _, f := range findings {
				if f.Code != c.code || f.Data.Safety != c.data || !strings.Contains(f.Cause+f.Data.Detail+f.Next.Advice+f.Next.Command, c.text) {
					t.Errorf("got %+v, want %s with data %s and the text %q", f, c.code, c.data, c.text)
				}
				if f.Cause == "" || f.Next.Advice == "" || f.Next.Command == "" || (f.Severity == doctor.Note) != (f.Code == doctor.NotStorage || f.Code == doctor.BeingMoved) {
					t.Errorf("%+v lacks a cause or a next step, or has the wrong severity", f)
				}
			}
		})
	}
}

func TestPodThatAMoveStoppedCanBeAskedAbout(t *testing.T) {
	w := statetest.NewWorld("a1")
	v := w.Claim("data-db-0", statetest.ZoneA)
	v.Claim.DeletionTimestamp = &statetest.LongAgo
	w.AddMove(v1alpha1.Copying, "data-db-0", v.Disk.ID, cloud.DiskID{})
	w.Moves[0].Status.Replica.Pod = "db-0"
	findings, err := doctor.Diagnose(w.State(), kube.Ref{Kind: kube.KindPod, Namespace: statetest.Namespace, Name: "db-0"})
	if err != nil || len(findings) != 1 || findings[0].Code != doctor.BeingMoved {
		t.Errorf("got %+v and error %v, want only %s", findings, err, doctor.BeingMoved)
	}
}

func TestTargetLimitsFindings(t *testing.T) {
	w := statetest.NewWorld("a1")
	w.StatefulSet("db", 2)
	w.WaitingFor(statetest.ZoneA).Lost()
	w.Claim("data-db-1", statetest.ZoneA).Disk = nil // a replica without a pod
	w.Pod("other-0", "", "1", "absent")
	w.Class("unused", map[string]string{"typ": "pd-ssd"})
	for target, want := range map[kube.Ref]string{
		{Kind: kube.KindPod, Namespace: statetest.Namespace, Name: "db-0"}:        "[ClaimLost]",
		{Kind: kube.KindClaim, Namespace: statetest.Namespace, Name: "data-db-1"}: "[DiskGone]",
		{Kind: kube.KindClaim, Namespace: statetest.Namespace, Name: "absent"}:    "[ClaimMissing]",
		{Kind: kube.KindStatefulSet, Namespace: statetest.Namespace, Name: "db"}:  "[ClaimLost DiskGone]",
		{Namespace: statetest.Namespace}:                                          "[BadParameters ClaimLost DiskGone ClaimMissing]",
		{Namespace: "kube-system"}:                                                "[BadParameters]",
	} {
		findings, err := doctor.Diagnose(w.State(), target)
		var codes []doctor.Code
		for _, f := range findings {
			codes = append(codes, f.Code)
		}
		if got := fmt.Sprint(codes); got != want || err != nil {
			t.Errorf("%v: got %s and error %v, want %s", target, got, err, want)
		}
	}
	if _, err := doctor.Diagnose(w.State(), kube.Ref{Kind: kube.KindPod, Namespace: "kube-system", Name: "db-0"}); err == nil {
		t.Error("a pod that does not exist passed as healthy")
	}
}

func TestEveryFindingIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/kubectl-platter.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range findingCases {
		if c.code != "" && !strings.Contains(string(page), "| `"+string(c.code)+"` |") {
			t.Errorf("docs/kubectl-platter.md has no row for %s", c.code)
		}
	}
}
