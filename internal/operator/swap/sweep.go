package swap

import (
	"context"
	"log/slog"
	"time"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/recyclebin"
	"github.com/platter-csi/platter/pkg/cloud"
)

// sweepFor is how long after an abort a disk or snapshot that was still queued in the cloud is looked for.
// The cloud cancels nothing, and shows either only some time after it was asked for.
const sweepFor = 15 * time.Minute

// sweep reports whether the time for that is still running. It goes on even if the move is deleted meanwhile.
func (s *Swap) sweep(ctx context.Context) bool {
	if s.Move.Status.Phase != v1alpha1.Aborted || len(s.Move.Status.Volumes) == 0 ||
		time.Since(s.phaseSince()) >= sweepFor {
		return false
	}
	detached := &Swap{Runner: s.Runner, Move: s.Move.DeepCopy()}
	// The task's own context would end with the move.
	return nil != s.Background(ctx, Task{Message: "sweeping", Do: func(context.Context) error {
		for age := time.Duration(0); age < sweepFor; age = time.Since(detached.phaseSince()) {
			if err := detached.sweepOnce(ctx); err != nil && ctx.Err() == nil {
				slog.WarnContext(ctx, "clean up after a move", "move", detached.Move.Key(), "error", err)
			}
			select {
			case <-time.After(min(max(age/2, 2*time.Second), time.Minute)):
			case <-ctx.Done():
				return nil
			}
		}
		return nil
	}})
}

func (s *Swap) sweepOnce(ctx context.Context) error {
	if err := s.read(ctx); err != nil {
		return err
	}
	woken := s.wakeStatefulSets(ctx)
	snapshots := s.Each(func(v *Volume) error { return s.deleteSnapshotsNow(ctx, v.MovedVolume) })
	disks := s.Each(func(v *Volume) error { return s.sweepDisk(ctx, v) })
	return Gravest(woken, snapshots, disks)
}

func (s *Swap) sweepDisk(ctx context.Context, v *Volume) error {
	if v.NewPV != nil || s.Move.Spec.Adopts() {
		return nil
	}
	disk, err := s.ReadDisk(ctx, DiskID(v.Target))
	switch {
	case cloud.KindOf(err) == cloud.NotFound || disk.EverAttached():
		return nil
	case err != nil:
		return err
	}
	return recyclebin.DeleteDisk(ctx, s.Env, disk.ID, "")
}
