package gce

import (
	"context"
	"regexp"
	"slices"
	"testing"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/emulator"
)

// wantInstantRestore restores a snapshot, and checks whether its instant snapshot served.
func (r rig) wantInstantRestore(id cloud.SnapshotID, spec cloud.DiskSpec, want bool) {
	r.t.Helper()
	spec.Source.Snapshot = id
	if got := r.disk(spec); got.Source != spec.Source || (got.InstantSource != "") != want {
		r.t.Errorf("restored from %+v through %q; want through an instant snapshot: %t", got.Source, got.InstantSource, want)
	}
}

func TestContractInstantSnapshotServesRestoresAndItsUploadOutlivesTheDisk(t *testing.T) {
	inBothScopes(t, func(t *testing.T, r rig, spec cloud.DiskSpec) {
		ctx, source := t.Context(), r.disk(spec)
		id := cloud.SnapshotID{Project: r.project, Kind: cloud.Snapshots, Name: scratchName()}
		t.Cleanup(func() { check(t, r.DeleteSnapshot(context.WithoutCancel(ctx), id)) })
		first := must(r.EnsureSnapshot(ctx, id, cloud.SnapshotSpec{Disk: source.ID, Instant: true}))(t)
		ready := must(r.AwaitSnapshot(ctx, id))(t)
		if !ready.Instant || ready.Disk != source.ID || !ready.Created.Equal(first.Created) {
			t.Fatalf("first %+v, then %+v", first, ready)
		}
		listed := listAll(t, func(token string) ([]cloud.Snapshot, string, error) {
			return r.ListSnapshots(ctx, source.ID, 0, token)
		})
		if len(listed) != 1 {
			t.Errorf("the disk's snapshots are %+v", listed)
		}
		r.wantInstantRestore(id, spec, true)
		r.wantInstantRestore(id, specIn(r.otherZone()), false)
		faster := spec
		faster.Type = "pd-ssd"
		r.wantInstantRestore(id, faster, false)
		check(t, r.DeleteDisk(ctx, source.ID))
		r.wantInstantRestore(id, spec, false)
	})
}

func TestContractArchiveSnapshot(t *testing.T) {
	contract(t, func(t *testing.T, r rig) {
		id := cloud.SnapshotID{Project: r.project, Kind: cloud.Snapshots, Name: scratchName()}
		t.Cleanup(func() { check(t, r.DeleteSnapshot(context.WithoutCancel(t.Context()), id)) })
		must(r.EnsureSnapshot(t.Context(), id, cloud.SnapshotSpec{Disk: r.zonalDisk().ID, Archive: true}))(t)
		if got := must(r.AwaitSnapshot(t.Context(), id))(t); !got.Archive {
			t.Errorf("got %+v", got)
		}
		r.wantInstantRestore(id, specIn(r.vm.Zone), false)
	})
}

func TestContractGroupSnapshotOutlivesItsPolicy(t *testing.T) {
	inBothScopes(t, func(t *testing.T, r rig, spec cloud.DiskSpec) {
		ctx, name, disks := t.Context(), scratchName(), []cloud.DiskID{r.disk(spec).ID, r.disk(spec).ID}
		group := must(r.EnsureGroupSnapshot(ctx, name, disks, cloud.SnapshotSpec{}))(t)
		cut := instantID{scopeOfDisk(disks[0]), name}
		if must(r.policyExists(ctx, policyFor(cut)))(t) || must(r.Disk(ctx, disks[0]))(t).ConsistencyGroup != "" {
			t.Error("the policy is left")
		}
		for _, member := range group.Members {
			if got := must(r.AwaitSnapshot(ctx, member.ID))(t); !slices.Contains(disks, got.Disk) {
				t.Errorf("got %+v", got)
			}
		}
		r.wantInstantRestore(group.Members[1].ID, spec, true)
		for range 2 {
			check(t, r.DeleteGroupSnapshot(ctx, group.ID, len(disks)))
		}
		_, err := r.getInstantSnapshot(ctx, instantIDOfLink("/"+group.Members[0].InstantSnapshot))
		wantKind(t, err, cloud.NotFound)
		_, err = r.GroupSnapshot(ctx, group.ID)
		wantKind(t, err, cloud.NotFound)
	})
}

func TestUploadNeedNotNameTheDiskBehindItsInstantSnapshot(t *testing.T) {
	emulated(t, func(t *testing.T, r rig) {
		// Of the resources that name a disk, only standard snapshots have storage locations.
		sourceDisk := regexp.MustCompile(`"sourceDisk": ?"[^"]*",([^{}]*"storageLocations")`)
		r.api.http.Transport = rewriter{r.api.http.Transport, sourceDisk, "$1"}
		disks := []cloud.DiskID{r.zonalDisk().ID, r.zonalDisk().ID}
		for range 2 {
			group := must(r.EnsureGroupSnapshot(t.Context(), "g", disks, cloud.SnapshotSpec{}))(t)
			if !slices.Contains(disks, group.Members[0].Disk) {
				t.Errorf("got %+v", group.Members[0])
			}
		}
	})
}

// uploadedInstantSnapshot returns a ready snapshot of the disk, whose instant snapshot is still there.
func (r rig) uploadedInstantSnapshot(disk cloud.Disk) cloud.SnapshotID {
	id := cloud.SnapshotID{Project: r.project, Kind: cloud.Snapshots, Name: scratchName()}
	must(r.EnsureSnapshot(r.term, id, cloud.SnapshotSpec{Disk: disk.ID, Instant: true}))(r.t)
	must(r.AwaitSnapshot(r.term, id))(r.t)
	return id
}

func TestBackupOfAFailedDiskIsRestoredFromItsUpload(t *testing.T) {
	emulated(t, func(t *testing.T, r rig) {
		source := r.zonalDisk()
		id := r.uploadedInstantSnapshot(source)
		check(t, r.cloud.SetDiskStatus(source.ID.String(), string(cloud.StatusFailed)))
		r.wantInstantRestore(id, specIn(r.vm.Zone), false)
	})
}

func TestRestoreFallsBackOnTheUploadIfTheInstantSnapshotIsRefused(t *testing.T) {
	for name, fault := range map[string]emulator.Fault{
		"refused": {Refuse: emulator.ErrForbidden},
		"failed":  {FailOperation: emulator.ErrInternal, LeaveFailed: true},
	} {
		t.Run(name, func(t *testing.T) {
			emulated(t, func(_ *testing.T, r rig) {
				id := r.uploadedInstantSnapshot(r.zonalDisk())
				r.cloud.FailNext("disks.insert", 1, fault)
				r.wantInstantRestore(id, specIn(r.vm.Zone), false)
				r.wantDisks(2) // the source and the restore
			})
		})
	}
}
