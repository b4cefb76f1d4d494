package schedule

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
)

// Metrics describe each schedule.
type Metrics struct {
	missed, lastSuccess *prometheus.GaugeVec
}

// NewMetrics registers the metrics, unless registry is nil.
func NewMetrics(registry prometheus.Registerer) *Metrics {
	factory := promauto.With(registry)
	return &Metrics{
		missed: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "platter_recovery_backup_missed",
			Help: "1 for each SnapshotSchedule that has missed a backup or cannot take one, and 0 for the others.",
		}, []string{"namespace", "schedule"}),
		lastSuccess: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "platter_recovery_backup_last_success_timestamp_seconds",
			Help: "Every replica of the SnapshotSchedule has a ready backup of this time or later. 0 if one has none.",
		}, []string{"namespace", "schedule"}),
	}
}

func (m *Metrics) observe(schedule *v1alpha1.SnapshotSchedule) {
	var missed float64
	if schedule.Problem(time.Now()) != "" {
		missed = 1
	}
	m.missed.WithLabelValues(schedule.Namespace, schedule.Name).Set(missed)
	lastSuccess := max(schedule.Status.LastSuccessfulTime.Unix(), 0)
	m.lastSuccess.WithLabelValues(schedule.Namespace, schedule.Name).Set(float64(lastSuccess))
}

func (m *Metrics) forget(schedule client.ObjectKey) {
	m.missed.DeleteLabelValues(schedule.Namespace, schedule.Name)
	m.lastSuccess.DeleteLabelValues(schedule.Namespace, schedule.Name)
}
