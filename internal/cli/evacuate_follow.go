package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/cli-runtime/pkg/printers"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
)

const (
	createsAtOnce = 8
	// controllerSilence is how long no move may have been answered before the user is told.
	controllerSilence = 30 * time.Second
)

// carryOut creates every move before it follows any, so that all go on without this process.
func (c *evacuateCommand) carryOut(ctx context.Context, result evacuationResult) error {
	cluster, err := c.client()
	if err != nil {
		return err
	}
	planned := result.with(toBeMoved)
	if err := createMoves(ctx, cluster, planned); err != nil {
		return err
	}
	if len(planned) > 0 {
		c.say("Created %s. The controller goes on if this command is interrupted.", count(len(planned), "VolumeMove"))
	}
	total := len(result.with(underWay))
	if c.wait && total > 0 {
		if err := c.follow(ctx, cluster, result); err != nil {
			return fmt.Errorf("stopped following the moves, which go on; run the command again to follow them: %w", err)
		}
		c.say("\nMoved %d of %s; %d left behind.",
			len(result.with(moved)), count(total, "replica"), len(result.with(staysBehind)))
		c.say("The old disks are kept until kubectl platter move finish; kubectl platter move list -A shows the moves.")
	}
	return c.print(result, nil)
}

func createMoves(ctx context.Context, cluster client.Client, planned []*evacuee) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(createsAtOnce)
	for _, e := range planned {
		group.Go(func() error {
			if err := cluster.Create(ctx, e.request); err != nil {
				return err
			}
			e.Action, e.VolumeMove = underWay, e.request.Name
			return nil
		})
	}
	switch err := group.Wait(); {
	case apierrors.IsNotFound(err):
		return fmt.Errorf("install the recovery controller with the chart's recovery.enabled=true: %w", err)
	case err != nil:
		return fmt.Errorf("not every move was created; run the command again for the rest: %w", err)
	}
	return nil
}

// follow prints each change of a move until every replica has moved, or stays.
func (c *evacuateCommand) follow(ctx context.Context, cluster client.Client, result evacuationResult) error {
	began, shown := time.Now(), map[*evacuee]string{}
	silenceAt := began.Add(controllerSilence)
	for {
		asked := time.Now()
		var list v1alpha1.VolumeMoveList
		ours := client.MatchingLabels{v1alpha1.CreatedByLabel: v1alpha1.ByEvacuate}
		if err := cluster.List(ctx, &list, client.InNamespace(c.namespaceOrAll()), ours); err != nil {
			return err
		}
		moves := map[string]*v1alpha1.VolumeMove{}
		for i := range list.Items {
			moves[list.Items[i].Key()] = &list.Items[i]
		}
		for _, e := range result.with(underWay) {
			if line := e.update(moves[e.Namespace+"/"+e.VolumeMove]); line != shown[e] {
				shown[e] = line
				c.say("%7s  %s/%s  %s", time.Since(began).Round(time.Second),
					e.Namespace, cmp.Or(e.Pod, e.Claims[0]), printers.EscapeTerminal(line))
			}
		}
		if len(result.with(underWay)) == 0 {
			return nil
		}
		if len(shown) == 0 && time.Now().After(silenceAt) {
			c.say("No move has been answered yet; check that platter-recovery is running.")
			silenceAt = time.Now().Add(10 * controllerSilence)
		}
		// A long list is asked for less often, so that following takes a tenth of the time at most.
		select {
		case <-time.After(max(time.Second, 10*time.Since(asked))):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// update takes in the state of the replica's move, which is nil if it is gone, and words it.
func (e *evacuee) update(move *v1alpha1.VolumeMove) string {
	if move == nil {
		e.Action, e.Reason = staysBehind, "its move was deleted"
		return "STAYS: " + e.Reason
	}
	switch status := move.Status; {
	case status.Phase == v1alpha1.Moved || status.Phase == v1alpha1.Finishing || status.Phase == v1alpha1.Finished:
		e.Action = moved
		return "Moved to " + e.ToZone
	case status.Phase.Final():
		e.Action, e.Reason = staysBehind, "its move was aborted"
		if status.Failure != nil {
			e.Reason = status.Failure.Message
		}
		return "STAYS: " + e.Reason
	case !status.Reason.Progressing() || status.Reason == v1alpha1.DisruptionBudget ||
		status.Reason == v1alpha1.OtherReplicaDown || status.Reason == v1alpha1.SnapshotRateLimit:
		return string(status.Phase) + ": " + status.Message
	}
	return string(move.Status.Phase)
}
