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
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/platter-csi/platter/internal/inventory"
)

const none = "<none>"

type disksResult struct {
	Disks      []inventory.Entry `json:"disks"`
	Zones      []inventory.Total `json:"zones"`
	Namespaces []inventory.Total `json:"namespaces"`
	Unchecked  []string          `json:"unchecked"`
}

func newDisksCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "disks",
		Short: "List the cloud's disks with their claims and pods, and find leaked ones",
		Long: `List the cloud's disks with their claims and pods, and find leaked ones. Nothing is deleted.
Disks that belong to no namespace here, such as another cluster's, are listed with -A.

Exits with 1 if a listed disk is leaked or missing, 0 if none is, and 2 on an error.`,
		Example: `  # Every disk of the project, with totals by zone and namespace
  kubectl platter disks -A

  # The IDs of the leaked ones
  kubectl platter disks -A -o json | jq -r '.disks[] | select(.use == "leaked").id'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.disks(cmd.Context()) },
	}
	o.addAllNamespacesFlag(cmd)
	o.addOutputFlag(cmd)
	return cmd
}

func (o *options) disks(ctx context.Context) error {
	namespace, err := o.namespace()
	if err != nil {
		return err
	}
	s, unchecked, err := o.load(ctx)
	if err != nil {
		return err
	}
	entries := inventory.List(s)
	all := len(entries)
	entries = slices.DeleteFunc(entries, func(e inventory.Entry) bool { return namespace != "" && e.Namespace != namespace })
	// A namespace that was deleted can still have disks.
	if err := checkNamespace(s, namespace); err != nil && len(entries) == 0 {
		return err
	}
	zones, namespaces := inventory.Totals(entries)
	result := disksResult{orEmpty(entries), orEmpty(zones), orEmpty(namespaces), orEmpty(unchecked)}
	err = o.print(result, func(p *page) {
		p.inventory(result, s.Now)
		if others := all - len(entries); others > 0 {
			p.line("\nNot shown: %s outside namespace %s; add -A.", count(others, "disk"), namespace)
		}
		p.notChecked(unchecked)
	})
	return cmp.Or(err, foundIf(slices.ContainsFunc(entries, func(e inventory.Entry) bool { return e.Use == inventory.Leaked || e.Use == inventory.Missing })))
}

func (p *page) inventory(result disksResult, now time.Time) {
	if len(result.Disks) == 0 {
		p.line("No disks found.")
		return
	}
	rows := [][]string{{"NAMESPACE", "CLAIM", "USE", "SIZE", "TYPE", "ZONES", "AGE", "DISK", "DETAIL"}}
	for _, e := range result.Disks {
		age := "<unknown>"
		if !e.Created.IsZero() {
			age = duration.HumanDuration(max(now.Sub(e.Created), 0))
		}
		rows = append(rows, []string{
			cmp.Or(e.Namespace, none), cmp.Or(e.Claim, none), string(e.Use), gib(e.SizeGiB), cmp.Or(e.Type, "<unknown>"),
			cmp.Or(strings.Join(e.Zones, ","), "<unknown>"), age, e.Name, diskDetail(e),
		})
	}
	p.table(rows)
	p.totals("ZONE", result.Zones)
	p.totals("NAMESPACE", result.Namespaces)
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
