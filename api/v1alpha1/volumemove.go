package v1alpha1

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// VolumeMove puts the PVCs of a replica on other disks, under the same names. The new disks are
// copies in another zone or StorageClass, restored snapshots, or disks that exist already.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Claims,type=string,JSONPath=`.status.claims`
// +kubebuilder:printcolumn:name=Zone,type=string,JSONPath=`.spec.toZone`
// +kubebuilder:printcolumn:name=Class,type=string,JSONPath=`.spec.toClass`
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.reason`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=`.status.message`,priority=1
type VolumeMove struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty,omitzero"`

	Spec VolumeMoveSpec `json:"spec"`
	// +kubebuilder:default={"observedGeneration":-1}
	Status VolumeMoveStatus `json:"status,omitempty,omitzero"`
}

// VolumeMoveList is a page of moves.
//
// +kubebuilder:object:root=true
type VolumeMoveList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty,omitzero"`

	Items []VolumeMove `json:"items"`
}

// MaxClaims is the most that the CRD allows in spec.claims.
const MaxClaims = 256

// VolumeMoveSpec is the request. It changes only PVCs of the move's own namespace.
//
// +kubebuilder:validation:XValidation:rule="has(self.toZone) || has(self.toClass) || has(self.sources)",message="say where to, with toZone, toClass or sources"
// +kubebuilder:validation:XValidation:rule="has(self.toZone) == has(oldSelf.toZone) && has(self.toClass) == has(oldSelf.toClass) && has(self.sources) == has(oldSelf.sources)",message="cannot be changed; abort this move and create another"
// +kubebuilder:validation:XValidation:rule="!has(self.sources) || size(self.sources) == size(self.claims)",message="sources needs one entry for each of the claims"
type VolumeMoveSpec struct {
	// Claims names PVCs of one pod. The pod's other disks go along. With sources they may belong to several
	// pods, which then stop together.
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="cannot be changed; abort this move and create another"
	Claims []Name `json:"claims"`
	// ToZone is the zone to move to, in the disks' region.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="cannot be changed; abort this move and create another"
	ToZone Name `json:"toZone,omitempty"`
	// AvoidZone gets no copy of a new regional disk, unless there is no other zone for it.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="cannot be changed; abort this move and create another"
	AvoidZone Name `json:"avoidZone,omitempty"`
	// ToClass is the StorageClass to move to. It applies only to the PVCs in claims.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="cannot be changed; abort this move and create another"
	ToClass Name `json:"toClass,omitempty"`
	// Sources gives each PVC other data than it has now: a backup to restore, or a PV to adopt.
	// +listType=map
	// +listMapKey=claim
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="cannot be changed; abort this move and create another"
	Sources []Source `json:"sources,omitempty"`

	// OwnersPaused says that the operators which own the pod or its PVCs have been paused.
	OwnersPaused bool `json:"ownersPaused,omitempty"`
	// Outcome ends the move. Finish gives up the old disks once the phase is Moved, and Abort returns to them.
	// An outcome that is declined is not tried again until it has been removed and set anew.
	Outcome Outcome `json:"outcome,omitempty"`
	// DiscardWrites lets an abort go ahead although the pod has run on the new disks.
	DiscardWrites bool `json:"discardWrites,omitempty"`
	// AcceptStaleCopy lets the move go on from the snapshot that was taken while the pod ran. It counts only
	// if it is set while the reason is StaleCopyOffered.
	AcceptStaleCopy bool `json:"acceptStaleCopy,omitempty"`
	// TTLSecondsAfterFinished has the object deleted this long after the move has ended. Leave it out if a
	// GitOps tool would create the object again.
	// +kubebuilder:validation:Minimum=0
	TTLSecondsAfterFinished *int32 `json:"ttlSecondsAfterFinished,omitempty"`
}

// Source is where the new data of one PVC comes from.
//
// +kubebuilder:validation:XValidation:rule="has(self.backupUID) != has(self.persistentVolume)",message="name either backupUID or persistentVolume"
type Source struct {
	// Claim is one of spec.claims. The PVC need not exist.
	Claim Name `json:"claim"`
	// BackupUID is the UID of the backup to restore, which may be of another namespace. Unlike a name, it is
	// known only to those who may read the backup.
	BackupUID Name `json:"backupUID,omitempty"`
	// SourceClaim is the PVC in the backup, if it has another name than claim.
	SourceClaim Name `json:"sourceClaim,omitempty"`
	// PersistentVolume is adopted. Its claimRef must name the PVC, and its adopted-by annotation this move.
	PersistentVolume Name `json:"persistentVolume,omitempty"`
}

// Outcome is how a move should end. Until there is one, both disks are kept.
//
// +kubebuilder:validation:Enum=Finish;Abort
type Outcome string

const (
	// Finish gives up the old disks, once the move has reached Moved.
	Finish Outcome = "Finish"
	// Abort returns the PVCs to the old disks.
	Abort Outcome = "Abort"
)

// Adopts reports whether the new disks exist already.
func (s *VolumeMoveSpec) Adopts() bool {
	return len(s.Sources) > 0 && s.Sources[0].PersistentVolume != ""
}

// Restores reports whether the new disks are made from snapshots that exist already.
func (s *VolumeMoveSpec) Restores() bool { return len(s.Sources) > 0 && !s.Adopts() }

// SourceOf returns the source of a PVC, which is zero if it has none.
func (s *VolumeMoveSpec) SourceOf(claim string) Source {
	if i := slices.IndexFunc(s.Sources, func(source Source) bool { return source.Claim == claim }); i >= 0 {
		return s.Sources[i]
	}
	return Source{}
}

// Key is NAMESPACE/NAME, as annotations give a move.
func (m *VolumeMove) Key() string { return m.Namespace + "/" + m.Name }

// ClaimNames lists the PVCs in the journal. It is empty until the move has been planned.
func (m *VolumeMove) ClaimNames() []string {
	var names []string
	for _, v := range m.Status.Volumes {
		names = append(names, v.Claim.Name)
	}
	return names
}

// Holds reports whether the move has not ended and has this PVC of its namespace.
func (m *VolumeMove) Holds(claim string) bool {
	return !m.Status.Phase.Final() &&
		slices.ContainsFunc(m.Status.Volumes, func(v MovedVolume) bool { return v.Claim.Name == claim })
}

// Disks lists the CSI volume IDs of the old and new disks of a move that has
// not ended. Some have no PV, or a Released one, and yet are not leaked.
func (m *VolumeMove) Disks() []string {
	if m.Status.Phase.Final() {
		return nil
	}
	var disks []string
	for _, v := range m.Status.Volumes {
		disks = append(disks, v.Source.Disk, v.Target.Disk)
	}
	return slices.DeleteFunc(disks, func(id string) bool { return id == "" })
}
