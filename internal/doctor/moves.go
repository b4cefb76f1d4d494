package doctor

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/move/plan"
	"github.com/platter-csi/platter/internal/slice"
)

const (
	// moveStalledAfter is when the recovery controller itself gives up on a move that makes no progress.
	moveStalledAfter = 10 * time.Minute
	// moveForgottenAfter is how long a move may wait for its outcome, or be reported after it failed.
	moveForgottenAfter = 24 * time.Hour
	// plannerWork bounds the time spent on planning moves, each of which goes through every pod and PV.
	plannerWork = 40_000

	enableRecovery = "turn on the recovery controller (recovery.enabled in the chart)"
)

func (d *doctor) moveStatus(move *v1alpha1.VolumeMove) *Finding {
	ref, status := kube.RefTo(kindMove, move), move.Status
	claims := slice.And(claimsOfMove(move))
	if status.Phase.Final() {
		if status.Failure == nil || status.Phase == v1alpha1.Refused ||
			d.Now.Sub(status.CompletionTime.Time) > moveForgottenAfter {
			return nil
		}
		return warning(MoveFailed, ref, "The move of %s failed, and went back to the old disks: %s",
			claims, sentence(status.Failure.Message)).
			advise("Fix the cause before you move again. Delete the VolumeMove to clear this warning.", Delete, ref)
	}
	f := note(BeingMoved, ref, "The move of %s is %s.", claims, cmp.Or(status.Phase, "new")).
		withData(Data{Unaffected, "the move keeps the old disks until it is finished"})
	if status.Phase.Disruptive() && status.Replica.Pod != "" {
		f.Cause += " Pod " + status.Replica.Pod + " is down for it."
	}
	if status.Message != "" {
		f.Cause += " Its status says: " + sentence(status.Message)
	}
	if d.RecoveryStopped() {
		f.Code, f.Severity = RecoveryNotRunning, Problem
		f.Cause += " The recovery controller is not running, so the move cannot go on or end."
		return f.advise("See why the Deployment platter-recovery has no pod that runs.", ListControllers)
	}
	return d.adviseOnMove(f, move)
}

func (d *doctor) adviseOnMove(f *Finding, move *v1alpha1.VolumeMove) *Finding {
	status, name := move.Status, move.Name+" -n "+move.Namespace
	idle := d.Now.Sub(latest(move.CreationTimestamp, latest(status.PhaseSince, status.ProgressTime)).Time)
	stuck := func(severity Severity) *Finding {
		f.Code = MoveStuck
		return f.as(severity)
	}
	switch {
	case status.Phase == v1alpha1.Moved && status.Declined == nil &&
		(status.Reason.Progressing() || status.Reason == v1alpha1.OutcomeNeeded):
		f.Code = MoveNotFinished
		if idle > moveForgottenAfter {
			f.Severity = Warning
			f.Cause += " Both the old and the new disks have been billed for " + duration.HumanDuration(idle) + "."
		}
		return f.advise("Check the workload. Then give up the old disks.", FinishMove, name)
	case status.Reason == v1alpha1.PauseOwners:
		return stuck(Warning).advise("Do what the status says. Then let the move go on.", ContinueMove, name)
	case status.Declined != nil && !status.Phase.Disruptive():
		f.Cause += " Its outcome was declined: " + sentence(status.Declined.Message)
		return stuck(Warning).advise("Do what the message says.", Describe, f.Object)
	case status.Reason.Progressing() && (idle < moveStalledAfter || status.Phase == v1alpha1.Preparing) &&
		(status.Phase != "" || idle < stuckAfter):
		return f.advise("Leave the PVCs to the move.", Describe, f.Object)
	}
	// Until a pod has been offered the new disks, going back loses nothing and is never declined.
	canAbort := slices.Contains([]v1alpha1.Phase{v1alpha1.Preparing, v1alpha1.Stopping, v1alpha1.Copying}, status.Phase)
	if canAbort && status.Declined == nil && status.Reason != v1alpha1.StaleCopyOffered {
		return stuck(Problem).advise("Fix what the status names, or go back to the old disks.", AbortMove, name)
	}
	return stuck(Problem).advise("Fix what the status names.", Describe, f.Object)
}

func claimsOfMove(move *v1alpha1.VolumeMove) []string {
	return slice.SortedSet(slices.Concat(move.Spec.Claims, move.ClaimNames()))
}

// moveRequest is a move that would end a finding.
type moveRequest struct {
	claim *pvc
	spec  v1alpha1.VolumeMoveSpec
}

func toZones(claim *pvc, zones []string) (moves []moveRequest) {
	for _, zone := range zones {
		if zone != "" {
			moves = append(moves, moveRequest{claim, v1alpha1.VolumeMoveSpec{ToZone: zone}})
		}
	}
	return moves
}

// adviseMove advises the first of the moves that the planner accepts. If it accepts none,
// the finding keeps the advice that it has, and gains the reason for the first refusal.
func (d *doctor) adviseMove(f *Finding, advice string, moves []moveRequest) *Finding {
	var refusal error
	for _, move := range moves {
		if err := d.planMove(move); err != nil {
			refusal = cmp.Or(refusal, err)
			continue
		}
		destination := "--to-zone " + move.spec.ToZone
		if move.spec.ToClass != "" {
			destination = "--to-class " + move.spec.ToClass
		}
		if !d.recoveryRuns() {
			return f.advise(advice+" To move it, first "+enableRecovery+". This shows the plan.",
				PlanMove, pvcRef(move.claim), destination)
		}
		return f.advise(advice, Move, pvcRef(move.claim), destination)
	}
	if refusal != nil {
		f.Next.Advice += " A move would be refused: " + sentence(refusal.Error())
	}
	return f
}

// planMove asks the planner that the move command uses. When thousands of pods have lost their zone, most get only
// its checks of their own PVCs and classes. Whether they fit in the new zone has been worked out by the caller.
func (d *doctor) planMove(request moveRequest) error {
	move := &v1alpha1.VolumeMove{ObjectMeta: metav1.ObjectMeta{Namespace: request.claim.Namespace}, Spec: request.spec}
	move.Spec.Claims = []string{request.claim.Name}
	if err := plan.Screen(d.State, move); err != nil || d.plannerBudget == 0 {
		return err
	}
	d.plannerBudget--
	_, err := plan.Move(d.State, move)
	return err
}
