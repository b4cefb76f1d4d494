package gce

import (
	"context"
	"maps"
	"slices"
	"testing"

	"cloud.google.com/go/compute/apiv1/computepb"

	"github.com/platter-csi/platter/pkg/cloud"
)

func TestContractLifeOfADisk(t *testing.T) {
	inBothScopes(t, func(t *testing.T, r rig, spec cloud.DiskSpec) {
		ctx := t.Context()
		spec.Labels = cloud.Labels{"team": "db"}
		made := r.disk(spec)
		// EnsureDisk does not read a blank disk back, so what it assumes must be what a read gives.
		got := must(r.Disk(ctx, made.ID))(t)
		if got.Status != cloud.StatusReady || got.UID != made.UID || got.Tags != made.Tags || got.SizeGiB != made.SizeGiB ||
			got.Type != spec.Type || !slices.Equal(slices.Sorted(slices.Values(got.Zones)),
			slices.Sorted(slices.Values(spec.Zones))) || got.EverAttached() {
			t.Fatalf("made %+v, read %+v", made, got)
		}
		if again := must(r.EnsureDisk(ctx, request(made.ID.Name, specIn(r.otherZone()))))(t); again.UID != made.UID {
			t.Fatalf("a retry in another zone gave %s", again.ID)
		}
		for range 2 {
			if a := must(r.Attach(ctx, AttachRequest{Disk: made.ID, Instance: r.vm}))(t); a.DeviceName != made.ID.DeviceName() ||
				!r.attached(made) {
				t.Fatalf("attached as %+v", a)
			}
		}
		_, err := r.Attach(ctx, AttachRequest{Disk: made.ID, Instance: r.vm, ReadOnly: true})
		wantKind(t, err, cloud.Mismatch)
		wantKind(t, r.DeleteDisk(ctx, made.ID), cloud.InUse)
		for _, size := range []int64{12, 12, 11} {
			must(r.ResizeDisk(ctx, made.ID, size))(t)
		}
		check(t, r.ModifyDisk(ctx, made.ID, cloud.Performance{}, cloud.Labels{"tier": "gold"}))
		for range 2 {
			check(t, r.Detach(ctx, made.ID, r.vm))
		}
		got = must(r.Disk(ctx, made.ID))(t)
		if got.SizeGiB != 12 || !maps.Equal(got.Labels, cloud.Labels{"team": "db", "tier": "gold"}) ||
			len(got.Users) > 0 || !got.EverAttached() {
			t.Fatalf("after its use the disk is %+v", got)
		}
		for range 2 {
			check(t, r.DeleteDisk(ctx, made.ID))
		}
		_, err = r.Disk(ctx, made.ID)
		wantKind(t, err, cloud.NotFound)
	})
}

func TestContractSnapshotRestoreAndClone(t *testing.T) {
	inBothScopes(t, func(t *testing.T, r rig, spec cloud.DiskSpec) {
		source := r.disk(spec)
		sources := []cloud.Source{{Disk: source.ID}, {Snapshot: r.snapshot(source, cloud.Snapshots)}}
		if !source.ID.Regional() {
			sources = append(sources, cloud.Source{Snapshot: r.snapshot(source, cloud.Images)})
		}
		for _, spec.Source = range sources {
			spec.SizeGiB = 20
			if got := r.disk(spec); got.Source != spec.Source || got.Status != cloud.StatusReady || got.SizeGiB != 20 {
				t.Errorf("from %+v: got %+v", spec.Source, got)
			}
		}
		listed := listAll(t, func(token string) ([]cloud.Snapshot, string, error) {
			return r.ListSnapshots(t.Context(), source.ID, 1, token)
		})
		if len(listed) != len(sources)-1 {
			t.Errorf("listed %+v", listed)
		}
		_, err := r.EnsureSnapshot(t.Context(), sources[1].Snapshot, cloud.SnapshotSpec{Disk: r.zonalDisk().ID})
		wantKind(t, err, cloud.Mismatch)
	})
}

func (r rig) snapshot(disk cloud.Disk, kind cloud.SnapshotKind) cloud.SnapshotID {
	t, id := r.t, cloud.SnapshotID{Project: r.project, Kind: kind, Name: scratchName()}
	t.Cleanup(func() {
		for range 2 {
			check(t, r.DeleteSnapshot(context.WithoutCancel(t.Context()), id))
		}
	})
	for range 2 {
		if got := must(r.EnsureSnapshot(t.Context(), id, cloud.SnapshotSpec{Disk: disk.ID}))(t); got.DiskUID != disk.UID ||
			got.SizeGiB != disk.SizeGiB {
			t.Fatalf("got %+v", got)
		}
	}
	if got := must(r.AwaitSnapshot(t.Context(), id))(t); got.Status != cloud.StatusReady {
		t.Fatalf("got %+v", got)
	}
	return id
}

func listAll[T any](t *testing.T, list func(token string) ([]T, string, error)) (all []T) {
	t.Helper()
	for token := ""; ; {
		items, next, err := list(token)
		check(t, err)
		if all, token = append(all, items...), next; token == "" {
			return all
		}
	}
}

func TestContractMigratedHandlesAndLists(t *testing.T) {
	inBothScopes(t, func(t *testing.T, r rig, spec cloud.DiskSpec) {
		disk := r.disk(spec)
		handle := cloud.DiskID{Project: cloud.Unspecified, Zone: cloud.Unspecified, Name: disk.ID.Name}
		if disk.ID.Regional() {
			handle.Zone, handle.Region = "", cloud.Unspecified
		}
		must(r.Attach(t.Context(), AttachRequest{Disk: handle, Instance: r.vm}))(t)
		listed := listAll(t, func(token string) ([]cloud.ListedDisk, string, error) {
			page, err := r.ListDisks(t.Context(), 7, token)
			return page.Disks, page.Next, err
		})
		whole, _, err := r.ProjectDisks(t.Context(), r.project)
		check(t, err)
		var everywhere []cloud.ListedDisk
		for _, d := range whole {
			everywhere = append(everywhere, d.Listed())
		}
		for _, disks := range [][]cloud.ListedDisk{listed, everywhere} {
			if !slices.ContainsFunc(disks, func(d cloud.ListedDisk) bool {
				return d.ID == disk.ID && slices.Contains(d.Users, r.vm)
			}) {
				t.Errorf("%s and its instance are not among %+v", disk.ID, disks)
			}
		}
		check(t, r.Detach(t.Context(), handle, r.vm))
		check(t, r.DeleteDisk(t.Context(), handle))
		_, err = r.Disk(t.Context(), handle)
		wantKind(t, err, cloud.NotFound)
	})
}

func TestContractHyperdiskGrowsWithItsFloor(t *testing.T) {
	contract(t, func(t *testing.T, r rig) {
		spec := cloud.DiskSpec{
			Zones: []string{r.vm.Zone}, Type: "hyperdisk-balanced", SizeGiB: 4, AccessMode: cloud.ReadWriteSingle,
		}
		grown := r.disk(spec)
		must(r.ResizeDisk(t.Context(), grown.ID, 20))(t)
		if got := must(r.Disk(t.Context(), grown.ID))(t); got.SizeGiB != 20 || got.IOPS != 3000 {
			t.Errorf("got %+v", got)
		}
		spec.SizeGiB = 20
		tuned, want := r.disk(spec), cloud.Performance{IOPS: 4000, ThroughputMiB: 200}
		for range 2 { // the service would refuse a second change
			check(t, r.ModifyDisk(t.Context(), tuned.ID, want, nil))
		}
		if got := must(r.Disk(t.Context(), tuned.ID))(t); got.Performance != want {
			t.Errorf("got %+v", got)
		}
	})
}

// The safety rules rest on this: an operation is listed as soon as it is accepted, with its request ID.
func TestContractAcceptedOperationsAreListedAtOnce(t *testing.T) {
	contract(t, func(t *testing.T, r rig) {
		disk := r.zonalDisk()
		where := scopeOfInstance(r.vm)
		op := must(r.start(t.Context(), r.attachDisk(AttachRequest{Disk: disk.ID, Instance: r.vm})))(t)
		newest := must(r.operationLister(where, newestFirst, operationFields).page(t.Context(), r.Client, 100, ""))(t)
		running := must(r.operationLister(where, onlyRunning, operationFields).all(t.Context(), r.Client))(t)
		for _, listed := range [][]*computepb.Operation{newest.items, running.items} {
			i := slices.IndexFunc(listed, func(o *computepb.Operation) bool { return o.GetName() == op.GetName() })
			if i < 0 || !couldMove(disk.ID, r.vm)(listed[i]) || mayConcern(listed[i], "another-disk") {
				t.Fatalf("the attach is not among %v, or lacks its request ID", listed)
			}
		}
		attach := slices.IndexFunc(newest.items, couldMove(disk.ID, r.vm))
		if insert := slices.IndexFunc(newest.items, onDisk(disk.ID)); insert < attach {
			t.Errorf("the insert is not listed after the attach, which is newer: %v", newest.items)
		}
		check(t, operationError(must(r.await(t.Context(), op))(t)))
	})
}

func TestContractRequestIDReplaysItsOperation(t *testing.T) {
	contract(t, func(t *testing.T, r rig) {
		disk := r.zonalDisk()
		attach, id := r.attachDisk(AttachRequest{Disk: disk.ID, Instance: r.vm}), newRequestID(disk.ID.Name)
		first := must(attach.send(t.Context(), &id))(t)
		if second := must(attach.send(t.Context(), &id))(t); second.GetName() != first.GetName() {
			t.Errorf("the same request ID gave %s, then %s", first.GetName(), second.GetName())
		}
		must(r.await(t.Context(), first))(t)
	})
}

func TestContractDiskCanBeDeletedByNumber(t *testing.T) {
	inBothScopes(t, func(t *testing.T, r rig, spec cloud.DiskSpec) {
		disk := r.disk(spec)
		check(t, r.DiscardDisk(t.Context(), disk))
		_, err := r.Disk(t.Context(), disk.ID)
		wantKind(t, err, cloud.NotFound)
	})
}

func TestContractAbsenceIsNotFound(t *testing.T) {
	contract(t, func(t *testing.T, r rig) {
		disk, gone := r.zonalDisk().ID, r.vm
		gone.Name = scratchName()
		_, err := r.Attach(t.Context(), AttachRequest{Disk: disk, Instance: gone})
		wantKind(t, err, cloud.NotFound)
		check(t, r.Detach(t.Context(), disk, gone))
		disk.Name = scratchName()
		_, err = r.Attach(t.Context(), AttachRequest{Disk: disk, Instance: r.vm})
		wantKind(t, err, cloud.NotFound)
	})
}

func TestContractQuotaIsShown(t *testing.T) {
	contract(t, func(t *testing.T, r rig) {
		if r.cloud != nil {
			r.cloud.SetQuota(r.region, "SSD_TOTAL_GB", 500)
		}
		if gib, known, err := r.FreeQuotaGiB(t.Context(), r.region, "pd-ssd", false); err != nil || !known || gib <= 0 {
			t.Errorf("got %d, %t, %v", gib, known, err)
		}
	})
}
