//go:build e2e

package zone_test

import (
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/sandbox/faults"
	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

var (
	nodesInZoneA = flag.Int("nodes", 2, "How many nodes the zone that survives has.")
	benchPods    = flag.Int("pods", 50, "How many pods BenchmarkZoneLoss fails over.")
	allInZone    = flag.Bool("no-standby", false, "Have BenchmarkZoneLoss lose every replica of the controllers.")
)

// BenchmarkZoneLoss cuts off a zone that has many pods with regional disks, and the controllers' leaders.
// It reports the time from NotReady until half of the pods, and all of them, have written in the other zone.
func BenchmarkZoneLoss(b *testing.B) {
	s := c.NamedScope(b, "outage")
	s.Create(forcedClass())
	inZoneB(b, func() {
		for i := range *benchPods {
			set := cluster.StatefulSet(fmt.Sprint("db", i), "forced", 1)
			set.Spec.VolumeClaimTemplates[0].Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("10Gi")
			main := &set.Spec.Template.Spec.Containers[0]
			main.Command[2] = "sync -f /data && date +%s%N >>/data/starts && sync -f /data || exit; " + main.Command[2]
			// The scheduler spreads pods by what they request.
			main.Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("30m")}
			s.Create(set)
		}
		for i := range *benchPods {
			s.AwaitRunning(fmt.Sprint("db", i, "-0"))
		}
		if *allInZone {
			scaleControllers(b, 2)
		}
	})
	scaleControllers(b, 2)
	c.Cloud.SetLatency(emulator.RealisticLatency())
	c.Break(b, faults.Zone, cluster.ZoneB)
	awaitNode(s, cluster.NodeB1, false)
	notReady := time.Now()
	cluster.Await(b, "every pod to run in the other zone", func() error {
		time.Sleep(2 * time.Second) // the times are on the disks, and the pods need the processor
		var pods corev1.PodList
		err := c.Client.List(b.Context(), &pods, client.InNamespace(s.Namespace))
		moved := slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
			return pod.Spec.NodeName == cluster.NodeB1 || !cluster.PodReady(&pod)
		})
		return cluster.Unless(len(moved) == *benchPods, "%d do (%v)", len(moved), err)
	})
	var took []time.Duration
	for i := range *benchPods {
		starts := strings.Fields(s.Exec(fmt.Sprint("db", i, "-0"), "cat /data/starts"))
		if len(starts) != 2 {
			b.Fatalf("db%d has the starts %v, want one in each zone", i, starts)
		}
		nanoseconds, err := strconv.ParseInt(starts[1], 10, 64)
		cluster.Must(b, err)
		took = append(took, time.Unix(0, nanoseconds).Sub(notReady))
	}
	c.Cloud.SetLatency(emulator.Latency{})
	slices.Sort(took)
	b.ReportMetric(took[0].Seconds(), "s-first")
	b.ReportMetric(took[len(took)/2].Seconds(), "s-median")
	b.ReportMetric(took[len(took)-1].Seconds(), "s-last")
}
