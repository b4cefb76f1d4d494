//go:build e2e

package plugin_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

var (
	nodeCount      = flag.Int("nodes", 1000, "How many nodes BenchmarkLargeCluster has, each with ten replicas.")
	namespaceCount = flag.Int("namespaces", 100, "Over how many namespaces it spreads them.")
)

// BenchmarkLargeCluster times whole runs of the plugin, from the start of kubectl on, and the work of both
// controllers. Give it -benchtime 1x. It leaves its objects behind, so run no test after it.
func BenchmarkLargeCluster(b *testing.B) {
	fill(b)
	timeDriver(b, "driver, its start and three sweeps")
	recovery := timeRecoveryStart(b)
	backupName := timeBackups(b, recovery)
	timeMoves(b, recovery)
	const moveOne = "move pod/db0-1 -n shop0 --dry-run --to-class ssd"
	first, thirty := replica(0), "move -n "+replica(0).namespace()
	for r, n := first, 0; n < 30 && int(r) < 10**nodeCount; r += 3 {
		if r.namespace() == first.namespace() {
			thirty, n = thirty+" statefulset/"+r.set(), n+1
		}
	}
	timeCommands(b, "healthy", map[string]string{
		"doctor":               "doctor -A",
		"disks":                "disks -A",
		"drain-check":          "drain-check --zone " + cluster.ZoneA,
		"evacuate":             "evacuate --dry-run --zone " + cluster.ZoneA,
		"move":                 moveOne,
		"move 30 StatefulSets": thirty + " --dry-run --to-class standard",
		"move list":            "move list -A",
		"move status":          "move status pod/db0-0 -n shop0",
		"snapshot":             "snapshot statefulset/db0 -n shop0 --dry-run",
		"snapshots":            "snapshots -A",
		"restore":              "restore statefulset/db0 -n shop0 --dry-run --from " + backupName,
		"adopt":                "adopt pvc/gone -n shop0 --disk shop0-gone --dry-run",
		"resize":               "resize statefulset/db0 -n shop0 --to 20Gi --dry-run",
	})
	loseZone(b, cluster.ZoneA)
	recovery.measure(b, "recovery, a minute with a zone lost", func(*testing.B) { time.Sleep(time.Minute) })
	recovery.stop()
	timeCommands(b, "a zone lost", map[string]string{
		"doctor":      "doctor -A",
		"drain-check": "drain-check --movable-class disks",
	})
	for i := range 90 * *nodeCount {
		_, err := c.Cloud.AddDisk(ownDisk(storage("shop0", fmt.Sprint("spare-", i), zones[i%3])))
		cluster.Must(b, err)
	}
	timeDriver(b, "driver, the same with ten times the disks")
	timeCommands(b, "ten times the disks", map[string]string{"move": moveOne})
}

func timeCommands(b *testing.B, condition string, lines map[string]string) {
	c.Cloud.SetLatency(emulator.Latency{Read: 150 * time.Millisecond})
	defer c.Cloud.SetLatency(emulator.Latency{})
	for _, name := range slices.Sorted(maps.Keys(lines)) {
		b.Run(condition+"/"+name, func(b *testing.B) {
			words := strings.Fields("platter " + lines[name] + " --compute-endpoint " + c.CloudURL)
			var cpu time.Duration
			for b.Loop() {
				r := run(b, exec.Command("kubectl", words...))
				if cpu += r.cpu; r.code > 1 || strings.Contains(r.stdout, "Not checked") {
					b.Fatalf("it exited with %d: %s%.500s", r.code, r.stderr, r.stdout)
				}
			}
			b.ReportMetric(cpu.Seconds()/float64(b.N), "cpu-s/op")
			reportLoad(b)
		})
	}
}

// replica numbers the pods of the large cluster. Three make a StatefulSet, with one in each zone.
type replica int

func (r replica) set() string  { return fmt.Sprint("db", r/3) }
func (r replica) pod() string  { return fmt.Sprint(r.set(), "-", r%3) }
func (r replica) pvc() string  { return "data-" + r.pod() }
func (r replica) zone() string { return zones[r%3] }
func (r replica) host() int    { return int(r) % (*nodeCount - *nodeCount%3) }
func (r replica) node() string { return fmt.Sprint("node-", r.host()) }

// namespace is the same for all pods of a node.
func (r replica) namespace() string { return fmt.Sprint("shop", r.host()/3%*namespaceCount) }

// fill makes the cluster. Each replica has a PVC, a PV, a disk and an attachment, and runs.
func fill(t testing.TB) {
	ctx, replicas := t.Context(), 10**nodeCount
	for _, class := range [][2]string{{"disks", "pd-balanced"}, {"ssd", "pd-ssd"}, {"standard", "pd-standard"}} {
		cluster.Must(t, create(ctx, cluster.Class(class[0], map[string]string{"type": class[1]})))
	}
	inParallel(t, *namespaceCount, func(ctx context.Context, i int) error {
		name := fmt.Sprint("shop", i)
		account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: name, Name: "default"}}
		return client.IgnoreAlreadyExists(create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, account))
	})
	pvcs := make([][]string, *nodeCount)
	for r := range replica(replicas) {
		pvcs[r.host()] = append(pvcs[r.host()], r.pvc())
	}
	inParallel(t, *nodeCount, func(ctx context.Context, i int) error {
		n := node(fmt.Sprint("node-", i), zones[i%3])
		serveStats(t, n, replica(i).namespace(), pvcs[i], 50)
		return create(ctx, n, attachLimit(n.Name, 127))
	})
	cluster.Must(t, c.Client.Get(ctx, client.ObjectKey{Name: metav1.NamespaceSystem}, &kubeSystem))
	inParallel(t, replicas, func(ctx context.Context, i int) error { return replica(i).create(ctx) })
	addDisk(t, ownDisk(storage("shop0", "gone", cluster.ZoneA)))
	inParallel(t, (replicas+2)/3, func(ctx context.Context, i int) error {
		return create(ctx, replica(3*i).statefulSet(min(3, replicas-3*i)))
	})
	adopted := func(pod *corev1.Pod) bool { return len(pod.OwnerReferences) > 0 }
	awaitAll(t, playKubelets(t), &corev1.PodList{}, replicas, adopted)
}

// createBound does the work of Kubernetes's binder, whose one worker would take longer than all the rest.
func createBound(ctx context.Context, v *stored) error {
	v.claim.Annotations = map[string]string{volumehelper.AnnBindCompleted: "yes"}
	if err := create(ctx, v.claim); err != nil {
		return err
	}
	v.volume.Spec.ClaimRef.UID = v.claim.UID
	bound := client.RawPatch(types.MergePatchType,
		[]byte(`{"status": {"phase": "Bound", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "10Gi"}}}`))
	return errors.Join(create(ctx, v.volume),
		c.Client.Status().Patch(ctx, v.volume, bound), c.Client.Status().Patch(ctx, v.claim, bound))
}

func (r replica) create(ctx context.Context) error {
	v := storage(r.namespace(), r.pvc(), r.zone())
	v.volume.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
	if _, err := c.Cloud.AddDisk(ownDisk(v)); err != nil {
		return err
	}
	v.claim.Labels = map[string]string{"backup": fmt.Sprint(int(r) < *nodeCount)}
	template := r.statefulSet(3).Spec.Template
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Namespace, pod.Name, pod.Spec.NodeName = r.namespace(), r.pod(), r.node()
	pod.Labels[appsv1.StatefulSetPodNameLabel] = pod.Name
	pod.Spec.Volumes = cluster.Pod("", r.pvc()).Spec.Volumes
	pod.Spec.Volumes[0].Name = "data"
	attachment := &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: v.volume.Name},
		Spec: storagev1.VolumeAttachmentSpec{
			Attacher: cluster.DriverName, NodeName: r.node(),
			Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &v.volume.Name},
		},
	}
	if err := errors.Join(createBound(ctx, v), create(ctx, pod, attachment)); err != nil {
		return err
	}
	attachment.Status.Attached = true
	return errors.Join(setRunning(ctx, pod), c.Client.Status().Update(ctx, attachment))
}

// kubeSystem has the cluster's ID.
var kubeSystem corev1.Namespace

// ownDisk is tagged as this cluster's, so that the sweep looks at it.
func ownDisk(v *stored) emulator.DiskSpec {
	v.disk.Description = cloud.Tags{
		VolumeName: v.volume.Name, ClaimName: v.claim.Name, ClaimNamespace: v.claim.Namespace,
		CreatedBy: cluster.DriverName, ClusterID: string(kubeSystem.UID),
	}.Description()
	return v.disk
}

// statefulSet keeps its pods apart by host, and spreads them over the zones. They name
// GKE's scheduler, which does not run here: ours would take every core to try the Pending ones.
func (r replica) statefulSet(replicas int) *appsv1.StatefulSet {
	set := cluster.StatefulSet(r.set(), "disks", int32(replicas))
	set.Namespace, set.Spec.UpdateStrategy.Type = r.namespace(), appsv1.OnDeleteStatefulSetStrategyType
	pod := &set.Spec.Template.Spec
	pod.SchedulerName = "gke.io/default-scheduler"
	pod.Containers[0].Resources.Requests = corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("250m"), corev1.ResourceMemory: resource.MustParse("1Gi"),
	}
	own := set.Spec.Selector.DeepCopy()
	pod.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
			{LabelSelector: own, TopologyKey: corev1.LabelHostname},
		},
	}}
	pod.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
		{MaxSkew: 1, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: own},
	}
	return set
}

// loseZone makes a zone's nodes unreachable, and has their pods replaced by Pending ones.
func loseZone(t testing.TB, zone string) {
	lostZone.Store(zone)
	inParallel(t, *nodeCount, func(ctx context.Context, i int) error {
		const lost = `{"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}`
		if zones[i%3] != zone {
			return nil
		}
		n := node(fmt.Sprint("node-", i), zone)
		return errors.Join(c.Client.Status().Patch(ctx, n, client.RawPatch(types.MergePatchType, []byte(lost))),
			c.Client.Patch(ctx, n, client.RawPatch(types.MergePatchType, []byte(`{"spec": {"unschedulable": true}}`))))
	})
	for _, step := range []func(context.Context, *corev1.Pod) error{
		func(ctx context.Context, pod *corev1.Pod) error { return c.Client.Delete(ctx, pod) },
		func(ctx context.Context, pod *corev1.Pod) error {
			return cluster.Poll(ctx, "a Pending pod", func() error {
				err := c.Client.Get(ctx, client.ObjectKeyFromObject(pod), pod)
				return cluster.Unless(decided(pod) && pod.Spec.NodeName == "", "%s is not (error: %v)", pod.Name, err)
			})
		},
	} {
		inParallel(t, 10**nodeCount, func(ctx context.Context, i int) error {
			if r := replica(i); r.zone() == zone {
				return step(ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: r.namespace(), Name: r.pod()}})
			}
			return nil
		})
	}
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
