//go:build e2e

package cluster

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/platter-csi/platter/internal/sandbox/faults"
)

// ForPeople describes the cluster of make cluster, on which the manual's commands run.
func ForPeople() Options {
	return Options{
		Recovery: true,
		Plugin:   true,
		Sandbox:  true,
		Values: []string{
			// A mounted ext4 grows only with CAP_SYS_RESOURCE, which this machine may not give the nodes.
			"storageClasses.standard.parameters.type=pd-balanced", "storageClasses.standard.parameters.fstype=xfs",
			"recovery.failOver=true", "recovery.namespaces={shop}", "recovery.storageClasses={regional}",
		},
	}
}

// ShellEnvironment returns the variables with which kubectl, helm, the plugin and platter-sandbox reach the cluster.
func (c *Cluster) ShellEnvironment() ([]string, error) {
	state := filepath.Dir(c.Kubeconfig)
	plugin, err := exec.LookPath("kubectl-platter")
	if err != nil {
		return nil, err
	}
	// It serves until the program ends.
	if _, err := c.Faults.Serve(state); err != nil {
		return nil, err
	}
	environment := []string{"PATH=" + state + ":" + os.Getenv("PATH"), faults.SocketVariable + "=" + faults.Socket(state)}
	for _, name := range []string{"KUBECONFIG", "KUBECACHEDIR", "GCE_METADATA_HOST"} {
		environment = append(environment, name+"="+os.Getenv(name))
	}
	// A wrapper comes first on the PATH, so that the plugin asks the emulator without being told to.
	wrapper := fmt.Appendf(nil, "#!/bin/sh\nexec '%s' --compute-endpoint=%s \"$@\"\n", plugin, c.CloudURL)
	return environment, os.WriteFile(filepath.Join(state, "kubectl-platter"), wrapper, 0o755)
}
