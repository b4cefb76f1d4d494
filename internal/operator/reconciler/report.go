package reconciler

import (
	"context"
	"fmt"
	"hash/crc32"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// WholeCluster turns any event into the one request of a reconciler that weighs all objects together.
var WholeCluster = handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request {
	return []reconcile.Request{clusterRequest}
})

// AtStart gives such a reconciler its first request.
var AtStart = source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	queue.Add(clusterRequest)
	return nil
})

var clusterRequest = reconcile.Request{NamespacedName: types.NamespacedName{Name: "cluster"}}

// repeatAfter is well within the hour for which Kubernetes keeps an event.
const repeatAfter = 20 * time.Minute

type report struct {
	object types.UID
	Decision
}

// Reporter records each decision as an event, when it is new and then now and again.
type Reporter struct {
	*Env
	reason, action string
	reported       *cache.Expiring
}

// NewReporter returns one whose events have this reason and action.
func NewReporter(e *Env, reason, action string) Reporter {
	return Reporter{Env: e, reason: reason, action: action, reported: cache.NewExpiring()}
}

// Report logs the decision and records it as an event, unless that was done recently.
func (r Reporter) Report(ctx context.Context, object client.Object, decision Decision) {
	key := report{object.GetUID(), decision}
	if _, reported := r.reported.Get(key); reported {
		return
	}
	r.reported.Set(key, nil, repeatAfter)
	slog.InfoContext(ctx, r.action, "object", client.ObjectKeyFromObject(object).String(),
		"verdict", decision.Verdict, "message", decision.Message)
	// Events that differ only in their note would be merged, and keep the first one.
	action := fmt.Sprintf("%s-%s-%08x", r.action, decision.Verdict, crc32.ChecksumIEEE([]byte(decision.Message)))
	r.Events.Eventf(object, nil, corev1.EventTypeWarning, r.reason, action, "%.1000s", decision.Message)
}
