//go:build e2e

package plugin_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

// BenchmarkLargeCluster times whole runs of the plugin, from the start of
// kubectl on. It leaves its objects behind, so run no test after it.
func BenchmarkLargeCluster(b *testing.B) {
	fill(b, 1000, 10_000)
	timeNearAndFar(b, "healthy",
		"doctor -A",
		"doctor -A --skip usage",
		"drain-check --node node-0",
		"drain-check --zone "+cluster.ZoneA,
		"drain-check --zone "+cluster.ZoneA+" --movable-class disks",
		"drain-check --selector pool=0",
		"disks -A",
	)
	loseZone(b, cluster.ZoneA)
	timeNearAndFar(b, "a zone lost", "doctor -A", "drain-check", "drain-check --movable-class disks")
}

func timeNearAndFar(b *testing.B, condition string, lines ...string) {
	for _, roundTrip := range []time.Duration{0, 150 * time.Millisecond} {
		c.Cloud.SetLatency(emulator.Latency{Read: roundTrip})
		b.Run(fmt.Sprint(condition, ", cloud ", roundTrip, " away"), func(b *testing.B) { timeCommands(b, lines) })
	}
}

func timeCommands(b *testing.B, lines []string) {
	for _, line := range lines {
		b.Run(strings.ReplaceAll(line, " --", ","), func(b *testing.B) {
			words := strings.Fields(line)
			var cpu time.Duration
			for b.Loop() {
				r := platter(b, words[0], words[1:]...)
				if cpu += r.cpu; r.code > 1 || strings.Contains(r.stdout, "Not checked") {
					b.Fatalf("it exited with %d: %s%.500s", r.code, r.stderr, r.stdout)
				}
			}
			b.ReportMetric(cpu.Seconds()/float64(b.N), "cpu-s/op")
		})
	}
}

// fill makes databases of three replicas that keep apart by host and spread
// over the zones. Each replica has a claim, a volume, a disk and an attachment, and runs.
func fill(t testing.TB, nodes, replicas int) {
	const namespace = metav1.NamespaceDefault
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "default"}}
	cluster.Must(t, client.IgnoreAlreadyExists(c.Client.Create(t.Context(), account)))
	cluster.Must(t, create(t.Context(), cluster.Class("disks", map[string]string{"type": "pd-balanced"})))
	hostOf := func(replica int) int { return replica % (nodes - nodes%len(zones)) }
	claims := make([][]string, nodes)
	for i := range replicas {
		claims[hostOf(i)] = append(claims[hostOf(i)], claimOf(i))
	}
	inParallel(t, nodes, func(ctx context.Context, i int) error {
		n := node(fmt.Sprint("node-", i), zones[i%len(zones)])
		n.Labels["pool"] = fmt.Sprint(i % 2)
		serveStats(t, n, namespace, claims[i], 50)
		return create(ctx, n, attachLimit(n.Name, 127))
	})
	inParallel(t, replicas, func(ctx context.Context, i int) error {
		app, host := fmt.Sprint("db", i/3), hostOf(i)
		pod := largePod(app, i%3, fmt.Sprint("node-", host))
		v := storage(namespace, "data-"+pod.Name, zones[host%len(zones)])
		if _, err := c.Cloud.AddDisk(v.disk); err != nil {
			return err
		}
		pod.Namespace = namespace
		attachment := &storagev1.VolumeAttachment{
			ObjectMeta: metav1.ObjectMeta{Name: v.volume.Name},
			Spec: storagev1.VolumeAttachmentSpec{
				Attacher: cluster.DriverName, NodeName: pod.Spec.NodeName,
				Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &v.volume.Name},
			},
		}
		if err := create(ctx, v.volume, v.claim, pod, attachment); err != nil {
			return err
		}
		pod.Status.Phase, attachment.Status.Attached = corev1.PodRunning, true
		return errors.Join(c.Client.Status().Update(ctx, pod), c.Client.Status().Update(ctx, attachment))
	})
	for i := range replicas {
		awaitBound(t, namespace, i)
	}
}

// loseZone cordons a zone's nodes, and replaces their pods with Pending ones. These name
// GKE's scheduler, which does not run here: ours would take every core to try them.
func loseZone(t testing.TB, zone string) {
	var nodes corev1.NodeList
	var pods corev1.PodList
	cluster.Must(t, c.Client.List(t.Context(), &nodes, client.MatchingLabels{cluster.ZoneKey: zone}))
	cluster.Must(t, c.Client.List(t.Context(), &pods))
	inParallel(t, len(nodes.Items), func(ctx context.Context, i int) error {
		cordon := client.RawPatch(types.MergePatchType, []byte(`{"spec": {"unschedulable": true}}`))
		return c.Client.Patch(ctx, &nodes.Items[i], cordon)
	})
	lost := slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
		return !slices.ContainsFunc(nodes.Items, func(n corev1.Node) bool { return n.Name == pod.Spec.NodeName })
	})
	inParallel(t, len(lost), func(ctx context.Context, i int) error {
		pod := &lost[i]
		if err := c.Client.Delete(ctx, pod, client.GracePeriodSeconds(0)); err != nil {
			return err
		}
		pod.ResourceVersion, pod.Spec.NodeName, pod.Spec.SchedulerName = "", "", "gke.io/default-scheduler"
		return create(ctx, pod)
	})
}

func claimOf(replica int) string { return fmt.Sprintf("data-db%d-%d", replica/3, replica%3) }

func awaitBound(t testing.TB, namespace string, i int) {
	claim := &corev1.PersistentVolumeClaim{}
	cluster.Await(t, "a claim to be bound", func() error {
		err := c.Client.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: claimOf(i)}, claim)
		return cluster.Unless(claim.Status.Phase == corev1.ClaimBound, "it is %s (error: %v)", claim.Status.Phase, err)
	})
}

func largePod(app string, ordinal int, node string) *corev1.Pod {
	name := fmt.Sprintf("%s-%d", app, ordinal)
	pod := cluster.Pod(name, "data-"+name)
	pod.Labels, pod.Spec.NodeName = map[string]string{"app": app}, node
	pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("250m"), corev1.ResourceMemory: resource.MustParse("1Gi"),
	}
	own := &metav1.LabelSelector{MatchLabels: pod.Labels}
	pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
			{LabelSelector: own, TopologyKey: corev1.LabelHostname},
		},
	}}
	pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
		{MaxSkew: 1, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: own},
	}
	return pod
}

func create(ctx context.Context, objects ...client.Object) error {
	for _, object := range objects {
		if err := c.Client.Create(ctx, object); err != nil {
			return err
		}
	}
	return nil
}

func inParallel(t testing.TB, n int, do func(context.Context, int) error) {
	group, ctx := errgroup.WithContext(t.Context())
	group.SetLimit(8)
	for i := range n {
		group.Go(func() error { return do(ctx, i) })
	}
	cluster.Must(t, group.Wait())
}
