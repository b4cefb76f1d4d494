package driver

import (
	"context"
	"fmt"
	"log/slog"
	"path"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	csimetrics "github.com/kubernetes-csi/csi-lib-utils/metrics"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	kubemetrics "k8s.io/component-base/metrics"

	"github.com/platter-csi/platter/pkg/cloud"
)

// interceptor logs and measures every call, and maps its error.
type interceptor struct {
	driverName string
	log        *slog.Logger
	standard   csimetrics.CSIMetricsManager
	calls      *prometheus.CounterVec
}

func newInterceptor(driverName string, log *slog.Logger, registry prometheus.Registerer) *interceptor {
	return &interceptor{
		driverName: driverName,
		log:        log,
		standard: csimetrics.NewCSIMetricsManagerWithOptions(driverName,
			csimetrics.WithSubsystem(csimetrics.SubsystemPlugin),
			csimetrics.WithProcessStartTime(false), // the process collector has it
			csimetrics.WithCustomRegistry(sharedRegistry{kubemetrics.NewKubeRegistry(), registry}),
		),
		calls: promauto.With(registry).NewCounterVec(prometheus.CounterOpts{
			Name: "csidriver_operation_errors",
			Help: "CSI controller calls, successes included, under the GCE PD CSI driver's name and labels.",
		}, []string{
			"driver_name", "method_name", "grpc_status_code",
			"disk_type", "enable_confidential_storage", "enable_storage_pools",
		}),
	}
}

// sharedRegistry puts the metrics of csi-lib-utils into the program's registry too, which may be nil.
type sharedRegistry struct {
	kubemetrics.KubeRegistry
	program prometheus.Registerer
}

func (r sharedRegistry) MustRegister(metrics ...kubemetrics.Registerable) {
	r.KubeRegistry.MustRegister(metrics...)
	if r.program == nil {
		return
	}
	for _, metric := range metrics {
		r.program.MustRegister(metric)
	}
}

type diskLabels struct{ diskType, confidential, storagePools string }

type diskLabelsKey struct{}

// DescribeDisk adds what a handler knows of its disk to the call's metrics.
func DescribeDisk(ctx context.Context, disk cloud.DiskSpec) {
	if labels, ok := ctx.Value(diskLabelsKey{}).(*diskLabels); ok {
		*labels = diskLabels{
			diskType:     disk.Type,
			confidential: strconv.FormatBool(disk.Confidential),
			storagePools: strconv.FormatBool(disk.StoragePool != ""),
		}
	}
}

func (i *interceptor) intercept(
	ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler,
) (any, error) {
	start := time.Now()
	disk := diskLabels{"unknownDiskType", "unknownConfidentialMode", "unknownStoragePools"}
	reply, err := i.callRecovering(context.WithValue(ctx, diskLabelsKey{}, &disk), req, handler)
	result, took := StatusOf(err), time.Since(start)

	i.standard.RecordMetrics(info.FullMethod, result.Err(), took)
	if strings.HasPrefix(info.FullMethod, "/csi.v1.Controller/") {
		i.calls.WithLabelValues(i.driverName, info.FullMethod, result.Code().String(),
			disk.diskType, disk.confidential, disk.storagePools).Inc()
	}
	i.logCall(ctx, path.Base(info.FullMethod), req, result, took)
	return reply, result.Err()
}

// callRecovering keeps one call's panic from ending the others, which may be in the middle of mkfs.
func (i *interceptor) callRecovering(ctx context.Context, req any, handler grpc.UnaryHandler) (reply any, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			i.log.ErrorContext(ctx, "panic", "cause", fmt.Sprint(cause), "stack", string(debug.Stack()))
			reply, err = nil, status.Errorf(codes.Unavailable, "the driver panicked, which is a bug: %v", cause)
		}
	}()
	return handler(ctx, req)
}

// logCall names a request's subject and no more: secrets and mount flags are never logged.
func (i *interceptor) logCall(ctx context.Context, method string, req any, result *status.Status, took time.Duration) {
	level := slog.LevelInfo
	attrs := []slog.Attr{slog.String("code", result.Code().String()), slog.Duration("took", took)}
	switch {
	case result.Code() != codes.OK:
		level = slog.LevelError
		attrs = append(attrs, slog.String("error", result.Message()))
	case method == "Probe" || strings.Contains(method, "Get") || strings.Contains(method, "List"):
		level = slog.LevelDebug
	}
	if r, ok := req.(interface{ GetName() string }); ok {
		attrs = append(attrs, slog.String("name", r.GetName()))
	}
	if r, ok := req.(interface{ GetVolumeId() string }); ok {
		attrs = append(attrs, slog.String("volume", r.GetVolumeId()))
	}
	if r, ok := req.(interface{ GetSnapshotId() string }); ok {
		attrs = append(attrs, slog.String("snapshot", r.GetSnapshotId()))
	}
	if r, ok := req.(interface{ GetNodeId() string }); ok {
		attrs = append(attrs, slog.String("node", r.GetNodeId()))
	}
	i.log.LogAttrs(ctx, level, method, attrs...)
}
