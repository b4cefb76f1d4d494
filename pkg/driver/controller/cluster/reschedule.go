package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/platter-csi/platter/pkg/driver"
)

// The scheduler may select a node for a PVC just before the PVC's class gets its allowedTopologies. If that node is
// in another zone, the provisioner fails without calling the driver, and nothing makes the scheduler choose again.

// searchPauses come before each search for such PVCs. The later searches allow for a scheduler whose cache lags.
var searchPauses = []time.Duration{time.Second, 10 * time.Second, time.Minute}

// rescheduleAfterFills searches the cluster's PVCs after each signal, until ctx ends.
// Classes change seldom, so that costs less than keeping every PVC in memory.
func (c *Cluster) rescheduleAfterFills(ctx context.Context, filled <-chan struct{}) {
	var pauses []time.Duration
	for {
		var due <-chan time.Time
		if len(pauses) > 0 {
			due = time.After(pauses[0])
		}
		select {
		case <-ctx.Done():
			return
		case <-filled:
			pauses = searchPauses
		case <-due:
			pauses = pauses[1:]
			if err := c.rescheduleStuckClaims(ctx); err != nil {
				c.log.WarnContext(ctx, "could not check that each PVC's selected node is in an allowed zone", "error", err)
				pauses = searchPauses[len(searchPauses)-1:]
			}
		}
	}
}

func (c *Cluster) rescheduleStuckClaims(ctx context.Context) (failures error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	for token, more := "", true; more; more = token != "" {
		var page list[claimSpec, none]
		request := c.core.Get().Resource("persistentvolumeclaims").Param("limit", strconv.Itoa(pageSize))
		if err := read(ctx, request.Param("continue", token), &page); err != nil {
			return err
		}
		for _, claim := range page.Items {
			if err := c.rescheduleIfStuck(ctx, claim); !apierrors.IsNotFound(err) {
				failures = errors.Join(failures, err)
			}
		}
		token = page.Continue
	}
	return failures
}

func (c *Cluster) rescheduleIfStuck(ctx context.Context, object object[claimSpec, none]) error {
	claim := claimOf(object)
	zone := c.NodeTopology(claim.SelectedNode)[driver.ZoneKey]
	if object.Spec.VolumeName != "" || zone == "" || claim.Class == "" {
		return nil
	}
	class, err := c.readClass(ctx, claim.Class)
	if err != nil || class.Provisioner != c.driverName || !class.filled() ||
		slices.Contains(strings.Split(class.Annotations[filledZonesAnnotation], ","), zone) {
		return err
	}
	// Removing the annotation is how a provisioner, too, asks the scheduler to choose again.
	patch, _ := json.Marshal(map[string]any{"metadata": map[string]any{ // strings alone cannot fail
		"resourceVersion": object.ResourceVersion,
		"annotations":     map[string]any{selectedNodeAnnotation: nil},
	}})
	request := c.core.Patch(types.MergePatchType).Namespace(object.Namespace).Resource("persistentvolumeclaims")
	return request.Name(object.Name).Body(patch).Do(ctx).Error()
}
