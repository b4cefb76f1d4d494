package plan

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
)

// Adoption gives a Lost claim its disk back.
type Adoption struct {
	Disk   cloud.Disk
	Volume *corev1.PersistentVolume
	// Doubts say how the tags of a disk that was named by hand differ from the claim.
	Doubts []string
}

// Adopt rebuilds the volume of a Lost claim, on the disk that is named or else on the one that was made for it.
func Adopt(s *state.State, namespace, name string, named cloud.DiskID) (Adoption, error) {
	claim := s.Claim(namespace, name)
	switch {
	case claim == nil:
		return Adoption{}, fmt.Errorf("namespace %s has no claim %s; kubectl get pvc lists them", namespace, name)
	case claim.Status.Phase != corev1.ClaimLost || claim.Spec.VolumeName == "" || claim.DeletionTimestamp != nil:
		return Adoption{}, fmt.Errorf("claim %s is not Lost, or is being deleted; kubectl platter doctor pvc/%[1]s -n %s says what it needs", name, namespace)
	case s.Volume(claim.Spec.VolumeName) != nil:
		return Adoption{}, fmt.Errorf("volume %s exists, but is not bound to claim %s; kubectl platter doctor pvc/%[2]s says more", claim.Spec.VolumeName, name)
	}
	disk, err := adoptee(s, claim, named)
	if err != nil {
		return Adoption{}, err
	}
	if err := checkFree(s, *disk); err != nil {
		return Adoption{}, err
	}
	volume := adoptedVolume(s, claim, *disk)
	for i := range s.Moves {
		switch move := &s.Moves[i]; {
		case switchedTo(move, claim, disk.ID):
			// The move cannot be finished until the claim has this volume back, and an abort would lose the writes.
			metav1.SetMetaDataAnnotation(&volume.ObjectMeta, v1alpha1.HeldByAnnotation, move.Namespace+"/"+move.Name)
		case slices.Contains(move.Disks(), disk.ID.String()):
			return Adoption{}, fmt.Errorf("disk %s is held by move %s/%s; finish or abort that first", disk.ID.Name, move.Namespace, move.Name)
		}
	}
	return Adoption{Disk: *disk, Volume: volume, Doubts: doubts(s, claim, disk.Tags)}, nil
}

// switchedTo reports whether the move has put the claim on this disk.
func switchedTo(move *v1alpha1.VolumeMove, claim *corev1.PersistentVolumeClaim, disk cloud.DiskID) bool {
	return move.Namespace == claim.Namespace && move.Status.Phase.Switched() && slices.ContainsFunc(move.Status.Volumes, func(v v1alpha1.MovedVolume) bool {
		return v.Claim.Name == claim.Name && v.Target.Volume == claim.Spec.VolumeName && ID(v.Target.Disk).Same(disk)
	})
}

func adoptee(s *state.State, claim *corev1.PersistentVolumeClaim, named cloud.DiskID) (*cloud.Disk, error) {
	if named != (cloud.DiskID{}) {
		disk, presence := s.Disk(named)
		if presence != state.Present {
			return nil, fmt.Errorf("disk %s was not found, or in several zones, or a zone did not answer; give its whole ID, from kubectl platter disks -o yaml", named.Name)
		}
		return disk, nil
	}
	disks, complete := s.DisksMadeFor(claim.Spec.VolumeName)
	// A claim's author chooses its volumeName, so that alone must not lead to another namespace's disk.
	disks = slices.DeleteFunc(disks, func(d *cloud.Disk) bool { return len(doubts(s, claim, d.Tags)) > 0 })
	var ids []cloud.DiskID
	for _, disk := range disks {
		ids = append(ids, disk.ID)
	}
	switch {
	case len(disks) > 1:
		return nil, fmt.Errorf("%d disks were made for volume %s: %v; choose one with --disk", len(disks), claim.Spec.VolumeName, ids)
	case !complete:
		return nil, fmt.Errorf("some zones could not be listed, and may hold a disk of volume %s (found so far: %v); try again, or name one with --disk", claim.Spec.VolumeName, ids)
	case len(disks) == 0:
		return nil, fmt.Errorf("no disk in project %s is tagged for volume %s of this claim and cluster; if kubectl platter disks shows the right one, name it with --disk", s.Cloud.Project, claim.Spec.VolumeName)
	}
	return disks[0], nil
}

func doubts(s *state.State, claim *corev1.PersistentVolumeClaim, tags cloud.Tags) (doubts []string) {
	if tags.OtherCluster(s.ClusterID()) {
		doubts = append(doubts, "the disk was made by another cluster, which may still use it")
	}
	if tags.ClaimName != "" && (tags.ClaimNamespace != claim.Namespace || tags.ClaimName != claim.Name) {
		doubts = append(doubts, fmt.Sprintf("the disk was made for claim %q", tags.ClaimNamespace+"/"+tags.ClaimName))
	}
	return doubts
}

func checkFree(s *state.State, disk cloud.Disk) error {
	if other := OtherVolumeOf(s.Volumes, disk.ID, ""); other != "" {
		return fmt.Errorf("disk %s belongs to volume %s, and two volumes on one disk would destroy its data", disk.ID.Name, other)
	}
	if err := checkUsers(s, disk); err != nil {
		return err
	}
	if disk.Status != cloud.StatusReady {
		return fmt.Errorf("disk %s is %s; try again when it is READY", disk.ID.Name, disk.Status)
	}
	return nil
}

func adoptedVolume(s *state.State, claim *corev1.PersistentVolumeClaim, disk cloud.Disk) *corev1.PersistentVolume {
	at := v1alpha1.Location{Volume: claim.Spec.VolumeName, Disk: disk.ID.String(), Class: volumehelper.GetPersistentVolumeClaimClass(claim)}
	class, _ := diskClass(s, at.Class) // the class may have gone with the volume
	context := driver.VolumeContext{ForceAttach: class.ForceAttach && disk.ID.Regional(), HasContent: disk.EverAttached() || !disk.Source.Blank()}
	volume := volumeFor(at, class, disk.DiskSpec, s.DriverName, context)
	volume.Spec.AccessModes, volume.Spec.VolumeMode = claim.Spec.AccessModes, claim.Spec.VolumeMode
	volume.Spec.VolumeAttributesClassName = attributesClass(claim)
	// Without the UID the claim would stay Lost.
	volume.Spec.ClaimRef = &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
	if !isBlock(claim.Spec.VolumeMode) {
		volume.Spec.CSI.FSType = string(class.FSType)
		if object := s.Class(at.Class); object != nil {
			volume.Spec.MountOptions = object.MountOptions
		}
	}
	return volume
}
