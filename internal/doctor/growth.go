package doctor

import (
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/platter-csi/platter/internal/growth"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/resize"
)

// blockedGrowth finds a PVC that is meant to grow by itself, and would not.
func (d *doctor) blockedGrowth(claim *pvc) *Finding {
	// stuckResize reports a resize that fails.
	if _, isDisk := d.DiskOfClaim(claim.Namespace, claim.Name); !isDisk || resize.UnderWay(claim) {
		return nil
	}
	blocked := func(why string) *Finding {
		return warning(GrowthBlocked, pvcRef(claim), "%s", growth.BlockedPrefix+sentence(why)).
			advise("Fix what that names.", Describe, pvcRef(claim))
	}
	policy, err := d.growthPolicy(claim)
	if err != nil {
		return blocked(err.Error())
	} else if !policy.On() {
		return nil
	}
	used := d.usage.PVCs[types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}]
	due := float64(max(used.BytesPercent(), used.InodesPercent())) >= 100*policy.Threshold
	switch obstacle := growth.FindObstacle(claim, d.ClassOf(claim), policy); {
	case obstacle != nil && obstacle.Reason == growth.BlockVolume:
		return nil
	case obstacle != nil && (obstacle.Reason != growth.AtCeiling || due):
		return blocked(obstacle.Message)
	case !d.recoveryRuns():
		return blocked("the recovery controller, which grows PVCs, is not running").
			advise("See why it is not, or "+enableRecovery+".", ListControllers)
	}
	// Only the controller knows of a quota, or of a node plugin that it cannot reach.
	for _, event := range d.events[claim.UID] {
		if growth.SeenOnlyByController(event) && !kube.LastSeen(event).Before(d.lately(claim).Time) {
			return blocked(strings.TrimPrefix(event.Message, growth.BlockedPrefix))
		}
	}
	return nil
}

func (d *doctor) growthPolicy(claim *pvc) (growth.Policy, error) {
	var set *appsv1.StatefulSet
	if makers := d.Makers(claim.Namespace, claim.Name); len(makers) > 0 {
		set = makers[0].Set
	}
	return growth.PolicyFor(claim, set, d.ClassOf(claim))
}

// growsByItself reports whether a new PVC from the template would be raised to the size of the others.
func (d *doctor) growsByItself(set *appsv1.StatefulSet, template string) bool {
	for i := range set.Spec.VolumeClaimTemplates {
		if claim := &set.Spec.VolumeClaimTemplates[i]; claim.Name == template {
			policy, _ := growth.PolicyFor(claim, set, d.Class(d.ClassOfTemplate(claim))) // blockedGrowth has the error
			return policy.On()
		}
	}
	return false
}
