package move

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/move/plan"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/cloud/gce"
)

// eachLeg runs the cloud's work for all claims side by side.
func (p *pass) eachLeg(ctx context.Context, work func(context.Context, int, leg) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for i, l := range p.legs {
		group.Go(func() error { return work(ctx, i, l) })
	}
	return group.Wait()
}

// sourceDisk follows the old volume's handle, not the journal.
func (p *pass) sourceDisk(ctx context.Context, l leg) (cloud.Disk, error) {
	id, _ := kube.DiskID(l.source)
	disk, err := p.Cloud.Disk(ctx, id)
	if err == nil && strconv.FormatUint(disk.UID, 10) != l.SourceDiskUID {
		return cloud.Disk{}, cloud.Errorf(cloud.NotFound, "disk %s has been replaced by another of the same name", disk.ID)
	}
	return disk, err
}

func (p *pass) sourceDisks(ctx context.Context) ([]cloud.Disk, error) {
	if err := p.needSources(); err != nil {
		return nil, err
	}
	disks := make([]cloud.Disk, len(p.legs))
	return disks, p.eachLeg(ctx, func(ctx context.Context, i int, l leg) (err error) {
		disks[i], err = p.sourceDisk(ctx, l)
		return err
	})
}

// snapshotSources returns the old disks once each has a ready snapshot.
func (p *pass) snapshotSources(ctx context.Context) ([]cloud.Disk, error) {
	disks, err := p.sourceDisks(ctx)
	if err != nil {
		return nil, err
	}
	for i, l := range p.legs {
		if len(disks[i].Users) > 0 && p.move.Status.Phase != v1alpha1.Preparing {
			return nil, plan.Wait(v1alpha1.Waiting, "disk %s is still attached to %s", disks[i].ID.Name, disks[i].Users[0])
		}
		if name := plan.SnapshotOf(*l.MovedVolume, disks[i]).Name; !slices.Contains(l.Snapshots, name) {
			l.Snapshots = append(l.Snapshots, name)
			p.move.Status.Reason, p.move.Status.Message = "", "" // whatever was awaited has come
		}
	}
	if err := p.save(ctx); err != nil {
		return nil, err
	}
	return disks, p.eachLeg(ctx, func(ctx context.Context, i int, l leg) error { return p.snapshot(ctx, l, disks[i]) })
}

func (p *pass) snapshot(ctx context.Context, l leg, disk cloud.Disk) error {
	id := plan.SnapshotOf(*l.MovedVolume, disk)
	// Left to itself, the cloud would store the data outside the disk's region.
	region, _ := cloud.RegionOf(disk.Zones[0])
	snapshot, err := p.Cloud.EnsureSnapshot(ctx, id, cloud.SnapshotSpec{Disk: disk.ID, StorageLocation: region, Labels: disk.Labels, Tags: disk.Tags})
	if err == nil && snapshot.Status != cloud.StatusReady {
		_, err = p.Cloud.AwaitSnapshot(ctx, id)
	}
	if cloud.KindOf(err) == cloud.Failed {
		err = errors.Join(err, p.Cloud.DeleteSnapshot(ctx, id))
	}
	if err != nil {
		return fmt.Errorf("snapshot disk %s: %w", disk.ID.Name, err)
	}
	return nil
}

// readForCopies adds the classes and the cluster's ID to the move's namespace.
func (p *pass) readForCopies(ctx context.Context) (*state.State, error) {
	objects, err := p.ReadWorkloads(ctx, p.Kube, p.move.Namespace)
	if err != nil {
		return nil, err
	}
	var classes storagev1.StorageClassList
	err = errors.Join(reconciler.ListAll(ctx, p.Kube, "", &classes), p.WithClusterID(ctx, &objects))
	objects.Classes = classes.Items
	return state.New(objects, state.Cloud{}), err
}

func (p *pass) copyDisks(ctx context.Context) error {
	s, err := p.readForCopies(ctx)
	if err != nil {
		return err
	}
	// The scheduler can place a pod in the instant before it learns that its claim is terminating.
	if len(scheduledUsers(s, p.claimsWhere(s, isFenced))) > 0 {
		return p.enter(ctx, v1alpha1.Stopping, "")
	}
	disks, err := p.snapshotSources(ctx)
	if err != nil {
		return err
	}
	err = p.eachLeg(ctx, func(ctx context.Context, i int, l leg) error { return p.copyDisk(ctx, s, l, disks[i]) })
	return p.then(ctx, err, v1alpha1.Switching)
}

func (p *pass) copyDisk(ctx context.Context, s *state.State, l leg, source cloud.Disk) error {
	wanted, err := plan.CopyOf(s, *l.MovedVolume, l.source, source)
	if err != nil {
		return plan.Wait(v1alpha1.Blocked, "%v", err)
	}
	request := gce.DiskRequest{
		Name: plan.ID(l.Target.Disk).Name, Tags: wanted.Disk.Tags, Zones: l.Target.Zones,
		Plan: func(context.Context) (cloud.DiskSpec, error) { return wanted.Disk, nil },
	}
	disk, err := p.Cloud.EnsureDisk(ctx, request)
	if err == nil && !isCopyOf(disk, l, source) {
		if err = p.discardTarget(ctx, l, false); err == nil {
			_, err = p.Cloud.EnsureDisk(ctx, request)
		}
	}
	if err != nil {
		return fmt.Errorf("make disk %s: %w", plan.ID(l.Target.Disk).Name, err)
	}
	return nil
}

// isCopyOf reports whether the new disk holds every write that the old one has had.
func isCopyOf(disk cloud.Disk, l leg, source cloud.Disk) bool {
	return disk.Status == cloud.StatusReady && disk.SizeGiB >= source.SizeGiB && len(source.Users) == 0 &&
		disk.Source.Snapshot.Name == plan.SnapshotOf(*l.MovedVolume, source).Name
}

func (p *pass) switchOver(ctx context.Context) error {
	s, err := p.readForCopies(ctx)
	if err != nil {
		return err
	}
	untouched := !slices.ContainsFunc(p.legs, func(l leg) bool {
		claim := s.Claim(p.move.Namespace, l.Claim.Name)
		return claim == nil || claim.UID != l.Claim.UID
	})
	if untouched || slices.ContainsFunc(p.legs, func(l leg) bool { return l.target == nil }) {
		if current, err := p.makeVolumes(ctx, s); err != nil {
			return err
		} else if !current {
			return p.enter(ctx, v1alpha1.Stopping, "an old disk has been attached since its snapshot, so it is copied again")
		}
	}
	if err := p.rebind(ctx, s, newEnd, oldEnd); errors.Is(err, errWrongEnd) {
		return p.enter(ctx, v1alpha1.Stopping, "")
	} else if err != nil {
		return err
	}
	// Only here, so that a policy which someone sets afterwards stays.
	for _, l := range p.legs {
		if err := p.setPolicy(ctx, l.target, l.ReclaimPolicy); err != nil {
			return err
		}
	}
	return p.enter(ctx, v1alpha1.Starting, "")
}

// makeVolumes gives each new disk its volume, unless one of them is no longer a true copy.
func (p *pass) makeVolumes(ctx context.Context, s *state.State) (current bool, err error) {
	sources, err := p.sourceDisks(ctx)
	if err != nil {
		return false, err
	}
	for i, l := range p.legs {
		disk, err := p.Cloud.Disk(ctx, plan.ID(l.Target.Disk))
		if err != nil && cloud.KindOf(err) != cloud.NotFound {
			return false, err
		}
		if !isCopyOf(disk, l, sources[i]) {
			return false, nil
		}
	}
	for i := range p.legs {
		if l := &p.legs[i]; l.target == nil {
			wanted, err := plan.CopyOf(s, *l.MovedVolume, l.source, sources[i])
			if err != nil {
				return false, plan.Wait(v1alpha1.Blocked, "%v", err)
			}
			metav1.SetMetaDataAnnotation(&wanted.Volume.ObjectMeta, v1alpha1.HeldByAnnotation, p.key())
			if err := p.Kube.Create(ctx, wanted.Volume); err != nil {
				return false, err
			}
			l.target = wanted.Volume
		}
	}
	return true, nil
}
