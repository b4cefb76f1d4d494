package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/backup"
	"github.com/platter-csi/platter/internal/drain"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/move/plan"
	"github.com/platter-csi/platter/internal/operator/swap"
	"github.com/platter-csi/platter/internal/slice"
	"github.com/platter-csi/platter/internal/state"
)

// lastBackups returns the backups that are ready, by the first of their PVCs, newest first.
func (c *evacuateCommand) lastBackups(ctx context.Context, namespace string) (map[kube.Ref][]backup.Backup, error) {
	if !c.fromBackup {
		return nil, nil
	}
	cluster, err := c.client()
	if err != nil {
		return nil, err
	}
	all, err := backup.List(ctx, cluster, namespace)
	slices.SortStableFunc(all, func(a, b backup.Backup) int { return b.Time.Compare(a.Time) })
	byClaim := map[kube.Ref][]backup.Backup{}
	for _, b := range all {
		// One without its object is of an earlier namespace of this name.
		if b.Ready && b.Object != nil {
			for _, name := range b.ClaimNames() {
				ref := kube.Ref{Namespace: b.Namespace, Name: name}
				byClaim[ref] = append(byClaim[ref], b)
			}
		}
	}
	return byClaim, err
}

func (c *evacuateCommand) planReplica(
	s *state.State, d drain.Departure, backups map[kube.Ref][]backup.Backup,
) *evacuee {
	e := &evacuee{Namespace: d.Namespace, Claims: d.Claims, Action: needsNoMove, Regional: d.Regional}
	if d.Ref().Kind == kube.KindPod {
		e.Pod = d.Name
	}
	switch {
	case d.Stays != "":
		e.stay(d.Stays)
	case len(d.Moves) > 0:
		e.Action, e.ToZone, e.request = toBeMoved, d.ToZone, c.newMove(d.Namespace, d.Moves, d.ToZone)
		if err := c.completeRequest(s, d, e, backups); err != nil {
			e.stay(err.Error())
		}
	// An outage does not call for this: the pod can run, and the copy catches up when its zone is back.
	case len(d.Regional) > 0 && c.zone != "" && !c.fromBackup && !c.zoneIsDown(s):
		c.planRegional(s, d, e)
	}
	return e
}

// planRegional keeps the disks' other zone, and finds a new one for the copy in the zone that is being left.
func (c *evacuateCommand) planRegional(s *state.State, d drain.Departure, e *evacuee) {
	zones := kube.VolumeZones(s.BoundVolume(s.Claim(d.Namespace, d.Regional[0])))
	kept := zones[slices.IndexFunc(zones, func(zone string) bool { return zone != c.zone })]
	request := c.newMove(d.Namespace, d.Regional, kept)
	err := plan.Screen(s, request)
	if errors.Is(err, plan.ErrInPlace) {
		return // there is no third zone
	}
	if err = cmp.Or(c.checkOwners(s, request), err); err != nil {
		e.stay(err.Error())
		return
	}
	e.Action, e.ToZone, e.request = toBeMoved, kept, request
}

func (c *evacuateCommand) zoneIsDown(s *state.State) bool {
	return slices.ContainsFunc(s.Cloud.Listings, func(l state.Listing) bool {
		return slices.Contains(l.Unreachable, "zones/"+c.zone)
	})
}

func (c *evacuateCommand) checkOwners(s *state.State, move *v1alpha1.VolumeMove) error {
	if owners := swap.Owners(s, move.Namespace, move.Spec.Claims); len(owners) > 0 && !c.ownersPaused {
		return errors.New(strings.Join(owners, "; ") + "; then give --owners-paused")
	}
	return nil
}

func (c *evacuateCommand) newMove(namespace string, claims []string, toZone string) *v1alpha1.VolumeMove {
	move := kube.NewMove(namespace, v1alpha1.VolumeMoveSpec{
		Claims: claims, ToZone: toZone, AvoidZone: c.zone, OwnersPaused: c.ownersPaused,
	})
	move.Labels = map[string]string{v1alpha1.CreatedByLabel: v1alpha1.ByEvacuate}
	return move
}

// completeRequest names the backup, if one is wanted, and returns what the controller would refuse the move for.
func (c *evacuateCommand) completeRequest(
	s *state.State, d drain.Departure, e *evacuee, backups map[kube.Ref][]backup.Backup,
) error {
	if err := c.checkOwners(s, e.request); err != nil {
		return err
	}
	allRegional := !slices.ContainsFunc(d.Moves, func(name string) bool {
		return len(kube.VolumeZones(s.BoundVolume(s.Claim(d.Namespace, name)))) < 2
	})
	switch {
	case allRegional && (c.fromBackup || c.zoneIsDown(s)):
		return errors.New("its regional disks have every write in their other zone, so make room for the pod there")
	case c.fromBackup:
		return restoreLastBackup(d, e, backups[kube.Ref{Namespace: d.Namespace, Name: d.Moves[0]}])
	case c.zoneIsDown(s):
		return errors.New("its disks cannot be copied while the zone does not answer; wait, or give --from-backup")
	}
	return plan.Screen(s, e.request)
}

// restoreLastBackup takes the newest backup that has every PVC that must move, and restores all of it.
func restoreLastBackup(d drain.Departure, e *evacuee, backups []backup.Backup) error {
	if kube.Serving(d.Pod) {
		return errors.New("its pod is ready, so a backup would only lose writes; move it without --from-backup")
	}
	i := slices.IndexFunc(backups, func(b backup.Backup) bool { return sets.New(b.ClaimNames()...).HasAll(d.Moves...) })
	if i < 0 {
		return fmt.Errorf("no backup that is ready has %s", slice.And(d.Moves))
	}
	e.Backup, e.BackupTime = backups[i].Name, backups[i].Time
	spec := &e.request.Spec
	spec.Claims = backups[i].ClaimNames()
	for _, claim := range spec.Claims {
		spec.Sources = append(spec.Sources, v1alpha1.Source{Claim: claim, BackupUID: string(backups[i].UID)})
	}
	return nil
}

// checkNextPods leaves behind the running replicas of a workload whose next pod admission would refuse.
// It reports whether the user has the right to find out.
func (c *evacuateCommand) checkNextPods(ctx context.Context, s *state.State, planned []*evacuee) (allowed bool) {
	byWorkload := map[kube.Ref][]*evacuee{}
	for _, e := range planned {
		if pod := s.Pod(e.Namespace, e.Pod); kube.Serving(pod) {
			workload := kube.Ref{Namespace: e.Namespace, Name: kube.Workload(pod)}
			byWorkload[workload] = append(byWorkload[workload], e)
		}
	}
	var denied atomic.Bool
	var checks errgroup.Group
	checks.SetLimit(createsAtOnce)
	for _, replicas := range byWorkload {
		checks.Go(func() error {
			allowed, err := c.dryRunNextPod(ctx, s, s.Pod(replicas[0].Namespace, replicas[0].Pod))
			denied.CompareAndSwap(false, !allowed)
			for _, e := range replicas {
				if err != nil {
					e.stay(err.Error())
				}
			}
			return nil
		})
	}
	_ = checks.Wait() // each error is its replicas' reason
	return !denied.Load()
}
