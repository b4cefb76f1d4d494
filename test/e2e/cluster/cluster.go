//go:build e2e

// Package cluster runs a real Kubernetes cluster, with the emulator as its
// cloud, inside namespaces that end with the calling program. It needs root.
// Each test package starts one, and any number can share a machine:
//
//	var c *cluster.Cluster
//
//	func TestMain(m *testing.M) {
//		cluster.Run(cluster.Options{}, func(up *cluster.Cluster) int { c = up; return m.Run() })
//	}
package cluster

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/sandbox/faults"
	"github.com/platter-csi/platter/pkg/cloud/gce"
	"github.com/platter-csi/platter/pkg/emulator"
)

// The zones of the emulated region. By default the last two have no nodes.
const (
	ZoneA = "us-central1-a"
	ZoneB = "us-central1-b"
	ZoneC = "us-central1-c"
	ZoneF = "us-central1-f"
)

// The names of the default nodes, which hold their zones' letters.
const (
	NodeA1 = "node-a1"
	NodeA2 = "node-a2"
	NodeB1 = "node-b1"
)

const (
	// The control plane and the emulator listen here, on a bridge with no link to the outside.
	hostAddress = "198.18.0.1"
	startLimit  = 10 * time.Minute
)

// Options says what to start.
type Options struct {
	// ControlPlaneOnly starts no kubelet and no driver. Tests then create a FakeNode for each node.
	ControlPlaneOnly bool
	// Nodes defaults to NodeA1, NodeA2 and NodeB1. The controllers run on the first, so tests may stop the others.
	Nodes []NodeSpec
	// Recovery turns on the chart's recovery controller.
	Recovery bool
	// Plugin puts kubectl-platter on the PATH.
	Plugin bool
	// Sandbox puts platter-sandbox on the PATH.
	Sandbox bool
	// Values are more chart values, as for helm --set. Item 0 of each extraArgs names the emulator.
	Values []string
	// NoChart leaves it to the test to install a chart.
	NoChart bool
	// Tools are more names for test/tools/install. Each folder is on the nodes as /platter/NAME.
	Tools []string
	// Images are added to every node.
	Images []Image
	// Shell, if set, is a program of this machine that replaces /bin/sh in every container.
	Shell string
}

// Cluster is a running cluster. The program's PATH, KUBECONFIG and
// GCE_METADATA_HOST lead to it, so the commands that a test starts do too.
type Cluster struct {
	// Client, Clientset and Config have every right. Client takes the built-in
	// types, unstructured objects, and what is added to Client.Scheme().
	Client    client.Client
	Clientset kubernetes.Interface
	Config    *rest.Config
	// Kubeconfig is the path of a file with the same rights.
	Kubeconfig string
	// Cloud allows the driver's documented permissions and no others.
	Cloud *emulator.Emulator
	// Faults has what Break and Mend have done.
	Faults *faults.Injector
	// CloudURL is the value for --compute-endpoint, in pods and outside them.
	CloudURL string
	// Nodes are in the order of Options.Nodes.
	Nodes []*Node

	options Options
	paths   paths
	// audited is how much of the audit log Refusals has read.
	audited int
}

// Run starts a cluster, calls use, and exits with its result. It must come
// first in the program, which it runs again inside new namespaces.
func Run(options Options, use func(*Cluster) int) {
	if !confined() {
		os.Exit(runConfined(options))
	}
	c := &Cluster{options: options}
	if err := c.start(); err != nil {
		fmt.Fprintln(os.Stderr, "the cluster did not start:", err)
		os.Exit(1)
	}
	os.Exit(use(c))
}

// Repository returns the root of the checkout.
func (c *Cluster) Repository() string { return c.paths.Repository }

// ToolDir returns the folder of one of Options.Tools.
func (c *Cluster) ToolDir(name string) string { return c.paths.Tools[name] }

// LogDir returns the folder of the cluster's logs, which is kept if the program fails.
func (c *Cluster) LogDir() string { return c.paths.logs() }

func (c *Cluster) start() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	if c.paths, err = enter(ctx); err != nil {
		return err
	}
	if err := c.startCloud(); err != nil {
		return err
	}
	if err := c.startControlPlane(ctx); err != nil || c.options.ControlPlaneOnly {
		return err
	}
	if err := writeImages(c.paths.images(), c.options.Images); err != nil {
		return err
	}
	for _, node := range c.Nodes {
		if err := node.boot(ctx); err != nil {
			return err
		}
	}
	return c.installAddOns(ctx)
}

func (c *Cluster) startCloud() error {
	disks := filepath.Join(c.paths.memory(), "disks")
	if err := os.Mkdir(disks, 0o700); err != nil {
		return err
	}
	c.Cloud = emulator.New(emulator.Config{Dir: disks, Permissions: gce.Permissions, HyperdiskArranged: true})
	address, err := serve(c.Cloud)
	if err != nil {
		return err
	}
	c.CloudURL = "http://" + address
	if err := c.addNodes(); err != nil {
		return err
	}
	c.Faults = c.newInjector()
	return os.Setenv("GCE_METADATA_HOST", address)
}

// serve answers on a free port until the program ends, and returns the address.
func serve(handler http.Handler) (string, error) {
	listener, err := net.Listen("tcp", hostAddress+":0")
	if err != nil {
		return "", err
	}
	go func() { panic(http.Serve(listener, handler)) }()
	return listener.Addr().String(), nil
}
