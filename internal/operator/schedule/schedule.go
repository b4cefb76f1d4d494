// Package schedule carries out SnapshotSchedules, and keeps every backup past the deletion of its namespace.
// It works only on Kubernetes objects: the CSI driver, Platter's or another, makes the calls to the cloud.
package schedule

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/backup"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/state"
)

const (
	concurrentRequests = 16
	// retryInterval applies while a backup that is due cannot be begun.
	retryInterval = 15 * time.Second
	// recheckInterval bounds how late a new PVC, or a missed backup, shows in the status.
	recheckInterval = time.Minute
	// replaceFailedAfter is how long the snapshotter may go on trying a backup before the next one is taken instead.
	replaceFailedAfter = time.Hour
)

// Reconciler takes and expires the backups of one SnapshotSchedule.
type Reconciler struct {
	env     *reconciler.Env
	metrics *Metrics
}

// New returns a Reconciler.
func New(env *reconciler.Env, metrics *Metrics) *Reconciler { return &Reconciler{env, metrics} }

// replica is what a schedule knows of one unit of backup.
type replica struct {
	backup.Unit
	// backups are this schedule's, newest first.
	backups []backup.Backup
	// waiting is true if the backup that is due has not been begun.
	waiting bool
}

// Reconcile implements reconcile.Reconciler.
func (r *Reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	schedule := &v1alpha1.SnapshotSchedule{}
	err := r.env.Cache.Get(ctx, request.NamespacedName, schedule)
	if apierrors.IsNotFound(err) {
		r.metrics.forget(request.NamespacedName)
		return reconcile.Result{}, nil
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	stored := schedule.DeepCopy()
	wait, err := r.run(ctx, schedule)
	r.metrics.observe(schedule)
	if err := errors.Join(err, r.saveStatus(ctx, stored, schedule)); err != nil {
		// The queue's own pauses after an error grow past the time of the next backup.
		slog.ErrorContext(ctx, "running a SnapshotSchedule", "schedule", request.String(), "error", err)
		wait = retryInterval
	}
	return reconcile.Result{RequeueAfter: wait}, nil
}

// run does what is due, fills in the status, and returns how long it is until more may be.
func (r *Reconciler) run(ctx context.Context, schedule *v1alpha1.SnapshotSchedule) (time.Duration, error) {
	now, status := time.Now(), &schedule.Status
	times, timesErr := parseTimetable(schedule.Spec)
	selector, selectorErr := metav1.LabelSelectorAsSelector(&schedule.Spec.Selector)
	status.ObservedGeneration, status.NextScheduleTime = schedule.Generation, metav1.Time{}
	if err := errors.Join(timesErr, selectorErr); err != nil {
		setReady(schedule, v1alpha1.ScheduleInvalid, err.Error())
		return 0, nil
	}
	if schedule.Spec.Suspend {
		setReady(schedule, v1alpha1.ScheduleSuspended, "spec.suspend is set, so no backup is taken or deleted")
		return 0, nil
	}
	status.NextScheduleTime = metav1.NewTime(times.next(now).UTC())

	backups, err := backupsOf(ctx, r.env.Cache, schedule)
	if err != nil {
		return 0, err
	}
	replicas, foreign, err := r.selectReplicas(ctx, schedule.Namespace, selector, backups)
	if err != nil {
		return 0, err
	}
	wait := min(status.NextScheduleTime.Sub(now), recheckInterval)
	since := slices.MaxFunc([]time.Time{schedule.CreationTimestamp.Time, status.LastScheduleTime.Time}, time.Time.Compare)
	due := times.latest(since, now)
	if err := r.takeDue(ctx, schedule, replicas, times, due); err != nil {
		return 0, err
	}
	if slices.ContainsFunc(replicas, func(r *replica) bool { return r.waiting }) {
		wait = min(wait, retryInterval)
	} else if !due.IsZero() {
		status.LastScheduleTime = metav1.NewTime(due.UTC())
	}
	summarize(schedule, replicas, foreign, times, now)
	return wait, r.expire(ctx, schedule, backups, times.zone)
}

// backupsOf returns the schedule's backups by replica. Those of a deleted namespace of the
// same name are not among them, since they have no snapshot object: they may be someone else's.
func backupsOf(
	ctx context.Context, reader client.Reader, schedule *v1alpha1.SnapshotSchedule,
) (map[string][]backup.Backup, error) {
	all, err := backup.ListScheduled(ctx, reader, schedule.Namespace, schedule.Name)
	byReplica := map[string][]backup.Backup{}
	for _, b := range all {
		if b.Schedule == schedule.Name && b.Object != nil && b.Object.GetDeletionTimestamp() == nil {
			byReplica[b.Replica] = append(byReplica[b.Replica], b)
		}
	}
	return byReplica, err
}

func (r *Reconciler) selectReplicas(
	ctx context.Context, namespace string, selector labels.Selector, backups map[string][]backup.Backup,
) (replicas []*replica, foreign []string, err error) {
	s, err := r.env.LoadCached(ctx, state.Workloads|state.Deployments, namespace)
	if err != nil {
		return nil, nil, err
	}
	var targets []kube.Ref
	for i := range s.Claims {
		// A PVC that was never bound has no data.
		if pvc := &s.Claims[i]; selector.Matches(labels.Set(pvc.Labels)) && pvc.Spec.VolumeName != "" {
			targets = append(targets, kube.RefTo(kube.KindClaim, pvc))
		}
	}
	resolved, err := s.Replicas(targets...)
	if err != nil {
		return nil, nil, err
	}
	readPV := func(name string) *corev1.PersistentVolume {
		pv := &corev1.PersistentVolume{}
		if r.env.Cache.Get(ctx, client.ObjectKey{Name: name}, pv) != nil {
			return nil
		}
		return pv
	}
	units, foreign := backup.Selection{State: s, Driver: r.env.DriverName, PV: readPV}.Units(resolved)
	for _, unit := range units {
		replicas = append(replicas, &replica{Unit: unit, backups: backups[unit.Replica]})
	}
	return replicas, foreign, nil
}

// takeDue begins each replica's backup for the time that is due, unless that is zero. It checks
// the replicas in any case, so that a schedule that cannot work says so before its first backup.
func (r *Reconciler) takeDue(
	ctx context.Context, schedule *v1alpha1.SnapshotSchedule, replicas []*replica, times timetable, due time.Time,
) error {
	classes, err := backup.ReadClasses(ctx, r.env.Cache, r.env.DriverName, schedule.Spec.ClassName)
	if err != nil {
		return err
	}
	record := backup.Record{Name: schedule.Name + due.UTC().Format("-20060102-1504"), Schedule: schedule.Name}
	if !due.IsZero() {
		record.KeepFor.Duration = longestKept(schedule.Spec.Keep, times, due)
	}
	var group errgroup.Group
	group.SetLimit(concurrentRequests)
	for _, replica := range replicas {
		var plan backup.Plan
		plan, replica.Obstacle = backup.NewPlan(record, replica.Unit, classes)
		taken := slices.ContainsFunc(replica.backups, func(b backup.Backup) bool { return b.Name == record.Name })
		replica.waiting = !due.IsZero() && !taken
		if !replica.waiting || replica.Obstacle != nil || replica.busy() {
			continue
		}
		group.Go(func() error {
			b, err := plan.Take(ctx, r.env.Kube)
			if replica.Obstacle = err; err == nil {
				replica.waiting, replica.backups = false, slices.Concat([]backup.Backup{b}, replica.backups)
			}
			return nil // one replica's failure must not keep the others from their backups
		})
	}
	return group.Wait()
}

// busy reports whether the last backup is still being made. Another would only queue behind the cloud's limits.
func (r *replica) busy() bool {
	if len(r.backups) == 0 || r.backups[0].Ready {
		return false
	}
	last := r.backups[0]
	uploading := last.Cut && last.Problem == ""
	return time.Since(last.Time) < replaceFailedAfter || (uploading && time.Since(last.Time) < day)
}

// expire deletes snapshot objects. The Keeper then deletes their contents, unless a restore has begun meanwhile.
func (r *Reconciler) expire(
	ctx context.Context, schedule *v1alpha1.SnapshotSchedule, cached map[string][]backup.Backup, zone *time.Location,
) error {
	allExpired := func(byReplica map[string][]backup.Backup) (gone []backup.Backup) {
		for _, backups := range byReplica {
			gone = append(gone, expired(backups, schedule.Spec.Keep, zone)...)
		}
		return gone
	}
	if len(allExpired(cached)) == 0 {
		return nil
	}
	// The cache may still show a newer backup that someone has just deleted.
	current, err := backupsOf(ctx, r.env.Kube, schedule)
	if err != nil {
		return err
	}
	return forEach(allExpired(current), func(b backup.Backup) error {
		if err := r.env.Delete(ctx, b.Object); err != nil && !apierrors.IsConflict(err) {
			return fmt.Errorf("delete backup %s of %s: %w", b.Name, b.Replica, err)
		}
		return nil
	})
}

// forEach does all items, a few at a time, and returns the first error.
func forEach[T any](items []T, do func(T) error) error {
	var group errgroup.Group
	group.SetLimit(concurrentRequests)
	for _, item := range items {
		group.Go(func() error { return do(item) })
	}
	return group.Wait()
}
