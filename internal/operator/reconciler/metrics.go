package reconciler

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// The values of the action label.
const (
	ActionRecreate    = "recreate"
	ActionFailOver    = "fail_over"
	ActionForceAttach = "force_attach"
	ActionRelocate    = "relocate"
	ActionReturn      = "return"
)

// Metrics are those of the automatic actions.
type Metrics struct {
	StuckPods, DownNodes *prometheus.GaugeVec
	Actions              *prometheus.CounterVec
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
