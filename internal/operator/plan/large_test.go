package plan_test

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/plan"
	"github.com/platter-csi/platter/pkg/cloud"
)

// largeWorld has 1,000 nodes, a third of them in zone a, and 10,000 StatefulSets of one pod and claim.
// A third of those run in zone a; the others have no pod, and a move that has ended.
func largeWorld() *world {
	w := newWorld(1)
	model, pod := w.StatefulSets[0], w.Pods[0]
	for i := range 998 {
		w.addNode(fmt.Sprint("node-", i), []string{zoneA, zoneB, zoneC}[i%3])
	}
	for i := range 9999 {
		set := *model.DeepCopy()
		set.Name, set.UID = fmt.Sprint("db", i), types.UID(fmt.Sprint("set", i))
		claim := "data-" + set.Name + "-0"
		w.StatefulSets = append(w.StatefulSets, set)
		w.provision(claim, *w.template())
		if i%3 > 0 {
			move := request(claim, zoneA, "")
			move.Status.Phase = v1alpha1.Finished
			w.Moves = append(w.Moves, *move)
			continue
		}
		p := pod.DeepCopy()
		p.Name, p.UID, p.OwnerReferences = set.Name+"-0", types.UID(set.Name), ownedBy("apps/v1", "StatefulSet", set.Name, set.UID)
		p.Spec.NodeName, p.Spec.Volumes[0].PersistentVolumeClaim.ClaimName = fmt.Sprint("node-", i%996), claim
		w.Pods = append(w.Pods, *p)
	}
	return w
}

func BenchmarkLargeCluster(b *testing.B) {
	run := func(name string, damage func(*world), work func(*world) error) {
		b.Run(name, func(b *testing.B) {
			w := largeWorld()
			damage(w)
			for b.Loop() {
				if err := work(w); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	run("move", func(*world) {}, func(w *world) error {
		_, err := plan.Move(w.state(), request(data0, zoneB, ""))
		return err
	})
	run("evacuate", func(*world) {}, func(w *world) error {
		s := w.state()
		for _, o := range plan.Evacuation(s, "", zoneA) {
			plan.Owners(s, shop, []string{o.Moves[0].Claim})
			if err := plan.Screen(s, request(o.Moves[0].Claim, o.Moves[0].ToZone, "")); err != nil {
				return err
			}
		}
		return nil
	})
	run("adopt", func(w *world) { w.removeVolume(data0) }, func(w *world) error {
		_, err := plan.Adopt(w.state(), shop, data0, cloud.DiskID{})
		return err
	})
	survey := func(want int) func(*world) error {
		return func(w *world) error {
			stuck := plan.Recreations(w.state(), permissive().policy, nil)
			if len(stuck) != want || slices.ContainsFunc(stuck, func(p plan.StuckPod) bool { return p.Verdict != plan.TooMany }) {
				return fmt.Errorf("%d pods are stuck, want %d, all as too many", len(stuck), want)
			}
			return nil
		}
	}
	run("survey", func(*world) {}, survey(0))
	run("survey of lost disks", func(w *world) {
		w.disks = nil
		for i := range w.Pods {
			w.Pods[i].Status.Phase = corev1.PodPending
		}
	}, survey(3334))
}
