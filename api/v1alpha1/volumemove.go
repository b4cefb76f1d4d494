package v1alpha1

import (
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/platter-csi/platter/pkg/cloud"
)

// VolumeMove copies the disks of one pod's claims to another zone or storage
// class, and binds the claims to the copies.
type VolumeMove struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   VolumeMoveSpec   `json:"spec"`
	Status VolumeMoveStatus `json:"status,omitzero"`
}

// VolumeMoveList is a page of moves.
type VolumeMoveList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []VolumeMove `json:"items"`
}

// VolumeMoveSpec is the request. It reaches data only by the names of claims in the move's own namespace.
type VolumeMoveSpec struct {
	// Claims belong to one pod. Its other claims follow if they could not be used from ToZone.
	Claims []string `json:"claims"`
	ToZone string   `json:"toZone,omitempty"`
	// ToClass applies to Claims alone.
	ToClass string `json:"toClass,omitempty"`

	// OwnersPaused says that the operators which own the pod or its claims have been paused.
	OwnersPaused bool    `json:"ownersPaused,omitempty"`
	Outcome      Outcome `json:"outcome,omitempty"`
	// DiscardWrites lets an abort go ahead after a new disk has been attached.
	DiscardWrites bool `json:"discardWrites,omitempty"`
}

// Outcome is how a move should end. Until there is one, both disks are kept.
type Outcome string

const (
	// Finish gives up the old disks, once the move has reached Moved.
	Finish Outcome = "Finish"
	// Abort returns the claims to the old disks.
	Abort Outcome = "Abort"
)

// VolumeMoveStatus is the journal. It is a subresource, so the right to edit a move does not reach it.
type VolumeMoveStatus struct {
	// ObservedGeneration is that of the spec which Reason and Message answer.
	ObservedGeneration int64       `json:"observedGeneration,omitempty"`
	Phase              Phase       `json:"phase,omitempty"`
	PhaseSince         metav1.Time `json:"phaseSince,omitzero"`
	// Reason is set while the phase cannot end, and Message then says why.
	Reason  Reason `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`

	// Replica is zero if no pod used the claims.
	Replica Replica       `json:"replica,omitzero"`
	Volumes []MovedVolume `json:"volumes,omitempty"`
}

// Phase is the step that a move is at. It is written before the step's first change.
type Phase string

// The way forward. A move that has not been planned yet has no phase.
const (
	// Preparing protects the old volumes and takes a first snapshot, while the pod runs.
	Preparing Phase = "Preparing"
	// Stopping evicts the pod, deletes the claims under a finalizer and awaits the detach.
	Stopping Phase = "Stopping"
	// Copying takes the last snapshot and makes the new disks and volumes.
	Copying Phase = "Copying"
	// Switching makes the claims again, on the new volumes.
	Switching Phase = "Switching"
	// Starting awaits the pod.
	Starting Phase = "Starting"
	// Moved awaits an Outcome.
	Moved Phase = "Moved"
	// Finishing removes the old disks and the snapshots.
	Finishing Phase = "Finishing"
	// Finished is final: the claims are on the new disks.
	Finished Phase = "Finished"
)

// The way back.
const (
	// Reverting stops the pod if the claims have left the old volumes.
	Reverting Phase = "Reverting"
	// Restoring makes the claims again, on the old volumes.
	Restoring Phase = "Restoring"
	// Aborting removes the new disks and the snapshots.
	Aborting Phase = "Aborting"
	// Aborted is final: the claims are on the old disks.
	Aborted Phase = "Aborted"
	// Refused is final: the move could not be planned, and changed nothing.
	Refused Phase = "Refused"
)

// Final reports whether the move is over and holds nothing.
func (p Phase) Final() bool { return p == Finished || p == Aborted || p == Refused }

// Switched reports whether the claims have been bound to the new volumes, and the move can still end either way.
func (p Phase) Switched() bool { return p == Starting || p == Moved }

// Disruptive reports whether the pod may be down, and its claims terminating or missing.
func (p Phase) Disruptive() bool {
	return slices.Contains([]Phase{Stopping, Copying, Switching, Starting, Reverting, Restoring}, p)
}

// Reason says what keeps a move in its phase.
type Reason string

const (
	// Waiting passes without anyone's help.
	Waiting Reason = "Waiting"
	// Retrying follows a failed call.
	Retrying Reason = "Retrying"
	// Blocked needs someone to do what the message says.
	Blocked Reason = "Blocked"
	// PauseOwners needs OwnersPaused.
	PauseOwners Reason = "PauseOwners"
	// WouldLoseWrites answers an Abort that lacks DiscardWrites. The move goes on.
	WouldLoseWrites Reason = "WouldLoseWrites"
)

// Replica is the pod that the move stops.
type Replica struct {
	Pod string `json:"pod"`
	// Workload is the pod's controller as KIND/NAME, if it has one.
	Workload string `json:"workload,omitempty"`
	// Ready pods have to be ready again before the move counts as Moved.
	Ready bool `json:"ready,omitempty"`
}

// MovedVolume is the journal of one claim.
type MovedVolume struct {
	Claim SavedClaim `json:"claim"`
	// ReclaimPolicy is what the old volume had before the move set Retain.
	ReclaimPolicy corev1.PersistentVolumeReclaimPolicy `json:"reclaimPolicy"`
	Source        Location                             `json:"source"`
	// SourceDiskUID tells the old disk from a later one of the same name.
	SourceDiskUID string   `json:"sourceDiskUID"`
	Target        Location `json:"target"`
	// Snapshots are named here before they are asked for. They are in the disks' project.
	Snapshots []string `json:"snapshots,omitempty"`
}

// SavedClaim is what it takes to make a claim again.
type SavedClaim struct {
	Name string `json:"name"`
	// UID is that of the claim with which the move began.
	UID             types.UID                           `json:"uid"`
	Labels          map[string]string                   `json:"labels,omitempty"`
	Annotations     map[string]string                   `json:"annotations,omitempty"`
	OwnerReferences []metav1.OwnerReference             `json:"ownerReferences,omitempty"`
	AccessModes     []corev1.PersistentVolumeAccessMode `json:"accessModes"`
	// RequestBytes is the claim's storage request.
	RequestBytes int64 `json:"requestBytes"`
	// LimitBytes is its storage limit, if it has one.
	LimitBytes      int64  `json:"limitBytes,omitempty"`
	AttributesClass string `json:"attributesClass,omitempty"`
}

// Location is one end of a move.
type Location struct {
	// Volume is the PersistentVolume's name.
	Volume string   `json:"volume"`
	Disk   Disk     `json:"disk"`
	Zones  []string `json:"zones"`
	Class  string   `json:"class,omitempty"`
	// Type is the disk's type.
	Type string `json:"type"`
}

// Disks lists the old and new disks of a move that is not over. Some have no
// volume, or a released one, and yet are not leaked.
func (m *VolumeMove) Disks() []cloud.DiskID {
	var disks []cloud.DiskID
	for _, v := range m.heldVolumes() {
		disks = append(disks, v.Source.Disk.DiskID, v.Target.Disk.DiskID)
	}
	return disks
}

// Holds reports whether the move is not over and has this claim of its namespace.
func (m *VolumeMove) Holds(claim string) bool {
	return slices.ContainsFunc(m.heldVolumes(), func(v MovedVolume) bool { return v.Claim.Name == claim })
}

func (m *VolumeMove) heldVolumes() []MovedVolume {
	if m.Status.Phase.Final() {
		return nil
	}
	return m.Status.Volumes
}

// Disk is stored as its CSI volume ID.
type Disk struct{ cloud.DiskID }

// MarshalJSON implements json.Marshaler.
func (d Disk) MarshalJSON() ([]byte, error) { return json.Marshal(d.String()) }

// UnmarshalJSON reads a malformed ID as the zero Disk, which no step accepts.
// An error would make one bad object fail every list of moves.
func (d *Disk) UnmarshalJSON(data []byte) error {
	var text string
	err := json.Unmarshal(data, &text)
	d.DiskID, _ = cloud.ParseDiskID(text)
	return err
}
