package swap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
)

// longestPhase bounds a copy that the cloud shows as under way and never ends.
const longestPhase = 24 * time.Hour

// readRequest notes what has changed in the spec since the status was written.
func (s *Swap) readRequest() {
	spec, status := s.Move.Spec, &s.Move.Status
	edited := s.edited()
	if d := status.Declined; d != nil && (d.Outcome != spec.Outcome || d.DiscardWrites != spec.DiscardWrites) {
		status.Declined = nil
	}
	if edited && spec.AcceptStaleCopy && status.Reason == v1alpha1.StaleCopyOffered {
		status.StaleCopy, status.ProgressTime = true, metav1.Now()
	}
	// An outcome that has to wait does so for a limited time.
	if edited && status.Phase == v1alpha1.Moved {
		status.ProgressTime = metav1.Now()
	}
	// Moves that were stored by version 0.1.0 have no times, and only their reason shows a declined outcome.
	if status.StartTime.IsZero() && status.Phase != "" {
		status.StartTime, status.ProgressTime = s.Move.CreationTimestamp, metav1.Now()
		refused := status.Reason == v1alpha1.WouldLoseWrites || status.Reason == v1alpha1.Blocked
		if !edited && refused && status.Phase.Switched() {
			s.decline(Obstacle{Cause: v1alpha1.Cause{Reason: status.Reason, Message: status.Message}})
		}
	}
}

func (s *Swap) edited() bool { return s.saved.ObservedGeneration != s.Move.Generation }

// outcome is the one in the spec, unless that has been declined.
func (s *Swap) outcome() v1alpha1.Outcome {
	if s.Move.Status.Declined != nil {
		return ""
	}
	return s.Move.Spec.Outcome
}

// decline spends the outcome in the spec, so that it does not take effect when the obstacle goes, perhaps days later.
func (s *Swap) decline(why Obstacle) {
	if spec := s.Move.Spec; spec.Outcome != "" {
		s.Move.Status.Declined = &v1alpha1.DeclinedOutcome{
			Cause: why.Cause, Outcome: spec.Outcome, DiscardWrites: spec.DiscardWrites,
		}
	}
}

// noteProgress may be called from Each.
func (s *Swap) noteProgress() {
	s.tasks.mu.Lock()
	defer s.tasks.mu.Unlock()
	if s.stalledFor() > time.Minute && time.Since(s.phaseSince()) < longestPhase {
		s.Move.Status.ProgressTime = metav1.Now()
	}
}

// Save writes the journal. It fails if the move has changed since it was read.
func (s *Swap) Save(ctx context.Context) error {
	status := &s.Move.Status
	status.ObservedGeneration = s.Move.Generation
	status.Claims = strings.Join(s.Move.Spec.Claims, ",")
	if len(status.Volumes) > 0 {
		status.Claims = strings.Join(s.Move.ClaimNames(), ",")
	}
	if status.Phase.Final() {
		status.CompletionTime = status.PhaseSince
	}
	setConditions(s.Move)
	if equality.Semantic.DeepEqual(s.saved, *status) {
		return nil
	}
	// The answer goes into a copy, since s.Volumes points into the status.
	written := s.Move.DeepCopy()
	if err := s.Kube.Status().Update(ctx, written); err != nil {
		s.saved.DeepCopyInto(status)
		return fmt.Errorf("write the move's status: %w", &unsaved{err})
	}
	s.Move.ResourceVersion, s.saved = written.ResourceVersion, *status.DeepCopy()
	return nil
}

// unsaved is a failure to write the journal.
type unsaved struct{ error }

func (u *unsaved) Unwrap() error { return u.error }

// mustReread reports whether the reconcile has worked from objects that have changed since.
func mustReread(err error) bool {
	_, lost := errors.AsType[*unsaved](err)
	return lost || apierrors.IsConflict(err)
}

// enter records the next phase.
func (s *Swap) enter(ctx context.Context, phase v1alpha1.Phase) error {
	status, now := &s.Move.Status, metav1.Now()
	status.Phase, status.PhaseSince, status.ProgressTime = phase, now, now
	if status.StartTime.IsZero() {
		status.StartTime = now
	}
	if phase.Final() {
		status.Declined = nil
	}
	s.setReason(Obstacle{})
	if err := s.Save(ctx); err != nil {
		return err
	}
	slog.InfoContext(ctx, "move", "move", s.Move.Key(), "phase", phase, "message", status.Message)
	s.Events.Eventf(s.Move, nil, corev1.EventTypeNormal, string(phase), "Move", "%s %.900s", phase, status.Message)
	return nil
}

// setReason shows the obstacle, unless there is something more important to say.
func (s *Swap) setReason(obstacle Obstacle) {
	status, cause := &s.Move.Status, obstacle.Cause
	switch {
	case status.Declined != nil && cause.Reason.Progressing():
		cause = status.Declined.Cause
	case status.Failure != nil && cause.Reason == "":
		cause = *status.Failure
	}
	status.Reason, status.Message = cause.Reason, cause.Message
}

// report records what ended the reconcile.
func (s *Swap) report(ctx context.Context, err error) error {
	status := &s.Move.Status
	s.setReason(obstacleOf(err))
	if status.Message != s.saved.Message && !status.Reason.Progressing() {
		slog.WarnContext(ctx, "move",
			"move", s.Move.Key(), "phase", status.Phase, "reason", status.Reason, "message", status.Message)
		s.Events.Eventf(s.Move, nil, corev1.EventTypeWarning, string(status.Reason), "Move", "%.1000s", status.Message)
	}
	return s.Save(ctx)
}

// setConditions follows the rules by which Flux and kstatus read any object: Stalled means failed, and Ready done.
func setConditions(move *v1alpha1.VolumeMove) {
	status := &move.Status
	phase := status.Phase
	moved := phase == v1alpha1.Moved || phase == v1alpha1.Finishing || phase == v1alpha1.Finished
	stalled := status.Failure != nil || phase == v1alpha1.Refused || (!phase.Final() && status.Reason.NeedsPerson())
	done := phase.Final() || (phase == v1alpha1.Moved && move.Spec.Outcome == "")
	for _, c := range []struct {
		name string
		met  bool
	}{
		{v1alpha1.ConditionReady, done && !stalled},
		{v1alpha1.ConditionMoved, moved},
		{v1alpha1.ConditionStalled, stalled},
		{v1alpha1.ConditionComplete, phase.Final()},
	} {
		condition := metav1.Condition{
			Type: c.name, Status: metav1.ConditionFalse, ObservedGeneration: move.Generation,
			Reason: cmp.Or(string(phase), "Planning"),
		}
		if c.met {
			condition.Status = metav1.ConditionTrue
		}
		if c.name == v1alpha1.ConditionReady || (c.name == v1alpha1.ConditionStalled && stalled) {
			condition.Reason = cmp.Or(string(status.Reason), condition.Reason)
			condition.Message = fmt.Sprintf("%.2000s", status.Message)
		}
		meta.SetStatusCondition(&status.Conditions, condition)
	}
}
