//go:build e2e

package controlplane_test

import (
	"fmt"
	"testing"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

func TestAMoveReadsNeitherEveryPodNorEveryDisk(t *testing.T) {
	// Surveys come seldom then. One that meets a stuck pod of an earlier test lists the disks.
	k := newController(t, trip, "--recreate-after=1h")
	k.start()
	// The first move also fills the controller's cache.
	first, second := running(t), running(t)
	first.await(first.moveToB(), v1alpha1.Moved, "")
	k.reads.Clear()
	second.await(second.moveToB(), v1alpha1.Moved, "")
	for path, want := range map[string]bool{
		"/api/v1/namespaces/" + second.Namespace + "/pods": true,
		"/compute/v1/" + second.oldDisk():                  true,
		"/api/v1/pods":                                     false,
		"/api/v1/nodes":                                    false,
		"/api/v1/persistentvolumes":                        false,
		"/compute/v1/projects/" + emulator.DefaultProject + "/aggregated/disks": false,
	} {
		if _, read := k.reads.Load(path); read != want {
			t.Errorf("%s was read whole: %t", path, read)
		}
	}
}

func TestTheDisksOfManyPendingPodsAreListedAndNotReadOneByOne(t *testing.T) {
	w := define(t, c.Scope(t), 1)
	w.frozen.Store(true)
	for i := range 21 {
		w.addClaimTemplate(fmt.Sprint("more", i))
	}
	w.create()
	for name := range w.volumes {
		w.AwaitBound(name)
	}
	w.Await(cluster.Pod("db-0"), "to exist", func() bool { return true })
	cluster.Must(t, gce.DeleteDisk(w.volumes["more0-db-0"].Spec.CSI.VolumeHandle))
	k := newController(t, trip)
	k.start()
	w.AwaitEvent("db-0", "PVC more0-db-0 has lost its disk")
	if _, read := k.reads.Load("/compute/v1/" + w.oldDisk()); read {
		t.Error("a disk was read by itself")
	}
}
