package doctor

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/platter-csi/platter/internal/growth"
	"github.com/platter-csi/platter/internal/kube"
)

// warningLasts is how long an event counts. Kubernetes records a failure that repeats at least every five minutes.
const warningLasts = 10 * time.Minute

// checkedReasons are the events that a check reads while the objects show that they matter. Otherwise they are over.
var checkedReasons = sets.New("ProvisioningFailed", "FailedBinding", "ClaimLost", "ClaimMisbound", "VolumeMismatch",
	"ExternalExpanding", "VolumeResizeFailed", "VolumeModifyFailed", "VolumeFailedDelete", growth.BlockedEvent)

// unexplained is the catch-all. It knows only what a healthy PVC, PV or pod looks like, and reports
// every other one for which there is no finding. So a state that nobody foresaw is no all-clear.
func (d *doctor) unexplained(in *Scope, findings []Finding) []Finding {
	explained, mentioned := sets.Set[kube.Ref]{}, sets.Set[kube.Ref]{}
	for _, f := range findings {
		mentioned.Insert(f.Object)
		if f.Severity != Warning || f.Code == NotProvisioned {
			explained.Insert(f.Object)
		}
	}
	var more []Finding
	report := func(ref kube.Ref, object metav1.Object, volume *pv, what string) {
		var f *Finding
		if what != "" && !explained.Has(ref) {
			f = problem(Stuck, ref, "%s", strings.TrimSpace(what+" "+d.lastWarning(object)))
			explained.Insert(ref)
		} else if event := d.otherWarning(object); event != nil && !mentioned.Has(ref) && ref.Kind != kube.KindPod {
			f = warning(WarningEvent, ref, "It has a recent warning, %s: %s", event.Reason, sentence(event.Message))
		}
		if f != nil {
			more = append(more, *f.withData(d.dataOf(volume)).advise("See its status and events.", Describe, ref))
		}
	}
	for _, claim := range in.pvcs {
		if d.MoveOf(claim.Namespace, claim.Name) == nil {
			report(pvcRef(claim), claim, d.BoundVolume(claim), d.oddPVC(claim))
		}
	}
	for _, volume := range in.pvs {
		report(pvRef(volume), volume, volume, d.oddPV(volume))
	}
	for _, pod := range in.pods {
		if what := d.oddPod(pod, explained); what != "" {
			report(podRef(pod), pod, d.Info(pod).Volumes[0].PV, what)
		}
	}
	return more
}

// lately is the time from which an event can be about the PVC as it is now.
func (d *doctor) lately(claim *pvc) metav1.Time {
	return latest(specChanged(claim), metav1.NewTime(d.Now.Add(-warningLasts)))
}

func (d *doctor) otherWarning(object metav1.Object) *corev1.Event {
	for _, event := range d.events[object.GetUID()] {
		if !checkedReasons.Has(event.Reason) && d.Now.Sub(kube.LastSeen(event)) < warningLasts {
			return event
		}
	}
	return nil
}

// oddPVC says how the PVC differs from a healthy one, or "".
func (d *doctor) oddPVC(claim *pvc) string {
	class := d.ClassOf(claim)
	waitsForPod := claim.Spec.VolumeName == "" && class != nil && kube.WaitsForPod(class)
	switch {
	case claim.DeletionTimestamp != nil || d.recent(specChanged(claim)):
		return ""
	case claim.Status.Phase == corev1.ClaimPending && waitsForPod:
		return "" // if a pod waits for it, the pod is reported
	case claim.Status.Phase != corev1.ClaimBound:
		return "The PVC has not been Bound for over two minutes."
	case d.BoundVolume(claim) == nil:
		return "The PVC is Bound, but PV " + claim.Spec.VolumeName + " is missing or does not name it."
	}
	for _, c := range claim.Status.Conditions {
		failure := strings.HasSuffix(string(c.Type), "Error") || strings.HasSuffix(string(c.Type), "Failed")
		known := slices.Contains([]corev1.PersistentVolumeClaimConditionType{
			corev1.PersistentVolumeClaimControllerResizeError, corev1.PersistentVolumeClaimNodeResizeError,
			corev1.PersistentVolumeClaimVolumeModifyVolumeError,
		}, c.Type)
		if c.Status == corev1.ConditionTrue && failure && !known {
			return "The PVC has the condition " + string(c.Type) + ": " + sentence(c.Message)
		}
	}
	return ""
}

func (d *doctor) oddPV(volume *pv) string {
	healthy := []corev1.PersistentVolumePhase{corev1.VolumeAvailable, corev1.VolumeBound, corev1.VolumeReleased}
	if slices.Contains(healthy, volume.Status.Phase) || d.recent(volume.CreationTimestamp) {
		return ""
	}
	return "The PV's phase is " + string(volume.Status.Phase) + "."
}

// oddPod describes a pod with volumes that waits for a node, or on a dead one, although nothing explains that.
func (d *doctor) oddPod(pod *corev1.Pod, explained sets.Set[kube.Ref]) string {
	if !kube.Pending(pod) || len(d.Info(pod).Volumes) == 0 || len(pod.Spec.SchedulingGates) > 0 {
		return ""
	}
	for _, name := range kube.ClaimNames(pod) {
		ref := kube.Ref{Kind: kube.KindClaim, Namespace: pod.Namespace, Name: name}
		if explained.Has(ref) || d.MoveOf(pod.Namespace, name) != nil {
			return ""
		}
	}
	scheduled, node := podCondition(pod, corev1.PodScheduled), d.Node(pod.Spec.NodeName)
	switch {
	case scheduled == nil || d.recent(latest(pod.CreationTimestamp, scheduled.LastTransitionTime)):
		return ""
	case pod.Spec.NodeName == "":
		return "The pod has found no node in two minutes. The scheduler says: " + sentence(scheduled.Message)
	case node == nil || !kube.NodeReady(node):
		return "The pod has not started on " + pod.Spec.NodeName + ", which is gone or not ready."
	}
	return ""
}
