//go:build e2e

package recovery_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/internal/growth"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

// growingSet starts a StatefulSet "db" with volumes of 1 GiB. It uses XFS,
// since growing a mounted ext4 takes CAP_SYS_RESOURCE, which CI's root may lack.
func growingSet(t testing.TB, replicas int32, ceiling string) *cluster.Scope {
	s := c.Scope(t)
	set := cluster.StatefulSet("db", s.Namespace, replicas)
	set.Annotations = map[string]string{growth.CeilingAnnotation: ceiling}
	s.Create(cluster.Class(s.Namespace, map[string]string{"fstype": "xfs"}), set)
	for i := range replicas {
		s.AwaitRunning(fmt.Sprint("db-", i))
	}
	return s
}

func filesystemMiB(t testing.TB, s *cluster.Scope, pod string) int {
	t.Helper()
	mib, err := strconv.Atoi(strings.TrimSpace(s.Exec(pod, "df -m --output=size /data | tail -1")))
	cluster.Must(t, err)
	return mib
}

func scrape(t testing.TB, component, port string) (text string) {
	for _, pod := range c.ChartPods(t, component) {
		page, err := c.Clientset.CoreV1().Pods(pod.Namespace).
			ProxyGet("http", pod.Name, port, "metrics", nil).DoRaw(t.Context())
		cluster.Must(t, err)
		text += string(page)
	}
	return text
}

// This runs alone, since the parallel tests stop and drain nodes.
func TestFillingOneReplicaGrowsThemAllUpToTheCeiling(t *testing.T) {
	s := growingSet(t, 2, "2Gi")
	s.Exec("db-0", "fallocate -l 800M /data/first")
	for _, pod := range []string{"db-0", "db-1"} {
		cluster.Await(t, pod+"'s filesystem to grow", func() error {
			mib := filesystemMiB(t, s, pod)
			return cluster.Unless(mib > 1900, "it has %d MiB", mib)
		})
	}
	s.AwaitEvent("data-db-0", "from 1Gi to 2Gi")

	c.Kubectl(t, "-n", s.Namespace, "scale", "statefulset/db", "--replicas=3")
	s.AwaitRunning("db-2")
	pvc := cluster.Claim("data-db-2", "", "1Gi")
	s.Get(pvc)
	if size := diskOf(t, s, pvc.Name).SizeGiB; size != 2 || pvc.Spec.Resources.Requests.Storage().Value() != cloud.GiB {
		t.Errorf("a new replica has %d GiB and asks for %v, want 2 GiB without a resize", size, pvc.Spec.Resources.Requests)
	}

	s.Exec("db-0", "fallocate -l 900M /data/second")
	s.AwaitEvent("data-db-0", "ceiling of 2Gi")
	labels := fmt.Sprintf(`{namespace=%q,persistentvolumeclaim="data-db-0",`, s.Namespace)
	cluster.Await(t, "the metrics to name the PVC", func() error {
		page := scrape(t, "node", "9809") + scrape(t, "recovery", "9814")
		for _, series := range []string{"platter_volume_used_bytes", "platter_recovery_growth_blocked"} {
			if !strings.Contains(page, series+labels) {
				return fmt.Errorf("%s is missing", series+labels)
			}
		}
		return nil
	})
}

// BenchmarkGrowth times each stage from the threshold to the larger filesystem. Then it runs a writer that
// adds 1% of the volume's first size each second, up to two and a half times that size, and fails on ENOSPC.
func BenchmarkGrowth(b *testing.B) {
	var request, disk, filesystem time.Duration
	for b.Loop() {
		s := growingSet(b, 1, "100Gi")
		handle := s.AwaitBound("data-db-0").Spec.CSI.VolumeHandle
		pvc := cluster.Claim("data-db-0", "", "1Gi")
		time.Sleep(15 * time.Second) // as a volume in use would, it waits for the controller to find it
		s.Exec("db-0", "fallocate -l 800M /data/file")
		request += timeUntil(b, func() bool {
			s.Get(pvc)
			size := pvc.Spec.Resources.Requests[corev1.ResourceStorage]
			return size.Value() > cloud.GiB
		})
		disk += timeUntil(b, func() bool {
			found, _ := c.Cloud.Disk(handle)
			return found.SizeGiB > 1
		})
		filesystem += timeUntil(b, func() bool { return filesystemMiB(b, s, "db-0") > 1024 })
	}
	b.ReportMetric(request.Seconds()/float64(b.N), "s-to-request")
	b.ReportMetric(disk.Seconds()/float64(b.N), "s-to-disk")
	b.ReportMetric(filesystem.Seconds()/float64(b.N), "s-to-filesystem")

	s := growingSet(b, 1, "100Gi")
	s.Exec("db-0", "(for i in $(seq 250); do fallocate -l 10486K /data/$i || echo ENOSPC; sleep 1; done; echo end) "+
		">/tmp/writer 2>&1 &")
	time.Sleep(250 * time.Second)
	var output string
	cluster.Await(b, "the writer to end", func() error {
		output = s.Exec("db-0", "cat /tmp/writer")
		return cluster.Unless(strings.Contains(output, "end"), "it is still writing")
	})
	if strings.TrimSpace(output) != "end" {
		b.Errorf("the writer printed:\n%s", output)
	}
	b.ReportMetric(float64(filesystemMiB(b, s, "db-0")), "MiB-after-writer")
}

func timeUntil(b *testing.B, met func() bool) time.Duration {
	start := time.Now()
	for !met() {
		if time.Since(start) > 3*time.Minute {
			b.Fatal("the volume did not grow")
		}
		time.Sleep(50 * time.Millisecond)
	}
	return time.Since(start)
}
