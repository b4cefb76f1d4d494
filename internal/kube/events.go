package kube

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// LastSeen covers both of Kubernetes's ways to record an event.
func LastSeen(event *corev1.Event) time.Time {
	switch {
	case event.Series != nil:
		return event.Series.LastObservedTime.Time
	case !event.LastTimestamp.IsZero():
		return event.LastTimestamp.Time
	}
	return event.EventTime.Time
}
