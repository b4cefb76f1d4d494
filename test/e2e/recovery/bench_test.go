//go:build e2e

package recovery_test

import (
	"context"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

// startWriter runs db-0 on NodeA2, and then slows the cloud to its real speed.
func startWriter(b *testing.B, s *cluster.Scope) *ledger {
	l := newLedger(b, s)
	set := cluster.StatefulSet("db", "balanced", 1)
	l.write(&set.Spec.Template.Spec)
	prefer(cluster.NodeA2, &set.Spec.Template.Spec)
	s.Create(cluster.Class("balanced", map[string]string{"type": "pd-balanced"}), set)
	l.verify("db-0")
	c.Cloud.SetLatency(emulator.RealisticLatency())
	return l
}

// BenchmarkMove reports the gap between two acknowledged records, and how much of it the cloud's operations take.
func BenchmarkMove(b *testing.B) {
	s := c.Scope(b)
	l := startWriter(b, s)
	var down time.Duration
	for i := 0; b.Loop(); i++ {
		l.takeDowntime("db-0")
		b.Log(platter(b, s, "move", "pvc/data-db-0", "--to-zone", []string{cluster.ZoneB, cluster.ZoneA}[i%2]))
		l.verify("db-0")
		down += l.takeDowntime("db-0")
		platter(b, s, "move", "finish", "pvc/data-db-0")
	}
	own := emulator.RealisticLatency()
	b.ReportMetric(down.Seconds()/float64(b.N), "s-down")
	b.ReportMetric((own.Detach + own.SnapshotCut + own.SnapshotUpload + own.Restore + own.Attach).Seconds(), "s-cloud")
}

// stopNode returns when Kubernetes has marked the node NotReady.
func stopNode(b *testing.B, s *cluster.Scope) time.Time {
	c.Node(cluster.NodeA2).Stop(b)
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: cluster.NodeA2}}
	s.Await(node, "to be NotReady", func() bool { return !kube.NodeReady(node) })
	return time.Now()
}

// awaitWrite returns how long after since the writer is first heard again.
func awaitWrite(b *testing.B, l *ledger, writer string, since time.Time) time.Duration {
	ctx, cancel := context.WithTimeout(b.Context(), 20*time.Minute)
	defer cancel()
	cluster.Must(b, cluster.Poll(ctx, writer+" to write again", func() error {
		return cluster.Unless(l.account(writer).heard.After(since), "it is silent")
	}))
	return time.Since(since)
}

// BenchmarkFailOver reports the time from NotReady to the first record written on another node.
func BenchmarkFailOver(b *testing.B) {
	s := c.NamedScope(b, "listed")
	l := startWriter(b, s)
	var total time.Duration
	for b.Loop() {
		took := awaitWrite(b, l, "db-0", stopNode(b, s))
		b.Log(took)
		total += took
		l.verify("db-0")
		c.Node(cluster.NodeA2).Start(b)
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: cluster.NodeA2}}
		s.Await(node, "to take pods", func() bool { return len(node.Spec.Taints) == 0 })
		s.Delete(cluster.Pod("db-0"))
		l.verify("db-0")
	}
	b.ReportMetric(total.Seconds()/float64(b.N), "s-down")
}

// BenchmarkKubernetesAlone does the same in a namespace where recovery only reports. It times a
// Deployment, since Kubernetes never replaces a StatefulSet's pod on a node that it cannot reach.
func BenchmarkKubernetesAlone(b *testing.B) {
	s := c.Scope(b)
	l := startWriter(b, s)
	labels, pod := map[string]string{"app": "web"}, cluster.Pod("web", "data").Spec
	l.write(&pod)
	prefer(cluster.NodeA2, &pod)
	pod.Containers[0].Env = []corev1.EnvVar{{Name: "WRITER", Value: "web"}}
	s.Create(cluster.Claim("data", "balanced", "1Gi"), &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: "web"},
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: pod},
		},
	})
	awaitWrite(b, l, "web", time.Now())
	notReady := stopNode(b, s)
	b.ReportMetric(awaitWrite(b, l, "web", notReady).Seconds(), "s-down")
	if l.account("db-0").heard.After(notReady) {
		b.Error("the StatefulSet's pod came back too")
	}
	c.Node(cluster.NodeA2).Start(b)
}
