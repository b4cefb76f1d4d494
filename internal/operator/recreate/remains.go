package recreate

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
)

// remains has, for each PVC, the volumes and a disk of this cluster that bear its name.
type remains struct {
	volumes map[types.NamespacedName][]*corev1.PersistentVolume
	disks   map[types.NamespacedName]*cloud.Disk
	// byName has a disk of each name, from any zone and project.
	byName map[string]*cloud.Disk
}

func indexRemains(s *state.State) remains {
	r := remains{
		volumes: map[types.NamespacedName][]*corev1.PersistentVolume{},
		disks:   map[types.NamespacedName]*cloud.Disk{},
		byName:  map[string]*cloud.Disk{},
	}
	for i := range s.Volumes {
		if ref := s.Volumes[i].Spec.ClaimRef; ref != nil {
			key := types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name}
			r.volumes[key] = append(r.volumes[key], &s.Volumes[i])
		}
	}
	for _, disk := range s.Disks() {
		r.byName[disk.ID.Name] = disk
		if !disk.Tags.OtherCluster(s.ClusterID()) {
			r.disks[types.NamespacedName{Namespace: disk.Tags.ClaimNamespace, Name: disk.Tags.ClaimName}] = disk
		}
	}
	return r
}

// of looks for the data of a PVC, which need not exist. class may be nil.
func (r remains) of(
	s *state.State, key types.NamespacedName, class *storagev1.StorageClass,
) (where string, presence state.Presence) {
	claim, volumes := s.Claim(key.Namespace, key.Name), r.volumes[key]
	if claim != nil && s.Volume(claim.Spec.VolumeName) != nil {
		volumes = append([]*corev1.PersistentVolume{s.Volume(claim.Spec.VolumeName)}, volumes...)
	}
	for _, volume := range volumes {
		if presence := presenceOf(s, volume); presence != state.Gone {
			return "PV " + volume.Name, presence
		}
		// The handle may name the wrong zone or project or, if a person wrote it, the wrong disk.
		if id, _ := kube.DiskID(volume); r.byName[id.Name] != nil {
			return "disk " + r.byName[id.Name].ID.String(), state.Present
		}
		if handWritten(volume, claim) {
			return "", state.Unchecked
		}
	}
	if disk := r.disks[key]; disk != nil {
		return "disk " + disk.ID.String(), state.Present
	}
	return withoutVolume(s, claim, class)
}

// handWritten reports whether nothing vouches that the PV's handle ever named a disk. claim may be nil.
func handWritten(volume *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) bool {
	if volume.Annotations[volumehelper.AnnDynamicallyProvisioned] != "" {
		return false
	}
	return claim == nil ||
		(volume.Name != kube.ProvisionedName(claim) && claim.Annotations[v1alpha1.DiskAnnotation] == "")
}

// presenceOf takes a volume that is no Compute Engine disk to have its data for as long as it exists.
func presenceOf(s *state.State, volume *corev1.PersistentVolume) state.Presence {
	id, ok := kube.DiskID(volume)
	if !ok {
		return state.Present
	}
	_, presence := s.Disk(id)
	return presence
}

// withoutVolume searches by tags for the disk of a PVC, which may be nil. A failed search proves that the data
// is gone only if the disk was tagged, as the driver's are, or if the class is one of local volumes.
func withoutVolume(
	s *state.State, claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass,
) (string, state.Presence) {
	disks, complete := s.DisksMadeFor("")
	certain := class != nil && s.Serves(class)
	if claim != nil {
		disks, certain = s.DisksOfLost(claim)
		certain = certain || s.BoundVolume(claim) != nil
	}
	local := class != nil && class.Provisioner == volumehelper.NotSupportedProvisioner
	switch {
	case len(disks) > 0:
		return "disk " + disks[0].ID.String(), state.Present
	case complete && (certain || local):
		return "", state.Gone
	}
	return "", state.Unchecked
}
