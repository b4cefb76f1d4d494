// Package swap puts PVCs on other disks under the same names, without an instant at which a pod could get an empty
// one. A move, a restore and an adoption are all this one swap, and differ only in their Fill.
//
//	hold     the old PVs are set to Retain, and all is checked while the pod runs (hold.go)
//	fence    the PVCs are deleted under a finalizer, and the pod is evicted (fence.go)
//	fill     the new disks get their data (Fill)
//	rebind   a PV is reserved for each name, and the PVC is created again (rebind.go)
//	release  the disks of the other end are given up (release.go)
//
// Going back is fence, rebind and release with the ends exchanged. phases.go has the table of transitions.
//
// The VolumeMove's status is the journal. Every step looks at what is there and does what is missing, so it can be
// repeated after a crash at any point. No step waits: slow cloud calls run in the background (tasks.go).
package swap

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/disruption"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/cloud/gce"
)

const (
	// Patience is how long a pod stays down without progress before its move goes back.
	Patience = 10 * time.Minute
	// readTimeout keeps a zone that hangs from holding up a reconcile.
	readTimeout = 15 * time.Second
)

// Fill is what differs between the kinds of swap: where the new disks, and their data, come from.
// Its methods return an Obstacle while they are not done.
type Fill interface {
	// Plan returns the journal of a new move, or checks that of a begun one against the cluster as it is now.
	Plan(ctx context.Context, s *Swap) (Plan, error)
	// Prepare does all that can be done while the pod runs.
	Prepare(ctx context.Context, s *Swap) error
	// Fill does the rest once the pod has stopped.
	Fill(ctx context.Context, s *Swap) error
	// PV returns the PV for a filled disk, or ErrRepeat if the disk has to be filled again.
	PV(ctx context.Context, s *Swap, v *Volume) (*corev1.PersistentVolume, error)
}

// Copier is a Fill whose data comes from the old disks.
type Copier interface {
	// HasAllWrites reports whether the new disk began with everything that is on the old one.
	HasAllWrites(v *Volume, oldDisk, newDisk cloud.Disk) bool
	// Fallback returns an Obstacle that offers a way forward if the old disks are out of reach, and otherwise nil.
	Fallback(ctx context.Context, s *Swap) error
}

// Plan is what a swap will do.
type Plan struct {
	Replica v1alpha1.Replica
	Volumes []v1alpha1.MovedVolume
	// PVs are those that the swap will create.
	PVs []*corev1.PersistentVolume
}

// Swap is one reconcile of one VolumeMove.
type Swap struct {
	*Runner
	Move *v1alpha1.VolumeMove
	// Volumes and Namespace are read afresh before each step. Other moves may have the same Namespace.
	Volumes   []*Volume
	Namespace *state.State

	fill  Fill
	tasks *tasks
	// saved is the status as the API server has it.
	saved v1alpha1.VolumeMoveStatus
}

// Volume is the journal of one PVC, with the objects as they are now. Each is nil if it does not exist.
type Volume struct {
	*v1alpha1.MovedVolume
	PVC          *corev1.PersistentVolumeClaim
	OldPV, NewPV *corev1.PersistentVolume
}

// end is the old or the new side of a Volume.
type end struct {
	v1alpha1.Location
	pv *corev1.PersistentVolume
	// attributesClass is the one that the PVC has there.
	attributesClass string
}

func oldEnd(v *Volume) end { return end{v.Source, v.OldPV, v.Claim.AttributesClass} }

func newEnd(v *Volume) end {
	if v.DropAttributesClass {
		return end{v.Target, v.NewPV, ""}
	}
	return end{v.Target, v.NewPV, v.Claim.AttributesClass}
}

// original reports whether the PVC is the one with which the move began. If so, no pod has had the new disk.
func (v *Volume) original() bool { return v.PVC != nil && v.PVC.UID == v.Claim.UID }

// DiskID reads a disk's ID from the journal. A malformed one gives the zero ID, which the cloud client refuses.
func DiskID(at v1alpha1.Location) cloud.DiskID {
	id, _ := cloud.ParseDiskID(at.Disk)
	return id
}

// SnapshotID gives one of the move's own snapshots, which are in the project of the new disk.
func SnapshotID(target v1alpha1.Location, name string) cloud.SnapshotID {
	return cloud.SnapshotID{Project: DiskID(target).Project, Kind: cloud.Snapshots, Name: name}
}

// read gets the PVs before the PVCs, so that a PVC which a PV names is never missed for being too new.
func (s *Swap) read(ctx context.Context) error {
	s.Volumes = nil
	for i := range s.Move.Status.Volumes {
		s.Volumes = append(s.Volumes, &Volume{MovedVolume: &s.Move.Status.Volumes[i]})
	}
	err := s.Each(func(v *Volume) (err error) {
		if v.OldPV, err = readPV(ctx, s.Env, v.Source.Volume); err != nil {
			return err
		}
		if v.NewPV, err = readPV(ctx, s.Env, v.Target.Volume); err != nil {
			return err
		}
		return checkJournal(s.Move, v)
	})
	if err != nil {
		return err
	}
	if s.Namespace, err = s.LoadFresh(ctx, disruption.Kinds, s.Move.Namespace); err != nil {
		return err
	}
	for _, v := range s.Volumes {
		v.PVC = s.Namespace.Claim(s.Move.Namespace, v.Claim.Name).DeepCopy()
	}
	return nil
}

// readPV returns nil if there is no such PV.
func readPV(ctx context.Context, env *reconciler.Env, name string) (*corev1.PersistentVolume, error) {
	if name == "" {
		return nil, nil
	}
	var pv corev1.PersistentVolume
	if err := env.Kube.Get(ctx, client.ObjectKey{Name: name}, &pv); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return &pv, nil
}

// Each works on all volumes side by side, and returns the gravest error.
func (s *Swap) Each(work func(*Volume) error) error {
	return All(s.Volumes, func(_ int, v *Volume) error { return work(v) })
}

// All is Each for any items.
func All[T any](items []T, work func(int, T) error) error {
	errs := make([]error, len(items))
	var running sync.WaitGroup
	for i, item := range items {
		running.Go(func() { errs[i] = work(i, item) })
	}
	running.Wait()
	return Gravest(errs...)
}

// ReadDisk reads a disk. If there is no answer, the error names the zone.
func (s *Swap) ReadDisk(ctx context.Context, id cloud.DiskID) (cloud.Disk, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	disk, err := s.Cloud.Disk(ctx, id)
	if gce.IsOutage(err) {
		return disk, fmt.Errorf("%s does not answer for disk %s: %w", id.Location(), id.Name, err)
	} else if errors.Is(err, context.DeadlineExceeded) {
		return disk, cloud.Errorf(cloud.Transient, "disk %s in %s could not be read in time", id.Name, id.Location())
	}
	return disk, err
}

// ReadSnapshot reads a snapshot.
func (s *Swap) ReadSnapshot(ctx context.Context, id cloud.SnapshotID) (cloud.Snapshot, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	return s.Cloud.Snapshot(ctx, id)
}

// ReadOldDisk follows the old PV's handle, which no user of the namespace can write, and not the journal.
func (s *Swap) ReadOldDisk(ctx context.Context, v *Volume) (cloud.Disk, error) {
	if v.OldPV == nil {
		return cloud.Disk{}, s.missingOldPV(v)
	}
	id, _ := kube.DiskID(v.OldPV)
	disk, err := s.ReadDisk(ctx, id)
	if err == nil && v.SourceDiskUID != "" && fmt.Sprint(disk.UID) != v.SourceDiskUID {
		return cloud.Disk{}, cloud.Errorf(cloud.NotFound, "disk %s has been replaced by another of that name", disk.ID)
	}
	return disk, err
}

func (s *Swap) missingOldPV(v *Volume) error {
	return Wait(v1alpha1.OldDiskUnusable,
		"PV %s has been removed or replaced; create it again for disk %s, with claimRef %s/%s, "+
			"the Retain policy and the annotation %s=%s",
		v.Source.Volume, v.Source.Disk, s.Move.Namespace, v.Claim.Name, v1alpha1.HeldByAnnotation, s.Move.Key())
}
