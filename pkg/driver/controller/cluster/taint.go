package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

const patchTimeout = 30 * time.Second

// RemoveStartupTaints takes the taint DRIVER/not-ready off each node once the
// driver has registered there, until ctx ends. Replicas may all do so at once.
func (c *Cluster) RemoveStartupTaints(ctx context.Context) {
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](100*time.Millisecond, time.Minute))
	context.AfterFunc(ctx, queue.ShutDown)
	enqueue := func(item any) { queue.Add(item.(metav1.Object).GetName()) }
	for _, informer := range []cache.SharedIndexInformer{c.nodes, c.csiNodes} {
		// This fails only once ctx has ended.
		_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: enqueue, UpdateFunc: func(_, item any) { enqueue(item) }})
	}
	for name, stopped := queue.Get(); !stopped; name, stopped = queue.Get() {
		err := c.removeTaint(ctx, name)
		if err == nil || apierrors.IsNotFound(err) {
			queue.Forget(name)
		} else {
			queue.AddRateLimited(name)
			// The first failure is usually a race with another change to the taints.
			if queue.NumRequeues(name) > 1 {
				c.log.WarnContext(ctx, "could not remove the start-up taint", "node", name, "error", err)
			}
		}
		queue.Done(name)
	}
}

type patchStep struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value string `json:"value,omitempty"`
}

func (c *Cluster) removeTaint(ctx context.Context, name string) error {
	node, csiNode := c.nodes.get(name), c.csiNodes.get(name)
	// A CSINode can outlive its node, and then says nothing of a new node of the same name.
	stale := slices.ContainsFunc(csiNode.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.Kind == "Node" && owner.UID != node.UID })
	if stale || c.nodeID(csiNode) == "" {
		return nil
	}
	var steps []patchStep
	for i, taint := range slices.Backward(node.Spec.Taints) {
		if path := fmt.Sprintf("/spec/taints/%d", i); taint.Key == c.driverName+"/not-ready" {
			// The test keeps a stale index from removing someone else's taint.
			steps = append(steps, patchStep{"test", path + "/key", taint.Key}, patchStep{Op: "remove", Path: path})
		}
	}
	if len(steps) == 0 {
		return nil
	}
	patch, _ := json.Marshal(append(steps, patchStep{"test", "/metadata/uid", string(node.UID)})) // strings alone cannot fail
	return c.core.Patch(types.JSONPatchType).Resource("nodes").Name(name).Timeout(patchTimeout).Body(patch).Do(ctx).Error()
}
