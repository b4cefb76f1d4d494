package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/platter-csi/platter/internal/drain"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state"
)

type drainCheck struct {
	*options
	nodeFlags
	movableClasses []string
	scaleDown      bool
	utilization    float64
}

type drainResult struct {
	drain.Report
	Unchecked []string `json:"unchecked"`
}

func newDrainCheckCommand(o *options) *cobra.Command {
	c := &drainCheck{options: o}
	cmd := &cobra.Command{
		Use:   "drain-check [--node N | --zone Z | --selector S | --scale-down]",
		Short: "Say what would become of the pods with volumes if nodes were removed",
		Long: `Say what would become of the pods with volumes if nodes were removed: each fits elsewhere,
needs a new node, is stranded, or is unknown. With no nodes named, check the pods that wait for a node now.
Nothing is changed. Like kubectl drain it covers all namespaces; -n narrows the list of pods.

Exits with 0 if every pod can be evicted and fits with its data, 1 if not, and 2 on an error.`,
		Example: `  # Drain a node only if nothing gets stuck
  kubectl platter drain-check --node pool-1-abcd && kubectl drain pool-1-abcd --ignore-daemonsets

  # Which disks would have to move for a zone to be given up?
  kubectl platter drain-check --zone us-central1-a --movable-class balanced

  # Which nodes does the autoscaler keep only because of a disk?
  kubectl platter drain-check --scale-down`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if c.scaleDown {
				return c.runScaleDown(cmd.Context())
			}
			return c.run(cmd.Context())
		},
	}
	c.addTo(cmd, o, "Remove")
	flags := cmd.Flags()
	flags.StringSliceVar(&c.movableClasses, "movable-class", nil,
		"Let the volumes of this StorageClass follow their pods. Can be repeated.")
	flags.BoolVar(&c.scaleDown, "scale-down", false,
		"List the nodes that an autoscaler cannot remove only because of a disk's zone. Exits with 1 if there are any.")
	flags.Float64Var(&c.utilization, "utilization", drain.DefaultUtilization,
		"With --scale-down, the requested share of a node below which the autoscaler would remove it.")
	for _, other := range []string{"node", "zone", "selector", "movable-class"} {
		cmd.MarkFlagsMutuallyExclusive("scale-down", other)
	}
	completeFlag(cmd, "movable-class", o.completeNames(storageClasses))
	o.addAllNamespacesFlag(cmd)
	o.addOutputFlag(cmd)
	return cmd
}

func (c *drainCheck) run(ctx context.Context) error {
	s, namespace, unchecked, err := c.loadFor(ctx)
	if err != nil {
		return err
	}
	scenario, err := c.scenario(s)
	if err != nil {
		return err
	}
	scenario.Pending = c.empty()
	for _, class := range c.movableClasses {
		if !s.HasClass(objectName(class)) {
			return fmt.Errorf("there is no StorageClass %.80q; kubectl get storageclasses lists them", class)
		}
		scenario.MovableClasses = append(scenario.MovableClasses, objectName(class))
	}
	if err := checkZoneHasNodes(s, c.zone); err != nil {
		return err
	}
	result := drainResult{drain.Simulate(s, scenario), orEmpty(unchecked)}
	if namespace != "" {
		result.Pods = slices.DeleteFunc(result.Pods, func(o drain.Outcome) bool { return o.Namespace != namespace })
	}
	err = c.print(result, func(p *page) { p.drain(result) })
	return cmp.Or(err, foundIf(!result.Clear()))
}

// checkZoneHasNodes keeps a typing error from passing as a safe drain.
func checkZoneHasNodes(s *state.State, zone string) error {
	var zones []string
	for i := range s.Nodes {
		zones = append(zones, kube.NodeZone(&s.Nodes[i]))
	}
	if zone == "" || slices.Contains(zones, zone) {
		return nil
	}
	return fmt.Errorf("no node is in zone %.80q; the nodes are in %s. "+
		"Without --zone, the pods that are Pending are checked",
		zone, cmp.Or(strings.Join(withPrefix(zones, ""), ", "), "no zone"))
}

func (p *page) drain(result drainResult) {
	rows := [][]string{{"NAMESPACE", "POD", "VERDICT", "DETAIL"}}
	moves := [][]string{{"NAMESPACE", "PVC", "FROM", "TO", "DATA"}}
	counts := map[drain.Verdict]int{}
	for _, o := range result.Pods {
		counts[o.Verdict]++
		rows = append(rows, []string{o.Namespace, o.Pod, string(o.Verdict), o.Detail()})
		for _, m := range o.Moves {
			data := "moves with the disk"
			if m.LeavesData {
				data = "LEFT BEHIND: pod " + o.Pod + " starts empty"
			}
			moves = append(moves, []string{o.Namespace, m.Claim, strings.Join(m.From, ","), m.ToZone, data})
		}
	}
	for _, table := range [][][]string{rows, moves} {
		if len(table) > 1 {
			p.table(table)
			p.line("")
		}
	}
	subject := "Pending now"
	if len(result.RemovedNodes) > 0 {
		subject = "Without " + count(len(result.RemovedNodes), "node")
	}
	p.line("%s: %s", subject, p.drainSummary(result.Report, counts))
	for _, n := range result.NewNodes {
		p.line("Add %s like %s in %s.", count(n.Count, "node"), n.Like, cmp.Or(n.Zone, "the cluster"))
		if n.Spare > 0 {
			p.line("  Spare among them: %d, needed only if the scheduler fills one node after another.", n.Spare)
		}
	}
	if result.OthersWaiting > 0 {
		p.line("The nodes that stay also lack room for %s without volumes.", count(result.OthersWaiting, "pod"))
	}
	p.notChecked(result.Unchecked)
}

func (p *page) drainSummary(report drain.Report, counts map[drain.Verdict]int) string {
	var parts []string
	for _, verdict := range []drain.Verdict{drain.Fits, drain.NeedsNode, drain.Stranded, drain.Unknown} {
		if counts[verdict] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[verdict], verdict))
		}
	}
	switch summary := count(len(report.Pods), "pod") + " with volumes (" + strings.Join(parts, ", ") + ")."; {
	case len(parts) == 0:
		return p.paint(green, "no pod with a volume is affected.")
	case report.Clear():
		return p.paint(green, summary)
	default:
		return p.paint(red, summary)
	}
}
