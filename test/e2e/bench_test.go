//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/test/e2e/cluster"
)

// BenchmarkClaimToRunningPod times pods with a new claim each, from their
// creation until the last one is ready. The cloud takes no time, so this is
// what Kubernetes and Platter add; pods without claims show Kubernetes's share.
func BenchmarkClaimToRunningPod(b *testing.B) {
	for _, pods := range []int{1, 50} {
		b.Run(fmt.Sprintf("pods=%d/claims=0", pods), func(b *testing.B) { benchmarkStart(b, pods, false) })
		b.Run(fmt.Sprintf("pods=%d/claims=%[1]d", pods), func(b *testing.B) { benchmarkStart(b, pods, true) })
	}
}

func benchmarkStart(b *testing.B, pods int, withClaims bool) {
	s := alone(b)
	s.Create(s.class(nil))
	for b.Loop() {
		// Without a version the watch would wait for this etcd to confirm that the cache is current, which it cannot.
		changes, err := c.Clientset.CoreV1().Pods(s.Namespace).Watch(b.Context(), metav1.ListOptions{ResourceVersion: "0"})
		cluster.Must(b, err)
		var objects []client.Object
		for i := range pods {
			name := fmt.Sprint("app-", i)
			if withClaims {
				objects = append(objects, s.claim(name, "1Gi"), cluster.Pod(name, name))
			} else {
				objects = append(objects, cluster.Pod(name))
			}
		}
		s.Create(objects...)
		ready := map[string]bool{}
		_, err = watchtools.UntilWithoutRetry(b.Context(), changes, func(event watch.Event) (bool, error) {
			if pod, ok := event.Object.(*corev1.Pod); ok && cluster.PodReady(pod) {
				ready[pod.Name] = true
			}
			return len(ready) == pods, nil
		})
		cluster.Must(b, err)

		b.StopTimer()
		s.Delete(objects...)
		s.awaitNoDisks()
		b.StartTimer()
	}
	b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "s/op")
}
