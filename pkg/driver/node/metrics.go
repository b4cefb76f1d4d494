//go:build linux

package node

import (
	"cmp"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/platter-csi/platter/internal/filesystem"
	"github.com/platter-csi/platter/internal/host"
	"github.com/platter-csi/platter/pkg/cloud"
)

// The labels namespace and persistentvolumeclaim are those of the kubelet's metrics and of kube-state-metrics.
var (
	unhealthyDesc = prometheus.NewDesc("platter_node_volume_unhealthy",
		"1 for each problem that a volume has on this node.",
		[]string{"volume_id", "namespace", "persistentvolumeclaim", "reason"}, nil)
	missingToolDesc = prometheus.NewDesc("platter_node_missing_tool",
		"1 for each program that the node needs and lacks.", []string{"tool"}, nil)

	capacityDesc = prometheus.NewDesc("platter_volume_capacity_bytes",
		"Size of a volume's filesystem, or of a block volume.",
		[]string{"volume_id", "namespace", "persistentvolumeclaim"}, nil)
	usedDesc = prometheus.NewDesc("platter_volume_used_bytes",
		"Space in use in a volume's filesystem.",
		[]string{"volume_id", "namespace", "persistentvolumeclaim"}, nil)
	availableDesc = prometheus.NewDesc("platter_volume_available_bytes",
		"Space that pods can still use. Only for filesystems that are mounted for writing.",
		[]string{"volume_id", "namespace", "persistentvolumeclaim"}, nil)
	inodesDesc = prometheus.NewDesc("platter_volume_inodes",
		"Inodes that a filesystem can hold. Only for those that are mounted for writing and have a limit.",
		[]string{"volume_id", "namespace", "persistentvolumeclaim"}, nil)
	inodesUsedDesc = prometheus.NewDesc("platter_volume_inodes_used",
		"Inodes in use in such a filesystem.",
		[]string{"volume_id", "namespace", "persistentvolumeclaim"}, nil)

	operationsDesc = prometheus.NewDesc("platter_volume_io_operations_total",
		"Finished requests to a volume's disk. The direction is read or write.",
		[]string{"volume_id", "namespace", "persistentvolumeclaim", "direction"}, nil)
	bytesDesc = prometheus.NewDesc("platter_volume_io_bytes_total",
		"Bytes that those requests carried.",
		[]string{"volume_id", "namespace", "persistentvolumeclaim", "direction"}, nil)
	secondsDesc = prometheus.NewDesc("platter_volume_io_seconds_total",
		"Time that those requests took, queueing included. Its rate over that of the operations is the mean latency.",
		[]string{"volume_id", "namespace", "persistentvolumeclaim", "direction"}, nil)
	inFlightDesc = prometheus.NewDesc("platter_volume_io_in_flight",
		"Requests that a volume's disk has not yet finished.",
		[]string{"volume_id", "namespace", "persistentvolumeclaim"}, nil)
)

// metrics looks at the volumes when it is scraped, so that no work is done for nobody.
type metrics struct {
	service *Service
	mounts  *prometheus.CounterVec
}

func newMetrics(s *Service) *metrics {
	m := &metrics{
		service: s,
		mounts: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "node_mount_errors",
			Help: "Attempts to format, check and mount a filesystem, successes included, as in the GCE PD CSI driver.",
		}, []string{"driver_name", "file_system_format", "error_type"}),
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
	for _, description := range []*prometheus.Desc{
		unhealthyDesc, missingToolDesc, capacityDesc, usedDesc, availableDesc, inodesDesc, inodesUsedDesc,
		operationsDesc, bytesDesc, secondsDesc, inFlightDesc,
	} {
		descriptions <- description
	}
}

func (m *metrics) Collect(samples chan<- prometheus.Metric) {
	s := m.service
	checks := map[cloud.DiskID]*healthCheck{}
	for id := range s.states.all() {
		checks[id] = s.startHealthCheck(id)
		checks[id].endsWithin(headStart)
	}
	s.lookUpPVCs()
	states := s.states.all()
	usages := s.measureFilesystems(states)
	for id, known := range states {
		volume := volumeSamples{samples, []string{id.String(), known.pvc.namespace, known.pvc.name}}
		if check := checks[id]; check != nil {
			entries, _ := awaitHealth(check) // it fails for a volume that has just left
			for _, entry := range entries {
				volume.add(unhealthyDesc, prometheus.GaugeValue, 1, entry.GetReason())
			}
		}
		if known.pvc.triedAt.IsZero() {
			continue // or each series would begin again once it has its PVC's name
		}
		volume.addIO(known.device)
		if usage, measured := usages[id]; measured {
			volume.addUsage(usage, known.writable)
		} else if size, err := known.device.Size(); err == nil && known.stagingPath == "" {
			volume.add(capacityDesc, prometheus.GaugeValue, float64(size))
		}
	}
	for _, tool := range host.MissingTools() {
		samples <- prometheus.MustNewConstMetric(missingToolDesc, prometheus.GaugeValue, 1, tool.Name)
	}
}

// volumeSamples sends the samples of one volume.
type volumeSamples struct {
	samples chan<- prometheus.Metric
	labels  []string
}

func (v volumeSamples) add(desc *prometheus.Desc, kind prometheus.ValueType, value float64, moreLabels ...string) {
	v.samples <- prometheus.MustNewConstMetric(desc, kind, value, append(v.labels, moreLabels...)...)
}

// addUsage gives no free space for a read-only filesystem, which may be full without harm.
func (v volumeSamples) addUsage(usage filesystemUsage, writable bool) {
	v.add(capacityDesc, prometheus.GaugeValue, float64(usage.bytes.Total))
	v.add(usedDesc, prometheus.GaugeValue, float64(usage.bytes.Used))
	if !writable {
		return
	}
	v.add(availableDesc, prometheus.GaugeValue, float64(usage.bytes.Available))
	if usage.inodes.Total > 0 {
		v.add(inodesDesc, prometheus.GaugeValue, float64(usage.inodes.Total))
		v.add(inodesUsedDesc, prometheus.GaugeValue, float64(usage.inodes.Used))
	}
}

func (v volumeSamples) addIO(device host.Device) {
	stats, err := device.IOStats()
	if err != nil {
		return // the volume's health says that its disk has gone
	}
	v.add(inFlightDesc, prometheus.GaugeValue, float64(stats.InFlight))
	for direction, counters := range map[string]host.IOCounters{"read": stats.Read, "write": stats.Write} {
		v.add(operationsDesc, prometheus.CounterValue, float64(counters.Operations), direction)
		v.add(bytesDesc, prometheus.CounterValue, float64(counters.Bytes), direction)
		v.add(secondsDesc, prometheus.CounterValue, counters.Time.Seconds(), direction)
	}
}
