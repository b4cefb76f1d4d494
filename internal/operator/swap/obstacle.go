package swap

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/pkg/cloud"
)

// ErrRepeat says that what an earlier phase achieved no longer holds.
var ErrRepeat = errors.New("an earlier step has to be repeated")

// Obstacle is what keeps a step from ending.
type Obstacle struct {
	v1alpha1.Cause
	// Final obstacles will not pass, so the move turns back at once.
	Final bool
}

func (o *Obstacle) Error() string { return o.Message }

// Wait returns an Obstacle that may pass.
func Wait(reason v1alpha1.Reason, format string, args ...any) error {
	return &Obstacle{Cause: v1alpha1.Cause{Reason: reason, Message: fmt.Sprintf(format, args...)}}
}

// Refuse returns a final Obstacle.
func Refuse(reason v1alpha1.Reason, format string, args ...any) error {
	return &Obstacle{Cause: v1alpha1.Cause{Reason: reason, Message: fmt.Sprintf(format, args...)}, Final: true}
}

// obstacleOf gives any error its reason. It returns the zero Obstacle for nil.
func obstacleOf(err error) Obstacle {
	if err == nil {
		return Obstacle{}
	}
	if obstacle, ok := errors.AsType[*Obstacle](err); ok {
		return *obstacle
	}
	obstacle := Obstacle{Cause: v1alpha1.Cause{Reason: v1alpha1.Retrying, Message: err.Error()}}
	switch cloud.KindOf(err) {
	case cloud.Transient:
		obstacle.Reason = v1alpha1.CloudUnavailable
	case cloud.Exhausted:
		obstacle.Reason = v1alpha1.CloudExhausted
	case cloud.InUse:
		obstacle.Reason = v1alpha1.Detaching
	case cloud.NotFound, cloud.Invalid, cloud.OutOfRange, cloud.Mismatch, cloud.Incompatible, cloud.Denied:
		obstacle.Reason, obstacle.Final = v1alpha1.CloudRefused, true
	}
	return obstacle
}

// Gravest returns the error that matters most, or nil if there is none.
func Gravest(errs ...error) error {
	gravity := func(err error) int {
		switch obstacle := obstacleOf(err); {
		case err == nil:
			return 0
		case obstacle.Reason.Progressing():
			return 1
		case !obstacle.Final:
			return 2
		}
		return 3
	}
	return slices.MaxFunc(append(slices.Clip(errs), nil), func(a, b error) int {
		return cmp.Compare(gravity(a), gravity(b))
	})
}
