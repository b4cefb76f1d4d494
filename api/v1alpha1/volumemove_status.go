package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// VolumeMoveStatus is the controller's journal. Do not edit it.
type VolumeMoveStatus struct {
	// ObservedGeneration is that of the spec which this status answers.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Conditions are Ready, Moved, Stalled and Complete.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Phase is written before its first change is made.
	Phase      Phase       `json:"phase,omitempty"`
	PhaseSince metav1.Time `json:"phaseSince,omitempty,omitzero"`
	// Reason names the step under way, or what keeps the move in its phase. Message says more.
	Reason  Reason `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`

	// StartTime is when the move was planned.
	StartTime metav1.Time `json:"startTime,omitempty,omitzero"`
	// ProgressTime is when the move last changed its phase, or was seen to copy data.
	ProgressTime metav1.Time `json:"progressTime,omitempty,omitzero"`
	// CompletionTime is when the move ended.
	CompletionTime metav1.Time `json:"completionTime,omitempty,omitzero"`

	// Failure says why the move was refused, or went back to the old disks without being asked to.
	Failure *Cause `json:"failure,omitempty"`
	// Declined is the outcome in the spec, if it has been declined.
	Declined *DeclinedOutcome `json:"declined,omitempty"`

	// Claims lists the PVCs on one line, for kubectl get.
	Claims string `json:"claims,omitempty"`
	// Replica is the pod that the move stops, or the first of several. It is empty if no pod used the PVCs.
	Replica Replica `json:"replica,omitempty,omitzero"`
	// StaleCopy is set once spec.acceptStaleCopy has taken effect.
	StaleCopy bool          `json:"staleCopy,omitempty"`
	Volumes   []MovedVolume `json:"volumes,omitempty"`
}

// The types of a move's conditions.
const (
	// ConditionReady is true if what the spec asks for has been done.
	ConditionReady = "Ready"
	// ConditionMoved is true if the PVCs are on the new disks, and the pod is back.
	ConditionMoved = "Moved"
	// ConditionStalled is true if the move has failed, or needs a person.
	ConditionStalled = "Stalled"
	// ConditionComplete is true if the move has ended, in whatever way, and holds nothing.
	ConditionComplete = "Complete"
)

// Cause is a reason with its explanation.
type Cause struct {
	Reason  Reason `json:"reason"`
	Message string `json:"message"`
}

// DeclinedOutcome keeps a request from taking effect long after it was made, when its obstacle has gone.
type DeclinedOutcome struct {
	Cause         `json:",inline"`
	Outcome       Outcome `json:"outcome"`
	DiscardWrites bool    `json:"discardWrites,omitempty"`
}

// Replica is a pod that a move stops.
type Replica struct {
	// +optional
	Pod string `json:"pod"`
	// Workload is the pod's controller as KIND/NAME, if it has one.
	Workload string `json:"workload,omitempty"`
	// Ready is set if the pod has to be ready again before the move counts as Moved.
	Ready bool `json:"ready,omitempty"`
}

// MovedVolume is the journal of one PVC.
type MovedVolume struct {
	Claim SavedClaim `json:"claim"`
	// Pod tells the replicas apart, in a move that has several.
	Pod string `json:"pod,omitempty"`
	// ReclaimPolicy is what the old PV had before the move set Retain.
	ReclaimPolicy corev1.PersistentVolumeReclaimPolicy `json:"reclaimPolicy,omitempty"`
	// NewReclaimPolicy is what the new PV gets. Empty means ReclaimPolicy.
	NewReclaimPolicy corev1.PersistentVolumeReclaimPolicy `json:"newReclaimPolicy,omitempty"`
	// Source is the old end. It is empty if the PVC had no PV to leave.
	Source Location `json:"source,omitempty,omitzero"`
	// SourceDiskUID tells the old disk from a later one of the same name.
	SourceDiskUID string `json:"sourceDiskUID,omitempty"`
	// Target is the new end.
	Target Location `json:"target"`
	// DropAttributesClass is set if the new disk cannot have the rates of the PVC's VolumeAttributesClass.
	DropAttributesClass bool `json:"dropAttributesClass,omitempty"`
	// Checked is set once the cloud has made the new disk, or a trial disk like it.
	Checked bool `json:"checked,omitempty"`
	// Snapshots are named here before they are asked for. They are in the disks' project.
	Snapshots []string `json:"snapshots,omitempty"`
	// FinalSnapshot is the one that is ready, and was taken after the last write to the old disk.
	FinalSnapshot string `json:"finalSnapshot,omitempty"`
}

// SavedClaim is what it takes to create a PVC again.
type SavedClaim struct {
	Name string `json:"name"`
	// UID is that of the PVC with which the move began, if there was one.
	UID             types.UID                           `json:"uid,omitempty"`
	Labels          map[string]string                   `json:"labels,omitempty"`
	Annotations     map[string]string                   `json:"annotations,omitempty"`
	OwnerReferences []metav1.OwnerReference             `json:"ownerReferences,omitempty"`
	AccessModes     []corev1.PersistentVolumeAccessMode `json:"accessModes,omitempty"`
	// RequestBytes is the PVC's storage request.
	RequestBytes int64 `json:"requestBytes,omitempty"`
	// LimitBytes is its storage limit, if it has one.
	LimitBytes      int64  `json:"limitBytes,omitempty"`
	AttributesClass string `json:"attributesClass,omitempty"`
}

// Location is one end of a move.
type Location struct {
	// Volume is the PV's name.
	Volume string `json:"volume,omitempty"`
	// Disk is the CSI volume ID.
	Disk  string   `json:"disk,omitempty"`
	Zones []string `json:"zones,omitempty"`
	// Class is the StorageClass.
	Class string `json:"class,omitempty"`
	// Type is the disk's type.
	Type string `json:"type,omitempty"`
}
