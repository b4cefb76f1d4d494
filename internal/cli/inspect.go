package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/internal/usage"
)

// The values of --skip.
const (
	skipCloud = "cloud"
	skipUsage = "usage"
)

// errUnchecked ends a command that found nothing wrong, but could not read everything.
var errUnchecked = errors.New("something was not checked")

// inspector is shared by doctor and disks, which read the cluster, the cloud and the kubelets.
type inspector struct {
	*options
	skip []string
}

// inspection is what they read. Each string of unchecked names something that could not be read, and why.
type inspection struct {
	*state.State
	usage     usage.Report
	unchecked []string
}

func (c *inspector) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringSliceVar(&c.skip, "skip", nil,
		"What to leave out: cloud (the disks in Compute Engine), usage (how full the volumes are), or both.")
	completeFlag(cmd, "skip", cobra.FixedCompletions([]string{skipCloud, skipUsage}, cobra.ShellCompDirectiveNoFileComp))
	c.addAllNamespacesFlag(cmd)
	c.addOutputFlag(cmd)
}

// inspect asks the kubelets about the pods that choose returns, while the cloud's disks are being listed.
func (c *inspector) inspect(
	ctx context.Context, extra state.Kind, choose func(*state.State) ([]*corev1.Pod, error),
) (result inspection, err error) {
	for i := range c.skip {
		if c.skip[i] = tidy(c.skip[i]); c.skip[i] != skipCloud && c.skip[i] != skipUsage {
			return result, fmt.Errorf("--skip takes %s and %s, not %.40q", skipCloud, skipUsage, c.skip[i])
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s, finish, err := c.startLoad(ctx, extra, !slices.Contains(c.skip, skipCloud))
	if err != nil {
		return result, err
	}
	pods, err := choose(s)
	if err == nil && !slices.Contains(c.skip, skipUsage) {
		result.usage, err = c.measure(ctx, s, pods)
	}
	if err != nil {
		cancel()
		_, _, _ = finish() // only to release what it holds
		return result, err
	}
	result.State, result.unchecked, err = finish()
	result.unchecked = orEmpty(append(result.unchecked, result.usage.Unchecked...))
	return result, errors.Join(err, ctx.Err())
}

func (c *inspector) measure(ctx context.Context, s *state.State, pods []*corev1.Pod) (usage.Report, error) {
	config, err := c.restConfig()
	if err != nil {
		return usage.Report{}, err
	}
	core, err := typedcorev1.NewForConfig(config)
	if err != nil {
		return usage.Report{}, err
	}
	return usage.Measure(ctx, core.RESTClient(), s, pods), nil
}

// outcome gives the exit code. What was found counts for more than what could not be checked.
func (i inspection) outcome(found bool) error {
	if !found && len(i.unchecked) > 0 {
		return errUnchecked
	}
	return foundIf(found)
}

// checkNamespace keeps a mistyped namespace from passing as a healthy one. "" is all of them.
func checkNamespace(s *state.State, namespace string) error {
	if namespace == "" || slices.ContainsFunc(s.Namespaces, func(n corev1.Namespace) bool { return n.Name == namespace }) {
		return nil
	}
	return fmt.Errorf("there is no namespace %q; kubectl get namespaces lists them", namespace)
}
