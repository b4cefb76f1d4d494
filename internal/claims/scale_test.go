package claims_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/claims"
)

// largeWorld has ten replicas a node, in sets of three that keep apart by host and spread over the zones.
func largeWorld(size int) *world {
	names := make([]string, size)
	for i := range names {
		names[i] = fmt.Sprintf("%c%d", 'a'+i%3, i)
	}
	w := newWorld(names...)
	for i := range 10 * size {
		node, set := w.nodes[i%(size-size%3)], fmt.Sprint("db", i/3)
		name := fmt.Sprint(set, "-", i%3)
		pod := w.pod(name, node.Name, "250m", "data-"+name)
		w.attach(w.claim("data-"+name, node.Labels[zoneKey]), node.Name)
		pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{LabelSelector: app(set), TopologyKey: corev1.LabelHostname}},
		}}
		pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
			{MaxSkew: 1, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: app(set)},
		}
	}
	return w
}

// loseZone cordons a zone's nodes, and leaves their pods Pending.
func (w *world) loseZone() *world {
	for _, node := range w.nodes {
		node.Spec.Unschedulable = node.Name[0] == 'a'
	}
	for _, pod := range w.pods {
		if pod.Spec.NodeName[0] == 'a' {
			pod.Spec.NodeName, pod.Status = "", corev1.PodStatus{Phase: corev1.PodPending}
		}
	}
	return w
}

func (w *world) moveZone() *world {
	for _, v := range w.stored {
		if v.disk.ID.Zone == zoneA {
			v.claim.DeletionTimestamp = &longAgo
			w.move(v1alpha1.Copying, v.claim.Name, v.disk.ID, v.disk.ID)
		}
	}
	return w
}

// BenchmarkReasoning times what the commands do once they have read a cluster, on its worst days.
func BenchmarkReasoning(b *testing.B) {
	doctor := func(s *claims.State) { _, _ = s.Diagnose(claims.Ref{}) }
	drain := func(scenario claims.Scenario) func(*claims.State) {
		return func(s *claims.State) { s.Drain(scenario) }
	}
	movable := []string{"balanced"}
	for _, size := range []int{100, 1000} {
		healthy, lost, moving := largeWorld(size).state(), largeWorld(size).loseZone().state(), largeWorld(size).loseZone().moveZone().state()
		var half claims.Scenario
		for i := 0; i < size; i += 2 {
			half.Nodes = append(half.Nodes, healthy.Nodes[i].Name)
		}
		for _, c := range []struct {
			name  string
			state *claims.State
			run   func(*claims.State)
		}{
			{"doctor", healthy, doctor},
			{"doctor, a zone lost", lost, doctor},
			{"doctor, a zone moving", moving, doctor},
			{"drain a node", healthy, drain(claims.Scenario{Nodes: []string{"a0"}})},
			{"drain half of the nodes", healthy, drain(half)},
			{"drain a zone", healthy, drain(claims.Scenario{Zone: zoneA})},
			{"drain a zone by moves", healthy, drain(claims.Scenario{Zone: zoneA, MovableClasses: movable})},
			{"pending, a zone lost", lost, drain(claims.Scenario{Pending: true})},
			{"pending by moves, a zone lost", lost, drain(claims.Scenario{Pending: true, MovableClasses: movable})},
			{"pending, a zone moving", moving, drain(claims.Scenario{Pending: true})},
			{"disks, a zone moving", moving, func(s *claims.State) { s.Inventory() }},
		} {
			b.Run(fmt.Sprintf("%s/%d nodes", c.name, size), func(b *testing.B) {
				for b.Loop() {
					c.run(c.state)
				}
			})
		}
	}
}
