package move

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/backup"
	"github.com/platter-csi/platter/internal/operator/move/plan"
	"github.com/platter-csi/platter/internal/operator/swap"
	"github.com/platter-csi/platter/internal/state"
)

const (
	// cacheLag is how long the cache is given to learn of what was made just before a move.
	cacheLag = 2 * time.Second
	// planTimeout bounds the reading of the move's disks.
	planTimeout = 15 * time.Second
)

// newPlanner reads from the cache, so that neither an evacuation nor a refusal lists the whole cluster.
// What passes there is not acted on unread: each step of the swap reads its PVCs, PVs and disks itself.
func newPlanner(ctx context.Context, s *swap.Swap, kinds state.Kind, namespace string) (plan.Planner, error) {
	shared, err := s.LoadCached(ctx, kinds, namespace)
	if err != nil {
		return plan.Planner{}, err
	}
	cluster := *shared
	hasAttributes := slices.ContainsFunc(s.Volumes, func(v *swap.Volume) bool { return v.Claim.AttributesClass != "" })
	if hasAttributes || s.Move.Status.Phase == "" {
		classes, err := s.LoadFresh(ctx, state.AttributesClasses, "")
		if err != nil {
			return plan.Planner{}, err
		}
		cluster.AttributesClasses = classes.AttributesClasses
	}
	return plan.Planner{State: &cluster, Defaults: s.Defaults}, nil
}

// volumePlanner has what plan.Planner.NewVolume needs.
func volumePlanner(ctx context.Context, s *swap.Swap) (plan.Planner, error) {
	return newPlanner(ctx, s, state.Classes|state.Namespaces|state.StatefulSets, s.Move.Namespace)
}

// planMove plans with the move's own disks read from the cloud. The error of a disk that could not be read is unread.
func planMove(
	ctx context.Context, s *swap.Swap, backups map[string]backup.Backup,
) (planned plan.Plan, unread, err error) {
	planner, err := newPlanner(ctx, s, state.Scheduling|state.Deployments, "")
	if err != nil {
		return plan.Plan{}, nil, err
	}
	reading, cancel := context.WithTimeout(ctx, planTimeout)
	defer cancel()
	disks := state.GetDisks(reading, s.Cloud, plan.DisksAround(planner.State, s.Move)...)
	planner.State, planner.Backups = planner.WithCloud(disks), backups
	leave := s.Plans.Enter()
	defer leave()
	planned, refusal := planner.Plan(s.Move)
	switch {
	case refusal == nil:
		return planned, disks.Err(), nil
	case time.Since(s.Move.CreationTimestamp.Time) < cacheLag:
		return planned, nil, swap.Wait(v1alpha1.Waiting, "checking the request")
	case errors.Is(refusal, plan.ErrChanging) && s.Move.Status.Phase != "":
		return planned, nil, swap.Wait(v1alpha1.Waiting, "%v", refusal)
	}
	return planned, nil, swap.Refuse(v1alpha1.Infeasible, "%v", refusal)
}

func swapPlan(planned plan.Plan) swap.Plan {
	result := swap.Plan{Replica: planned.Move.Status.Replica, Volumes: planned.Move.Status.Volumes}
	for _, made := range planned.Volumes {
		if !planned.Move.Spec.Adopts() {
			result.PVs = append(result.PVs, made.PV)
		}
	}
	return result
}
