// Package move carries out VolumeMoves.
package move

import (
	"context"
	"errors"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/keyed"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/move/plan"
	"github.com/platter-csi/platter/internal/operator/reconciler"
)

const (
	// movesAtOnce is high because a move spends its time waiting for the cloud.
	movesAtOnce = 64
	// passLimit ends a pass that hangs. The next one joins whatever the cloud is still doing.
	passLimit = 10 * time.Minute
	// Events end most waits sooner. A move that has long been in its phase is looked at less often.
	minPause, maxPause = time.Second, 30 * time.Second
	conflictPause      = 50 * time.Millisecond
	// awaitedIndex spares each event in the cluster a walk through every move that was ever made.
	awaitedIndex = "awaited"
)

// Reconciler reconciles VolumeMoves.
type Reconciler struct {
	*reconciler.Env
	// turns has a lock for each namespace, held from the check that no other replica is down until the journal says that this one is.
	turns *keyed.Limiter[string]
}

// New returns the reconciler of VolumeMoves.
func New(e *reconciler.Env) *Reconciler {
	return &Reconciler{Env: e, turns: keyed.NewLimiter[string](1)}
}

// SetupWithManager reconciles a move when it, or something that it waits for, changes.
func (m *Reconciler) SetupWithManager(ctx context.Context, mgr manager.Manager) error {
	if err := mgr.GetFieldIndexer().IndexField(ctx, &v1alpha1.VolumeMove{}, awaitedIndex, awaited); err != nil {
		return err
	}
	waiting := handler.EnqueueRequestsFromMapFunc(m.waitingFor)
	return builder.ControllerManagedBy(mgr).Named("move").
		For(&v1alpha1.VolumeMove{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&corev1.Pod{}, waiting).
		Watches(&corev1.PersistentVolumeClaim{}, waiting).
		Watches(&corev1.PersistentVolume{}, waiting).
		Watches(&storagev1.VolumeAttachment{}, waiting).
		WithOptions(controller.Options{MaxConcurrentReconciles: movesAtOnce}).
		Complete(m)
}

// awaited lists the claims and volumes of a move that has a pod down.
func awaited(object client.Object) (names []string) {
	if status := object.(*v1alpha1.VolumeMove).Status; status.Phase.Disruptive() {
		for _, v := range status.Volumes {
			names = append(names, v.Claim.Name, v.Source.Volume, v.Target.Volume)
		}
	}
	return names
}

// waitingFor returns the moves that may be waiting for this object.
func (m *Reconciler) waitingFor(ctx context.Context, object client.Object) (requests []reconcile.Request) {
	names := []string{object.GetName()}
	switch object := object.(type) {
	case *corev1.Pod:
		names = kube.ClaimNames(object)
	case *storagev1.VolumeAttachment:
		names = []string{ptr.Deref(object.Spec.Source.PersistentVolumeName, "")}
	}
	for _, name := range names {
		var moves v1alpha1.VolumeMoveList
		_ = m.Cache.List(ctx, &moves, client.InNamespace(object.GetNamespace()), client.MatchingFields{awaitedIndex: name}) // the pause ends the wait too
		for i := range moves.Items {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&moves.Items[i])})
		}
	}
	return requests
}

// Reconcile takes a move through as many phases as it can.
func (m *Reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	move := &v1alpha1.VolumeMove{}
	if err := m.Kube.Get(ctx, request.NamespacedName, move); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	work, cancel := m.untilEdited(ctx, move)
	defer cancel()
	p := &pass{Reconciler: m, move: move, saved: move.DeepCopy().Status}
	if move.Status.ObservedGeneration != move.Generation && !move.Status.Phase.Final() {
		move.Status.Reason, move.Status.Message = "", "" // they answered an earlier spec
	}
	var err error
	for again := true; again && !move.Status.Phase.Final(); {
		before := move.Status.Phase
		err = p.step(work)
		again = err == nil && move.Status.Phase != before
	}
	switch {
	case apierrors.IsConflict(err) || errors.Is(work.Err(), context.Canceled):
		return reconcile.Result{RequeueAfter: conflictPause}, nil
	case move.Status.Phase.Final() && err == nil:
		return p.close(ctx)
	}
	return p.pause(err), client.IgnoreNotFound(p.report(ctx, err))
}

// untilEdited returns a context that ends when the spec changes, so that an abort need not wait for the cloud.
func (m *Reconciler) untilEdited(ctx context.Context, move *v1alpha1.VolumeMove) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, passLimit)
	key, generation := client.ObjectKeyFromObject(move), move.Generation
	go wait.UntilWithContext(ctx, func(ctx context.Context) {
		var latest v1alpha1.VolumeMove
		if m.Cache.Get(ctx, key, &latest) == nil && latest.Generation > generation {
			cancel()
		}
	}, minPause)
	return ctx, cancel
}

// pass is one reconciliation of one move. It keeps nothing for the next: all that counts is in the journal.
type pass struct {
	*Reconciler
	move *v1alpha1.VolumeMove
	// saved is the status as the API server has it.
	saved v1alpha1.VolumeMoveStatus
	legs  []leg
	// abandoned is set if the namespace is being deleted, and no claim can be made in it.
	abandoned bool
	// declined answers an abort that cannot be carried out.
	declined *plan.Obstacle
}

// save writes the journal. It fails if the move has changed since it was read.
func (p *pass) save(ctx context.Context) error {
	p.move.Status.ObservedGeneration = p.move.Generation
	if equality.Semantic.DeepEqual(p.saved, p.move.Status) {
		return nil
	}
	// The answer goes into a copy, since the legs point into the status.
	written := p.move.DeepCopy()
	if err := p.Kube.Status().Update(ctx, written); err != nil {
		p.move.Status = (&v1alpha1.VolumeMove{Status: p.saved}).DeepCopy().Status
		return err
	}
	p.move.ResourceVersion, p.saved = written.ResourceVersion, p.move.DeepCopy().Status
	return nil
}

// enter records the next phase. The message, if any, says why the move took that turn.
func (p *pass) enter(ctx context.Context, phase v1alpha1.Phase, message string) error {
	status := &p.move.Status
	status.Phase, status.PhaseSince, status.Reason, status.Message = phase, metav1.Now(), "", message
	if p.declined != nil {
		status.Reason, status.Message = p.declined.Reason, p.declined.Message
	}
	if err := p.save(ctx); err != nil {
		return err
	}
	slog.InfoContext(ctx, "move", "move", p.key(), "phase", phase, "message", message)
	p.Events.Eventf(p.move, nil, corev1.EventTypeNormal, string(phase), "Move", "%s %.900s", phase, message)
	return nil
}

func (p *pass) key() string { return client.ObjectKeyFromObject(p.move).String() }

// report records what ended the pass.
func (p *pass) report(ctx context.Context, err error) error {
	obstacle, known := errors.AsType[*plan.Obstacle](err)
	switch {
	case err != nil && !known:
		obstacle = &plan.Obstacle{Reason: v1alpha1.Retrying, Message: err.Error()}
	case p.declined != nil && (err == nil || obstacle.Reason == v1alpha1.Waiting):
		obstacle = p.declined
	case err == nil:
		obstacle = &plan.Obstacle{}
	}
	status := &p.move.Status
	if status.Message != obstacle.Message && obstacle.Reason != v1alpha1.Waiting && obstacle.Reason != "" {
		slog.WarnContext(ctx, "move", "move", p.key(), "phase", status.Phase, "reason", obstacle.Reason, "message", obstacle.Message)
		p.Events.Eventf(p.move, nil, corev1.EventTypeWarning, string(obstacle.Reason), "Move", "%.1000s", obstacle.Message)
	}
	status.Reason, status.Message = obstacle.Reason, obstacle.Message
	return p.save(ctx)
}

func (p *pass) pause(err error) reconcile.Result {
	if err == nil && p.declined == nil {
		return reconcile.Result{} // only an edit can help
	}
	since := p.move.Status.PhaseSince
	if since.IsZero() {
		since = p.move.CreationTimestamp
	}
	return reconcile.Result{RequeueAfter: min(max(time.Since(since.Time)/10, minPause), maxPause)}
}

// setFinalizer keeps the move, or lets it go.
func (p *pass) setFinalizer(ctx context.Context, set func(client.Object, string) bool) error {
	changed := p.move.DeepCopy()
	if err := p.Patch(ctx, changed, func() { set(changed, v1alpha1.MoveFinalizer) }); err != nil {
		return err
	}
	p.move.ObjectMeta = changed.ObjectMeta
	return nil
}

// close lets go of a move that is over.
func (p *pass) close(ctx context.Context) (reconcile.Result, error) {
	var result reconcile.Result
	if age := time.Since(p.move.Status.PhaseSince.Time); p.move.Status.Phase == v1alpha1.Aborted && age < afterAbort {
		if err := p.sweep(ctx); err != nil {
			slog.WarnContext(ctx, "clean up after a move", "move", p.key(), "error", err)
		}
		result.RequeueAfter = max(age/2, 2*minPause)
	}
	return result, client.IgnoreNotFound(p.setFinalizer(ctx, controllerutil.RemoveFinalizer))
}
