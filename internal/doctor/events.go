package doctor

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/platter-csi/platter/internal/kube"
)

// No finding depends on the wording of an event for its verdict, except on whether it names a PV or PVC.
// An event shows that a step has failed, and gives the reason. The objects show whether it still matters.

func indexEvents(events []corev1.Event) map[types.UID][]*corev1.Event {
	byObject := map[types.UID][]*corev1.Event{}
	for i := range events {
		if uid := events[i].InvolvedObject.UID; uid != "" && events[i].Type == corev1.EventTypeWarning {
			byObject[uid] = append(byObject[uid], &events[i])
		}
	}
	for _, events := range byObject {
		slices.SortStableFunc(events, func(a, b *corev1.Event) int { return kube.LastSeen(b).Compare(kube.LastSeen(a)) })
	}
	return byObject
}

// lastWarning returns, as a sentence, the object's latest warning with one of the reasons, or "" if there is none.
// Without reasons, any will do.
func (d *doctor) lastWarning(object metav1.Object, reasons ...string) string {
	return d.lastWarningSince(object, metav1.Time{}, reasons...)
}

func (d *doctor) lastWarningSince(object metav1.Object, since metav1.Time, reasons ...string) string {
	for _, event := range d.events[object.GetUID()] {
		if (len(reasons) == 0 || slices.Contains(reasons, event.Reason)) && !kube.LastSeen(event).Before(since.Time) {
			return sentence(event.Message)
		}
	}
	return ""
}
