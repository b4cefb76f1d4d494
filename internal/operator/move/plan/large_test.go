package plan_test

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/internal/drain"
	"github.com/platter-csi/platter/internal/operator/move/plan"
	"github.com/platter-csi/platter/internal/operator/operatortest"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/operator/recreate"
	"github.com/platter-csi/platter/internal/operator/swap"
	"github.com/platter-csi/platter/pkg/cloud"
)

func BenchmarkLargeCluster(b *testing.B) {
	run := func(name string, damage func(*world), work func(*world) error) {
		b.Run(name, func(b *testing.B) {
			w := operatortest.LargeWorld()
			damage(w)
			for b.Loop() {
				if err := work(w); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	run("move", func(*world) {}, func(w *world) error {
		_, err := plan.Move(w.State(), request(data0, zoneB, ""))
		return err
	})
	run("evacuate", func(*world) {}, func(w *world) error {
		s := w.State()
		for _, o := range drain.Evacuate(s, drain.Scenario{Zone: zoneA}, "") {
			swap.Owners(s, shop, []string{o.Moves[0]})
			if err := plan.Screen(s, request(o.Moves[0], o.ToZone, "")); err != nil {
				return err
			}
		}
		return nil
	})
	run("adopt", func(w *world) { w.RemoveVolume(data0) }, func(w *world) error {
		_, err := plan.Adopt(w.State(), shop, data0, cloud.DiskID{})
		return err
	})
	survey := func(want int) func(*world) error {
		return func(w *world) error {
			stuck := recreate.Decide(w.State(), operatortest.Policy(), nil)
			if len(stuck) != want || slices.ContainsFunc(stuck,
				func(p recreate.StuckPod) bool { return p.Verdict != reconciler.TooMany }) {
				return fmt.Errorf("%d pods are stuck, want %d, all as too many", len(stuck), want)
			}
			return nil
		}
	}
	run("survey", func(*world) {}, survey(0))
	run("survey of lost disks", func(w *world) {
		w.Disks = nil
		for i := range w.Pods {
			w.Pods[i].Status.Phase = corev1.PodPending
		}
	}, survey(3334))
}
