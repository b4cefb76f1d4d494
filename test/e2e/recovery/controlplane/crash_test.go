//go:build e2e

package controlplane_test

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

const (
	// writesToMoved is about what a move of one claim takes.
	writesToMoved = 24
	// idleLife is the time given to the moves that were waiting, and may have nothing to write.
	idleLife = 300 * time.Millisecond
)

// abortable phases get a move each, since the number of writes that lead to one varies with timing.
var abortable = []v1alpha1.Phase{
	v1alpha1.Preparing, v1alpha1.Stopping, v1alpha1.Copying, v1alpha1.Switching, v1alpha1.Starting, v1alpha1.Moved,
}

// victim is a move that gets one write from each life of the controller.
type victim struct {
	*workload
	move *v1alpha1.VolumeMove
	// It is aborted after abortAfter writes, or in the phase abortBy if that comes first. With zero writes it is finished.
	abortAfter int
	abortBy    v1alpha1.Phase
	abortedIn  v1alpha1.Phase

	// turn is held during a write. The fields below it are the arena's to guard.
	turn    sync.Mutex
	names   []string
	writes  int
	spent   bool
	journal string
}

// arena runs all victims under one controller, which it kills once each has had its write.
type arena struct {
	mu        sync.Mutex
	victims   []*victim
	lastWrite time.Time
	strays    []string
}

func (a *arena) intercept(w write) {
	a.mu.Lock()
	i := slices.IndexFunc(a.victims, func(v *victim) bool {
		return slices.ContainsFunc(v.names, func(name string) bool { return strings.Contains(w.text, name) })
	})
	if i < 0 {
		a.strays = append(a.strays, w.text)
	}
	a.mu.Unlock()
	if i < 0 || !a.admit(a.victims[i], w) {
		<-w.ctx.Done() // the process is killed with this request unsent
	}
}

// admit withholds the answer to an accepted write too, so the controller never learns of it.
func (a *arena) admit(v *victim, w write) (answer bool) {
	v.turn.Lock()
	defer v.turn.Unlock()
	a.mu.Lock()
	spent := v.spent
	a.mu.Unlock()
	if spent || w.ctx.Err() != nil {
		return false
	}
	if !w.send() || !v.counts(w.text) {
		return true
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	v.spent, v.writes, a.lastWrite = true, v.writes+1, time.Now()
	return false
}

// counts leaves out the writes that a new life would make again, and so never get past: the
// trial disk, the deletion of a disk, and a status in which only the reason has changed.
func (v *victim) counts(text string) bool {
	if strings.Contains(text, "/disks") && strings.Contains(text, " /compute/") {
		return strings.Contains(text, "sourceSnapshot")
	}
	var move v1alpha1.VolumeMove
	if _, body, isStatus := strings.Cut(text, "/volumemoves/move/status "); !isStatus ||
		json.Unmarshal([]byte(body), &move) != nil {
		return true
	}
	before := v.journal
	v.journal = fmt.Sprint(move.Status.Phase, move.Status.Volumes, move.Status.Declined)
	return v.journal != before
}

// steer plays the user between two lives, and reports whether the move is over.
func (v *victim) steer() (over bool) {
	v.move = &v1alpha1.VolumeMove{ObjectMeta: metav1.ObjectMeta{Name: v.move.Name}}
	v.Get(v.move)
	status, spec := v.move.Status, v.move.Spec
	for _, entry := range status.Volumes {
		v.names = slices.Compact(slices.Sorted(slices.Values(append(v.names, entry.Source.Volume, entry.Target.Volume))))
	}
	switch {
	case status.Reason == v1alpha1.WouldLoseWrites, v.abortAfter == 0 && status.Phase == v1alpha1.Moved:
		spec.Outcome = v1alpha1.Finish
	case v.abortAfter > 0 && spec.Outcome == "" && (v.writes >= v.abortAfter || status.Phase == v.abortBy):
		v.abortedIn = status.Phase
		if spec.Outcome, spec.DiscardWrites = v1alpha1.Abort, v.abortAfter%2 == 1; spec.DiscardWrites {
			v.allowRollBack()
		}
	}
	if spec.Outcome != v.move.Spec.Outcome {
		v.Update(v.move, func() { v.move.Spec = spec })
	}
	return status.Phase.Final() && len(v.move.Finalizers) == 0
}

func (a *arena) live(t *testing.T, k *controller) (over bool) {
	a.mu.Lock()
	over, a.lastWrite = true, time.Time{}
	for _, v := range a.victims {
		v.spent = v.steer()
		over = over && v.spent
	}
	a.mu.Unlock()
	if over {
		return true
	}
	k.start()
	defer k.kill()
	cluster.Await(t, "the controller to write", func() error {
		a.mu.Lock()
		defer a.mu.Unlock()
		idle := !a.lastWrite.IsZero() && time.Since(a.lastWrite) > idleLife
		i := slices.IndexFunc(a.victims, func(v *victim) bool { return !v.spent && (!idle || v.move.Status.Reason == "") })
		if i < 0 {
			return nil
		}
		return fmt.Errorf("%s has %+v; writes of no move: %q", a.victims[i].Namespace, a.victims[i].move.Status, a.strays)
	})
	return false
}

func TestMoveEndsCleanlyWhenTheControllerIsKilledAfterEveryWrite(t *testing.T) {
	a := &arena{}
	for i := range writesToMoved + len(abortable) {
		w := define(t, c.NamedScope(t, fmt.Sprintf("crash-%02d", i)), 1)
		if i%8 == 0 {
			w.addClaimTemplate("logs")
		}
		if w.create(); i%7 == 6 {
			w.changeAttributesClass()
		}
		v := &victim{workload: w, abortAfter: i, abortBy: v1alpha1.Moved}
		if i >= writesToMoved {
			v.abortAfter, v.abortBy = math.MaxInt, abortable[i-writesToMoved]
		}
		a.victims = append(a.victims, v)
	}
	for _, v := range a.victims {
		v.AwaitRunning("db-0")
		v.move, v.names = v.moveToB(), []string{v.Namespace}
		for _, volume := range v.volumes {
			v.names = append(v.names, volume.Name)
		}
	}
	exposures := watchForExposure(t)
	k, lives := newController(t, a.intercept), 0
	for ; !a.live(t, k); lives++ {
		if lives > 10*writesToMoved {
			v := a.victims[slices.IndexFunc(a.victims, func(v *victim) bool { return !v.move.Status.Phase.Final() })]
			t.Fatalf("the move of %s does not end: %+v", v.Namespace, v.move.Status)
		}
	}
	outcomes := map[v1alpha1.Phase]int{}
	for _, v := range a.victims {
		outcomes[v.move.Status.Phase]++
		if finished := v.move.Status.Phase == v1alpha1.Finished; finished != (v.move.Spec.Outcome == v1alpha1.Finish) {
			t.Errorf("%s was to %s, and is %s", v.Namespace, v.move.Spec.Outcome, v.move.Status.Phase)
		}
	}
	for _, phase := range abortable {
		if !slices.ContainsFunc(a.victims, func(v *victim) bool { return v.abortedIn == phase }) {
			t.Errorf("no move was aborted in %s", phase)
		}
	}
	// What an abort left queued in the cloud is removed by a controller that lives.
	newController(t, trip).start()
	for _, v := range a.victims {
		v.wantClean(map[v1alpha1.Phase]string{
			v1alpha1.Finished: cluster.ZoneB, v1alpha1.Aborted: cluster.ZoneA,
		}[v.move.Status.Phase])
	}
	for _, exposure := range exposures() {
		t.Error(exposure)
	}
	t.Logf("%d kills; outcomes %v", lives, outcomes)
}

// watchForExposure sees every version of every claim and volume, and notes
// each instant at which data could have been lost.
func watchForExposure(t *testing.T) (result func() []string) {
	core := c.Clientset.CoreV1()
	now, err := core.PersistentVolumeClaims("").List(t.Context(), metav1.ListOptions{})
	cluster.Must(t, err)
	since := metav1.ListOptions{ResourceVersion: now.ResourceVersion}
	claims, err := core.PersistentVolumeClaims("").Watch(t.Context(), since)
	cluster.Must(t, err)
	volumes, err := core.PersistentVolumes().Watch(t.Context(), since)
	cluster.Must(t, err)
	var mu sync.Mutex
	var exposures []string
	for _, w := range []watch.Interface{claims, volumes} {
		go func() {
			for event := range w.ResultChan() {
				mu.Lock()
				exposures = append(exposures, exposure(event, now.Items)...)
				mu.Unlock()
			}
			mu.Lock()
			defer mu.Unlock()
			exposures = append(exposures, "a watch ended early")
		}()
	}
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(exposures)
	}
}

func exposure(event watch.Event, first []corev1.PersistentVolumeClaim) []string {
	switch object := event.Object.(type) {
	case *corev1.PersistentVolumeClaim:
		isFirst := slices.ContainsFunc(first, func(claim corev1.PersistentVolumeClaim) bool {
			return claim.UID == object.UID
		})
		if !isFirst && object.Annotations[volumehelper.AnnStorageProvisioner] != "" {
			return []string{fmt.Sprintf("claim %s/%s asked for an empty disk", object.Namespace, object.Name)}
		}
	case *corev1.PersistentVolume:
		if object.Spec.ClaimRef == nil {
			return []string{"any claim could take volume " + object.Name}
		}
		if strings.HasPrefix(object.Spec.ClaimRef.Namespace, "crash-") && object.Status.Phase == corev1.VolumeReleased &&
			object.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete {
			return []string{"the provisioner would delete the disk of volume " + object.Name}
		}
	}
	return nil
}
