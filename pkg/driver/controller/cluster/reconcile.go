package cluster

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

// syncFunc brings one object up to date. It is called again after the time that it returns, unless that is zero.
type syncFunc func(ctx context.Context, name string) (again time.Duration, err error)

// reconcile calls sync with the name of each object that an informer adds or changes, until ctx ends.
// It repeats a call that fails, and logs the warning.
func (c *Cluster) reconcile(ctx context.Context, warning string, sync syncFunc, informers ...cache.SharedInformer) {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[string](100*time.Millisecond, time.Minute)
	queue := workqueue.NewTypedRateLimitingQueue(backoff)
	context.AfterFunc(ctx, queue.ShutDown)
	enqueue := func(item any) { queue.Add(item.(metav1.Object).GetName()) }
	handler := cache.ResourceEventHandlerFuncs{AddFunc: enqueue, UpdateFunc: func(_, item any) { enqueue(item) }}
	for _, informer := range informers {
		_, _ = informer.AddEventHandler(handler) // fails only once ctx has ended
	}
	for name, stopped := queue.Get(); !stopped; name, stopped = queue.Get() {
		again, err := sync(ctx, name)
		if again > 0 {
			queue.AddAfter(name, again)
		}
		if err == nil || apierrors.IsNotFound(err) {
			queue.Forget(name)
		} else {
			queue.AddRateLimited(name)
			// The first failure is usually a race with another change to the object.
			if queue.NumRequeues(name) > 1 {
				c.log.WarnContext(ctx, warning, "name", name, "error", err)
			}
		}
		queue.Done(name)
	}
}
