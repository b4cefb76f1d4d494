package cli

import (
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
)

// Commands returns the tree of commands, from which the reference page is written.
func Commands() *cobra.Command {
	return newRootCommand(&options{kube: genericclioptions.NewConfigFlags(true)})
}
