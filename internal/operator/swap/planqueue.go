package swap

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/platter-csi/platter/api/v1alpha1"
)

const (
	maxQueuedPlans = 4
	backlogPause   = time.Second
)

// PlanQueue lets one plan run at a time. Each builds a model of the whole cluster, and waits for nothing.
type PlanQueue struct {
	turn   sync.Mutex
	length atomic.Int32
}

// Enter waits for the caller's turn, which lasts until it calls leave.
func (q *PlanQueue) Enter() (leave func()) {
	q.length.Add(1)
	q.turn.Lock()
	return func() {
		q.turn.Unlock()
		q.length.Add(-1)
	}
}

// putsOff reports whether the move should come back later, before it has read anything. In the queue it would
// hold its own copy of the cluster, and a worker that a move whose pod is down may need.
func (q *PlanQueue) putsOff(move *v1alpha1.VolumeMove) bool {
	return move.Status.Phase.BeforeStop() && q.length.Load() >= maxQueuedPlans
}
