package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/backup"
	"github.com/platter-csi/platter/internal/state"
)

const (
	backupPollInterval = 300 * time.Millisecond
	// backupStalledAfter is several times what a cut takes.
	backupStalledAfter = 30 * time.Second
	concurrentBackups  = 16
)

type snapshotCommand struct {
	consent
	name, class string
	wait        bool
	// recoveryInstalled means that a retained backup will be deleted when its snapshot object is.
	recoveryInstalled bool
}

func newSnapshotCommand(o *options) *cobra.Command {
	c := &snapshotCommand{consent: consent{options: o}}
	cmd := &cobra.Command{
		Use:   "snapshot (pvc|pod|statefulset)/NAME... [--name NAME]",
		Short: "Back up replicas, each at one instant",
		Long: `Take one backup of each replica: a snapshot of all its PVCs at the same instant.
The pods go on running, so the command does not ask first. It waits until the
backups are stored outside their zone. Running it again with the same name
takes only those that are missing.`,
		Example: `  kubectl platter snapshot statefulset/db --name before-upgrade
  kubectl platter snapshot pod/db-0 --wait=false`,
		RunE: func(cmd *cobra.Command, args []string) error { return c.run(cmd.Context(), args) },
	}
	cmd.Flags().StringVar(&c.name, "name", "", "The backup's name. By default it is made from the time.")
	cmd.Flags().StringVar(&c.class, "class", "",
		"The VolumeGroupSnapshotClass or, for a replica with one PVC, the VolumeSnapshotClass, if not the chart's.")
	cmd.Flags().BoolVar(&c.wait, "wait", true, "Wait for the upload. If false, return as soon as the disks are cut.")
	c.addFlags(cmd)
	return cmd
}

func (c *snapshotCommand) run(ctx context.Context, args []string) error {
	if c.name = tidy(c.name); c.name == "" {
		c.name = time.Now().UTC().Format("manual-20060102-150405")
	}
	if err := backup.CheckName(c.name); err != nil {
		return err
	}
	plans, foreign, err := c.plan(ctx, args)
	if err != nil {
		return err
	}
	c.yes = true
	proceed, err := c.propose(ctx, plans, func(p *page) { p.backupPlans(plans, foreign) })
	if !proceed {
		return err
	}
	backups, err := c.take(ctx, plans)
	if err != nil {
		return fmt.Errorf("%w; run the command again with --name %s for the rest", err, c.name)
	}
	if backups, err = c.follow(ctx, backups); err != nil {
		return err
	}
	refused := slices.ContainsFunc(backups, func(b backup.Backup) bool { return b.Refused })
	unretained := slices.ContainsFunc(backups, func(b backup.Backup) bool { return !b.Retained() })
	switch {
	case refused:
		c.say("Kubernetes goes on trying. To stop that: kubectl platter snapshots delete %s -n %s",
			c.name, plans[0].Namespace)
	case unretained && c.recoveryInstalled:
		c.say("The recovery controller has not retained the backup, and you may not. " +
			"Until the controller runs again, deleting the namespace deletes the backup.")
	case unretained:
		c.say("Without the recovery controller, deleting the namespace deletes the backup.")
	}
	if err := c.print(listedBackups(backups), nil); err != nil {
		return err
	}
	return foundIf(refused || (unretained && c.recoveryInstalled))
}

// plan refuses all replicas if one cannot be backed up, since a StatefulSet is restored as a whole.
func (c *snapshotCommand) plan(ctx context.Context, args []string) (plans []backup.Plan, foreign []string, err error) {
	targets, err := c.targets(args)
	if err != nil {
		return nil, nil, err
	}
	s, err := c.loadWorkloads(ctx, state.Volumes|state.Moves, targets[0].Namespace)
	if err != nil {
		return nil, nil, err
	}
	c.recoveryInstalled = s.Served(state.Moves)
	replicas, err := s.Replicas(targets...)
	if err != nil {
		return nil, nil, err
	}
	readPV := s.Volume
	if s.Unread[state.Volumes] != nil {
		readPV = func(string) *corev1.PersistentVolume { return nil }
	}
	units, foreign := backup.Selection{State: s, Driver: c.driverName, PV: readPV}.Units(replicas)
	if len(units) == 0 && len(foreign) == 0 {
		return nil, nil, errors.New("there is nothing to back up: an ephemeral volume ends with its pod")
	} else if len(units) == 0 {
		return nil, nil, fmt.Errorf("there is nothing to back up: %s is not the driver of PVC %s",
			c.driverName, strings.Join(foreign, ", "))
	}
	classes, err := backup.ReadClasses(ctx, c.kubeClient, c.driverName, tidy(c.class))
	if err != nil {
		return nil, nil, err
	}
	for _, unit := range units {
		plan, err := backup.NewPlan(backup.Record{Name: c.name}, unit, classes)
		if err != nil {
			return nil, nil, fmt.Errorf("cannot back up %s: %w", unit.Replica, err)
		}
		plans = append(plans, plan)
	}
	return plans, foreign, nil
}

func (p *page) backupPlans(plans []backup.Plan, foreign []string) {
	rows := [][]string{{"BACKUP", "REPLICA", "PVCS"}}
	for _, plan := range plans {
		rows = append(rows, []string{plan.Name, plan.Replica, strings.Join(plan.ClaimNames(), ",")})
	}
	p.table(rows)
	if len(foreign) > 0 {
		p.line("%s PVC %s, of another driver.", p.paint(yellow, "Left out:"), strings.Join(foreign, ", "))
	}
	p.line("")
}

func (c *snapshotCommand) take(ctx context.Context, plans []backup.Plan) ([]backup.Backup, error) {
	backups := make([]backup.Backup, len(plans))
	var group errgroup.Group
	group.SetLimit(concurrentBackups)
	for i, plan := range plans {
		group.Go(func() (err error) {
			if backups[i], err = plan.Take(ctx, c.kubeClient); err != nil {
				return fmt.Errorf("back up %s: %w", plan.Replica, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	for _, b := range backups {
		if b.Cut {
			c.say("%s: has a backup of this name already, which is not taken again", b.Replica)
		}
	}
	return backups, nil
}

// follow prints each change of state, and returns the backups once there is no more to wait for.
func (c *snapshotCommand) follow(ctx context.Context, backups []backup.Backup) ([]backup.Backup, error) {
	said := map[types.UID]string{}
	stalled := time.After(backupStalledAfter)
	start, lastWaiting := time.Now(), time.Now()
	for {
		waiting, begun := false, false
		for _, b := range backups {
			if text := backupProgress(b); text != said[b.UID] {
				c.say("%s: %s", b.Replica, text)
				said[b.UID] = text
			}
			begun = begun || b.Cut || b.Problem != ""
			if !b.Ready && !b.Refused && (c.wait || !b.Cut) {
				waiting, lastWaiting = true, time.Now()
			}
		}
		retained := c.retain(ctx, backups)
		if !waiting && (retained || time.Since(lastWaiting) > answerPatience) {
			return backups, nil
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("stopped waiting; the backup goes on, and --name %s follows it again", c.name)
		case <-stalled:
			if !begun {
				c.say("Nothing has been cut yet; %s.", backup.StalledAdvice)
			}
		// An upload can take hours, and then needs fewer reads.
		case <-time.After(min(backupPollInterval+time.Since(start)/100, 5*time.Second)):
		}
		if err := refreshBackups(ctx, c.kubeClient, backups); err != nil {
			return nil, err
		}
	}
}

// retain does at once what the recovery controller would, since that may be down. It reports whether all was done.
func (c *snapshotCommand) retain(ctx context.Context, backups []backup.Backup) (done bool) {
	done = true
	for _, b := range backups {
		if c.recoveryInstalled && b.Cut && !b.Retained() {
			done = false
			_ = backup.Retain(ctx, c.kubeClient, b) // a user who may not write contents waits for the controller
		}
	}
	return done
}

func backupProgress(b backup.Backup) string {
	switch cut := b.Time.UTC().Format(time.RFC3339); {
	case b.Ready:
		return "ready, as of " + cut
	case b.Problem != "":
		return b.Problem
	case b.Cut:
		return "cut at " + cut + ", uploading"
	}
	return ""
}

func refreshBackups(ctx context.Context, reader client.Reader, backups []backup.Backup) error {
	found, err := backup.Find(ctx, reader, backups[0].Namespace, backups[0].Name)
	if err != nil {
		return err
	}
	byUID := map[types.UID]backup.Backup{}
	for _, b := range found {
		byUID[b.UID] = b
	}
	for i, b := range backups {
		if backups[i] = byUID[b.UID]; backups[i].Object == nil {
			return fmt.Errorf("backup %s of %s was deleted", b.Name, b.Replica)
		}
	}
	return nil
}
