// Package plan decides whether a move, a restore or an adoption can be done, and what it will make.
// It makes no calls, so the controller and the plugin come to the same answers. Every error is a refusal.
package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/backup"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/swap"
	"github.com/platter-csi/platter/internal/provision"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
)

// ErrInPlace refuses a move that would change nothing.
var ErrInPlace = errors.New("there is nothing to move")

// Planner plans against one reading of the cluster. Where the cloud was
// not read, a disk is taken to be what its PV and StorageClass say.
type Planner struct {
	*state.State
	Defaults provision.Defaults
	// Backups are those that a restore names, by UID.
	Backups map[string]backup.Backup
}

// Plan is a move with its journal, and what it will make for each entry.
type Plan struct {
	Move    *v1alpha1.VolumeMove
	Volumes []NewVolume
}

// Move plans a move under the driver's default settings, and returns it with its journal.
func Move(s *state.State, request *v1alpha1.VolumeMove) (*v1alpha1.VolumeMove, error) {
	plan, err := Planner{State: s}.Plan(request)
	return plan.Move, err
}

// Screen returns those refusals of Move that follow from the PVCs themselves. It leaves
// out the checks that go through the whole cluster, so it can be run for thousands of pods.
func Screen(s *state.State, request *v1alpha1.VolumeMove) error {
	_, err := Planner{State: s}.screen(request)
	return err
}

// Plan begins the journal of a new move, or checks a begun one against the cluster as it is now.
func (p Planner) Plan(request *v1alpha1.VolumeMove) (Plan, error) {
	plan, err := p.screen(request)
	if err != nil {
		return Plan{}, err
	}
	for _, v := range plan.Move.Status.Volumes {
		if err := cmp.Or(p.checkDisks(plan.Move, v), p.checkNodes(v.Target)); err != nil {
			return Plan{}, err
		}
	}
	return plan, p.checkFit(plan)
}

func (p Planner) screen(request *v1alpha1.VolumeMove) (plan Plan, err error) {
	move := request.DeepCopy()
	if len(move.Status.Volumes) == 0 {
		if move.Status.Volumes, err = p.beginJournal(move); err != nil {
			return Plan{}, err
		}
	}
	if move.Status.Replica, err = p.replicaOf(move); err != nil {
		return Plan{}, err
	}
	plan.Move = move
	for _, v := range move.Status.Volumes {
		made, err := p.checkVolume(move, v)
		if err != nil {
			return Plan{}, err
		}
		plan.Volumes = append(plan.Volumes, made)
	}
	return plan, nil
}

// DisksAround lists the disks that Plan looks at.
func DisksAround(s *state.State, move *v1alpha1.VolumeMove) (disks []cloud.DiskID) {
	add := func(pv *corev1.PersistentVolume) {
		if pv == nil {
			return
		}
		if id, ok := kube.DiskID(pv); ok && !slices.Contains(disks, id) {
			disks = append(disks, id)
		}
	}
	for _, name := range slices.Concat(move.Spec.Claims, move.ClaimNames()) {
		add(s.Volume(move.Spec.SourceOf(name).PersistentVolume))
		for _, name := range s.ReplicaOfClaim(move.Namespace, name).Claims {
			if pvc := s.Claim(move.Namespace, name); pvc != nil {
				add(s.BoundVolume(pvc))
			}
		}
	}
	return disks
}

func (p Planner) beginJournal(move *v1alpha1.VolumeMove) (volumes []v1alpha1.MovedVolume, err error) {
	if err := p.checkSources(move); err != nil {
		return nil, err
	}
	for _, name := range p.claimsToTake(move) {
		v, err := p.beginEntry(move, name)
		if err != nil {
			return nil, err
		}
		volumes = append(volumes, v)
	}
	for i := range volumes {
		v := &volumes[i]
		if move.Spec.Adopts() {
			err = p.locateAdopted(move, v)
		} else {
			err = p.locate(move, v, p.zoneOfReplica(move, volumes, v.Pod))
		}
		if err != nil {
			return nil, err
		}
	}
	changes := func(v v1alpha1.MovedVolume) bool {
		return v.Target.Class != v.Source.Class || !slices.Equal(v.Target.Zones, v.Source.Zones)
	}
	if len(move.Spec.Sources) == 0 && !slices.ContainsFunc(volumes, changes) {
		return nil, fmt.Errorf("%w: the PVCs already have that zone and class", ErrInPlace)
	}
	return volumes, nil
}

// claimsToTake adds the replica's other disks to a move. They are copied even if they stay as they are, because
// an abort must be able to put all of them back to one instant.
func (p Planner) claimsToTake(move *v1alpha1.VolumeMove) []string {
	names := slices.Clone(move.Spec.Claims)
	if len(move.Spec.Sources) > 0 {
		return names
	}
	companions := swap.Companions(p.State, move.Namespace, names)
	for _, name := range p.ReplicaOfClaim(move.Namespace, names[0]).Claims {
		pvc := p.Claim(move.Namespace, name)
		if pvc == nil || swap.Ephemeral(pvc) || slices.Contains(names, name) {
			continue
		}
		pv := p.BoundVolume(pvc)
		if pv == nil || !swap.IsDisk(pv) {
			continue
		}
		outOfReach := move.Spec.ToZone != "" && !slices.Contains(kube.VolumeZones(pv), move.Spec.ToZone)
		if outOfReach || slices.Contains(companions, name) {
			names = append(names, name)
		}
	}
	return names
}

// beginEntry saves the PVC and its old end.
func (p Planner) beginEntry(move *v1alpha1.VolumeMove, name string) (v v1alpha1.MovedVolume, err error) {
	if replica := p.ReplicaOfClaim(move.Namespace, name); replica.Ref().Kind == kube.KindPod {
		v.Pod = replica.Name
	} else {
		v.Pod = p.Backups[move.Spec.SourceOf(name).BackupUID].Replica
	}
	pvc, pv, err := p.currentClaim(move, name)
	if err != nil {
		return v, err
	}
	if holder := p.Holder(move.Namespace, name); holder != nil && holder.Status.Phase.Disruptive() && pv == nil {
		return v, heldBy(name, holder.Key())
	}
	if pvc == nil {
		pvc = p.claimFromSource(move, name)
	}
	v.Claim = swap.SaveClaim(pvc)
	v.Source.Class = volumehelper.GetPersistentVolumeClaimClass(pvc)
	if pv == nil || pv.Name == move.Spec.SourceOf(name).PersistentVolume {
		return v, nil
	}
	if holder := pv.Annotations[v1alpha1.HeldByAnnotation]; holder != "" {
		return v, heldBy(name, holder)
	}
	disk, err := p.diskOf(pv, len(move.Spec.Sources) > 0)
	if err != nil {
		return v, err
	}
	v.ReclaimPolicy, v.Source = pv.Spec.PersistentVolumeReclaimPolicy, locationOf(pv, disk, v.Source.Class)
	if disk.UID != 0 {
		v.SourceDiskUID = fmt.Sprint(disk.UID)
	}
	return v, nil
}

func heldBy(claim, move string) error {
	return fmt.Errorf("PVC %s is held by move %s; end that with kubectl platter move finish or abort", claim, move)
}

func locationOf(pv *corev1.PersistentVolume, disk cloud.Disk, class string) v1alpha1.Location {
	return v1alpha1.Location{
		Volume: pv.Name, Disk: disk.ID.String(), Zones: slices.Sorted(slices.Values(disk.Zones)),
		Class: class, Type: disk.Type,
	}
}

// currentClaim returns the PVC and the PV that it is bound to. A move with sources can do without either.
func (p Planner) currentClaim(
	move *v1alpha1.VolumeMove, name string,
) (pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume, err error) {
	if pvc = p.Claim(move.Namespace, name); pvc != nil {
		pv = p.BoundVolume(pvc)
	}
	const doctor = "kubectl platter doctor pvc/%[1]s -n %[2]s"
	switch {
	case pvc != nil && swap.Ephemeral(pvc):
		err = fmt.Errorf("PVC %s ends with its pod, so a move cannot keep it; delete the pod to get a new one", name)
	case len(move.Spec.Sources) > 0:
	case pvc == nil:
		err = NoSuchClaim(move.Namespace, name)
	case pvc.DeletionTimestamp != nil:
		err = fmt.Errorf("PVC %s is being deleted; "+doctor+" says more", name, move.Namespace)
	case pvc.Status.Phase != corev1.ClaimBound || pv == nil:
		err = fmt.Errorf("PVC %s is not bound to a PV; "+doctor+" says why", name, move.Namespace)
	}
	return pvc, pv, err
}

// NoSuchClaim refuses a move of a PVC that does not exist.
func NoSuchClaim(namespace, name string) error {
	return fmt.Errorf("namespace %s has no PVC %s; kubectl get pvc -n %[1]s lists them", namespace, name)
}

// diskOf returns the PV's disk, or a guess at it if the cloud was not read.
func (p Planner) diskOf(pv *corev1.PersistentVolume, mayBeGone bool) (cloud.Disk, error) {
	if !swap.IsDisk(pv) {
		return cloud.Disk{}, fmt.Errorf("PV %s is not a single Compute Engine disk, so no snapshot can carry it; "+
			"copy its files instead", pv.Name)
	}
	id, _ := kube.DiskID(pv)
	switch disk, presence := p.Disk(id); {
	case presence == state.Present:
		return *disk, nil
	case presence == state.Gone && !mayBeGone:
		return cloud.Disk{}, fmt.Errorf("disk %s is gone; restore a backup of it, if there is one", id)
	}
	return p.GuessDisk(pv), nil
}

// GuessDisk returns the disk that the PV's class makes. Its UID is zero.
func (p Planner) GuessDisk(pv *corev1.PersistentVolume) cloud.Disk {
	var guess cloud.Disk
	guess.ID, _ = kube.DiskID(pv)
	guess.Zones, guess.SizeGiB = kube.VolumeZones(pv), pv.Spec.Capacity.Storage().Value()/cloud.GiB
	if class, err := p.diskClass(volumehelper.GetPersistentVolumeClass(pv)); err == nil {
		guess.Type, guess.Performance = class.TypeFor(nil), class.Performance
		guess.KMSKey, guess.Confidential = class.KMSKey, class.Confidential
		guess.SnapshotSchedules = class.SnapshotSchedules
	}
	return guess
}
