package doctor_test

import (
	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/doctor"
	"github.com/platter-csi/platter/pkg/cloud"
)

// move adds one that has just made progress, of a PVC that is terminating if the phase has the pod down.
func (w *world) move(phase v1alpha1.Phase, reason v1alpha1.Reason) *v1alpha1.VolumeMoveStatus {
	v := w.Claim("data-db-0", zoneA)
	if phase.Disruptive() {
		v.Claim.DeletionTimestamp = &longAgo
	}
	w.AddMove(phase, v.Claim.Name, v.Disk.ID, cloud.DiskID{})
	status := &w.Moves[0].Status
	status.Reason, status.ProgressTime, status.Replica.Pod = reason, justNow, "db-0"
	return status
}

var moveCases = []findingCase{
	{"move is copying", func(w *world) {
		w.move(v1alpha1.Copying, v1alpha1.CreatingDisk)
	}, doctor.BeingMoved, doctor.Unaffected, "volumemove/to-b -n shop"},
	{"move has a pod down and is retrying", func(w *world) {
		w.move(v1alpha1.Copying, v1alpha1.Retrying)
	}, doctor.MoveStuck, doctor.Unaffected, "move abort to-b -n shop"},
	{"move makes no progress", func(w *world) {
		w.move(v1alpha1.Switching, v1alpha1.Binding).ProgressTime = longAgo
	}, doctor.MoveStuck, doctor.Unaffected, "Pod db-0 is down"},
	{"pod does not get ready", func(w *world) {
		w.move(v1alpha1.Starting, v1alpha1.PodNotReady)
	}, doctor.MoveStuck, doctor.Unaffected, "describe"},
	{"move has a reason that is not known", func(w *world) {
		w.move(v1alpha1.Aborting, "Puzzled")
	}, doctor.MoveStuck, doctor.Unaffected, ""},
	{"move waits for owners", func(w *world) {
		w.move(v1alpha1.Preparing, v1alpha1.PauseOwners)
	}, doctor.MoveStuck, doctor.Unaffected, "move continue to-b -n shop"},
	{"recovery controller has stopped", func(w *world) {
		w.move(v1alpha1.Copying, v1alpha1.CreatingDisk)
		w.Leases[0].Spec.RenewTime.Time = longAgo.Time
	}, doctor.RecoveryNotRunning, doctor.Unaffected, "not running"},
	{"recovery controller never ran", func(w *world) {
		w.move("", "")
		w.Leases = nil
	}, doctor.RecoveryNotRunning, doctor.Unaffected, "is new"},
	{"move was never finished", func(w *world) {
		w.move(v1alpha1.Moved, "").ProgressTime = longAgo
	}, doctor.MoveNotFinished, doctor.Unaffected, "billed for 2d"},
	{"move went back by itself", func(w *world) {
		status := w.move(v1alpha1.Aborted, "")
		status.Failure, status.CompletionTime = &v1alpha1.Cause{Message: "stock-out"}, justNow
	}, doctor.MoveFailed, doctor.Unaffected, "stock-out."},
	{"move is taking an idle PVC out of an empty zone", func(w *world) {
		w.move(v1alpha1.Preparing, v1alpha1.Snapshotting)
		w.NodeList = w.NodeList[1:]
	}, doctor.BeingMoved, doctor.Unaffected, "Preparing"},
	{"move has finished", func(w *world) { w.move(v1alpha1.Finished, ""); w.Leases = nil }, "", "", ""},
}
