package grow

import (
	"context"
	"fmt"
	"log/slog"
	"sort"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/growth"
	"github.com/platter-csi/platter/pkg/cloud"
)

const (
	// retryInterval is how soon growth goes on after a quota has been raised.
	retryInterval = 30 * time.Second
	// requestTimeout keeps a webhook that hangs from stopping every volume's growth.
	requestTimeout = 10 * time.Second
)

// apply raises the request. If a ResourceQuota or a LimitRange refuses an urgent step, it takes what is left.
func (c *Controller) apply(ctx context.Context, s step) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := c.raise(ctx, s, s.toGiB)
	if refused(err) && s.urgent {
		if s.toGiB, err = c.largestAllowed(ctx, s); err == nil {
			err = c.raise(ctx, s, s.toGiB)
		}
	}
	switch {
	case apierrors.IsConflict(err) || apierrors.IsNotFound(err):
		return nil // the cache was behind
	case err != nil:
		s.obstacle = growth.Obstaclef(growth.Refused, "its request cannot be raised: %v", err)
		if refused(err) {
			s.history.refusal, s.history.refusedUrgent = s.obstacle, s.urgent
			s.history.retryAt = time.Now().Add(retryInterval)
			return nil
		}
		return fmt.Errorf("grow PVC %s: %w", client.ObjectKeyFromObject(s.pvc), err)
	}
	s.history.sizeGiB = s.toGiB
	message := fmt.Sprintf("Raised the request from %dGi to %dGi, because %s", s.fromGiB, s.toGiB, s.why)
	slog.InfoContext(ctx, "Grow", "object", client.ObjectKeyFromObject(s.pvc).String(), "message", message)
	// Events with the same action would be merged, and keep the first one's note.
	c.env.Events.Eventf(s.pvc, nil, corev1.EventTypeNormal, "Growing", fmt.Sprint("GrowTo", s.toGiB), "%s", message)
	c.metrics.growths.Inc()
	return nil
}

// recordResize counts a resize that someone else has asked for against the few that a Hyperdisk is allowed.
// The next step could otherwise be sized for minutes, and have to last for hours.
func (c *Controller) recordResize(ctx context.Context, v *volume) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if times := growth.ScheduleFor(v.pvc, v.diskType, time.Now()).History; times != "" {
		pvc := v.pvc.DeepCopy()
		metav1.SetMetaDataAnnotation(&pvc.ObjectMeta, growth.HistoryAnnotation, times)
		if err := c.env.Kube.Patch(ctx, pvc, client.MergeFrom(v.pvc)); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("record the resize of PVC %s: %w", client.ObjectKeyFromObject(pvc), err)
		}
	}
	v.history.sizeGiB = growth.SizeGiB(v.pvc)
	return nil
}

func refused(err error) bool { return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) }

// largestAllowed searches with dry runs, so it works for any admission policy and needs no right to read one.
func (c *Controller) largestAllowed(ctx context.Context, s step) (int64, error) {
	least := s.fromGiB + 1
	if err := c.raise(ctx, s, least, client.DryRunAll); err != nil {
		return 0, err
	}
	more := sort.Search(int(s.toGiB-least), func(i int) bool {
		return c.raise(ctx, s, least+int64(i)+1, client.DryRunAll) != nil
	})
	return least + int64(more), nil
}

// raise fails if the PVC has changed since it was read, so it never lowers a request or raises it twice.
func (c *Controller) raise(ctx context.Context, s step, gib int64, options ...client.PatchOption) error {
	pvc := s.pvc.DeepCopy()
	pvc.Spec.Resources.Requests[corev1.ResourceStorage] = *resource.NewQuantity(gib*cloud.GiB, resource.BinarySI)
	if s.lastGrowths != "" {
		metav1.SetMetaDataAnnotation(&pvc.ObjectMeta, growth.HistoryAnnotation, s.lastGrowths)
	}
	return c.env.Kube.Patch(ctx, pvc, client.MergeFromWithOptions(s.pvc, client.MergeFromWithOptimisticLock{}), options...)
}
