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
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/backup"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state"
)

type restoreCommand struct {
	moveRunner
	from, fromNamespace, toZone, toClass string
}

func newRestoreCommand(o *options) *cobra.Command {
	c := &restoreCommand{moveRunner: moveRunner{consent: consent{options: o}}}
	cmd := &cobra.Command{
		Use:   "restore (pvc/NAME | pod/NAME | statefulset/NAME)... --from BACKUP",
		Short: "Put a backup back under the same PVC names",
		Long: `Restore a backup of a replica or of a whole StatefulSet. The new disks are made while
the pods run, so they are down only for a restart. A StatefulSet is stopped as a whole.
The replaced disks are kept: end the restore with "move finish" or "move abort".
Needs the recovery controller.`,
		Example: `  kubectl platter restore statefulset/db --from before-upgrade
  kubectl platter move finish statefulset/db

  # Clone production into staging, or bring back a deleted namespace
  kubectl platter restore statefulset/db -n staging --from nightly --from-namespace shop

  # Out of a zone that is down
  kubectl platter restore pod/db-0 --from nightly --to-zone us-central1-b`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: o.completeTarget(replicaKinds...),
		RunE:              func(cmd *cobra.Command, args []string) error { return c.run(cmd.Context(), args) },
	}
	flags := cmd.Flags()
	flags.StringVar(&c.from, "from", "", "The backup's name, as kubectl platter snapshots lists it.")
	flags.StringVar(&c.fromNamespace, "from-namespace", "", "The namespace of the backup, which may have been deleted.")
	flags.StringVar(&c.toZone, "to-zone", "", "The zone of the new disks, if not that of the old ones.")
	flags.StringVar(&c.toClass, "to-class", "", "The StorageClass of the new disks, if not that of the old ones.")
	completeFlag(cmd, "from-namespace", o.completeNames(namespaces))
	completeFlag(cmd, "to-zone", o.completeZones)
	completeFlag(cmd, "to-class", o.completeNames(storageClasses))
	c.addFlags(cmd)
	return cmd
}

func (c *restoreCommand) run(ctx context.Context, args []string) error {
	targets, err := c.targets(args)
	if err != nil {
		return err
	} else if c.from = tidy(c.from); c.from == "" {
		return errors.New("name the backup with --from; kubectl platter snapshots lists them")
	}
	namespace := targets[0].Namespace
	c.fromNamespace = cmp.Or(tidy(c.fromNamespace), namespace)
	cluster, err := c.client()
	if err != nil {
		return err
	}
	backups, err := backup.Find(ctx, cluster, c.fromNamespace, c.from)
	if err != nil {
		return err
	}
	result, planner, err := c.startPlan(ctx, namespace, targets...)
	if err != nil {
		return err
	}
	if result.unread != nil {
		return result.unread
	}
	planner.Backups = map[string]backup.Backup{}
	for _, target := range targets {
		restores, err := c.match(result.workloads, target, backups)
		if err != nil {
			return err
		}
		spec := v1alpha1.VolumeMoveSpec{ToZone: tidy(c.toZone), ToClass: tidy(c.toClass)}
		for _, r := range restores {
			if _, taken := planner.Backups[string(r.UID)]; !taken {
				planner.Backups[string(r.UID)] = r.Backup
				r.addTo(&spec)
				result.Notes = append(result.Notes, r.describe())
			}
		}
		if len(spec.Claims) == 0 {
			continue // an earlier target has the same replica
		}
		if err := result.add(planner, c.newMove(namespace, spec)); err != nil {
			return err
		}
	}
	return c.proposeAndRestore(ctx, cluster, result)
}

func (c *restoreCommand) proposeAndRestore(ctx context.Context, cluster client.Client, result *movesResult) error {
	s, namespace := result.workloads, result.Moves[0].Move.Namespace
	missing := s.Loaded(state.Namespaces) &&
		!slices.ContainsFunc(s.Namespaces, func(n corev1.Namespace) bool { return n.Name == namespace })
	if missing {
		result.Notes = append(result.Notes, "Namespace "+namespace+" is created. A backup has only the PVCs: "+
			"apply your manifests once this command has ended.")
	}
	if agreed, err := c.proposeMoves(ctx, result); !agreed {
		return err
	}
	if missing {
		if err := cluster.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}); err != nil {
			return err
		}
	}
	return c.carryOut(ctx, result)
}

// replicaRestore is a backup with the replica that gets it.
type replicaRestore struct {
	backup.Backup
	replica string
}

// addTo gives TEMPLATE-POD of the backup to TEMPLATE-POD of the replica.
func (r replicaRestore) addTo(spec *v1alpha1.VolumeMoveSpec) {
	for _, name := range r.ClaimNames() {
		source := v1alpha1.Source{Claim: name, BackupUID: string(r.UID)}
		if prefix, ok := strings.CutSuffix(name, r.Replica); ok && r.replica != r.Replica {
			source.Claim, source.SourceClaim = prefix+r.replica, name
		}
		spec.Claims, spec.Sources = append(spec.Claims, source.Claim), append(spec.Sources, source)
	}
}

func (r replicaRestore) describe() string {
	return fmt.Sprintf("%s gets the data that %s/%s had at %s, %s ago.", r.replica, r.Namespace, r.Replica,
		r.Time.Local().Format(time.DateTime+" MST"), since(metav1.NewTime(r.Time)))
}

// match returns the backups of a target's replicas. It goes by names, since the target need not exist.
func (c *restoreCommand) match(s *state.State, target kube.Ref, backups []backup.Backup) ([]replicaRestore, error) {
	var all, matching []replicaRestore
	var names []string
	for _, b := range backups {
		// Of two backups of one name and replica, the newer comes first.
		if slices.Contains(names, b.Replica) {
			continue
		}
		names, all = append(names, b.Replica), append(all, replicaRestore{b, b.Replica})
		if isBackupOf(b, target) {
			matching = append(matching, replicaRestore{b, b.Replica})
		}
	}
	if len(matching) == 0 && c.fromNamespace != target.Namespace {
		matching = renamed(all, target)
	}
	if len(matching) == 0 {
		return nil, fmt.Errorf("backup %s of namespace %s has nothing for %s/%s; it has %s",
			c.from, c.fromNamespace, target.Kind, target.Name, strings.Join(names, ", "))
	}
	for _, r := range matching {
		if !r.Ready {
			return nil, fmt.Errorf("backup %s of %s is not ready: %s", r.Name, r.Replica, r.State())
		}
	}
	return matching, checkWholeSet(s, target, matching)
}

// renamed gives a backup of another namespace to a target of another name, if there is only one way to do that.
func renamed(all []replicaRestore, target kube.Ref) []replicaRestore {
	if target.Kind != kube.KindStatefulSet {
		if len(all) != 1 || (target.Kind == kube.KindClaim && !slices.Equal(all[0].ClaimNames(), []string{all[0].Replica})) {
			return nil
		}
		return []replicaRestore{{all[0].Backup, target.Name}}
	}
	first, _, _ := splitPodName(all[0].Replica)
	for i, r := range all {
		set, ordinal, ok := splitPodName(r.Replica)
		if !ok || set != first {
			return nil
		}
		all[i].replica = target.Name + "-" + ordinal
	}
	return all
}

// checkWholeSet refuses to restore a StatefulSet if one of its replicas would keep newer data.
func checkWholeSet(s *state.State, target kube.Ref, restores []replicaRestore) error {
	set := s.StatefulSet(target.Namespace, target.Name)
	if target.Kind != kube.KindStatefulSet || set == nil {
		return nil
	}
	for _, m := range s.Members(set) {
		hasData := slices.ContainsFunc(m.ClaimNames(), func(name string) bool { return s.Claim(set.Namespace, name) != nil })
		if hasData && !slices.ContainsFunc(restores, func(r replicaRestore) bool { return r.replica == m.Pod() }) {
			return fmt.Errorf("the backup has nothing for %s, whose newer data the restored replicas would meet; "+
				"scale the StatefulSet down and delete that replica's PVCs, or restore single pods", m.Pod())
		}
	}
	return nil
}
