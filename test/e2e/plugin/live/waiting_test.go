//go:build e2e

package live_test

import (
	"os/exec"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

func TestDriverMissingFromOneNodeAndFromAll(t *testing.T) {
	s := c.Scope(t)
	s.Create(cluster.Class(s.Namespace, nil), cluster.Claim("data", s.Namespace, "1Gi"))
	pod := cluster.OnNode(cluster.NodeB1, cluster.Pod("db", "data"))
	s.Create(pod.DeepCopy())
	s.Delete(s.AwaitRunning("db"))

	c.Upgrade(t, `node.nodeSelector.kubernetes\.io/hostname=`+cluster.NodeA1)
	awaitOutput(t, s, "doctor", "No storage problems")
	s.Create(pod)
	awaitOutput(t, s, "doctor", "PROBLEM pod/db", "(DriverMissing)", "spec.nodeName="+cluster.NodeB1, "1 storage problem")

	c.Uninstall(t)
	awaitOutput(t, s, "doctor", "PROBLEM csidriver/"+cluster.DriverName+" (DriverMissing)", "1 storage problem")

	c.Upgrade(t)
	s.AwaitRunning("db")
	awaitOutput(t, s, "doctor", "No storage problems")
}

func TestClaimHeldByAnotherPod(t *testing.T) {
	s := c.Scope(t)
	private := cluster.Claim("private", s.Namespace, "10Gi")
	private.Spec.AccessModes[0] = corev1.ReadWriteOncePod
	holder := cluster.OnNode(cluster.NodeA1, cluster.Pod("holder", "shared", "private"))
	s.Create(cluster.Class(s.Namespace, map[string]string{"type": "pd-balanced", "replication-type": "regional-pd"}),
		cluster.Claim("shared", s.Namespace, "10Gi"), private, holder)
	s.AwaitRunning("holder")
	s.Create(cluster.OnNode(cluster.NodeB1, cluster.Pod("far", "shared")),
		cluster.OnNode(cluster.NodeA1, cluster.Pod("near", "private")))
	awaitOutput(t, s, "doctor pod/far", "(HeldByOtherPod)", "Only one node", "pod holder has it")
	awaitOutput(t, s, "doctor pod/near", "(HeldByOtherPod)", "Only one pod", "pod holder has it")
	s.Delete(holder)
	s.Delete(s.AwaitRunning("far"), s.AwaitRunning("near"))
}

func TestAttachThatFails(t *testing.T) {
	s := c.Scope(t)
	c.Cloud.SetFaults(func(call emulator.Call) emulator.Fault {
		if call.Method == "instances.attachDisk" {
			return emulator.Fault{Refuse: emulator.ErrForbidden}
		}
		return emulator.Fault{}
	})
	defer c.Cloud.SetFaults(nil)
	s.Create(cluster.Class(s.Namespace, nil), cluster.Claim("data", s.Namespace, "1Gi"),
		cluster.OnNode(cluster.NodeA1, cluster.Pod("db", "data")))
	awaitOutput(t, s, "doctor pod/db", "(AttachStuck)", "PermissionDenied", "Data   safe")
}

func TestClaimInTheMiddleOfAMove(t *testing.T) {
	s := c.Scope(t)
	s.Create(cluster.Class(s.Namespace, nil), cluster.StatefulSet("db", s.Namespace, 1))
	node := s.AwaitRunning("db-0").Spec.NodeName
	otherZone := map[string]string{cluster.NodeA1: cluster.ZoneB, cluster.NodeB1: cluster.ZoneA}[node]
	resume := make(chan struct{})
	c.Cloud.SetFaults(func(call emulator.Call) emulator.Fault {
		if call.Method == "disks.insert" {
			select {
			case <-resume:
			case <-t.Context().Done():
			}
		}
		return emulator.Fault{}
	})
	defer c.Cloud.SetFaults(nil)
	move := exec.CommandContext(t.Context(), "kubectl", "platter", "move", "pvc/data-db-0", "--yes",
		"--to-zone", otherZone, "-n", s.Namespace, "--compute-endpoint", c.CloudURL)
	cluster.Must(t, move.Start())
	awaitOutput(t, s, "doctor pod/db-0", "NOTE", "(BeingMoved)", "No storage problems")
	close(resume)
	cluster.Must(t, move.Wait())
	if out := awaitOutput(t, s, "disks", "in-use", "idle", "held by move"); strings.Contains(out, "released") {
		t.Error("the disk that an abort would go back to looks like waste")
	}
	s.Delete(cluster.StatefulSet("db", s.Namespace, 1))
}

func TestSnapshotClassThatTheDriverRefuses(t *testing.T) {
	s := c.Scope(t)
	s.Create(&unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "snapshot.storage.k8s.io/v1", "kind": "VolumeSnapshotClass",
		"metadata": map[string]any{"name": s.Namespace},
		"driver":   cluster.DriverName, "deletionPolicy": "Delete", "parameters": map[string]any{"snapshot-type": "tape"},
	}})
	awaitOutput(t, s, "doctor -A", "PROBLEM volumesnapshotclass/"+s.Namespace+" (BadParameters)", "tape")
}

func TestFailureIsShownAtOnceWithItsReason(t *testing.T) {
	t.Parallel()
	s := c.Scope(t)
	c.Cloud.SetQuota(emulator.DefaultRegion, "DISKS_TOTAL_GB", 0)
	refused := cluster.Class("refused-mount", map[string]string{"type": "pd-balanced"})
	refused.MountOptions = []string{"no-such-option"}
	s.Create(cluster.Class("over-quota", map[string]string{"type": "pd-standard"}), refused,
		cluster.Claim("unmade", "over-quota", "10Gi"), cluster.OnNode(cluster.NodeA1, cluster.Pod("unmade", "unmade")),
		cluster.Claim("unmounted", refused.Name, "1Gi"),
		cluster.OnNode(cluster.NodeA1, cluster.Pod("unmounted", "unmounted")))
	awaitOutput(t, s, "doctor pod/unmade", "(NotProvisioned)", "ResourceExhausted")
	awaitOutput(t, s, "doctor pod/unmounted", "(NotMounted)", "no-such-option", "Data   safe")
}
