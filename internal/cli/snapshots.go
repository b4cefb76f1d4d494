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
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/backup"
	"github.com/platter-csi/platter/internal/kube"
)

func newSnapshotsCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "snapshots [(pvc|pod|statefulset)/NAME...]",
		Short: "List backups",
		Long: `List the backups of each replica, newest first. With the right to list snapshot
contents, this includes the backups of a namespace that has been deleted.`,
		Example: `  kubectl platter snapshots statefulset/db
  kubectl platter snapshots -A`,
		Args: cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			backups, err := o.findBackups(cmd.Context(), args)
			if err != nil {
				return err
			}
			listed := listedBackups(backups)
			return o.print(listed, func(p *page) { p.backups(listed, o.allNamespaces) })
		},
	}
	o.addAllNamespacesFlag(cmd)
	o.addOutputFlag(cmd)
	cmd.AddCommand(newSnapshotsDeleteCommand(o))
	return cmd
}

// findBackups goes by the names in the backups' records, so the targets need not exist any more.
func (o *options) findBackups(ctx context.Context, args []string) ([]backup.Backup, error) {
	namespace, err := o.namespace()
	if err != nil {
		return nil, err
	}
	kubeClient, err := o.client()
	if err != nil {
		return nil, err
	}
	if len(args) == 0 {
		return backup.List(ctx, kubeClient, namespace)
	}
	targets, err := o.targets(args)
	if err != nil {
		return nil, err
	}
	// The backup of a pod that is no StatefulSet's is named after its first PVC.
	for _, target := range targets {
		var pod corev1.Pod
		key := client.ObjectKey{Namespace: namespace, Name: target.Name}
		if target.Kind == kube.KindPod && kubeClient.Get(ctx, key, &pod) == nil {
			for _, claim := range kube.ClaimNames(&pod) {
				targets = append(targets, kube.Ref{Kind: kube.KindClaim, Name: claim})
			}
		}
	}
	backups, err := backup.List(ctx, kubeClient, namespace)
	return slices.DeleteFunc(backups, func(b backup.Backup) bool {
		return !slices.ContainsFunc(targets, func(target kube.Ref) bool { return isBackupOf(b, target) })
	}), err
}

func isBackupOf(b backup.Backup, target kube.Ref) bool {
	return namesPod(target, b.Replica) || (target.Kind == kube.KindClaim && slices.Contains(b.ClaimNames(), target.Name))
}

// listedBackup is a backup as -o prints it.
type listedBackup struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	Replica   string    `json:"replica"`
	UID       types.UID `json:"uid"`
	Claims    []string  `json:"claims"`
	Time      time.Time `json:"time"`
	Ready     bool      `json:"ready"`
	State     string    `json:"state"`
	Schedule  string    `json:"schedule,omitempty"`
	UsedBy    []string  `json:"usedBy,omitempty"`
	// NamespaceDeleted backups have Expires, unless they are the newest of their replica or their class retains them.
	NamespaceDeleted bool      `json:"namespaceDeleted,omitempty"`
	Expires          time.Time `json:"expires,omitzero"`
}

func listedBackups(backups []backup.Backup) []listedBackup {
	listed, newest := []listedBackup{}, backup.Newest(backups)
	for _, b := range backups {
		entry := listedBackup{
			Namespace: b.Namespace, Name: b.Name, Replica: b.Replica, UID: b.UID, Claims: b.ClaimNames(),
			Time: b.Time.UTC().Truncate(time.Second), Ready: b.Ready, State: b.State(), Schedule: b.Schedule,
			UsedBy: b.Retention.UsedBy, NamespaceDeleted: !b.Retention.Expires.IsZero(),
		}
		if !newest[b.UID] {
			entry.Expires = b.Retention.Expires.UTC()
		}
		listed = append(listed, entry)
	}
	return listed
}

func (b listedBackup) describe() string {
	notes := []string{b.State}
	if len(b.UsedBy) > 0 {
		notes = append(notes, "in use by VolumeMove "+strings.Join(b.UsedBy, ", "))
	}
	switch {
	case !b.Expires.IsZero():
		notes = append(notes, "namespace deleted, expires "+b.Expires.Format(time.DateOnly))
	case b.NamespaceDeleted:
		notes = append(notes, "namespace deleted, kept as the newest")
	}
	return strings.Join(notes, "; ")
}

func (p *page) backups(backups []listedBackup, withNamespace bool) {
	if len(backups) == 0 {
		p.line("No backups found. kubectl platter snapshot takes one.")
		return
	}
	rows := [][]string{{"NAMESPACE", "BACKUP", "REPLICA", "PVCS", "TIME", "SCHEDULE", "STATE"}}
	for _, b := range backups {
		rows = append(rows, []string{
			b.Namespace, b.Name, b.Replica, strings.Join(b.Claims, ","), b.Time.Format(time.RFC3339),
			cmp.Or(b.Schedule, "-"), b.describe(),
		})
	}
	if !withNamespace {
		for i := range rows {
			rows[i] = rows[i][1:]
		}
	}
	p.table(rows)
}

func newSnapshotsDeleteCommand(o *options) *cobra.Command {
	c := &consent{options: o}
	cmd := &cobra.Command{
		Use:   "delete BACKUP [(pvc|pod|statefulset)/NAME...]",
		Short: "Delete a backup",
		Long:  "Delete the backup of this name, of every replica or of those named, with its snapshots in the cloud.",
		Example: `  kubectl platter snapshots delete before-upgrade
  kubectl platter snapshots delete nightly-20270102-0200 pod/db-2 -n deleted-namespace`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return deleteBackups(cmd.Context(), c, tidy(args[0]), args[1:])
		},
	}
	c.addFlags(cmd)
	return cmd
}

func deleteBackups(ctx context.Context, c *consent, name string, targets []string) error {
	backups, err := c.findBackups(ctx, targets)
	if err != nil {
		return err
	}
	listed := listedBackups(backups)
	backups = slices.DeleteFunc(backups, func(b backup.Backup) bool { return b.Name != name })
	if len(backups) == 0 {
		return fmt.Errorf("there is no backup %.80q; kubectl platter snapshots lists them", name)
	}
	for _, b := range backups {
		if usedBy := b.Retention.UsedBy; len(usedBy) > 0 {
			return fmt.Errorf("VolumeMove %s is restoring backup %s of %s; finish or abort it first", usedBy[0], name, b.Replica)
		}
	}
	listed = slices.DeleteFunc(listed, func(b listedBackup) bool { return b.Name != name })
	proceed, err := c.propose(ctx, listed, func(p *page) {
		p.backups(listed, false)
		p.line("\nDeleting cannot be undone.")
	})
	if !proceed {
		return err
	}
	var failures []error
	members := backup.ReadMembers(ctx, c.kubeClient)
	for _, b := range backups {
		if err := backup.Delete(ctx, c.kubeClient, members, b); err != nil {
			failures = append(failures, fmt.Errorf("backup %s of %s: %w", name, b.Replica, err))
		}
	}
	if len(failures) > 0 {
		return errors.Join(failures...)
	}
	return c.print(listed, func(p *page) { p.line("Deleted %s.", count(len(backups), "backup")) })
}
