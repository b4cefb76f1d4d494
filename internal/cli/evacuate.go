package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/drain"
	"github.com/platter-csi/platter/internal/operator/move/plan"
	"github.com/platter-csi/platter/internal/operator/swap"
	"github.com/platter-csi/platter/internal/state"
)

type evacuateCommand struct {
	consent
	zone         string
	ownersPaused bool
}

func newEvacuateCommand(o *options) *cobra.Command {
	c := &evacuateCommand{consent: consent{options: o}}
	cmd := &cobra.Command{
		Use:   "evacuate --zone ZONE",
		Short: "Move every pod's disks out of a zone, one replica at a time",
		Long: `Plan moves as drain-check does, for the pods that run in a zone and for those
already stranded there, and run them one replica at a time. Every namespace is
covered unless -n names one. The exit code is 1 if a pod or claim stays behind.`,
		Example: `  kubectl platter evacuate --zone us-central1-a --dry-run
  kubectl platter evacuate --zone us-central1-a -n db`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	cmd.Flags().StringVar(&c.zone, "zone", "", "The zone to leave.")
	cmd.Flags().BoolVar(&c.ownersPaused, "owners-paused", false, ownersPausedUsage)
	completeFlag(cmd, "zone", o.completeZones)
	o.addAllNamespacesFlag(cmd)
	c.addFlags(cmd)
	return cmd
}

// evacuation is a plan: the moves in their order, and a table of every pod concerned.
type evacuation struct {
	moves     []*v1alpha1.VolumeMove
	rows      [][]string
	leftOver  int
	unchecked []string
}

func (c *evacuateCommand) run(ctx context.Context) error {
	if c.zone = tidy(c.zone); c.zone == "" {
		return errors.New("name the zone to leave, with --zone")
	}
	s, unchecked, err := c.load(ctx)
	if err != nil {
		return err
	}
	e, err := c.plan(s)
	if err != nil {
		return err
	}
	e.unchecked = unchecked
	c.dryRun = c.dryRun || len(e.moves) == 0
	agreed, err := c.propose(ctx, func(p *page) { p.evacuation(e) })
	if err != nil {
		return err
	}
	if agreed {
		failed, err := c.runMoves(ctx, e.moves)
		if err != nil {
			return err
		}
		e.leftOver += failed
		c.say("\nMoved %d of %s; %d left in %s.", len(e.moves)-failed, count(len(e.moves), "pod"), e.leftOver, c.zone)
	}
	return foundIf(e.leftOver > 0)
}

func (c *evacuateCommand) plan(s *state.State) (e evacuation, err error) {
	namespace := ""
	if !c.allNamespaces && *c.kube.Namespace != "" {
		namespace = *c.kube.Namespace
		if err := checkNamespace(s, namespace); err != nil {
			return e, err
		}
	}
	if !drain.KnownZone(s, c.zone) {
		return e, fmt.Errorf("the cluster has no node and no volume in zone %.80q; kubectl platter disks shows where its disks are", c.zone)
	}
	for _, o := range drain.Evacuation(s, namespace, c.zone) {
		names := make([]string, len(o.Moves))
		for i, m := range o.Moves {
			names[i] = m.Claim
		}
		slices.Sort(names) // a StatefulSet lists a pod's volumes in no fixed order
		action := "needs no move: its volumes can be used from " + o.Zone
		if move, err := c.moveFor(s, o, names); err != nil {
			action = "STAYS: " + err.Error()
			e.leftOver++
		} else if move != nil {
			action = "moves to " + move.Spec.ToZone
			e.moves = append(e.moves, move)
		}
		e.rows = append(e.rows, []string{o.Namespace, o.Pod, cmp.Or(strings.Join(names, ","), "-"), action})
	}
	for _, claim := range drain.IdleClaims(s, namespace, c.zone) {
		e.rows = append(e.rows, []string{claim.Namespace, "-", claim.Name, "STAYS: no pod tells where it is needed; use kubectl platter move"})
		e.leftOver++
	}
	return e, nil
}

// moveFor returns the move that the pod needs, which may be none, or says why it cannot leave the zone.
func (c *evacuateCommand) moveFor(s *state.State, o drain.Outcome, names []string) (*v1alpha1.VolumeMove, error) {
	switch owners := swap.Owners(s, o.Namespace, names); {
	case slices.ContainsFunc(o.Moves, func(m drain.Move) bool { return m.LeavesData }):
		return nil, errors.New("it has a volume that is no Compute Engine disk")
	case o.Verdict != drain.Fits && (o.Verdict != drain.Unknown || len(names) == 0):
		return nil, errors.New(detail(o))
	case len(owners) > 0 && !c.ownersPaused:
		return nil, errors.New(strings.Join(owners, "; ") + "; then give --owners-paused")
	case len(names) == 0:
		return nil, nil
	}
	move := newMove(o.Namespace, v1alpha1.VolumeMoveSpec{Claims: names, ToZone: o.Moves[0].ToZone, OwnersPaused: c.ownersPaused})
	return move, plan.Screen(s, move)
}

// runMoves begins each move only when the pod of the one before is back. One that is refused has stopped nothing.
func (c *evacuateCommand) runMoves(ctx context.Context, moves []*v1alpha1.VolumeMove) (failed int, err error) {
	for i, move := range moves {
		client, err := c.moves(move.Namespace)
		if err != nil {
			return failed, err
		}
		if err := client.checkInstalled(ctx); err != nil {
			return failed, err
		}
		c.say("\nMove %d of %d: %s/%s", i+1, len(moves), move.Namespace, strings.Join(move.Spec.Claims, ","))
		if move, err = client.begin(ctx, move); err != nil {
			return failed, err
		}
		if err := client.followToMoved(ctx, move); errors.Is(err, errFound) {
			failed++
		} else if err != nil {
			return failed, fmt.Errorf("%w; run evacuate again for the rest", err)
		}
	}
	return failed, nil
}

func (p *page) evacuation(e evacuation) {
	if len(e.rows) > 0 {
		p.table(append([][]string{{"NAMESPACE", "POD", "CLAIMS", "PLAN"}}, e.rows...))
		p.line("")
	}
	if len(e.moves) == 0 {
		p.line("There is nothing to move.")
	} else {
		p.line("%s, in this order. Each stops its pod when the disruption budget allows, and keeps the old disks until it is finished.", count(len(e.moves), "move"))
	}
	p.notChecked(e.unchecked)
}
