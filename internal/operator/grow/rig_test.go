package grow_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/growth"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/grow"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/fakecluster"
)

const (
	gib = cloud.GiB
	// bytesPerInode is mke2fs's default.
	bytesPerInode = 16 << 10
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	os.Exit(m.Run())
}

// rig is a cluster whose node plugins are models: a filesystem is as large as its disk in the emulator.
type rig struct {
	*fakecluster.Cluster
	t        *testing.T
	process  *fakecluster.Process
	metrics  *prometheus.Registry
	requests atomic.Int64
	// nodesDown makes every node plugin refuse connections.
	nodesDown atomic.Bool

	mu       sync.Mutex
	contents map[string]content // by the name of the PVC
}

type content struct {
	bytes, inodes int64
	cannotGrow    string
}

func run(t *testing.T, test func(*rig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		config := fakecluster.Config{Cloud: emulator.Config{HyperdiskArranged: true}}
		r := &rig{Cluster: fakecluster.New(t, config), t: t, contents: map[string]content{}}
		r.restartController()
		test(r)
	})
}

func (r *rig) restartController() {
	if r.process != nil {
		r.process.Kill()
	}
	p := r.NewProcess()
	p.BeforeRequest = func() error { r.requests.Add(1); return nil }
	r.process, r.metrics = p, prometheus.NewRegistry()
	env := &reconciler.Env{DriverName: cloud.DefaultDriverName, Kube: p.Client, Cache: p.Cache, Events: p.Events}
	controller := grow.New(env, r.usage, r.metrics)
	go func() { _ = controller.Run(p.Context) }()
}

func (r *rig) usage(_ context.Context, node *corev1.Node) (usages []driver.VolumeUsage, err error) {
	if r.nodesDown.Load() {
		return nil, errors.New("connection refused")
	}
	for _, pod := range fakecluster.List[*corev1.Pod](r.Cluster) {
		if pod.Spec.NodeName != node.Name || !kube.PodReady(pod) {
			continue
		}
		for _, pvc := range kube.ClaimNames(pod) {
			id, _ := kube.DiskID(r.PV(pvc))
			size, held := r.diskGiB(pvc)*gib, r.content(pvc)
			usages = append(usages, driver.VolumeUsage{
				DeviceName: id.DeviceName(), DiskBytes: size, CannotGrow: held.cannotGrow,
				Bytes:  driver.Usage{Used: held.bytes, Available: size - held.bytes},
				Inodes: driver.Usage{Used: held.inodes, Available: size/bytesPerInode - held.inodes},
			})
		}
	}
	return usages, nil
}

func (r *rig) content(pvc string) content {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.contents[pvc]
}

func (r *rig) set(pvc string, c content) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.contents[pvc] = c
}

// fill sets the share of the disk's present size that is in use.
func (r *rig) fill(pvc string, percent int64) {
	r.set(pvc, content{bytes: r.diskGiB(pvc) * gib * percent / 100})
}

// write adds to a volume each second, and ends the test if that finds it full.
func (r *rig) write(pvc string, bytesPerSecond int64, duration time.Duration) {
	r.t.Helper()
	for start := time.Now(); time.Since(start) < duration; time.Sleep(time.Second) {
		held := r.content(pvc).bytes + bytesPerSecond
		if size := r.diskGiB(pvc); held > size*gib {
			r.t.Fatalf("ENOSPC after %s, at %d GiB; events: %v", time.Since(start), size, r.Events())
		}
		r.set(pvc, content{bytes: held})
	}
}

func (r *rig) diskGiB(pvc string) int64 {
	disk, _ := r.Cloud.Disk(r.PV(pvc).Spec.CSI.VolumeHandle)
	return disk.SizeGiB
}

func (r *rig) pvc(name string) *corev1.PersistentVolumeClaim {
	return fakecluster.Get[*corev1.PersistentVolumeClaim](r.Cluster, name)
}

func (r *rig) requestGiB(pvc string) int64 {
	return r.pvc(pvc).Spec.Resources.Requests.Storage().Value() / gib
}

func growTo[T client.Object](ceiling string, object T) T {
	object.SetAnnotations(map[string]string{growth.CeilingAnnotation: ceiling})
	return object
}

func class(diskType string) *storagev1.StorageClass {
	return fakecluster.Class("class", map[string]string{"type": diskType})
}

// startPod runs a pod on the PVC "data", of 10 GiB, and lets the controller find it.
func (r *rig) startPod(class *storagev1.StorageClass) {
	r.Create(class, fakecluster.PVC("data", class.Name), fakecluster.Pod("pod", "data"))
	r.AwaitReady("pod")
	time.Sleep(15 * time.Second)
}

func (r *rig) awaitDiskGiB(want int64, pvcs ...string) {
	r.t.Helper()
	for _, pvc := range pvcs {
		r.Await(2*time.Minute, func() error {
			got := r.pvc(pvc).Status.Capacity.Storage().Value() / gib
			return fakecluster.Unless(got == want && r.diskGiB(pvc) == want, "%s has %d GiB, want %d", pvc, got, want)
		})
	}
}

func (r *rig) notes(reason string) (notes []string) {
	for _, event := range r.Events() {
		if event.Reason == reason {
			notes = append(notes, event.Object.Name+": "+event.Note)
		}
	}
	return notes
}

// blocked lists the series of platter_recovery_growth_blocked, as "namespace pvc reason".
func (r *rig) blocked() (series []string) {
	families, err := r.metrics.Gather()
	if err != nil {
		r.t.Fatal(err)
	}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			if labels := metric.GetLabel(); family.GetName() == "platter_recovery_growth_blocked" {
				series = append(series, fmt.Sprintln(labels[0].GetValue(), labels[1].GetValue(), labels[2].GetValue()))
			}
		}
	}
	return series
}

// wantBlocked waits for a while, and then checks the metric and that one event says why.
func (r *rig) wantBlocked(pvc string, reason growth.Reason, says string) {
	r.t.Helper()
	time.Sleep(3 * time.Minute)
	if got := r.blocked(); !slices.Equal(got, []string{fmt.Sprintln(fakecluster.Namespace, pvc, reason)}) {
		r.t.Fatalf("blocked: %q, want %s for %s", got, reason, pvc)
	}
	if notes := r.notes(growth.BlockedEvent); len(notes) != 1 || !strings.Contains(notes[0], says) {
		r.t.Fatalf("the events are %q, want one that says %q", notes, says)
	}
}

func (r *rig) wantUnblocked() {
	r.t.Helper()
	time.Sleep(15 * time.Second)
	if got := r.blocked(); len(got) > 0 {
		r.t.Fatalf("still blocked: %q", got)
	}
}
