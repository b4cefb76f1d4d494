//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

// Each step that changes the cloud is caught with its operation running, on a volume of its own.
func TestControllerKilledInMidWork(t *testing.T) {
	s := alone(t)

	doomed, leaving := s.claim("doomed", "1Gi"), cluster.Pod("leaving", "detached")
	s.Create(immediate(s.class(nil)), doomed, s.claim("attached", "1Gi"), s.claim("detached", "1Gi"))
	s.run(leaving)
	s.write("leaving", "detached")
	steps := map[string]string{
		"disks.insert":         "",
		"disks.delete":         s.disk("doomed").Name,
		"instances.attachDisk": s.disk("attached").Name,
		"instances.detachDisk": s.disk("detached").Name,
	}
	isStep := func(call emulator.Call) bool {
		disk, ok := steps[call.Method]
		return ok && strings.Contains(call.Path+call.Subject, disk)
	}
	// The operations outlast the restart, so the next leader finds them still running.
	c.Cloud.SetFaults(func(call emulator.Call) (fault emulator.Fault) {
		if isStep(call) {
			fault.Stall = 25 * time.Second
		}
		return fault
	})
	t.Cleanup(func() { c.Cloud.SetFaults(nil) })
	s.Create(s.claim("created", "1Gi"), cluster.Pod("arriving", "attached"))
	s.Delete(doomed, leaving)
	cluster.Await(t, "the four operations to begin", func() error {
		begun := slices.DeleteFunc(c.Cloud.Operations(), func(op emulator.Operation) bool { return op.Status == "DONE" || !isStep(op.Call) })
		return cluster.Unless(len(begun) == len(steps), "%d are running", len(begun))
	})
	for _, pod := range c.ChartPods(t, "controller") {
		c.KillContainer(t, pod, "platter-controller")
	}
	c.Cloud.SetFaults(nil)

	// The returning pod's attach must not be undone by the detach from before the crash.
	s.run(cluster.Pod("returning", "detached"))
	s.AwaitRunning("arriving")
	want := names(s.disk("created").Name, steps["instances.attachDisk"], steps["instances.detachDisk"])
	cluster.Await(t, "the cloud to settle with one disk for each claim", func() error {
		var have []string
		for _, disk := range s.disks() {
			have = append(have, disk.Name)
		}
		busy := slices.ContainsFunc(c.Cloud.Operations(), func(op emulator.Operation) bool { return op.Status != "DONE" })
		return cluster.Unless(!busy && slices.Equal(names(have...), want), "it has %v, not %v (busy: %t)", have, want, busy)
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
	s.Create(s.class(nil), xfs, s.claim("mounted", "1Gi"), s.claim("checked", "1Gi"), cluster.Claim("formatted", xfs.Name, "1Gi"))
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
		log, err := c.Clientset.CoreV1().Pods(plugin.Namespace).GetLogs(plugin.Name, &corev1.PodLogOptions{}).DoRaw(t.Context())
		return cluster.Unless(strings.Count(string(log), " hangs") == len(tools), "the plugin's log is %s (error: %v)", log, err)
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
	s.Await(pod, "to run again", func() bool { return pod.Status.ContainerStatuses[0].RestartCount > 0 && cluster.PodReady(pod) })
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
	s.run(podOn(cluster.NodeB1, "second", "data"))
	s.checkWritten("second", "data")
}
