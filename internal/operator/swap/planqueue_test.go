package swap

import (
	"runtime"
	"sync"
	"testing"

	"github.com/platter-csi/platter/api/v1alpha1"
)

func TestBacklogOfPlansPutsOffOnlyMovesWhosePodsRun(t *testing.T) {
	runner := NewRunner(nil) // so that any read would panic
	leave := runner.Plans.Enter()
	var queued sync.WaitGroup
	for range maxQueuedPlans - 1 {
		queued.Go(func() { runner.Plans.Enter()() })
	}
	for runner.Plans.length.Load() < maxQueuedPlans {
		runtime.Gosched()
	}
	move := &v1alpha1.VolumeMove{}
	if result, err := runner.Run(t.Context(), move, nil); err != nil || result.RequeueAfter == 0 {
		t.Errorf("a new move got %+v, %v", result, err)
	}
	if runner.Plans.putsOff(&v1alpha1.VolumeMove{Status: v1alpha1.VolumeMoveStatus{Phase: v1alpha1.Copying}}) {
		t.Error("a move whose pod is down is put off")
	}
	leave()
	if queued.Wait(); runner.Plans.putsOff(move) {
		t.Error("a move is put off although the queue is empty")
	}
}
