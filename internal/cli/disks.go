package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/platter-csi/platter/internal/backup"
	"github.com/platter-csi/platter/internal/inventory"
	"github.com/platter-csi/platter/internal/state"
)

const (
	none    = "<none>"
	unknown = "<unknown>"
)

type disksResult struct {
	Disks      []inventory.Entry `json:"disks"`
	Zones      []inventory.Total `json:"zones"`
	Namespaces []inventory.Total `json:"namespaces"`
	Unchecked  []string          `json:"unchecked"`
}

func newDisksCommand(o *options) *cobra.Command {
	c := &inspector{options: o}
	cmd := &cobra.Command{
		Use:   "disks",
		Short: "List the cloud's disks with their PVCs, their pods and how full they are, and find leaked ones",
		Long: `List the cloud's disks with their PVCs, their pods and how full they are, and find leaked ones.
Nothing is deleted. Disks that belong to no namespace here, such as another cluster's, are listed with -A.

Exits with 1 if a listed disk is leaked or missing, with 3 if none is but something could not be
checked, with 2 on an error, and otherwise with 0.`,
		Example: `  # Every disk of the project, with its rates, its last backup and how long it has been idle
  kubectl platter disks -A -o wide

  # The IDs of the leaked ones
  kubectl platter disks -A -o json | jq -r '.disks[] | select(.use == "leaked").id'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.disks(cmd.Context()) },
	}
	c.addFlags(cmd)
	c.allowWide(cmd)
	return cmd
}

func (c *inspector) disks(ctx context.Context) error {
	namespace, err := c.namespace()
	if err != nil {
		return err
	}
	var extra state.Kind
	if c.output != "" {
		extra = state.Snapshots
	}
	read, err := c.inspect(ctx, extra, func(s *state.State) (pods []*corev1.Pod, _ error) {
		for i := range s.Pods {
			if namespace == "" || s.Pods[i].Namespace == namespace {
				pods = append(pods, &s.Pods[i])
			}
		}
		return pods, nil
	})
	if err != nil {
		return err
	}
	entries := inventory.List(read.State)
	all := len(entries)
	entries = slices.DeleteFunc(entries, func(e inventory.Entry) bool {
		return namespace != "" && e.Namespace != namespace
	})
	// A namespace that was deleted can still have disks.
	if err := checkNamespace(read.State, namespace); err != nil && len(entries) == 0 {
		return err
	}
	inventory.AddUsage(entries, read.State, read.usage)
	if c.output != "" {
		backups, err := backup.List(ctx, c.kubeClient, namespace)
		if err != nil {
			read.unchecked = append(read.unchecked, fmt.Sprintf("the backups (%v)", err))
		}
		inventory.AddBackups(entries, read.State, backups)
	}
	zones, namespaces := inventory.Totals(entries)
	result := disksResult{orEmpty(entries), orEmpty(zones), orEmpty(namespaces), read.unchecked}
	err = c.print(result, func(p *page) {
		p.inventory(result, read.Now, c.output == formatWide)
		if others := all - len(entries); others > 0 {
			p.line("\nNot shown: %s outside namespace %s; add -A.", count(others, "disk"), namespace)
		}
		p.notChecked(read.unchecked)
	})
	if err != nil {
		return err
	}
	return read.outcome(slices.ContainsFunc(entries, func(e inventory.Entry) bool {
		return e.Use == inventory.Leaked || e.Use == inventory.Missing
	}))
}

func (p *page) inventory(result disksResult, now time.Time, wide bool) {
	if len(result.Disks) == 0 {
		p.line("No disks found.")
		return
	}
	ago := func(then time.Time, never string) string {
		if then.IsZero() {
			return never
		}
		return duration.HumanDuration(max(now.Sub(then), 0))
	}
	heading := []string{"NAMESPACE", "CLAIM", "USE", "SIZE", "FULL", "TYPE", "ZONES", "AGE"}
	if wide {
		heading = append(heading, "IOPS", "THROUGHPUT", "LAST-BACKUP", "IDLE")
	}
	rows := [][]string{append(heading, "DISK", "DETAIL")}
	for _, e := range result.Disks {
		row := []string{
			cmp.Or(e.Namespace, none), cmp.Or(e.Claim, none), string(e.Use), gib(e.SizeGiB), howFull(e),
			cmp.Or(e.Type, unknown), cmp.Or(strings.Join(e.Zones, ","), unknown), ago(e.Created, unknown),
		}
		if wide {
			row = append(row, rate(e.IOPS, ""), rate(e.ThroughputMiB, "Mi/s"), ago(e.LastBackup, none), ago(e.IdleSince, "-"))
		}
		rows = append(rows, append(row, e.Name, diskDetail(e)))
	}
	p.table(rows)
	p.totals("ZONE", result.Zones)
	p.totals("NAMESPACE", result.Namespaces)
}

// howFull shows the inodes only where they will run out first.
func howFull(e inventory.Entry) string {
	switch u := e.Usage; {
	case u == nil:
		return "-"
	case u.InodesPercent() > u.BytesPercent():
		return fmt.Sprintf("%d%%,inodes:%d%%", u.BytesPercent(), u.InodesPercent())
	default:
		return fmt.Sprintf("%d%%", u.BytesPercent())
	}
}

func rate(provisioned int64, unit string) string {
	if provisioned == 0 {
		return "-"
	}
	return strconv.FormatInt(provisioned, 10) + unit
}

func diskDetail(e inventory.Entry) string {
	var parts []string
	if len(e.Pods) > 0 {
		parts = append(parts, "pod "+e.Pods[0])
	}
	if len(e.Pods) > 1 {
		parts[0] += fmt.Sprintf(" and %d more", len(e.Pods)-1)
	}
	if e.Note != "" {
		parts = append(parts, e.Note)
	}
	if !e.Verified {
		parts = append(parts, "not checked")
	}
	return strings.Join(parts, "; ")
}

func (p *page) totals(heading string, totals []inventory.Total) {
	rows := [][]string{{heading, "DISKS", "SIZE", "UNUSED"}}
	for _, t := range totals {
		rows = append(rows, []string{cmp.Or(t.Name, none), strconv.Itoa(t.Disks), gib(t.SizeGiB), gib(t.UnusedGiB)})
	}
	p.line("")
	p.table(rows)
}

func gib(size int64) string { return strconv.FormatInt(size, 10) + "Gi" }
