package v1alpha1

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// SnapshotSchedule backs up PVCs of its namespace at set times, each replica at one instant,
// and deletes the backups that it no longer keeps. Deleting the schedule deletes no backup.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z0-9][-a-z0-9]{0,48}$')",message="the name begins that of each backup, so it takes at most 49 letters, digits and dashes"
// +kubebuilder:printcolumn:name=Schedule,type=string,JSONPath=`.spec.schedule`
// +kubebuilder:printcolumn:name=Replicas,type=integer,JSONPath=`.status.replicas`
// +kubebuilder:printcolumn:name=Last Backup,type=date,JSONPath=`.status.lastSuccessfulTime`
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
type SnapshotSchedule struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty,omitzero"`

	Spec   SnapshotScheduleSpec   `json:"spec"`
	Status SnapshotScheduleStatus `json:"status,omitempty,omitzero"`
}

// SnapshotScheduleList is a page of schedules.
//
// +kubebuilder:object:root=true
type SnapshotScheduleList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty,omitzero"`

	Items []SnapshotSchedule `json:"items"`
}

// SnapshotScheduleSpec says what is backed up, when, and for how long.
type SnapshotScheduleSpec struct {
	// Selector picks PVCs by their labels. An empty one picks all of the namespace.
	Selector metav1.LabelSelector `json:"selector"`
	// Schedule is in cron format, as in a CronJob: "0 */6 * * *" or "@daily".
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=256
	Schedule string `json:"schedule"`
	// TimeZone is that of the schedule and of the days, weeks and months of keep,
	// such as Europe/Berlin. The default is UTC.
	// +kubebuilder:validation:MaxLength=64
	TimeZone string `json:"timeZone,omitempty"`
	// Keep says which backups of each replica are kept. The default is the last seven.
	// +kubebuilder:default={"last":7}
	Keep Keep `json:"keep,omitempty,omitzero"`
	// ClassName is the VolumeGroupSnapshotClass or, for a replica with one PVC, the VolumeSnapshotClass.
	// The default is the chart's.
	ClassName Name `json:"className,omitempty"`
	// Suspend stops the taking and the deleting of backups.
	Suspend bool `json:"suspend,omitempty"`
}

// Keep has the tiers of retention. A backup stays while any tier keeps it. Only ready backups count,
// and a period without one does not, so no time without backups makes old ones expire.
//
// +kubebuilder:validation:XValidation:rule="has(self.last) && self.last > 0 || has(self.hourly) && self.hourly > 0 || has(self.daily) && self.daily > 0 || has(self.weekly) && self.weekly > 0 || has(self.monthly) && self.monthly > 0",message="set at least one of last, hourly, daily, weekly and monthly"
type Keep struct {
	// Last keeps this many of the newest backups.
	Last Count `json:"last,omitempty"`
	// Hourly keeps the newest backup of each of this many hours.
	Hourly Count `json:"hourly,omitempty"`
	// Daily keeps the newest backup of each of this many days.
	Daily Count `json:"daily,omitempty"`
	// Weekly keeps the newest backup of each of this many weeks, which begin on Monday.
	Weekly Count `json:"weekly,omitempty"`
	// Monthly keeps the newest backup of each of this many months.
	Monthly Count `json:"monthly,omitempty"`
}

// Count is a number of backups.
//
// +kubebuilder:validation:Minimum=0
// +kubebuilder:validation:Maximum=1000
type Count int32

// SnapshotScheduleStatus is what the recovery controller last saw.
type SnapshotScheduleStatus struct {
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Replicas is how many backups each run takes.
	Replicas int32 `json:"replicas,omitempty"`
	// LastScheduleTime is the latest time in the schedule for which every replica's backup was begun.
	LastScheduleTime metav1.Time `json:"lastScheduleTime,omitempty,omitzero"`
	// NextScheduleTime is the next time in the schedule.
	NextScheduleTime metav1.Time `json:"nextScheduleTime,omitempty,omitzero"`
	// LastSuccessfulTime says that every replica has a ready backup of this time or a later one.
	LastSuccessfulTime metav1.Time `json:"lastSuccessfulTime,omitempty,omitzero"`
	// Conditions has Ready, which is false while backups are missed or cannot be taken.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// The reasons of a schedule's Ready condition. It is true only with the first two.
const (
	ScheduleOnTime    = "OnTime"
	ScheduleSuspended = "Suspended"
	ScheduleInvalid   = "InvalidSpec"
	ScheduleNoPVCs    = "NoPVCs"
	ScheduleFailing   = "BackupFailing"
	ScheduleMissed    = "BackupMissed"
)

// ScheduleGrace is how long after its time a backup may be cut before it counts as missed.
const ScheduleGrace = 15 * time.Minute

// Problem says why the schedule does not protect its PVCs, or is empty. It also notices a controller that is down.
func (s *SnapshotSchedule) Problem(now time.Time) string {
	ready, due := meta.FindStatusCondition(s.Status.Conditions, ConditionReady), s.Status.NextScheduleTime
	switch {
	case s.Spec.Suspend:
		return ""
	case ready == nil && now.Sub(s.CreationTimestamp.Time) > ScheduleGrace:
		return "the recovery controller has never seen it, so no backup is taken"
	case !due.IsZero() && now.Sub(due.Time) > ScheduleGrace:
		return fmt.Sprintf("the backup of %s was missed, because the recovery controller is not working",
			due.UTC().Format(time.RFC3339))
	case ready != nil && ready.Status == metav1.ConditionFalse:
		return ready.Message
	}
	return ""
}
