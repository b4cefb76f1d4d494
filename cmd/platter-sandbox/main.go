// Command platter-sandbox runs the real driver on an emulated Compute Engine.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/platter-csi/platter/internal/sandbox"
	"github.com/platter-csi/platter/internal/sandbox/demo"
	"github.com/platter-csi/platter/internal/version"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/pkg/emulator/guest"
)

// interrupted is the status that shells give a program that Ctrl-C ended.
const interrupted = 130

func main() {
	sandbox.RunServiceIfAsked()
	root := &cobra.Command{
		Use:               "platter-sandbox",
		Short:             "Run the real driver on an emulated Compute Engine, without a cloud account or a cluster",
		Example:           "  platter-sandbox demo",
		Version:           version.String(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(demoCommand(), serveCommand(),
		faultCommand("break", "Begin a fault in a running sandbox or test cluster", true),
		faultCommand("mend", "End a fault in a running sandbox or test cluster", false))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	// Otherwise piping into head would end the program before it has tidied up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	switch err := root.ExecuteContext(ctx); {
	case err != nil && ctx.Err() != nil:
		os.Exit(interrupted)
	case err != nil:
		fmt.Fprintln(os.Stderr, "\nplatter-sandbox:", err)
		os.Exit(1)
	}
}

func demoCommand() *cobra.Command {
	var files []string
	var zones string
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Provision and attach some claims, and show their disks",
		Long: `Provision and attach some claims, and show their disks. As root on Linux, also
format a disk, write to it, move it to another node and read it back.

Exits with 1 if a claim would not work.`,
		Example: `  platter-sandbox demo
  platter-sandbox demo -f class.yaml -f statefulset.yaml
  kubectl get storageclass -o yaml | platter-sandbox demo -f -`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("unexpected argument %q; put -f before each file", args[0])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			options := demo.Options{NoGuests: guest.Isolate(guest.Loopback), Out: cmd.OutOrStdout()}
			if cmd.Flags().Changed("zones") {
				if options.Zones, err = params.ParseZones(zones); err != nil {
					return fmt.Errorf("--zones: %w", err)
				}
			}
			if options.Manifests, err = read(cmd.Context(), files); err != nil {
				return err
			}
			return demo.Run(cmd.Context(), options)
		},
	}
	cmd.Flags().StringArrayVarP(&files, "filename", "f", nil,
		"YAML or JSON with StorageClasses, VolumeAttributesClasses, PVCs or StatefulSets. "+
			"- is standard input. May be repeated.")
	cmd.Flags().StringVar(&zones, "zones", "",
		"Zones in which the cluster has nodes, with commas between. "+
			"By default, those that a class names, or three in us-central1.")
	return cmd
}

func read(ctx context.Context, files []string) (*demo.Manifests, error) {
	// Reading a terminal cannot be cancelled, and there is nothing to tidy up yet.
	defer context.AfterFunc(ctx, func() { os.Exit(interrupted) })()
	var manifests demo.Manifests
	if len(files) == 0 {
		return &manifests, manifests.Read("the sample", strings.NewReader(demo.Sample))
	}
	for _, name := range files {
		file, err := io.NopCloser(os.Stdin), error(nil)
		if name == "-" {
			name = "standard input"
		} else if file, err = os.Open(name); err != nil {
			return nil, err
		}
		err = manifests.Read(name, file)
		_ = file.Close() // it was only read
		if err != nil {
			return nil, err
		}
	}
	return &manifests, nil
}

func serveCommand() *cobra.Command {
	var slow bool
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Stay up and print the endpoints, for csi-sanity, grpcurl or a Compute client",
		Long: `Run the emulator, the controller and one node service until Ctrl-C, and print
their endpoints. The driver logs to standard error. Mounting needs root on Linux.`,
		Example: "  sudo platter-sandbox serve --realistic-latency",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// Clients have to reach the sockets, and Isolate makes TMPDIR private.
			config := sandbox.Config{
				SocketParent: os.TempDir(),
				Log:          cmd.ErrOrStderr(),
				Cloud:        emulator.Config{AssumeReferences: true},
			}
			if slow {
				config.Cloud.Latency = emulator.RealisticLatency()
			}
			return sandbox.Serve(cmd.Context(), config, guest.Isolate(guest.HostNetwork), cmd.OutOrStdout())
		},
	}
	cmd.Flags().BoolVar(&slow, "realistic-latency", false,
		"Take as long as the real service does, instead of answering at once.")
	return cmd
}
