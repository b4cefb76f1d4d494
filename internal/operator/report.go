package operator

import (
	"context"
	"fmt"
	"hash/crc32"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/platter-csi/platter/internal/operator/plan"
)

// wholeCluster turns any event into the one request of a reconciler that weighs all objects together.
var wholeCluster = handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request {
	return []reconcile.Request{{NamespacedName: types.NamespacedName{Name: "cluster"}}}
})

// retell is well within the hour for which Kubernetes keeps an event.
const retell = 20 * time.Minute

type telling struct {
	object types.UID
	plan.Decision
}

// reporter tells each decision as an event, when it is new and then now and again.
type reporter struct {
	*env
	reason, action string
	told           *cache.Expiring
}

func newReporter(e *env, reason, action string) reporter {
	return reporter{env: e, reason: reason, action: action, told: cache.NewExpiring()}
}

func (r reporter) tell(ctx context.Context, object client.Object, decision plan.Decision) {
	key := telling{object.GetUID(), decision}
	if _, told := r.told.Get(key); told {
		return
	}
	r.told.Set(key, nil, retell)
	slog.InfoContext(ctx, r.action, "object", client.ObjectKeyFromObject(object).String(), "verdict", decision.Verdict, "message", decision.Message)
	// Events that differ only in their note would be merged, and keep the first one.
	action := fmt.Sprintf("%s-%08x", r.action, crc32.ChecksumIEEE([]byte(decision.Message)))
	r.events.Eventf(object, nil, corev1.EventTypeWarning, r.reason, action, "%.1000s", decision.Message)
}
