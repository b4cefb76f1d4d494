package usage_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/platter-csi/platter/internal/state/statetest"
	"github.com/platter-csi/platter/internal/usage"
)

// apiServer answers in process, so that it works under synctest.
type apiServer http.HandlerFunc

func (serve apiServer) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	serve(w, r)
	return w.Result(), r.Context().Err()
}

func clientOf(serve apiServer) rest.Interface {
	return typedcorev1.NewForConfigOrDie(&rest.Config{Host: "http://api.invalid", Transport: serve, QPS: -1}).RESTClient()
}

func read(t *testing.T, serve apiServer, pods ...*corev1.Pod) usage.Report {
	return usage.Read(t.Context(), clientOf(serve), pods)
}

func podOn(name, node string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Spec: corev1.PodSpec{NodeName: node}}
}

func podsOnNodes(n int) (pods []*corev1.Pod) {
	for i := range n {
		pods = append(pods, podOn(fmt.Sprint("db-", i), fmt.Sprint("node-", i)))
	}
	return pods
}

func TestReadsFilesystemsOfPVCsWithOneRequestForEachNode(t *testing.T) {
	var requests atomic.Int32
	report := read(t, func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		_, _ = fmt.Fprint(w, `{"pods": [{"volume": [
			{"name": "token", "usedBytes": 5},
			{"capacityBytes": 100, "pvcRef": {"namespace": "shop", "name": "raw"}},
			{"usedBytes": 901, "availableBytes": 99, "inodesUsed": 1, "inodesFree": 3,
			 "pvcRef": {"namespace": "shop", "name": "data"}}]}]}`)
	}, podOn("db-0", "a1"), podOn("db-1", "a1"))
	want := usage.Usage{UsedBytes: 901, AvailableBytes: 99, InodesUsed: 1, InodesFree: 3}
	key := types.NamespacedName{Namespace: "shop", Name: "data"}
	if diff := cmp.Diff(map[types.NamespacedName]usage.Usage{key: want}, report.PVCs); diff != "" || requests.Load() != 1 {
		t.Errorf("after %d requests: %s", requests.Load(), diff)
	}
	if want.BytesPercent() != 91 || want.InodesPercent() != 25 || (usage.Usage{}).InodesPercent() != 0 {
		t.Errorf("got %d%% and %d%%", want.BytesPercent(), want.InodesPercent())
	}
}

func TestSilentNodesDoNotHoldUpTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		report := read(t, func(w http.ResponseWriter, r *http.Request) {
			if strings.Contains(r.URL.Path, "0/proxy") || strings.Contains(r.URL.Path, "5/proxy") {
				<-r.Context().Done()
			}
			_, _ = fmt.Fprint(w, `{}`)
		}, podsOnNodes(1000)...)
		if took := time.Since(began); len(report.NodeErrors) != 200 || took > 5*time.Second {
			t.Errorf("%d nodes failed, in %s", len(report.NodeErrors), took)
		}
	})
}

func TestStopsAskingWhenForbidden(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var requests atomic.Int32
		report := read(t, func(w http.ResponseWriter, _ *http.Request) {
			requests.Add(1)
			w.WriteHeader(http.StatusForbidden)
		}, podsOnNodes(1000)...)
		if len(report.NodeErrors) != 1000 || requests.Load() > 64 {
			t.Errorf("%d nodes failed, after %d requests", len(report.NodeErrors), requests.Load())
		}
	})
}

func TestFindsENOSPCInTheLogOfACrashedContainer(t *testing.T) {
	pods := podsOnNodes(3)
	for _, pod := range pods[:2] {
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{
			Name: "main", LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 1}},
		}}
	}
	report := read(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("previous") == "true" && !strings.Contains(r.URL.Path, "db-1") {
			_, _ = fmt.Fprint(w, `PANIC:  could not write to file "pg_wal/xlogtemp.7": No space left on device`)
		}
	}, pods...)
	want := map[types.NamespacedName]bool{{Namespace: "shop", Name: "db-0"}: true}
	if diff := cmp.Diff(want, report.OutOfSpace); diff != "" {
		t.Error(diff)
	}
}

func TestFigureFromBeforeAResizeDoesNotCount(t *testing.T) {
	w := statetest.NewWorld("a1")
	pod, v := w.Replica("db-0", "a1", "us-central1-a")
	pod.Status.Phase = corev1.PodRunning
	pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: pod.Spec.Volumes[0].Name}}
	v.Claim.ManagedFields = []metav1.ManagedFieldsEntry{{
		Time:     new(metav1.Date(2027, 1, 1, 12, 0, 0, 0, time.UTC)),
		FieldsV1: metav1.NewFieldsV1(`{"f:status":{"f:capacity":{}}}`),
	}}
	for measured, figures := range map[string]int{"11:59:59": 0, "12:00:01": 1} {
		core := clientOf(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = fmt.Fprintf(w, `{"pods": [{"volume": [{"time": "2027-01-01T%sZ", "usedBytes": 100,
				"pvcRef": {"namespace": "shop", "name": "data-db-0"}}]}]}`, measured)
		})
		report := usage.Measure(t.Context(), core, w.State(), []*corev1.Pod{pod})
		if len(report.PVCs) != figures || len(report.Unchecked) != 1-figures {
			t.Errorf("measured at %s: got %+v", measured, report)
		}
	}
}
