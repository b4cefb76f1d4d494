package plan

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
)

// ErrInPlace refuses a move that would change nothing.
var ErrInPlace = errors.New("there is nothing to move")

// Move returns a copy of the move with its journal begun, or says why it is
// refused. Where the cloud was not read, a disk is taken to be what its volume
// and class say, and its SourceDiskUID is empty.
func Move(s *state.State, request *v1alpha1.VolumeMove) (*v1alpha1.VolumeMove, error) {
	move, err := beginJournal(s, request)
	if err != nil {
		return nil, err
	}
	move.Status.Replica, err = CheckMove(s, move)
	return move, err
}

// Screen returns those refusals of Move that follow from the claims themselves. It
// leaves out the checks that go through the whole cluster, so it can be run for thousands of pods.
func Screen(s *state.State, request *v1alpha1.VolumeMove) error {
	move, err := beginJournal(s, request)
	if err == nil {
		_, err = checkVolumes(s, move)
	}
	return err
}

// DisksAround lists the disks of a move's claims, and those of their pods' other claims.
func DisksAround(s *state.State, move *v1alpha1.VolumeMove) (disks []cloud.DiskID) {
	pod, _ := soleUser(s, move.Namespace, move.Spec.Claims) // Move reports it
	names := slices.Concat(move.Spec.Claims, ClaimsOf(move), neighbours(s, move, pod))
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if id, ok := s.DiskOfClaim(move.Namespace, name); ok {
			disks = append(disks, id)
		}
	}
	return disks
}

func beginJournal(s *state.State, request *v1alpha1.VolumeMove) (*v1alpha1.VolumeMove, error) {
	move := request.DeepCopy()
	pod, err := soleUser(s, move.Namespace, move.Spec.Claims)
	if err != nil {
		return nil, err
	}
	for _, name := range withCompanions(s, move, pod) {
		v, err := planVolume(s, move, name, pod)
		if errors.Is(err, ErrInPlace) {
			continue
		} else if err != nil {
			return nil, err
		}
		move.Status.Volumes = append(move.Status.Volumes, v)
	}
	if len(move.Status.Volumes) == 0 {
		return nil, fmt.Errorf("%w: the claims already have that zone and class", ErrInPlace)
	}
	return move, nil
}

// soleUser returns the pod that uses the claims, or nil.
func soleUser(s *state.State, namespace string, names []string) (*corev1.Pod, error) {
	var user *corev1.Pod
	for _, name := range names {
		for _, pod := range s.PodsUsing(namespace, name) {
			switch {
			case user == nil || user.DeletionTimestamp != nil:
				user = pod
			case pod != user && pod.DeletionTimestamp == nil:
				return nil, fmt.Errorf("pods %s and %s would both have to stop, and a move stops only one; scale down first, or move each pod's claims apart", user.Name, pod.Name)
			}
		}
	}
	return user, nil
}

// neighbours lists all claims of the pod, which may be nil, and those that a StatefulSet's templates would give it.
func neighbours(s *state.State, move *v1alpha1.VolumeMove, pod *corev1.Pod) (names []string) {
	if pod != nil {
		names = kube.ClaimNames(pod)
	}
	for _, name := range move.Spec.Claims {
		for _, m := range s.Makers(move.Namespace, name) {
			names = append(names, m.ClaimNames()...)
		}
	}
	return names
}

// withCompanions adds the pod's other disks to a move between zones.
func withCompanions(s *state.State, move *v1alpha1.VolumeMove, pod *corev1.Pod) []string {
	names := slices.Clone(move.Spec.Claims)
	for _, name := range neighbours(s, move, pod) {
		_, isDisk := s.DiskOfClaim(move.Namespace, name)
		if move.Spec.ToZone != "" && isDisk && !ownedByPod(s.Claim(move.Namespace, name)) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

func ownedByPod(claim *corev1.PersistentVolumeClaim) bool {
	owner := metav1.GetControllerOfNoCopy(claim)
	return owner != nil && owner.APIVersion == "v1" && owner.Kind == "Pod"
}

func planVolume(s *state.State, move *v1alpha1.VolumeMove, name string, pod *corev1.Pod) (v v1alpha1.MovedVolume, err error) {
	claim, volume, err := boundClaim(s, move.Namespace, name)
	if err != nil {
		return v, err
	}
	disk, err := diskOf(s, volume)
	if err != nil {
		return v, err
	}
	v = v1alpha1.MovedVolume{Claim: SaveClaim(claim), ReclaimPolicy: volume.Spec.PersistentVolumeReclaimPolicy}
	v.Source = v1alpha1.Location{
		Volume: volume.Name, Disk: disk.ID.String(), Zones: slices.Sorted(slices.Values(disk.Zones)),
		Class: volumehelper.GetPersistentVolumeClaimClass(claim), Type: disk.Type,
	}
	if disk.UID != 0 {
		v.SourceDiskUID = strconv.FormatUint(disk.UID, 10)
	}
	if v.Target, err = locate(s, move, v, pod); err != nil {
		return v, err
	}
	if holder := volume.Annotations[v1alpha1.HeldByAnnotation]; holder != "" {
		return v, fmt.Errorf("claim %s is held by move %s; end that with kubectl platter move finish or abort", name, holder)
	}
	return v, nil
}

func boundClaim(s *state.State, namespace, name string) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume, error) {
	claim := s.Claim(namespace, name)
	switch {
	case claim == nil:
		return nil, nil, fmt.Errorf("namespace %s has no claim %s; kubectl get pvc lists them", namespace, name)
	case claim.DeletionTimestamp != nil:
		return nil, nil, fmt.Errorf("claim %s is being deleted; kubectl platter doctor pvc/%[1]s says more", name)
	case claim.Status.Phase != corev1.ClaimBound || s.BoundVolume(claim) == nil:
		return nil, nil, fmt.Errorf("claim %s is not bound to a volume; kubectl platter doctor pvc/%[1]s says why", name)
	}
	return claim, s.BoundVolume(claim), nil
}

func diskOf(s *state.State, volume *corev1.PersistentVolume) (cloud.Disk, error) {
	id, ok := kube.DiskID(volume)
	if !ok || id.MultiZone() {
		return cloud.Disk{}, fmt.Errorf("volume %s is not a single Compute Engine disk, so no snapshot can carry it; copy its files instead", volume.Name)
	}
	switch disk, presence := s.Disk(id); presence {
	case state.Present:
		return *disk, nil
	case state.Gone:
		return cloud.Disk{}, fmt.Errorf("disk %s is gone; restore a snapshot of it, if there is one", id)
	}
	guess := cloud.Disk{ID: id}
	guess.Zones, guess.SizeGiB = kube.VolumeZones(volume), volume.Spec.Capacity.Storage().Value()/cloud.GiB
	if class, err := diskClass(s, volumehelper.GetPersistentVolumeClass(volume)); err == nil {
		guess.Type = class.TypeFor(nil)
	}
	return guess, nil
}
