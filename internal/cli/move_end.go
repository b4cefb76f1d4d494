package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/recyclebin"
	"github.com/platter-csi/platter/internal/state"
)

const moveTargets = " (MOVE | pvc/NAME | pod/NAME | statefulset/NAME)..."

// moveAction is a subcommand of move that acts on moves which have not ended.
type moveAction struct {
	consent
	// done is the phase in which there is nothing left to do.
	done v1alpha1.Phase
	// describe says what will be done to one move, or refuses it.
	describe func(*page, *v1alpha1.VolumeMove) error
	do       func(context.Context, *v1alpha1.VolumeMove) error
}

func (a *moveAction) command(cmd *cobra.Command) *cobra.Command {
	cmd.Args, cmd.ValidArgsFunction = cobra.MinimumNArgs(1), a.completeTarget(replicaKinds...)
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return a.run(cmd.Context(), args) }
	a.addFlags(cmd)
	return cmd
}

func (a *moveAction) run(ctx context.Context, args []string) error {
	found, err := a.findMoves(ctx, args)
	if err != nil {
		return err
	}
	var open []*v1alpha1.VolumeMove
	for _, move := range found {
		switch phase := move.Status.Phase; {
		case phase == a.done:
			a.say("Move %s is %s already.", move.Name, phase)
		case phase.Final():
			return fmt.Errorf("move %s is %s, and so no open move; kubectl platter move list -n %s lists them",
				move.Name, phase, move.Namespace)
		default:
			if err := a.describe(&page{}, move); err != nil {
				return err
			}
			open = append(open, move)
		}
	}
	a.yes = a.yes || len(open) == 0
	agreed, err := a.propose(ctx, moveList(found), func(p *page) {
		for _, move := range open {
			_ = a.describe(p, move) // it has passed above
		}
	})
	if !agreed {
		return err
	}
	for _, move := range open {
		if err := a.do(ctx, move); err != nil {
			return err
		}
	}
	return a.print(moveList(found), nil)
}

func newFinishCommand(o *options) *cobra.Command {
	a := &moveAction{consent: consent{options: o}, done: v1alpha1.Finished, describe: describeFinish}
	a.do = func(ctx context.Context, move *v1alpha1.VolumeMove) error {
		return o.endMove(ctx, move, v1alpha1.Finish, false)
	}
	return a.command(&cobra.Command{
		Use:     "finish" + moveTargets,
		Short:   "Give up the old disks of a move, a restore or an adoption",
		Example: "  kubectl platter move finish pod/db-0",
	})
}

func describeFinish(p *page, move *v1alpha1.VolumeMove) error {
	status := move.Status
	if status.Phase != v1alpha1.Moved && status.Phase != v1alpha1.Finishing && !podGivenUp(status) {
		return fmt.Errorf("move %s is %s, and can be finished once it is Moved; "+
			"kubectl platter move status %[1]s -n %[3]s says what it waits for",
			move.Name, cmp.Or(status.Phase, "new"), move.Namespace)
	}
	for _, v := range status.Volumes {
		fate := p.paint(red, "deleted") + " if the new one has all its data and the pod is ready, " +
			"and else kept for " + keptFor
		switch {
		case v.Source.Volume == "":
			continue
		case v.ReclaimPolicy != corev1.PersistentVolumeReclaimDelete:
			fate = "kept, since PV " + v.Source.Volume + " has the Retain policy"
		case len(move.Spec.Sources) > 0 || status.StaleCopy:
			fate = "kept for " + keptFor + ", and then " + p.paint(red, "deleted")
		}
		p.line("PVC %s stays on %s. Its old disk, %s, is %s.", v.Claim.Name, describeEnd(v.Target), v.Source.Disk, fate)
	}
	p.line("Move %s can then no longer be aborted.", move.Name)
	return nil
}

func podGivenUp(status v1alpha1.VolumeMoveStatus) bool {
	return status.Phase == v1alpha1.Starting && status.Reason == v1alpha1.PodNotReady
}

func describeEnd(at v1alpha1.Location) string {
	return strings.Join(at.Zones, "+") + " " + at.Type + " (class " + cmp.Or(at.Class, "none") + ")"
}

func newAbortCommand(o *options) *cobra.Command {
	var discardWrites bool
	a := &moveAction{consent: consent{options: o}, done: v1alpha1.Aborted}
	a.describe = func(p *page, move *v1alpha1.VolumeMove) error { return describeAbort(p, move, discardWrites) }
	a.do = func(ctx context.Context, move *v1alpha1.VolumeMove) error {
		return o.endMove(ctx, move, v1alpha1.Abort, discardWrites)
	}
	cmd := a.command(&cobra.Command{
		Use:   "abort" + moveTargets,
		Short: "Put the PVCs of a move back on their old disks",
		Example: `  kubectl platter move abort pod/db-0

  # After the pod has run on the new disks
  kubectl platter move abort pod/db-0 --discard-writes`,
	})
	cmd.Flags().BoolVar(&discardWrites, "discard-writes", false,
		"Go back even if the pod has run on the new disks. They are kept for "+keptFor+", for move undo.")
	return cmd
}

func describeAbort(p *page, move *v1alpha1.VolumeMove, discardWrites bool) error {
	if move.Status.Phase == v1alpha1.Finishing {
		return fmt.Errorf("move %s is being finished, and its old disks may be gone; to go back, move the PVCs again",
			move.Name)
	}
	for _, v := range move.Status.Volumes {
		if v.Source.Volume != "" {
			p.line("PVC %s goes back to %s, and leaves disk %s.", v.Claim.Name, describeEnd(v.Source), v.Target.Disk)
		}
	}
	if move.Spec.OwnersPaused && move.Status.Phase.Switched() {
		p.line("%s", p.paint(yellow,
			"The PVCs are deleted and created again, so first pause once more what you paused for the move."))
	}
	if discardWrites {
		p.line("%s", p.paint(red, "The pod is stopped if it runs on the new disks, and loses all that it wrote there."))
		p.line("Those disks are kept for %s. Until then, move undo %s brings them back.", keptFor, move.Name)
	} else {
		p.line("If the pod has run on the new disks, nothing is done: that takes --discard-writes.")
	}
	return nil
}

// endMove asks for an outcome. One that is not carried out is taken out of the spec again.
func (o *options) endMove(
	ctx context.Context, move *v1alpha1.VolumeMove, outcome v1alpha1.Outcome, discard bool,
) error {
	withdraw := func(spec *v1alpha1.VolumeMoveSpec) { spec.Outcome, spec.DiscardWrites = "", false }
	// The controller takes the same request as a new one only after it has seen it withdrawn.
	if move.Status.Declined != nil || podGivenUp(move.Status) {
		if err := o.editMove(ctx, move, withdraw); err != nil {
			return err
		}
		if err := o.follow(ctx, move, func(v1alpha1.VolumeMoveStatus) bool { return true }); err != nil {
			return err
		}
	}
	err := o.editMove(ctx, move, func(spec *v1alpha1.VolumeMoveSpec) {
		spec.Outcome, spec.DiscardWrites = outcome, discard
	})
	if err != nil {
		return err
	}
	err = o.follow(ctx, move, func(s v1alpha1.VolumeMoveStatus) bool { return s.Declined != nil })
	if declined := move.Status.Declined; err == nil && declined != nil {
		return errors.Join(errors.New(declined.Message), o.editMove(ctx, move, withdraw))
	} else if errors.Is(err, errUnanswered) {
		return errors.Join(err, o.editMove(ctx, move, withdraw))
	} else if err == nil {
		o.sayWhatIsKept(ctx, move)
	}
	return err
}

// sayWhatIsKept says nothing to a user who may not read PVs.
func (o *options) sayWhatIsKept(ctx context.Context, move *v1alpha1.VolumeMove) {
	s, err := o.loadObjects(ctx, state.Volumes, "")
	if err != nil {
		return
	}
	var kept bool
	for i := range s.Volumes {
		pv := &s.Volumes[i]
		if expiry, expires := recyclebin.Expiry(pv); expires && pv.Annotations[v1alpha1.LeftByAnnotation] == move.Key() {
			o.say("PV %s and its disk are kept until %s.", pv.Name, expiry.Local().Format("2006-01-02 15:04 MST"))
			kept = true
		}
	}
	if kept {
		o.say("To put the PVCs back on them: kubectl platter move undo %s -n %s", move.Name, move.Namespace)
	}
}

func newContinueCommand(o *options) *cobra.Command {
	var acceptStale bool
	a := &moveAction{consent: consent{options: o}, done: v1alpha1.Finished}
	a.describe = func(p *page, move *v1alpha1.VolumeMove) error { return describeContinue(p, move, acceptStale) }
	a.do = func(ctx context.Context, move *v1alpha1.VolumeMove) error {
		edits := []func(*v1alpha1.VolumeMoveSpec){func(spec *v1alpha1.VolumeMoveSpec) { spec.OwnersPaused = true }}
		if acceptStale {
			// It counts only if it is set in answer to the offer.
			edits = []func(*v1alpha1.VolumeMoveSpec){
				func(spec *v1alpha1.VolumeMoveSpec) { spec.AcceptStaleCopy = false },
				func(spec *v1alpha1.VolumeMoveSpec) { spec.AcceptStaleCopy = true },
			}
		}
		for _, edit := range edits {
			if err := o.editMove(ctx, move, edit); err != nil {
				return err
			}
		}
		return o.followToMoved(ctx, move)
	}
	cmd := a.command(&cobra.Command{
		Use:     "continue" + moveTargets,
		Short:   "Tell a move that the operators it named have been paused, or let it use an older snapshot",
		Example: "  kubectl platter move continue pod/db-0",
	})
	cmd.Flags().BoolVar(&acceptStale, "accept-stale-copy", false,
		"If the old zone is down and the move offers it, go on from the snapshot that was taken while the pod ran.")
	return cmd
}

func describeContinue(p *page, move *v1alpha1.VolumeMove, acceptStale bool) error {
	offered := move.Status.Reason == v1alpha1.StaleCopyOffered
	switch {
	case acceptStale && !offered:
		return fmt.Errorf("move %s does not offer an older snapshot; it is at %s", move.Name, describeStep(move))
	case acceptStale:
		p.line("%s", printers.EscapeTerminal(move.Status.Message))
		p.line("%s", p.paint(red, "The pod starts without what it wrote after that snapshot.")+
			" The old disk is kept until "+keptFor+" after move finish.")
		return nil
	case offered:
		return errors.New(move.Status.Message)
	case move.Status.Reason == v1alpha1.PauseOwners:
		p.line("The move asked you to %s", printers.EscapeTerminal(move.Status.Message))
	}
	p.line("Move %s is told that the owners are paused, and may then stop pod %s.", move.Name, move.Status.Replica.Pod)
	return nil
}
