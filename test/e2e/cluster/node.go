//go:build e2e

package cluster

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/pkg/emulator/guest"
)

//go:embed node.sh
var nodeScript string

// defaultMachineType takes zonal and regional persistent disks and, in this cluster's project, Hyperdisk Balanced.
const defaultMachineType = "n2-standard-4"

// NodeSpec describes a node and its instance, which share a name.
type NodeSpec struct {
	Name, Zone string
	// MachineType defaults to defaultMachineType.
	MachineType string
	// Labels are added to the usual ones.
	Labels map[string]string
}

// Node is a kubelet and containerd on an emulated instance. One test at a time may stop or start it.
type Node struct {
	NodeSpec
	// Instance is the emulator's ID for the instance, and the CSI node ID.
	Instance string

	c            *Cluster
	number       int
	guest        *guest.Guest
	metadataHost string
	// init is nil while the node is down.
	init    *exec.Cmd
	stopped bool
	// cutOff nodes are not on the bridge.
	cutOff bool
	booted time.Time
}

// Node returns the named node, or nil.
func (c *Cluster) Node(name string) *Node {
	for _, node := range c.Nodes {
		if node.Name == name {
			return node
		}
	}
	return nil
}

func (c *Cluster) addNodes() (err error) {
	specs := c.options.Nodes
	if specs == nil && !c.options.ControlPlaneOnly {
		specs = []NodeSpec{{Name: NodeA1, Zone: ZoneA}, {Name: NodeA2, Zone: ZoneA}, {Name: NodeB1, Zone: ZoneB}}
	}
	for i, spec := range specs {
		spec.MachineType = cmp.Or(spec.MachineType, defaultMachineType)
		n := &Node{NodeSpec: spec, c: c, number: i + 1}
		if n.guest, err = guest.New(c.paths.memory()); err != nil {
			return err
		}
		instance := emulator.InstanceSpec{Zone: n.Zone, Name: n.Name, MachineType: n.MachineType, Guest: n.guest}
		if n.Instance, err = c.Cloud.AddInstance(instance); err != nil {
			return err
		}
		if n.metadataHost, err = serve(c.Cloud.Metadata(n.Instance)); err != nil {
			return err
		}
		c.Nodes = append(c.Nodes, n)
	}
	return nil
}

// Stop cuts the power: the instance stops and every process on the node is
// killed. Kubernetes marks the node NotReady some 20 s later.
func (n *Node) Stop(t testing.TB) {
	t.Helper()
	Must(t, n.setPower(false))
}

// Crash kills every process on the node, and leaves its instance running.
func (n *Node) Crash(t testing.TB) {
	t.Helper()
	Must(t, n.kill())
}

// Start undoes Stop or Crash, if either happened, and waits until the node is Ready.
func (n *Node) Start(t testing.TB) {
	t.Helper()
	Must(t, n.setPower(true))
	// Not the test's context, so that Start can be a clean-up.
	ctx, cancel := context.WithTimeout(context.Background(), awaitLimit)
	defer cancel()
	Must(t, n.awaitReady(ctx))
}

func (n *Node) setPower(on bool) error {
	if !on {
		// The disks go first, or the dying processes' last unmount would write out what was never synced.
		if err := n.c.Cloud.StopInstance(n.Instance); err != nil {
			return err
		}
		n.stopped = true
		return n.kill()
	}
	if n.stopped {
		if err := n.c.Cloud.StartInstance(n.Instance); err != nil {
			return err
		}
		n.stopped = false
	}
	if n.init != nil {
		return nil
	}
	return n.boot(context.Background())
}

func (n *Node) kill() error {
	if n.init == nil {
		return nil
	}
	if err := n.init.Process.Kill(); err != nil {
		return err
	}
	_ = n.init.Wait() // it reports the signal
	n.init = nil
	return nil
}

// setNetwork puts the node's link on the bridge or takes it off. The link stays up, so packets are lost in silence.
func (n *Node) setNetwork(connected bool) error {
	n.cutOff = !connected
	if n.init == nil {
		return nil
	}
	args := []string{"link", "set", fmt.Sprint("v", n.init.Process.Pid), "master", "br0"}
	if n.cutOff {
		args = append(args[:3], "nomaster")
	}
	_, err := output(context.Background(), "ip", args...)
	return err
}

// KillContainer sends SIGKILL to a running container, which the kubelet then starts again.
func (c *Cluster) KillContainer(t testing.TB, pod corev1.Pod, container string) {
	t.Helper()
	socket := filepath.Join(c.Node(pod.Spec.NodeName).dir(), "run", "containerd", "containerd.sock")
	// The pod's status may still name a container that was killed earlier.
	Await(t, container+" to run, so as to kill it", func() error {
		if err := c.Client.Get(t.Context(), client.ObjectKeyFromObject(&pod), &pod); err != nil {
			return err
		}
		i := slices.IndexFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
			return s.Name == container
		})
		if i < 0 {
			return fmt.Errorf("pod %s has no such container", pod.Name)
		}
		id := strings.TrimPrefix(pod.Status.ContainerStatuses[i].ContainerID, "containerd://")
		_, err := output(t.Context(), "ctr", "--address", socket, "--namespace", "k8s.io",
			"tasks", "kill", "--signal", "SIGKILL", id)
		return err
	})
}

// HookDir is a folder that comes first on the PATH of the node's containers, so that a test can wrap a tool.
func (n *Node) HookDir() string { return filepath.Join(n.dir(), "hooks") }

func (n *Node) dir() string { return filepath.Join(n.c.paths.memory(), n.Name) }

func (n *Node) boot(ctx context.Context) error {
	logs := filepath.Join(n.c.paths.logs(), n.Name)
	spec, err := n.baseSpec(ctx)
	if err != nil {
		return err
	}
	err = errors.Join(os.MkdirAll(logs, 0o755), os.MkdirAll(n.HookDir(), 0o755),
		os.WriteFile(filepath.Join(n.dir(), "spec.json"), spec, 0o600))
	if err != nil {
		return err
	}
	cmd := exec.Command("bash", "-c", nodeScript)
	cmd.SysProcAttr = newNamespaces()
	cmd.Env = append(os.Environ(),
		"NAME="+n.Name, "NUMBER="+strconv.Itoa(n.number),
		"LABELS="+labels.Merge(nodeLabels(n.Zone, n.MachineType), n.Labels).String(),
		"PROVIDER_ID=gce://"+emulator.DefaultProject+"/"+n.Zone+"/"+n.Name,
		"DIR="+n.dir(), "GUEST_DEV="+n.guest.Dev(), "GUEST_SYS="+n.guest.Sys(), "LOGS="+logs, "IMAGES="+n.c.paths.images())
	plugged, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := startLogged(cmd, filepath.Join(logs, "boot.log")); err != nil {
		return err
	}
	n.init, n.booted = cmd, time.Now()
	// The hardware address is the same after a restart, so that nobody's ARP cache goes stale.
	_, err = output(ctx, "sh", "-ec", `
		ip link add "v$1" type veth peer name eth0 address "02:00:00:00:01:$(printf %02x "$2")" netns "$1"
		ip link set "v$1" up
		ip route replace "198.18.$2.0/24" via "198.18.0.$((100 + $2))"`,
		"sh", strconv.Itoa(cmd.Process.Pid), strconv.Itoa(n.number))
	if err != nil {
		return err
	}
	if err := n.setNetwork(!n.cutOff); err != nil {
		return err
	}
	_, err = fmt.Fprintln(plugged)
	return err
}

// awaitReady does not take the word of a kubelet from before the last boot.
func (n *Node) awaitReady(ctx context.Context) error {
	return Poll(ctx, n.Name+" to be ready", func() error {
		var node corev1.Node
		if err := n.c.Client.Get(ctx, client.ObjectKey{Name: n.Name}, &node); err != nil {
			return err
		}
		return Unless(slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue &&
				c.LastHeartbeatTime.Unix() >= n.booted.Unix()
		}), "its conditions are %v", node.Status.Conditions)
	})
}
