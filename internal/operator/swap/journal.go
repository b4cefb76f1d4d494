package swap

import (
	"maps"
	"slices"
	"strings"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/pkg/cloud"
)

// bindingAnnotations describe a PVC's way to its old PV.
// A new PVC that had them would count as Lost, or get a new disk.
var bindingAnnotations = []string{
	volumehelper.AnnBindCompleted, volumehelper.AnnBoundByController, volumehelper.AnnSelectedNode,
	volumehelper.AnnMigratedTo, volumehelper.AnnStorageProvisioner, volumehelper.AnnBetaStorageProvisioner,
	corev1.BetaStorageClassAnnotation, "volume.kubernetes.io/storage-resizer", v1alpha1.DiskAnnotation, wokenAnnotation,
}

// SaveClaim returns what the journal keeps of a PVC.
// A data source and a selector have done their work, and are left out.
func SaveClaim(pvc *corev1.PersistentVolumeClaim) v1alpha1.SavedClaim {
	annotations := maps.Clone(pvc.Annotations)
	for _, key := range bindingAnnotations {
		delete(annotations, key)
	}
	owners := pvc.OwnerReferences
	if !live(pvc) && !fenced(pvc) {
		owners = nil // if the PVC is going because they have, the garbage collector would delete the next one too
	}
	return v1alpha1.SavedClaim{
		Name: pvc.Name, UID: pvc.UID, Labels: pvc.Labels, Annotations: annotations, OwnerReferences: owners,
		AccessModes:     pvc.Spec.AccessModes,
		RequestBytes:    pvc.Spec.Resources.Requests.Storage().Value(),
		LimitBytes:      pvc.Spec.Resources.Limits.Storage().Value(),
		AttributesClass: ptr.Deref(pvc.Spec.VolumeAttributesClassName, ""),
	}
}

// refreshClaim carries over what has been changed on the PVC since it was saved, such as its size.
// A PVC that a StatefulSet created, and that the move has not completed, has only what the template says.
func (s *Swap) refreshClaim(v *Volume) {
	if !v.original() && (v.PVC == nil || v.PVC.Annotations[v1alpha1.DiskAnnotation] == "") {
		return
	}
	saved := SaveClaim(v.PVC)
	saved.UID = v.Claim.UID
	if v.DropAttributesClass && !v.original() {
		saved.AttributesClass = v.Claim.AttributesClass
	}
	v.Claim = saved
}

// claimOn returns the saved PVC, asking for the PV at one end of the move.
func (s *Swap) claimOn(v *Volume, at end) *corev1.PersistentVolumeClaim {
	saved := v.Claim.DeepCopy()
	pvc := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: s.Move.Namespace, Name: saved.Name, Labels: saved.Labels, Annotations: saved.Annotations,
			OwnerReferences: slices.DeleteFunc(saved.OwnerReferences, s.ownerGone),
		},
		Spec: corev1.PersistentVolumeClaimSpec{
			// Even an empty class is written, or the cluster's default would be filled in.
			VolumeName: at.Volume, StorageClassName: &at.Class, AccessModes: saved.AccessModes,
			Resources: corev1.VolumeResourceRequirements{Requests: storage(saved.RequestBytes)},
		},
	}
	metav1.SetMetaDataAnnotation(&pvc.ObjectMeta, v1alpha1.DiskAnnotation, at.Disk)
	if at.pv != nil {
		pvc.Spec.VolumeMode = at.pv.Spec.VolumeMode
	} else if v.PVC != nil {
		pvc.Spec.VolumeMode = v.PVC.Spec.VolumeMode
	}
	if saved.LimitBytes > 0 {
		pvc.Spec.Resources.Limits = storage(saved.LimitBytes)
	}
	if at.attributesClass != "" {
		pvc.Spec.VolumeAttributesClassName = &at.attributesClass
	}
	return pvc
}

// ownerGone reports whether the garbage collector would delete a new PVC with this owner at once.
// A StatefulSet that is scaled down may have made its pod the owner.
func (s *Swap) ownerGone(owner metav1.OwnerReference) bool {
	if owner.APIVersion == "apps/v1" && owner.Kind == "StatefulSet" {
		set := s.Namespace.StatefulSet(s.Move.Namespace, owner.Name)
		return set == nil || set.UID != owner.UID
	}
	return owner.APIVersion == "v1" && owner.Kind == "Pod"
}

func storage(bytes int64) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: *resource.NewQuantity(bytes, resource.BinarySI)}
}

// NewVolumeName names the PV that a move creates for a PVC. It comes from the move's UID, which
// no user chooses. Journals are checked against it, so it must never change.
func NewVolumeName(move *v1alpha1.VolumeMove, claim string) string {
	return "pvc-" + uuid.NewSHA1(uuid.NameSpaceURL, []byte(string(move.UID)+"/"+claim)).String()
}

// IsDisk reports whether the PV is a single Compute Engine disk.
func IsDisk(pv *corev1.PersistentVolume) bool {
	id, ok := kube.DiskID(pv)
	return ok && !id.MultiZone()
}

// checkJournal proves that an entry reaches only the move's own data, from facts that no user of its
// namespace can write: a Role with a wildcard covers the status too.
func checkJournal(move *v1alpha1.VolumeMove, v *Volume) error {
	namesClaim := func(pv *corev1.PersistentVolume) bool {
		ref := pv.Spec.ClaimRef
		return ref != nil && ref.Namespace == move.Namespace && ref.Name == v.Claim.Name
	}
	own := NewVolumeName(move, v.Claim.Name)
	sound := v.Target.Volume == own && strings.HasSuffix(DiskID(v.Target).Name, own)
	if move.Spec.Adopts() {
		if v.NewPV != nil && v.NewPV.Annotations[v1alpha1.AdoptedByAnnotation] != move.Key() {
			v.NewPV = nil
		}
		sound = v.NewPV == nil || namesClaim(v.NewPV)
	}
	for _, snapshot := range v.Snapshots {
		sound = sound && strings.HasPrefix(snapshot, own+"-") && cloud.ValidName(snapshot)
	}
	sound = sound && (v.FinalSnapshot == "" || slices.Contains(v.Snapshots, v.FinalSnapshot))
	if !sound || (v.OldPV != nil && !namesClaim(v.OldPV)) {
		return Wait(v1alpha1.InvalidJournal, "the journal of PVC %s does not agree with the cluster, so nothing is "+
			"done; either the status was edited, or the claimRef of PV %s was", v.Claim.Name, v.Source.Volume)
	}
	// A claimRef alone proves too little: it may date from an earlier namespace of the same name.
	if phase := move.Status.Phase; (phase.Disruptive() || phase == v1alpha1.Moved) && holderOf(v.OldPV) != move.Key() {
		v.OldPV = nil
	}
	return nil
}
