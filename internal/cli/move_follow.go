package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/cli-runtime/pkg/printers"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/state"
)

const (
	followInterval = 300 * time.Millisecond
	// answerPatience is how long a move may stay unchanged before the plugin looks for the controller.
	answerPatience = 30 * time.Second

	recoveryStoppedText = "platter-recovery is not running, so no move can go on. " +
		"To see its pods, run: kubectl get pods -A -l app.kubernetes.io/component=recovery"
)

// errUnanswered means that the controller is not running, and has not seen the move's latest spec.
var errUnanswered = errors.New(recoveryStoppedText)

func (o *options) listMoves(ctx context.Context, namespace string) ([]v1alpha1.VolumeMove, error) {
	s, err := o.loadObjects(ctx, state.Moves, namespace)
	if err != nil {
		return nil, err
	} else if !s.Served(state.Moves) {
		return nil, errors.New("the cluster has no VolumeMoves; " +
			"install the recovery controller with the chart's recovery.enabled=true")
	}
	return s.Moves, nil
}

// recoveryStopped is false if the user may not read Leases.
func (o *options) recoveryStopped(ctx context.Context) bool {
	s, err := o.loadObjects(ctx, state.Leases, "")
	return err == nil && s.RecoveryStopped()
}

// carryOut begins each move once the pod of the one before is back.
func (c *moveRunner) carryOut(ctx context.Context, result *movesResult) error {
	var failure error
	for i, m := range result.Moves {
		if failure = c.runMove(ctx, m.Move); failure != nil {
			if left := len(result.Moves) - i - 1; left > 0 {
				c.say("Stopped before %s. Run the command again for the rest.", count(left, "other replica"))
			}
			break
		}
	}
	if failure == nil {
		failure = c.applyTemplates(ctx, result.Templates)
	}
	if failure != nil && !errors.Is(failure, errFound) {
		return failure
	}
	return errors.Join(failure, c.print(result, nil))
}

// runMove returns errFound if the move ended, or needs a person, before its pod was back.
func (c *moveRunner) runMove(ctx context.Context, move *v1alpha1.VolumeMove) error {
	cluster, err := c.client()
	if err != nil {
		return err
	}
	created := move.UID == ""
	if created {
		if err := cluster.Create(ctx, move); err != nil {
			return err
		}
		c.say("Created volumemove/%s. It goes on if this command is interrupted.", move.Name)
	} else if c.ownersPaused && !move.Spec.OwnersPaused {
		if err := c.editMove(ctx, move, func(spec *v1alpha1.VolumeMoveSpec) { spec.OwnersPaused = true }); err != nil {
			return err
		}
	}
	if !c.wait {
		return nil
	}
	err = c.followToMoved(ctx, move)
	// Otherwise the move would stop a pod at some later time, with nobody watching.
	if errors.Is(err, errUnanswered) && created {
		c.say("Deleting volumemove/%s, which has changed nothing.", move.Name)
		return errors.Join(err, cluster.Delete(ctx, move))
	}
	return err
}

// editMove changes the spec of this very move, and reads the move back.
func (o *options) editMove(ctx context.Context, move *v1alpha1.VolumeMove, edit func(*v1alpha1.VolumeMoveSpec)) error {
	cluster, err := o.client()
	if err != nil {
		return err
	}
	before := move.DeepCopy()
	before.UID = "" // which puts the UID into the patch
	edit(&move.Spec)
	return cluster.Patch(ctx, move, client.MergeFrom(before))
}

func (o *options) followToMoved(ctx context.Context, move *v1alpha1.VolumeMove) error {
	finishes := move.Spec.Outcome == v1alpha1.Finish
	err := o.follow(ctx, move, func(s v1alpha1.VolumeMoveStatus) bool {
		return (s.Phase == v1alpha1.Moved && !finishes) || s.Reason.NeedsPerson() && s.Failure == nil &&
			s.Reason != v1alpha1.ForeignFinalizer // a snapshot's goes by itself
	})
	switch phase := move.Status.Phase; {
	case err != nil:
		return err
	case phase != v1alpha1.Moved && phase != v1alpha1.Finished:
		return errFound
	case move.Spec.OwnersPaused:
		o.say("Resume what you paused.")
	}
	if move.Status.Phase == v1alpha1.Moved {
		o.say("The old disks are kept until: kubectl platter move finish %s -n %s", move.Name, move.Namespace)
	}
	return foundIf(move.Status.Reason.NeedsPerson())
}

// follow prints the move's progress until it has ended, or done accepts
// the controller's answer to the latest spec. It keeps move up to date.
func (o *options) follow(
	ctx context.Context, move *v1alpha1.VolumeMove, done func(v1alpha1.VolumeMoveStatus) bool,
) error {
	cluster, err := o.client()
	if err != nil {
		return err
	}
	began, checked, shown := time.Now(), time.Now(), ""
	show := func(line string) {
		if line != shown {
			o.say("%7s  %s", time.Since(began).Round(time.Second), printers.EscapeTerminal(line))
			shown, checked = line, time.Now()
		}
	}
	err = wait.PollUntilContextCancel(ctx, followInterval, true, func(ctx context.Context) (bool, error) {
		var latest v1alpha1.VolumeMove
		if err := cluster.Get(ctx, client.ObjectKeyFromObject(move), &latest); err != nil {
			return false, err
		}
		latest.TypeMeta = move.TypeMeta
		*move = latest
		answered := move.Status.ObservedGeneration >= move.Generation || move.Status.Phase.Final()
		if answered {
			show(describeStep(move))
		}
		if time.Since(checked) > answerPatience {
			checked = time.Now()
			if err := o.checkController(ctx, answered); err != nil {
				return false, err
			} else if !answered {
				show("No answer yet; check that platter-recovery is running")
			}
		}
		return answered && (move.Status.Phase.Final() || done(move.Status)), nil
	})
	switch {
	case apierrors.IsNotFound(err) && move.DeletionTimestamp != nil:
		return nil // it was only kept until it had ended
	case err != nil && !errors.Is(err, errUnanswered):
		return fmt.Errorf("stopped following the move, which kubectl platter move status %s -n %s shows: %w",
			move.Name, move.Namespace, err)
	}
	return err
}

// checkController fails if the controller is known not to run.
func (o *options) checkController(ctx context.Context, answered bool) error {
	s, err := o.loadObjects(ctx, state.Leases, "")
	if err != nil {
		return nil //nolint:nilerr // a user who may not read Leases can still follow a move
	}
	if lapsed, _ := s.LeaseLapsed(state.RecoveryLease); answered && lapsed {
		return errors.New(recoveryStoppedText)
	} else if !answered && s.RecoveryStopped() {
		return errUnanswered
	}
	return nil
}

func describeStep(move *v1alpha1.VolumeMove) string {
	if move.Status.Phase == "" {
		return strings.TrimSuffix("Planning: "+move.Status.Message, ": ")
	}
	return strings.TrimSuffix(string(move.Status.Phase)+": "+move.Status.Message, ": ")
}
