package swap

import (
	"context"
	"errors"
	"slices"
	"time"

	api "github.com/platter-csi/platter/api/v1alpha1"
)

// transition is one phase's work, and the phases that can follow it.
type transition struct {
	work func(*Swap, context.Context) error
	// next follows when the work is done.
	next api.Phase
	// repeat follows ErrRepeat.
	repeat api.Phase
	// back follows an abort, a final obstacle or, with the pod down, Patience without progress.
	back api.Phase
	// declined follows if an abort that has begun would lose writes after all.
	declined api.Phase
}

// transitions has every change of phase but one: a move whose namespace is being deleted goes straight to Aborting.
var transitions = map[api.Phase]transition{
	"":            {work: (*Swap).plan, next: api.Preparing, back: api.Refused},
	api.Preparing: {work: (*Swap).prepare, next: api.Stopping, back: api.Aborting},
	api.Stopping:  {work: (*Swap).leaveOld, next: api.Copying, back: api.Reverting},
	api.Copying:   {work: (*Swap).fillDisks, next: api.Switching, repeat: api.Stopping, back: api.Reverting},
	api.Switching: {work: (*Swap).bindNew, next: api.Starting, repeat: api.Stopping, back: api.Reverting},
	api.Starting:  {work: (*Swap).awaitPods, next: api.Moved, back: api.Reverting},
	api.Moved:     {work: (*Swap).awaitFinish, next: api.Finishing, back: api.Reverting},
	api.Finishing: {work: (*Swap).releaseOld, next: api.Finished},

	api.Reverting: {work: (*Swap).leaveNew, next: api.Restoring, declined: api.Switching},
	api.Restoring: {work: (*Swap).bindOld, next: api.Aborting, repeat: api.Reverting},
	api.Aborting:  {work: (*Swap).releaseNew, next: api.Aborted},
}

// step does the work of the current phase. It returns nil once it has entered another.
func (s *Swap) step(ctx context.Context) error {
	t, known := transitions[s.Move.Status.Phase]
	if !known {
		return Wait(api.Blocked, "phase %.40q is from a later release of Platter; upgrade platter-recovery",
			s.Move.Status.Phase)
	}
	if err := s.read(ctx); err != nil {
		return err
	}
	if turned, err := s.turnBackIfAsked(ctx, t); turned || err != nil {
		return err
	}
	err := t.work(s, ctx)
	switch obstacle := obstacleOf(err); {
	case err == nil && s.Move.Status.Phase == t.next:
		return nil // prepare enters it under a lock
	case err == nil:
		return s.enter(ctx, t.next)
	case mustReread(err):
		return err
	case errors.Is(err, ErrRepeat) && t.repeat != "":
		return s.enter(ctx, t.repeat)
	case obstacle.Final && t.declined != "":
		s.Move.Status.Failure = nil
		s.decline(obstacle)
		return s.enter(ctx, t.declined)
	case t.back != "":
		return s.turnBackIfStuck(ctx, t, err)
	}
	return err
}

func (s *Swap) turnBackIfAsked(ctx context.Context, t transition) (turned bool, err error) {
	status := &s.Move.Status
	if abandoned, err := s.namespaceDeleted(ctx); err != nil {
		return false, err
	} else if abandoned && status.Phase != api.Finishing && status.Phase != api.Aborting {
		s.saveNewPolicies()
		status.Failure = &api.Cause{Reason: api.NamespaceDeleted, Message: "the namespace is being deleted"}
		return true, s.enter(ctx, api.Aborting)
	}
	// Deleting a move aborts it, until its PVCs may be on the new disks.
	deleted := s.Move.DeletionTimestamp != nil && s.Move.Spec.Outcome == "" &&
		status.Phase != api.Switching && !status.Phase.Switched()
	if t.back == "" || (s.outcome() != api.Abort && !deleted) {
		return false, nil
	}
	if status.Phase == "" {
		return true, s.enter(ctx, api.Aborted)
	}
	err = s.checkWayBack(ctx, s.Move.Spec.DiscardWrites)
	if err == nil {
		err = s.turnBackInTurn(ctx, t)
	}
	switch obstacle := obstacleOf(err); {
	case obstacle.Final, obstacle.Reason == api.OtherReplicaDown && s.stalledFor() > Patience:
		s.decline(obstacle)
		return false, nil
	case obstacle.Reason == api.OtherReplicaDown && status.Phase != api.Moved:
		return false, nil // the abort waits in Moved, where the move holds up no other
	}
	return err == nil, err
}

// turnBackInTurn stops a pod that serves from its new disks only when no other replica is down.
func (s *Swap) turnBackInTurn(ctx context.Context, t transition) error {
	if slices.ContainsFunc(s.Volumes, (*Volume).leftOld) {
		unlock, err := s.lockWorkload(ctx)
		if err != nil {
			return err
		}
		defer unlock()
		if err := s.checkOtherReplicas(); err != nil {
			return err
		}
	}
	s.saveNewPolicies()
	return s.enter(ctx, t.back)
}

// turnBackIfStuck ends a move that cannot go on, if that loses nothing. Otherwise it returns the failure.
func (s *Swap) turnBackIfStuck(ctx context.Context, t transition, failure error) error {
	status, obstacle := &s.Move.Status, obstacleOf(failure)
	if offer := s.fallback(ctx, obstacle); offer != nil {
		s.noteProgress() // so that the move gets its time again when the zone is back
		return offer
	}
	if !obstacle.Final {
		if !s.outOfPatience() {
			return failure
		}
		obstacle.Reason = api.NoProgress
		obstacle.Message = "no progress for " + Patience.String() + ": " + obstacle.Message
	}
	// Going back does not help a pod that was down before the move, or whose old data is the trouble.
	if status.Phase.Switched() && (!status.Replica.Ready || len(s.Move.Spec.Sources) > 0) {
		return failure
	}
	if s.checkWayBack(ctx, false) != nil {
		if obstacleOf(failure).Reason == api.ClaimReplaced {
			s.noteProgress() // so that the move gets its time again when a person has cleared the way
		}
		return failure
	}
	s.saveNewPolicies()
	status.Failure = &obstacle.Cause
	return s.enter(ctx, t.back)
}

// fallback finds out whether the old disks are out of reach, in which case going back would start no pod.
func (s *Swap) fallback(ctx context.Context, obstacle Obstacle) error {
	copier, copies := s.fill.(Copier)
	phase := s.Move.Status.Phase
	slow := phase == api.Stopping && time.Since(s.phaseSince()) > time.Minute
	failing := phase == api.Copying && obstacle.Reason == api.CloudUnavailable
	if copies && (slow || failing) {
		return copier.Fallback(ctx, s)
	}
	return nil
}

// outOfPatience gives a controller that has just started the time to find out what the cloud is doing.
func (s *Swap) outOfPatience() bool {
	return s.Move.Status.Phase.Disruptive() && s.stalledFor() > Patience && time.Since(s.started) > time.Minute
}

func (s *Swap) stalledFor() time.Duration { return time.Since(s.Move.Status.ProgressTime.Time) }
