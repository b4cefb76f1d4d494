package operator

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/plan"
)

// The values of the action label.
const (
	actionRecreate = "recreate"
	actionFailOver = "fail_over"
	actionReturn   = "return"
)

type metrics struct {
	stuckPods, downNodes, moves *prometheus.GaugeVec
	actions                     *prometheus.CounterVec
	// moveLabels are those that the moves gauge has now.
	moveLabels map[[2]string]int
}

func newMetrics(registry prometheus.Registerer) *metrics {
	factory := promauto.With(registry)
	return &metrics{
		stuckPods: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "platter_recovery_stuck_pods", Help: "Pending pods whose claim, volume or disk is gone, by why they are left as they are.",
		}, []string{"verdict"}),
		downNodes: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "platter_recovery_down_nodes", Help: "Nodes that are not ready and have pods with disks, by why they are not failed over.",
		}, []string{"verdict"}),
		moves: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "platter_recovery_moves", Help: "VolumeMoves that are not over, by phase and by what keeps them in it.",
		}, []string{"phase", "reason"}),
		actions: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "platter_recovery_actions_total", Help: "Pods given new claims, nodes marked out of service, and such marks removed.",
		}, []string{"action"}),
	}
}

// setVerdicts replaces a gauge's values. A verdict that still applies is never absent in between, which would reset an alert.
func setVerdicts(gauge *prometheus.GaugeVec, counts map[plan.Verdict]int) {
	for _, verdict := range plan.Verdicts {
		gauge.WithLabelValues(string(verdict)).Set(float64(counts[verdict]))
	}
}

func (m *metrics) setMoves(moves []v1alpha1.VolumeMove) {
	counts := map[[2]string]int{}
	for _, move := range moves {
		if !move.Status.Phase.Final() {
			counts[[2]string{string(move.Status.Phase), string(move.Status.Reason)}]++
		}
	}
	for labels := range m.moveLabels {
		if counts[labels] == 0 {
			m.moves.DeleteLabelValues(labels[:]...)
		}
	}
	for labels, count := range counts {
		m.moves.WithLabelValues(labels[:]...).Set(float64(count))
	}
	m.moveLabels = counts
}
