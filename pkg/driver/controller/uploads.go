package controller

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/cloud/gce"
)

const (
	// longestUploadWait is also bounded by half of the caller's own deadline.
	longestUploadWait = 2 * time.Minute
	// maxUploadWaiters leaves a third of the snapshotter's workers, which the chart sets, free for new cuts.
	maxUploadWaiters = 200
)

// uploads makes a snapshot ready as soon as its upload ends. The snapshotter finds that out by repeating its
// create call, with pauses that grow to a minute. So once the cut has been reported, a repeated call waits for a while.
// This affects only when a call answers: after a restart the first one answers at once.
type uploads struct {
	// unfinished maps the name of a snapshot or group to the []cloud.SnapshotID that were last reported as not ready.
	unfinished sync.Map
	waiters    atomic.Int32
}

func (u *uploads) reported(name string, snapshots ...cloud.Snapshot) {
	var ids []cloud.SnapshotID
	for _, snapshot := range snapshots {
		if snapshot.Status != cloud.StatusReady {
			ids = append(ids, snapshot.ID)
		}
	}
	if len(ids) > 0 {
		u.unfinished.Store(name, ids)
	}
}

func (u *uploads) forget(name string) { u.unfinished.Delete(name) }

func (u *uploads) await(ctx context.Context, client *gce.Client, name string) {
	ids, ok := u.unfinished.LoadAndDelete(name)
	if !ok {
		return
	}
	defer u.waiters.Add(-1)
	if u.waiters.Add(1) > maxUploadWaiters {
		return
	}
	limit := longestUploadWait
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)/2)
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	_ = client.AwaitUploads(ctx, ids.([]cloud.SnapshotID)...) // the read that follows tells the outcome
}
