package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/platter-csi/platter/internal/cli"
)

func pluginCommands(context.Context) (string, error) {
	var page strings.Builder
	addCommands(&page, cli.Commands())
	return strings.TrimSuffix(page.String(), "\n"), nil
}

func addCommands(page *strings.Builder, parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		if cmd.Hidden {
			continue
		}
		name := strings.TrimPrefix(cmd.CommandPath(), cmd.Root().CommandPath()+" ")
		fmt.Fprintf(page, "## %s\n\n```text\n%s\n\n%s\n", name, cmp.Or(cmd.Long, cmd.Short+"."), cmd.UseLine())
		if flags := cmd.LocalFlags().FlagUsagesWrapped(120); flags != "" {
			fmt.Fprintf(page, "\n%s", flags)
		}
		if cmd.Example != "" {
			fmt.Fprintf(page, "\n%s\n", cmd.Example)
		}
		page.WriteString("```\n\n")
		addCommands(page, cmd)
	}
}
