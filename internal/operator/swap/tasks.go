package swap

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
)

// These pauses follow a task's failures. The last is repeated.
var (
	retryPauses = []time.Duration{2 * time.Second, 5 * time.Second, 15 * time.Second, 30 * time.Second}
	// The cloud allows six snapshots of a disk, and six restores of a snapshot, in an hour.
	rationedPauses = []time.Duration{2 * time.Second, 30 * time.Second, 90 * time.Second, 5 * time.Minute}
)

// tasks is the background work of one move in one phase. After a restart each
// task is simply begun again, and joins whatever the cloud is still doing.
type tasks struct {
	move  types.UID
	phase v1alpha1.Phase
	ctx   context.Context
	stop  context.CancelFunc

	mu     sync.Mutex
	byName map[string]*task
}

type task struct {
	running bool
	// since is when the last try began or, if it is not running, ended.
	since          time.Time
	failures       int
	longestFailure time.Duration
	err            error
}

// onlyRunning reports whether a task is running, and none waits for its next try.
func (all *tasks) onlyRunning() (running bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, t := range all.byName {
		if !t.running && t.err != nil {
			return false
		}
		running = running || t.running
	}
	return running
}

// tasksOf cancels the tasks of an earlier phase.
func (r *Runner) tasksOf(ctx context.Context, move *v1alpha1.VolumeMove) *tasks {
	key := client.ObjectKeyFromObject(move)
	if found, ok := r.background.Load(key); ok {
		if t := found.(*tasks); t.move == move.UID && t.phase == move.Status.Phase {
			return t
		}
	}
	r.Forget(key)
	t := &tasks{move: move.UID, phase: move.Status.Phase, byName: map[string]*task{}}
	t.ctx, t.stop = context.WithCancel(ctx)
	r.background.Store(key, t)
	return t
}

// Forget cancels the background work of a move.
func (r *Runner) Forget(move client.ObjectKey) {
	if found, ok := r.background.LoadAndDelete(move); ok {
		found.(*tasks).stop()
	}
}

// Task is slow work in the cloud.
type Task struct {
	// Message says what is being done. With Version, it tells the task from the move's others.
	Message, Version string
	Reason           v1alpha1.Reason
	// Do must be safe to repeat. It outlives the reconcile, so it must not touch the Swap's objects.
	Do func(context.Context) error
	// Copying is set for a snapshot or a restore. It reports whether the cloud shows data on its way.
	Copying func(context.Context) bool
}

// Background begins the task unless it is under way, and returns nil once it has succeeded in this phase.
// Until then it returns an Obstacle or the last failure.
func (s *Swap) Background(ctx context.Context, work Task) error {
	t := s.advance(work)
	// A try that is going to fail shows as under way too, so it counts only once it has got further than the failed ones.
	lasting := t.running && time.Since(t.since) > max(time.Minute, 2*t.longestFailure)
	switch {
	case lasting && work.Copying != nil && work.Copying(ctx):
		s.noteProgress()
	case !t.running || t.err != nil:
		return t.err
	}
	return Wait(work.Reason, "%s", work.Message)
}

// advance starts the task's first or next try if it is due, and returns its state.
func (s *Swap) advance(work Task) task {
	all, key := s.tasks, client.ObjectKeyFromObject(s.Move)
	all.mu.Lock()
	defer all.mu.Unlock()
	t, pauses := all.byName[work.Message+work.Version], retryPauses
	if work.Copying != nil {
		pauses = rationedPauses
	}
	if t == nil {
		t = &task{}
		all.byName[work.Message+work.Version] = t
	} else if t.running || t.err == nil || time.Since(t.since) < pauses[min(t.failures, len(pauses))-1] {
		return *t
	}
	t.running, t.since = true, time.Now()
	go func() {
		err := work.Do(all.ctx)
		all.mu.Lock()
		if err != nil {
			t.failures, t.longestFailure = t.failures+1, max(t.longestFailure, time.Since(t.since))
		}
		t.running, t.since, t.err = false, time.Now(), err
		all.mu.Unlock()
		if s.Wake != nil {
			s.Wake(key)
		}
	}()
	return *t
}
