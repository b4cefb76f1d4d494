package doctor

import (
	"fmt"
	"strings"

	"github.com/platter-csi/platter/internal/kube"
)

// Code names a kind of finding. Pipelines match on it, so it never changes. docs/reference/findings.md lists them.
type Code string

// Findings about PVCs, PVs and their disks.
const (
	ClaimLost         Code = "ClaimLost"
	ClaimMissing      Code = "ClaimMissing"
	ClaimReplaced     Code = "ClaimReplaced"
	ClaimTerminating  Code = "ClaimTerminating"
	VolumeTerminating Code = "VolumeTerminating"
	VolumeNotDeleted  Code = "VolumeNotDeleted"
	BadHandle         Code = "BadHandle"
	DiskGone          Code = "DiskGone"
	DiskUnavailable   Code = "DiskUnavailable"
	DiskHasTwoVolumes Code = "DiskHasTwoVolumes"
	VolumeUnhealthy   Code = "VolumeUnhealthy"
)

// Findings about provisioning.
const (
	NoDefaultClass    Code = "NoDefaultClass"
	EmptyClass        Code = "EmptyClass"
	ClassMissing      Code = "ClassMissing"
	VolumeUnavailable Code = "VolumeUnavailable"
	NotProvisioned    Code = "NotProvisioned"
)

// Findings about space and size.
const (
	VolumeFull       Code = "VolumeFull"
	VolumeNearlyFull Code = "VolumeNearlyFull"
	GrowthBlocked    Code = "GrowthBlocked"
	ResizeStuck      Code = "ResizeStuck"
	ResizeAwaitsPod  Code = "ResizeAwaitsPod"
	ModifyStuck      Code = "ModifyStuck"
)

// Findings about scheduling, attaching and mounting.
const (
	NoNodeFits      Code = "NoNodeFits"
	SplitZones      Code = "SplitZones"
	DiskTypeRefused Code = "DiskTypeRefused"
	WrongZone       Code = "WrongZone"
	AttachLimit     Code = "AttachLimit"
	HyperdiskLimit  Code = "HyperdiskLimit"
	HeldByDeadNode  Code = "HeldByDeadNode"
	HeldByStranger  Code = "HeldByStranger"
	HeldByOtherPod  Code = "HeldByOtherPod"
	AttachStuck     Code = "AttachStuck"
	DiskDetached    Code = "DiskDetached"
	NotMounted      Code = "NotMounted"
	NotUnmounted    Code = "NotUnmounted"
	NotStorage      Code = "NotStorage"
)

// Findings about classes and the programs that serve them.
const (
	BadParameters        Code = "BadParameters"
	UnknownDiskType      Code = "UnknownDiskType"
	SeveralDefaults      Code = "SeveralDefaults"
	ImmediateBinding     Code = "ImmediateBinding"
	ZonesHidden          Code = "ZonesHidden"
	DiffersUnderPlatter  Code = "DiffersUnderPlatter"
	DriverMissing        Code = "DriverMissing"
	ControllerNotRunning Code = "ControllerNotRunning"
)

// Findings about StatefulSets, snapshots and moves.
const (
	ReplicasShareZone        Code = "ReplicasShareZone"
	TemplateDiffers          Code = "TemplateDiffers"
	TemplateUpdateUnfinished Code = "TemplateUpdateUnfinished"
	SnapshotFailed           Code = "SnapshotFailed"
	SnapshotStuck            Code = "SnapshotStuck"
	BackupMissed             Code = "BackupMissed"
	BeingMoved               Code = "BeingMoved"
	MoveStuck                Code = "MoveStuck"
	MoveFailed               Code = "MoveFailed"
	MoveNotFinished          Code = "MoveNotFinished"
	RecoveryNotRunning       Code = "RecoveryNotRunning"
)

// Findings for what no other one explains.
const (
	Stuck        Code = "Stuck"
	WarningEvent Code = "WarningEvent"
)

// Severity says how much a finding matters.
type Severity string

// The severities, worst first.
const (
	// Problem means that something is stuck or about to be lost.
	Problem Severity = "problem"
	// Warning means that it works now and may not later.
	Warning Severity = "warning"
	// Note explains what looks like a storage problem and is none.
	Note Severity = "note"
)

// Safety says what has become of the data.
type Safety string

// Data is Safe or Lost only where the cloud has said so.
const (
	Safe       Safety = "safe"
	AtRisk     Safety = "at-risk"
	Lost       Safety = "lost"
	Unverified Safety = "unverified"
	// Unaffected is for findings that involve no data.
	Unaffected Safety = "unaffected"
)

// Finding is one thing that Diagnose has to say.
type Finding struct {
	Code     Code     `json:"code"`
	Severity Severity `json:"severity"`
	Object   kube.Ref `json:"object"`
	Cause    string   `json:"cause"`
	Data     Data     `json:"data"`
	Next     Step     `json:"next"`
}

// Data is the state of the data, and the grounds for saying so.
type Data struct {
	Safety Safety `json:"safety"`
	Detail string `json:"detail,omitempty"`
}

func problem(code Code, object kube.Ref, cause string, args ...any) *Finding {
	return &Finding{
		Code: code, Severity: Problem, Object: object, Cause: fmt.Sprintf(cause, args...), Data: Data{Safety: Unaffected},
	}
}

func warning(code Code, object kube.Ref, cause string, args ...any) *Finding {
	return problem(code, object, cause, args...).as(Warning)
}

func note(code Code, object kube.Ref, cause string, args ...any) *Finding {
	return problem(code, object, cause, args...).as(Note)
}

func (f *Finding) as(severity Severity) *Finding {
	f.Severity = severity
	return f
}

func (f *Finding) withData(data Data) *Finding {
	f.Data = data
	return f
}

// advise sets the next step. args fill in the action's command.
func (f *Finding) advise(advice string, action Action, args ...any) *Finding {
	f.Next = Step{Advice: advice, Action: action, Command: fmt.Sprintf(commands[action], args...)}
	return f
}

// sentence puts another program's message on one line of bounded length, with a full stop.
func sentence(message string) string {
	return strings.TrimSuffix(fmt.Sprintf("%.1000s", strings.Join(strings.Fields(message), " ")), ".") + "."
}
