package cli

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/move/plan"
	"github.com/platter-csi/platter/internal/operator/swap"
)

const ownersPausedUsage = "Say that the operators which own the pod or its claims have been paused."

type moveCommand struct {
	consent
	spec v1alpha1.VolumeMoveSpec
	wait bool
}

func newMoveCommand(o *options) *cobra.Command {
	c := &moveCommand{consent: consent{options: o}}
	cmd := &cobra.Command{
		Use:   "move pvc/NAME (--to-zone ZONE | --to-class CLASS)",
		Short: "Move a claim, with its data, to another zone or disk type",
		Long: `Move a claim to another zone or storage class, through a snapshot. Its pod stops
for the last snapshot and the restore; no other does. The old disk is kept until
"move finish". Needs the recovery controller.`,
		Example: `  # See what a move would do
  kubectl platter move pvc/data-db-0 --to-zone us-central1-b --dry-run

  # Change the disk's type, check the database, then give up the old disk
  kubectl platter move pvc/data-db-0 --to-class hyperdisk
  kubectl platter move finish pvc/data-db-0`,
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: o.completeTarget(kube.KindClaim),
		RunE:              func(cmd *cobra.Command, args []string) error { return c.run(cmd.Context(), args) },
	}
	flags := cmd.Flags()
	flags.StringVar(&c.spec.ToZone, "to-zone", "", "The zone to move to. The pod's other disks go along.")
	flags.StringVar(&c.spec.ToClass, "to-class", "", "The storage class to move to, for another disk type or a regional disk.")
	flags.BoolVar(&c.spec.OwnersPaused, "owners-paused", false, ownersPausedUsage)
	flags.BoolVar(&c.wait, "wait", true, "Show the progress until the pod is back.")
	completeFlag(cmd, "to-zone", o.completeZones)
	completeFlag(cmd, "to-class", o.completeNames(storageClasses))
	c.addFlags(cmd)
	cmd.AddCommand(newFinishCommand(o), newAbortCommand(o), newContinueCommand(o))
	return cmd
}

func (c *moveCommand) run(ctx context.Context, args []string) error {
	claim, err := c.target(args, kube.KindClaim)
	if err != nil {
		return err
	}
	c.spec.Claims, c.spec.ToZone, c.spec.ToClass = []string{claim.Name}, tidy(c.spec.ToZone), tidy(c.spec.ToClass)
	if c.spec.ToZone == "" && c.spec.ToClass == "" {
		return errors.New("say where to, with --to-zone, --to-class or both")
	}
	client, err := c.moves(claim.Namespace)
	if err != nil {
		return err
	}
	move := newMove(claim.Namespace, c.spec)
	preview, err := c.preview(ctx, move)
	if err != nil {
		return err
	}
	if err := client.checkInstalled(ctx); err != nil && !c.dryRun {
		return err
	}
	if agreed, err := c.propose(ctx, preview); !agreed {
		return err
	}
	if move, err = client.begin(ctx, move); err != nil || !c.wait {
		return err
	}
	return client.followToMoved(ctx, move)
}

// preview plans the move as the controller will, if the user may read the cluster.
func (c *moveCommand) preview(ctx context.Context, move *v1alpha1.VolumeMove) (func(*page), error) {
	s, unchecked, err := c.load(ctx)
	if apierrors.IsForbidden(err) {
		return func(p *page) {
			p.line("Claim %s moves to %s. Its pod stops meanwhile, and in a change of zone its other disks go along.",
				c.spec.Claims[0], strings.TrimSpace(c.spec.ToZone+" "+c.spec.ToClass))
			p.line("You may not read the whole cluster, so only the controller checks the plan.")
		}, nil
	} else if err != nil {
		return nil, err
	}
	planned, err := plan.Move(s, move)
	if err != nil {
		return nil, err
	}
	return func(p *page) {
		p.movePlan(planned, swap.Owners(s, move.Namespace, planned.ClaimNames()))
		p.notChecked(unchecked)
	}, nil
}

func (p *page) movePlan(move *v1alpha1.VolumeMove, owners []string) {
	rows := [][]string{{"CLAIM", "FROM", "TO"}}
	for _, v := range move.Status.Volumes {
		rows = append(rows, []string{v.Claim.Name, describeEnd(v.Source), describeEnd(v.Target)})
	}
	p.table(rows)
	p.line("")
	if pod := move.Status.Replica.Pod; pod != "" {
		p.line("Pod %s is down for the last snapshot and the restore, and is evicted only when its disruption budget allows.", pod)
	}
	p.line("Each claim is made again under its own name. The old disks are kept until you finish the move.")
	if len(owners) > 0 && !move.Spec.OwnersPaused {
		p.line("%s", p.paint(yellow, "Before anything stops, the move waits for you to:"))
		for _, owner := range owners {
			p.line("  - %s", printers.EscapeTerminal(owner))
		}
	}
}

func describeEnd(at v1alpha1.Location) string {
	return strings.Join(at.Zones, "+") + " " + at.Type + " (class " + cmp.Or(at.Class, "none") + ")"
}
