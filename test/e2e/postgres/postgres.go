//go:build e2e

// Package postgres is the standing workload of the cluster tests: a StatefulSet
// of real PostgreSQL servers under pgbench's load. Each replica is a database
// of its own, with the PVCs data-NAME-N and wal-NAME-N.
//
//	db := postgres.New(t, s, postgres.Options{Class: "balanced"})
//	db.Start()
//	// Move, restore or break something.
//	db.Verify()
package postgres

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/platter-csi/platter/test/e2e/cluster"
)

//go:embed statefulset.yaml
var manifest []byte

// Options describes a workload. Only Class is required.
type Options struct {
	// Name defaults to db. It is also the value of the pods' label app.
	Name string
	// Class is the StorageClass of both PVCs.
	Class string
	// Replicas defaults to 1.
	Replicas int32
	// Checkpoints forces five checkpoints a second. Each makes older WAL useless,
	// so a database then breaks if its two disks come from different instants.
	Checkpoints bool
	// Light leaves out pgbench's load, for tests with dozens of replicas. The recorded commits go on.
	Light bool
}

// Workload is one StatefulSet. Its methods end the test if they fail.
type Workload struct {
	// Set may be changed before Start.
	Set *appsv1.StatefulSet

	t testing.TB
	s *cluster.Scope
}

// New describes a workload in a test's namespace, and creates nothing.
func New(t testing.TB, s *cluster.Scope, options Options) *Workload {
	t.Helper()
	set := &appsv1.StatefulSet{}
	cluster.Must(t, yaml.UnmarshalStrict(manifest, set))
	set.Name = cmp.Or(options.Name, set.Name)
	set.Spec.Replicas = new(cmp.Or(options.Replicas, 1))
	set.Spec.Selector.MatchLabels["app"] = set.Name
	set.Spec.Template.Labels["app"] = set.Name
	for i := range set.Spec.VolumeClaimTemplates {
		set.Spec.VolumeClaimTemplates[i].Spec.StorageClassName = &options.Class
	}
	env := set.Spec.Template.Spec.Containers[0].Env
	setEnv := func(name, value string) {
		env[slices.IndexFunc(env, func(v corev1.EnvVar) bool { return v.Name == name })].Value = value
	}
	if options.Checkpoints {
		setEnv("CHECKPOINT_SECONDS", "0.2")
	}
	if options.Light {
		setEnv("RATE", "0")
	}
	return &Workload{Set: set, t: t, s: s}
}

// Start creates the StatefulSet, and waits until every replica commits.
func (w *Workload) Start() {
	w.t.Helper()
	w.s.Create(w.Set)
	for _, pod := range w.Pods() {
		w.AwaitCommit(pod)
	}
}

// Pods returns the names of the replicas.
func (w *Workload) Pods() []string {
	var pods []string
	for i := range *w.Set.Spec.Replicas {
		pods = append(pods, fmt.Sprintf("%s-%d", w.Set.Name, i))
	}
	return pods
}

// Commit is a transaction that a database acknowledged. Each replica makes five a second.
type Commit struct {
	// Time is when it began.
	Time time.Time
	// Node is where the pod ran.
	Node string
}

// Commits returns what the pods of this name have acknowledged, oldest first.
// That includes a pod that runs on in a zone that is cut off.
func (w *Workload) Commits(pod string) []Commit {
	w.t.Helper()
	text, err := os.ReadFile(w.acknowledgedFile(pod))
	if !errors.Is(err, fs.ErrNotExist) {
		cluster.Must(w.t, err)
	}
	var commits []Commit
	for line := range strings.Lines(string(text)) {
		// The last line may be half written.
		if stamp, node, ok := strings.Cut(line, " "); ok && strings.HasSuffix(node, "\n") {
			commits = append(commits, Commit{Time: w.parseTime(stamp), Node: strings.TrimSpace(node)})
		}
	}
	slices.SortFunc(commits, func(a, b Commit) int { return a.Time.Compare(b.Time) })
	return commits
}

// AwaitCommit waits until the pod is ready and has acknowledged a new commit, and returns that commit's time.
func (w *Workload) AwaitCommit(pod string) (last time.Time) {
	w.t.Helper()
	w.s.AwaitRunning(pod)
	start := time.Now()
	cluster.Await(w.t, pod+" to commit", func() error {
		if commits := w.Commits(pod); len(commits) > 0 {
			last = commits[len(commits)-1].Time
		}
		return cluster.Unless(last.After(start), "its last commit was at %v", last)
	})
	return last
}

// Downtime returns the longest pause between two commits of a pod that ended after since.
func (w *Workload) Downtime(pod string, since time.Time) (longest time.Duration) {
	w.t.Helper()
	commits := w.Commits(pod)
	for i := 1; i < len(commits); i++ {
		if commits[i].Time.After(since) {
			longest = max(longest, commits[i].Time.Sub(commits[i-1].Time))
		}
	}
	return longest
}

// Verify requires Check to pass for the named pods, or for all if none is named.
func (w *Workload) Verify(pods ...string) {
	w.t.Helper()
	if len(pods) == 0 {
		pods = w.Pods()
	}
	for _, pod := range pods {
		cluster.Must(w.t, w.Check(pod))
	}
}

// Check waits for a new commit. It then reports damage that pg_amcheck finds,
// balances of pgbench that differ, and acknowledged commits that are lost.
func (w *Workload) Check(pod string) error {
	w.t.Helper()
	w.AwaitCommit(pod)
	_, err := w.s.TryExec(pod, "postgres-workload check")
	return err
}

// VerifyRolledBack is Verify for a database that was meant to go back to one instant between
// earliest and latest. Take earliest from AwaitCommit before a backup, and latest from the clock
// after it. Some later commit must be lost. Later checks do not miss those commits again.
func (w *Workload) VerifyRolledBack(pod string, earliest, latest time.Time) {
	w.t.Helper()
	w.AwaitCommit(pod)
	lost := strings.Fields(w.s.Exec(pod, "postgres-workload lost"))
	if len(lost) == 0 {
		w.t.Fatalf("%s did not go back: it holds every commit", pod)
	}
	first, last := w.parseTime(lost[0]), w.parseTime(lost[len(lost)-1])
	if !first.After(earliest) {
		w.t.Fatalf("%s went back too far: it lacks the commit of %v, and must hold all up to %v", pod, first, earliest)
	}
	// Nothing may be left from between the instant and the restart.
	kept := w.SQL(pod, fmt.Sprintf("SELECT count(*) FROM commits WHERE time BETWEEN %d AND %d",
		min(first.UnixMicro(), latest.UnixMicro()), last.UnixMicro()))
	if kept != "0" {
		w.t.Fatalf("%s did not go back to one instant before %v: it holds %s later commits", pod, latest, kept)
	}
	w.s.Exec(pod, "postgres-workload forget")
	w.Verify(pod)
}

// Inherit makes pod answer for what sourcePod has acknowledged so far.
// It is for a database that is restored under another name or into another namespace.
func (w *Workload) Inherit(pod string, source *Workload, sourcePod string) {
	w.t.Helper()
	var text []byte
	for _, commit := range source.Commits(sourcePod) {
		text = fmt.Appendln(text, commit.Time.UnixMicro(), commit.Node)
	}
	file, err := os.OpenFile(w.acknowledgedFile(pod), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	cluster.Must(w.t, err)
	_, err = file.Write(text)
	// The pod's user appends to it, whatever the umask.
	cluster.Must(w.t, errors.Join(err, file.Chmod(0o666), file.Close()))
}

// SQL runs statements in a pod's database, and returns their rows.
func (w *Workload) SQL(pod, statements string) string {
	w.t.Helper()
	return w.s.Exec(pod, "postgres-workload sql <<'END'\n"+statements+"\nEND")
}

func (w *Workload) acknowledgedFile(pod string) string {
	return filepath.Join(w.s.SharedDir(), w.s.Namespace+"."+pod+".acknowledged")
}

func (w *Workload) parseTime(microseconds string) time.Time {
	w.t.Helper()
	n, err := strconv.ParseInt(microseconds, 10, 64)
	cluster.Must(w.t, err)
	return time.UnixMicro(n)
}
