package plan_test

import (
	stdcmp "cmp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/move/plan"
	"github.com/platter-csi/platter/internal/operator/operatortest"
	"github.com/platter-csi/platter/internal/operator/swap"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
)

func mustMove(t *testing.T, w *world, move *v1alpha1.VolumeMove) *v1alpha1.VolumeMove {
	t.Helper()
	planned, err := plan.Move(w.State(), move)
	if err != nil {
		t.Fatal(err)
	}
	return planned
}

func mustCopy(t *testing.T, w *world, move *v1alpha1.VolumeMove) plan.NewVolume {
	t.Helper()
	planned, err := plan.Planner{State: w.State()}.Plan(move)
	if err != nil {
		t.Fatal(err)
	}
	return planned.Volumes[0]
}

func twoReplicas() *world { return operatortest.NewWorld(2) }

func TestEachSafetyAloneRefusesAMove(t *testing.T) {
	operatortest.RunDamages(t, twoReplicas, func(w *world) error {
		_, err := plan.Move(w.State(), request(data0, zoneB, ""))
		return err
	}, []damage{
		{"claim is in another namespace", "has no PVC", func(w *world) { w.Claims[0].Namespace = "other" }},
		{"claim names a volume that is another's", "not bound", func(w *world) { w.Volumes[0].Spec.ClaimRef.UID = "other" }},
		{"claim is terminating", "being deleted", func(w *world) { w.Claims[0].DeletionTimestamp = &metav1.Time{} }},
		{"claim is growing", "being resized", func(w *world) { w.Claims[0].Spec.Resources.Requests = size("30Gi") }},
		{"claim is being modified", "modified", func(w *world) {
			w.Claims[0].Status.ModifyVolumeStatus = &corev1.ModifyVolumeStatus{}
		}},
		{"claim is ephemeral", "ends with its pod", func(w *world) {
			w.Claims[0].OwnerReferences = operatortest.OwnedBy("v1", "Pod", "db-0", "db-0")
		}},
		{"claim has two pods", "stops only one", func(w *world) { w.Pods[1].Spec.Volumes = w.Pods[0].Spec.Volumes }},
		{"volume is held", "held by move shop/first", func(w *world) {
			w.Volumes[0].Annotations[v1alpha1.HeldByAnnotation] = "shop/first"
		}},
		{"volume is terminating", "being deleted", func(w *world) { w.Volumes[0].DeletionTimestamp = &metav1.Time{} }},
		{"volume is no disk", "not a single Compute Engine disk", func(w *world) {
			w.Volumes[0].Spec.CSI.VolumeHandle = "share"
		}},
		{"disk is gone", "is gone", func(w *world) { w.RemoveDisk(data0) }},
		{"disk has a second volume", "same disk", (*world).ShareDisk},
		{"disk is used outside the cluster", "no node of this cluster", func(w *world) {
			w.Disks[0].Users = []cloud.InstanceID{{Zone: zoneA, Name: "vm"}}
		}},
		{"template is larger", "grow the PVC first", func(w *world) { w.Template().Resources.Requests = size("21Gi") }},
		{"template is raw block", "another volumeMode", func(w *world) {
			w.Template().VolumeMode = new(corev1.PersistentVolumeBlock)
		}},
		{"template has another access mode", "other accessModes", func(w *world) {
			w.Template().AccessModes[0] = corev1.ReadWriteOncePod
		}},
		{"class forbids the zone", "allows only", func(w *world) { w.Classes[0].Parameters["zones"] = zoneA }},
		{"topology forbids the zone", "allows only", func(w *world) {
			w.Classes[0].AllowedTopologies = []corev1.TopologySelectorTerm{{
				MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: driver.ZoneKey, Values: []string{zoneA}}},
			}}
		}},
		{"node is cordoned", "no node in", func(w *world) { w.Nodes[0].Spec.Unschedulable = true }},
		{"node refuses the type", "can attach", func(w *world) {
			w.Nodes[0].Labels[corev1.LabelInstanceTypeStable] = "c4-standard-8"
		}},
		{"node is tainted", "could not run", func(w *world) {
			w.Nodes[0].Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}
		}},
		{"node is too small", "could not run", func(w *world) {
			w.Nodes[0].Status.Allocatable[corev1.ResourceCPU] = resource.MustParse("1")
			w.Pods[0].Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("2")}
		}},
		{"pod has a local volume too", "could not run", func(w *world) {
			w.AddTemplate("scratch")
			w.Volumes[2].Spec.CSI.VolumeHandle = "local"
		}},
		{"stranded pod keeps its ephemeral volume", "could not run", func(w *world) { w.AddEphemeral(); w.Strand(0) }},

		{"evicted pod gets a new ephemeral volume", "", (*world).AddEphemeral},
		{"class is gone", "", func(w *world) { w.Classes = nil }},
		{"pod is stranded", "", func(w *world) { w.Strand(0); w.Nodes = w.Nodes[:1] }},
		{"cloud is not read", "", func(w *world) { w.NoCloud = true }},
		{"claim has grown past its template", "", func(w *world) { w.Template().Resources.Requests = size("1Gi") }},
	})
}

func TestAClaimWhoseFilesystemHasYetToGrowCanBeMoved(t *testing.T) {
	w := twoReplicas()
	w.Claims[0].Spec.Resources.Requests, w.Volumes[0].Spec.Capacity, w.Disks[0].SizeGiB = size("30Gi"), size("30Gi"), 30
	if got := mustCopy(t, w, request(data0, zoneB, "")); got.Disk.SizeGiB != 30 {
		t.Errorf("the copy has %d GiB", got.Disk.SizeGiB)
	}
}

func TestImpossibleDestinationsAreRefused(t *testing.T) {
	w := operatortest.NewWorld(1)
	w.AddClass("typo", "typ", "pd-ssd")
	w.AddClass("slip", "type", "pd-sdd")
	w.AddClass("huge", "type", "hyperdisk-throughput")
	w.AddClass("files").Provisioner = "filestore.csi.storage.gke.io"
	for want, move := range map[string]*v1alpha1.VolumeMove{
		"nothing to move":      request(data0, zoneA, "balanced"),
		"is not a zone":        request(data0, "b", ""),
		"outside us-central1":  request(data0, "europe-west1-b", ""),
		"no StorageClass":      request(data0, "", "absent"),
		"class typo":           request(data0, "", "typo"),
		`"pd-sdd" is none of`:  request(data0, "", "slip"),
		"at least 2048 GiB":    request(data0, "", "huge"),
		"belongs to filestore": request(data0, "", "files"),
	} {
		if _, err := plan.Move(w.State(), move); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", move.Spec, err, want)
		}
	}
}

func TestAPodsDisksChangeZoneTogetherButKeepTheirClass(t *testing.T) {
	for _, withPod := range []bool{true, false} {
		w := operatortest.NewWorld(2)
		w.AddTemplate("logs")
		w.AddClass("ssd", "type", "pd-ssd")
		if !withPod {
			w.Pods = nil
		}
		var got []string
		for _, v := range mustMove(t, w, request(data0, zoneB, "ssd")).Status.Volumes {
			got = append(got, v.Claim.Name+" "+swap.DiskID(v.Target).Zone+" "+v.Target.Type)
		}
		if want := []string{
			"data-db-0 us-central1-b pd-ssd", "logs-db-0 us-central1-b pd-balanced",
		}; !slices.Equal(got, want) {
			t.Errorf("with a pod %t: got %q", withPod, got)
		}
		if got := mustMove(t, w, request(data0, "", "ssd")).ClaimNames(); len(got) != 2 {
			t.Errorf("a change of class took only %q, so an abort could not put the replica back", got)
		}
	}
}

func TestAChangeOfZoneKeepsWhatTheDiskHasWhateverItsClassSaysNow(t *testing.T) {
	const key = "projects/p/locations/us-central1/keyRings/r/cryptoKeys/k"
	w := operatortest.NewWorld(1)
	for i := range w.Nodes {
		w.Nodes[i].Labels[corev1.LabelInstanceTypeStable] = "n4-standard-4"
	}
	disk := &w.Disks[0]
	disk.Type, disk.Performance, disk.KMSKey = "hyperdisk-balanced",
		cloud.Performance{IOPS: 9000, ThroughputMiB: 300}, key+"/cryptoKeyVersions/3"
	disk.SnapshotSchedules, disk.Labels = []string{"daily"}, cloud.Labels{
		"team": "db", "volume-publish-status-gke-io": "provisioned",
	}
	w.Volumes[0].Spec.MountOptions, w.Volumes[0].Spec.CSI.FSType = []string{"noatime"}, "xfs"
	c := mustCopy(t, w, request(data0, zoneB, ""))
	want := cloud.DiskSpec{
		Zones: []string{zoneB}, Type: disk.Type, SizeGiB: 20, Performance: disk.Performance,
		AccessMode: cloud.ReadWriteSingle, KMSKey: key,
		SnapshotSchedules: []string{"daily"}, Labels: cloud.Labels{"team": "db"}, Source: c.Disk.Source,
		Tags: cloud.Tags{
			ClaimNamespace: shop, ClaimName: data0, VolumeName: c.PV.Name, CreatedBy: cloud.DefaultDriverName,
			ClusterID: "this-cluster",
		},
	}
	if diff := cmp.Diff(want, c.Disk); diff != "" {
		t.Error(diff)
	}
	spec := c.PV.Spec
	if spec.CSI.VolumeHandle != "projects/prod/zones/us-central1-b/disks/k8s-dynamic-"+c.PV.Name ||
		spec.CSI.FSType != "xfs" || len(spec.MountOptions) != 1 ||
		spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain || spec.ClaimRef.Name != data0 ||
		spec.ClaimRef.UID != "" {
		t.Errorf("got %v", c.PV)
	}
}

func TestAChangeOfClassNeitherDropsEncryptionNorChangesTheFilesystem(t *testing.T) {
	w := operatortest.NewWorld(1)
	w.Disks[0].KMSKey = "projects/p/locations/us-central1/keyRings/r/cryptoKeys/k"
	w.AddClass("regional", "type", "pd-ssd", "replication-type", "regional-pd", "availability-class",
		"regional-hard-failover", "fstype", "btrfs")
	c := mustCopy(t, w, request(data0, "", "regional"))
	if c.Disk.KMSKey != w.Disks[0].KMSKey || !slices.Equal(c.Disk.Zones, []string{zoneA, zoneB}) ||
		len(c.PV.Spec.NodeAffinity.Required.NodeSelectorTerms) != 2 {
		t.Errorf("got %+v", c.Disk)
	}
	if diff := cmp.Diff(map[string]string{
		"force-attach": "true", "has-content": "true",
	}, c.PV.Spec.CSI.VolumeAttributes); diff != "" {
		t.Error(diff)
	}
}

func TestTheCopyOfADiskThatWasNeverUsedMayBeFormatted(t *testing.T) {
	w := operatortest.NewWorld(1)
	w.Disks[0].LastAttached = time.Time{}
	if attributes := mustCopy(t, w, request(data0, zoneB, "")).PV.Spec.CSI.VolumeAttributes; len(attributes) > 0 {
		t.Errorf("got %v", attributes)
	}
}

func TestTheBinderWouldGiveAStatefulSetsClaimTheReservedVolume(t *testing.T) {
	gold := new("gold")
	for name, change := range map[string]func(*world){
		"as made":                           func(*world) {},
		"claim has an attributes class":     func(w *world) { w.Volumes[0].Spec.VolumeAttributesClassName = gold },
		"template has an attributes class":  func(w *world) { w.Template().VolumeAttributesClassName = gold },
		"template names an earlier class":   func(w *world) { w.Template().StorageClassName = new("earlier") },
		"old volume is deleted in the move": func(*world) {},
	} {
		w := operatortest.NewWorld(1)
		change(w)
		move := request(data0, zoneB, "")
		forward := mustCopy(t, w, move).PV
		if strings.HasPrefix(name, "old volume") {
			w.Volumes[0].DeletionTimestamp = &metav1.Time{}
		}
		standIn, err := swap.StandIn(w.State(), move, &w.Volumes[0])
		back, err2 := swap.Reserve(w.State(), stdcmp.Or(standIn, &w.Volumes[0]), shop, data0)
		if err != nil || err2 != nil {
			t.Fatal(name, err, err2)
		}
		claim := &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Namespace: shop, Name: data0, UID: "new"}, Spec: *w.Template(),
		}
		for _, volume := range []*corev1.PersistentVolume{forward, back} {
			if found, _ := volumehelper.FindMatchingVolume(claim, []*corev1.PersistentVolume{volume}, nil, nil, true,
				true); found == nil {
				t.Errorf("%s: volume %s is passed over", name, volume.Name)
			}
		}
	}
}

func TestScreeningFindsWhatAMovesOwnClaimsForbid(t *testing.T) {
	operatortest.RunDamages(t, twoReplicas, func(w *world) error {
		return plan.Screen(w.State(), request(data0, zoneB, ""))
	}, []damage{
		{"volume is held", "held by move shop/first", func(w *world) {
			w.Volumes[0].Annotations[v1alpha1.HeldByAnnotation] = "shop/first"
		}},
		{"class forbids the zone", "allows only", func(w *world) { w.Classes[0].Parameters["zones"] = zoneA }},
		{"claim is growing", "being resized", func(w *world) { w.Claims[0].Spec.Resources.Requests = size("30Gi") }},
		{"template is larger", "grow the PVC first", func(w *world) { w.Template().Resources.Requests = size("21Gi") }},

		{"nothing tells the disk's type", "", func(w *world) { w.Classes, w.NoCloud = nil, true }},
	})
}
