package recovery

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/pkg/emulator"
	fake "github.com/platter-csi/platter/test/fakecluster"
)

type rule string

const (
	torn       rule = "a replica was torn"
	lost       rule = "commits were lost"
	lastCopy   rule = "the last good copy was deleted"
	leftDown   rule = "a replica was left down"
	twoStopped rule = "two replicas were stopped"
	cannotEnd  rule = "a move cannot be ended"
	editUndone rule = "an edit was undone"
	leak       rule = "something was left behind"
)

const (
	// unattendedLimit allows for each replica's move to wait its turn and to give up.
	unattendedLimit = 2 * time.Hour
	userLabel       = "tier"

	wentBack   = "a move went back by itself"
	rolledBack = "writes were discarded"
)

type violation struct {
	rule          rule
	detail, story string
}

// audit has what people have allowed or asked for, and what has been checked so far.
type audit struct {
	// mayDiscard has the moves that were told to discard writes. givenUp has the pods whose data was scaled away.
	mayDiscard, givenUp map[string]bool
	// requested and labelled are the edits of PVCs.
	requested map[string]int64
	labelled  map[string]bool

	starts int
	moves  map[string]*v1alpha1.VolumeMove
	// fallbacks has, for each move that has switched, the commit that its old disks hold.
	fallbacks map[string]fake.Commit
	// discarded commits must still be on a disk at the end, which is long before they expire.
	discarded []fake.Start
}

func newAudit() audit {
	return audit{
		mayDiscard: map[string]bool{}, givenUp: map[string]bool{},
		requested: map[string]int64{}, labelled: map[string]bool{},
		moves: map[string]*v1alpha1.VolumeMove{}, fallbacks: map[string]fake.Commit{},
	}
}

func (w *world) violate(r rule, format string, args ...any) {
	w.locked(func() {
		if w.ctx.Err() == nil {
			w.violation = &violation{r, fmt.Sprintf(format, args...), w.story.String()}
		}
		w.stop()
	})
}

func (w *world) has(set map[string]bool, name string) (found bool) {
	w.locked(func() { found = set[name] })
	return found
}

func (w *world) auditAtEveryChange() {
	for w.ctx.Err() == nil {
		changed := w.Changed()
		w.auditMoves()
		w.auditStarts()
		select {
		case <-changed:
		case <-w.ctx.Done():
		}
	}
}

func podOf(m *v1alpha1.VolumeMove) string {
	_, pod, _ := strings.Cut(m.Spec.Claims[0], "-")
	return pod
}

func (w *world) auditMoves() {
	for _, m := range fake.List[*v1alpha1.VolumeMove](w.Cluster) {
		var before v1alpha1.VolumeMoveStatus
		if last := w.moves[m.Name]; last != nil {
			before = last.Status
		}
		w.moves[m.Name] = m
		if s := m.Status; s.Phase != before.Phase || s.Reason != before.Reason {
			w.note("  %s is %s, %s: %.200s", m.Name, s.Phase, s.Reason, s.Message)
		}
		if m.Status.Phase != before.Phase {
			w.auditNewPhase(m, before.Phase)
		}
	}
}

func (w *world) auditNewPhase(m *v1alpha1.VolumeMove, from v1alpha1.Phase) {
	w.saw(string(m.Status.Phase))
	if m.Status.Failure != nil && from.Disruptive() {
		w.saw(wentBack)
	}
	if m.Status.Phase == v1alpha1.Switching {
		w.fallbacks[m.Name] = w.CommitOn(m.Status.Volumes[0].Source.Disk)
	}
	if m.Status.Phase.Disruptive() && !from.Disruptive() && w.Ready(podOf(m)) {
		for _, other := range w.openMoves() {
			pod := podOf(other)
			scaledAway := pod >= podName(w.replicas())
			if pod != podOf(m) && other.Status.Phase.Disruptive() && !w.Ready(pod) && !scaledAway {
				w.violate(twoStopped, "%s stops %s while %s has %s down", m.Name, podOf(m), other.Name, pod)
			}
		}
	}
	if m.Status.Phase == v1alpha1.Finishing && !w.has(w.givenUp, podOf(m)) {
		for _, v := range m.Status.Volumes {
			if disk, _ := w.Cloud.Disk(v.Target.Disk); disk.Status != "READY" {
				w.violate(lastCopy, "%s gives up the old disks while the new disk of %s is %q", m.Name, v.Claim.Name, disk.Status)
			}
		}
	}
}

func (w *world) auditStarts() {
	starts := w.Starts()
	for _, start := range starts[w.starts:] {
		w.note("  pod %s starts on %s with the commits %v", start.Pod.Name, start.Node, start.Found)
		switch {
		case start.Torn():
			w.violate(torn, "%s", start)
		case !start.LostCommits() || w.has(w.givenUp, start.Pod.Name):
		case w.isAllowedFallback(start):
			w.saw(rolledBack)
			w.discarded = append(w.discarded, start)
		default:
			w.violate(lost, "%s", start)
		}
	}
	w.starts = len(starts)
}

// isAllowedFallback reports whether the pod is back on the old disks of a move that was told to discard writes.
func (w *world) isAllowedFallback(start fake.Start) bool {
	for name, commit := range w.fallbacks {
		if commit == start.Found[0] && w.has(w.mayDiscard, name) {
			return true
		}
	}
	return false
}

// allReplicasRun also wants every move at rest, or it might stop a pod right afterwards.
func (w *world) allReplicasRun() error {
	for _, m := range w.openMoves() {
		s := m.Status
		if s.Phase.Disruptive() || (s.Phase != v1alpha1.Moved && time.Since(m.CreationTimestamp.Time) < 10*time.Minute) {
			return fmt.Errorf("%s is %s: %s", m.Name, s.Phase, s.Message)
		}
	}
	for ordinal := range w.replicas() {
		if !w.Ready(podName(ordinal)) {
			return fmt.Errorf("pod %s is not ready", podName(ordinal))
		}
	}
	return nil
}

func (w *world) nothingIsLeft() error {
	if snapshots := w.Cloud.Snapshots(); len(snapshots) > 0 {
		return fmt.Errorf("snapshot %s is left", snapshots[0].Name)
	}
	pvs := fake.List[*corev1.PersistentVolume](w.Cluster)
	for _, disk := range w.Cloud.Disks() {
		names := func(pv *corev1.PersistentVolume) bool { return pv.Spec.CSI.VolumeHandle == disk.Path() }
		if !slices.ContainsFunc(pvs, names) {
			return fmt.Errorf("disk %s has no PV", disk.Path())
		}
	}
	for _, pv := range pvs {
		if pv.Annotations[v1alpha1.HeldByAnnotation] != "" || slices.Contains(pv.Finalizers, v1alpha1.MoveFinalizer) {
			return fmt.Errorf("PV %s is still held", pv.Name)
		}
		if pv.Status.Phase == corev1.VolumeAvailable {
			return fmt.Errorf("PV %s is Available, for %v", pv.Name, pv.Spec.ClaimRef)
		}
	}
	for _, pvc := range fake.List[*corev1.PersistentVolumeClaim](w.Cluster) {
		if pvc.DeletionTimestamp != nil || slices.Contains(pvc.Finalizers, v1alpha1.MoveFinalizer) {
			return fmt.Errorf("PVC %s is still held", pvc.Name)
		}
	}
	return nil
}

func (w *world) disksWith(commit fake.Commit) int {
	return len(slices.DeleteFunc(w.Cloud.Disks(), func(d emulator.Disk) bool { return w.CommitOn(d.Path()) != commit }))
}

// auditTheEnd checks the replicas that are scaled down too, which no start has shown.
func (w *world) auditTheEnd() {
	w.sleep(time.Second) // for the other audit to catch up
	for _, start := range w.discarded {
		if !w.givenUp[start.Pod.Name] && w.disksWith(start.Acknowledged[0]) < len(w.Templates) {
			w.violate(lastCopy, "the discarded writes cannot be had back: %s", start)
		}
	}
	for ordinal := range maxReplicas {
		for _, claim := range w.claimsOf(podName(ordinal)) {
			commit := w.Acknowledged(client.ObjectKey{Namespace: fake.Namespace, Name: claim})
			if commit != 0 && !w.givenUp[podName(ordinal)] {
				w.auditClaim(claim, commit)
			}
		}
	}
}

func (w *world) auditClaim(name string, commit fake.Commit) {
	switch pvc := fake.Get[*corev1.PersistentVolumeClaim](w.Cluster, name); {
	case w.disksWith(commit) < len(w.Templates):
		w.violate(lastCopy, "commit %d of PVC %s is not on all of its disks", commit, name)
	case pvc == nil:
		w.violate(lost, "PVC %s is gone", name)
	case pvc.Spec.Resources.Requests.Storage().Value() < w.requested[name]:
		w.violate(editUndone, "PVC %s asks for less than %d GiB", name, w.requested[name]>>30)
	case w.labelled[name] && pvc.Labels[userLabel] == "":
		w.violate(editUndone, "PVC %s has lost its label", name)
	}
}
