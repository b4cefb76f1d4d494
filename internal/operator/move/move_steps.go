package move

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/move/plan"
	"github.com/platter-csi/platter/internal/state"
)

// leg is one claim's journal entry with its two volumes as they are now. Either may be nil.
type leg struct {
	*v1alpha1.MovedVolume
	source, target *corev1.PersistentVolume
}

// offered reports whether a pod can have been given the new disk. A missing
// volume does not prove otherwise once the claim has left the old one: someone may have removed it.
func (l leg) offered() bool {
	return l.target != nil || l.source == nil || l.source.Status.Phase != corev1.VolumeBound
}

// end is the old or the new side of a leg.
type end struct {
	v1alpha1.Location
	volume *corev1.PersistentVolume
}

func oldEnd(l leg) end { return end{l.Source, l.source} }
func newEnd(l leg) end { return end{l.Target, l.target} }

// step does the work of the current phase, and enters the next if it is done.
// Each phase can be run again from any point: it looks at what is, and does what is missing.
func (p *pass) step(ctx context.Context) error {
	phase := p.move.Status.Phase
	if phase == "" {
		return p.begin(ctx)
	}
	if err := p.readLegs(ctx); err != nil {
		return err
	}
	if err := p.turnBack(ctx); err != nil || p.move.Status.Phase != phase {
		return err
	}
	switch phase {
	case v1alpha1.Preparing:
		return p.prepare(ctx)
	case v1alpha1.Stopping:
		return p.then(ctx, p.fence(ctx, oldEnd), v1alpha1.Copying)
	case v1alpha1.Copying:
		return p.copyDisks(ctx)
	case v1alpha1.Switching:
		return p.switchOver(ctx)
	case v1alpha1.Starting:
		return p.start(ctx)
	case v1alpha1.Moved:
		return p.awaitOutcome(ctx)
	case v1alpha1.Finishing:
		return p.then(ctx, p.finish(ctx), v1alpha1.Finished)
	case v1alpha1.Reverting:
		return p.revert(ctx)
	case v1alpha1.Restoring:
		return p.restore(ctx)
	case v1alpha1.Aborting:
		return p.abort(ctx)
	}
	return plan.Wait(v1alpha1.Blocked, "phase %.40q is from a later release of Platter; upgrade platter-recovery", phase)
}

// then enters the next phase unless the step failed.
func (p *pass) then(ctx context.Context, failure error, next v1alpha1.Phase) error {
	if failure != nil {
		return failure
	}
	return p.enter(ctx, next, "")
}

// readLegs comes before any reading of claims in a step, so a claim that a volume names is never missed for being too new.
func (p *pass) readLegs(ctx context.Context) (err error) {
	p.legs = make([]leg, len(p.move.Status.Volumes))
	for i := range p.legs {
		l := &p.legs[i]
		l.MovedVolume = &p.move.Status.Volumes[i]
		if l.source, err = p.Volume(ctx, l.Source.Volume); err != nil {
			return err
		}
		if err := plan.CheckJournal(p.move, *l.MovedVolume, l.source); err != nil {
			return err
		}
		if l.target, err = p.Volume(ctx, l.Target.Volume); err != nil {
			return err
		}
	}
	return nil
}

// readNamespace reads the move's namespace afresh.
func (p *pass) readNamespace(ctx context.Context) (*state.State, error) {
	objects, err := p.ReadWorkloads(ctx, p.Kube, p.move.Namespace)
	return state.New(objects, state.Cloud{}), err
}

// needSources fails if an old volume is gone, which takes someone removing the move's finalizer from it.
func (p *pass) needSources() error {
	if i := slices.IndexFunc(p.legs, func(l leg) bool { return l.source == nil }); i >= 0 {
		l := p.legs[i]
		return plan.Wait(v1alpha1.Blocked, "volume %s has been removed; make it again for disk %s, with claimRef %s/%s and the Retain policy",
			l.Source.Volume, l.Source.Disk, p.move.Namespace, l.Claim.Name)
	}
	return nil
}

// turnBack sends the move on its way back, if that is wanted and loses nothing.
func (p *pass) turnBack(ctx context.Context) error {
	phase := p.move.Status.Phase
	if p.move.DeletionTimestamp != nil {
		var namespace corev1.Namespace
		if err := p.Kube.Get(ctx, client.ObjectKey{Name: p.move.Namespace}, &namespace); err != nil {
			return err
		}
		p.abandoned = namespace.DeletionTimestamp != nil
	}
	early := phase == v1alpha1.Preparing || phase == v1alpha1.Stopping || phase == v1alpha1.Copying
	late := phase == v1alpha1.Switching || phase.Switched()
	outcome := p.move.Spec.Outcome
	wanted := (outcome == v1alpha1.Abort && (early || late)) || (outcome == "" && early && p.move.DeletionTimestamp != nil)
	switch {
	case p.abandoned && phase != v1alpha1.Finishing && phase != v1alpha1.Aborting:
		return p.abandon(ctx)
	case !wanted:
		return nil
	case phase == v1alpha1.Preparing:
		return p.enter(ctx, v1alpha1.Aborting, "")
	}
	err := p.mayRevert(ctx)
	if obstacle, ok := errors.AsType[*plan.Obstacle](err); ok {
		p.declined = obstacle
		return nil
	}
	p.declined = nil
	return p.then(ctx, err, v1alpha1.Reverting)
}

// abandon gives up a move whose namespace is being deleted.
func (p *pass) abandon(ctx context.Context) error {
	if p.move.Status.Phase.Switched() {
		// The new volumes' policies are their owner's by now, who may have set Retain for this very deletion.
		for _, l := range p.legs {
			if err := p.letGo(ctx, l.target, ""); err != nil {
				return err
			}
		}
	}
	return p.enter(ctx, v1alpha1.Aborting, "the namespace is being deleted")
}

func (p *pass) awaitOutcome(ctx context.Context) error {
	switch {
	case p.move.Spec.Outcome == v1alpha1.Finish:
		// Checked here too, since from Finishing there is no way back.
		return p.then(ctx, p.checkSwitched(ctx), v1alpha1.Finishing)
	case p.move.DeletionTimestamp != nil && p.declined == nil:
		return plan.Wait(v1alpha1.Blocked, "the move still holds the old disks; it is deleted after kubectl platter move finish %s -n %s, or move abort", p.move.Name, p.move.Namespace)
	}
	return nil
}
