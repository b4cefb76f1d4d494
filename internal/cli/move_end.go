package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
)

// openMove is the move that a subcommand of move was pointed at.
type openMove struct {
	*consent
	client moveClient
	move   *v1alpha1.VolumeMove
}

// onOpenMove completes a subcommand of move.
func onOpenMove(o *options, cmd *cobra.Command, run func(openMove, context.Context) error) *cobra.Command {
	c := &consent{options: o}
	cmd.Args, cmd.ValidArgsFunction = cobra.RangeArgs(1, 2), o.completeTarget(kube.KindClaim)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		m := openMove{consent: c}
		namespace, err := o.namespace()
		if err != nil {
			return err
		}
		if m.client, err = o.moves(namespace); err != nil {
			return err
		}
		if m.move, err = m.client.find(cmd.Context(), args); err != nil {
			return err
		}
		return run(m, cmd.Context())
	}
	c.addFlags(cmd)
	return cmd
}

func newFinishCommand(o *options) *cobra.Command {
	return onOpenMove(o, &cobra.Command{
		Use:     "finish (pvc/NAME | MOVE)",
		Short:   "Give up the old disks of a move",
		Example: "  kubectl platter move finish pvc/data-db-0",
	}, openMove.finish)
}

func newAbortCommand(o *options) *cobra.Command {
	var discardWrites bool
	cmd := onOpenMove(o, &cobra.Command{
		Use:   "abort (pvc/NAME | MOVE)",
		Short: "Put the claims of a move back on their old disks",
		Example: `  kubectl platter move abort pvc/data-db-0

  # After the pod has run on the new disk
  kubectl platter move abort pvc/data-db-0 --discard-writes`,
	}, func(m openMove, ctx context.Context) error { return m.abort(ctx, discardWrites) })
	cmd.Flags().BoolVar(&discardWrites, "discard-writes", false, "Go back even if a new disk has been attached, and lose what was written to it.")
	return cmd
}

func newContinueCommand(o *options) *cobra.Command {
	return onOpenMove(o, &cobra.Command{
		Use:     "continue (pvc/NAME | MOVE)",
		Short:   "Tell a move that the operators it named have been paused",
		Example: "  kubectl platter move continue pvc/data-db-0",
	}, openMove.resume)
}

func (m openMove) finish(ctx context.Context) error {
	if phase := m.move.Status.Phase; phase != v1alpha1.Moved && phase != v1alpha1.Finishing {
		return fmt.Errorf("move %s is %s, and can be finished once it is Moved; kubectl get volumemove -n %s -o wide says what it waits for", m.move.Name, cmp.Or(phase, "new"), m.move.Namespace)
	}
	agreed, err := m.propose(ctx, func(p *page) {
		for _, v := range m.move.Status.Volumes {
			if v.ReclaimPolicy == corev1.PersistentVolumeReclaimDelete {
				p.line("Claim %s stays on %s. Its old disk, %s, is %s.", v.Claim.Name, describeEnd(v.Target), v.Source.Disk, p.paint(red, "deleted"))
			} else {
				p.line("Claim %s stays on %s. Its old disk, %s, is kept, since volume %s has the Retain policy.", v.Claim.Name, describeEnd(v.Target), v.Source.Disk, v.Source.Volume)
			}
		}
		p.line("The move's snapshots are deleted, and it can no longer be aborted.")
	})
	if !agreed {
		return err
	}
	return m.end(ctx, map[string]any{"outcome": v1alpha1.Finish}, func(s v1alpha1.VolumeMoveStatus) bool {
		return s.Phase == v1alpha1.Moved && s.Reason == v1alpha1.Blocked
	})
}

func (m openMove) abort(ctx context.Context, discardWrites bool) error {
	if m.move.Status.Phase == v1alpha1.Finishing {
		return fmt.Errorf("move %s is being finished, and its old disks may be gone; to go back, move the claim again", m.move.Name)
	}
	agreed, err := m.propose(ctx, func(p *page) {
		for _, v := range m.move.Status.Volumes {
			p.line("Claim %s goes back to %s. Its new disk, %s, is deleted.", v.Claim.Name, describeEnd(v.Source), v.Target.Disk)
		}
		if m.move.Spec.OwnersPaused && m.move.Status.Phase.Switched() {
			p.line("%s", p.paint(yellow, "The claims are deleted and made again, so first pause once more what you paused for the move."))
		}
		if discardWrites {
			p.line("%s", p.paint(red, "The pod is stopped if it runs on the new disks, and all that it has written to them is lost."))
		} else {
			p.line("If a new disk has been attached, nothing is done: that takes --discard-writes.")
		}
	})
	if !agreed {
		return err
	}
	return m.end(ctx, map[string]any{"outcome": v1alpha1.Abort, "discardWrites": discardWrites}, func(s v1alpha1.VolumeMoveStatus) bool {
		forward := !slices.Contains([]v1alpha1.Phase{v1alpha1.Reverting, v1alpha1.Restoring, v1alpha1.Aborting}, s.Phase)
		return s.Reason == v1alpha1.WouldLoseWrites || (forward && s.Reason == v1alpha1.Blocked)
	})
}

// end asks for an outcome. One that is declined is taken back, or it would be carried out at some later time.
func (m openMove) end(ctx context.Context, spec map[string]any, declined func(v1alpha1.VolumeMoveStatus) bool) error {
	move, err := m.client.edit(ctx, m.move, spec)
	if err != nil {
		return err
	}
	status, err := m.client.follow(ctx, move, declined)
	if err != nil || !declined(status) {
		return err
	}
	_, err = m.client.edit(ctx, move, map[string]any{"outcome": nil, "discardWrites": nil})
	return errors.Join(errors.New(status.Message), err)
}

func (m openMove) resume(ctx context.Context) error {
	agreed, err := m.propose(ctx, func(p *page) {
		if m.move.Status.Reason == v1alpha1.PauseOwners {
			p.line("The move asked you to %s", printers.EscapeTerminal(m.move.Status.Message))
		}
		p.line("Move %s is told that the owners are paused, and may then stop pod %s.", m.move.Name, m.move.Status.Replica.Pod)
	})
	if !agreed {
		return err
	}
	move, err := m.client.edit(ctx, m.move, map[string]any{"ownersPaused": true})
	if err != nil {
		return err
	}
	return m.client.followToMoved(ctx, move)
}
