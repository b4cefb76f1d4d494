package plan

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/platter-csi/platter/pkg/api/v1alpha1"
	"github.com/platter-csi/platter/pkg/claims"
	"github.com/platter-csi/platter/pkg/cloud"
)

// ErrInPlace refuses a move that would change nothing.
var ErrInPlace = errors.New("there is nothing to move")

// Move returns a copy of the move with its journal begun, or says why it is
// refused. Where the cloud was not read, a disk is taken to be what its volume
// and class say, and its SourceDiskUID is empty.
func Move(s *claims.State, request *v1alpha1.VolumeMove) (*v1alpha1.VolumeMove, error) {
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
	move.Status.Replica, err = CheckMove(s, move)
	return move, err
}

// soleUser returns the pod that uses the claims, or nil.
func soleUser(s *claims.State, namespace string, names []string) (*corev1.Pod, error) {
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

// withCompanions adds the pod's other disks to a move between zones. Without a pod, a StatefulSet's templates tell which they are.
func withCompanions(s *claims.State, move *v1alpha1.VolumeMove, pod *corev1.Pod) []string {
	names := slices.Clone(move.Spec.Claims)
	var others []string
	if pod != nil {
		others = claims.ClaimNames(pod)
	}
	for _, name := range names {
		for _, m := range Makers(s, move.Namespace, name) {
			others = append(others, m.claimNames()...)
		}
	}
	for _, name := range others {
		claim := s.Claim(move.Namespace, name)
		if move.Spec.ToZone == "" || claim == nil || s.BoundVolume(claim) == nil || ownedByPod(claim) || slices.Contains(names, name) {
			continue
		}
		if _, isDisk := claims.DiskID(s.BoundVolume(claim)); isDisk {
			names = append(names, name)
		}
	}
	return names
}

func ownedByPod(claim *corev1.PersistentVolumeClaim) bool {
	owner := metav1.GetControllerOfNoCopy(claim)
	return owner != nil && owner.APIVersion == "v1" && owner.Kind == "Pod"
}

func planVolume(s *claims.State, move *v1alpha1.VolumeMove, name string, pod *corev1.Pod) (v v1alpha1.MovedVolume, err error) {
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
		Volume: volume.Name, Disk: v1alpha1.Disk{DiskID: disk.ID}, Zones: slices.Sorted(slices.Values(disk.Zones)),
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

func boundClaim(s *claims.State, namespace, name string) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume, error) {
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

func diskOf(s *claims.State, volume *corev1.PersistentVolume) (cloud.Disk, error) {
	id, ok := claims.DiskID(volume)
	if !ok || id.MultiZone() {
		return cloud.Disk{}, fmt.Errorf("volume %s is not a single Compute Engine disk, so no snapshot can carry it; copy its files instead", volume.Name)
	}
	switch disk, presence := s.Disk(id); presence {
	case claims.Present:
		return *disk, nil
	case claims.Gone:
		return cloud.Disk{}, fmt.Errorf("disk %s is gone; restore a snapshot of it, if there is one", id)
	}
	guess := cloud.Disk{ID: id}
	guess.Zones, guess.SizeGiB = claims.VolumeZones(volume), volume.Spec.Capacity.Storage().Value()/cloud.GiB
	if class, err := diskClass(s, volumehelper.GetPersistentVolumeClass(volume)); err == nil {
		guess.Type = class.TypeFor(nil)
	}
	return guess, nil
}

// CheckMove tests a planned move against the cluster as it is now, and returns the pod that it would stop.
func CheckMove(s *claims.State, move *v1alpha1.VolumeMove) (v1alpha1.Replica, error) {
	pod, err := soleUser(s, move.Namespace, ClaimsOf(move))
	if err != nil {
		return v1alpha1.Replica{}, err
	}
	var copies []Copy
	for _, v := range move.Status.Volumes {
		c, err := checkVolume(s, move.Namespace, v)
		if err != nil {
			return v1alpha1.Replica{}, err
		}
		copies = append(copies, c)
	}
	if pod == nil {
		return v1alpha1.Replica{}, nil
	}
	return replicaOf(pod), checkFit(s, pod, move, copies)
}

// ClaimsOf lists the claims in a move's journal.
func ClaimsOf(move *v1alpha1.VolumeMove) []string {
	var names []string
	for _, v := range move.Status.Volumes {
		names = append(names, v.Claim.Name)
	}
	return names
}

func replicaOf(pod *corev1.Pod) v1alpha1.Replica {
	replica := v1alpha1.Replica{Pod: pod.Name, Ready: claims.PodReady(pod)}
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		replica.Workload = owner.Kind + "/" + owner.Name
	}
	return replica
}

func checkVolume(s *claims.State, namespace string, v v1alpha1.MovedVolume) (Copy, error) {
	claim, volume, err := boundClaim(s, namespace, v.Claim.Name)
	if err != nil {
		return Copy{}, err
	}
	disk, err := diskOf(s, volume)
	if err != nil {
		return Copy{}, err
	}
	if err := checkClaim(claim); err != nil {
		return Copy{}, err
	}
	if err := checkDisk(s, volume, disk); err != nil {
		return Copy{}, err
	}
	// Both volumes must be able to take the claim, or the move could not be aborted.
	if _, err := Reserve(s, volume, namespace, claim.Name); err != nil {
		return Copy{}, err
	}
	c, err := CopyOf(s, v, volume, disk)
	if err != nil {
		return Copy{}, err
	}
	return c, checkNodes(s, v.Target)
}

func checkClaim(claim *corev1.PersistentVolumeClaim) error {
	changing := claim.Spec.Resources.Requests.Storage().Cmp(*claim.Status.Capacity.Storage()) > 0 || claim.Status.ModifyVolumeStatus != nil
	switch {
	case ownedByPod(claim):
		return fmt.Errorf("claim %s ends with its pod, so a move cannot keep it; delete the pod to get a new one", claim.Name)
	case changing:
		return fmt.Errorf("claim %s is being resized or modified; move it when that is done", claim.Name)
	}
	return nil
}

func checkDisk(s *claims.State, volume *corev1.PersistentVolume, disk cloud.Disk) error {
	home := disk.ID
	home.Project = s.Cloud.Project
	if disk.UID != 0 && !disk.ID.Same(home) {
		return fmt.Errorf("disk %s is not in project %s, the only one in which moves make disks; copy it with gcloud", disk.ID, s.Cloud.Project)
	}
	if other := OtherVolumeOf(s.Volumes, disk.ID, volume.Name); other != "" {
		return fmt.Errorf("volume %s has the same disk as %s, and would lose it; remove one of the two first", other, volume.Name)
	}
	if user, ok := foreignUser(s, disk); ok {
		return fmt.Errorf("disk %s is attached to %s, which is no node of this cluster; detach it first", disk.ID.Name, user)
	}
	return nil
}

// OtherVolumeOf names a volume, other than own, whose handle can mean the disk, or "".
func OtherVolumeOf(volumes []corev1.PersistentVolume, disk cloud.DiskID, own string) string {
	for i := range volumes {
		id, ok := claims.DiskID(&volumes[i])
		if id.Project == cloud.Unspecified {
			id.Project = disk.Project
		}
		if id.Location() == cloud.Unspecified || id.MultiZone() {
			id.Zone, id.Region = disk.Zone, disk.Region
		}
		if ok && volumes[i].Name != own && id.Same(disk) {
			return volumes[i].Name
		}
	}
	return ""
}

func foreignUser(s *claims.State, disk cloud.Disk) (cloud.InstanceID, bool) {
	for _, user := range disk.Users {
		if !slices.ContainsFunc(s.Nodes, func(node corev1.Node) bool {
			id, _ := claims.NodeInstance(&node)
			return id.Zone == user.Zone && id.Name == user.Name
		}) {
			return user, true
		}
	}
	return cloud.InstanceID{}, false
}
