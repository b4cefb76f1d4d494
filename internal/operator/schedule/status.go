package schedule

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/backup"
)

// maxMessage is under the API server's limit for an event's note.
const maxMessage = 900

func summarize(
	schedule *v1alpha1.SnapshotSchedule, replicas []*replica, foreign []string, times timetable, now time.Time,
) {
	var missed, failing []string
	var lastReady []time.Time
	for _, r := range replicas {
		lastReady = append(lastReady, r.lastReady())
		if at := r.missed(schedule.CreationTimestamp.Time, times, now); !at.IsZero() {
			missed = append(missed, fmt.Sprintf("%s has no backup for %s: %s",
				r.Replica, at.UTC().Format(time.RFC3339), cmp.Or(r.problem(), r.progress())))
		} else if problem := r.problem(); problem != "" {
			failing = append(failing, fmt.Sprintf("%s cannot be backed up: %s", r.Replica, problem))
		}
	}
	status := &schedule.Status
	status.Replicas, status.LastSuccessfulTime = int32(len(replicas)), metav1.Time{}
	if len(replicas) > 0 {
		status.LastSuccessfulTime = metav1.NewTime(slices.MinFunc(lastReady, time.Time.Compare).UTC()).Rfc3339Copy()
	}
	switch {
	case len(replicas) == 0:
		setReady(schedule, v1alpha1.ScheduleNoPVCs,
			"the selector matches no bound PVC of the driver, so nothing is backed up")
	case len(missed) > 0:
		setReady(schedule, v1alpha1.ScheduleMissed, firstOf(slices.Concat(missed, failing)))
	case len(failing) > 0:
		setReady(schedule, v1alpha1.ScheduleFailing, firstOf(failing))
	case len(foreign) > 0:
		setReady(schedule, v1alpha1.ScheduleOnTime, "these PVCs of other drivers are left out: "+strings.Join(foreign, ", "))
	default:
		setReady(schedule, v1alpha1.ScheduleOnTime, "")
	}
}

func firstOf(problems []string) string {
	if len(problems) == 1 {
		return problems[0]
	}
	return fmt.Sprintf("%d replicas have a problem; %s", len(problems), problems[0])
}

func (r *replica) lastReady() time.Time {
	if i := slices.IndexFunc(r.backups, func(b backup.Backup) bool { return b.Ready }); i >= 0 {
		return r.backups[i].Time
	}
	return time.Time{}
}

func (r *replica) problem() string {
	switch {
	case r.Obstacle != nil:
		return r.Obstacle.Error()
	case len(r.backups) > 0:
		return r.backups[0].Problem
	}
	return ""
}

// progress explains a backup that is late without any error.
func (r *replica) progress() string {
	switch {
	case len(r.backups) == 0 || r.backups[0].Ready:
		return "it was deleted, or never begun"
	case r.backups[0].Cut:
		return "backup " + r.backups[0].Name + " is still being uploaded"
	}
	return "backup " + r.backups[0].Name + " has not been cut; " + backup.StalledAdvice
}

// missed returns the latest time in the schedule that has no backup although its grace is over, or zero.
// A large disk takes hours to upload, so one that was cut in time has a day for that.
func (r *replica) missed(since time.Time, times timetable, now time.Time) time.Time {
	for _, source := range r.Sources {
		if created := source.PVC.CreationTimestamp.Time; created.After(since) {
			since = created
		}
	}
	// The cloud's clock gives a backup its time.
	const clockSkew = 30 * time.Second
	due := times.latest(since, now.Add(-v1alpha1.ScheduleGrace))
	covers := func(b backup.Backup) bool {
		uploading := b.Cut && b.Problem == "" && now.Sub(b.Time) < day
		return (b.Ready || uploading) && b.Time.After(due.Add(-clockSkew))
	}
	if slices.ContainsFunc(r.backups, covers) {
		return time.Time{}
	}
	return due
}

func setReady(schedule *v1alpha1.SnapshotSchedule, reason, message string) {
	ready := metav1.ConditionFalse
	if reason == v1alpha1.ScheduleOnTime || reason == v1alpha1.ScheduleSuspended {
		ready = metav1.ConditionTrue
	}
	meta.SetStatusCondition(&schedule.Status.Conditions, metav1.Condition{
		Type: v1alpha1.ConditionReady, Status: ready, Reason: reason,
		Message: strings.ToValidUTF8(message[:min(len(message), maxMessage)], ""), ObservedGeneration: schedule.Generation,
	})
}

// saveStatus also reports each new reason for not being ready as an event.
func (r *Reconciler) saveStatus(ctx context.Context, stored, changed *v1alpha1.SnapshotSchedule) error {
	if equality.Semantic.DeepEqual(stored.Status, changed.Status) {
		return nil
	}
	err := r.env.Kube.Status().Update(ctx, changed)
	if apierrors.IsConflict(err) {
		return nil // the newer version is reconciled next
	}
	if err != nil {
		return client.IgnoreNotFound(err)
	}
	before := meta.FindStatusCondition(stored.Status.Conditions, v1alpha1.ConditionReady)
	ready := meta.FindStatusCondition(changed.Status.Conditions, v1alpha1.ConditionReady)
	if ready != nil && ready.Status == metav1.ConditionFalse && (before == nil || before.Reason != ready.Reason) {
		r.env.Events.Eventf(changed, nil, corev1.EventTypeWarning, ready.Reason, "BackUp", "%s", ready.Message)
	}
	return nil
}
