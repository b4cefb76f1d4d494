package growth

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/pkg/cloud"
)

// HistoryAnnotation holds the times of a Hyperdisk's last resizes, so that a new leader knows them too.
const HistoryAnnotation = "platter-csi.github.io/last-growths"

// resizeLimit is how often Compute Engine resizes one disk. The zero value is no limit.
type resizeLimit struct {
	times  int
	within time.Duration
}

// limitOf follows Google's page "Modify a Hyperdisk volume". It only sizes the step, and never holds one back.
func limitOf(diskType cloud.DiskType) resizeLimit {
	switch {
	case strings.HasPrefix(diskType.Name, "hyperdisk-balanced"):
		return resizeLimit{2, 4 * time.Hour}
	case diskType.Name == "hyperdisk-throughput":
		return resizeLimit{1, 6 * time.Hour}
	case diskType.Hyperdisk():
		return resizeLimit{1, 4 * time.Hour}
	}
	return resizeLimit{}
}

func (l resizeLimit) nextAllowed(resizes []time.Time, now time.Time) time.Time {
	if l.times == 0 || len(resizes) < l.times {
		return now
	}
	return slices.MaxFunc([]time.Time{now, resizes[len(resizes)-l.times].Add(l.within)}, time.Time.Compare)
}

// Schedule is what a resize that is requested now means for the one after it.
type Schedule struct {
	// Wait is how long it will be until the cloud allows that one.
	Wait time.Duration
	// History is the new value of HistoryAnnotation. It is empty for a disk type without a limit.
	History string
}

// ScheduleFor goes by the resizes in HistoryAnnotation.
func ScheduleFor(pvc *corev1.PersistentVolumeClaim, diskType cloud.DiskType, now time.Time) Schedule {
	limit := limitOf(diskType)
	var resizes []time.Time
	for text := range strings.SplitSeq(pvc.Annotations[HistoryAnnotation], ",") {
		if at, err := time.Parse(time.RFC3339, text); err == nil {
			resizes = append(resizes, at)
		}
	}
	resizes = append(resizes, limit.nextAllowed(resizes, now))
	var history []string
	for _, at := range resizes[max(0, len(resizes)-limit.times):] {
		history = append(history, at.UTC().Format(time.RFC3339))
	}
	return Schedule{Wait: limit.nextAllowed(resizes, now).Sub(now), History: strings.Join(history, ",")}
}
