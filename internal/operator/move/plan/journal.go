package plan

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"strings"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
)

// bindingAnnotations describe a claim's way to its old volume. On a new claim they would have it taken for Lost, or provisioned afresh.
var bindingAnnotations = []string{
	volumehelper.AnnBindCompleted, volumehelper.AnnBoundByController, volumehelper.AnnSelectedNode, volumehelper.AnnMigratedTo,
	volumehelper.AnnStorageProvisioner, volumehelper.AnnBetaStorageProvisioner, corev1.BetaStorageClassAnnotation,
	"volume.kubernetes.io/storage-resizer", v1alpha1.DiskAnnotation,
}

// SaveClaim returns what the journal keeps of a claim. A data source and a selector have done their work, and are left out.
func SaveClaim(claim *corev1.PersistentVolumeClaim) v1alpha1.SavedClaim {
	annotations := maps.Clone(claim.Annotations)
	for _, key := range bindingAnnotations {
		delete(annotations, key)
	}
	return v1alpha1.SavedClaim{
		Name: claim.Name, UID: claim.UID, Labels: claim.Labels, Annotations: annotations, OwnerReferences: claim.OwnerReferences,
		AccessModes:     claim.Spec.AccessModes,
		RequestBytes:    claim.Spec.Resources.Requests.Storage().Value(),
		LimitBytes:      claim.Spec.Resources.Limits.Storage().Value(),
		AttributesClass: ptr.Deref(claim.Spec.VolumeAttributesClassName, ""),
	}
}

// RestoreClaim returns the saved claim, asking for the volume at one end of the move.
func RestoreClaim(namespace string, saved v1alpha1.SavedClaim, end v1alpha1.Location, mode *corev1.PersistentVolumeMode) *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: saved.Name,
			Labels: maps.Clone(saved.Labels), Annotations: maps.Clone(saved.Annotations), OwnerReferences: saved.OwnerReferences,
		},
		Spec: corev1.PersistentVolumeClaimSpec{
			// Even an empty class is written, or the cluster's default would be filled in.
			VolumeName: end.Volume, StorageClassName: &end.Class, VolumeMode: mode, AccessModes: saved.AccessModes,
			Resources: corev1.VolumeResourceRequirements{Requests: storage(saved.RequestBytes)},
		},
	}
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, v1alpha1.DiskAnnotation, end.Disk)
	if saved.LimitBytes > 0 {
		claim.Spec.Resources.Limits = storage(saved.LimitBytes)
	}
	if saved.AttributesClass != "" {
		claim.Spec.VolumeAttributesClassName = &saved.AttributesClass
	}
	return claim
}

func storage(bytes int64) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: *resource.NewQuantity(bytes, resource.BinarySI)}
}

// targetVolumeName comes from the move's UID, which no user chooses. Journals are checked against it, so it must never change.
func targetVolumeName(move *v1alpha1.VolumeMove, claim string) string {
	return "pvc-" + uuid.NewSHA1(uuid.NameSpaceURL, []byte(string(move.UID)+"/"+claim)).String()
}

// ReplacesAnnotation names the volume whose place a StandIn takes.
const ReplacesAnnotation = v1alpha1.Group + "/replaces"

// StandIn returns another volume for the old disk if the old one cannot be reserved for its claim, and otherwise
// nil. That is so if it is being deleted, or has an attributes class that the template lacks and that Kubernetes will not let it drop.
func StandIn(s *state.State, move *v1alpha1.VolumeMove, source *corev1.PersistentVolume) (*corev1.PersistentVolume, error) {
	claim := source.Spec.ClaimRef.Name
	standIn, err := Reserve(s, &corev1.PersistentVolume{Spec: source.Spec, ObjectMeta: metav1.ObjectMeta{
		Name: targetVolumeName(move, source.Name+"/"+claim), Labels: source.Labels, Annotations: source.Annotations, Finalizers: []string{v1alpha1.MoveFinalizer},
	}}, move.Namespace, claim)
	if err != nil || (source.DeletionTimestamp == nil && (source.Spec.VolumeAttributesClassName == nil || standIn.Spec.VolumeAttributesClassName != nil)) {
		return nil, err
	}
	standIn.Spec.ClaimRef.UID = move.UID // it is reserved once the journal knows of it
	metav1.SetMetaDataAnnotation(&standIn.ObjectMeta, ReplacesAnnotation, source.Name)
	return standIn, nil
}

// targetDiskName keeps the cluster's prefix, if the old disk has one.
func targetDiskName(source v1alpha1.Location, volume string) string {
	if prefix, ok := strings.CutSuffix(ID(source.Disk).Name, source.Volume); ok && cloud.ValidName(prefix+volume) {
		return prefix + volume
	}
	return volume
}

// SnapshotOf names the snapshot of the old disk as it is now. A detached disk
// keeps its name until it is attached again, so a snapshot is reused exactly
// when no write can have followed it.
func SnapshotOf(v v1alpha1.MovedVolume, disk cloud.Disk) cloud.SnapshotID {
	suffix := "warm"
	if len(disk.Users) == 0 {
		sum := sha256.Sum256(fmt.Append(nil, disk.LastAttached.UnixNano(), disk.LastDetached.UnixNano()))
		suffix = fmt.Sprintf("%x", sum[:6])
	}
	return SnapshotNamed(v, v.Target.Volume+"-"+suffix)
}

// SnapshotNamed completes a name from the journal.
func SnapshotNamed(v v1alpha1.MovedVolume, name string) cloud.SnapshotID {
	return cloud.SnapshotID{Project: ID(v.Target.Disk).Project, Kind: cloud.Snapshots, Name: name}
}

// CheckJournal proves that an entry reaches only the move's own data, from facts that no user of its
// namespace can write: a Role with a wildcard covers the status too. source is nil if that volume is gone.
func CheckJournal(move *v1alpha1.VolumeMove, v v1alpha1.MovedVolume, source *corev1.PersistentVolume) error {
	own := targetVolumeName(move, v.Claim.Name)
	sound := v.Target.Volume == own && strings.HasSuffix(ID(v.Target.Disk).Name, own)
	for _, snapshot := range v.Snapshots {
		sound = sound && strings.HasPrefix(snapshot, own+"-") && cloud.ValidName(snapshot)
	}
	if source != nil {
		ref := source.Spec.ClaimRef
		sound = sound && ref != nil && ref.Namespace == move.Namespace && ref.Name == v.Claim.Name
	}
	if !sound {
		return Wait(v1alpha1.Blocked, "the journal of claim %s does not agree with the cluster, so nothing is done; "+
			"either the status was edited, or the claimRef of volume %s was", v.Claim.Name, v.Source.Volume)
	}
	return nil
}

// ID reads a disk's ID from the journal. A malformed one gives the zero ID, which no step accepts.
func ID(disk string) cloud.DiskID {
	id, _ := cloud.ParseDiskID(disk)
	return id
}
