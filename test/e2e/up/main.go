//go:build e2e

// Command up keeps a test cluster running until it gets SIGTERM. When the
// cluster is ready, it writes the environment that reaches it to the file named by its argument.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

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
	cluster.Run(cluster.ForPeople(), func(c *cluster.Cluster) int {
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
	environment, err := c.ShellEnvironment()
	if err != nil {
		return err
	}
	fmt.Printf(greeting, cluster.WorkloadImage, c.CloudURL, c.LogDir())
	return os.WriteFile(environmentFile, []byte(strings.Join(environment, "\n")+"\n"), 0o600)
}
