package schedule_test

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/backup"
	"github.com/platter-csi/platter/internal/cli"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/operator/schedule"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/test/fakecluster"
)

const (
	shop = fakecluster.Namespace
	day  = 24 * time.Hour
)

// fixture is a cluster with a recovery controller, and a StatefulSet db whose two pods have a data and a log PVC.
// The clock begins at midnight.
type fixture struct {
	*fakecluster.Cluster
	t          *testing.T
	controller *fakecluster.Process
	registry   *prometheus.Registry
}

func scenario(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		r := &fixture{t: t, Cluster: fakecluster.New(t, fakecluster.Config{})}
		r.Create(fakecluster.SnapshotClasses()...)
		r.Create(fakecluster.Class("balanced", map[string]string{"type": "pd-balanced"}))
		r.Create(fakecluster.StatefulSet("db", "balanced", 2, "data", "wal"))
		r.AwaitReady("db-0", "db-1")
		r.restart(0)
		test(r)
	})
}

// restart replaces the controller. Unless writes is zero, the new one dies right after that many.
func (r *fixture) restart(writes int32) {
	if r.controller != nil {
		r.controller.Kill()
	}
	p := r.NewProcess()
	var written atomic.Int32
	p.AfterWrite = func() error {
		if written.Add(1) != writes {
			return nil
		}
		p.Kill()
		return errors.New("killed")
	}
	r.controller, r.registry = p, prometheus.NewRegistry()
	env := &reconciler.Env{Kube: p.Client, Cache: p.Cache, Events: p.Events, DriverName: cloud.DefaultDriverName}
	p.Reconcile(&v1alpha1.SnapshotSchedule{}, schedule.New(env, schedule.NewMetrics(r.registry)))
	p.ReconcileKey(client.ObjectKey{Name: shop}, schedule.NewKeeper(env))
}

func (r *fixture) schedule(cron string, keep v1alpha1.Keep) *v1alpha1.SnapshotSchedule {
	s := &v1alpha1.SnapshotSchedule{ObjectMeta: fakecluster.Meta("auto"), Spec: v1alpha1.SnapshotScheduleSpec{
		Selector: metav1.LabelSelector{}, Schedule: cron, Keep: keep,
	}}
	r.Create(s)
	return s
}

func (r *fixture) status() *v1alpha1.SnapshotSchedule {
	return fakecluster.Get[*v1alpha1.SnapshotSchedule](r.Cluster, "auto")
}

// sleepUntil takes the time since the clock began.
func sleepUntil(since time.Duration) {
	time.Sleep(time.Until(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC).Add(since)))
}

func (r *fixture) backups() []backup.Backup {
	r.t.Helper()
	backups, err := backup.List(r.t.Context(), r.Client, shop)
	r.check(err)
	return backups
}

// wantReady checks the names of a replica's ready backups, newest first.
func (r *fixture) wantReady(replica string, want ...string) {
	r.t.Helper()
	var got []string
	for _, b := range r.backups() {
		if b.Replica == replica && b.Ready {
			got = append(got, strings.TrimPrefix(b.Name, "auto-2000"))
		}
	}
	r.equal(got, want)
}

// wantNoLeak checks that the cloud has the snapshots of the listed backups, and nothing else.
func (r *fixture) wantNoLeak() {
	r.t.Helper()
	var want, got []string
	for _, b := range r.backups() {
		for _, claim := range b.Claims {
			want = append(want, claim.SnapshotHandle)
		}
	}
	for _, snapshot := range r.Cloud.Snapshots() {
		got = append(got, snapshot.Path())
	}
	r.equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
	r.equal(len(r.Cloud.ResourcePolicies()), 0)
}

// wantProblem checks what doctor would print, and the metric behind the alert. No words means no problem.
func (r *fixture) wantProblem(words ...string) {
	r.t.Helper()
	problem := r.status().Problem(time.Now())
	r.contains(problem, words...)
	families, err := r.registry.Gather()
	r.check(err)
	for _, family := range families {
		if family.GetName() == "platter_recovery_backup_missed" {
			r.equal([]bool{problem != "", family.GetMetric()[0].GetGauge().GetValue() == 1}, []bool{words != nil, words != nil})
			return
		}
	}
	r.t.Error("the metric is missing")
}

// plugin runs kubectl platter, checks its exit code, and returns all that it printed.
func (r *fixture) plugin(wantCode int, commandLine string) string {
	r.t.Helper()
	return r.pluginAs(r.Client, wantCode, commandLine)
}

func (r *fixture) pluginAs(user client.Client, wantCode int, commandLine string) string {
	r.t.Helper()
	var out bytes.Buffer
	args := strings.Fields("kubectl-platter " + commandLine + " -n " + shop)
	streams := genericiooptions.IOStreams{In: &bytes.Buffer{}, Out: &out, ErrOut: &out}
	if code := cli.Run(r.t.Context(), args, streams, cli.WithClient(user)); code != wantCode {
		r.t.Fatalf("%s: exit code %d, want %d:\n%s", commandLine, code, wantCode, &out)
	}
	r.t.Logf("$ kubectl platter %s\n%s", commandLine, &out)
	return out.String()
}

func (r *fixture) contains(text string, words ...string) {
	r.t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			r.t.Errorf("%q is missing from: %s", word, text)
		}
	}
}

func (r *fixture) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *fixture) equal(got, want any) {
	r.t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		r.t.Errorf("(-want +got)\n%s", diff)
	}
}
