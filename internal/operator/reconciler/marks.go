package reconciler

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/internal/operator/disruption"
	"github.com/platter-csi/platter/internal/state"
)

// Mark records on the pod's StatefulSet, if it has one, that an action is replacing the pod.
// It fails if the StatefulSet has changed since s was read.
func (e *Env) Mark(ctx context.Context, s *state.State, pod *corev1.Pod, mark disruption.Mark) error {
	member, ok := s.MemberOf(pod)
	if !ok {
		return nil
	}
	return e.AnnotateSet(ctx, member.Set, mark.Annotation, pod.Name)
}

// ClearMarks ends the turn of each replica that has become ready, and reports whether any mark is left.
func (e *Env) ClearMarks(ctx context.Context, s *state.State, mark disruption.Mark) (left bool, err error) {
	for i := range s.StatefulSets {
		set := &s.StatefulSets[i]
		name := set.Annotations[mark.Annotation]
		if name == "" {
			continue
		}
		// A pod stays Ready for a moment after its node has turned NotReady.
		if mark.Pod(s, set) != "" || s.OnDownNode(s.Pod(set.Namespace, name)) {
			left = true
		} else {
			err = errors.Join(err, e.AnnotateSet(ctx, set, mark.Annotation, ""))
		}
	}
	return left, err
}
