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
	"github.com/platter-csi/platter/internal/drain"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/slice"
	"github.com/platter-csi/platter/internal/state"
)

type evacuateCommand struct {
	consent
	nodeFlags
	ownersPaused, skipPodCheck, fromBackup, wait bool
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
	flags.BoolVar(&c.skipPodCheck, "skip-pod-check", false, skipPodCheckUsage)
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
	if !c.skipPodCheck && !c.checkNextPods(ctx, s, result.with(toBeMoved)) {
		result.Unchecked = append(result.Unchecked, podsUnchecked)
	}
	return result, nil
}

func (e *evacuee) stay(reason string) { e.Action, e.ToZone, e.Reason = staysBehind, "", reason }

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
