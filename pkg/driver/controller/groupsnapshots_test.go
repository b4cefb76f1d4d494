package controller_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/platter-csi/platter/pkg/cloud/gce"
	"github.com/platter-csi/platter/pkg/driver/controller"
	"github.com/platter-csi/platter/pkg/emulator"
)

// dataAndLog adds the two disks of a replica.
func (r *rig) dataAndLog(replica string) []string {
	return []string{
		must(r.cloud.AddDisk(emulator.DiskSpec{Name: "log-" + replica}))(r),
		must(r.cloud.AddDisk(emulator.DiskSpec{Name: "data-" + replica}))(r),
	}
}

func (r *rig) cutGroup(name string, disks ...string) (*csi.VolumeGroupSnapshot, error) {
	request := &csi.CreateVolumeGroupSnapshotRequest{Name: name, SourceVolumeIds: disks}
	reply, err := r.CreateVolumeGroupSnapshot(r.ctx(), request)
	return reply.GetGroupSnapshot(), err
}

// untilReady repeats a call as the snapshotter does: after 1 s, then at doubling intervals up to a minute.
func untilReady[T interface{ GetReadyToUse() bool }](r *rig, call func() (T, error)) T {
	for pause, start := time.Second, time.Now(); ; pause = min(2*pause, time.Minute) {
		reply, err := call()
		if err == nil && reply.GetReadyToUse() {
			return reply
		}
		if time.Since(start) > 2*time.Hour {
			r.Errorf("never ready: %v, %v", reply, err)
			return reply
		}
		time.Sleep(pause)
	}
}

func (r *rig) readyGroup(name string, disks ...string) *csi.VolumeGroupSnapshot {
	return untilReady(r, func() (*csi.VolumeGroupSnapshot, error) { return r.cutGroup(name, disks...) })
}

func (r *rig) cutOne(name, disk, snapshotType string) (*csi.Snapshot, error) {
	reply, err := r.CreateSnapshot(r.ctx(), &csi.CreateSnapshotRequest{
		Name: name, SourceVolumeId: disk, Parameters: values{"snapshot-type": snapshotType},
	})
	return reply.GetSnapshot(), err
}

func (r *rig) readyOne(name, disk, snapshotType string) *csi.Snapshot {
	return untilReady(r, func() (*csi.Snapshot, error) { return r.cutOne(name, disk, snapshotType) })
}

func memberIDs(group *csi.VolumeGroupSnapshot) (ids []string) {
	for _, member := range group.GetSnapshots() {
		ids = append(ids, member.GetSnapshotId())
	}
	return ids
}

func (r *rig) deleteGroup(id string, members []string) error {
	return errorOf(r.DeleteVolumeGroupSnapshot(r.ctx(),
		&csi.DeleteVolumeGroupSnapshotRequest{GroupSnapshotId: id, SnapshotIds: members}))
}

// leftInCloud counts the snapshots, instant snapshots, groups and policies.
func (r *rig) leftInCloud(snapshots, instant, groups, policies int) {
	r.Helper()
	c := r.cloud
	left := []int{len(c.Snapshots()), len(c.InstantSnapshots()), len(c.InstantSnapshotGroups()), len(c.ResourcePolicies())}
	r.equal(left, []int{snapshots, instant, groups, policies})
}

// byHand calls the Compute API as a user might, and gives the operation time to end.
func (r *rig) byHand(path, body string) {
	r.Helper()
	answer, err := r.cloud.Client().Post("http://emulator.invalid/compute/v1/"+path, "", strings.NewReader(body))
	r.ok(err)
	r.ok(answer.Body.Close())
	r.equal(answer.StatusCode, http.StatusOK)
	time.Sleep(time.Minute)
}

func (r *rig) restoreIn(zone, name string, snapshot *csi.Snapshot) time.Duration {
	r.Helper()
	topology := []*csi.Topology{{Segments: values{"topology.gke.io/zone": zone}}}
	request := &csi.CreateVolumeRequest{
		Name: name, Parameters: values{"type": "pd-balanced"},
		AccessibilityRequirements: &csi.TopologyRequirement{Requisite: topology},
		VolumeCapabilities: []*csi.VolumeCapability{{
			AccessMode: &csi.VolumeCapability_AccessMode{Mode: writer},
			AccessType: &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}},
		}},
		VolumeContentSource: &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Snapshot{
			Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: snapshot.GetSnapshotId()},
		}},
	}
	start := time.Now()
	must(r.CreateVolume(r.within(time.Hour), request))(r)
	took := time.Since(start)
	must(r.CreateVolume(r.ctx(), request))(r) // a repeat must know the disk as made from this snapshot
	return took
}

func TestLifeOfAGroupSnapshot(t *testing.T) {
	scenario(t, func(r *rig) {
		disks := r.dataAndLog("db")
		first := must(r.cutGroup("g", disks...))(r)
		r.equal(first.GetReadyToUse(), false)
		r.leftInCloud(2, 2, 1, 0)

		r.restart(controller.Config{})
		group := r.readyGroup("g", disks[1], disks[0])
		id, members := group.GetGroupSnapshotId(), memberIDs(group)
		r.equal(id, "projects/sandbox/zones/us-central1-a/instantSnapshotGroups/g")
		r.equal([]any{members, group.GetCreationTime().AsTime()}, []any{memberIDs(first), first.GetCreationTime().AsTime()})
		r.equal(members, []string{"projects/sandbox/global/snapshots/g-0", "projects/sandbox/global/snapshots/g-1"})
		member := must(r.GetSnapshot(r.ctx(), &csi.GetSnapshotRequest{SnapshotId: members[0]}))(r).GetSnapshot()
		r.equal([]any{member.GetGroupSnapshotId(), member.GetSourceVolumeId(), member.GetCreationTime().AsTime()},
			[]any{id, disks[1], group.GetCreationTime().AsTime()})

		r.fails(errorOf(r.cutGroup("g", disks[1])), codes.AlreadyExists)
		r.fails(errorOf(r.cutGroup("g", r.dataAndLog("other")...)), codes.AlreadyExists)
		r.fails(r.deleteGroup(id, members[:1]), codes.InvalidArgument, "has 2 snapshots")
		r.fails(r.deleteGroup(id, []string{members[0], "projects/sandbox/global/snapshots/x"}), codes.InvalidArgument)

		// The disks and then their zone are lost.
		for _, disk := range disks {
			must(r.DeleteVolume(r.ctx(), &csi.DeleteVolumeRequest{VolumeId: disk}))(r)
		}
		r.cloud.SetLocation("us-central1-a", emulator.Unreachable)
		read := &csi.GetVolumeGroupSnapshotRequest{GroupSnapshotId: id, SnapshotIds: members}
		r.equal(must(r.GetVolumeGroupSnapshot(r.ctx(), read))(r).GetGroupSnapshot().GetReadyToUse(), true)
		r.restoreIn("us-central1-b", "rescued", member)

		r.undecided(r.deleteGroup(id, members))
		r.cloud.SetLocation("us-central1-a", emulator.Up)
		for range 2 {
			r.ok(r.deleteGroup(id, members))
		}
		r.leftInCloud(0, 0, 0, 0)
		r.fails(errorOf(r.GetVolumeGroupSnapshot(r.ctx(), read)), codes.NotFound)
	})
}

func TestDisksThatCannotBeCutTogetherAreRefused(t *testing.T) {
	type refusal struct {
		other emulator.DiskSpec
		words string
	}
	scenarios(t, map[string]refusal{
		"two zones":         {emulator.DiskSpec{Zone: "us-central1-b"}, "all in one zone"},
		"two projects":      {emulator.DiskSpec{Project: otherProject}, "one project"},
		"a regional disk":   {emulator.DiskSpec{ReplicaZones: []string{"us-central1-a", "us-central1-b"}}, "all in one zone"},
		"an unfit type":     {emulator.DiskSpec{Type: "hyperdisk-throughput"}, "hyperdisk-throughput"},
		"a replicated disk": {emulator.DiskSpec{Description: "in a group"}, "in one already"},
	}, func(r *rig, c refusal) {
		c.other.Name = "other"
		other, policies := must(r.cloud.AddDisk(c.other))(r), 0
		if c.other.Description != "" {
			r.byHand("projects/sandbox/regions/us-central1/resourcePolicies", `{"name":"mine","diskConsistencyGroupPolicy":{}}`)
			r.byHand(other+"/addResourcePolicies", `{"resourcePolicies":["regions/us-central1/resourcePolicies/mine"]}`)
			policies = 1
		}
		r.fails(errorOf(r.cutGroup("g", append(r.dataAndLog("db"), other)...)), codes.FailedPrecondition, c.words)
		r.leftInCloud(0, 0, 0, policies)
	})
}

func TestBadGroupRequestsLeaveNothing(t *testing.T) {
	scenario(t, func(r *rig) {
		disks := r.dataAndLog("db")
		r.fails(errorOf(r.cutGroup("g")), codes.InvalidArgument, "missing")
		r.fails(errorOf(r.cutGroup("g", disks[0], disks[0])), codes.InvalidArgument, "twice")
		r.fails(errorOf(r.cutGroup("g", slices.Repeat(disks, 65)...)), codes.FailedPrecondition, "at most 128")
		r.fails(errorOf(r.cutGroup("g", disks[0], disks[1]+"-gone")), codes.NotFound)
		for parameters, words := range map[[2]string]string{
			{"snapshot-type", "images"}: "instant, archive",
			// Only the upload, which comes after the cut, finds this out.
			{"storage-locations", "moon"}: "storageLocations",
		} {
			_, err := r.CreateVolumeGroupSnapshot(r.ctx(), &csi.CreateVolumeGroupSnapshotRequest{
				Name: "g", SourceVolumeIds: disks, Parameters: values{parameters[0]: parameters[1]},
			})
			r.fails(err, codes.InvalidArgument, words)
		}
		time.Sleep(time.Minute) // until the disk may be cut again
		onTheMoon := values{"snapshot-type": "instant", "storage-locations": "moon"}
		r.fails(errorOf(r.trySnapshot("s", disks[0], onTheMoon)), codes.InvalidArgument, "storageLocations")
		r.leftInCloud(0, 0, 0, 0)
	})
}

func TestRoleWithoutTheNewPermissionsDoesAllThatItDid(t *testing.T) {
	oldRole := func(config *emulator.Config) {
		config.Permissions = slices.DeleteFunc(slices.Clone(gce.Permissions), func(p string) bool {
			return strings.Contains(p, "instantSnapshot") || strings.Contains(p, "removeResourcePolicies") ||
				(strings.Contains(p, ".resourcePolicies.") && !strings.HasSuffix(p, ".use"))
		})
	}
	scenario(t, func(r *rig) {
		disks := r.dataAndLog("db")
		r.fails(errorOf(r.cutGroup("g", disks...)), codes.PermissionDenied, "permissions.md")
		r.fails(errorOf(r.cutOne("s", disks[0], "instant")), codes.PermissionDenied, "permissions.md")
		for _, snapshotType := range []string{"snapshots", "archive", "images"} {
			snapshot := r.readyOne(snapshotType, disks[0], snapshotType)
			r.restoreIn("us-central1-a", snapshotType, snapshot)
			must(r.DeleteSnapshot(r.ctx(), &csi.DeleteSnapshotRequest{SnapshotId: snapshot.GetSnapshotId()}))(r)
		}
		r.leftInCloud(0, 0, 0, 0)
	}, oldRole)
}

func TestFailedUploadIsRepeatedFromTheSameCut(t *testing.T) {
	scenario(t, func(r *rig) {
		disks := r.dataAndLog("db")
		r.cloud.FailNext("snapshots.insert", 1, emulator.Fault{LeaveFailed: true})
		group := must(r.cutGroup("g", disks...))(r)
		r.equal(r.readyGroup("g", disks...).GetCreationTime().AsTime(), group.GetCreationTime().AsTime())

		r.cloud.FailNext("snapshots.insert", 1, emulator.Fault{LeaveFailed: true})
		one := must(r.cutOne("s", disks[0], " Instant "))(r)
		r.equal(r.readyOne("s", disks[0], "instant").GetCreationTime().AsTime(), one.GetCreationTime().AsTime())
		r.equal(r.cloud.Calls()["snapshots.insert"], 5)

		must(r.DeleteSnapshot(r.ctx(), &csi.DeleteSnapshotRequest{SnapshotId: one.GetSnapshotId()}))(r)
		r.leftInCloud(2, 2, 1, 0)
	})
}

func TestBackupWhoseRepeatedUploadIsRefusedIsNeverCutAgain(t *testing.T) {
	scenarios(t, map[string]bool{"one disk": false, "a group": true}, func(r *rig, group bool) {
		disks := r.dataAndLog("db")
		cut := func() (time.Time, error) {
			if group {
				reply, err := r.cutGroup("g", disks...)
				return reply.GetCreationTime().AsTime(), err
			}
			reply, err := r.cutOne("s", disks[0], "instant")
			return reply.GetCreationTime().AsTime(), err
		}
		r.cloud.FailNext("snapshots.insert", 1, emulator.Fault{LeaveFailed: true})
		first := must(cut())(r)
		for range 2 { // the second finds no failed upload
			time.Sleep(time.Hour)
			r.restart(controller.Config{})
			r.cloud.FailNext("snapshots.insert", 1, emulator.Fault{Refuse: emulator.ErrForbidden})
			r.fails(errorOf(cut()), codes.PermissionDenied)
		}
		if group {
			r.leftInCloud(1, 2, 1, 0)
		}
		r.equal(must(cut())(r), first)
	})
}

func TestDiskWithoutInstantSnapshotsGetsAStandardOne(t *testing.T) {
	scenarios(t, map[string]string{"throughput": "hyperdisk-throughput", "ML": "hyperdisk-ml"}, func(r *rig, kind string) {
		disk := must(r.cloud.AddDisk(emulator.DiskSpec{Name: "data", Type: kind}))(r)
		id := must(r.cutOne("s", disk, "instant"))(r).GetSnapshotId()
		r.equal([]string{id, r.readyOne("s", disk, "instant").GetSnapshotId()},
			slices.Repeat([]string{"projects/sandbox/global/snapshots/s"}, 2))
		r.leftInCloud(1, 0, 0, 0)
		r.ok(r.removeSnapshot(id))
		r.leftInCloud(0, 0, 0, 0)
	})
}

func TestGroupThatLosesADiskBeforeItsUploadIsNeverCutAgain(t *testing.T) {
	scenario(t, func(r *rig) {
		disks := r.dataAndLog("db")
		group := must(r.cutGroup("g", disks...))(r)
		r.ok(r.cloud.DeleteDisk(disks[0]))
		must(r.cloud.AddDisk(emulator.DiskSpec{Name: "log-db"}))(r)
		r.fails(errorOf(r.cutGroup("g", disks...)), codes.Internal, "has failed", "g-0 is kept")
		r.ok(r.deleteGroup(group.GetGroupSnapshotId(), memberIDs(group)))
		r.leftInCloud(0, 0, 0, 0)
	})
}

func TestAbandonedCutDoesNotKeepItsDisksFromTheNextGroup(t *testing.T) {
	scenario(t, func(r *rig) {
		disks := r.dataAndLog("db")
		request := &csi.CreateVolumeGroupSnapshotRequest{Name: "abandoned", SourceVolumeIds: disks}
		r.undecided(errorOf(r.CreateVolumeGroupSnapshot(r.within(2500*time.Millisecond), request)))
		time.Sleep(time.Minute)
		r.leftInCloud(0, 0, 0, 1)
		must(r.cutGroup("next", disks...))(r)
		r.leftInCloud(2, 2, 1, 0)
	})
}

func TestDiskKeepsOnlyItsNewestInstantSnapshots(t *testing.T) {
	scenario(t, func(r *rig) {
		disks := r.dataAndLog("db")
		r.byHand("projects/sandbox/zones/us-central1-a/instantSnapshots", `{"name":"mine","sourceDisk":"`+disks[0]+`"}`)
		alone := must(r.cloud.AddDisk(emulator.DiskSpec{Name: "alone"}))(r)
		for i := range 35 {
			r.readyGroup(fmt.Sprint("g", i), disks...)
			r.readyOne(fmt.Sprint("s", i), alone, "instant")
			time.Sleep(time.Hour)
		}
		r.leftInCloud(3*35, 3*4+1, 4, 0)
	})
}

// These times are on a fake clock, so they count round trips and pauses, and not the machine's speed.
func TestBackupAndRestoreAddLittleToTheCloudsOwnTime(t *testing.T) {
	for _, upload := range []time.Duration{25 * time.Second, 100 * time.Second} {
		latency := emulator.RealisticLatency()
		latency.SnapshotUpload = upload
		scenario(t, func(r *rig) {
			added := func(what string, took time.Duration, steps ...time.Duration) {
				var own time.Duration
				for _, step := range steps {
					own += latency.Write/2 + step + latency.Read/2 // the request, the work, and word of its end
				}
				r.Logf("%s: %v, of which the cloud takes %v", what, took, own)
				if took > own+3*time.Second {
					r.Errorf("%s adds %v", what, took-own)
				}
			}
			timed := func(f func()) time.Duration {
				start := time.Now()
				f()
				return time.Since(start)
			}
			disks, uploading := r.dataAndLog("db"), latency.SnapshotCut+upload
			r.ok(r.cloud.SetDiskUsage(disks[0], 10*gib))
			var group *csi.VolumeGroupSnapshot
			added("a group", timed(func() { group = r.readyGroup("g", disks...) }),
				latency.Policy, latency.Policy, latency.InstantSnapshot, uploading)
			added("the cut of one disk", timed(func() { must(r.cutOne("i", disks[1], "instant"))(r) }), latency.InstantSnapshot)
			added("a standard snapshot", timed(func() { r.readyOne("s", disks[0], "snapshots") }), uploading)
			log := group.GetSnapshots()[1]
			added("a restore in the zone", r.restoreIn("us-central1-a", "near", log), latency.InstantRestore)
			added("one elsewhere", r.restoreIn("us-central1-b", "far", log), latency.Restore+10*latency.RestorePerGiB)
		}, func(config *emulator.Config) { config.Latency = latency })
	}
}

func TestHundredGroupsTakeAtMostTwiceAsLongAsOne(t *testing.T) {
	scenario(t, func(r *rig) {
		backUp := func(name string, replicas int) time.Duration {
			start := time.Now()
			r.cloud.ResetCalls()
			var all sync.WaitGroup
			for i := range replicas {
				name := fmt.Sprint(name, i)
				all.Go(func() { r.readyGroup(name, r.dataAndLog(name)...) })
			}
			all.Wait()
			r.Logf("%d replicas: %v, %v", replicas, time.Since(start), r.cloud.Calls())
			return time.Since(start)
		}
		if one, hundred := backUp("one", 1), backUp("many", 100); hundred > 2*one {
			r.Errorf("one takes %v, and 100 take %v", one, hundred)
		}
		r.leftInCloud(202, 202, 101, 0)
	}, func(config *emulator.Config) {
		config.RateQuota = emulator.RateQuota{Reads: 1500, Writes: 1500, HeavyReads: 750}
	})
}
