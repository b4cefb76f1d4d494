package gce

import (
	"testing"
	"time"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/emulator"
)

func TestSnapshotThatFailsAfterItWasHandedOutIsNotTakenAgain(t *testing.T) {
	emulated(t, func(t *testing.T, r rig) {
		id, spec := cloud.SnapshotID{Project: r.project, Kind: cloud.Snapshots, Name: "s"}, cloud.SnapshotSpec{Disk: r.zonalDisk().ID}
		r.cloud.FailNext("snapshots.insert", 1, emulator.Fault{LeaveFailed: true})
		if got := must(r.EnsureSnapshot(t.Context(), id, spec))(t); got.Status != cloud.StatusUploading {
			t.Fatalf("got %s, want an answer during the upload", got.Status)
		}
		_, err := r.AwaitSnapshot(t.Context(), id)
		wantKind(t, err, cloud.Failed)
		// Another would hold a later point in time under the same name.
		_, err = r.EnsureSnapshot(t.Context(), id, spec)
		wantKind(t, err, cloud.Failed)
	})
}

func TestImageThatFailsBeforeItWasHandedOutIsRemoved(t *testing.T) {
	emulated(t, func(t *testing.T, r rig) {
		id, spec := cloud.SnapshotID{Project: r.project, Kind: cloud.Images, Name: "i"}, cloud.SnapshotSpec{Disk: r.zonalDisk().ID}
		r.cloud.FailNext("images.insert", 1, emulator.Fault{LeaveFailed: true})
		if _, err := r.EnsureSnapshot(t.Context(), id, spec); err == nil || len(r.cloud.Snapshots()) != 0 {
			t.Fatalf("got %v, and left %+v", err, r.cloud.Snapshots())
		}
		must(r.EnsureSnapshot(t.Context(), id, spec))(t)
	})
}

func TestRefusedRetryFindsTheSnapshotThatWasStillQueued(t *testing.T) {
	emulated(t, func(t *testing.T, r rig) {
		id, spec := cloud.SnapshotID{Project: r.project, Kind: cloud.Snapshots, Name: "s"}, cloud.SnapshotSpec{Disk: r.zonalDisk().ID}
		r.cloud.FailNext("snapshots.insert", 1, emulator.Fault{Stall: time.Minute})
		if _, err := r.EnsureSnapshot(r.within(time.Second), id, spec); final(err) {
			t.Fatalf("got %v, want an open outcome", err)
		}
		r.cloud.FailNext("snapshots.insert", 1, emulator.Fault{Refuse: emulator.ErrForbidden})
		must(r.EnsureSnapshot(t.Context(), id, spec))(t)
	})
}
