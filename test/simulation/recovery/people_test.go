package recovery

import (
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
	fake "github.com/platter-csi/platter/test/fakecluster"
)

// action is something that a person does, or that goes wrong. It reports whether there was occasion for it.
type action struct {
	name   string
	weight int
	do     func(*world) bool
}

var actions = []action{
	{"move", 4, (*world).startMove},
	{"finish", 2, func(w *world) bool { return w.endSomeMove(v1alpha1.Finish, false) }},
	{"abort", 2, func(w *world) bool { return w.endSomeMove(v1alpha1.Abort, false) }},
	{"abort and discard writes", 3, func(w *world) bool { return w.endSomeMove(v1alpha1.Abort, true) }},
	{"delete a move", 1, (*world).deleteMove},
	{"scale", 2, (*world).scale},
	{"resize a PVC", 1, (*world).resize},
	{"label a PVC", 1, (*world).label},
	{"delete a pod", 1, (*world).deletePod},
	{"ResourceQuota", 1, (*world).lowerResourceQuota},
	{"admission policy", 1, (*world).forbidNewPVCs},
	{"disk quota", 1, (*world).exhaustDiskQuota},
	{"stock-out", 2, (*world).stockOut},
	{"zone outage", 2, (*world).zoneOutage},
	{"rate limit", 1, (*world).rateLimit},
	{"cloud errors", 1, (*world).cloudErrors},
	{"failed disk", 1, (*world).failNewDisk},
	{"dead node", 1, (*world).stopNode},
	{"cut-off node", 1, (*world).cutOffNode},
	{"API server errors", 1, (*world).apiErrors},
	{"crash", 3, (*world).crash},
}

func (w *world) act() {
	var choices []action
	for _, a := range actions {
		choices = append(choices, slices.Repeat([]action{a}, a.weight)...)
	}
	for w.ctx.Err() == nil {
		if a := pick(w, choices...); a.do(w) {
			w.saw(a.name)
			return
		}
	}
}

// update reports whether the object still exists, and the API server took the change.
func (w *world) update(object client.Object, change func()) bool {
	return nil == retry.RetryOnConflict(retry.DefaultRetry, func() error {
		if err := w.Client.Get(w.ctx, client.ObjectKeyFromObject(object), object); err != nil {
			return err
		}
		change()
		return w.Client.Update(w.ctx, object)
	})
}

func (w *world) somePod() string { return podName(w.random.IntN(max(w.replicas(), 1))) }

func (w *world) someClaim() string { return pick(w, w.claimsOf(w.somePod())...) }

func (w *world) someMove() *v1alpha1.VolumeMove {
	if open := w.openMoves(); len(open) > 0 {
		return pick(w, open...)
	}
	return nil
}

// startMove asks for what may well be refused, such as a move of a PVC that another move holds.
func (w *world) startMove() bool {
	w.serial++
	m := &v1alpha1.VolumeMove{ObjectMeta: fake.Meta(fmt.Sprint("move-", w.serial))}
	m.Spec.Claims = []string{w.someClaim()}
	if w.random.IntN(3) == 0 {
		m.Spec.ToClass = pick(w, classes...)
	} else {
		m.Spec.ToZone = pick(w, fake.ZoneB, fake.ZoneB, fake.ZoneA)
	}
	w.note("%s takes %s to %s%s", m.Name, m.Spec.Claims[0], m.Spec.ToZone, m.Spec.ToClass)
	w.Create(m)
	return true
}

func (w *world) endSomeMove(outcome v1alpha1.Outcome, discardWrites bool) bool {
	m := w.someMove()
	return m != nil && w.end(m, outcome, discardWrites)
}

// end takes back an earlier outcome first, since one that was declined is not tried again.
func (w *world) end(m *v1alpha1.VolumeMove, outcome v1alpha1.Outcome, discardWrites bool) bool {
	if m.Status.Declined != nil {
		w.update(m, func() { m.Spec.Outcome, m.Spec.DiscardWrites = "", false })
		w.sleep(time.Minute)
	}
	w.note("%s is told to %s, with discardWrites %t", m.Name, outcome, discardWrites)
	if discardWrites {
		w.locked(func() { w.mayDiscard[m.Name] = true })
	}
	return w.update(m, func() { m.Spec.Outcome, m.Spec.DiscardWrites = outcome, discardWrites })
}

func (w *world) deleteMove() bool {
	m := w.someMove()
	if m == nil {
		return false
	}
	w.note("%s is deleted", m.Name)
	return w.Client.Delete(w.ctx, m) == nil
}

// endEveryMove asks each open move for an outcome, and for the other one if that is declined.
func (w *world) endEveryMove() {
	asked := map[string]bool{}
	w.await(cannotEnd, unattendedLimit, func() (open error) {
		for _, m := range w.openMoves() {
			open = fmt.Errorf("%s is still %s: %s", m.Name, m.Status.Phase, m.Status.Message)
			outcome := pick(w, v1alpha1.Finish, v1alpha1.Abort)
			if declined := m.Status.Declined; asked[m.Name] && declined == nil {
				continue
			} else if declined != nil && declined.Outcome == v1alpha1.Finish {
				outcome = v1alpha1.Abort
			} else if declined != nil && declined.DiscardWrites {
				outcome = v1alpha1.Finish
			}
			asked[m.Name] = true
			w.end(m, outcome, outcome == v1alpha1.Abort)
		}
		return open
	})
}

func (w *world) scale() bool {
	from, to := w.replicas(), w.random.IntN(maxReplicas+1)
	if w.Lasting || from == to {
		return false
	}
	w.note("the StatefulSet is scaled to %d", to)
	for ordinal := to; ordinal < from && w.DeleteWhenScaled; ordinal++ {
		w.locked(func() { w.givenUp[podName(ordinal)] = true })
	}
	set := &appsv1.StatefulSet{ObjectMeta: fake.Meta(setName)}
	return w.update(set, func() { set.Spec.Replicas = new(int32(to)) })
}

func (w *world) resize() bool {
	pvc := fake.PVC(w.someClaim(), "")
	var size int64
	grown := w.update(pvc, func() {
		size = pvc.Spec.Resources.Requests.Storage().Value() + 5<<30
		pvc.Spec.Resources.Requests[corev1.ResourceStorage] = *resource.NewQuantity(size, resource.BinarySI)
	})
	if grown {
		w.note("PVC %s is resized to %d GiB", pvc.Name, size>>30)
		w.requested[pvc.Name] = size
	}
	return grown
}

func (w *world) label() bool {
	pvc := fake.PVC(w.someClaim(), "")
	labelled := w.update(pvc, func() { metav1.SetMetaDataLabel(&pvc.ObjectMeta, userLabel, "gold") })
	if labelled {
		w.note("PVC %s is labelled", pvc.Name)
		w.labelled[pvc.Name] = true
	}
	return labelled
}

func (w *world) deletePod() bool {
	pod := fake.Pod(w.somePod())
	w.note("pod %s is deleted", pod.Name)
	return w.Client.Delete(w.ctx, pod) == nil
}
