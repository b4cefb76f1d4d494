//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

// stallTogether holds the first call of each method on its disk until all have
// come, and then keeps their operations pending for longer than a restart takes.
// The function that it returns waits for those operations, and ends the faults.
func stallTogether(t *testing.T, diskByMethod map[string]string) (awaitStalled func()) {
	isStep := func(call emulator.Call) bool {
		disk, ok := diskByMethod[call.Method]
		return ok && strings.Contains(call.Path+call.Subject, disk)
	}
	var missing sync.WaitGroup
	arrive := map[string]func(){}
	for method := range diskByMethod {
		missing.Add(1)
		arrive[method] = sync.OnceFunc(missing.Done)
	}
	c.Cloud.SetFaults(func(call emulator.Call) emulator.Fault {
		if !isStep(call) {
			return emulator.Fault{}
		}
		arrive[call.Method]()
		missing.Wait()
		return emulator.Fault{Stall: 25 * time.Second}
	})
	t.Cleanup(func() { c.Cloud.SetFaults(nil) })
	return func() {
		cluster.Await(t, "the operations to begin", func() error {
			begun := slices.DeleteFunc(runningOperations(), func(op emulator.Operation) bool { return !isStep(op.Call) })
			return cluster.Unless(len(begun) == len(diskByMethod), "%d are running", len(begun))
		})
		c.Cloud.SetFaults(nil)
	}
}

func runningOperations() []emulator.Operation {
	return slices.DeleteFunc(c.Cloud.Operations(), func(op emulator.Operation) bool { return op.Status == "DONE" })
}

// A create, a delete, an attach and a detach are all running when both replicas are killed.
func TestControllerKilledInMidWork(t *testing.T) {
	s := alone(t)
	doomed, leaving := s.claim("doomed", "1Gi"), podOn(cluster.NodeA2, "leaving", "detached")
	class := s.class(parameters{"allowed-zones": cluster.ZoneA})
	s.Create(immediate(class), doomed, s.claim("attached", "1Gi"), s.claim("detached", "1Gi"))
	s.run(leaving)
	s.write("leaving", "detached")
	attached, detached := s.disk("attached").Name, s.disk("detached").Name
	awaitStalled := stallTogether(t, map[string]string{
		"disks.insert":         "",
		"disks.delete":         s.disk("doomed").Name,
		"instances.attachDisk": attached,
		"instances.detachDisk": detached,
	})
	s.Create(s.claim("created", "1Gi"), podOn(cluster.NodeA1, "arriving", "attached"))
	s.Delete(doomed, leaving)
	awaitStalled()
	for _, pod := range c.ChartPods(t, "controller") {
		c.KillContainer(t, pod, "platter-controller")
	}

	// The returning pod's attach must not be undone by the detach from before the crash.
	s.run(podOn(cluster.NodeA2, "returning", "detached"))
	s.AwaitRunning("arriving")
	want := names(s.disk("created").Name, attached, detached)
	cluster.Await(t, "the cloud to end up with one disk for each claim", func() error {
		running := len(runningOperations())
		var have []string
		for _, disk := range s.disks() {
			have = append(have, disk.Name)
		}
		return cluster.Unless(running == 0 && slices.Equal(names(have...), want),
			"it has %v, not %v, and %d operations", have, want, running)
	})
	s.write("arriving", "attached")
	s.checkWritten("returning", "detached")
	s.write("returning", "detached")
}

func TestNodePluginKilledInMidWork(t *testing.T) {
	s := alone(t)
	plugins := c.ChartPods(t, "node")
	plugin := plugins[slices.IndexFunc(plugins, func(pod corev1.Pod) bool { return pod.Spec.NodeName == cluster.NodeB1 })]
	hooks := c.Node(cluster.NodeB1).HookDir()
	xfs := cluster.Class(s.Namespace+"-xfs", parameters{"fstype": "xfs"})
	s.Create(s.class(nil), xfs,
		s.claim("mounted", "1Gi"), s.claim("checked", "1Gi"), cluster.Claim("formatted", xfs.Name, "1Gi"))
	earlier := podOn(cluster.NodeB1, "earlier", "checked")
	s.run(podOn(cluster.NodeB1, "bystander", "mounted"), earlier)
	s.write("bystander", "mounted")
	s.write("earlier", "checked")
	s.Delete(earlier)
	s.awaitDetached(s.disk("checked").Name)

	// Each tool does its work, says so and hangs.
	tools := []string{"mkfs.xfs", "e2fsck"}
	for _, tool := range tools {
		script := "#!/bin/sh\n/usr/sbin/" + tool + ` "$@"; echo ` + tool + " hangs >/proc/1/fd/2; exec sleep infinity"
		cluster.Must(t, os.WriteFile(filepath.Join(hooks, tool), []byte(script), 0o755))
	}
	s.Create(podOn(cluster.NodeB1, "old", "checked"), podOn(cluster.NodeB1, "new", "formatted"))
	cluster.Await(t, "both volumes to be half staged", func() error {
		pods := c.Clientset.CoreV1().Pods(plugin.Namespace)
		log, err := pods.GetLogs(plugin.Name, &corev1.PodLogOptions{}).DoRaw(t.Context())
		return cluster.Unless(strings.Count(string(log), " hangs") == len(tools),
			"the plugin's log is %s (error: %v)", log, err)
	})
	for _, tool := range tools {
		cluster.Must(t, os.Remove(filepath.Join(hooks, tool)))
	}
	c.KillContainer(t, plugin, "platter-node")

	s.write("bystander", "mounted")
	s.AwaitRunning("old")
	s.checkWritten("old", "checked")
	s.AwaitRunning("new")
	s.write("new", "formatted")
	// The new plugin takes down what the killed one had mounted.
	for _, pod := range []string{"bystander", "old", "new"} {
		s.Delete(&corev1.Pod{ObjectMeta: named(pod)})
	}
	for _, disk := range s.disks() {
		s.awaitDetached(disk.Name)
	}
}

func TestSyncedDataSurvivesANodesPowerCut(t *testing.T) {
	s := alone(t)
	s.Create(s.class(nil), s.claim("data", "1Gi"))
	pod := podOn(cluster.NodeB1, "pod", "data")
	s.run(pod)
	s.write("pod", "data")

	node := c.Node(cluster.NodeB1)
	node.Stop(t)
	node.Start(t)
	s.Await(pod, "to run again", func() bool {
		return pod.Status.ContainerStatuses[0].RestartCount > 0 && cluster.PodReady(pod)
	})
	s.checkWritten("pod", "data")
	s.write("pod", "data")
}

// The attacher learns of it from ListVolumes, and the node plugin from the missing device.
func TestDiskDetachedByHandIsNoticed(t *testing.T) {
	s := parallel(t)
	s.Create(s.class(nil), s.claim("data", "1Gi"))
	first := podOn(cluster.NodeB1, "first", "data")
	s.run(first)
	s.write("first", "data")
	disk := s.disk("data")
	cluster.Must(t, c.Cloud.DetachDisk(disk.Path()))
	cluster.Await(t, "the disk to be attached again", func() error {
		return cluster.Unless(len(s.disk("data").Users) == 1, "it has no user")
	})
	cluster.Await(t, "the node to report the dead mount", func() error {
		for line := range strings.Lines(metrics(t, "node", "9809")) {
			if strings.HasPrefix(line, "platter_node_volume_unhealthy{") && strings.Contains(line, disk.Name) {
				return nil
			}
		}
		return fmt.Errorf("no platter_node_volume_unhealthy names %s", disk.Name)
	})

	s.Delete(first)
	s.awaitDetached(disk.Name)
	s.run(podOn(cluster.NodeB1, "second", "data"))
	s.checkWritten("second", "data")
}
