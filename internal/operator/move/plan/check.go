package plan

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
)

// CheckMove tests a planned move against the cluster as it is now, and returns the pod that it would stop.
func CheckMove(s *state.State, move *v1alpha1.VolumeMove) (v1alpha1.Replica, error) {
	pod, err := soleUser(s, move.Namespace, ClaimsOf(move))
	if err != nil {
		return v1alpha1.Replica{}, err
	}
	copies, err := checkVolumes(s, move)
	if err != nil {
		return v1alpha1.Replica{}, err
	}
	for _, v := range move.Status.Volumes {
		if err := cmp.Or(checkDisk(s, s.Volume(v.Source.Volume)), checkNodes(s, v.Target)); err != nil {
			return v1alpha1.Replica{}, err
		}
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
	replica := v1alpha1.Replica{Pod: pod.Name, Ready: kube.PodReady(pod)}
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		replica.Workload = owner.Kind + "/" + owner.Name
	}
	return replica
}

func checkVolumes(s *state.State, move *v1alpha1.VolumeMove) (copies []Copy, err error) {
	copies = make([]Copy, len(move.Status.Volumes))
	for i, v := range move.Status.Volumes {
		if copies[i], err = checkVolume(s, move.Namespace, v); err != nil {
			return nil, err
		}
	}
	return copies, nil
}

func checkVolume(s *state.State, namespace string, v v1alpha1.MovedVolume) (Copy, error) {
	claim, volume, err := boundClaim(s, namespace, v.Claim.Name)
	if err != nil {
		return Copy{}, err
	}
	if volume.Name != v.Source.Volume {
		return Copy{}, fmt.Errorf("claim %s has been made again since the move was planned; begin another", claim.Name)
	}
	disk, err := diskOf(s, volume)
	if err != nil {
		return Copy{}, err
	}
	if err := checkClaim(claim, volume); err != nil {
		return Copy{}, err
	}
	// Both volumes must be able to take the claim, or the move could not be aborted.
	if _, err := Reserve(s, volume, namespace, claim.Name); err != nil {
		return Copy{}, err
	}
	return CopyOf(s, v, volume, disk)
}

func checkClaim(claim *corev1.PersistentVolumeClaim, volume *corev1.PersistentVolume) error {
	// Only the disk has to have grown. Its filesystem grows at the next mount, which a stranded pod would wait for in vain.
	changing := claim.Spec.Resources.Requests.Storage().Cmp(*volume.Spec.Capacity.Storage()) > 0 || claim.Status.ModifyVolumeStatus != nil
	switch {
	case ownedByPod(claim):
		return fmt.Errorf("claim %s ends with its pod, so a move cannot keep it; delete the pod to get a new one", claim.Name)
	case changing:
		return fmt.Errorf("claim %s is being resized or modified; move it when that is done", claim.Name)
	}
	return nil
}

func checkDisk(s *state.State, volume *corev1.PersistentVolume) error {
	disk, err := diskOf(s, volume)
	if err != nil {
		return err
	}
	home := disk.ID
	home.Project = s.Cloud.Project
	if disk.UID != 0 && !disk.ID.Same(home) {
		return fmt.Errorf("disk %s is not in project %s, the only one in which moves make disks; copy it with gcloud", disk.ID, s.Cloud.Project)
	}
	if other := OtherVolumeOf(s.Volumes, disk.ID, volume.Name); other != "" {
		return fmt.Errorf("volume %s has the same disk as %s, and would lose it; remove one of the two first", other, volume.Name)
	}
	return checkUsers(s, disk)
}

// OtherVolumeOf names a volume, other than own, whose handle can mean the disk, or "".
func OtherVolumeOf(volumes []corev1.PersistentVolume, disk cloud.DiskID, own string) string {
	for i := range volumes {
		id, ok := kube.DiskID(&volumes[i])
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

func checkUsers(s *state.State, disk cloud.Disk) error {
	for _, user := range disk.Users {
		if !slices.ContainsFunc(s.Nodes, func(node corev1.Node) bool {
			id, _ := kube.NodeInstance(&node)
			return id.Zone == user.Zone && id.Name == user.Name
		}) {
			return fmt.Errorf("disk %s is attached to %s, which is no node of this cluster; detach it first", disk.ID.Name, user)
		}
	}
	return nil
}
