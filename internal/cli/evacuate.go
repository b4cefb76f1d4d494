package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"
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

type evacuateCommand struct {
	consent
	nodeFlags
	ownersPaused, fromBackup, wait bool
}

func newEvacuateCommand(o *options) *cobra.Command {
	c := &evacuateCommand{consent: consent{options: o}}
	cmd := &cobra.Command{
		Use:   "evacuate (--zone Z | --node N | --selector S)",
		Short: "Move the disks that tie pods to a zone or to some nodes",
		Long: `Plan moves as drain-check does, and create them all. The recovery controller runs
workloads side by side, each one replica at a time, also if this command is interrupted.
Every namespace is covered unless -n names one. Nothing is cordoned or drained.

Exits with 1 if a pod or PVC stays behind, 0 if none does, and 2 on an error.`,
		Example: `  kubectl platter evacuate --zone us-central1-a --dry-run
  kubectl platter evacuate -l cloud.google.com/gke-nodepool=old -n db

  # The zone is dead: go on from the last backups, and give up what was written since
  kubectl platter evacuate --zone us-central1-a --from-backup`,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	c.addTo(cmd, o, "Leave")
	flags := cmd.Flags()
	flags.BoolVar(&c.ownersPaused, "owners-paused", false, ownersPausedUsage)
	flags.BoolVar(&c.fromBackup, "from-backup", false,
		"Restore each replica from its last backup, without asking anything of the zone. The old disks are kept.")
	flags.BoolVar(&c.wait, "wait", true, "Show the progress until the pods are back.")
	o.addAllNamespacesFlag(cmd)
	c.addFlags(cmd)
	return cmd
}

// evacuationAction is what becomes of a replica.
type evacuationAction string

const (
	needsNoMove evacuationAction = "none"
	toBeMoved   evacuationAction = "move"
	underWay    evacuationAction = "under-way"
	moved       evacuationAction = "moved"
	staysBehind evacuationAction = "stays"
)

type evacuationResult struct {
	Replicas  []*evacuee `json:"replicas"`
	Unchecked []string   `json:"unchecked"`
}

// evacuee is one replica of an evacuation.
type evacuee struct {
	Namespace string           `json:"namespace"`
	Pod       string           `json:"pod,omitempty"`
	Claims    []string         `json:"claims"`
	Action    evacuationAction `json:"action"`
	ToZone    string           `json:"toZone,omitempty"`
	// Reason says why the replica stays.
	Reason string `json:"reason,omitempty"`
	// Regional are the PVCs whose disks have one of their two copies in a zone that is being left.
	Regional   []string  `json:"regional,omitempty"`
	Backup     string    `json:"backup,omitempty"`
	BackupTime time.Time `json:"backupTime,omitzero"`
	// VolumeMove is set once there is one.
	VolumeMove string `json:"volumeMove,omitempty"`

	request *v1alpha1.VolumeMove
}

func (r evacuationResult) with(action evacuationAction) []*evacuee {
	return slices.DeleteFunc(slices.Clone(r.Replicas), func(e *evacuee) bool { return e.Action != action })
}

func (c *evacuateCommand) run(ctx context.Context) error {
	result, err := c.plan(ctx)
	if err != nil {
		return err
	}
	showPlan := func(p *page) { p.evacuation(result) }
	if len(result.with(toBeMoved)) == 0 {
		c.yes = true // there is nothing to agree to
	}
	agreed, err := c.propose(ctx, result, showPlan)
	if err != nil {
		return err
	}
	if agreed {
		if err := c.carryOut(ctx, result); err != nil {
			return err
		}
	}
	return foundIf(len(result.with(staysBehind)) > 0)
}

func (c *evacuateCommand) plan(ctx context.Context) (result evacuationResult, err error) {
	if c.empty() {
		return result, errors.New("name what to leave, with --zone, --node or --selector")
	}
	if c.fromBackup && c.zone == "" {
		return result, errors.New("--from-backup is for a zone that is dead; name it with --zone")
	}
	s, namespace, unchecked, err := c.loadFor(ctx)
	if err != nil {
		return result, err
	}
	scenario, err := c.scenario(s)
	if err != nil {
		return result, err
	}
	if c.zone != "" && !drain.KnownZone(s, c.zone) {
		return result, fmt.Errorf("the cluster has no node and no PV in zone %.80q; "+
			"kubectl platter disks -A shows where its disks are", c.zone)
	}
	backups, err := c.lastBackups(ctx, namespace)
	if err != nil {
		return result, err
	}
	result = evacuationResult{Replicas: []*evacuee{}, Unchecked: orEmpty(unchecked)}
	begun := sets.Set[kube.Ref]{}
	for _, e := range evacuationsUnderWay(s, namespace) {
		result.Replicas = append(result.Replicas, e)
		for _, claim := range e.Claims {
			begun.Insert(s.ReplicaOfClaim(e.Namespace, claim).Ref())
		}
	}
	for _, d := range drain.Evacuate(s, scenario, namespace) {
		if !begun.Has(d.Ref()) {
			result.Replicas = append(result.Replicas, c.planReplica(s, d, backups))
		}
	}
	return result, nil
}

// evacuationsUnderWay finds the moves of an earlier run, which this one follows and must not create again.
func evacuationsUnderWay(s *state.State, namespace string) (found []*evacuee) {
	for i := range s.Moves {
		move := &s.Moves[i]
		ours := move.Labels[v1alpha1.CreatedByLabel] == v1alpha1.ByEvacuate
		over := move.Status.Phase == v1alpha1.Moved || move.Status.Phase.Final()
		if ours && !over && (namespace == "" || move.Namespace == namespace) {
			found = append(found, &evacuee{
				Namespace: move.Namespace, Pod: move.Status.Replica.Pod, Claims: move.Spec.Claims,
				Action: underWay, ToZone: move.Spec.ToZone, VolumeMove: move.Name,
			})
		}
	}
	return found
}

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
	e.Reason = d.Stays
	switch {
	case e.Reason != "":
	case len(d.Moves) > 0:
		e.Action, e.ToZone, e.request = toBeMoved, d.ToZone, c.newMove(d.Namespace, d.Moves, d.ToZone)
		if err := c.completeRequest(s, d, e, backups); err != nil {
			e.Reason = err.Error()
		}
	// An outage does not call for this: the pod can run, and the copy catches up when its zone is back.
	case len(d.Regional) > 0 && c.zone != "" && !c.fromBackup && !c.zoneIsDown(s):
		c.planRegional(s, d, e)
	}
	if e.Reason != "" {
		e.Action, e.ToZone = staysBehind, ""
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
		e.Reason = err.Error()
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

func (p *page) evacuation(result evacuationResult) {
	if len(result.Replicas) > 0 {
		rows := [][]string{{"NAMESPACE", "POD", "PVCS", "PLAN"}}
		for _, e := range result.Replicas {
			rows = append(rows, []string{e.Namespace, cmp.Or(e.Pod, "-"), strings.Join(e.Claims, ","), e.describe()})
		}
		p.table(rows)
		p.line("")
	}
	switch planned := result.with(toBeMoved); {
	case len(planned) > 0 && planned[0].Backup != "":
		p.line("%s", p.paint(red, count(len(planned), "replica")+" will lack all that was written after the backup."))
		p.line("The old disks are kept until you finish each move.")
	case len(planned) > 0:
		p.line("%s, side by side, but one replica of a workload at a time and within its PodDisruptionBudget.",
			count(len(planned), "move"))
		p.line("Each pod is down for a snapshot and a restore; kubectl platter move --dry-run estimates how long.")
		p.line("The old disks are kept until you finish each move.")
	case len(result.with(underWay)) == 0:
		p.line("There is nothing to move.")
	}
	p.notChecked(result.Unchecked)
}

func (e *evacuee) describe() string {
	switch {
	case e.Action == staysBehind:
		return "STAYS: " + e.Reason
	case e.Action == underWay:
		return "is on its way to " + e.ToZone + ", by move " + e.VolumeMove
	case e.Backup != "":
		age := duration.HumanDuration(time.Since(e.BackupTime))
		return fmt.Sprintf("is restored in %s from backup %s, which is %s old", e.ToZone, e.Backup, age)
	case e.Action == toBeMoved && len(e.Regional) > 0:
		return "moves to regional disks in " + e.ToZone + " and a third zone"
	case e.Action == toBeMoved:
		return "moves to " + e.ToZone
	case len(e.Regional) > 0:
		return "needs no move, but the regional disk of " + slice.And(e.Regional) + " keeps a copy in the zone"
	}
	return "needs no move: it fits on another node with its disks where they are"
}
