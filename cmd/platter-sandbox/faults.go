package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/platter-csi/platter/internal/sandbox/faults"
)

const faultsHelp = `

  zone ZONE       The zone's API fails and its nodes are cut off. Their pods go on running.
  stock ZONE      The zone has no capacity for a new disk, or to start a stopped instance.
  instance NAME   The instance loses power.

It acts on this user's platter-sandbox serve or make cluster. If several are
running, set ` + faults.SocketVariable + ` to the socket of one.`

func faultCommand(verb, summary string, broken bool) *cobra.Command {
	return &cobra.Command{
		Use:     verb + " zone ZONE | stock ZONE | instance NAME",
		Short:   summary,
		Long:    summary + "." + faultsHelp,
		Example: "  platter-sandbox " + verb + " zone us-central1-b",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) != 2 {
				return fmt.Errorf("usage: %s", cmd.UseLine())
			}
			return nil
		},
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			// The sandbox finishes a request by itself, so there is nothing to tidy up.
			defer context.AfterFunc(cmd.Context(), func() { os.Exit(interrupted) })()
			clean := func(word string) string { return strings.ToLower(strings.TrimSpace(word)) }
			fault := faults.Fault{Kind: faults.Kind(clean(args[0])), Name: clean(args[1])}
			client, err := faults.Dial()
			if err != nil {
				return err
			}
			defer client.Close()
			current, err := client.Send(faults.Request{Fault: fault, Broken: broken})
			if err != nil {
				return err
			}
			if len(current) == 0 {
				fmt.Fprintln(cmd.OutOrStdout(), "Nothing is broken.")
			}
			for _, fault := range current {
				fmt.Fprintln(cmd.OutOrStdout(), "Broken:", fault)
			}
			return nil
		},
	}
}
