package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/platter-csi/platter/internal/drain"
	"github.com/platter-csi/platter/internal/state"
)

// nodeFlags choose the nodes that a command takes away.
type nodeFlags struct {
	nodes          []string
	zone, selector string
}

// addTo takes the verb with which the flags' help begins.
func (f *nodeFlags) addTo(cmd *cobra.Command, o *options, verb string) {
	flags := cmd.Flags()
	flags.StringSliceVar(&f.nodes, "node", nil, verb+" this node. Can be repeated.")
	flags.StringVar(&f.zone, "zone", "", verb+" every node of this zone, and add none there.")
	flags.StringVarP(&f.selector, "selector", "l", "", verb+" the nodes with these labels, such as a node pool.")
	cmd.MarkFlagsMutuallyExclusive("node", "zone", "selector")
	completeFlag(cmd, "node", o.completeNames(nodes))
	completeFlag(cmd, "zone", o.completeZones)
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return fmt.Errorf("unexpected argument %.80q; name a node with --node", args[0])
		}
		return f.clean(cmd.Flags().Changed)
	}
}

// objectName takes a name as people type it, and as kubectl get -o name prints it.
func objectName(text string) string { return tidy(text[strings.LastIndex(text, "/")+1:]) }

func (f *nodeFlags) clean(given func(flag string) bool) error {
	f.zone, f.selector = objectName(f.zone), strings.TrimSpace(f.selector)
	for i := range f.nodes {
		f.nodes[i] = objectName(f.nodes[i])
	}
	// An unset variable in a script must not turn the command into another that passes.
	if (given("node") || given("zone") || given("selector")) && f.empty() {
		return errors.New("--node, --zone and --selector need a value")
	}
	if _, err := labels.Parse(f.selector); err != nil {
		return fmt.Errorf("--selector: %w", err)
	}
	return nil
}

func (f *nodeFlags) empty() bool { return len(f.nodes) == 0 && f.zone == "" && f.selector == "" }

// scenario refuses nodes and selectors that match nothing, or a typing error would pass as a success.
func (f *nodeFlags) scenario(s *state.State) (drain.Scenario, error) {
	scenario := drain.Scenario{Nodes: f.nodes, Zone: f.zone}
	for _, name := range f.nodes {
		if s.Node(name) == nil {
			return scenario, fmt.Errorf("there is no node %.80q; kubectl get nodes lists them", name)
		}
	}
	if f.selector == "" {
		return scenario, nil
	}
	selector, _ := labels.Parse(f.selector) // clean has checked it
	for i := range s.Nodes {
		if selector.Matches(labels.Set(s.Nodes[i].Labels)) {
			scenario.Nodes = append(scenario.Nodes, s.Nodes[i].Name)
		}
	}
	if len(scenario.Nodes) == 0 {
		return scenario, fmt.Errorf("no node matches %.200q; kubectl get nodes --show-labels shows their labels", f.selector)
	}
	return scenario, nil
}

// loadFor reads the cluster for a command that covers every namespace unless -n names one, and returns that name.
func (o *options) loadFor(ctx context.Context) (s *state.State, namespace string, unchecked []string, err error) {
	if s, unchecked, err = o.load(ctx); err != nil {
		return nil, "", nil, err
	}
	namespace = o.namespaceOrAll()
	exists := slices.ContainsFunc(s.Namespaces, func(n corev1.Namespace) bool { return n.Name == namespace })
	if namespace != "" && !exists {
		return nil, "", nil, fmt.Errorf("there is no namespace %.80q; kubectl get namespaces lists them", namespace)
	}
	return s, namespace, unchecked, nil
}
