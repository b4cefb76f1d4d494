package swap

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/pkg/cloud"
)

// This file decides whether a move may end in the way that is asked for. A final Obstacle declines the request.

// awaitFinish returns nil once the old disks may be given up.
func (s *Swap) awaitFinish(ctx context.Context) error {
	onNewDisks := slices.ContainsFunc(s.Volumes, (*Volume).onNewDisk)
	deleted := s.Move.DeletionTimestamp != nil
	if s.outcome() == v1alpha1.Finish {
		err := s.Each(func(v *Volume) error { return s.checkNewDisk(ctx, v) })
		if !obstacleOf(err).Final {
			return err
		}
		s.decline(obstacleOf(err))
	}
	switch pod := s.absentPod(); {
	case deleted && !onNewDisks:
		return nil // there is nothing left to choose between, and the old disks are kept for a time
	case s.Move.Status.Declined != nil:
		return errIdle
	case deleted:
		return Wait(v1alpha1.OutcomeNeeded, "the move still holds the old disks; it is deleted after "+
			"kubectl platter move finish %s -n %s, or move abort", s.Move.Name, s.Move.Namespace)
	case pod != "" && min(s.notReadyFor(pod), s.stalledFor()) > Patience:
		return s.podNotReady(pod)
	case pod != "":
		return Wait("", "")
	}
	return errIdle
}

func (v *Volume) onNewDisk() bool { return live(v.PVC) && v.PVC.Spec.VolumeName == v.Target.Volume }

// checkNewDisk proves that the old disk is not the last good copy of a PVC that is still in use.
func (s *Swap) checkNewDisk(ctx context.Context, v *Volume) error {
	if !v.onNewDisk() || v.Source.Volume == "" {
		return nil
	}
	disk, err := s.ReadDisk(ctx, DiskID(v.Target))
	switch {
	case err != nil && cloud.KindOf(err) != cloud.NotFound:
		return Refuse(v1alpha1.NewDiskUnusable, "the old disk of PVC %s is kept, because the new one "+
			"could not be checked: %v", v.Claim.Name, err)
	case err != nil || disk.Status != cloud.StatusReady:
		return Refuse(v1alpha1.NewDiskUnusable, "the new disk of PVC %s is %s, so the old one is kept; "+
			"kubectl platter move abort %s -n %s --discard-writes goes back to it",
			v.Claim.Name, cmp.Or(disk.Status, "gone"), s.Move.Name, s.Move.Namespace)
	case v.NewPV == nil:
		return Refuse(v1alpha1.NewDiskUnusable, "PVC %s has lost its new PV, but not the disk; "+
			"run kubectl platter adopt pvc/%[1]s -n %s first", v.Claim.Name, s.Move.Namespace)
	}
	return nil
}

// leftOld reports whether the PVC has been let go, and is not back on its old PV.
func (v *Volume) leftOld() bool { return !v.original() && !takes(v.PVC, v.OldPV) }

// checkWayBack returns nil if going back can be completed, and loses no write that may not be lost.
func (s *Swap) checkWayBack(ctx context.Context, discardWrites bool) error {
	if s.Move.Status.Phase.BeforeStop() {
		return nil
	}
	if err := s.checkWrites(ctx, discardWrites); err != nil {
		return err
	}
	// With the pod down and no new disk in use, there is nothing better than the way back, whatever its state.
	if !slices.ContainsFunc(s.Volumes, (*Volume).leftOld) {
		return nil
	}
	if err := s.Each(func(v *Volume) error { return s.checkOldDisk(ctx, v, discardWrites) }); err != nil {
		return err
	}
	if !slices.ContainsFunc(s.Volumes, func(v *Volume) bool { return live(v.PVC) && v.leftOld() }) {
		return nil
	}
	var reversed []v1alpha1.MovedVolume
	for _, v := range s.Volumes {
		reversed = append(reversed, v1alpha1.MovedVolume{Claim: v.Claim, Source: v.Target, Target: v.Source})
	}
	err := Gravest(s.checkQuotas(ctx, reversed), s.dryRunClaims(ctx, oldEnd))
	if obstacle := obstacleOf(err); obstacle.Reason == v1alpha1.AdmissionDenied {
		return Refuse(obstacle.Reason, "%s", obstacle.Message)
	}
	return err
}

func (s *Swap) checkOldDisk(ctx context.Context, v *Volume, discardWrites bool) error {
	switch {
	case v.Source.Volume != "":
	case s.Move.Status.Phase.Switched():
		return Refuse(v1alpha1.OldDiskUnusable, "PVC %s had no disk to go back to; finish the move instead", v.Claim.Name)
	case !discardWrites:
		return Refuse(v1alpha1.OldDiskUnusable, "PVC %s has no disk to go back to, so its pod may start on an empty one; "+
			"abort with --discard-writes, or let the move go on", v.Claim.Name)
	default:
		return nil
	}
	disk, err := s.ReadOldDisk(ctx, v)
	if err == nil && disk.Status != cloud.StatusReady {
		err = fmt.Errorf("disk %s is %s", disk.ID.Name, disk.Status)
	}
	if err == nil {
		_, err = StandIn(s.Namespace, s.Move, v.OldPV)
	}
	if err != nil {
		return Refuse(v1alpha1.OldDiskUnusable, "PVC %s cannot go back: %v", v.Claim.Name, err)
	}
	return nil
}

// checkWrites declines an abort that would lose writes without consent, or put a pod on disks of different instants.
func (s *Swap) checkWrites(ctx context.Context, discardWrites bool) error {
	const advice = "abort with --discard-writes, or finish the move"
	outside := s.claimOutside(ctx)
	if discardWrites && outside == "" {
		return nil
	}
	for _, v := range s.Volumes {
		if v.foreign() && live(v.PVC) && !discardWrites {
			return Refuse(v1alpha1.WouldLoseWrites,
				"PVC %s has been created again on another disk, which going back gives up; "+advice, v.Claim.Name)
		}
	}
	written, err := s.writtenClaim(ctx)
	switch {
	case err != nil:
		return Refuse(v1alpha1.WouldLoseWrites, "it is not known whether the new disks have writes: %v; "+advice, err)
	case written == "":
		return nil
	case outside != "":
		return Refuse(v1alpha1.WouldSplitReplica, "PVC %s of the same pod is not part of this move, so it would stay "+
			"ahead of %s, which no database survives; finish the move, and then move back", outside, written)
	}
	return Refuse(v1alpha1.WouldLoseWrites,
		"the new disk of PVC %s has been attached, so going back loses what was written since; "+advice, written)
}

// writtenClaim names a PVC whose new disk may have writes, or returns "".
// A pod cannot have run while one of its disks has never been attached.
func (s *Swap) writtenClaim(ctx context.Context) (string, error) {
	disks := make([]cloud.Disk, len(s.Volumes))
	err := All(s.Volumes, func(i int, v *Volume) (err error) {
		if !v.original() {
			disks[i], err = s.ReadDisk(ctx, DiskID(v.Target))
		}
		if cloud.KindOf(err) == cloud.NotFound {
			return nil
		}
		return err
	})
	neverRan := map[string]bool{}
	for i, v := range s.Volumes {
		if disks[i].UID != 0 && !disks[i].EverAttached() && v.Pod != "" {
			neverRan[v.Pod] = true
		}
	}
	// While a replica is stopped, another pod, such as a debug pod, can run with only some of its disks.
	stopped := !slices.ContainsFunc(s.Volumes, func(v *Volume) bool { return v.Pod == s.Move.Status.Replica.Pod })
	for i, v := range s.Volumes {
		if disks[i].EverAttached() && (stopped || !neverRan[v.Pod]) {
			return v.Claim.Name, err
		}
	}
	return "", err
}

// claimOutside names a disk of the replica that the move does not have, or returns "". That happens if the pod has
// gained one since, and in moves that were begun by version 0.1.0.
func (s *Swap) claimOutside(ctx context.Context) string {
	if len(s.Move.Spec.Sources) > 0 {
		return ""
	}
	for _, name := range Companions(s.Namespace, s.Move.Namespace, s.Move.ClaimNames()) {
		var pv corev1.PersistentVolume
		pvc := s.Namespace.Claim(s.Move.Namespace, name)
		if s.Cache.Get(ctx, client.ObjectKey{Name: pvc.Spec.VolumeName}, &pv) == nil && IsDisk(&pv) {
			return name
		}
	}
	return ""
}

// leaveNew checks for writes on both sides of the fence, since the pod can start at any moment before it.
func (s *Swap) leaveNew(ctx context.Context) error {
	discardWrites := s.Move.Spec.DiscardWrites && s.Move.Status.Failure == nil
	if err := s.checkWrites(ctx, discardWrites); err != nil {
		return err
	}
	// With no old PV to reserve instead, nothing else would keep the next PVC of this name from taking the new one.
	for _, v := range s.volumesWhere(func(v *Volume) bool { return v.Source.Volume == "" }) {
		if err := s.unreserve(ctx, v.NewPV); err != nil {
			return err
		}
	}
	err := s.fence(ctx, func(v *Volume) bool { return v.leftOld() && (v.Source.Volume != "" || takes(v.PVC, v.NewPV)) })
	if err == nil {
		return s.checkWrites(ctx, discardWrites)
	}
	// The consent to lose writes was not given for all that the pod may write while the abort is held up.
	untouched := !slices.ContainsFunc(s.Volumes, func(v *Volume) bool { return !live(v.PVC) })
	if obstacle := obstacleOf(err); untouched && !mustReread(err) && s.outOfPatience() {
		return Refuse(obstacle.Reason, "the abort could not begin for %s: %s", Patience, obstacle.Message)
	}
	return err
}

// saveNewPolicies notes the policies that the new PVs have by now, before the move sets Retain on its way back.
func (s *Swap) saveNewPolicies() {
	for _, v := range s.Volumes {
		if v.NewPV != nil && s.Move.Status.Phase.Switched() {
			v.NewReclaimPolicy = v.NewPV.Spec.PersistentVolumeReclaimPolicy
		}
	}
}

// namespaceDeleted reports whether no PVC can be created any more.
func (s *Swap) namespaceDeleted(ctx context.Context) (bool, error) {
	if s.Move.DeletionTimestamp == nil {
		return false, nil
	}
	var namespace corev1.Namespace
	err := s.Kube.Get(ctx, client.ObjectKey{Name: s.Move.Namespace}, &namespace)
	return namespace.DeletionTimestamp != nil, err
}
