package disruption

import (
	appsv1 "k8s.io/api/apps/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state"
)

// Mark is an annotation on a StatefulSet that names the pod which an automatic action is replacing.
// It is written before the action's first change, so that it outlasts a restart of the controller.
type Mark struct {
	Annotation string
	participle string
}

// The marks.
var (
	Recreating  = Mark{v1alpha1.Group + "/recreating", "recreated"}
	FailingOver = Mark{v1alpha1.Group + "/failing-over", "failed over"}

	Marks = []Mark{Recreating, FailingOver}
)

// Pod returns the name in the mark if that pod has yet to become ready, and otherwise "".
func (m Mark) Pod(s *state.State, set *appsv1.StatefulSet) string {
	member, ok := kube.MemberNamed(set, set.Annotations[m.Annotation])
	if !ok || !member.Wanted() || kube.Serving(s.Pod(set.Namespace, member.Pod())) {
		return ""
	}
	return member.Pod()
}
