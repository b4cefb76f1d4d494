// Package cli holds the commands of kubectl-platter. They read the cluster
// and the cloud, leave the reasoning to other packages, and print the result.
package cli

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/version"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/cloud/gce"
)

// The first three exit codes are those of diff and kubectl diff.
const (
	exitClear     = 0
	exitFound     = 1
	exitFailure   = 2
	exitUnchecked = 3
)

// errFound ends a command that did its work and has printed something that needs attention.
var errFound = errors.New("something needs attention")

// options are shared by all commands.
type options struct {
	genericiooptions.IOStreams
	kube            *genericclioptions.ConfigFlags
	project         string
	computeEndpoint string
	driverName      string
	allNamespaces   bool
	output          format
	// The clients are nil until they are needed, unless an Option sets them.
	kubeClient  client.Client
	cloudClient *gce.Client
	clientGiven bool
}

// Run executes a command line, whose first word is the program's name, and returns the exit code.
func Run(ctx context.Context, args []string, streams genericiooptions.IOStreams, with ...Option) int {
	o := &options{IOStreams: streams, kube: genericclioptions.NewConfigFlags(true)}
	for _, apply := range with {
		apply(o)
	}
	root := newRootCommand(o)
	root.SetArgs(args[1:])
	// kubectl completes a plugin's arguments by running kubectl_complete-NAME, which can be a link to this program.
	if strings.HasPrefix(filepath.Base(args[0]), "kubectl_complete-") {
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, args[1:]...))
	}
	switch err := root.ExecuteContext(ctx); {
	case err == nil:
		return exitClear
	case errors.Is(err, errFound):
		return exitFound
	case errors.Is(err, errUnchecked):
		return exitUnchecked
	default:
		_, _ = fmt.Fprintln(streams.ErrOut, "error:", err)
		return exitFailure
	}
}

func newRootCommand(o *options) *cobra.Command {
	root := &cobra.Command{
		Use:   "kubectl-platter",
		Short: "Grow, back up, restore, move and troubleshoot PVCs on Compute Engine disks",
		Example: `  # Say why PVCs and pods are stuck, in every namespace
  kubectl platter doctor -A

  # See what would be stranded without a zone
  kubectl platter drain-check --zone us-central1-a`,
		Annotations:       map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl platter"},
		Version:           version.String(),
		SilenceUsage:      true,
		SilenceErrors:     true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		PersistentPreRunE: func(*cobra.Command, []string) error { return o.validate() },
	}
	root.SetIn(o.In)
	root.SetOut(o.Out)
	root.SetErr(o.ErrOut)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	flags := root.PersistentFlags()
	o.kube.AddFlags(flags)
	flags.StringVar(&o.project, "project", "",
		"A Google Cloud project to look for disks in, in addition to those that the nodes and PVs name.")
	flags.StringVar(&o.computeEndpoint, "compute-endpoint", "", "Scheme and host of the Compute API, if not Google's.")
	flags.StringVar(&o.driverName, "driver-name", cloud.DefaultDriverName,
		"The name under which the driver is installed.")
	root.AddCommand(
		newAdoptCommand(o),
		newDisksCommand(o),
		newDoctorCommand(o),
		newDrainCheckCommand(o),
		newEvacuateCommand(o),
		newMoveCommand(o),
		newRestoreCommand(o),
		newResizeCommand(o),
		newSnapshotCommand(o),
		newSnapshotsCommand(o),
	)
	completeFlag(root, "namespace", o.completeNames(namespaces))
	completeFlag(root, "context", o.completeContexts)
	return root
}

func (o *options) validate() error {
	o.project = strings.ToLower(strings.TrimSpace(o.project))
	if o.project != "" && !cloud.ValidProject(o.project) {
		return fmt.Errorf("--project %.80q is not a project's ID; gcloud projects list shows them", o.project)
	}
	return nil
}

func (o *options) addAllNamespacesFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&o.allNamespaces, "all-namespaces", "A", false, "Look in every namespace.")
}

// namespace is that of -n or of the current context, or "" with -A.
func (o *options) namespace() (string, error) {
	if o.allNamespaces {
		return "", nil
	}
	if *o.kube.Namespace != "" {
		return tidy(*o.kube.Namespace), nil
	}
	namespace, _, err := o.kube.ToRawKubeConfigLoader().Namespace()
	return namespace, err
}

// foundIf ends a command with exit code 1 if found, and otherwise with 0.
func foundIf(found bool) error {
	if found {
		return errFound
	}
	return nil
}

// namespaceOrAll is for commands that, like kubectl drain, cover every namespace unless -n names one.
func (o *options) namespaceOrAll() string {
	if o.allNamespaces {
		return ""
	}
	return tidy(*o.kube.Namespace)
}
