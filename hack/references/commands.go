package main

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/platter-csi/platter/internal/cli"
)

// targets matches the ways in which a usage line spells out what the page calls TARGET.
var targets = regexp.MustCompile(`pvc/NAME \| pod/NAME \| statefulset/NAME|\(pvc\|pod\|statefulset\)/NAME`)

// pluginCommands explains a flag once, at the end, if several commands have it with the same meaning.
func pluginCommands(context.Context) (string, error) {
	root := cli.Commands()
	commands, uses := subcommands(root), map[string]int{}
	for _, cmd := range commands {
		for _, flag := range flagsOf(cmd.LocalFlags()) {
			uses[flagItem(flag)]++
		}
	}
	var page strings.Builder
	var shared []string
	for _, cmd := range commands {
		usage := strings.TrimSuffix(targets.ReplaceAllString(cmd.UseLine(), "TARGET"), " [flags]")
		fmt.Fprintf(&page, "## %s\n\n`%s`\n\n%s.", strings.TrimPrefix(cmd.CommandPath(), root.CommandPath()+" "),
			strings.ReplaceAll(usage, "(TARGET)", "TARGET"), cmd.Short)
		var own, names []string
		for _, flag := range flagsOf(cmd.LocalFlags()) {
			if item := flagItem(flag); uses[item] == 1 {
				own = append(own, item)
			} else {
				shared, names = append(shared, item), append(names, "--"+flag.Name)
			}
		}
		if len(names) > 0 {
			fmt.Fprintf(&page, " It takes %s.", code(names...))
		}
		page.WriteString("\n\n")
		if len(own) > 0 {
			page.WriteString(strings.Join(own, "") + "\n")
		}
	}
	slices.Sort(shared)
	return fmt.Sprintf("%s## Shared flags\n\n%s\nEvery command takes these:\n\n%s",
		&page, strings.Join(slices.Compact(shared), ""), globalFlags(root)), nil
}

// globalFlags leaves out kubectl's own.
func globalFlags(root *cobra.Command) string {
	kubectl := pflag.NewFlagSet("kubectl", pflag.ContinueOnError)
	genericclioptions.NewConfigFlags(true).AddFlags(kubectl)
	var items strings.Builder
	for _, flag := range flagsOf(root.PersistentFlags()) {
		if kubectl.Lookup(flag.Name) == nil {
			items.WriteString(flagItem(flag))
		}
	}
	return items.String()
}

func subcommands(parent *cobra.Command) (all []*cobra.Command) {
	for _, cmd := range parent.Commands() {
		if !cmd.Hidden {
			all = append(append(all, cmd), subcommands(cmd)...)
		}
	}
	return all
}

func flagsOf(set *pflag.FlagSet) (flags []*pflag.Flag) {
	set.VisitAll(func(flag *pflag.Flag) { flags = append(flags, flag) })
	return flags
}

func flagItem(flag *pflag.Flag) string {
	name, usage := code("--"+flag.Name), flag.Usage
	if flag.Shorthand != "" {
		name += ", " + code("-"+flag.Shorthand)
	}
	if !slices.Contains([]string{"", "false", "[]"}, flag.DefValue) {
		usage += " The default is " + code(flag.DefValue) + "."
	}
	return fmt.Sprintf("- %s: %s\n", name, usage)
}
