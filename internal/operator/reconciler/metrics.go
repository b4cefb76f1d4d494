package reconciler

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/platter-csi/platter/api/v1alpha1"
)

// The values of the action label.
const (
	ActionRecreate    = "recreate"
	ActionFailOver    = "fail_over"
	ActionForceAttach = "force_attach"
	ActionRelocate    = "relocate"
	ActionReturn      = "return"
)

// Metrics are those of all reconcilers.
type Metrics struct {
	StuckPods, DownNodes, moves *prometheus.GaugeVec
	Actions                     *prometheus.CounterVec
	unfinished                  prometheus.Gauge
	// moveLabels are those that the moves gauge has now.
	moveLabels map[[2]string]int
}

// NewMetrics registers the metrics, unless registry is nil.
func NewMetrics(registry prometheus.Registerer) *Metrics {
	factory := promauto.With(registry)
	return &Metrics{
		StuckPods: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "platter_recovery_stuck_pods",
			Help: "Pending pods whose PVC, PV or disk is gone, by why they are left as they are.",
		}, []string{"verdict"}),
		DownNodes: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "platter_recovery_down_nodes",
			Help: "Nodes that are not ready and have pods with disks, by why they are not failed over.",
		}, []string{"verdict"}),
		moves: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "platter_recovery_moves",
			Help: "VolumeMoves that are not over, by phase and by what keeps them in it.",
		}, []string{"phase", "reason"}),
		unfinished: factory.NewGauge(prometheus.GaugeOpts{
			Name: "platter_recovery_oldest_unfinished_move_seconds",
			Help: "The longest time for which a VolumeMove has been in the phase Moved, with two sets of disks.",
		}),
		Actions: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "platter_recovery_actions_total",
			Help: "Automatic actions: recreate, fail_over (a node), return (of a node), force_attach (a pod), relocate.",
		}, []string{"action"}),
	}
}

// SetVerdicts replaces a gauge's values.
// A verdict that still applies is never absent in between, which would reset an alert.
func SetVerdicts(gauge *prometheus.GaugeVec, counts map[Verdict]int) {
	for _, verdict := range Verdicts {
		gauge.WithLabelValues(string(verdict)).Set(float64(counts[verdict]))
	}
}

// SetMoves replaces the gauges of VolumeMoves.
func (m *Metrics) SetMoves(moves []v1alpha1.VolumeMove) {
	counts := map[[2]string]int{}
	var longest time.Duration
	for _, move := range moves {
		if move.Status.Phase == v1alpha1.Moved {
			longest = max(longest, time.Since(move.Status.PhaseSince.Time))
		}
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
	m.unfinished.Set(longest.Seconds())
}
