// Package groups simulates group and instant snapshots: a real controller on a faulty cloud, killed at random, while
// databases write to their disks. docs/contributing/simulation.md says how to run more seeds.
package groups

import (
	"context"
	"encoding/binary"
	"flag"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/emulator"
)

var (
	seeds     = flag.Uint64("seeds", 25, "how many seeds to run")
	firstSeed = flag.Uint64("first", 1, "the first seed")
)

func TestBackupsSurviveCrashesAndFaults(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { run(newWorld(t, seed)) })
		})
	}
}

// Random crashes can miss a narrow step, so this one has the controller die at each request of a backup's life in turn.
func TestBackupSurvivesACrashAtEveryRequest(t *testing.T) {
	for crashed, fatal := true, int32(1); crashed && !t.Failed(); fatal++ {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, 0)
			var requests atomic.Int32
			w.cloud.SetFaults(func(emulator.Call) emulator.Fault {
				if requests.Add(1) == fatal {
					time.AfterFunc(time.Millisecond, w.crash)
				}
				return emulator.Fault{}
			})
			r := w.addReplica("db", 2)
			b := &backup{world: w, name: "backup", disks: r.disks}
			b.take()
			r.stop()
			w.check(len(w.cloud.ResourcePolicies()) == 0, "a crash at request %d left a policy", fatal)
			b.verify()
			b.delete()
			w.checkCloudIsEmpty()
			w.check(len(w.cloud.InstantSnapshots()) == 0, "a crash at request %d left an instant snapshot", fatal)
			crashed = requests.Load() >= fatal
		})
	}
}

func run(w *world) {
	var replicas []*replica
	var backups []*backup
	var work sync.WaitGroup
	for i := range 2 {
		r := w.addReplica(fmt.Sprint("db", i), 1+w.intN(3))
		replicas = append(replicas, r)
		// Backups of one replica overlap, and some leave out a disk.
		for j := range 3 {
			b := &backup{world: w, name: fmt.Sprintf("db%d-backup%d", i, j), disks: r.disks[w.intN(len(r.disks)+1)/2:]}
			if len(b.disks) == 0 {
				b.disks = r.disks
			}
			b.single, b.abandon = len(b.disks) == 1 && w.intN(2) == 0, w.intN(4) == 0
			backups = append(backups, b)
			delay := w.upTo(2 * time.Minute)
			work.Go(func() {
				time.Sleep(delay)
				b.take()
			})
		}
	}
	w.misbehave(5 * time.Minute)
	work.Wait()
	time.Sleep(lateRequests)
	w.check(len(w.cloud.ResourcePolicies()) == 0, "policies are left: %+v", w.cloud.ResourcePolicies())

	for _, r := range replicas {
		r.destroy()
	}
	for _, b := range backups {
		if b.ready {
			b.verify()
		}
	}
	for _, b := range backups {
		work.Go(b.delete)
	}
	w.misbehave(time.Minute)
	work.Wait()
	w.checkCloudIsEmpty()
}

func (w *world) checkCloudIsEmpty() {
	time.Sleep(lateRequests)
	w.check(len(w.cloud.Snapshots())+len(w.cloud.InstantSnapshotGroups())+len(w.cloud.ResourcePolicies()) == 0,
		"left behind: %+v %+v %+v", w.cloud.Snapshots(), w.cloud.InstantSnapshotGroups(), w.cloud.ResourcePolicies())
}

// replica writes the time to all of its disks, so a restored disk says when it was cut.
type replica struct {
	*world
	disks []string
	stop  func()
}

const writeInterval = 100 * time.Millisecond

func (w *world) addReplica(name string, disks int) *replica {
	r := &replica{world: w}
	var files []*os.File
	for i := range disks {
		disk := must(w.cloud.AddDisk(emulator.DiskSpec{Name: fmt.Sprint(name, "-", i)}))
		r.disks = append(r.disks, disk)
		files = append(files, must(os.OpenFile(must(w.cloud.DiskFile(disk)), os.O_WRONLY, 0)))
	}
	ctx, cancel := context.WithCancel(w.t.Context())
	var writing sync.WaitGroup
	// The writes come at odd times, so that none coincides with a cut.
	writing.Go(func() {
		for time.Sleep(time.Microsecond); ctx.Err() == nil; time.Sleep(writeInterval) {
			for _, file := range files {
				must(file.WriteAt(binary.BigEndian.AppendUint64(nil, uint64(time.Now().UnixNano())), 0))
			}
		}
		for _, file := range files {
			must(0, file.Close())
		}
	})
	r.stop = func() {
		cancel()
		writing.Wait()
	}
	w.t.Cleanup(r.stop)
	return r
}

func (r *replica) destroy() {
	r.stop()
	for _, disk := range r.disks {
		must(0, r.cloud.DeleteDisk(disk))
	}
}

// backup plays the snapshotter for one VolumeGroupSnapshot, or for one VolumeSnapshot of the type instant.
type backup struct {
	*world
	name   string
	disks  []string
	single bool
	// abandon deletes the backup as soon as the driver has answered, without waiting for it to be ready.
	abandon bool

	ready    bool
	groupID  string
	members  []*csi.Snapshot
	answered time.Time
}

func (b *backup) take() {
	b.repeat(func(ctx context.Context, c controllerService) (bool, error) {
		groupID, members, ready, err := b.create(ctx, c)
		if err != nil {
			if b.members == nil && isFinal(err) {
				b.checkNothingLeft(err)
			}
			return false, err
		}
		if b.members == nil {
			b.groupID, b.members, b.answered = groupID, members, time.Now()
		}
		b.check(members[0].GetCreationTime().AsTime().Equal(b.members[0].GetCreationTime().AsTime()),
			"%s was cut again after it had been reported", b.name)
		b.ready = ready
		return ready || b.abandon, nil
	})
	if b.abandon {
		b.ready = false
		b.delete()
	}
}

func (b *backup) create(ctx context.Context, c controllerService) (string, []*csi.Snapshot, bool, error) {
	if b.single {
		reply, err := c.CreateSnapshot(ctx, &csi.CreateSnapshotRequest{
			Name: b.name, SourceVolumeId: b.disks[0], Parameters: map[string]string{"snapshot-type": "instant"},
		})
		return "", []*csi.Snapshot{reply.GetSnapshot()}, reply.GetSnapshot().GetReadyToUse(), err
	}
	reply, err := c.CreateVolumeGroupSnapshot(ctx, &csi.CreateVolumeGroupSnapshotRequest{
		Name: b.name, SourceVolumeIds: b.disks,
	})
	group := reply.GetGroupSnapshot()
	return group.GetGroupSnapshotId(), group.GetSnapshots(), group.GetReadyToUse(), err
}

// isFinal reports whether the snapshotter would let the user delete the backup without another call.
func isFinal(err error) bool {
	return !slices.Contains([]codes.Code{
		codes.Canceled, codes.DeadlineExceeded, codes.Unavailable, codes.ResourceExhausted, codes.Aborted,
	}, driver.StatusOf(err).Code())
}

func (b *backup) checkNothingLeft(failure error) {
	var names []string
	for _, s := range slices.Concat(b.cloud.Snapshots(), b.cloud.InstantSnapshots()) {
		names = append(names, s.Name, path.Base(s.SourceGroup))
	}
	for _, p := range b.cloud.ResourcePolicies() {
		names = append(names, p.Name)
	}
	left := slices.DeleteFunc(names, func(name string) bool { return !strings.Contains(name, b.name) })
	b.check(len(left) == 0, "%s failed for good with %v, and left %v", b.name, failure, left)
}

func (b *backup) delete() {
	var ids []string
	for _, member := range b.members {
		ids = append(ids, member.GetSnapshotId())
	}
	b.repeat(func(ctx context.Context, c controllerService) (_ bool, err error) {
		if b.single {
			_, err = c.DeleteSnapshot(ctx, &csi.DeleteSnapshotRequest{SnapshotId: ids[0]})
		} else {
			_, err = c.DeleteVolumeGroupSnapshot(ctx, &csi.DeleteVolumeGroupSnapshotRequest{
				GroupSnapshotId: b.groupID, SnapshotIds: ids,
			})
		}
		return err == nil, err
	})
}

// verify restores every member in another zone, and checks that all hold one time, which is before the first answer.
func (b *backup) verify() {
	var times []time.Time
	for _, member := range b.members {
		id := must(cloud.ParseSnapshotID(member.GetSnapshotId()))
		content := must(os.Open(b.restore(id)))
		var written [8]byte
		must(content.ReadAt(written[:], 0))
		must(0, content.Close())
		times = append(times, time.Unix(0, int64(binary.BigEndian.Uint64(written[:]))))
	}
	reported := b.members[0].GetCreationTime().AsTime()
	b.check(len(times) == len(b.disks) && len(slices.CompactFunc(slices.Clone(times), time.Time.Equal)) == 1,
		"the disks of %s hold %v", b.name, times)
	b.check(times[0].After(reported.Add(-writeInterval)) && times[0].Before(b.answered),
		"%s holds %v, but was reported at %v as cut at %v", b.name, times[0], b.answered, reported)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
