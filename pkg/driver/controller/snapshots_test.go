package controller_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/platter-csi/platter/internal/provision"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver/controller"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
	"github.com/platter-csi/platter/pkg/emulator"
)

var asImage = values{"snapshot-type": "images"}

func (r *rig) removeSnapshot(id string) error {
	return errorOf(r.DeleteSnapshot(r.ctx(), &csi.DeleteSnapshotRequest{SnapshotId: id}))
}

// listSnapshots follows every page, and sorts the IDs.
func (r *rig) listSnapshots(req *csi.ListSnapshotsRequest) (ids []string) {
	r.Helper()
	for more := true; more; more = req.StartingToken != "" {
		page := must(r.ListSnapshots(r.ctx(), req))(r)
		if req.MaxEntries > 0 && len(page.GetEntries()) > int(req.MaxEntries) {
			r.Errorf("a page has %d entries, want at most %d", len(page.GetEntries()), req.MaxEntries)
		}
		for _, entry := range page.GetEntries() {
			ids = append(ids, entry.GetSnapshot().GetSnapshotId())
		}
		req.StartingToken = page.GetNextToken()
	}
	slices.Sort(ids)
	return ids
}

func TestSnapshotAnswersAtTheCutAndIsReadyLater(t *testing.T) {
	scenarios(t, map[string]option{"zonal": offered("a b"), "regional": regional}, func(r *rig, kind option) {
		id, before := r.create("data", offered("a b"), kind).GetVolumeId(), time.Now()
		snapshot := must(r.trySnapshot("Nightly", id, nil))(r)
		r.equal(r.cloud.Snapshots()[0].Status, "UPLOADING")
		r.equal(snapshot.GetReadyToUse(), false)
		r.equal(snapshot.GetSizeBytes(), int64(10*gib))
		r.equal(snapshot.GetSourceVolumeId(), id)
		if at := snapshot.GetCreationTime().AsTime(); at.Before(before) || at.After(time.Now()) {
			r.Errorf("taken at %s, want between %s and now", at, before)
		}
		r.wait(time.Minute)
		r.ok(r.remove(id))
		r.equal(must(r.trySnapshot("Nightly", id, nil))(r).GetReadyToUse(), true)
		got := must(r.GetSnapshot(r.ctx(), &csi.GetSnapshotRequest{SnapshotId: snapshot.GetSnapshotId()}))(r).GetSnapshot()
		r.equal([]any{got.GetReadyToUse(), got.GetSourceVolumeId()}, []any{true, id})
		r.fails(errorOf(r.trySnapshot("Nightly", r.create("other").GetVolumeId(), nil)), codes.AlreadyExists)
		for range 2 {
			r.ok(r.removeSnapshot(snapshot.GetSnapshotId()))
		}
		r.equal(len(r.cloud.Snapshots()), 0)
		_, err := r.GetSnapshot(r.ctx(), &csi.GetSnapshotRequest{SnapshotId: snapshot.GetSnapshotId()})
		r.fails(err, codes.NotFound)
	})
}

func TestSnapshotThatOutlivesItsDeadlineIsTakenOnce(t *testing.T) {
	scenario(t, func(r *rig) {
		volume := r.create("data")
		r.cloud.FailNext("snapshots.insert", 1, emulator.Fault{Slow: time.Minute})
		r.undecided(errorOf(r.CreateSnapshot(r.within(10*time.Second), &csi.CreateSnapshotRequest{
			Name: "backup", SourceVolumeId: volume.GetVolumeId(),
		})))
		r.restart(controller.Config{})
		r.snapshot("backup", volume)
		r.equal(r.cloud.Calls()["snapshots.insert"], 1)
	})
}

func TestSnapshotClassParametersReachTheCloud(t *testing.T) {
	scenarios(t, map[string]string{"snapshots": "", "images": "golden"}, func(r *rig, family string) {
		r.restart(controller.Config{Defaults: provision.Defaults{Extras: params.Extras{
			Labels:       params.LabelTemplates{"only": "disks"},
			ResourceTags: []cloud.ResourceTag{{Parent: "123", Key: "env", Value: "prod"}},
		}}})
		parameters := values{
			"Storage-Locations": " US-Central1 ", "image-family": "golden", "labels": "of=${volumesnapshot.name}",
			"csi.storage.k8s.io/volumesnapshot/name": "nightly", "csi.storage.k8s.io/volumesnapshot/namespace": "shop",
			"csi.storage.k8s.io/volumesnapshotcontent/name": "content",
		}
		if family != "" {
			parameters["snapshot-type"] = "Images"
		}
		volume := r.create("data")
		r.ok(r.publish(volume, r.node("n1", "a", "")))
		id := must(r.trySnapshot("backup", volume.GetVolumeId(), parameters))(r).GetSnapshotId()
		made := r.cloud.Snapshots()[0]
		r.equal([]any{made.Path(), made.Family, made.StorageLocations, made.Labels, made.Tags},
			[]any{id, family, []string{region}, values{"of": "nightly"}, []string{"123/env/prod"}})
		r.equal(cloud.ParseTags(made.Description), cloud.Tags{
			SnapshotName: "nightly", SnapshotNamespace: "shop", SnapshotContentName: "content",
			CreatedBy: cloud.DefaultDriverName,
		})
	})
}

func TestSnapshotRefusals(t *testing.T) {
	scenario(t, func(r *rig) {
		const zonal = "projects/sandbox/zones/us-central1-a/disks/gone"
		const replicated = "projects/sandbox/regions/us-central1/disks/data"
		r.fails(errorOf(r.trySnapshot("", zonal, nil)), codes.InvalidArgument, "name")
		r.fails(errorOf(r.trySnapshot("s", "", nil)), codes.InvalidArgument, "volume ID")
		r.fails(errorOf(r.trySnapshot("s", zonal, values{"storage-location": "us"})),
			codes.InvalidArgument, `"storage-locations"`)
		r.fails(errorOf(r.trySnapshot("s", zonal, values{"storage-locations": "us,eu"})),
			codes.InvalidArgument, "one location")
		r.fails(errorOf(r.trySnapshot("s", replicated, asImage)), codes.InvalidArgument, "regional")
		r.fails(r.removeSnapshot(""), codes.InvalidArgument)
		r.ok(r.removeSnapshot("malformed"))
		r.equal(r.calls(), 0)
		r.fails(errorOf(r.trySnapshot("s", zonal, nil)), codes.NotFound)
	})
}

func TestRestore(t *testing.T) {
	type restore struct {
		project    string
		parameters values
	}
	scenarios(t, map[string]restore{
		"snapshot": {}, "image": {parameters: asImage}, "from another project": {project: otherProject},
	}, func(r *rig, c restore) {
		source := r.seed(emulator.DiskSpec{Project: c.project, Name: "source"})
		snapshot := must(r.trySnapshot("backup", source.GetVolumeId(), c.parameters))(r).GetSnapshotId()
		larger := r.create("larger", restoring(snapshot), sized(50*gib, 0), regional, offered("b c"))
		r.equal(larger.GetVolumeId(), "projects/sandbox/regions/us-central1/disks/larger")
		r.equal(larger.GetCapacityBytes(), int64(50*gib))
		r.equal(larger.GetContentSource().GetSnapshot().GetSnapshotId(), snapshot)
		r.equal(larger.GetVolumeContext(), values{"has-content": "true"})
		r.equal(r.disk(larger).SourceSnapshot+r.disk(larger).SourceImage, r.cloud.Snapshots()[0].SelfLink)
		r.equal(r.create("unsized", restoring(snapshot), sized(0, 0)).GetCapacityBytes(), int64(10*gib))
		r.fails(r.tryCreate("smaller", restoring(snapshot), sized(9*gib, 0)), codes.OutOfRange, "10 GiB")
		r.fails(r.tryCreate("larger", sized(50*gib, 0), regional, offered("b c")), codes.AlreadyExists, "source")
	})
}

func TestListSnapshots(t *testing.T) {
	scenario(t, func(r *rig) {
		first, namesake := r.create("data"), r.seed(emulator.DiskSpec{Name: "data", Zone: zone("b")})
		ofFirst := []string{must(r.trySnapshot("image", first.GetVolumeId(), asImage))(r).GetSnapshotId()}
		for i := range 4 {
			ofFirst = append(ofFirst, r.snapshot(fmt.Sprint("backup-", i), first))
		}
		other := r.snapshot("other", namesake)
		for _, pageSize := range []int32{0, 1, 4} {
			r.equal(r.listSnapshots(&csi.ListSnapshotsRequest{MaxEntries: pageSize}), append(ofFirst, other))
			bySource := &csi.ListSnapshotsRequest{MaxEntries: pageSize, SourceVolumeId: first.GetVolumeId()}
			r.equal(r.listSnapshots(bySource), ofFirst)
		}
		r.equal(r.listSnapshots(&csi.ListSnapshotsRequest{SnapshotId: other}), []string{other})
		for _, nothing := range []*csi.ListSnapshotsRequest{
			{SnapshotId: other, SourceVolumeId: first.GetVolumeId()}, {SnapshotId: other + "-gone"},
			{SnapshotId: "malformed"}, {SourceVolumeId: `x" OR "`},
		} {
			r.equal(r.listSnapshots(nothing), []string{})
		}
		r.fails(errorOf(r.ListSnapshots(r.ctx(), &csi.ListSnapshotsRequest{StartingToken: "stale"})), codes.Aborted)
	}, func(c *emulator.Config) { c.PageSize = 2 })
}

func TestSnapshotOfARegionalDiskNeedsThePermissionToReadInstances(t *testing.T) {
	const permission = "compute.instances.useReadOnly"
	take := func(r *rig) error {
		return errorOf(r.trySnapshot("backup", r.create("data", regional, offered("a b")).GetVolumeId(), nil))
	}
	scenario(t, func(r *rig) { r.ok(take(r)) })
	scenario(t, func(r *rig) { r.fails(take(r), codes.PermissionDenied, permission) }, func(config *emulator.Config) {
		withheld := func(p string) bool { return p == permission }
		config.Permissions = slices.DeleteFunc(slices.Clone(config.Permissions), withheld)
	})
}
