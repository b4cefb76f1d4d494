package claims_test

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/claims"
	"github.com/platter-csi/platter/pkg/cloud"
)

var onA1 = []cloud.InstanceID{{Project: project, Zone: zoneA, Name: "a1"}}

// orphan leaves the disk and nothing else.
func (v *stored) orphan() *cloud.Disk {
	v.claim, v.volume = nil, nil
	return v.disk
}

func TestUseOfDisk(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*world, *stored)
		// want is "" for a disk that is not listed.
		want claims.Use
	}{
		"with a pod":          {func(w *world, _ *stored) { w.pod("db-0", "a1", "1", "data") }, claims.InUse},
		"in-tree, with a pod": {func(w *world, v *stored) { v.inTree(); w.pod("db-0", "a1", "1", "data") }, claims.InUse},
		"attached, no pod":    {func(_ *world, v *stored) { v.disk.Users = onA1 }, claims.InUse},
		"scaled down":         {func(*world, *stored) {}, claims.Idle},
		"its pod has ended":   {func(w *world, _ *stored) { w.pod("job-0", "a1", "1", "data").Status.Phase = corev1.PodSucceeded }, claims.Idle},
		"released":            {func(_ *world, v *stored) { v.released(corev1.PersistentVolumeReclaimRetain) }, claims.Released},
		"gone":                {func(_ *world, v *stored) { v.disk = nil }, claims.Missing},
		"zone unreachable":    {func(w *world, _ *stored) { w.unreachable = []string{"zones/" + zoneA} }, claims.Idle},
		"no cloud":            {func(w *world, _ *stored) { w.offline = true }, claims.Idle},
		"local volume":        {func(_ *world, v *stored) { v.local("a1") }, ""},

		"nothing refers to it": {func(_ *world, v *stored) { v.orphan() }, claims.Leaked},
		"its claim was made again": {func(_ *world, v *stored) {
			disk := v.disk
			v.unbound().claim.UID, v.disk = "new", disk
		}, claims.Leaked},
		// From here on, one thing alone keeps the disk from being leaked.
		"too new":             {func(_ *world, v *stored) { v.orphan().Created = now.Add(-time.Minute) }, claims.Idle},
		"claim still Pending": {func(_ *world, v *stored) { disk := v.disk; v.unbound().disk = disk }, claims.Idle},
		"claim Lost":          {func(_ *world, v *stored) { v.lost() }, claims.Idle},
		"attached":            {func(_ *world, v *stored) { v.orphan().Users = onA1 }, claims.OwnerUnknown},
		"another cluster's":   {func(_ *world, v *stored) { v.orphan().Tags.ClusterID = "theirs" }, claims.OtherCluster},
		"no cluster ID":       {func(_ *world, v *stored) { v.orphan().Tags.ClusterID = "" }, claims.OwnerUnknown},
		"moves unreadable":    {func(w *world, v *stored) { v.orphan(); w.MovesUnread = true }, claims.OwnerUnknown},
		"target of a move":    {func(w *world, v *stored) { w.move(v1alpha1.Copying, "data", cloud.DiskID{}, v.orphan().ID) }, claims.Idle},
		"named in a pod": {func(w *world, v *stored) {
			source := corev1.VolumeSource{GCEPersistentDisk: &corev1.GCEPersistentDiskVolumeSource{PDName: v.orphan().ID.Name}}
			w.pod("old-0", "", "1").Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: source}}
		}, claims.InUse},

		"left by a finished move": {func(w *world, v *stored) { w.move(v1alpha1.Finished, "data", v.orphan().ID, cloud.DiskID{}) }, claims.Leaked},
		"source of a move": {func(w *world, v *stored) {
			w.move(v1alpha1.Moved, "data", v.released(corev1.PersistentVolumeReclaimRetain).disk.ID, cloud.DiskID{})
		}, claims.Idle},
		"imported from another cluster": {func(_ *world, v *stored) { v.disk.Tags.ClusterID = "theirs" }, claims.Idle},
		"made by hand":                  {func(_ *world, v *stored) { v.orphan().Tags = cloud.Tags{} }, claims.OwnerUnknown},
		"boot disk":                     {func(_ *world, v *stored) { v.orphan().Tags, v.disk.Users = cloud.Tags{}, onA1 }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld("a1")
			c.change(w, w.claim("data", zoneA))
			entries := w.state().Inventory()
			if len(entries) != min(len(c.want), 1) || (c.want != "" && entries[0].Use != c.want) {
				t.Errorf("got %+v, want one that is %q", entries, c.want)
			}
		})
	}
}

func TestProjectGivenByNumber(t *testing.T) {
	w := newWorld("a1")
	v := w.claim("data", zoneA)
	v.volume.Spec.CSI.VolumeHandle = "projects/1234/zones/" + zoneA + "/disks/" + v.disk.ID.Name
	byID := w.state()
	if entries := byID.Inventory(); len(entries) != 2 || entries[0].Use == claims.Leaked || entries[1].Use == claims.Leaked {
		t.Errorf("got %+v, want no leak while the numbered project is unread", entries)
	}
	byID.Cloud.Listings = append(byID.Cloud.Listings, claims.Listing{Project: "1234", Disks: byID.Cloud.Listings[0].Disks})
	if entries := claims.NewState(byID.Objects, byID.Cloud).Inventory(); len(entries) != 1 || entries[0].Use != claims.Idle {
		t.Errorf("got %+v, want the disk once, with its volume", entries)
	}
}

func TestTotals(t *testing.T) {
	w := newWorld("a1")
	w.replica("db-0", "a1", zoneA)
	w.claim("regional", zoneA, zoneB).disk.SizeGiB = 200
	w.claim("gone", zoneB).disk = nil
	w.claim("theirs", zoneB).orphan().Tags.ClusterID = "theirs"
	zones, namespaces := claims.Totals(w.state().Inventory())
	want := [][]claims.Total{
		{{Name: zoneA, Disks: 2, SizeGiB: 210, UnusedGiB: 200}, {Name: zoneB, Disks: 2, SizeGiB: 210, UnusedGiB: 200}},
		{{Name: "", Disks: 1, SizeGiB: 10}, {Name: namespace, Disks: 2, SizeGiB: 210, UnusedGiB: 200}},
	}
	if diff := cmp.Diff(want, [][]claims.Total{zones, namespaces}); diff != "" {
		t.Error(diff)
	}
}

func TestProjects(t *testing.T) {
	w := newWorld("a1")
	w.claim("data", zoneA).volume.Spec.CSI.VolumeHandle = "projects/shared/zones/us-central1-a/disks/d"
	check := func(given string, want ...string) {
		t.Helper()
		s := w.state()
		if got, err := claims.Projects(s.Nodes, s.Volumes, given); !cmp.Equal(got, want) || (err != nil) != (want == nil) {
			t.Errorf("got %q and error %v, want %q", got, err, want)
		}
	}
	check("", project, "shared")
	// Taken as the driver's, a wrong project would make every in-tree disk look gone.
	check("mistaken", project, "mistaken", "shared")
	w.node("a1").Spec.ProviderID = ""
	check("", "shared")
	w.claim("other", zoneA)
	check("")
	check("shared", "shared", project)
	w.node("a1").Annotations = map[string]string{"csi.volume.kubernetes.io/nodeid": `{"pd.csi.storage.gke.io":"projects/shared/zones/us-central1-a/instances/a1"}`}
	check("", "shared", project)
}
