package reconciler

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"
)

// Policy bounds automatic recovery. The zero Policy only reports.
type Policy struct {
	Recreate, FailOver, Relocate bool
	// Namespaces and Classes must both list a PVC for anything to be done about it.
	Namespaces, Classes []string
	// RecreateAfter is how long a PVC must have been seen dead.
	RecreateAfter time.Duration
	// RelocateAfter is how long a pod must have been unschedulable.
	RelocateAfter time.Duration
	// MaxFailures is how many PVCs, or nodes, may fail together before nothing more is done.
	MaxFailures int
}

// Covers reports whether PVCs of this class are listed in this namespace.
func (p Policy) Covers(namespace, class string) bool {
	return slices.Contains(p.Namespaces, namespace) && slices.Contains(p.Classes, class)
}

// CoversClaim reports whether the PVC is listed.
func (p Policy) CoversClaim(claim *corev1.PersistentVolumeClaim) bool {
	return p.Covers(claim.Namespace, volumehelper.GetPersistentVolumeClaimClass(claim))
}

// Verdict says why an action is taken or withheld. It is the value of a metric's label.
type Verdict string

// The verdicts. Act comes only when no other applies.
const (
	Act Verdict = "act"
	// Unconfirmed means that the cloud did not confirm the loss.
	Unconfirmed Verdict = "unconfirmed"
	// Alive means that the data, or the machine, is still there.
	Alive Verdict = "alive"
	// NoOwner means that nothing would make the PVC and the pod again.
	NoOwner Verdict = "no_owner"
	// NotListed means that the policy lacks the namespace or the class.
	NotListed Verdict = "not_listed"
	// Disabled means that the action's switch is off.
	Disabled Verdict = "disabled"
	// TooMany means that so much has failed that a common cause is likely.
	TooMany Verdict = "too_many"
	// Queued means that the grace period, or another replica, comes first.
	Queued Verdict = "queued"
)

// Verdicts lists them all.
var Verdicts = []Verdict{Act, Unconfirmed, Alive, NoOwner, NotListed, Disabled, TooMany, Queued}

// Decision is a Verdict with its explanation.
type Decision struct {
	Verdict Verdict
	Message string
}

// Because returns the verdict with its explanation.
func (v Verdict) Because(format string, args ...any) Decision {
	return Decision{Verdict: v, Message: fmt.Sprintf(format, args...)}
}
