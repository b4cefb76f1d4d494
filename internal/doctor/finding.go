package doctor

import (
	"fmt"

	"github.com/platter-csi/platter/internal/kube"
)

// Code names a kind of finding. Pipelines match on it, so it never changes.
type Code string

// The findings. docs/kubectl-platter.md explains each.
const (
	ClaimLost         Code = "ClaimLost"
	ClaimMissing      Code = "ClaimMissing"
	ClaimTerminating  Code = "ClaimTerminating"
	VolumeTerminating Code = "VolumeTerminating"
	DiskGone          Code = "DiskGone"
	NoNodeFits        Code = "NoNodeFits"
	DiskTypeRefused   Code = "DiskTypeRefused"
	AttachLimit       Code = "AttachLimit"
	WrongZone         Code = "WrongZone"
	SplitZones        Code = "SplitZones"
	HeldByDeadNode    Code = "HeldByDeadNode"
	HeldByStranger    Code = "HeldByStranger"
	HeldByOtherPod    Code = "HeldByOtherPod"
	DriverMissing     Code = "DriverMissing"
	AttachStuck       Code = "AttachStuck"
	NotMounted        Code = "NotMounted"
	NoDefaultClass    Code = "NoDefaultClass"
	EmptyClass        Code = "EmptyClass"
	ClassMissing      Code = "ClassMissing"
	VolumeUnavailable Code = "VolumeUnavailable"
	NotProvisioned    Code = "NotProvisioned"
	BadParameters     Code = "BadParameters"
	UnknownDiskType   Code = "UnknownDiskType"
	SeveralDefaults   Code = "SeveralDefaults"
	ImmediateBinding  Code = "ImmediateBinding"
	ZonesHidden       Code = "ZonesHidden"
	ReplicasShareZone Code = "ReplicasShareZone"
	BeingMoved        Code = "BeingMoved"
	NotStorage        Code = "NotStorage"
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

// Step is what to do next.
type Step struct {
	Advice  string `json:"advice"`
	Command string `json:"command"`
}

func step(advice, command string, args ...any) Step {
	return Step{Advice: advice, Command: fmt.Sprintf(command, args...)}
}
