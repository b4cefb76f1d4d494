package doctor_test

import (
	"time"

	groupv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumegroupsnapshot/v1"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/doctor"
	"github.com/platter-csi/platter/pkg/cloud"
)

var failure = &snapshotv1.VolumeSnapshotError{Message: new("rate exceeded")}

// snapshot adds one that is ready.
func (w *world) snapshot() (*snapshotv1.VolumeSnapshot, *snapshotv1.VolumeSnapshotContent) {
	w.Snapshots = []snapshotv1.VolumeSnapshot{{ObjectMeta: meta("nightly"), Status: &snapshotv1.VolumeSnapshotStatus{
		BoundVolumeSnapshotContentName: new("content"), CreationTime: &longAgo, ReadyToUse: new(true),
	}}}
	w.SnapshotContents = []snapshotv1.VolumeSnapshotContent{{
		ObjectMeta: metav1.ObjectMeta{Name: "content", CreationTimestamp: longAgo},
		Spec: snapshotv1.VolumeSnapshotContentSpec{
			Driver: cloud.DefaultDriverName, DeletionPolicy: snapshotv1.VolumeSnapshotContentDelete,
			VolumeSnapshotRef: corev1.ObjectReference{Namespace: namespace, Name: "nightly", UID: "nightly"},
		},
	}}
	return &w.Snapshots[0], &w.SnapshotContents[0]
}

var snapshotCases = []findingCase{
	{"snapshot is ready", func(w *world) { w.snapshot() }, "", "", ""},
	{"snapshot is being uploaded", func(w *world) {
		snapshot, _ := w.snapshot()
		snapshot.CreationTimestamp, snapshot.Status.ReadyToUse = metav1.NewTime(now.Add(-10*time.Minute)), nil
	}, "", "", ""},
	{"upload takes days", func(w *world) {
		snapshot, _ := w.snapshot()
		snapshot.Status.ReadyToUse = nil
	}, doctor.SnapshotStuck, doctor.Unaffected, "not ready after 2d"},
	{"new snapshot has failed", func(w *world) {
		snapshot, content := w.snapshot()
		snapshot.CreationTimestamp, snapshot.Status.ReadyToUse, snapshot.Status.Error = justNow, nil, failure
		content.Status = &snapshotv1.VolumeSnapshotContentStatus{Error: failure}
	}, doctor.SnapshotFailed, doctor.Unaffected, "rate exceeded."},
	{"no snapshot controller", func(w *world) {
		snapshot, _ := w.snapshot()
		snapshot.Status, w.SnapshotContents = nil, nil
	}, doctor.SnapshotStuck, doctor.Unaffected, "snapshot controller"},
	{"no snapshotter", func(w *world) {
		snapshot, _ := w.snapshot()
		snapshot.Status.ReadyToUse, snapshot.Status.CreationTime = nil, nil
	}, doctor.SnapshotStuck, doctor.Unaffected, "its snapshotter"},
	{"content was deleted", func(w *world) {
		w.snapshot()
		w.SnapshotContents = nil
	}, doctor.SnapshotFailed, doctor.Unverified, "was deleted"},
	{"content is being deleted under its snapshot", func(w *world) {
		_, content := w.snapshot()
		content.DeletionTimestamp = &longAgo
	}, doctor.SnapshotStuck, doctor.AtRisk, "terminating"},
	{"cloud does not delete the snapshot", func(w *world) {
		snapshot, content := w.snapshot()
		snapshot.DeletionTimestamp, content.DeletionTimestamp = &longAgo, &longAgo
		w.warn(content, "SnapshotDeleteError", "denied")
	}, doctor.SnapshotStuck, doctor.Unaffected, "denied."},
	{"content outlives its snapshot", func(w *world) {
		w.snapshot()
		w.Snapshots = nil
	}, doctor.SnapshotStuck, doctor.Unaffected, "nothing deletes it"},
	{"content is retained", func(w *world) {
		_, content := w.snapshot()
		content.Spec.DeletionPolicy, w.Snapshots = snapshotv1.VolumeSnapshotContentRetain, nil
	}, "", "", ""},
	{"imported handle is malformed", func(w *world) {
		_, content := w.snapshot()
		content.Spec.Source.SnapshotHandle = new("nightly")
	}, doctor.DiffersUnderPlatter, doctor.Unaffected, "nightly"},
	{"schedule has missed a backup", func(w *world) {
		w.Schedules = []v1alpha1.SnapshotSchedule{{ObjectMeta: meta("nightly")}}
	}, doctor.BackupMissed, doctor.Unaffected, "describe snapshotschedule/nightly -n shop"},
	{"schedule is suspended", func(w *world) {
		w.Schedules = []v1alpha1.SnapshotSchedule{
			{ObjectMeta: meta("nightly"), Spec: v1alpha1.SnapshotScheduleSpec{Suspend: true}},
		}
	}, "", "", ""},
	{"group snapshot has failed", func(w *world) {
		w.GroupSnapshots = []groupv1.VolumeGroupSnapshot{
			{ObjectMeta: meta("nightly"), Status: &groupv1.VolumeGroupSnapshotStatus{Error: failure}},
		}
	}, doctor.SnapshotFailed, doctor.Unaffected, "describe volumegroupsnapshot/nightly -n shop"},
}
