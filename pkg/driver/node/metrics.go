//go:build linux

package node

import (
	"cmp"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/platter-csi/platter/internal/filesystem"
	"github.com/platter-csi/platter/internal/host"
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
			Help: "Attempts to format, check and mount a filesystem, successes included, under the GCE PD CSI driver's name and labels.",
		}, []string{"driver_name", "file_system_format", "error_type"}),
		unhealthy: prometheus.NewDesc("platter_node_volume_unhealthy",
			"1 for each trouble that a volume has on this node.", []string{"volume_id", "reason"}, nil),
		missingTool: prometheus.NewDesc("platter_node_missing_tool",
			"1 for each program that the node needs and lacks.", []string{"tool"}, nil),
	}
	if s.config.Metrics != nil {
		s.config.Metrics.MustRegister(m.mounts, m)
	}
	return m
}

func (m *metrics) countMount(t filesystem.Type, err error) {
	m.mounts.WithLabelValues(m.service.config.DriverName, string(cmp.Or(t, filesystem.Default)), mountErrorType(err)).Inc()
}

func (m *metrics) Describe(descriptions chan<- *prometheus.Desc) {
	descriptions <- m.unhealthy
	descriptions <- m.missingTool
}

func (m *metrics) Collect(samples chan<- prometheus.Metric) {
	for id, known := range m.service.notes.all() {
		mount, mounted := findMount(id, known.path)
		for _, entry := range healthOf(known, mount, mounted) {
			samples <- prometheus.MustNewConstMetric(m.unhealthy, prometheus.GaugeValue, 1, id.String(), entry.GetReason())
		}
	}
	for _, tool := range host.MissingTools() {
		samples <- prometheus.MustNewConstMetric(m.missingTool, prometheus.GaugeValue, 1, tool.Name)
	}
}
