//go:build e2e

// Package live_test runs kubectl-platter beside the real driver and kubelets.
package live_test

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/test/e2e/cluster"
)

var c *cluster.Cluster

func TestMain(m *testing.M) {
	nodes := []cluster.NodeSpec{{Name: cluster.NodeA1, Zone: cluster.ZoneA}, {Name: cluster.NodeB1, Zone: cluster.ZoneB}}
	cluster.Run(cluster.Options{
		Plugin: true, Recovery: true, Nodes: nodes,
	}, func(up *cluster.Cluster) int { c = up; return m.Run() })
}

// awaitOutput runs a command in the scope's namespace until it prints each of the texts, and returns its output.
func awaitOutput(t *testing.T, s *cluster.Scope, line string, texts ...string) (out string) {
	t.Helper()
	args := append(strings.Fields("platter "+line), "-n", s.Namespace, "--compute-endpoint", c.CloudURL)
	cluster.Await(t, "the output of "+line, func() error {
		printed, _ := exec.Command("kubectl", args...).CombinedOutput() // it exits with 1 when it finds something
		out = string(printed)
		missing := slices.IndexFunc(texts, func(text string) bool { return !strings.Contains(out, text) })
		return cluster.Unless(missing < 0, "it lacks one of %q:\n%s", texts, out)
	})
	t.Logf("kubectl platter %s\n%s", line, out)
	return out
}

func TestProvisionedDiskFromUseToLoss(t *testing.T) {
	t.Parallel()
	s := c.NamedScope(t, "shop")
	pod := cluster.OnNode(cluster.NodeA1, cluster.Pod("db", "data"))
	claim := cluster.Claim("data", "balanced-disks", "10Gi")
	s.Create(cluster.Class("balanced-disks", map[string]string{"type": "pd-balanced"}), claim, pod)
	s.AwaitRunning(pod.Name)
	awaitOutput(t, s, "doctor pod/db", "No storage problems")
	awaitOutput(t, s, "disks", "in-use", "pd-balanced", "pod db")
	s.Delete(pod)
	awaitOutput(t, s, "disks", "idle")

	volume := s.AwaitBound(claim.Name)
	s.Update(volume, func() { volume.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain })
	cluster.Must(t, c.Client.Delete(t.Context(), volume))
	s.Update(volume, func() { volume.Finalizers = nil })
	s.Create(cluster.Pod("db", "data"))
	awaitOutput(t, s, "doctor pod/db", "(ClaimLost)", "Data   safe", "kubectl platter adopt pvc/data")
	awaitOutput(t, s, "disks", "idle", "its PVC is Lost")

	cluster.Must(t, c.Cloud.DeleteDisk(volume.Spec.CSI.VolumeHandle))
	awaitOutput(t, s, "doctor pod/db", "(ClaimLost)", "Data   lost")
}

func TestAdviceFreesDiskOfDeadNode(t *testing.T) {
	t.Parallel()
	s := c.NamedScope(t, "ledger")
	set := cluster.StatefulSet("db", "regional-disks", 1)
	set.Spec.Template.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{
			Weight: 100, Preference: corev1.NodeSelectorTerm{
				MatchFields: []corev1.NodeSelectorRequirement{
					{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{cluster.NodeB1}},
				},
			},
		}},
	}}
	regional := map[string]string{"type": "pd-balanced", "replication-type": "regional-pd"}
	s.Create(cluster.Class("regional-disks", regional), set)
	pod := s.AwaitRunning("db-0")
	s.Exec(pod.Name, "echo kept > /data/record; sync /data/record /data")
	awaitOutput(t, s, "drain-check --node "+cluster.NodeB1, "fits", "for example on "+cluster.NodeA1)

	c.Node(cluster.NodeB1).Stop(t)
	out := awaitOutput(t, s, "doctor statefulset/db", "(HeldByDeadNode)", "Data   safe")
	c.Kubectl(t, strings.Fields(regexp.MustCompile(`kubectl (taint .*)`).FindStringSubmatch(out)[1])...)
	s.Await(pod, "to run on the other node", func() bool {
		return pod.Spec.NodeName == cluster.NodeA1 && cluster.PodReady(pod)
	})
	if got := s.Exec(pod.Name, "cat /data/record"); got != "kept" {
		t.Errorf("the record is %q", got)
	}
	awaitOutput(t, s, "doctor statefulset/db", "No storage problems")
}
