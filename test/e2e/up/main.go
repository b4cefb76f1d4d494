//go:build e2e

// Command up keeps a test cluster running until it gets SIGTERM. When the
// cluster is ready, it writes the environment that reaches it to the file named by its argument.
package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/platter-csi/platter/internal/sandbox/faults"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

const greeting = `The cluster is up: node-a1 and node-a2 in us-central1-a, and node-b1 in us-central1-b.
Platter's controllers run on node-a1, and go down with it.
Its network is private, so commands reach it through test/e2e/run:

  test/e2e/run exec kubectl get pods --all-namespaces
  test/e2e/run exec kubectl platter doctor --all-namespaces
  test/e2e/run exec kubectl apply -f test/e2e/postgres/statefulset.yaml
  test/e2e/run exec platter-sandbox break zone us-central1-b
  test/e2e/run exec        # a shell with kubectl, kubectl-platter, platter-sandbox and helm
  test/e2e/run down        # take the cluster down

Claims can use the class "standard". Nothing can be pulled, so give pods the image
%s, which has this machine's tools.
The emulated Compute API is at %s, and the logs are in %s.
`

func main() {
	options := cluster.Options{
		Recovery: true,
		Plugin:   true,
		Values:   []string{"storageClasses.standard.parameters.type=pd-balanced"},
	}
	cluster.Run(options, func(c *cluster.Cluster) int {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		if err := announce(c, os.Args[1]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1
		}
		<-ctx.Done()
		return 0
	})
}

func announce(c *cluster.Cluster, environmentFile string) error {
	// A wrapper comes first on the PATH, so that the plugin asks the emulator without being told to.
	state := filepath.Dir(c.Kubeconfig)
	plugin, err := exec.LookPath("kubectl-platter")
	if err != nil {
		return err
	}
	// It serves until the program ends.
	if _, err := c.Faults.Serve(state); err != nil {
		return err
	}
	wrapper := fmt.Appendf(nil, "#!/bin/sh\nexec '%s' --compute-endpoint=%s \"$@\"\n", plugin, c.CloudURL)
	environment := fmt.Appendf(nil, "PATH=%s:%s\n", state, os.Getenv("PATH"))
	environment = fmt.Appendf(environment, "%s=%s\n", faults.SocketVariable, faults.Socket(state))
	for _, name := range []string{"KUBECONFIG", "KUBECACHEDIR", "GCE_METADATA_HOST"} {
		environment = fmt.Appendf(environment, "%s=%s\n", name, os.Getenv(name))
	}
	fmt.Printf(greeting, cluster.WorkloadImage, c.CloudURL, c.LogDir())
	if err := os.WriteFile(filepath.Join(state, "kubectl-platter"), wrapper, 0o755); err != nil {
		return err
	}
	return os.WriteFile(environmentFile, environment, 0o600)
}
