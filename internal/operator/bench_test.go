package operator_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/backup"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/failover"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/operator/recreate"
	"github.com/platter-csi/platter/internal/operator/relocate"
	"github.com/platter-csi/platter/internal/operator/schedule"
	"github.com/platter-csi/platter/internal/state/statetest"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/cloud/gce"
	"github.com/platter-csi/platter/pkg/emulator"
)

// BenchmarkPass times the first pass of each reconciler over one namespace, with ten PVCs a node.
// The time includes the emulator's. Writes are counted and dropped.
func BenchmarkPass(b *testing.B) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	for _, nodes := range []int{1000, 10_000} {
		cloudAPI := emulator.New(emulator.Config{})
		for _, v := range statetest.LargeWorld(nodes).Stored {
			must(cloudAPI.AddDisk(emulator.DiskSpec{Name: v.Disk.ID.Name, Zone: v.Disk.ID.Zone}))
		}
		config := gce.Config{Project: statetest.Project, Zone: statetest.ZoneA, HTTPClient: cloudAPI.Client()}
		cloudClient := must(gce.New(b.Context(), config))
		for _, pass := range passes {
			b.Run(fmt.Sprintf("%s/%d nodes", pass.name, nodes), func(b *testing.B) {
				w, objects := statetest.LargeWorld(nodes), store{}
				key := pass.prepare(w, objects)
				s := w.State()
				add(objects, s.Namespaces, s.Nodes, s.Pods, s.Claims, s.Volumes, s.Classes, s.Attachments, s.StatefulSets)
				var requests atomic.Int64
				cloudAPI.ResetCalls()
				b.ReportAllocs()
				for b.Loop() {
					must(pass.reconciler(&reconciler.Env{
						Cloud: cloudClient, DriverName: cloud.DefaultDriverName,
						Cache: objects, Kube: server{nil, objects, &requests},
						Events: &events.FakeRecorder{}, Metrics: reconciler.NewMetrics(nil),
						Policy: reconciler.Policy{
							Recreate: true, FailOver: true, Relocate: true, MaxFailures: 2, RecreateAfter: time.Minute,
							Namespaces: []string{statetest.Namespace}, Classes: []string{"balanced"},
						},
					}).Reconcile(b.Context(), reconcile.Request{NamespacedName: key}))
				}
				calls := 0
				for _, count := range cloudAPI.Calls() {
					calls += count
				}
				b.ReportMetric(float64(requests.Load())/float64(b.N), "api-requests/op")
				b.ReportMetric(float64(calls)/float64(b.N), "cloud-requests/op")
			})
		}
		cloudClient.Close()
		cloudAPI.Close()
	}
}

var passes = []struct {
	name       string
	prepare    func(*statetest.World, store) client.ObjectKey
	reconciler func(*reconciler.Env) reconcile.Reconciler
}{
	{"recreate, healthy", healthy, as(recreate.New)},
	{"recreate, a zone lost", podsPending, as(recreate.New)},
	{"fail over, a zone lost", nodesUnreachable, as(failover.New)},
	{"fail over by force, a zone lost", nodesUnreachable, as(failover.NewRegional)},
	{"relocate, a zone lost", podsPending, func(e *reconciler.Env) reconcile.Reconciler {
		return relocate.New(e, relocate.Placeholders{})
	}},
	{"schedule", scheduled, func(e *reconciler.Env) reconcile.Reconciler {
		return schedule.New(e, schedule.NewMetrics(nil))
	}},
	{"keep backups", func(w *statetest.World, objects store) client.ObjectKey {
		return client.ObjectKey{Name: scheduled(w, objects).Namespace}
	}, as(schedule.NewKeeper)},
}

func as[R reconcile.Reconciler](create func(*reconciler.Env) R) func(*reconciler.Env) reconcile.Reconciler {
	return func(e *reconciler.Env) reconcile.Reconciler { return create(e) }
}

func healthy(*statetest.World, store) (none client.ObjectKey) { return none }

// podsPending leaves each pod of zone a unschedulable, and free to run in any other.
func podsPending(w *statetest.World, _ store) (none client.ObjectKey) {
	for _, pod := range w.LoseZone().PodList {
		if pod.Spec.TopologySpreadConstraints = nil; pod.Spec.NodeName == "" {
			pod.Status.Conditions = []corev1.PodCondition{{
				Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable,
			}}
		}
	}
	return none
}

// nodesUnreachable cuts off zone a, where each disk is regional and allows a forced attach.
func nodesUnreachable(w *statetest.World, _ store) (none client.ObjectKey) {
	for _, node := range w.NodeList {
		if kube.NodeZone(node) == statetest.ZoneA {
			node.Status.Conditions[0].Status = corev1.ConditionUnknown
		}
	}
	for _, v := range w.Stored {
		if v.Disk.ID.Zone == statetest.ZoneA {
			v.Volume.Spec.CSI.VolumeHandle = statetest.DiskFor(v.Claim.Name, statetest.ZoneA, statetest.ZoneB).ID.String()
			v.Volume.Spec.CSI.VolumeAttributes = map[string]string{"force-attach": "true"}
		}
	}
	return none
}

// scheduled has a schedule of a hundredth of the replicas, with 30 backups of each and the next one due.
func scheduled(w *statetest.World, objects store) client.ObjectKey {
	const kept = 30
	daily := &v1alpha1.SnapshotSchedule{
		ObjectMeta: metav1.ObjectMeta{Namespace: statetest.Namespace, Name: "daily"},
		Spec: v1alpha1.SnapshotScheduleSpec{
			Schedule: "@daily", Keep: v1alpha1.Keep{Last: kept}, Selector: *statetest.App("backed-up"),
		},
	}
	daily.CreationTimestamp = metav1.NewTime(time.Now().AddDate(0, 0, -kept))
	objects.put(daily)
	objects.put(&snapshotv1.VolumeSnapshotClass{Driver: cloud.DefaultDriverName, ObjectMeta: metav1.ObjectMeta{Name: "a"}})
	for i, v := range w.Stored[:len(w.Stored)/100] {
		v.Claim.Labels = daily.Spec.Selector.MatchLabels
		for day := range kept {
			addBackup(objects, v, time.Now().AddDate(0, 0, -1-day),
				backup.Record{Name: fmt.Sprint("daily-", day), Replica: w.PodList[i].Name, Schedule: daily.Name})
		}
	}
	return client.ObjectKeyFromObject(daily)
}

func addBackup(objects store, v *statetest.Stored, at time.Time, record backup.Record) {
	handle := v.Volume.Spec.CSI.VolumeHandle
	record.Claims = []backup.Claim{{Name: v.Claim.Name, Labels: v.Claim.Labels, Spec: v.Claim.Spec, VolumeHandle: handle}}
	snapshot := &snapshotv1.VolumeSnapshot{ObjectMeta: metav1.ObjectMeta{
		Namespace: statetest.Namespace, Name: record.ObjectName(), UID: types.UID(record.ObjectName()),
		Labels: map[string]string{
			backup.NameLabel: record.Name, backup.NamespaceLabel: statetest.Namespace, backup.ScheduleLabel: record.Schedule,
		},
		Annotations: map[string]string{
			v1alpha1.Group + "/backup": string(must(json.Marshal(record))), v1alpha1.Group + "/backup-retention": "{}",
		},
	}}
	objects.put(snapshot)
	objects.put(&snapshotv1.VolumeSnapshotContent{
		ObjectMeta: metav1.ObjectMeta{Name: snapshot.Name, Labels: snapshot.Labels, Annotations: snapshot.Annotations},
		Spec: snapshotv1.VolumeSnapshotContentSpec{
			Source:            snapshotv1.VolumeSnapshotContentSource{VolumeHandle: &handle},
			VolumeSnapshotRef: corev1.ObjectReference{Namespace: snapshot.Namespace, Name: snapshot.Name, UID: snapshot.UID},
		},
		Status: &snapshotv1.VolumeSnapshotContentStatus{
			ReadyToUse: new(true), CreationTime: new(at.UnixNano()), SnapshotHandle: &snapshot.Name,
		},
	})
}

// store has objects by type and name. It copies them as controller-runtime's cache does.
type store map[reflect.Type]map[string]client.Object

func (s store) put(object client.Object) {
	kind := reflect.TypeOf(object).Elem()
	if s[kind] == nil {
		s[kind] = map[string]client.Object{}
	}
	s[kind][object.GetName()] = object
}

func add(objects store, lists ...any) {
	for _, list := range lists {
		for _, item := range reflect.ValueOf(list).Seq2() {
			objects.put(item.Addr().Interface().(client.Object))
		}
	}
}

func (s store) Get(_ context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	found := s[reflect.TypeOf(into).Elem()][key.Name]
	if found == nil {
		return apierrors.NewNotFound(schema.GroupResource{}, key.Name)
	}
	reflect.ValueOf(into).Elem().Set(reflect.ValueOf(found.DeepCopyObject()).Elem())
	return nil
}

func (s store) List(_ context.Context, into client.ObjectList, options ...client.ListOption) error {
	o := (&client.ListOptions{}).ApplyOptions(options)
	var items []runtime.Object
	for _, object := range s[reflect.ValueOf(into).Elem().FieldByName("Items").Type().Elem()] {
		switch {
		case o.LabelSelector != nil && !o.LabelSelector.Matches(labels.Set(object.GetLabels())):
		case o.UnsafeDisableDeepCopy == nil:
			items = append(items, object.DeepCopyObject())
		default:
			items = append(items, object)
		}
	}
	return meta.SetList(into, items)
}

// server counts requests.
type server struct {
	client.Client
	objects  store
	requests *atomic.Int64
}

func (s server) count() error {
	s.requests.Add(1)
	return nil
}

func (s server) Get(ctx context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	return errors.Join(s.count(), s.objects.Get(ctx, key, into))
}

func (s server) List(ctx context.Context, into client.ObjectList, options ...client.ListOption) error {
	return errors.Join(s.count(), s.objects.List(ctx, into, options...))
}

func (s server) Create(context.Context, client.Object, ...client.CreateOption) error {
	return s.count()
}
func (s server) Delete(context.Context, client.Object, ...client.DeleteOption) error {
	return s.count()
}

func (s server) Patch(context.Context, client.Object, client.Patch, ...client.PatchOption) error {
	return s.count()
}

func (s server) Status() client.SubResourceWriter { return statusWriter{server: s} }

type statusWriter struct {
	client.SubResourceWriter
	server server
}

func (w statusWriter) Update(context.Context, client.Object, ...client.SubResourceUpdateOption) error {
	return w.server.count()
}

func (w statusWriter) Patch(context.Context, client.Object, client.Patch, ...client.SubResourcePatchOption) error {
	return w.server.count()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
