package inventory_test

import (
	"errors"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/backup"
	"github.com/platter-csi/platter/internal/inventory"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/internal/state/statetest"
	"github.com/platter-csi/platter/internal/usage"
	"github.com/platter-csi/platter/pkg/cloud"
)

type (
	world  = statetest.World
	stored = statetest.Stored
)

const zoneA, zoneB = statetest.ZoneA, statetest.ZoneB

var onA1 = []cloud.InstanceID{{Project: statetest.Project, Zone: zoneA, Name: "a1"}}

func TestUseOfDisk(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*world, *stored)
		// want is "" for a disk that is not listed.
		want inventory.Use
	}{
		"with a pod": {func(w *world, _ *stored) { w.Pod("db-0", "a1", "1", "data") }, inventory.InUse},
		"in-tree, with a pod": {func(w *world, v *stored) {
			v.InTree()
			w.Pod("db-0", "a1", "1", "data")
		}, inventory.InUse},
		"attached, no pod": {func(_ *world, v *stored) { v.Disk.Users = onA1 }, inventory.InUse},
		"scaled down":      {func(*world, *stored) {}, inventory.Idle},
		"its pod has ended": {func(w *world, _ *stored) {
			w.Pod("job-0", "a1", "1", "data").Status.Phase = corev1.PodSucceeded
		}, inventory.Idle},
		"released": {func(_ *world, v *stored) {
			v.Released(corev1.PersistentVolumeReclaimRetain)
		}, inventory.Released},
		"gone": {func(_ *world, v *stored) { v.Disk = nil }, inventory.Missing},
		"zone unreachable": {func(w *world, _ *stored) {
			w.Unreachable = []string{"zones/" + zoneA}
		}, inventory.Idle},
		"no cloud":     {func(w *world, _ *stored) { w.Offline = true }, inventory.Idle},
		"local volume": {func(_ *world, v *stored) { v.Local("a1") }, ""},

		"nothing refers to it": {func(_ *world, v *stored) { v.Orphan() }, inventory.Leaked},
		"its claim was made again": {func(_ *world, v *stored) {
			disk := v.Disk
			v.Unbound().Claim.UID, v.Disk = "new", disk
		}, inventory.Leaked},
		// From here on, one thing alone keeps the disk from being leaked.
		"too new": {func(_ *world, v *stored) {
			v.Orphan().Created = statetest.Now.Add(-time.Minute)
		}, inventory.Idle},
		"claim still Pending": {func(_ *world, v *stored) {
			disk := v.Disk
			v.Unbound().Disk = disk
		}, inventory.Idle},
		"claim Lost": {func(_ *world, v *stored) { v.Lost() }, inventory.Idle},
		"attached":   {func(_ *world, v *stored) { v.Orphan().Users = onA1 }, inventory.OwnerUnknown},
		"another cluster's": {func(_ *world, v *stored) {
			v.Orphan().Tags.ClusterID = "theirs"
		}, inventory.OtherCluster},
		"no cluster ID": {func(_ *world, v *stored) { v.Orphan().Tags.ClusterID = "" }, inventory.OwnerUnknown},
		"moves unreadable": {func(w *world, v *stored) {
			v.Orphan()
			w.Unread = map[state.Kind]error{state.Moves: errors.New("forbidden")}
		}, inventory.OwnerUnknown},
		"target of a move": {func(w *world, v *stored) {
			w.AddMove(v1alpha1.Copying, "data", cloud.DiskID{}, v.Orphan().ID)
		}, inventory.Idle},
		"named in a pod": {func(w *world, v *stored) {
			source := corev1.VolumeSource{GCEPersistentDisk: &corev1.GCEPersistentDiskVolumeSource{PDName: v.Orphan().ID.Name}}
			w.Pod("old-0", "", "1").Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: source}}
		}, inventory.InUse},

		"left by a finished move": {func(w *world, v *stored) {
			w.AddMove(v1alpha1.Finished, "data", v.Orphan().ID, cloud.DiskID{})
		}, inventory.Leaked},
		"source of a move": {func(w *world, v *stored) {
			w.AddMove(v1alpha1.Moved, "data", v.Released(corev1.PersistentVolumeReclaimRetain).Disk.ID, cloud.DiskID{})
		}, inventory.Idle},
		"imported from another cluster": {func(_ *world, v *stored) {
			v.Disk.Tags.ClusterID = "theirs"
		}, inventory.Idle},
		"made by hand": {func(_ *world, v *stored) {
			v.Orphan().Tags = cloud.Tags{}
		}, inventory.OwnerUnknown},
		"boot disk": {func(_ *world, v *stored) {
			v.Orphan().Tags, v.Disk.Users = cloud.Tags{}, onA1
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			w := statetest.NewWorld("a1")
			c.change(w, w.Claim("data", zoneA))
			entries := inventory.List(w.State())
			if len(entries) != min(len(c.want), 1) || (c.want != "" && entries[0].Use != c.want) {
				t.Errorf("got %+v, want one that is %q", entries, c.want)
			}
		})
	}
}

func TestProjectGivenByNumber(t *testing.T) {
	w := statetest.NewWorld("a1")
	v := w.Claim("data", zoneA)
	v.Volume.Spec.CSI.VolumeHandle = "projects/1234/zones/" + zoneA + "/disks/" + v.Disk.ID.Name
	byID := w.State()
	entries := inventory.List(byID)
	if len(entries) != 2 || entries[0].Use == inventory.Leaked || entries[1].Use == inventory.Leaked {
		t.Errorf("got %+v, want no leak while the numbered project is unread", entries)
	}
	byID.Cloud.Listings = append(byID.Cloud.Listings, state.Listing{Project: "1234", Disks: byID.Cloud.Listings[0].Disks})
	entries = inventory.List(state.New(byID.Objects, byID.Cloud))
	if len(entries) != 1 || entries[0].Use != inventory.Idle {
		t.Errorf("got %+v, want the disk once, with its volume", entries)
	}
}

func TestTotals(t *testing.T) {
	w := statetest.NewWorld("a1")
	w.Replica("db-0", "a1", zoneA)
	w.Claim("regional", zoneA, zoneB).Disk.SizeGiB = 200
	w.Claim("gone", zoneB).Disk = nil
	w.Claim("theirs", zoneB).Orphan().Tags.ClusterID = "theirs"
	zones, namespaces := inventory.Totals(inventory.List(w.State()))
	want := [][]inventory.Total{
		{{Name: zoneA, Disks: 2, SizeGiB: 210, UnusedGiB: 200}, {Name: zoneB, Disks: 2, SizeGiB: 210, UnusedGiB: 200}},
		{{Name: "", Disks: 1, SizeGiB: 10}, {Name: statetest.Namespace, Disks: 2, SizeGiB: 210, UnusedGiB: 200}},
	}
	if diff := cmp.Diff(want, [][]inventory.Total{zones, namespaces}); diff != "" {
		t.Error(diff)
	}
}

func TestDetailsBelongToThePVCsPresentDisk(t *testing.T) {
	w := statetest.NewWorld("a1")
	_, v := w.Replica("db-0", "a1", zoneA)
	v.Disk.Users, v.Disk.IOPS = onA1, 3000
	old := w.Claim("old", zoneA).Released(corev1.PersistentVolumeReclaimRetain)
	old.Volume.Spec.ClaimRef.Name, old.Disk.LastDetached = "data-db-0", statetest.JustNow.Time
	hoursAgo := func(n time.Duration) time.Time { return statetest.Now.Add(-n * time.Hour) }
	w.Snapshots = []snapshotv1.VolumeSnapshot{{
		ObjectMeta: metav1.ObjectMeta{Namespace: statetest.Namespace, CreationTimestamp: metav1.NewTime(hoursAgo(3))},
		Status:     &snapshotv1.VolumeSnapshotStatus{ReadyToUse: new(true)},
	}}
	w.Snapshots[0].Spec.Source.PersistentVolumeClaimName = &v.Claim.Name
	record := backup.Record{Claims: []backup.Claim{{Name: "data-db-0"}}}
	backups := []backup.Backup{
		{Record: record, Namespace: statetest.Namespace, Time: hoursAgo(1)},
		{Record: record, Namespace: statetest.Namespace, Time: hoursAgo(2), Ready: true},
	}
	s := w.State()
	entries := inventory.List(s)
	inventory.AddUsage(entries, s, usage.Report{PVCs: map[types.NamespacedName]usage.Usage{
		{Namespace: statetest.Namespace, Name: "data-db-0"}: {UsedBytes: 1},
	}})
	if inventory.AddBackups(entries, s, nil); !entries[0].LastBackup.Equal(hoursAgo(3)) {
		t.Errorf("a plain VolumeSnapshot gives the last backup %s", entries[0].LastBackup)
	}
	inventory.AddBackups(entries, s, backups)
	if e := entries[0]; e.Usage == nil || e.IOPS != 3000 || !e.LastBackup.Equal(hoursAgo(2)) || !e.IdleSince.IsZero() {
		t.Errorf("the disk in use is %+v", e)
	}
	if e := entries[1]; e.Usage != nil || !e.LastBackup.IsZero() || !e.IdleSince.Equal(statetest.JustNow.Time) {
		t.Errorf("the earlier disk is %+v", e)
	}
}
