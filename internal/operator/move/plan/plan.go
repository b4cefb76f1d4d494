// Package plan decides whether and where PVCs move, and which disk a Lost PVC gets back.
// It makes no calls, so the controller and the plugin come to the same answers.
package plan

import (
	"fmt"

	"github.com/platter-csi/platter/api/v1alpha1"
)

// Obstacle is a reason not to go on yet. Any other error of this package is a refusal.
type Obstacle struct {
	Reason  v1alpha1.Reason
	Message string
}

func (o *Obstacle) Error() string { return o.Message }

// Wait returns an Obstacle.
func Wait(reason v1alpha1.Reason, format string, args ...any) error {
	return &Obstacle{Reason: reason, Message: fmt.Sprintf(format, args...)}
}
