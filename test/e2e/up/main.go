//go:build e2e

// Command up keeps a test cluster running until it gets SIGTERM. When the
// cluster is ready, it writes the environment that reaches it to the file named by its argument.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/platter-csi/platter/test/e2e/cluster"
)

const greeting = `The cluster is up, with nodes node-a1 and node-a2 in us-central1-a and node-b1 in us-central1-b.
Its network is private, so commands reach it through test/e2e/run:

  test/e2e/run exec kubectl get pods --all-namespaces
  test/e2e/run exec kubectl platter disks --compute-endpoint %s
  test/e2e/run exec        # a shell with kubectl, kubectl-platter and helm
  test/e2e/run down        # take the cluster down

Nothing can be pulled: give pods the image %s, which has this machine's tools.
`

func main() {
	options := cluster.Options{Recovery: true, Plugin: true, Values: []string{"storageClasses.standard.parameters.type=pd-balanced"}}
	cluster.Run(options, func(c *cluster.Cluster) int {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		fmt.Printf(greeting, c.CloudURL, cluster.WorkloadImage)
		var environment []byte
		for _, name := range []string{"PATH", "KUBECONFIG", "KUBECACHEDIR", "GCE_METADATA_HOST"} {
			environment = fmt.Appendf(environment, "%s=%s\n", name, os.Getenv(name))
		}
		if err := os.WriteFile(os.Args[1], environment, 0o600); err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1
		}
		<-ctx.Done()
		return 0
	})
}
