package move

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/platter-csi/platter/api/v1alpha1"
)

var (
	movesGauge = prometheus.NewDesc("platter_recovery_moves",
		"VolumeMoves that are not over, by phase and by what keeps them in it.", []string{"phase", "reason"}, nil)
	unfinishedGauge = prometheus.NewDesc("platter_recovery_oldest_unfinished_move_seconds",
		"The longest time for which a VolumeMove has been in the phase Moved, with two sets of disks.", nil, nil)
)

// RegisterMetrics has the leader report the moves, so that each is counted once. The registry may be nil.
func RegisterMetrics(mgr manager.Manager, registry prometheus.Registerer) error {
	if registry == nil {
		return nil
	}
	return mgr.Add(manager.RunnableFunc(func(context.Context) error { return registry.Register(Metrics{mgr.GetCache()}) }))
}

// Metrics counts the moves at each scrape.
type Metrics struct{ Cache client.Reader }

// Describe implements prometheus.Collector.
func (Metrics) Describe(descriptions chan<- *prometheus.Desc) {
	descriptions <- movesGauge
	descriptions <- unfinishedGauge
}

// Collect implements prometheus.Collector.
func (m Metrics) Collect(metrics chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	var moves v1alpha1.VolumeMoveList
	if m.Cache.List(ctx, &moves, client.UnsafeDisableDeepCopy) != nil {
		return // the cache is still being filled
	}
	counts := map[[2]string]float64{}
	var longest time.Duration
	for i := range moves.Items {
		status := &moves.Items[i].Status
		if status.Phase == v1alpha1.Moved {
			longest = max(longest, time.Since(status.PhaseSince.Time))
		}
		if !status.Phase.Final() {
			counts[[2]string{string(status.Phase), string(status.Reason)}]++
		}
	}
	for labels, count := range counts {
		metrics <- prometheus.MustNewConstMetric(movesGauge, prometheus.GaugeValue, count, labels[:]...)
	}
	metrics <- prometheus.MustNewConstMetric(unfinishedGauge, prometheus.GaugeValue, longest.Seconds())
}
