//go:build e2e

package plugin_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/backup"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

// This file has the controllers' part of BenchmarkLargeCluster.

// program is a controller that runs on the large cluster.
type program struct {
	pid  int
	stop func()
}

const metricsAddress = "127.0.0.1:9814"

func (p *program) start(b *testing.B, name string, args ...string) {
	log, err := os.Create(filepath.Join(c.LogDir(), filepath.Base(name)+".log"))
	cluster.Must(b, err)
	cmd := exec.Command(name, append(args, "--kubeconfig", c.Kubeconfig, "--compute-endpoint", c.CloudURL,
		"--http-endpoint", metricsAddress)...)
	cmd.Stderr = log
	cluster.Must(b, cmd.Start())
	p.pid, p.stop = cmd.Process.Pid, func() { _, _, _ = cmd.Process.Kill(), cmd.Wait(), log.Close() }
}

// metric adds up the running program's samples that begin with prefix. It is zero until the program serves them.
func metric(prefix string) (sum float64) {
	response, err := http.Get("http://" + metricsAddress + "/metrics")
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	for line := range strings.Lines(string(text)) {
		if strings.HasPrefix(line, prefix) {
			sum += number(line[strings.LastIndex(line, " "):], 0)
		}
	}
	return sum
}

func number(text string, field int) float64 {
	value, _ := strconv.ParseFloat(strings.Fields(text)[field], 64)
	return value
}

func readProc(b *testing.B, path ...any) string {
	text, err := os.ReadFile("/proc/" + fmt.Sprint(path...))
	cluster.Must(b, err)
	return string(text)
}

func reportLoad(b *testing.B) { b.ReportMetric(number(readProc(b, "loadavg"), 0), "load") }

// measure reports what the program spends while work runs, and the most memory that it holds.
func (p *program) measure(b *testing.B, name string, work func(*testing.B)) {
	counters := map[string]string{
		"cpu-s": "process_cpu_seconds_total", "api-requests": "rest_client_requests_total",
		"cloud-requests": "platter_compute_request_seconds_count",
	}
	ok := b.Run(name, func(b *testing.B) {
		before := map[string]float64{}
		for unit, prefix := range counters {
			before[unit] = metric(prefix)
		}
		if p.pid != 0 {
			// This resets the peak.
			cluster.Must(b, os.WriteFile(fmt.Sprint("/proc/", p.pid, "/clear_refs"), []byte("5"), 0))
		}
		for b.Loop() {
			work(b)
		}
		for unit, prefix := range counters {
			b.ReportMetric(metric(prefix)-before[unit], unit)
		}
		_, peak, _ := strings.Cut(readProc(b, p.pid, "/status"), "VmHWM:")
		b.ReportMetric(number(peak, 0)/1024, "peak-MiB")
		reportLoad(b)
	})
	if !ok {
		b.FailNow()
	}
}

func awaitMetric(b *testing.B, prefix string, least int) {
	cluster.Await(b, prefix, func() error { return cluster.Unless(metric(prefix) >= float64(least), "it is lower") })
}

func timeDriver(b *testing.B, name string) {
	binary := filepath.Join(b.TempDir(), "platter-controller")
	build := exec.Command("go", "build", "-C", c.Repository(), "-o", binary, "./cmd/platter-controller")
	if r := run(b, build); r.code != 0 {
		b.Fatal(r.stderr)
	}
	driver := &program{}
	driver.measure(b, name, func(b *testing.B) {
		driver.start(b, binary, "--endpoint=unix:"+binary+".sock", "--sweep-interval=10s")
		time.Sleep(39 * time.Second)
	})
	driver.stop()
}

func timeRecoveryStart(b *testing.B) *program {
	c.Kubectl(b, "apply", "--server-side", "-f", "../../../deploy/chart/files/crds")
	c.Kubectl(b, "create", "--kustomize", c.ToolDir("snapshot-crds"))
	c.Kubectl(b, "wait", "--for", "condition=Established", "crd", "--all", "--timeout", "4m")
	var namespaces []string
	for i := range *namespaceCount {
		namespaces = append(namespaces, fmt.Sprint("shop", i))
	}
	recovery := &program{}
	recovery.measure(b, "recovery, its start", func(b *testing.B) {
		recovery.start(b, "platter-recovery", "--recreate", "--fail-over", "--relocate", "--relocate-after=30s",
			"--storage-classes=disks", "--namespaces="+strings.Join(namespaces, ","))
		awaitMetric(b, `controller_runtime_reconcile_total{controller="recyclebin"`, 10**nodeCount)
		awaitMetric(b, `controller_runtime_reconcile_total{controller="relocate"`, 1)
	})
	recovery.measure(b, "recovery, an idle minute", func(*testing.B) { time.Sleep(time.Minute) })
	return recovery
}

// watch returns a cache of one kind, and calls react, until that succeeds, for each object that is added or changed.
func watch[T client.Object](t testing.TB, kind T, react func(context.Context, T) error) client.Reader {
	objects, err := cache.New(c.Config, cache.Options{Scheme: kube.Scheme})
	cluster.Must(t, err)
	informer, err := objects.GetInformer(t.Context(), kind)
	cluster.Must(t, err)
	changed := func(object any) {
		go func() {
			_ = cluster.Poll(t.Context(), "", func() error { // it fails only when the benchmark is over
				latest := object.(T).DeepCopyObject().(T)
				if err := objects.Get(t.Context(), client.ObjectKeyFromObject(latest), latest); err != nil {
					return client.IgnoreNotFound(err)
				}
				return react(t.Context(), latest)
			})
		}()
	}
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc: changed, UpdateFunc: func(_, object any) { changed(object) },
	})
	cluster.Must(t, err)
	go func() { _ = objects.Start(t.Context()) }()
	objects.WaitForCacheSync(t.Context())
	return objects
}

// lostZone has the name of a zone whose pods get no node.
var lostZone atomic.Value

// playKubelets also plays the attacher, and a scheduler that puts each pod where it was.
func playKubelets(t testing.TB) client.Reader {
	return watch(t, &corev1.Pod{}, func(ctx context.Context, pod *corev1.Pod) error {
		var set, ordinal replica
		_, _ = fmt.Sscanf(pod.Name, "db%d-%d", &set, &ordinal) // every pod has such a name
		switch r := 3*set + ordinal; {
		case pod.DeletionTimestamp != nil:
			attachment := &storagev1.VolumeAttachment{ObjectMeta: metav1.ObjectMeta{Name: r.namespace() + "-" + r.pvc()}}
			if err := c.Client.Delete(ctx, attachment); client.IgnoreNotFound(err) != nil {
				return err
			}
			return c.Client.Delete(ctx, pod, client.GracePeriodSeconds(0), client.Preconditions{UID: &pod.UID})
		case !decided(pod) && lostZone.Load() == r.zone():
			pod.Status.Conditions = []corev1.PodCondition{{
				Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable,
				LastTransitionTime: metav1.Now(),
			}}
			return c.Client.Status().Update(ctx, pod)
		case !decided(pod):
			binding := &corev1.Binding{ObjectMeta: pod.ObjectMeta, Target: corev1.ObjectReference{Name: r.node()}}
			return c.Client.SubResource("binding").Create(ctx, pod, binding)
		case pod.Spec.NodeName != "" && pod.Status.Phase == corev1.PodPending:
			return setRunning(ctx, pod)
		}
		return nil
	})
}

func setRunning(ctx context.Context, pod *corev1.Pod) error {
	pod.Status.Phase = corev1.PodRunning
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	return c.Client.Status().Update(ctx, pod)
}

// playSnapshotter makes a VolumeSnapshot ready at once, without the cloud.
func playSnapshotter(ctx context.Context, snapshot *snapshotv1.VolumeSnapshot) error {
	if snapshot.Status != nil {
		return nil
	}
	b, _ := backup.FromSnapshot(snapshot)
	content := &snapshotv1.VolumeSnapshotContent{
		ObjectMeta: metav1.ObjectMeta{Name: "snapcontent-" + string(snapshot.UID)},
		Spec: snapshotv1.VolumeSnapshotContentSpec{
			Driver: cluster.DriverName, DeletionPolicy: snapshotv1.VolumeSnapshotContentDelete,
			VolumeSnapshotRef: corev1.ObjectReference{Namespace: snapshot.Namespace, Name: snapshot.Name, UID: snapshot.UID},
			Source:            snapshotv1.VolumeSnapshotContentSource{VolumeHandle: &b.Claims[0].VolumeHandle},
		},
	}
	if err := create(ctx, content); client.IgnoreAlreadyExists(err) != nil {
		return err
	}
	ready := fmt.Appendf(nil, `{"status": {"readyToUse": true, "restoreSize": %d, "creationTime": %d,
		"snapshotHandle": "projects/sandbox/global/snapshots/snapshot-%s"}}`, 10<<30, time.Now().UnixNano(), snapshot.UID)
	if err := c.Client.Status().Patch(ctx, content, client.RawPatch(types.MergePatchType, ready)); err != nil {
		return err
	}
	snapshot.Status = &snapshotv1.VolumeSnapshotStatus{
		BoundVolumeSnapshotContentName: &content.Name, ReadyToUse: new(true),
	}
	return c.Client.Status().Update(ctx, snapshot)
}

// awaitAll waits until the cache has this many objects that are done, for as long as their number grows.
func awaitAll[T client.Object](t testing.TB, from client.Reader, list client.ObjectList, want int, done func(T) bool) {
	for count := 0; count < want; {
		cluster.Await(t, "more to be done", func() error {
			cluster.Must(t, from.List(t.Context(), list, client.UnsafeDisableDeepCopy))
			items, err := meta.ExtractList(list)
			before := count
			count = 0
			for _, item := range items {
				if done(item.(T)) {
					count++
				}
			}
			return cluster.Unless(count > before, "%d of %d are (error: %v)", count, want, err)
		})
	}
}

// timeBackups has a SnapshotSchedule in each namespace back up a tenth of the replicas. It returns the backups' name.
func timeBackups(b *testing.B, recovery *program) string {
	cluster.Must(b, snapshotv1.AddToScheme(c.Client.Scheme()))
	cluster.Must(b, v1alpha1.AddToScheme(c.Client.Scheme()))
	cluster.Must(b, create(b.Context(), &snapshotv1.VolumeSnapshotClass{
		ObjectMeta: metav1.ObjectMeta{Name: "backup"},
		Driver:     cluster.DriverName, DeletionPolicy: snapshotv1.VolumeSnapshotContentDelete,
	}))
	watch(b, &snapshotv1.VolumeSnapshot{}, playSnapshotter)
	contents := watch(b, &snapshotv1.VolumeSnapshotContent{}, ignore)
	due := time.Now().UTC().Add(70 * time.Second).Truncate(time.Minute)
	inParallel(b, *namespaceCount, func(ctx context.Context, i int) error {
		return create(ctx, &v1alpha1.SnapshotSchedule{
			ObjectMeta: metav1.ObjectMeta{Namespace: fmt.Sprint("shop", i), Name: "daily"},
			Spec: v1alpha1.SnapshotScheduleSpec{
				Schedule: due.Format("4 15 * * *"),
				Selector: metav1.LabelSelector{MatchLabels: map[string]string{"backup": "true"}},
			},
		})
	})
	time.Sleep(time.Until(due))
	recovery.measure(b, fmt.Sprint("recovery, ", *nodeCount, " backups"), func(b *testing.B) {
		awaitAll(b, contents, &snapshotv1.VolumeSnapshotContentList{}, *nodeCount,
			func(content *snapshotv1.VolumeSnapshotContent) bool { return content.Labels[backup.NameLabel] != "" })
	})
	return due.Format("daily-20060102-1504")
}

func ignore[T any](context.Context, T) error { return nil }

// timeMoves gives one replica another disk type, and then one of each of many StatefulSets at once. Each move ends
// with the deletion of its old disk.
func timeMoves(b *testing.B, recovery *program) {
	moves, begun := watch(b, &v1alpha1.VolumeMove{}, ignore), 0
	for _, count := range []int{1, *nodeCount / 10} {
		recovery.measure(b, fmt.Sprint("recovery, ", count, " moves"), func(b *testing.B) {
			inParallel(b, count, func(ctx context.Context, i int) error {
				r := replica(3 * (begun + i))
				return create(ctx, kube.NewMove(r.namespace(),
					v1alpha1.VolumeMoveSpec{Claims: []string{r.pvc()}, ToClass: "ssd", Outcome: v1alpha1.Finish}))
			})
			begun += count
			awaitAll(b, moves, &v1alpha1.VolumeMoveList{}, begun, func(move *v1alpha1.VolumeMove) bool {
				if move.Status.Failure != nil {
					b.Fatal(move.Status.Failure.Message)
				}
				return move.Status.Phase == v1alpha1.Finished
			})
		})
	}
}
