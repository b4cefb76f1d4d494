package v1alpha1

import "slices"

// Phase is the part of its way that a move is on.
type Phase string

// The way forward. A move that has not been planned yet has no phase.
const (
	// Preparing protects the old PVs, and does all that can be done while the pod runs.
	Preparing Phase = "Preparing"
	// Stopping deletes the PVCs under a finalizer, evicts the pod and awaits the detach.
	Stopping Phase = "Stopping"
	// Copying takes the final snapshots and makes the new disks.
	Copying Phase = "Copying"
	// Switching creates the PVCs again, on the new PVs.
	Switching Phase = "Switching"
	// Starting awaits the pod.
	Starting Phase = "Starting"
	// Moved awaits an Outcome.
	Moved Phase = "Moved"
	// Finishing gives up the old disks and deletes the snapshots.
	Finishing Phase = "Finishing"
	// Finished is final: the PVCs are on the new disks.
	Finished Phase = "Finished"
)

// The way back.
const (
	// Reverting stops the pod if the PVCs have left the old PVs.
	Reverting Phase = "Reverting"
	// Restoring creates the PVCs again, on the old PVs.
	Restoring Phase = "Restoring"
	// Aborting gives up the new disks and deletes the snapshots.
	Aborting Phase = "Aborting"
	// Aborted is final: the PVCs are on the old disks.
	Aborted Phase = "Aborted"
	// Refused is final: the move could not be planned, and changed nothing.
	Refused Phase = "Refused"
)

// Final reports whether the move has ended and holds nothing.
func (p Phase) Final() bool { return p == Finished || p == Aborted || p == Refused }

// BeforeStop reports whether the move has yet to touch its pod and its PVCs.
func (p Phase) BeforeStop() bool { return p == "" || p == Preparing }

// Switched reports whether the PVCs have been bound to the new PVs, and the move can still end either way.
func (p Phase) Switched() bool { return p == Starting || p == Moved }

// Disruptive reports whether the pod may be down, and its PVCs terminating or missing.
func (p Phase) Disruptive() bool {
	return slices.Contains([]Phase{Stopping, Copying, Switching, Starting, Reverting, Restoring}, p)
}

// Reason names the step that is under way, what keeps a move in its phase, or why it turned back.
type Reason string

// Steps and waits that end by themselves.
const (
	CheckingDestination Reason = "CheckingDestination"
	Snapshotting        Reason = "Snapshotting"
	CreatingDisk        Reason = "CreatingDisk"
	StoppingPod         Reason = "StoppingPod"
	Detaching           Reason = "Detaching"
	Binding             Reason = "Binding"
	StartingPod         Reason = "StartingPod"
	CleaningUp          Reason = "CleaningUp"
	DisruptionBudget    Reason = "DisruptionBudget"
	OtherReplicaDown    Reason = "OtherReplicaDown"
	SnapshotRateLimit   Reason = "SnapshotRateLimit"
	// Waiting is any other wait.
	Waiting Reason = "Waiting"
)

// Failures that are tried again.
const (
	// CloudUnavailable means that a zone, or the whole Compute API, does not answer.
	CloudUnavailable Reason = "CloudUnavailable"
	// CloudExhausted means a stock-out, or too little of a Compute Engine quota.
	CloudExhausted Reason = "CloudExhausted"
	// Retrying follows any other failed call.
	Retrying Reason = "Retrying"
)

// Obstacles that need someone to do what the message says.
const (
	PauseOwners      Reason = "PauseOwners"
	ForeignFinalizer Reason = "ForeignFinalizer"
	AdmissionDenied  Reason = "AdmissionDenied"
	CloudRefused     Reason = "CloudRefused"
	StaleCopyOffered Reason = "StaleCopyOffered"
	DiskInUse        Reason = "DiskInUse"
	ClaimReplaced    Reason = "ClaimReplaced"
	PodNotReady      Reason = "PodNotReady"
	OutcomeNeeded    Reason = "OutcomeNeeded"
	InvalidJournal   Reason = "InvalidJournal"
	// Blocked is any other such obstacle.
	Blocked Reason = "Blocked"
)

// Why an outcome is declined.
const (
	WouldLoseWrites   Reason = "WouldLoseWrites"
	WouldSplitReplica Reason = "WouldSplitReplica"
	OldDiskUnusable   Reason = "OldDiskUnusable"
	NewDiskUnusable   Reason = "NewDiskUnusable"
)

// Why a move is refused or turns back, as well as CloudRefused and SnapshotRateLimit.
const (
	// Infeasible means that the plan does not hold, or no longer does.
	Infeasible       Reason = "Infeasible"
	NoProgress       Reason = "NoProgress"
	NamespaceDeleted Reason = "NamespaceDeleted"
)

// Progressing reports whether nothing is wrong: a step is under way, or the move awaits its turn.
func (r Reason) Progressing() bool {
	return slices.Contains([]Reason{
		"", CheckingDestination, Snapshotting, CreatingDisk, StoppingPod, Detaching, Binding, StartingPod, CleaningUp,
		DisruptionBudget, OtherReplicaDown, SnapshotRateLimit, Waiting,
	}, r)
}

// Failing reports whether a call has failed and is tried again.
func (r Reason) Failing() bool { return r == CloudUnavailable || r == CloudExhausted || r == Retrying }

// NeedsPerson reports whether someone should do what the message says.
func (r Reason) NeedsPerson() bool { return !r.Progressing() && !r.Failing() }
