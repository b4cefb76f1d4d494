package move

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/swap"
)

// adoptFill has nothing to fill: the disks exist, and have their PVs.
type adoptFill struct{}

func (adoptFill) Plan(ctx context.Context, s *swap.Swap) (swap.Plan, error) {
	planned, unread, err := planMove(ctx, s, nil)
	if err != nil {
		return swap.Plan{}, err
	}
	if unread != nil {
		return swap.Plan{}, swap.Wait(v1alpha1.CloudUnavailable, "%v", unread)
	}
	return swapPlan(planned), nil
}

func (adoptFill) Prepare(context.Context, *swap.Swap) error { return nil }

func (adoptFill) Fill(context.Context, *swap.Swap) error { return nil }

func (adoptFill) PV(_ context.Context, _ *swap.Swap, v *swap.Volume) (*corev1.PersistentVolume, error) {
	if v.NewPV == nil {
		return nil, swap.Refuse(v1alpha1.Infeasible, "someone has deleted PV %s", v.Target.Volume)
	}
	return v.NewPV, nil
}
