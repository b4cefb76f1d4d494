package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/move/plan"
	"github.com/platter-csi/platter/internal/operator/swap"
	"github.com/platter-csi/platter/internal/state"
)

type moveCommand struct {
	moveRunner
	toZone, toClass, template string
	updateTemplate            bool
}

func newMoveCommand(o *options) *cobra.Command {
	c := &moveCommand{moveRunner: moveRunner{consent: consent{options: o}}}
	cmd := &cobra.Command{
		Use:   "move (pvc/NAME | pod/NAME | statefulset/NAME)... (--to-zone ZONE | --to-class CLASS)",
		Short: "Move PVCs, with their data, to another zone or disk type",
		Long: `Move PVCs to another zone or StorageClass, through snapshots. A pod's disks go
together, and it stops for the final snapshot and the restore. Replicas go one at a
time, up to the first that does not come back. The old disks are kept until
"move finish". Needs the recovery controller.`,
		Example: `  # See what a move would change, and how long the pod would be down
  kubectl platter move pod/db-0 --to-zone us-central1-b --dry-run

  # Change the type of every replica's data disk, check the database, then give up the old disks
  kubectl platter move statefulset/db --claim data --to-class hyperdisk
  kubectl platter move finish statefulset/db`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: o.completeTarget(replicaKinds...),
		RunE:              func(cmd *cobra.Command, args []string) error { return c.run(cmd.Context(), args) },
	}
	flags := cmd.Flags()
	flags.StringVar(&c.toZone, "to-zone", "", "The zone to move to.")
	flags.StringVar(&c.toClass, "to-class", "", "The StorageClass to move to, for another disk type or a regional disk.")
	flags.StringVar(&c.template, "claim", "", "Of a StatefulSet's PVCs, give only those of this template the new class.")
	flags.BoolVar(&c.updateTemplate, "update-template", false, updateTemplateUsage)
	completeFlag(cmd, "to-zone", o.completeZones)
	completeFlag(cmd, "to-class", o.completeNames(storageClasses))
	c.addFlags(cmd)
	cmd.AddCommand(
		newAbortCommand(o), newContinueCommand(o), newFinishCommand(o),
		newMoveListCommand(o), newMoveStatusCommand(o), newUndoCommand(o),
	)
	return cmd
}

func (c *moveCommand) run(ctx context.Context, args []string) error {
	targets, err := c.targets(args)
	if err != nil {
		return err
	}
	c.toZone, c.toClass, c.template = tidy(c.toZone), tidy(c.toClass), tidy(c.template)
	if c.toZone == "" && c.toClass == "" {
		return errors.New("say where to, with --to-zone, --to-class or both")
	}
	result, planner, err := c.startPlan(ctx, targets[0].Namespace, targets...)
	if err != nil {
		return err
	}
	if c.updateTemplate {
		if planner.State == nil || !c.wait {
			return errors.New("--update-template has to read the whole cluster, and to wait for the moves")
		} else if planner.State, err = c.withSavedSets(ctx, planner.State, targets); err != nil {
			return err
		}
		result.workloads = planner.State
	}
	replicas, err := c.replicas(result, targets)
	if err != nil {
		return err
	}
	var inPlace error
	for _, replica := range replicas {
		spec := v1alpha1.VolumeMoveSpec{Claims: replica.Named, ToZone: c.toZone, ToClass: c.toClass}
		err := result.add(planner, c.newMove(replica.Namespace, spec))
		if errors.Is(err, plan.ErrInPlace) {
			inPlace, result.InPlace = err, append(result.InPlace, replica.Name)
		} else if err != nil {
			return err
		}
	}
	if len(result.Moves) == 0 && targets[0].Kind != kube.KindStatefulSet && len(targets) == 1 {
		return inPlace
	}
	return c.proposeAndMove(ctx, planner.State, targets, result)
}

func (c *moveCommand) proposeAndMove(
	ctx context.Context, s *state.State, targets []kube.Ref, result *movesResult,
) error {
	if c.updateTemplate {
		// The templates are updated only when no move is under way any more.
		objects := s.Objects
		objects.Moves = nil
		var err error
		result.Templates, err = c.planTemplates(ctx, state.New(objects, s.Cloud), targets, movedClaims(s, result),
			c.ownersPaused)
		if err != nil {
			return err
		}
	}
	if agreed, err := c.proposeMoves(ctx, result); !agreed {
		return err
	}
	if err := c.resumeTemplates(ctx, result.Templates); err != nil {
		return err
	}
	return c.carryOut(ctx, result)
}

// movedClaims returns, by name, the PVCs as the moves will leave them.
func movedClaims(s *state.State, result *movesResult) map[string]*corev1.PersistentVolumeClaim {
	moved := map[string]*corev1.PersistentVolumeClaim{}
	for _, m := range result.Moves {
		for _, v := range m.journal {
			if pvc := s.Claim(m.Move.Namespace, v.Claim.Name).DeepCopy(); pvc != nil {
				pvc.Spec.StorageClassName = &v.Target.Class
				moved[pvc.Name] = pvc
			}
		}
	}
	return moved
}

// replicas returns the targets' replicas, each with the PVCs to name in its move. Those that are down come first,
// since the others may have to wait for them.
func (c *moveCommand) replicas(result *movesResult, targets []kube.Ref) ([]state.Replica, error) {
	// A user who may create moves, and read nothing else, can still name a PVC.
	if result.unread != nil && len(targets) == 1 && targets[0].Kind == kube.KindClaim {
		return []state.Replica{{Namespace: targets[0].Namespace, Named: []string{targets[0].Name}}}, nil
	} else if result.unread != nil {
		return nil, result.unread
	}
	s := result.workloads
	replicas, err := s.Replicas(targets...)
	if err != nil {
		return nil, err
	}
	for i := range replicas {
		r := &replicas[i]
		r.Named = slices.DeleteFunc(slices.Clone(r.Named), func(name string) bool {
			named := slices.Contains(targets, kube.Ref{Kind: kube.KindClaim, Namespace: r.Namespace, Name: name})
			otherTemplate := c.template != "" && name != c.template+"-"+r.Name
			return !named && (otherTemplate || !movable(s, r.Namespace, name))
		})
		if len(r.Named) == 0 && c.template != "" {
			return nil, fmt.Errorf("%s has no disk of template %q; its PVCs are %s",
				r.Ref(), c.template, strings.Join(r.Claims, ", "))
		} else if len(r.Named) == 0 {
			return nil, fmt.Errorf("%s has no PVC that is a Compute Engine disk and outlives its pod", r.Ref())
		}
	}
	serving := func(r state.Replica) int {
		if kube.Serving(r.Pod) {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(replicas, func(a, b state.Replica) int { return cmp.Compare(serving(a), serving(b)) })
	return replicas, nil
}

// movable is true when in doubt, so that the plan can say what is wrong.
func movable(s *state.State, namespace, name string) bool {
	pvc := s.Claim(namespace, name)
	if pvc == nil || !s.Loaded(state.Volumes) {
		return pvc == nil || !swap.Ephemeral(pvc)
	}
	pv := s.BoundVolume(pvc)
	return !swap.Ephemeral(pvc) && (pv == nil || swap.IsDisk(pv))
}
