package move

import (
	"cmp"
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/move/plan"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
)

// afterAbort is how long an aborted move goes on looking for a disk or snapshot that was still queued in the cloud.
const afterAbort = 15 * time.Minute

// mayRevert returns an Obstacle if going back would lose writes, or could not be completed.
func (p *pass) mayRevert(ctx context.Context) error {
	s, err := p.readNamespace(ctx)
	if err = cmp.Or(err, p.needSources(), p.checkUnwritten(ctx)); err != nil {
		return err
	}
	for _, l := range p.legs {
		if takes(s.Claim(p.move.Namespace, l.Claim.Name), l.source) {
			continue
		}
		if _, err := plan.StandIn(s, p.move, l.source); err != nil {
			return plan.Wait(v1alpha1.Blocked, "%v", err)
		}
		// Before the switch there is no better disk to be on, and going back must not need the cloud.
		if !l.offered() {
			continue
		}
		if _, err := p.sourceDisk(ctx, l); cloud.KindOf(err) == cloud.NotFound {
			return plan.Wait(v1alpha1.Blocked, "there is nothing to go back to: %v; finish the move instead", err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// checkUnwritten passes if no new disk has ever been attached, or if their writes may go.
func (p *pass) checkUnwritten(ctx context.Context) error {
	for _, l := range p.legs {
		if !l.offered() || p.move.Spec.DiscardWrites {
			continue
		}
		disk, err := p.Cloud.Disk(ctx, plan.ID(l.Target.Disk))
		if err != nil && cloud.KindOf(err) != cloud.NotFound {
			return err
		}
		if disk.EverAttached() {
			return wouldLoseWrites(l)
		}
	}
	return nil
}

func wouldLoseWrites(l leg) error {
	return plan.Wait(v1alpha1.WouldLoseWrites, "the new disk of claim %s has been attached, so going back loses what was written since; "+
		"abort with --discard-writes, or finish the move", l.Claim.Name)
}

// revert checks for writes on both sides of the fence, since the pod can start at any moment before it.
func (p *pass) revert(ctx context.Context) error {
	err := p.checkUnwritten(ctx)
	if err == nil {
		err = p.fence(ctx, newEnd)
	}
	if err == nil {
		err = p.checkUnwritten(ctx)
	}
	if obstacle, ok := errors.AsType[*plan.Obstacle](err); ok && obstacle.Reason == v1alpha1.WouldLoseWrites {
		p.declined = obstacle
		return p.enter(ctx, v1alpha1.Switching, "")
	}
	return p.then(ctx, err, v1alpha1.Restoring)
}

func (p *pass) restore(ctx context.Context) error {
	s, err := p.readNamespace(ctx)
	if err = cmp.Or(err, p.needSources()); err != nil {
		return err
	}
	for i := range p.legs {
		if err := p.renewSource(ctx, s, &p.legs[i]); err != nil {
			return err
		}
	}
	if err = p.rebind(ctx, s, oldEnd, newEnd); errors.Is(err, errWrongEnd) {
		return p.enter(ctx, v1alpha1.Reverting, "")
	}
	return p.then(ctx, err, v1alpha1.Aborting)
}

// renewSource puts a stand-in in the place of an old volume that cannot be reserved for its claim.
func (p *pass) renewSource(ctx context.Context, s *state.State, l *leg) error {
	standIn, err := plan.StandIn(s, p.move, l.source)
	if err == nil && standIn != nil && !takes(s.Claim(p.move.Namespace, l.Claim.Name), l.source) {
		if err := p.Kube.Create(ctx, standIn); client.IgnoreAlreadyExists(err) != nil {
			return err
		}
		l.Source.Volume = standIn.Name
		return cmp.Or(p.save(ctx), plan.Wait(v1alpha1.Waiting, "volume %s takes the place of %s", standIn.Name, l.source.Name))
	}
	name := l.source.Annotations[plan.ReplacesAnnotation]
	if name == "" {
		return nil
	}
	replaced, err := p.Volume(ctx, name)
	if err != nil || !p.holds(replaced) {
		return err
	}
	return p.removeHeld(ctx, replaced)
}

// abort frees the claims and the old volumes first, so that they do not wait for the cloud.
func (p *pass) abort(ctx context.Context) error {
	s, err := p.readNamespace(ctx)
	if err != nil {
		return err
	}
	for _, l := range p.legs {
		// If another move holds the volume, the claim's finalizer is that move's too.
		if p.holds(l.source) || l.source == nil {
			if err := p.freeClaim(ctx, s.Claim(p.move.Namespace, l.Claim.Name)); err != nil {
				return err
			}
		}
		if err := p.letGo(ctx, l.source, l.ReclaimPolicy); err != nil {
			return err
		}
	}
	if err := cmp.Or(p.wake(ctx, s), p.eachLeg(ctx, p.removeCopy)); err != nil {
		return err
	}
	why := p.move.Status.Message
	if p.move.Status.Reason != "" {
		why = ""
	}
	return p.enter(ctx, v1alpha1.Aborted, why)
}

func (p *pass) removeCopy(ctx context.Context, _ int, l leg) (err error) {
	if p.abandoned && l.target != nil {
		err = p.letGo(ctx, l.target, l.ReclaimPolicy) // it may hold the latest data, which the policy decides about
	} else {
		err = p.discardTarget(ctx, l, p.move.Spec.DiscardWrites)
	}
	if err != nil {
		return err
	}
	return p.deleteSnapshots(ctx, l)
}

// discardTarget deletes the new disk and its volume. One that has been attached goes only with evenIfWritten.
func (p *pass) discardTarget(ctx context.Context, l leg, evenIfWritten bool) error {
	if l.target != nil && l.target.Status.Phase == corev1.VolumeBound {
		return plan.Wait(v1alpha1.Waiting, "volume %s has yet to be released", l.target.Name)
	}
	switch disk, err := p.Cloud.Disk(ctx, plan.ID(l.Target.Disk)); {
	case cloud.KindOf(err) == cloud.NotFound:
	case err != nil:
		return err
	case disk.EverAttached() && !evenIfWritten:
		return wouldLoseWrites(l)
	default:
		if err := p.deleteDisk(ctx, disk.ID, l.Target.Volume); err != nil {
			return err
		}
	}
	if l.target == nil || l.target.DeletionTimestamp != nil {
		return nil
	}
	return p.Delete(ctx, l.target)
}

// sweep follows an abort. The cloud cancels nothing, and shows a disk or snapshot only some time after it was asked for.
func (p *pass) sweep(ctx context.Context) error {
	if err := p.readLegs(ctx); err != nil {
		return err
	}
	s, err := p.readNamespace(ctx)
	if err != nil {
		return err
	}
	return cmp.Or(p.wake(ctx, s), p.eachLeg(ctx, func(ctx context.Context, _ int, l leg) error {
		if l.target != nil {
			return nil
		}
		return errors.Join(p.discardTarget(ctx, l, false), p.deleteSnapshots(ctx, l))
	}))
}
