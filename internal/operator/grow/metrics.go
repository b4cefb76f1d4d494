package grow

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/platter-csi/platter/internal/growth"
)

var blockedDesc = prometheus.NewDesc("platter_recovery_growth_blocked",
	"1 for each PVC that has automatic growth switched on and cannot grow.",
	[]string{"namespace", "persistentvolumeclaim", "reason"}, nil)

type blockedPVC struct {
	namespace, name string
	reason          growth.Reason
}

type metrics struct {
	growths prometheus.Counter
	// blocked is replaced as a whole, so a scrape never misses a PVC that stays blocked.
	blocked atomic.Pointer[[]blockedPVC]
}

func newMetrics(registry prometheus.Registerer) *metrics {
	m := &metrics{growths: prometheus.NewCounter(prometheus.CounterOpts{
		Name: "platter_recovery_growths_total",
		Help: "Times that automatic growth has raised a PVC's request.",
	})}
	m.blocked.Store(new([]blockedPVC))
	if registry != nil {
		registry.MustRegister(m.growths, m)
	}
	return m
}

func (*metrics) Describe(descriptions chan<- *prometheus.Desc) { descriptions <- blockedDesc }

func (m *metrics) Collect(samples chan<- prometheus.Metric) {
	for _, pvc := range *m.blocked.Load() {
		samples <- prometheus.MustNewConstMetric(blockedDesc, prometheus.GaugeValue, 1,
			pvc.namespace, pvc.name, string(pvc.reason))
	}
}
