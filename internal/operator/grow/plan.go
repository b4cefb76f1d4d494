package grow

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/growth"
	"github.com/platter-csi/platter/internal/resize"
	"github.com/platter-csi/platter/pkg/cloud"
)

// step is one request to raise.
type step struct {
	*volume
	fromGiB, toGiB int64
	// urgent is true for a volume that is filling up, and false for one that follows its StatefulSet.
	urgent bool
	why    string
	// lastGrowths is the new value of growth.HistoryAnnotation.
	lastGrowths string
}

// plan returns the steps of one round, and sets the obstacle of each volume that needs one and cannot take it.
// Replicas that are filling up go first, all to one size. The others follow in the next round, when
// they see those requests, so that they never take the last of a quota from a replica that needs it.
func plan(volumes []*volume, now time.Time) []step {
	requested, needed := map[client.ObjectKey]int64{}, map[client.ObjectKey]int64{}
	needs := map[*volume]growth.Need{}
	for _, v := range volumes {
		if !infeasible(v.pvc) {
			requested[v.template] = max(requested[v.template], growth.SizeGiB(v.pvc))
		}
		if need := v.need(now); need.GiB > 0 {
			needs[v] = need
			needed[v.template] = max(needed[v.template], min(need.GiB, v.policy.CeilingGiB))
		}
	}
	delete(requested, client.ObjectKey{}) // PVCs without a StatefulSet have nothing in common
	delete(needed, client.ObjectKey{})

	var steps []step
	for _, v := range volumes {
		s := step{volume: v, toGiB: requested[v.template], why: "another replica of its StatefulSet is larger"}
		if need, ok := needs[v]; ok {
			s.toGiB, s.urgent, s.why = max(s.toGiB, needed[v.template], need.GiB), true, need.Why
		}
		if s.prepare(now) {
			steps = append(steps, s)
		}
	}
	return steps
}

// infeasible reports whether the cloud has refused the PVC's request for good, so that no replica should copy it.
func infeasible(pvc *corev1.PersistentVolumeClaim) bool {
	status := pvc.Status.AllocatedResourceStatuses[corev1.ResourceStorage]
	return status == corev1.PersistentVolumeClaimControllerResizeInfeasible
}

// need is none while a resize is pending: the request would otherwise creep up until the cloud allowed it.
func (v *volume) need(now time.Time) growth.Need {
	if !v.measured || resize.UnderWay(v.pvc) {
		return growth.Need{}
	}
	return v.history.trend.Need(v.policy, growth.ScheduleFor(v.pvc, v.diskType, now).Wait)
}

// prepare fits the step to the volume's limits, and reports whether any of it is left.
func (s *step) prepare(now time.Time) bool {
	if s.obstacle != nil {
		return false
	}
	// A disk that was resized outside Kubernetes is larger than its PVC says.
	s.fromGiB = growth.SizeGiB(s.pvc)
	if s.urgent {
		s.fromGiB = max(s.fromGiB, s.history.trend.Latest.DiskBytes/cloud.GiB)
	}
	s.toGiB = min(s.toGiB, s.policy.CeilingGiB)
	if s.diskType.MaxGiB > 0 {
		s.toGiB = min(s.toGiB, s.diskType.MaxGiB)
	}
	if s.obstacle = s.findObstacle(); s.obstacle != nil {
		return false
	}
	if s.toGiB <= s.fromGiB || resize.UnderWay(s.pvc) || (!s.urgent && !s.followsSet()) {
		return false
	}
	if now.Before(s.history.retryAt) && (s.history.refusedUrgent || !s.urgent) {
		s.obstacle = s.history.refusal
		return false
	}
	s.lastGrowths = growth.ScheduleFor(s.pvc, s.diskType, now).History
	return true
}

func (s *step) followsSet() bool {
	return s.inUse && (s.pvc.Spec.VolumeMode == nil || *s.pvc.Spec.VolumeMode != corev1.PersistentVolumeBlock)
}

// findObstacle reports a mistake in the setup at once, and a limit only when the volume has run into it.
func (s *step) findObstacle() *growth.Obstacle {
	obstacle := growth.FindObstacle(s.pvc, s.class, s.policy)
	if obstacle != nil && (obstacle.Reason == growth.NotExpandable || obstacle.Reason == growth.ResizeFailing) {
		return obstacle
	}
	switch cause := s.history.trend.Latest.CannotGrow; {
	case !s.urgent:
		return nil
	case cause != "":
		return growth.Obstaclef(growth.Filesystem, "its filesystem would not use a larger disk: %s", cause)
	case s.fromGiB >= s.policy.CeilingGiB:
		return growth.CeilingReached(s.policy)
	case s.fromGiB >= s.toGiB:
		return growth.Obstaclef(growth.AtCeiling, "a %s disk has at most %dGi; free some space", s.diskType.Name, s.toGiB)
	}
	return nil
}
