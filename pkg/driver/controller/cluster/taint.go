package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const patchTimeout = 30 * time.Second

// RemoveStartupTaints takes the taint DRIVER/not-ready off each node once the
// driver has registered there, until ctx ends. Replicas may all do so at once.
func (c *Cluster) RemoveStartupTaints(ctx context.Context) {
	sync := func(ctx context.Context, name string) (time.Duration, error) { return 0, c.removeTaint(ctx, name) }
	c.reconcile(ctx, "could not remove the start-up taint", sync, c.nodes, c.csiNodes)
}

type patchStep struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value string `json:"value,omitempty"`
}

func (c *Cluster) removeTaint(ctx context.Context, name string) error {
	node, csiNode := c.nodes.get(name), c.csiNodes.get(name)
	// A CSINode can outlive its node, and then says nothing of a new node of the same name.
	stale := slices.ContainsFunc(csiNode.OwnerReferences, func(owner metav1.OwnerReference) bool {
		return owner.Kind == "Node" && owner.UID != node.UID
	})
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
	steps = append(steps, patchStep{"test", "/metadata/uid", string(node.UID)})
	patch, _ := json.Marshal(steps) // strings alone cannot fail
	return c.core.Patch(types.JSONPatchType).Resource("nodes").Name(name).Timeout(patchTimeout).Body(patch).Do(ctx).Error()
}
