//go:build linux

package node

import (
	"cmp"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/platter-csi/platter/internal/filesystem"
	"github.com/platter-csi/platter/internal/host"
	"github.com/platter-csi/platter/pkg/cloud"
)

// metrics looks at the volumes when it is scraped, so that no work is done for nobody.
type metrics struct {
	service                *Service
	mounts                 *prometheus.CounterVec
	unhealthy, missingTool *prometheus.Desc
}

func newMetrics(s *Service) *metrics {
	m := &metrics{
		service: s,
		mounts: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "node_mount_errors",
			Help: "Attempts to format, check and mount a filesystem, successes included, as in the GCE PD CSI driver.",
		}, []string{"driver_name", "file_system_format", "error_type"}),
		unhealthy: prometheus.NewDesc("platter_node_volume_unhealthy",
			"1 for each problem that a volume has on this node.", []string{"volume_id", "reason"}, nil),
		missingTool: prometheus.NewDesc("platter_node_missing_tool",
			"1 for each program that the node needs and lacks.", []string{"tool"}, nil),
	}
	if s.config.Metrics != nil {
		s.config.Metrics.MustRegister(m.mounts, m)
	}
	return m
}

func (m *metrics) countMount(t filesystem.Type, err error) {
	fsType := string(cmp.Or(t, filesystem.Default))
	m.mounts.WithLabelValues(m.service.config.DriverName, fsType, mountErrorType(err)).Inc()
}

func (m *metrics) Describe(descriptions chan<- *prometheus.Desc) {
	descriptions <- m.unhealthy
	descriptions <- m.missingTool
}

func (m *metrics) Collect(samples chan<- prometheus.Metric) {
	// Waiting a moment for each check keeps a scrape from taking a thread for every volume.
	const headStart = 20 * time.Millisecond
	checks := map[cloud.DiskID]*healthCheck{}
	for id := range m.service.states.all() {
		checks[id] = m.service.startHealthCheck(id)
		checks[id].endsWithin(headStart)
	}
	for id, check := range checks {
		entries, _ := awaitHealth(check) // it fails for a volume that has just left
		for _, entry := range entries {
			samples <- prometheus.MustNewConstMetric(m.unhealthy, prometheus.GaugeValue, 1, id.String(), entry.GetReason())
		}
	}
	for _, tool := range host.MissingTools() {
		samples <- prometheus.MustNewConstMetric(m.missingTool, prometheus.GaugeValue, 1, tool.Name)
	}
}
