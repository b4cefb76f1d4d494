package claims_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/claims"
	"github.com/platter-csi/platter/pkg/cloud"
)

var defaultMark = map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}

func (w *world) statefulSet(name string, replicas int32) {
	w.StatefulSets = append(w.StatefulSets, appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: namespace},
		Spec:       appsv1.StatefulSetSpec{Replicas: &replicas, VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "data"}}}},
	})
}

func (w *world) replicasIn(zones ...string) {
	w.statefulSet("db", int32(len(zones)))
	for i, zone := range zones {
		w.claim(fmt.Sprint("data-db-", i), zone)
	}
}

func (w *world) move(phase v1alpha1.Phase, claim string, from, to cloud.DiskID) {
	w.Moves = append(w.Moves, v1alpha1.VolumeMove{
		ObjectMeta: metav1.ObjectMeta{Name: "to-b", Namespace: namespace},
		Status: v1alpha1.VolumeMoveStatus{Phase: phase, Volumes: []v1alpha1.MovedVolume{{
			Claim:  v1alpha1.SavedClaim{Name: claim},
			Source: v1alpha1.Location{Disk: v1alpha1.Disk{DiskID: from}}, Target: v1alpha1.Location{Disk: v1alpha1.Disk{DiskID: to}},
		}}},
	})
}

// waitingFor adds the Pending pod db-0, and returns its claim in zone.
func (w *world) waitingFor(zone string) *stored {
	_, v := w.replica("db-0", "", zone)
	return v
}

// findingCase is a world with the nodes a1 and b1, and the only finding in it, if any.
type findingCase struct {
	name  string
	build func(*world)
	code  claims.Code
	data  claims.Safety
	// text is in the cause, the data's detail or the command.
	text string
}

var dataCases = []findingCase{
	{"healthy", func(w *world) { w.replica("db-0", "a1", zoneA) }, "", "", ""},
	{"lost, disk exists", func(w *world) { w.waitingFor(zoneA).lost() }, claims.ClaimLost, claims.Safe, "kubectl platter adopt pvc/data-db-0 -n shop"},
	{"lost, in-tree", func(w *world) { w.waitingFor(zoneA).inTree().lost() }, claims.ClaimLost, claims.Safe, "exists in us-central1-a"},
	{"lost, disk without tags", func(w *world) {
		v := w.waitingFor(zoneA).lost()
		v.disk.ID.Name, v.disk.Tags = "pvc-data-db-0", cloud.Tags{CreatedBy: cloud.DefaultDriverName}
	}, claims.ClaimLost, claims.Safe, "disk pvc-data-db-0 exists"},
	{"lost after a move", func(w *world) {
		v := w.waitingFor(zoneA).lost()
		v.disk.Tags, v.claim.Annotations[v1alpha1.DiskAnnotation] = cloud.Tags{}, v.disk.ID.String()
	}, claims.ClaimLost, claims.Safe, "adopt"},
	{"lost, disk gone", func(w *world) { w.waitingFor(zoneA).lost().disk = nil }, claims.ClaimLost, claims.Lost, "gcloud compute snapshots list"},
	{"lost, only another cluster's disk", func(w *world) { w.waitingFor(zoneA).lost().disk.Tags.ClusterID = "theirs" }, claims.ClaimLost, claims.Lost, ""},
	{"lost, two disks", func(w *world) {
		w.waitingFor(zoneA).lost()
		w.strays = append(w.strays, diskFor("data-db-0", zoneB))
	}, claims.ClaimLost, claims.Unverified, "--disk DISK"},
	{"lost, zone unreachable", func(w *world) { w.waitingFor(zoneA).lost(); w.unreachable = []string{"zones/" + zoneA} }, claims.ClaimLost, claims.Unverified, ""},
	{"lost, no cloud", func(w *world) { w.waitingFor(zoneA).lost(); w.offline = true }, claims.ClaimLost, claims.Unverified, ""},
	{"lost, made by hand", func(w *world) {
		v := w.waitingFor(zoneA).lost()
		v.claim.Spec.VolumeName, v.disk.Tags = "by-hand", cloud.Tags{}
	}, claims.ClaimLost, claims.Unverified, ""},
	{"lost to another claim", func(w *world) {
		v := w.waitingFor(zoneA)
		v.claim.Status.Phase, v.volume.Spec.ClaimRef.UID = corev1.ClaimLost, "other"
	}, claims.ClaimLost, claims.Safe, "does not name this claim"},

	{"disk gone", func(w *world) { w.waitingFor(zoneA).disk = nil }, claims.DiskGone, claims.Lost, "--project sandbox"},
	{"in-tree disk gone", func(w *world) { w.waitingFor(zoneA).inTree().disk = nil }, claims.DiskGone, claims.Lost, "--project sandbox"},
	{"a namesake in another zone is not the disk", func(w *world) { w.waitingFor(zoneA).disk.ID.Zone = zoneB }, claims.DiskGone, claims.Lost, ""},
	{"zone unreachable", func(w *world) { w.waitingFor(zoneA); w.unreachable = []string{"zones/" + zoneA} }, "", "", ""},
	{"region unreachable", func(w *world) { w.claim("data", zoneA, zoneB); w.unreachable = []string{"regions/us-central1"} }, "", "", ""},
	{"in-tree volume of unknown zone, some zone unreachable", func(w *world) {
		w.claim("data", zoneC).inTree().volume.Labels, w.unreachable = nil, []string{"zones/" + zoneC}
	}, "", "", ""},
	{"project not listed", func(w *world) {
		w.waitingFor(zoneA).volume.Spec.CSI.VolumeHandle = "projects/other/zones/us-central1-a/disks/d"
	}, "", "", ""},

	{"missing claim", func(w *world) { w.pod("db-0", "", "1", "data-db-0") }, claims.ClaimMissing, claims.Unverified, "data-db-0"},
	{"missing claim, volume kept", func(w *world) { w.waitingFor(zoneA).released(corev1.PersistentVolumeReclaimRetain) }, claims.ClaimMissing, claims.Safe, `"uid":null`},
	{"missing claim, volume going", func(w *world) { w.waitingFor(zoneA).released(corev1.PersistentVolumeReclaimDelete) }, claims.ClaimMissing, claims.AtRisk, "Retain"},
	{"terminating claim", func(w *world) { w.waitingFor(zoneA).claim.DeletionTimestamp = &longAgo }, claims.ClaimTerminating, claims.AtRisk, "Retain"},
	{"terminating volume", func(w *world) { w.claim("data", zoneA).volume.DeletionTimestamp = &longAgo }, claims.VolumeTerminating, claims.Safe, "Retain"},
	{"claim on its way out", func(w *world) { w.claim("data", zoneA).claim.DeletionTimestamp = new(metav1.NewTime(now)) }, "", "", ""},
	{"claim fenced by a move", func(w *world) {
		v := w.waitingFor(zoneA)
		v.claim.DeletionTimestamp = &longAgo
		w.move(v1alpha1.Copying, "data-db-0", v.disk.ID, cloud.DiskID{})
	}, claims.BeingMoved, claims.Unaffected, "volumemove to-b"},
	{"claim deleted after its move", func(w *world) {
		v := w.waitingFor(zoneA)
		v.claim.DeletionTimestamp = &longAgo
		w.move(v1alpha1.Moved, "data-db-0", v.disk.ID, cloud.DiskID{})
	}, claims.ClaimTerminating, claims.AtRisk, ""},
}

var placeCases = []findingCase{
	{"about to be scheduled", func(w *world) { w.waitingFor(zoneA) }, "", "", ""},
	{"empty zone", func(w *world) { w.waitingFor(zoneC) }, claims.NoNodeFits, claims.Safe, "move pvc/data-db-0 -n shop --to-zone us-central1-a"},
	{"empty zone, no cloud", func(w *world) { w.waitingFor(zoneC).inTree(); w.offline = true }, claims.NoNodeFits, claims.Unverified, "is in us-central1-c"},
	{"cordoned zone", func(w *world) { w.waitingFor(zoneA); w.node("a1").Spec.Unschedulable = true }, claims.NoNodeFits, claims.Safe, "--to-zone us-central1-b"},
	{"cordoned node", func(w *world) { w.waitingFor(zoneA); w.node("a1").Spec.Unschedulable = true }, claims.NoNodeFits, claims.Safe, "Uncordon a1 if it is to stay. Otherwise add"},
	{"driver not registered", func(w *world) { w.waitingFor(zoneA); delete(w.node("a1").Labels, zoneKey) }, claims.NoNodeFits, claims.Safe, "has not registered"},
	{"local volume of a node that is gone", func(w *world) { w.waitingFor(zoneA).local("a9") }, claims.NoNodeFits, claims.Unverified, "is on a9"},
	{"idle claim in an empty zone", func(w *world) { w.claim("data", zoneC) }, claims.NoNodeFits, claims.Safe, "No pod uses"},
	{"too large for any node", func(w *world) { w.claim("data", zoneA); w.pod("db-0", "", "64", "data") }, claims.NotStorage, claims.Unaffected, "cpu"},
	{"no CPU in its zone", func(w *world) { w.waitingFor(zoneA); w.pod("big-0", "a1", "4") }, claims.NotStorage, claims.Unaffected, "cpu"},
	{"selector that matches nothing", func(w *world) {
		w.waitingFor(zoneA)
		w.pods[0].Spec.NodeSelector = map[string]string{"pool": "gpu"}
	}, claims.NotStorage, claims.Unaffected, "selector"},
	{"no CPU and no volume", func(w *world) { w.pod("web-0", "", "64") }, "", "", ""},
	{"attach limit", func(w *world) { w.waitingFor(zoneA); w.limitAttachments("a1", 1); w.replica("other-0", "a1", zoneA) }, claims.AttachLimit, claims.Safe, "a1"},
	{"split zones", func(w *world) {
		w.claim("data", zoneC)
		w.claim("logs", zoneB)
		w.pod("db-0", "", "1", "data", "logs")
	}, claims.SplitZones, claims.Safe, "move pvc/data -n shop --to-zone us-central1-b"},
	{"regional and zonal disk that overlap", func(w *world) {
		w.claim("data", zoneA, zoneB)
		w.claim("logs", zoneB)
		w.pod("db-0", "", "1", "data", "logs")
	}, "", "", ""},
	{"refused type", func(w *world) {
		w.waitingFor(zoneA)
		w.class("fast", map[string]string{"type": "hyperdisk-balanced"})
		w.pods[0].Spec.NodeName, w.node("a1").Labels[corev1.LabelInstanceTypeStable] = "a1", "c4-standard-4"
	}, claims.DiskTypeRefused, claims.Safe, "--to-class fast"},
	{"class replaced by one of another type", func(w *world) {
		w.waitingFor(zoneA)
		w.offline, w.classes[0].CreationTimestamp, w.node("a1").Labels[corev1.LabelInstanceTypeStable] = true, metav1.NewTime(now), "c4-standard-4"
	}, "", "", ""},
	{"scheduled into the wrong zone", func(w *world) { w.waitingFor(zoneA).volume.Spec.NodeAffinity = nil; w.pods[0].Spec.NodeName = "b1" }, claims.WrongZone, claims.Safe, "b1"},
	{"dead node", func(w *world) {
		_, v := w.replica("db-0", "a1", zoneA)
		w.attach(v, "a1")
		w.node("a1").Status.Conditions[0].Status = corev1.ConditionUnknown
	}, claims.HeldByDeadNode, claims.Safe, "kubectl taint node a1 node.kubernetes.io/out-of-service"},
	{"deleted node", func(w *world) { w.attach(w.waitingFor(zoneA), "a9") }, claims.HeldByDeadNode, claims.Safe, "describe volumeattachment"},
	{"machine outside the cluster", func(w *world) {
		w.waitingFor(zoneA).disk.Users = []cloud.InstanceID{{Project: project, Zone: zoneA, Name: "debug"}}
	}, claims.HeldByStranger, claims.Safe, "detach-disk debug"},
	{"attaching to a live node", func(w *world) {
		w.waitingFor(zoneA).disk.Users = []cloud.InstanceID{{Project: project, Zone: zoneA, Name: "a1"}}
	}, "", "", ""},
	{"replicas in one zone", func(w *world) { w.replicasIn(zoneA, zoneA, zoneA) }, claims.ReplicasShareZone, claims.Unaffected, "pvc/data-db-2 -n shop --to-zone us-central1-b"},
	{"replicas as even as two zones allow", func(w *world) { w.replicasIn(zoneA, zoneB, zoneA) }, "", "", ""},
	{"one replica and an old claim", func(w *world) { w.replicasIn(zoneA); w.claim("data-db-1", zoneA) }, "", "", ""},
}

// starting adds the Pending pod db-0 on a1, and returns it with its claim.
func (w *world) starting() (*corev1.Pod, *stored) {
	pod, v := w.replica("db-0", "", zoneA, zoneB)
	pod.Spec.NodeName = "a1"
	return pod, v
}

// attaching adds a starting pod whose disk was asked for at that time.
func (w *world) attaching(since metav1.Time) *storagev1.VolumeAttachment {
	_, v := w.starting()
	w.attach(v, "a1")
	w.Attachments[0].Status.Attached, w.Attachments[0].CreationTimestamp = false, since
	return &w.Attachments[0]
}

// mounting adds a starting pod whose disk is attached, and which the kubelet took up at that time.
func (w *world) mounting(since metav1.Time) *corev1.PodCondition {
	pod, v := w.starting()
	w.attach(v, "a1")
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReadyToStartContainers, Status: corev1.ConditionFalse, LastTransitionTime: since}}
	return &pod.Status.Conditions[0]
}

// rival adds a starting pod, and returns another that runs with its claim on node.
func (w *world) rival(node string) *corev1.Pod {
	_, v := w.starting()
	w.attach(v, node)
	return w.pod("old-0", node, "1", v.claim.Name)
}

func (w *world) withoutDriver(nodes ...string) {
	for _, node := range nodes {
		w.CSINodes = append(w.CSINodes, storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: node}})
	}
}

var nodeCases = []findingCase{
	{"driver uninstalled", func(w *world) { w.starting(); w.replica("db-1", "b1", zoneB); w.withoutDriver("a1", "b1") }, claims.DriverMissing, claims.Unaffected, "No node"},
	{"driver never installed", func(w *world) { w.claim("data", zoneA).unbound(); w.withoutDriver("a1", "b1") }, claims.DriverMissing, claims.Unaffected, "No node"},
	{"driver only on a node that is gone", func(w *world) {
		w.claim("data", zoneA).inTree()
		w.withoutDriver("a1")
		w.limitAttachments("a9", 9)
	}, claims.DriverMissing, claims.Unaffected, "No node"},
	{"driver not needed", func(w *world) { w.claim("data", zoneA).local("a1"); w.withoutDriver("a1", "b1") }, "", "", ""},
	{"driver not on the pod's node", func(w *world) { w.starting(); w.withoutDriver("a1"); w.limitAttachments("b1", 9) }, claims.DriverMissing, claims.Safe, "spec.nodeName=a1"},
	{"driver not on another node", func(w *world) { w.starting(); w.withoutDriver("b1"); w.limitAttachments("a1", 9) }, "", "", ""},

	{"attach under way", func(w *world) { w.attaching(justNow) }, "", "", ""},
	{"attach never tried", func(w *world) { w.attaching(longAgo) }, claims.AttachStuck, claims.Safe, "controller is running"},
	{"attach fails", func(w *world) {
		w.attaching(justNow).Status.AttachError = &storagev1.VolumeError{Message: "key\nis disabled"}
	}, claims.AttachStuck, claims.Safe, "attached to a1. The last try failed: key is disabled"},
	{"attach fails because a stranger has the disk", func(w *world) {
		w.attaching(longAgo).Status.AttachError = &storagev1.VolumeError{Message: "in use"}
		w.stored[0].disk.Users = []cloud.InstanceID{{Project: project, Zone: zoneA, Name: "debug"}}
	}, claims.HeldByStranger, claims.Safe, ""},
	{"detach fails", func(w *world) {
		a := w.attaching(longAgo)
		a.Spec.NodeName, a.DeletionTimestamp, a.Status = "b1", &justNow, storagev1.VolumeAttachmentStatus{Attached: true, DetachError: &storagev1.VolumeError{}}
	}, claims.AttachStuck, claims.Safe, "detached from b1"},

	{"mount under way", func(w *world) { w.mounting(justNow) }, "", "", ""},
	{"mount takes long", func(w *world) { w.mounting(longAgo) }, claims.NotMounted, claims.Safe, "describe pod/db-0"},
	{"image pull takes long", func(w *world) { w.mounting(longAgo).Status = corev1.ConditionTrue }, "", "", ""},

	{"claim in use on another node", func(w *world) { w.rival("b1") }, claims.HeldByOtherPod, claims.Safe, "one node can use the claim data-db-0, and pod old-0 has it on b1"},
	{"claim in use on the same node", func(w *world) { w.rival("a1") }, "", "", ""},
	{"claim about to be free", func(w *world) { w.rival("b1").DeletionTimestamp = &justNow }, "", "", ""},
	{"claim of a pod that does not stop", func(w *world) { w.rival("b1").DeletionTimestamp = &longAgo }, claims.HeldByOtherPod, claims.Safe, "pod/old-0"},
	{"claim for many nodes", func(w *world) {
		w.rival("b1")
		w.stored[0].volume.Spec.AccessModes[0] = corev1.ReadOnlyMany
	}, "", "", ""},
	{"claim for one pod", func(w *world) {
		w.rival("a1")
		w.pods[0].Spec.NodeName, w.stored[0].claim.Spec.AccessModes = "", []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOncePod}
	}, claims.HeldByOtherPod, claims.Safe, "Only one pod"},
}

// sentBack adds a pod that the scheduler has tried, and whose claim has no volume.
func (w *world) sentBack(cpu string) *corev1.Pod {
	w.claim("data", zoneA).unbound()
	pod := w.pod("db-0", "", cpu, "data")
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse}}
	return pod
}

var classCases = []findingCase{
	{"waiting for its pod", func(w *world) { w.claim("data", zoneA).unbound() }, "", "", ""},
	{"no default", func(w *world) { w.waitingFor(zoneA).unbound().claim.Spec.StorageClassName = nil }, claims.NoDefaultClass, claims.Unaffected, "annotate storageclass balanced"},
	{"empty class", func(w *world) {
		w.waitingFor(zoneA).unbound().claim.Spec.StorageClassName, w.classes[0].Annotations = new(""), defaultMark
	}, claims.EmptyClass, claims.Unaffected, ""},
	{"missing class", func(w *world) { w.waitingFor(zoneA).unbound().claim.Spec.StorageClassName = new("fast") }, claims.ClassMissing, claims.Unaffected, "fast"},
	{"missing volume", func(w *world) { w.waitingFor(zoneA).unbound().claim.Spec.VolumeName = "old" }, claims.VolumeUnavailable, claims.Unaffected, "does not exist"},
	{"provisioner is silent", func(w *world) {
		w.claim("data", zoneA).unbound().claim.Annotations["volume.kubernetes.io/selected-node"] = "a1"
	}, claims.NotProvisioned, claims.Unaffected, ""},
	{"provisioner sends the pod back to the scheduler", func(w *world) { w.sentBack("1") }, claims.NotProvisioned, claims.Unaffected, ""},
	{"old claim of a new pod", func(w *world) { w.sentBack("1").CreationTimestamp = justNow }, "", "", ""},
	{"claim of a pod that no scheduler has tried", func(w *world) { w.sentBack("1").Status.Conditions = nil }, "", "", ""},
	{"claim of a gated pod", func(w *world) { w.sentBack("1").Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "queue"}} }, "", "", ""},
	{"claim of a pod that no node has room for", func(w *world) { w.sentBack("64") }, claims.NotStorage, claims.Unaffected, "cpu"},
	{"provisioner has just been asked", func(w *world) {
		claim := w.claim("data", zoneA).unbound().claim
		claim.Annotations["volume.kubernetes.io/selected-node"], claim.CreationTimestamp = "a1", justNow
	}, "", "", ""},
	{"the newest default wins", func(w *world) {
		newer := w.class("newer", nil)
		w.classes[0].Annotations, newer.Annotations, newer.CreationTimestamp = defaultMark, defaultMark, metav1.NewTime(now)
	}, claims.SeveralDefaults, claims.Unaffected, "newer wins over balanced"},
	{"of equally old defaults the first by name wins", func(w *world) {
		w.classes[0].Annotations, w.class("another", nil).Annotations = defaultMark, defaultMark
	}, claims.SeveralDefaults, claims.Unaffected, "another wins over balanced"},
	{"mistyped parameter", func(w *world) { w.class("fast", map[string]string{"typ": "pd-ssd"}) }, claims.BadParameters, claims.Unaffected, `typ`},
	{"another driver's parameters", func(w *world) { w.class("nfs", map[string]string{"server": "x"}).Provisioner = "nfs.csi.k8s.io" }, "", "", ""},
	{"in-tree class", func(w *world) {
		w.class("old", map[string]string{"zones": zoneA + "," + zoneB, "fsType": "xfs"}).Provisioner = "kubernetes.io/gce-pd"
	}, "", "", ""},
	{"bad in-tree class", func(w *world) {
		w.class("old", map[string]string{"replication-type": "both"}).Provisioner = "kubernetes.io/gce-pd"
	}, claims.BadParameters, claims.Unaffected, "replication-type"},
	{"bad attributes class", func(w *world) {
		w.AttributesClasses = []claims.DriverClass{{Name: "turbo", Driver: cloud.DefaultDriverName, Parameters: map[string]string{"iops": "many"}}}
	}, claims.BadParameters, claims.Unaffected, "volumeattributesclass/turbo"},
	{"bad snapshot class", func(w *world) {
		w.SnapshotClasses = []claims.DriverClass{{Name: "daily", Driver: cloud.DefaultDriverName, Parameters: map[string]string{"snapshot-type": "tape"}}}
	}, claims.BadParameters, claims.Unaffected, "volumesnapshotclass/daily"},
	{"mistyped disk type", func(w *world) { w.class("a", map[string]string{"type": "pd-sdd"}) }, claims.UnknownDiskType, claims.Unaffected, `"pd-sdd" is none of`},
	{"newer disk type that has a volume", func(w *world) {
		w.claim("data", zoneA)
		w.classes[0].Parameters = map[string]string{"type": "pd-future"}
	}, "", "", ""},
	{"zones that the scheduler cannot see", func(w *world) { w.class("a", map[string]string{"zone": zoneA}) }, claims.ZonesHidden, claims.Unaffected, "sends to us-central1-b"},
	{"zones that it can", func(w *world) {
		w.class("a", map[string]string{"zone": zoneA}).AllowedTopologies = []corev1.TopologySelectorTerm{
			{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: zoneKey, Values: []string{zoneA}}}},
		}
	}, "", "", ""},
	{"immediate binding", func(w *world) { w.classes[0].VolumeBindingMode = nil }, claims.ImmediateBinding, claims.Unaffected, ""},
}

var findingCases = slices.Concat(dataCases, placeCases, nodeCases, classCases)

func TestFindings(t *testing.T) {
	for _, c := range findingCases {
		t.Run(c.name, func(t *testing.T) {
			w := newWorld("a1", "b1")
			c.build(w)
			findings, err := w.state().Diagnose(claims.Ref{})
			if err != nil || len(findings) != min(len(c.code), 1) {
				t.Fatalf("got %+v and error %v, want only %q", findings, err, c.code)
			}
			for _, f := range findings {
				if f.Code != c.code || f.Data.Safety != c.data || !strings.Contains(f.Cause+f.Data.Detail+f.Next.Advice+f.Next.Command, c.text) {
					t.Errorf("got %+v, want %s with data %s and the text %q", f, c.code, c.data, c.text)
				}
				if f.Cause == "" || f.Next.Advice == "" || f.Next.Command == "" || (f.Severity == claims.Note) != (f.Code == claims.NotStorage || f.Code == claims.BeingMoved) {
					t.Errorf("%+v lacks a cause or a next step, or has the wrong severity", f)
				}
			}
		})
	}
}

func TestPodThatAMoveStoppedCanBeAskedAbout(t *testing.T) {
	w := newWorld("a1")
	v := w.claim("data-db-0", zoneA)
	v.claim.DeletionTimestamp = &longAgo
	w.move(v1alpha1.Copying, "data-db-0", v.disk.ID, cloud.DiskID{})
	w.Moves[0].Status.Replica.Pod = "db-0"
	findings, err := w.state().Diagnose(claims.Ref{Kind: claims.KindPod, Namespace: namespace, Name: "db-0"})
	if err != nil || len(findings) != 1 || findings[0].Code != claims.BeingMoved {
		t.Errorf("got %+v and error %v, want only %s", findings, err, claims.BeingMoved)
	}
}

func TestTargetLimitsFindings(t *testing.T) {
	w := newWorld("a1")
	w.statefulSet("db", 2)
	w.waitingFor(zoneA).lost()
	w.claim("data-db-1", zoneA).disk = nil // a replica without a pod
	w.pod("other-0", "", "1", "absent")
	w.class("unused", map[string]string{"typ": "pd-ssd"})
	for target, want := range map[claims.Ref]string{
		{Kind: claims.KindPod, Namespace: namespace, Name: "db-0"}:        "[ClaimLost]",
		{Kind: claims.KindClaim, Namespace: namespace, Name: "data-db-1"}: "[DiskGone]",
		{Kind: claims.KindClaim, Namespace: namespace, Name: "absent"}:    "[ClaimMissing]",
		{Kind: claims.KindStatefulSet, Namespace: namespace, Name: "db"}:  "[ClaimLost DiskGone]",
		{Namespace: namespace}:     "[BadParameters ClaimLost DiskGone ClaimMissing]",
		{Namespace: "kube-system"}: "[BadParameters]",
	} {
		findings, err := w.state().Diagnose(target)
		var codes []claims.Code
		for _, f := range findings {
			codes = append(codes, f.Code)
		}
		if got := fmt.Sprint(codes); got != want || err != nil {
			t.Errorf("%v: got %s and error %v, want %s", target, got, err, want)
		}
	}
	if _, err := w.state().Diagnose(claims.Ref{Kind: claims.KindPod, Namespace: "kube-system", Name: "db-0"}); err == nil {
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
