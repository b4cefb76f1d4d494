package move

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/move/plan"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
)

// begin plans the move and opens its journal.
func (p *pass) begin(ctx context.Context) error {
	if p.move.DeletionTimestamp != nil || p.move.Spec.Outcome == v1alpha1.Abort {
		return p.enter(ctx, v1alpha1.Aborted, "")
	}
	var quotas corev1.ResourceQuotaList
	if err := reconciler.ListAll(ctx, p.Kube, p.move.Namespace, &quotas); err != nil {
		return err
	}
	var planned *v1alpha1.VolumeMove
	refusal, err := p.judge(ctx, func(s *state.State) (refusal error) {
		if planned, refusal = plan.Move(s, p.move); refusal != nil {
			return refusal
		}
		return plan.CheckQuotas(quotas.Items, planned)
	})
	if err != nil {
		return err
	}
	if refusal != nil {
		return p.enter(ctx, v1alpha1.Refused, refusal.Error())
	}
	for _, v := range planned.Status.Volumes {
		if v.SourceDiskUID == "" {
			return fmt.Errorf("disk %s could not be read: its zone does not answer, or it is not in project %s", v.Source.Disk, p.Cloud.Project())
		}
	}
	if err := p.setFinalizer(ctx, controllerutil.AddFinalizer); err != nil {
		return err
	}
	p.move.Status.Replica, p.move.Status.Volumes = planned.Status.Replica, planned.Status.Volumes
	return p.enter(ctx, v1alpha1.Preparing, "")
}

// prepare does all that can be done while the pod runs, and ends when it may be stopped.
func (p *pass) prepare(ctx context.Context) error {
	s, err := p.readNamespace(ctx)
	if err != nil {
		return err
	}
	if why := p.overtaken(s); why != "" {
		return p.enter(ctx, v1alpha1.Aborting, why)
	}
	for _, l := range p.legs {
		if err := p.hold(ctx, l); err != nil {
			return err
		}
	}
	// This also proves the cloud's permissions before anything stops.
	disks, err := p.snapshotSources(ctx)
	if err != nil {
		return err
	}
	if _, err := p.mayStop(ctx); err != nil {
		return err
	}
	// The waits above can be long, so the plan is tested again.
	var replica v1alpha1.Replica
	refusal, err := p.judge(ctx, func(cluster *state.State) (refusal error) {
		s = cluster
		replica, refusal = plan.CheckMove(s, p.move)
		return refusal
	})
	if err != nil {
		return err
	}
	if refusal != nil {
		return p.enter(ctx, v1alpha1.Aborting, refusal.Error())
	}
	if err := p.checkQuota(ctx, s, disks); err != nil {
		return err
	}
	return p.commit(ctx, replica)
}

// overtaken says what has happened to a claim since the plan that leaves nothing to move, or "".
func (p *pass) overtaken(s *state.State) string {
	for _, l := range p.legs {
		claim := s.Claim(p.move.Namespace, l.Claim.Name)
		if l.source == nil || claim == nil || claim.UID != l.Claim.UID || claim.DeletionTimestamp != nil {
			return "claim " + l.Claim.Name + ", or its volume, was deleted by someone else"
		}
		if holder := l.source.Annotations[v1alpha1.HeldByAnnotation]; holder != "" && holder != p.key() {
			return "move " + holder + " took claim " + l.Claim.Name + " first"
		}
	}
	return ""
}

func (p *pass) holds(volume *corev1.PersistentVolume) bool {
	return volume != nil && volume.Annotations[v1alpha1.HeldByAnnotation] == p.key()
}

// hold takes the old volume for this move, and keeps its disk from going with the claim.
func (p *pass) hold(ctx context.Context, l leg) error {
	if !p.holds(l.source) {
		// Once the volume is held its policy reads Retain, so the journal must have the original first.
		l.ReclaimPolicy = l.source.Spec.PersistentVolumeReclaimPolicy
		if err := p.save(ctx); err != nil {
			return err
		}
	}
	return p.Patch(ctx, l.source, func() {
		metav1.SetMetaDataAnnotation(&l.source.ObjectMeta, v1alpha1.HeldByAnnotation, p.key())
		controllerutil.AddFinalizer(l.source, v1alpha1.MoveFinalizer)
		l.source.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	})
}

func (p *pass) mayStop(ctx context.Context) (*state.State, error) {
	s, err := p.readNamespace(ctx)
	if err != nil {
		return nil, err
	}
	if err := plan.MayStop(s, p.move); err != nil {
		return nil, err
	}
	open := p.claimsWhere(s, live)
	return s, p.rehearse(ctx, open, scheduledUsers(s, open))
}

// checkQuota spares the pod a stop that would end at a disk which cannot be made. What cannot be read is left to the cloud.
func (p *pass) checkQuota(ctx context.Context, s *state.State, sources []cloud.Disk) error {
	needs := map[string]int64{}
	for i, l := range p.legs {
		wanted, err := plan.CopyOf(s, *l.MovedVolume, l.source, sources[i])
		if err != nil {
			return err
		}
		if wanted.Disk.StoragePool != "" {
			continue
		}
		// Several types share a quota, and both replicas of a regional disk count.
		metric := cloud.LookupDiskType(l.Target.Type).QuotaMetric
		needs[metric] += wanted.Disk.SizeGiB * int64(len(l.Target.Zones))
		region, _ := cloud.RegionOf(l.Target.Zones[0])
		if free, known, err := p.Cloud.FreeQuotaGiB(ctx, region, l.Target.Type, false); err == nil && known && free < needs[metric] {
			return plan.Wait(v1alpha1.Blocked, "region %s has quota for %d GiB more of %s, and the move needs %d; have %s raised, or abort",
				region, free, l.Target.Type, needs[metric], metric)
		}
	}
	return nil
}

// commit puts the finalizer on every claim before any is deleted, and takes the workload's turn.
func (p *pass) commit(ctx context.Context, replica v1alpha1.Replica) error {
	release, err := p.turns.Acquire(ctx, p.move.Namespace)
	if err != nil {
		return err
	}
	defer release()
	s, err := p.mayStop(ctx)
	if err != nil {
		return err
	}
	if why := p.overtaken(s); why != "" {
		return p.enter(ctx, v1alpha1.Aborting, why)
	}
	for _, l := range p.legs {
		claim := s.Claim(p.move.Namespace, l.Claim.Name)
		if err := p.Patch(ctx, claim, func() { controllerutil.AddFinalizer(claim, v1alpha1.MoveFinalizer) }); err != nil {
			return err
		}
		l.Claim = plan.SaveClaim(claim)
	}
	p.move.Status.Replica = replica
	return p.enter(ctx, v1alpha1.Stopping, "")
}
