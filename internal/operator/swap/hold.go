package swap

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/disruption"
)

// plan opens the journal.
func (s *Swap) plan(ctx context.Context) error {
	plan, err := s.fill.Plan(ctx, s)
	if err != nil {
		return err
	}
	if err := s.checkQuotas(ctx, plan.Volumes); err != nil {
		return err
	}
	if err := s.setFinalizer(ctx, controllerutil.AddFinalizer); err != nil {
		return err
	}
	s.Move.Status.Replica, s.Move.Status.Volumes = plan.Replica, plan.Volumes
	return nil
}

// prepare does all that can be done while the pod runs, and enters Stopping once the pod may be stopped.
func (s *Swap) prepare(ctx context.Context) error {
	if err := s.checkUndisturbed(); err != nil {
		return err
	}
	for _, v := range s.Volumes {
		if err := s.hold(ctx, v); err != nil {
			return err
		}
	}
	if err := s.fill.Prepare(ctx, s); err != nil {
		return err
	}
	// A move can queue for hours, so what is cheap to check comes first.
	if err := s.checkTurn(); err != nil {
		return err
	}
	if err := s.dryRunFence(ctx, s.Volumes); err != nil {
		return err
	}
	// The waits above can be long, so the plan is checked again.
	plan, err := s.fill.Plan(ctx, s)
	if err != nil {
		return err
	}
	if err := s.dryRunSwap(ctx, plan.PVs); err != nil {
		return err
	}
	return s.takeTurn(ctx, plan.Replica)
}

// checkUndisturbed refuses a move whose PVCs are no longer the ones that it was planned for.
func (s *Swap) checkUndisturbed() error {
	for _, v := range s.Volumes {
		for _, pv := range []*corev1.PersistentVolume{v.OldPV, v.NewPV} {
			if holder := holderOf(pv); holder != "" && holder != s.Move.Key() {
				return Refuse(v1alpha1.Infeasible, "move %s took PVC %s first", holder, v.Claim.Name)
			}
		}
		switch {
		case v.PVC != nil && !v.original():
			return Refuse(v1alpha1.Infeasible, "someone else has created PVC %s; begin again", v.Claim.Name)
		case v.Source.Volume != "" && !s.holds(v.OldPV) && !bound(v.PVC, v.OldPV),
			len(s.Move.Spec.Sources) == 0 && !live(v.PVC):
			return Refuse(v1alpha1.Infeasible, "someone else has deleted PVC %s, or its PV", v.Claim.Name)
		}
	}
	return nil
}

func holderOf(pv *corev1.PersistentVolume) string {
	if pv == nil {
		return ""
	}
	return pv.Annotations[v1alpha1.HeldByAnnotation]
}

func (s *Swap) holds(pv *corev1.PersistentVolume) bool { return holderOf(pv) == s.Move.Key() }

// hold takes the PVs that exist already for this move, and keeps their disks from going with the PVC.
func (s *Swap) hold(ctx context.Context, v *Volume) error {
	if v.OldPV != nil && !s.holds(v.OldPV) {
		// Once the PV is held its policy reads Retain, so the journal must have the original first.
		v.ReclaimPolicy = v.OldPV.Spec.PersistentVolumeReclaimPolicy
		if v.ReclaimPolicy == corev1.PersistentVolumeReclaimRetain {
			v.NewReclaimPolicy = v.ReclaimPolicy
		}
		if err := s.Save(ctx); err != nil {
			return err
		}
	}
	for _, pv := range []*corev1.PersistentVolume{v.OldPV, v.NewPV} {
		if pv == nil || s.holds(pv) {
			continue
		}
		err := s.Patch(ctx, pv, func() {
			metav1.SetMetaDataAnnotation(&pv.ObjectMeta, v1alpha1.HeldByAnnotation, s.Move.Key())
			pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
			if pv.DeletionTimestamp == nil {
				controllerutil.AddFinalizer(pv, v1alpha1.MoveFinalizer)
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Swap) checkTurn() error {
	return cmp.Or(s.checkOwners(), s.checkOtherReplicas())
}

func (s *Swap) checkOtherReplicas() error {
	if s.severalReplicas() {
		return nil
	}
	for _, pod := range s.podsOnNodes(s.Volumes) {
		if err := disruption.MayStop(s.Namespace, pod, s.Move.UID); err != nil {
			return Wait(v1alpha1.OtherReplicaDown, "%v", err)
		}
	}
	return nil
}

// lockWorkload reads the objects again once it has the lock, since another replica may have been stopped until then.
func (s *Swap) lockWorkload(ctx context.Context) (unlock func(), err error) {
	if unlock, err = s.Disruptions.Lock(ctx, s.podsOnNodes(s.Volumes)...); err != nil {
		return nil, err
	}
	if err := s.read(ctx); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// takeTurn holds the workload's lock from the check that no other replica is down until the journal says that
// this one is. It puts the finalizer on every PVC before any is deleted.
func (s *Swap) takeTurn(ctx context.Context, replica v1alpha1.Replica) error {
	unlock, err := s.lockWorkload(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if err := s.checkUndisturbed(); err != nil {
		return err
	}
	if err := s.checkTurn(); err != nil {
		return err
	}
	for _, v := range s.volumesWhere(func(v *Volume) bool { return live(v.PVC) }) {
		if err := s.setClaimFinalizer(ctx, v.PVC, controllerutil.AddFinalizer); err != nil {
			return err
		}
		s.refreshClaim(v)
	}
	s.Move.Status.Replica = replica
	return s.enter(ctx, v1alpha1.Stopping)
}
