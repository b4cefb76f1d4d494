package inventory_test

import (
	"errors"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/inventory"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/internal/state/statetest"
	"github.com/platter-csi/platter/pkg/cloud"
)

var onA1 = []cloud.InstanceID{{Project: statetest.Project, Zone: statetest.ZoneA, Name: "a1"}}

func TestUseOfDisk(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*statetest.World, *statetest.Stored)
		// want is "" for a disk that is not listed.
		want inventory.Use
	}{
		"with a pod":          {func(w *statetest.World, _ *statetest.Stored) { w.Pod("db-0", "a1", "1", "data") }, inventory.InUse},
		"in-tree, with a pod": {func(w *statetest.World, v *statetest.Stored) { v.InTree(); w.Pod("db-0", "a1", "1", "data") }, inventory.InUse},
		"attached, no pod":    {func(_ *statetest.World, v *statetest.Stored) { v.Disk.Users = onA1 }, inventory.InUse},
		"scaled down":         {func(*statetest.World, *statetest.Stored) {}, inventory.Idle},
		"its pod has ended": {func(w *statetest.World, _ *statetest.Stored) {
			w.Pod("job-0", "a1", "1", "data").Status.Phase = corev1.PodSucceeded
		}, inventory.Idle},
		"released":         {func(_ *statetest.World, v *statetest.Stored) { v.Released(corev1.PersistentVolumeReclaimRetain) }, inventory.Released},
		"gone":             {func(_ *statetest.World, v *statetest.Stored) { v.Disk = nil }, inventory.Missing},
		"zone unreachable": {func(w *statetest.World, _ *statetest.Stored) { w.Unreachable = []string{"zones/" + statetest.ZoneA} }, inventory.Idle},
		"no cloud":         {func(w *statetest.World, _ *statetest.Stored) { w.Offline = true }, inventory.Idle},
		"local volume":     {func(_ *statetest.World, v *statetest.Stored) { v.Local("a1") }, ""},

		"nothing refers to it": {func(_ *statetest.World, v *statetest.Stored) { v.Orphan() }, inventory.Leaked},
		"its claim was made again": {func(_ *statetest.World, v *statetest.Stored) {
			disk := v.Disk
			v.Unbound().Claim.UID, v.Disk = "new", disk
		}, inventory.Leaked},
		// From here on, one thing alone keeps the disk from being leaked.
		"too new":             {func(_ *statetest.World, v *statetest.Stored) { v.Orphan().Created = statetest.Now.Add(-time.Minute) }, inventory.Idle},
		"claim still Pending": {func(_ *statetest.World, v *statetest.Stored) { disk := v.Disk; v.Unbound().Disk = disk }, inventory.Idle},
		"claim Lost":          {func(_ *statetest.World, v *statetest.Stored) { v.Lost() }, inventory.Idle},
		"attached":            {func(_ *statetest.World, v *statetest.Stored) { v.Orphan().Users = onA1 }, inventory.OwnerUnknown},
		"another cluster's":   {func(_ *statetest.World, v *statetest.Stored) { v.Orphan().Tags.ClusterID = "theirs" }, inventory.OtherCluster},
		"no cluster ID":       {func(_ *statetest.World, v *statetest.Stored) { v.Orphan().Tags.ClusterID = "" }, inventory.OwnerUnknown},
		"moves unreadable": {func(w *statetest.World, v *statetest.Stored) {
			v.Orphan()
			w.Unread = map[state.Kind]error{state.Moves: errors.New("forbidden")}
		}, inventory.OwnerUnknown},
		"target of a move": {func(w *statetest.World, v *statetest.Stored) {
			w.AddMove(v1alpha1.Copying, "data", cloud.DiskID{}, v.Orphan().ID)
		}, inventory.Idle},
		"named in a pod": {func(w *statetest.World, v *statetest.Stored) {
			source := corev1.VolumeSource{GCEPersistentDisk: &corev1.GCEPersistentDiskVolumeSource{PDName: v.Orphan().ID.Name}}
			w.Pod("old-0", "", "1").Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: source}}
		}, inventory.InUse},

		"left by a finished move": {func(w *statetest.World, v *statetest.Stored) {
			w.AddMove(v1alpha1.Finished, "data", v.Orphan().ID, cloud.DiskID{})
		}, inventory.Leaked},
		"source of a move": {func(w *statetest.World, v *statetest.Stored) {
			w.AddMove(v1alpha1.Moved, "data", v.Released(corev1.PersistentVolumeReclaimRetain).Disk.ID, cloud.DiskID{})
		}, inventory.Idle},
		"imported from another cluster": {func(_ *statetest.World, v *statetest.Stored) { v.Disk.Tags.ClusterID = "theirs" }, inventory.Idle},
		"made by hand":                  {func(_ *statetest.World, v *statetest.Stored) { v.Orphan().Tags = cloud.Tags{} }, inventory.OwnerUnknown},
		"boot disk":                     {func(_ *statetest.World, v *statetest.Stored) { v.Orphan().Tags, v.Disk.Users = cloud.Tags{}, onA1 }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			w := statetest.NewWorld("a1")
			c.change(w, w.Claim("data", statetest.ZoneA))
			entries := inventory.List(w.State())
			if len(entries) != min(len(c.want), 1) || (c.want != "" && entries[0].Use != c.want) {
				t.Errorf("got %+v, want one that is %q", entries, c.want)
			}
		})
	}
}

func TestProjectGivenByNumber(t *testing.T) {
	w := statetest.NewWorld("a1")
	v := w.Claim("data", statetest.ZoneA)
	v.Volume.Spec.CSI.VolumeHandle = "projects/1234/zones/" + statetest.ZoneA + "/disks/" + v.Disk.ID.Name
	byID := w.State()
	if entries := inventory.List(byID); len(entries) != 2 || entries[0].Use == inventory.Leaked || entries[1].Use == inventory.Leaked {
		t.Errorf("got %+v, want no leak while the numbered project is unread", entries)
	}
	byID.Cloud.Listings = append(byID.Cloud.Listings, state.Listing{Project: "1234", Disks: byID.Cloud.Listings[0].Disks})
	if entries := inventory.List(state.New(byID.Objects, byID.Cloud)); len(entries) != 1 || entries[0].Use != inventory.Idle {
		t.Errorf("got %+v, want the disk once, with its volume", entries)
	}
}

func TestTotals(t *testing.T) {
	w := statetest.NewWorld("a1")
	w.Replica("db-0", "a1", statetest.ZoneA)
	w.Claim("regional", statetest.ZoneA, statetest.ZoneB).Disk.SizeGiB = 200
	w.Claim("gone", statetest.ZoneB).Disk = nil
	w.Claim("theirs", statetest.ZoneB).Orphan().Tags.ClusterID = "theirs"
	zones, namespaces := inventory.Totals(inventory.List(w.State()))
	want := [][]inventory.Total{
		{{Name: statetest.ZoneA, Disks: 2, SizeGiB: 210, UnusedGiB: 200}, {Name: statetest.ZoneB, Disks: 2, SizeGiB: 210, UnusedGiB: 200}},
		{{Name: "", Disks: 1, SizeGiB: 10}, {Name: statetest.Namespace, Disks: 2, SizeGiB: 210, UnusedGiB: 200}},
	}
	if diff := cmp.Diff(want, [][]inventory.Total{zones, namespaces}); diff != "" {
		t.Error(diff)
	}
}
