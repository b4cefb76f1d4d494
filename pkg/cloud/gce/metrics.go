package gce

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/platter-csi/platter/pkg/cloud"
)

type metrics struct {
	requests *prometheus.HistogramVec
}

func newMetrics(registry prometheus.Registerer) metrics {
	return metrics{requests: promauto.With(registry).NewHistogramVec(prometheus.HistogramOpts{
		Name:    "platter_compute_request_seconds",
		Help:    "Duration of each Compute API request. The outcome is ok, rate_limited, canceled or the kind of error.",
		Buckets: []float64{.05, .1, .25, .5, 1, 2.5, 5, 15, 60, 150},
	}, []string{"method", "outcome"})}
}

func (m metrics) observe(method string, start time.Time, err error) {
	outcome := cloud.KindOf(err).String()
	switch {
	case err == nil:
		outcome = "ok"
	case causeOf(err) == rateLimited, causeOf(err) == filtersSpent:
		outcome = "rate_limited"
	case outcome == "":
		outcome = "canceled"
	}
	m.requests.WithLabelValues(method, outcome).Observe(time.Since(start).Seconds())
}
