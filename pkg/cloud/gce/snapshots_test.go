package gce

import (
	"bytes"
	"io"
	"net/http"
	"regexp"
	"testing"
	"time"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/emulator"
)

func TestSnapshotThatFailsAfterItWasHandedOutIsNotTakenAgain(t *testing.T) {
	emulated(t, func(t *testing.T, r rig) {
		id := cloud.SnapshotID{Project: r.project, Kind: cloud.Snapshots, Name: "s"}
		spec := cloud.SnapshotSpec{Disk: r.zonalDisk().ID}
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
		id := cloud.SnapshotID{Project: r.project, Kind: cloud.Images, Name: "i"}
		spec := cloud.SnapshotSpec{Disk: r.zonalDisk().ID}
		r.cloud.FailNext("images.insert", 1, emulator.Fault{LeaveFailed: true})
		if _, err := r.EnsureSnapshot(t.Context(), id, spec); err == nil || len(r.cloud.Snapshots()) != 0 {
			t.Fatalf("got %v, and left %+v", err, r.cloud.Snapshots())
		}
		must(r.EnsureSnapshot(t.Context(), id, spec))(t)
	})
}

// rewriter changes the emulator's answers to what the real service might give instead.
type rewriter struct {
	http.RoundTripper
	pattern     *regexp.Regexp
	replacement string
}

var snapshotTarget = regexp.MustCompile(`("targetLink": ?"[^"]*)/global/snapshots/[^"]*`)

func (a rewriter) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := a.RoundTripper.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	resp.Body = io.NopCloser(bytes.NewReader(a.pattern.ReplaceAll(body, []byte(a.replacement))))
	return resp, err
}

func TestRefusedRetryFindsTheSnapshotThatWasStillQueued(t *testing.T) {
	for _, target := range []string{"snapshot", "disk"} {
		t.Run("the operation's target is the "+target, func(t *testing.T) {
			emulated(t, func(t *testing.T, r rig) {
				if target == "disk" {
					// So the discovery document describes it.
					r.api.http.Transport = rewriter{r.api.http.Transport, snapshotTarget, "${1}/zones/us-central1-a/disks/source"}
				}
				id := cloud.SnapshotID{Project: r.project, Kind: cloud.Snapshots, Name: "s"}
				spec := cloud.SnapshotSpec{Disk: r.zonalDisk().ID}
				r.cloud.FailNext("snapshots.insert", 1, emulator.Fault{Stall: time.Minute})
				if _, err := r.EnsureSnapshot(r.within(time.Second), id, spec); final(err) {
					t.Fatalf("got %v, want an open outcome", err)
				}
				r.cloud.FailNext("snapshots.insert", 1, emulator.Fault{Refuse: emulator.ErrForbidden})
				must(r.EnsureSnapshot(t.Context(), id, spec))(t)
			})
		})
	}
}

func TestSnapshotsOfADiskInAnotherProjectAreListed(t *testing.T) {
	emulated(t, func(t *testing.T, r rig) {
		path := must(r.cloud.AddDisk(emulator.DiskSpec{Project: otherProject, Name: "data"}))(t)
		disk := must(cloud.ParseDiskID(path))(t)
		id := cloud.SnapshotID{Project: otherProject, Kind: cloud.Snapshots, Name: "s"}
		must(r.EnsureSnapshot(t.Context(), id, cloud.SnapshotSpec{Disk: disk}))(t)
		listed, _, err := r.ListSnapshots(t.Context(), disk, 0, "")
		if err != nil || len(listed) != 1 || listed[0].ID != id {
			t.Errorf("got %+v, %v", listed, err)
		}
		disk.Project = "no-such-project"
		if listed, _, err := r.ListSnapshots(t.Context(), disk, 0, ""); err != nil || len(listed) != 0 {
			t.Errorf("got %+v, %v for a project that does not exist", listed, err)
		}
	})
}
