package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/platter-csi/platter/internal/drain"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state"
)

type drainCheck struct {
	*options
	nodes, movableClasses []string
	zone, selector        string
}

type drainResult struct {
	drain.Report
	Unchecked []string `json:"unchecked"`
}

func newDrainCheckCommand(o *options) *cobra.Command {
	c := &drainCheck{options: o}
	cmd := &cobra.Command{
		Use:   "drain-check [--node N | --zone Z | --selector S]",
		Short: "Say what would become of the pods with volumes if nodes were removed",
		Long: `Say what would become of the pods with volumes if nodes were removed: each fits elsewhere,
needs a new node, is stranded, or is unknown. With no nodes named, judge the pods that wait for a node now.
Nothing is changed. Like kubectl drain it covers all namespaces; -n narrows the list of pods.

Exits with 0 if every pod can be evicted and fits with its data, 1 if not, and 2 on an error.`,
		Example: `  # Drain a node only if nothing gets stuck
  kubectl platter drain-check --node pool-1-abcd && kubectl drain pool-1-abcd --ignore-daemonsets

  # Which disks would have to move for a zone to be given up?
  kubectl platter drain-check --zone us-central1-a --movable-class balanced`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("unexpected argument %.80q; name a node with --node", args[0])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := c.clean(cmd.Flags().Changed); err != nil {
				return err
			}
			return c.run(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&c.nodes, "node", nil, "Remove this node. Can be repeated.")
	flags.StringVar(&c.zone, "zone", "", "Remove every node of this zone, and add none there.")
	flags.StringVarP(&c.selector, "selector", "l", "", "Remove the nodes with these labels, such as a node pool.")
	flags.StringSliceVar(&c.movableClasses, "movable-class", nil, "Let the volumes of this storage class follow their pods. Can be repeated.")
	cmd.MarkFlagsMutuallyExclusive("node", "zone", "selector")
	completeFlag(cmd, "node", o.completeNames(nodes))
	completeFlag(cmd, "zone", o.completeZones)
	completeFlag(cmd, "movable-class", o.completeNames(storageClasses))
	o.addAllNamespacesFlag(cmd)
	o.addOutputFlag(cmd)
	return cmd
}

// clean takes names as people type them, and as kubectl get -o name prints them.
func (c *drainCheck) clean(given func(flag string) bool) error {
	name := func(text string) string {
		return strings.ToLower(strings.TrimSpace(text[strings.LastIndex(text, "/")+1:]))
	}
	c.zone, c.selector = name(c.zone), strings.TrimSpace(c.selector)
	for _, names := range [][]string{c.nodes, c.movableClasses} {
		for i := range names {
			names[i] = name(names[i])
		}
	}
	// An unset variable in a script must not turn the check into another that passes.
	if (given("node") && len(c.nodes) == 0) || (given("zone") && c.zone == "") || (given("selector") && c.selector == "") {
		return errors.New("--node, --zone and --selector need a value; leave them out to check the pods that are Pending now")
	}
	return nil
}

func (c *drainCheck) run(ctx context.Context) error {
	selector, err := labels.Parse(c.selector)
	if err != nil {
		return fmt.Errorf("--selector: %w", err)
	}
	s, unchecked, err := c.load(ctx)
	if err != nil {
		return err
	}
	scenario, err := c.scenario(s, selector)
	if err != nil {
		return err
	}
	result := drainResult{drain.Simulate(s, scenario), orEmpty(unchecked)}
	if namespace := *c.kube.Namespace; namespace != "" && !c.allNamespaces {
		if err := checkNamespace(s, namespace); err != nil {
			return err
		}
		result.Pods = slices.DeleteFunc(result.Pods, func(o drain.Outcome) bool { return o.Namespace != namespace })
	}
	if err := c.print(result, func(p *page) { p.drain(result) }); err != nil {
		return err
	}
	return foundIf(!result.Clear())
}

// scenario refuses names that match nothing: a typing error would pass as a safe drain.
func (c *drainCheck) scenario(s *state.State, selector labels.Selector) (drain.Scenario, error) {
	scenario := drain.Scenario{Nodes: c.nodes, Zone: c.zone, MovableClasses: c.movableClasses}
	var zones []string
	for i := range s.Nodes {
		node := &s.Nodes[i]
		zones = append(zones, kube.NodeZone(node))
		if c.selector != "" && selector.Matches(labels.Set(node.Labels)) {
			scenario.Nodes = append(scenario.Nodes, node.Name)
		}
	}
	for _, name := range c.nodes {
		if s.Node(name) == nil {
			return scenario, fmt.Errorf("there is no node %.80q; kubectl get nodes lists them", name)
		}
	}
	for _, name := range c.movableClasses {
		if !s.HasClass(name) {
			return scenario, fmt.Errorf("there is no storage class %.80q; kubectl get storageclasses lists them", name)
		}
	}
	switch {
	case c.zone != "" && !slices.Contains(zones, c.zone):
		return scenario, fmt.Errorf("no node is in zone %.80q; the nodes are in %s. Without --zone, the pods that are already Pending are checked",
			c.zone, cmp.Or(strings.Join(withPrefix(zones, ""), ", "), "no zone"))
	case c.selector != "" && len(scenario.Nodes) == 0:
		return scenario, fmt.Errorf("no node matches %.200q; kubectl get nodes --show-labels shows their labels", c.selector)
	}
	scenario.Pending = c.zone == "" && len(scenario.Nodes) == 0
	return scenario, nil
}

func (p *page) drain(result drainResult) {
	rows := [][]string{{"NAMESPACE", "POD", "VERDICT", "DETAIL"}}
	moves := [][]string{{"NAMESPACE", "CLAIM", "FROM", "TO", "DATA"}}
	counts := map[drain.Verdict]int{}
	for _, o := range result.Pods {
		counts[o.Verdict]++
		rows = append(rows, []string{o.Namespace, o.Pod, string(o.Verdict), detail(o)})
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

func detail(o drain.Outcome) string {
	var parts []string
	switch o.Verdict {
	case drain.Fits:
		parts = append(parts, "for example on "+o.Node)
	case drain.NeedsNode:
		parts = append(parts, "needs a new node in "+cmp.Or(o.Zone, "the cluster"))
	}
	if len(o.Moves) > 0 {
		parts = append(parts, "takes "+count(len(o.Moves), "move"))
	}
	if o.Reason != "" {
		parts = append(parts, o.Reason)
	}
	if o.Contested {
		parts = append(parts, "it competes for room, so the order of evictions matters")
	}
	if o.Blocked != "" {
		parts = append(parts, "EVICTION BLOCKED: "+o.Blocked)
	}
	return strings.Join(parts, "; ")
}
