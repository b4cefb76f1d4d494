package swap

import (
	"context"
	"errors"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/reconciler"
)

const (
	// Events end most waits sooner. A move that has long been in its phase is looked at less often.
	minPause, maxPause = time.Second, 30 * time.Second
	conflictPause      = 50 * time.Millisecond
)

// errIdle ends a reconcile after which only a change to some object can help.
var errIdle = errors.New("nothing to do")

// Runner carries out swaps. It holds nothing that a restart could not do without.
type Runner struct {
	*reconciler.Env
	// Wake asks for a reconcile of a move whose background work has ended. It may be nil.
	Wake  func(client.ObjectKey)
	Plans PlanQueue

	started time.Time
	// background has the *tasks of each move, by client.ObjectKey.
	background sync.Map
}

// NewRunner returns a Runner.
func NewRunner(env *reconciler.Env) *Runner { return &Runner{Env: env, started: time.Now()} }

// Run takes a move through as many phases as it can without waiting.
// The work that it leaves in the background ends with ctx.
func (r *Runner) Run(ctx context.Context, move *v1alpha1.VolumeMove, fill Fill) (reconcile.Result, error) {
	if r.Plans.putsOff(move) {
		return reconcile.Result{RequeueAfter: backlogPause}, nil
	}
	s := &Swap{Runner: r, Move: move, fill: fill, saved: *move.Status.DeepCopy()}
	s.tasks = r.tasksOf(ctx, move)
	defer func() { s.Namespace = nil }() // a task that runs for hours would keep all of it in memory
	s.readRequest()
	var err error
	for err == nil && !move.Status.Phase.Final() {
		err = s.step(ctx)
		s.tasks = r.tasksOf(ctx, move)
	}
	result := reconcile.Result{RequeueAfter: min(max(time.Since(s.phaseSince())/10, minPause), maxPause)}
	if r.Wake != nil && s.tasks.onlyRunning() {
		result.RequeueAfter = maxPause // the end of a task wakes the move
	}
	switch {
	case move.Status.Phase.Final():
		result, err = s.close(ctx)
	case errors.Is(err, errIdle):
		result, err = reconcile.Result{}, s.report(ctx, nil)
	case !mustReread(err):
		err = s.report(ctx, err)
	}
	if apierrors.IsConflict(err) {
		return reconcile.Result{RequeueAfter: conflictPause}, nil
	} else if err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	return result, nil
}

func (s *Swap) phaseSince() time.Time {
	if s.Move.Status.PhaseSince.IsZero() {
		return s.Move.CreationTimestamp.Time
	}
	return s.Move.Status.PhaseSince.Time
}

// close lets go of a move that has ended, and deletes it when its time to live is over.
func (s *Swap) close(ctx context.Context) (result reconcile.Result, err error) {
	if err := s.Save(ctx); err != nil {
		return result, err
	}
	if err := s.setFinalizer(ctx, controllerutil.RemoveFinalizer); err != nil {
		return result, err
	}
	age := time.Since(s.phaseSince())
	if s.sweep(ctx) {
		return reconcile.Result{RequeueAfter: sweepFor - age + minPause}, nil
	}
	s.Forget(client.ObjectKeyFromObject(s.Move))
	if s.Move.Spec.TTLSecondsAfterFinished == nil {
		return result, nil
	}
	if left := time.Duration(*s.Move.Spec.TTLSecondsAfterFinished)*time.Second - age; left > 0 {
		return reconcile.Result{RequeueAfter: left}, nil
	}
	return result, s.Delete(ctx, s.Move)
}

func (s *Swap) setFinalizer(ctx context.Context, set func(client.Object, string) bool) error {
	// The answer goes into a copy, since s.Volumes points into the status.
	changed := s.Move.DeepCopy()
	if err := s.Patch(ctx, changed, func() { set(changed, v1alpha1.MoveFinalizer) }); err != nil {
		return err
	}
	s.Move.ObjectMeta = changed.ObjectMeta
	return nil
}
